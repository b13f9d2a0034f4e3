"""A sample PodGang, for the capability table, the check of a template, and conformance tests."""

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.backends import requirements as asks
from grove_backends.objects.kinds import GANG

_POLICIES: Obj = {
    asks.QUEUE: "team-a",
    asks.MIN_RESOURCES: {"cpu": "64"},
    asks.TIMEOUT: 120,
    asks.PREEMPTIBLE: False,
    asks.PLACEMENT: "Pack",
}
_RACK = "example.com/rack"
_CLAIM = {"name": "gpu", "resourceClaimTemplateName": "one-gpu"}


def sample_podgang(*requirements: str) -> Obj:
    """A leader and three of four workers, which also asks for each of `requirements`."""
    leader: Obj = {"name": "leader", "requests": {"cpu": "1", "memory": "1Gi"}}
    worker: Obj = {"name": "worker", "requests": {"cpu": "2", "memory": "4Gi"}}
    roles = [_role("leader", 1, 1), _role("worker", 3, 4)]
    group: Obj = {"name": "sample-0-shard", "podGroupNames": [role["name"] for role in roles]}
    spec: Obj = {
        "podgroups": roles,
        "podShapes": [leader, worker],
        "topologyConstraintGroupConfigs": [group],
        "schedulingPolicy": {name: _POLICIES[name] for name in requirements if name in _POLICIES},
    }
    spread = {"maxSkew": 1, "topologyKey": _RACK, "whenUnsatisfiable": "DoNotSchedule"}
    for name, holder, field, value in (
        (asks.PRIORITY, spec, "priorityClassName", "high"),
        (asks.RESERVATION, spec, "reuseReservationRef", {"namespace": "ml", "name": "old-0"}),
        (asks.MIXED_PRIORITIES, leader, "priorityClassName", "high"),
        (asks.CLAIMS, worker, "resourceClaims", [_CLAIM]),
        (asks.GPU_FRACTION, worker, "hints", {"gpu-fraction": "0.5"}),
        (asks.SPREAD, worker, "topologySpreadConstraints", [spread]),
    ):
        if name in requirements:
            holder[field] = value
    for level, holder in zip(asks.LEVELS, (spec, group, roles[1]), strict=True):
        names = {"required": asks.required(level), "preferred": asks.preferred(level)}
        if pack := {mode: _RACK for mode, name in names.items() if name in requirements}:
            holder["topologyConstraint"] = {"packConstraint": pack}
    return {
        "apiVersion": GANG.api_version(),
        "kind": GANG.kind,
        "metadata": {
            "name": "sample-0",
            "namespace": "ml",
            "annotations": {labels.TOPOLOGY_NAME: "datacenter"},
        },
        "spec": spec,
    }


def _role(shape: str, minimum: int, replicas: int) -> Obj:
    name = f"sample-0-{shape}"
    pods = [{"namespace": "ml", "name": f"{name}-{i}"} for i in range(replicas)]
    return {"name": name, "shape": shape, "minReplicas": minimum, "podReferences": pods}
