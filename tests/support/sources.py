"""Builders of the kinds that `convert` reads, and what the converted set's containers would see."""

import re

from grove_backends.backends.cluster import Cluster
from grove_backends.convert.conversion import convert
from grove_backends.plan.preview import preview
from tests.support.model import REGISTRY

BINDING = {
    "apiVersion": "grove.io/v1alpha1",
    "kind": "ClusterTopologyBinding",
    "metadata": {"name": "dc"},
    "spec": {"levels": [{"domain": "rack", "key": "example.com/rack"}]},
}


def template(name="main", metadata=None, pod=None, **container):
    spec = {"containers": [{"name": name, "image": "app:1", **container}], **(pod or {})}
    return {**({"metadata": metadata} if metadata else {}), "spec": spec}


def _object(api_version, kind, spec, metadata):
    metadata = {"name": "w", **(metadata or {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def lws(size=3, group=None, metadata=None, **spec):
    group = {"size": size, "workerTemplate": template(), **(group or {})}
    spec = {"leaderWorkerTemplate": group, **spec}
    return _object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec, metadata)


def job_spec(pods=2, **spec):
    never = template(pod={"restartPolicy": "Never"})
    return {"parallelism": pods, "completions": pods, "backoffLimit": 0, "template": never, **spec}


def job(pods=2, metadata=None, **spec):
    return _object("batch/v1", "Job", job_spec(pods, **spec), metadata)


def replicated(name, pods=2, spec=None, **fields):
    spec = job_spec(pods, **{"template": template(name), **(spec or {})})
    return {"name": name, "template": {"spec": spec}, **fields}


def jobset(*jobs, metadata=None, **spec):
    spec = {"replicatedJobs": list(jobs or [replicated("a")]), **spec}
    return _object("jobset.x-k8s.io/v1alpha2", "JobSet", spec, metadata)


def task(name, replicas=1, restart="Never", **fields):
    own = template(name, pod={"restartPolicy": restart})
    return {"name": name, "replicas": replicas, "template": own, **fields}


def volcano(*tasks, metadata=None, **spec):
    spec = {"tasks": list(tasks or [task("a", 2)]), **spec}
    return _object("batch.volcano.sh/v1alpha1", "Job", spec, metadata)


def pytorch(workers=2, restart="Never", own=None, metadata=None, **spec):
    each = {"restartPolicy": restart, "template": own or template("pytorch")}
    specs = {"Master": each, "Worker": each | {"replicas": workers}}
    return _object(
        "kubeflow.org/v1", "PyTorchJob", {"pytorchReplicaSpecs": specs, **spec}, metadata
    )


def service(selector, **metadata):
    return _object("v1", "Service", {"selector": selector}, {"name": "front", **metadata})


def from_field(name, path):
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def planned(manifest, others=(), pods=True):
    cluster = Cluster.assumed(REGISTRY.writes + REGISTRY.reads, others)
    return preview(manifest, REGISTRY, cluster, others=others, pods=pods)


class Outcome:
    """Of converting some objects together."""

    def __init__(self, *objects):
        results = convert(objects, lambda made, others: planned(made, others, False).problems)
        self.notes = [note for result in results for note in result.notes]
        self.objects = [obj for result in results for obj in result.objects]

    def fields(self, verdict):
        return {note.problem.field for note in self.notes if note.verdict == verdict}

    def one(self, kind):
        assert not self.fields("refused"), self.notes
        (found,) = (obj for obj in self.objects if obj["kind"] == kind)
        return found

    @property
    def spec(self):
        return self.one("PodCliqueSet")["spec"]

    @property
    def cliques(self):
        return {clique["name"]: clique for clique in self.spec["template"]["cliques"]}

    @property
    def pods(self):
        """As the operator would make them, by name."""
        bindings = [obj for obj in self.objects if obj["kind"] == BINDING["kind"]]
        made = planned(self.one("PodCliqueSet"), bindings).objects
        return {obj["metadata"]["name"]: obj for obj in made if obj["kind"] == "Pod"}

    def variables(self, *names):
        """By pod, the values of these variables in its first container."""
        found = {name: environment(pod) for name, pod in self.pods.items()}
        return {pod: tuple(map(values.get, names)) for pod, values in found.items()}


def environment(pod):
    """As the kubelet works it out."""
    values = {}
    for variable in pod["spec"]["containers"][0]["env"]:
        if source := variable.get("valueFrom"):
            path = source["fieldRef"]["fieldPath"]
            section, key = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", path).groups()
            values[variable["name"]] = pod["metadata"][section][key]
        else:
            text = variable["value"]
            values[variable["name"]] = re.sub(
                r"\$\((\w+)\)", lambda m: values.get(m[1], m[0]), text
            )
    return values
