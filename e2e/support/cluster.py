"""A cluster seen through the official client, which shares no code with the operator's own.

Objects are plain JSON, and a kind is an (apiVersion, kind) pair.
"""

import json
import subprocess
from pathlib import Path

import kubernetes
from kubernetes.dynamic.exceptions import NotFoundError, ResourceNotFoundError

NAMESPACE = ("v1", "Namespace")
NODE = ("v1", "Node")
POD = ("v1", "Pod")
EVENT = ("v1", "Event")
LEASE = ("coordination.k8s.io/v1", "Lease")
CRD = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
SET = ("grove.io/v1alpha1", "PodCliqueSet")
CLIQUE = ("grove.io/v1alpha1", "PodClique")
GROUP = ("grove.io/v1alpha1", "PodCliqueScalingGroup")
BINDING = ("grove.io/v1alpha1", "ClusterTopologyBinding")
GANG = ("scheduler.grove.io/v1alpha1", "PodGang")


def kind_of(obj):
    return obj["apiVersion"], obj["kind"]


def run(*command, stdin=None, check=True, timeout=600):
    """Runs a program. A failure shows what it printed."""
    done = subprocess.run(
        [str(word) for word in command],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not (check and done.returncode), f"{done.args} failed:\n{done.stdout}{done.stderr}"
    return done


class Cluster:
    """Always from a named kubeconfig: a test must never land on whichever cluster is current."""

    def __init__(self, kubeconfig: Path, context: str | None, discovery_cache: Path):
        self.kubeconfig, self.context = kubeconfig, context
        self._api = kubernetes.config.new_client_from_config(str(kubeconfig), context)
        self._dynamic = kubernetes.dynamic.DynamicClient(self._api, cache_file=str(discovery_cache))
        self.core = kubernetes.client.CoreV1Api(self._api)

    def serves(self, kind) -> bool:
        try:
            self._resource(kind)
        except ResourceNotFoundError:
            return False
        return True

    def get(self, kind, name, namespace=None):
        try:
            return self._call("get", kind, name=name, namespace=namespace)
        except NotFoundError:
            return None

    def list(self, kind, namespace=None, labels=None):
        return self._call("get", kind, namespace=namespace, label_selector=labels)["items"]

    def create(self, obj, namespace=None):
        return self._call("create", kind_of(obj), body=obj, namespace=namespace)

    def patch(self, kind, name, patch, namespace=None, subresource=None):
        """A merge patch for a dict, a JSON patch for a list."""
        style = "merge" if isinstance(patch, dict) else "json"
        return self._call(
            "patch",
            kind,
            subresource,
            name=name,
            namespace=namespace,
            body=patch,
            content_type=f"application/{style}-patch+json",
        )

    def delete(self, kind, name, namespace=None, **options):
        """Does nothing if it is gone already. Options are those of DeleteOptions."""
        try:
            self._call("delete", kind, name=name, namespace=namespace, body=options)
        except NotFoundError:
            return

    def bind(self, pod, node):
        metadata = pod["metadata"]
        binding = {"metadata": {"name": metadata["name"]}, "target": {"kind": "Node", "name": node}}
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}/binding"
        self._dynamic.request("post", path, body=binding, serialize=False)

    def kubectl(self, *arguments, **options):
        context = ["--context", self.context] if self.context else []
        return run("kubectl", "--kubeconfig", self.kubeconfig, *context, *arguments, **options)

    def helm(self, *arguments, **options):
        context = ["--kube-context", self.context] if self.context else []
        return run("helm", "--kubeconfig", self.kubeconfig, *context, *arguments, **options)

    def _resource(self, kind):
        return self._dynamic.resources.get(api_version=kind[0], kind=kind[1])

    def _call(self, verb, kind, subresource=None, **arguments):
        resource = self._resource(kind)
        target = resource.subresources[subresource] if subresource else resource
        call = getattr(self._dynamic, verb)
        return json.loads(call(target, serialize=False, _request_timeout=60, **arguments).data)
