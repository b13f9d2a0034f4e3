"""The chart, installed on a cluster."""

import json

from e2e.support.cluster import LEASE, POD, Cluster, run
from e2e.support.kind import ROOT
from e2e.support.waits import eventually, is_ready

CHART = ROOT / "charts" / "grove-backends"
NAME = "grove-backends"


class Release:
    def __init__(self, cluster: Cluster, namespace: str, image: str):
        self.cluster, self.namespace, self.image = cluster, namespace, image

    def install(self, **values):
        """Installs or upgrades, and returns once only the new replicas are left."""
        repository, _, tag = self.image.rpartition(":")
        values = {"image": {"repository": repository, "tag": tag}, **values}
        command = ["upgrade", "--install", NAME, CHART, "--namespace", self.namespace]
        self.cluster.helm(*command, "--values=-", "--wait", stdin=json.dumps(values))
        self.wait_until_whole(values.get("replicas", 2))

    def uninstall(self):
        self.cluster.helm("uninstall", NAME, "--namespace", self.namespace, "--ignore-not-found")
        eventually(lambda: not self.pods(), "the operator's pods go")

    def scale(self, replicas):
        deployment = f"deployment/{NAME}"
        self.cluster.kubectl("-n", self.namespace, "scale", deployment, f"--replicas={replicas}")
        self.wait_until_whole(replicas)

    def wait_until_whole(self, replicas=2):
        eventually(
            lambda: [is_ready(pod) for pod in self.pods()] == [True] * replicas,
            f"the operator has {replicas} ready replicas and no other",
            seconds=300,
        )

    def pods(self):
        return self.cluster.list(POD, self.namespace, f"app.kubernetes.io/instance={NAME}")

    def lease_holder(self):
        lease = self.cluster.get(LEASE, NAME, self.namespace)
        return lease and lease["spec"].get("holderIdentity")

    def leader(self):
        name = eventually(self.lease_holder, "a replica leads").partition("_")[0]
        return self.cluster.get(POD, name, self.namespace)

    def logs(self):
        selector = f"--selector=app.kubernetes.io/instance={NAME}"
        command = ["-n", self.namespace, "logs", selector, "--tail=-1", "--prefix"]
        return self.cluster.kubectl(*command, check=False).stdout

    def kill(self, pod):
        """SIGKILL from the kind node, which is a container: the process gets no last word."""
        container = pod["status"]["containerStatuses"][0]["containerID"].partition("://")[2]
        on_node = ["docker", "exec", pod["spec"]["nodeName"]]
        run(*on_node, "ctr", "-n", "k8s.io", "tasks", "kill", "--signal", "KILL", container)
