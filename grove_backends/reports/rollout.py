"""How far a set's rollout has come, from its status and that of its children."""

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.objects.conditions import find
from grove_backends.objects.meta import annotations_of, is_deleted, labels_of, status_of
from grove_backends.reports.snapshot import SetSnapshot, backend_of, replica_of


def rollout_progress(snapshot: SetSnapshot) -> Obj:
    """Its state is Pending, Progressing, Paused, Ready, Stalled or Deleted."""
    status = snapshot.status
    state, message = _state(snapshot)
    return {
        "name": snapshot.name,
        "namespace": snapshot.namespace,
        "state": state,
        "replicas": snapshot.replicas,
        "updatedReplicas": status.get("updatedReplicas", 0),
        "availableReplicas": status.get("availableReplicas", 0),
        "extraReplicas": len(snapshot.extra_replicas),
        "extraGroupReplicas": sum(map(extras_of, snapshot.groups.values())),
        "extraPods": sum(map(extras_of, snapshot.cliques.values())),
        "paused": snapshot.paused,
        "partition": snapshot.partition,
        "message": message,
    }


def extras_of(child: Obj | None) -> int:
    """Of a PodClique or a scaling group. A scale-out makes extras ordinary."""
    if not child or not (surge := status_of(child).get("surge")):
        return 0
    replicas = child["spec"].get("replicas", 0)
    size = min(surge.get("replicas", 0), replicas) + min(surge.get("extra", 0), replicas)
    return int(max(0, size - replicas))


def _state(snapshot: SetSnapshot) -> tuple[str, str]:
    manifest, status = snapshot.manifest, snapshot.status
    ready, stalled = find(manifest, "Ready"), find(manifest, "Stalled")
    if is_deleted(manifest):
        return "Deleted", ""
    if status.get("observedGeneration") != manifest["metadata"]["generation"]:
        return "Pending", "the operator has yet to take up the latest spec"
    if stalled.get("status") == "True":
        return "Stalled", ": ".join(filter(None, (stalled["reason"], stalled.get("message"))))
    if ready.get("status") == "True":
        if _awaits_label(snapshot):
            return "Pending", "the operator has yet to take up the backend label"
        notes = dict.fromkeys([*ready.get("message", "").split("; "), _unmoved(snapshot)])
        return "Ready", "; ".join(filter(None, notes))
    if ready.get("reason") == "Paused":
        return "Paused", ""
    awaited = status.get("updateProgress", {}).get("waitingFor")
    own = ready.get("message", "")
    return "Progressing", (awaited or own) if ready.get("reason") == "Updating" else own


def _unmoved(snapshot: SetSnapshot) -> str:
    held = (gang for gang in snapshot.gangs if replica_of(gang) < snapshot.partition)
    if any(labels_of(gang).get(labels.BACKEND) != backend_of(gang) for gang in held):
        return f"replicas below the partition, {snapshot.partition}, are not updated"
    return ""


def _awaits_label(snapshot: SetSnapshot) -> bool:
    """A label changes no generation, so just after a switch Ready may be of the time before."""
    asked, status = labels_of(snapshot.manifest).get(labels.BACKEND), snapshot.status
    known = (*status.get("backend", "").split(","), status.get("switch", {}).get("target"))
    if not asked or asked in known:
        return False
    return any(
        labels_of(gang).get(labels.BACKEND) == asked
        or annotations_of(gang).get(labels.INHERITED_BACKEND) != asked
        for gang in snapshot.gangs
        if replica_of(gang) >= snapshot.partition
    )
