"""The little that planning needs of a pod. The cache keeps nothing else."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.clock import seconds
from grove_backends.objects.meta import annotations_of, labels_of, number
from grove_backends.plan.gang.admitted import Admitted, admitted_of
from grove_backends.plan.gang.endings import Crashes, Ending, crashes_of, ending_of

_IMAGE_FAULTS = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
_START_FAULTS = {"CreateContainerConfigError", "CreateContainerError", "RunContainerError"}
# The API server makes a name from a prefix, which it cuts to this length, and five such characters.
_LONGEST_PREFIX = 58
_GENERATED = re.compile(r"[bcdfghjklmnpqrstvwxz2456789]{5}")
_COST = re.compile(r"-?[0-9]{1,10}")

# The labels that are the same on every pod that a PodClique ever has.
CLIQUE_LABELS = (
    *(labels.PART_OF, labels.REPLICA_INDEX, labels.PODGANG, labels.MANAGED_BY),
    *(labels.CLIQUE, labels.GROUP, labels.GROUP_REPLICA_INDEX),
)
_READ_LABELS = (labels.BACKEND, labels.EPOCH, labels.COHORT, labels.TEMPLATE_HASH, *CLIQUE_LABELS)


class PodLabels(NamedTuple):
    """What a pod's labels say. Anyone may edit them, so `membership` checks them before use."""

    backend: str
    epoch: int | None
    cohort: int | None
    template_hash: str
    set_name: str
    replica: int | None
    gang: str
    # The values of CLIQUE_LABELS.
    of_clique: tuple[str, ...]

    @property
    def clique(self) -> str:
        return self.of_clique[CLIQUE_LABELS.index(labels.CLIQUE)]


class Pod(NamedTuple):
    namespace: str
    name: str
    uid: str
    version: str
    # The UID and name of the PodClique that controls it. Empty if none does.
    owner_uid: str
    owner_name: str
    blocks_owner_deletion: bool
    other_owners: tuple[Obj, ...]
    labels: PodLabels
    index_label: int | None
    # Its index in a scaling group's replica, as its label has it. None if it was made without one.
    group_index_label: str | None
    pinned_to: str
    created_at: float
    deleted_at: float | None
    phase: str
    node: str
    # Not terminating, Failed or Succeeded.
    live: bool
    ready: bool
    # Not ready, and past the point where that can be put down to starting.
    failing: bool
    awaits_start: bool
    bound_at: float
    ended_at: float
    # The scheduler's or the kubelet's reason and message, while the pod is not ready.
    trouble: tuple[str, str] | None
    # If it has a random name, as Grove's pods do: the index in its hostname, which cannot change.
    adopted_index: int | None = None
    # Its node affinity keeps it out of domains that are too small for its peers.
    avoids_domains: bool = False
    # While it is ready: no earlier than it became so.
    ready_at: float = 0.0
    deletion_cost: int = 0
    ending: Ending | None = None
    crashes: Crashes | None = None
    admitted: Admitted | None = None

    @property
    def ended(self) -> bool:
        return self.phase in ("Failed", "Succeeded")

    def is_stuck(self, stuck_before: float) -> bool:
        return self.deleted_at is not None and self.deleted_at <= stuck_before

    @property
    def given_up(self) -> bool:
        """Failed by its scheduler, before it had a node."""
        return self.phase == "Failed" and not self.node


@lru_cache(maxsize=1024)
def _shared(text: str) -> str:
    """One copy for many pods. `sys.intern` would grow its table with names that come and go."""
    return text


@lru_cache(maxsize=128)
def _shared_labels(*values: str) -> PodLabels:
    backend, epoch, cohort, template_hash, *of_clique = map(_shared, values)
    set_name, replica, gang = of_clique[:3]
    return PodLabels(
        backend,
        number(epoch),
        number(cohort),
        template_hash,
        set_name,
        number(replica),
        gang,
        tuple(of_clique),
    )


