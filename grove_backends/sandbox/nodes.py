"""Simulated GPU nodes: two to a rack, two racks to a block, two blocks to a zone."""

from collections.abc import Mapping, Sequence

from grove_backends.api.types import Obj
from grove_backends.sandbox.binaries import KUBERNETES_VERSION
from grove_backends.sandbox.pod_status import timestamp

ZONE = "topology.kubernetes.io/zone"
BLOCK = "example.com/block"
RACK = "example.com/rack"
HOST = "kubernetes.io/hostname"
GPU_DRIVER = "gpu.nvidia.com"


GPU_CLASS: Obj = {
    "metadata": {"name": GPU_DRIVER},
    "spec": {"selectors": [{"cel": {"expression": f'device.driver == "{GPU_DRIVER}"'}}]},
}

_MOST_DEVICES_IN_A_SLICE = 128


def node(
    name: str,
    position: int,
    gpus: int,
    capacity: Mapping[str, str],
    labels: Mapping[str, str | None],
    taints: Sequence[Obj],
) -> Obj:
    all_labels = {
        "kubernetes.io/os": "linux",
        ZONE: f"zone-{position // 8}",
        BLOCK: f"block-{position // 4}",
        RACK: f"rack-{position // 2}",
        HOST: name,
        **labels,
    }
    resources = {
        "cpu": "128",
        "memory": "1Ti",
        "ephemeral-storage": "4Ti",
        "pods": "250",
        "nvidia.com/gpu": str(gpus),
        **capacity,
    }
    return {
        "metadata": {
            "name": name,
            "labels": {key: value for key, value in all_labels.items() if value is not None},
        },
        "spec": {"taints": list(taints)},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [ready_condition(True)],
            "nodeInfo": {"kubeletVersion": f"v{KUBERNETES_VERSION}", "operatingSystem": "linux"},
        },
    }


def endpoint(port: int) -> Obj:
    """Where the API server asks for a pod's log."""
    return {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }


def ready_condition(ready: bool) -> Obj:
    return {
        "type": "Ready",
        "status": "True" if ready else "Unknown",
        "reason": "KubeletReady" if ready else "NodeStatusUnknown",
        "lastTransitionTime": timestamp(),
    }


def resource_slice(created: Obj, gpus: int) -> Obj:
    """A node's GPUs for resource claims. They are counted apart from its `nvidia.com/gpu`."""
    name, uid = created["metadata"]["name"], created["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}
    return {
        "metadata": {"name": f"gpus-{uid}", "ownerReferences": [owner]},
        "spec": {
            "driver": GPU_DRIVER,
            "nodeName": name,
            "pool": {"name": uid, "generation": 1, "resourceSliceCount": 1},
            "devices": [{"name": f"gpu-{i}"} for i in range(min(gpus, _MOST_DEVICES_IN_A_SLICE))],
        },
    }
