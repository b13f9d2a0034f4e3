"""One test's namespace."""

import json

from e2e.support.builders import pod_spec
from e2e.support.cluster import GANG, POD, SET, Cluster
from e2e.support.waits import eventually, is_ready


class Workloads:
    def __init__(self, cluster: Cluster, namespace: str, image: str):
        self.cluster, self.namespace, self.image = cluster, namespace, image

    def pod(self, *script, **fields):
        return pod_spec(self.image, *script, **fields)

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("-n", self.namespace, *arguments, **options)

    def apply(self, manifest, *arguments, **options):
        return self.kubectl("apply", "-f-", *arguments, stdin=json.dumps(manifest), **options)

    def admit(self, manifest, *arguments):
        # A Service's new endpoints, the webhook's among them, take a moment to be routed.
        return eventually(lambda: self.apply(manifest, *arguments), "the set is admitted", 45)

    def start(self, manifest, pods):
        """Applies it, and returns its pods once that many are ready."""
        self.admit(manifest)
        return self.ready_pods(pods)

    def ready_pods(self, count, such_that=lambda pod: True):
        def check():
            pods = self.pods()
            states = {pod["metadata"]["name"]: is_ready(pod) and such_that(pod) for pod in pods}
            assert list(states.values()) == [True] * count, states
            return pods

        return eventually(check, f"exactly {count} pods are ready", seconds=240)

    def pods(self):
        return self.cluster.list(POD, self.namespace)

    def set(self, name):
        return self.cluster.get(SET, name, self.namespace)

    def gang(self, name):
        return self.cluster.get(GANG, name, self.namespace)

    def inside(self, pod, script, **options):
        return self.kubectl("exec", pod, "-c", "main", "--", "sh", "-c", script, **options).stdout


def runs(pods):
    """Changes if any pod is replaced or any container restarts."""
    return {
        pod["metadata"]["uid"]: [c["containerID"] for c in pod["status"]["containerStatuses"]]
        for pod in pods
    }
