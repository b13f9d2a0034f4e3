"""Simulated nodes that hold one of the suite's pods each, on any cluster."""

import itertools
import json
import threading
from contextlib import suppress
from datetime import UTC, datetime

import kubernetes
from kubernetes.client.exceptions import ApiException

from e2e.support.cluster import LEASE, NODE, POD, Cluster
from e2e.support.waits import eventually

POOL, BLOCK, RACK = "e2e.grove.io/pool", "e2e.grove.io/block", "e2e.grove.io/rack"
HOST = "kubernetes.io/hostname"
# The rest of a node is for the cluster's DaemonSets.
NODE_CPUS, POD_CPUS = 8, 5

# A pod with this annotation is bound but never starts, as while its image is pulled.
SLOW = "e2e.grove.io/slow"

_LEASES = "kube-node-lease"


class Pool:
    """The nodes of one test. Their taint keeps other pods off, and no pod on them really runs."""

    def __init__(self, cluster: Cluster, name: str):
        self.cluster, self.name = cluster, name
        self.labels = {}
        self._serial = itertools.count()
        self._closed = threading.Event()
        self._threads = [threading.Thread(target=job) for job in (self._run_pods, self._heartbeat)]

    def __enter__(self):
        for thread in self._threads:
            thread.daemon = True
            thread.start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        for node in list(self.labels):
            self.remove(node)

    def __len__(self):
        return len(self.labels)

    def add(self, count, rack="a", block="a"):
        for _ in range(count):
            name = f"{self.name}-{next(self._serial)}"
            self.labels[name] = {
                POOL: self.name,
                BLOCK: f"{self.name}-block-{block}",
                RACK: f"{self.name}-rack-{rack}",
                HOST: name,
            }
            self.cluster.create(_node(name, self.labels[name]))

    def remove(self, node):
        """Its pods go with it, as they would once the pod garbage collector noticed."""
        del self.labels[node]
        self.cluster.delete(NODE, node)
        self.cluster.delete(LEASE, node, _LEASES)
        found = self.cluster.core.list_pod_for_all_namespaces(
            field_selector=f"spec.nodeName={node}", _preload_content=False
        )
        for pod in json.loads(found.data)["items"]:
            self._finish(pod)
        eventually(lambda: not self.cluster.get(NODE, node), f"node {node} goes")

    def _run_pods(self):
        while not self._closed.is_set():
            changes = kubernetes.watch.Watch(return_type="object").stream(
                self.cluster.core.list_pod_for_all_namespaces,
                field_selector="spec.nodeName!=",
                timeout_seconds=10,
            )
            with suppress(ApiException):  # The next watch starts from the pods as they are.
                for change in changes:
                    pod = change["raw_object"]
                    if change["type"] != "DELETED" and pod["spec"]["nodeName"] in self.labels:
                        self._run(pod)

    def _run(self, pod):
        metadata = pod["metadata"]
        if "deletionTimestamp" in metadata:
            self._finish(pod)
        elif pod["status"]["phase"] == "Pending" and SLOW not in metadata.get("annotations", {}):
            conditions = [
                {"type": name, "status": "True", "lastTransitionTime": _now()}
                for name in ("PodScheduled", "Initialized", "ContainersReady", "Ready")
            ]
            status = {"phase": "Running", "startTime": _now(), "conditions": conditions}
            patch = {"metadata": {"uid": metadata["uid"]}, "status": status}
            with suppress(ApiException):
                self.cluster.patch(POD, metadata["name"], patch, metadata["namespace"], "status")

    def _finish(self, pod):
        metadata = pod["metadata"]
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
        with suppress(ApiException):
            self.cluster.delete(POD, metadata["name"], metadata["namespace"], **options)

    def _heartbeat(self):
        """Without it a real cluster declares the nodes unreachable."""
        while not self._closed.wait(15):
            for node in list(self.labels):
                spec = {"holderIdentity": node, "renewTime": _now("microseconds")}
                lease = {"metadata": {"name": node}, "spec": spec}
                with suppress(ApiException):
                    if self.cluster.get(LEASE, node, _LEASES):
                        self.cluster.patch(LEASE, node, lease, _LEASES)
                    else:
                        identity = {"apiVersion": LEASE[0], "kind": LEASE[1]}
                        self.cluster.create(identity | lease, _LEASES)


def _node(name, labels):
    resources = {"cpu": str(NODE_CPUS), "memory": "64Gi", "pods": "110"}
    ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": _now()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [{"key": POOL, "effect": "NoSchedule"}]},
        "status": {"capacity": resources, "allocatable": resources, "conditions": [ready]},
    }


def _now(precision="seconds"):
    return datetime.now(UTC).isoformat(timespec=precision).replace("+00:00", "Z")