def parse_pod(obj: Obj, queue_keys: Sequence[str] | None = None) -> Pod:
    """Without `queue_keys` the pod cannot be audited."""
    meta, spec, status = obj["metadata"], obj["spec"], obj.get("status") or {}
    tags, notes = labels_of(obj), annotations_of(obj)
    conditions = {c["type"]: c for c in status.get("conditions") or ()}
    phase = _phase(spec, status, conditions)
    ready = phase == "Running" and conditions.get("Ready", {}).get("status") == "True"
    containers = [
        *(status.get("initContainerStatuses") or ()),
        *(status.get("containerStatuses") or ()),
    ]
    node, deleted = spec.get("nodeName", ""), meta.get("deletionTimestamp")
    scheduled = conditions.get("PodScheduled", {})
    created_at = seconds(meta.get("creationTimestamp"))
    owners = meta.get("ownerReferences") or ()
    clique: Obj = next(filter(_is_controlling_clique, owners), {})
    return Pod(
        namespace=_shared(meta["namespace"]),
        name=meta["name"],
        uid=meta["uid"],
        version=meta["resourceVersion"],
        owner_uid=_shared(clique.get("uid", "")),
        owner_name=_shared(clique.get("name", "")),
        blocks_owner_deletion=clique.get("blockOwnerDeletion", False),
        other_owners=tuple([owner for owner in owners if owner is not clique]),
        labels=_shared_labels(*[tags.get(key, "") for key in _READ_LABELS]),
        index_label=number(tags.get(labels.POD_INDEX)),
        group_index_label=_group_index_label(tags, spec),
        pinned_to=_shared(notes.get(labels.PINNED_TO, "")),
        created_at=created_at,
        deleted_at=seconds(deleted) if deleted else None,
        phase=_shared(phase),
        node=_shared(node),
        live=not deleted and phase not in ("Failed", "Succeeded"),
        ready=ready,
        failing=not ready and phase != "Succeeded" and _is_failing(status),
        # Grove's waiter has the same name as ours, but not the volume.
        awaits_start=notes.get(labels.MAY_START) != "true"
        and any(v["name"] == labels.WAITER_VOLUME for v in spec.get("volumes") or ()),
        bound_at=(seconds(scheduled.get("lastTransitionTime")) or created_at) if node else 0.0,
        ended_at=_reported_at(meta, created_at) if phase == "Failed" else 0.0,
        trouble=None if ready else _trouble(phase, spec, status, conditions, containers),
        adopted_index=_adopted_index(meta["name"], spec.get("hostname", "")),
        avoids_domains=labels.AVOIDS in notes,
        ready_at=_reported_at(meta, created_at) if ready else 0.0,
        deletion_cost=_deletion_cost(notes.get(labels.DELETION_COST, "")),
        ending=ending_of(spec, status, conditions, deleted=bool(deleted))
        if deleted or phase == "Failed"
        else None,
        crashes=crashes_of(spec, status) if _may_have_crashed(ready, containers) else None,
        admitted=None if queue_keys is None else admitted_of(spec, tags, notes, queue_keys),
    )


def _may_have_crashed(ready: bool, containers: list[Obj]) -> bool:
    return any(not ready or c.get("restartCount") for c in containers)


def _deletion_cost(text: str) -> int:
    return int(text) if text and _COST.fullmatch(text) else 0


def _adopted_index(name: str, hostname: str) -> int | None:
    if name == hostname:
        return None
    clique, _, index = hostname.rpartition("-")
    generated = name[:-5] == f"{clique}-"[:_LONGEST_PREFIX] and _GENERATED.fullmatch(name[-5:])
    return number(index) if generated else None


def _is_controlling_clique(owner: Obj) -> bool:
    return bool(owner.get("controller") and owner["kind"] == kinds.CLIQUE.kind)


def _group_index_label(tags: Mapping[str, str], spec: Obj) -> str | None:
    if (text := tags.get(labels.GROUP_POD_INDEX)) is not None:
        return _shared(text)
    if labels.GROUP not in tags:
        return None
    variables = (v for container in spec.get("containers", ()) for v in container.get("env", ()))
    read = (v.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath") for v in variables)
    return "" if label_path(labels.GROUP_POD_INDEX) in read else None


def label_path(key: str) -> str:
    """By which the downward API reads a label."""
    return f"metadata.labels['{key}']"


def _phase(spec: Obj, status: Obj, conditions: Mapping[str, Obj]) -> str:
    """A server that exits 0 when its node shuts down or evicts it is reported as Succeeded."""
    phase: str = status.get("phase", "Pending")
    cut_short = phase == "Succeeded" and (
        spec.get("restartPolicy", "Always") == "Always"
        or conditions.get("DisruptionTarget", {}).get("status") == "True"
    )
    return "Failed" if cut_short else phase


def _is_failing(status: Obj) -> bool:
    main = status.get("containerStatuses") or ()
    if any(c.get("started") and not c.get("ready") for c in main):
        return True
    # A node that stops reporting leaves its containers' last word, "ready", in place.
    if main and all(c.get("ready") for c in main):
        return True
    return any(
        ((c.get("lastState") or {}).get("terminated") or {}).get("exitCode")
        for c in (*(status.get("initContainerStatuses") or ()), *main)
    )


def _reported_at(meta: Obj, created_at: float) -> float:
    """When the API server took its last status. The times in the status are by a node's clock."""
    writes = (m for m in meta.get("managedFields", ()) if m.get("subresource") == "status")
    return max([created_at, *(seconds(write.get("time")) for write in writes)])


def _trouble(
    phase: str, spec: Obj, status: Obj, conditions: Mapping[str, Obj], containers: list[Obj]
) -> tuple[str, str] | None:
    if phase == "Failed":
        return "Failed", status.get("message") or status.get("reason") or ""
    if not spec.get("nodeName"):
        if gates := spec.get("schedulingGates"):
            return "Gated", ", ".join(gate["name"] for gate in gates)
        message = conditions.get("PodScheduled", {}).get("message")
        return ("Unschedulable", _shared(message)) if message else None
    for container in containers:
        waiting = (container.get("state") or {}).get("waiting") or {}
        if (reason := waiting.get("reason")) in _IMAGE_FAULTS | _START_FAULTS:
            return "Image", waiting.get("message") or reason or ""
        if reason == "CrashLoopBackOff":
            return "Crashing", f"container {container['name']} is in CrashLoopBackOff"
    # With every container ready, only a readiness gate or the node controller takes Ready away.
    gated = conditions.get("Ready", {}).get("reason") == "ReadinessGatesNotReady"
    if phase == "Running" and containers and all(c.get("ready") for c in containers) and not gated:
        return "NodeLost", ""
    return None
