"""One plain reason for whatever waits, in the same words on every backend."""

from collections.abc import Iterable, Sequence
from heapq import nsmallest
from itertools import groupby

from grove_backends.api.types import Obj
from grove_backends.backends.core.translation import Diagnosis, diagnose
from grove_backends.objects import kinds
from grove_backends.objects.conditions import clip
from grove_backends.objects.quota import is_over_quota
from grove_backends.plan.gang.model import Classified, Gang, Role, State
from grove_backends.plan.gang.observed import Observed, Waiting
from grove_backends.plan.gang.pod import Pod
from grove_backends.plan.gang.pods import pin_text
from grove_backends.plan.gang.workload import Workload
from grove_backends.plan.world import World

UNPLACED = {
    "QueueMissing": "its queue does not exist",
    "OverQuota": "its queue is over quota",
    "NoRoom": "there is no room for it on the nodes",
    "Topology": "no topology domain can hold it",
}
_FAILURES = ("NodeUnreachable", "ImageNotStarting", "PodFailing")
WRITE_UNDONE = "WriteUndone"
OUTDATED = Waiting(
    "OutdatedPods",
    "some pods keep an earlier template from OnDelete, as a change of strategy starts no rollout; "
    "change an annotation of a clique to start one, or delete those pods",
)

SUSPENDED = Waiting("Suspended", "spec.suspend is set")

# Causes before their effects. Reasons not listed, such as a backend's refusal, come first.
_ORDER = (
    *("NameConflict", "PodRefused", "WriteRefused", WRITE_UNDONE),
    *(*UNPLACED, *_FAILURES),
    *("Gated", "Terminating", "Unscheduled", "Starting", "StartupOrder", "HeldBack"),
    OUTDATED.reason,
)
_RANK = {reason: rank for rank, reason in enumerate(_ORDER)}

_ERRORS_LISTED = 5

# Reasons that pass by themselves.
_PASSING = {"Terminating", "Unscheduled", "Starting", "StartupOrder", "HeldBack", SUSPENDED.reason}


def needs_attention(reason: str | None) -> bool:
    return reason is not None and reason not in _PASSING


def is_failure(waiting: Waiting | None) -> bool:
    return waiting is not None and waiting.reason in _FAILURES


def is_unplaced(waiting: Waiting | None) -> bool:
    return waiting is not None and waiting.reason in UNPLACED


def lacks_room(waiting: Waiting | None) -> bool:
    """On the nodes, in its queue or under a ResourceQuota."""
    refused = waiting.detail if waiting and waiting.reason == "PodRefused" else ""
    return is_unplaced(waiting) or is_over_quota(refused)


def is_undone(waiting: Waiting | None) -> bool:
    return waiting is not None and waiting.reason == WRITE_UNDONE


def foremost(reasons: Iterable[Waiting | None]) -> Waiting | None:
    return min(filter(None, reasons), key=lambda w: _RANK.get(w.reason, -1), default=None)


def foremost_errors(errors: Iterable[Waiting]) -> list[Waiting]:
    """A few, with one of each reason before the second of any."""
    by_reason = groupby(sorted(errors), key=lambda error: error.reason)
    numbered = (entry for _, alike in by_reason for entry in enumerate(alike))
    return [error for _, error in nsmallest(_ERRORS_LISTED, numbered)]


def as_status(waiting: Waiting | None) -> Obj:
    if waiting is None:
        return {}
    detail = {"detail": clip(waiting.detail)} if waiting.detail else {}
    return {"waiting": {"reason": waiting.reason, "message": clip(waiting.message), **detail}}


class Reasons:
    """Says why the roles of one gang wait. `objects` are its scheduler's."""

    def __init__(
        self,
        gang: Gang,
        objects: Sequence[Obj],
        workload: Workload,
        observed: Observed,
        world: World,
    ) -> None:
        self._gang, self._objects, self._workload = gang, objects, workload
        self._observed, self._world = observed, world
        self._diagnoses: dict[tuple[str, ...], Diagnosis | None] = {}

    def of(self, role: Role, hold: Waiting | None) -> Waiting | None:
        if role.ready == role.size or self._gang.halted:
            return None
        refusals, pods = self._observed.refusals, self._observed.pods
        vacant = [role.pod_names[index] for index in role.vacant()]
        unready = [member for member in role.unsettled() if member.state is not State.READY]
        refused = (refusals.get((kinds.POD.kind, name)) for name in (vacant if refusals else ()))
        return foremost(
            [
                refusals.get((kinds.CLIQUE.kind, role.name)),
                next(filter(None, refused), None),
                self._refused_prerequisite(role, unready) if refusals else None,
                hold,
                self._unplaced(role, [m.pod for m in unready if m.state is State.PENDING]),
                foremost(_occupied(role, pods[name]) for name in vacant if name in pods),
                foremost(self._not_ready(role, m) for m in unready if m.pod.node),
            ]
        )

    def _refused_prerequisite(self, role: Role, unready: Sequence[Classified]) -> Waiting | None:
        indices = [*role.vacant(), *(m.pod_index or 0 for m in unready if not m.pod.node)]
        needed = (found for i in indices for found in self._workload.prerequisites(role, i))
        return next(filter(None, map(self._observed.refusals.get, needed)), None)

    def _unplaced(self, role: Role, pods: list[Pod]) -> Waiting | None:
        if not pods:
            return None
        troubles = {pod.trouble: None for pod in pods if pod.trouble}
        messages = tuple(message for reason, message in troubles if reason == "Unschedulable")
        backend, world = self._gang.epoch.backend, self._world
        if messages not in self._diagnoses:
            self._diagnoses[messages] = diagnose(
                world.registry, backend, self._objects, list(messages), world.cluster
            )
        if found := self._diagnoses[messages]:
            if found.reason == "NoRoom" and (domain := pin_text(self._workload.pins(role))):
                message = f"there is no room for it in {domain}, where its peers run"
                return Waiting("Topology", message, found.detail)
            if found.reason in ("NoRoom", "Topology") and any(pod.avoids_domains for pod in pods):
                message = (
                    "there is no room for it in a domain that could hold its spares too; "
                    "after a minute it may go to a smaller one"
                )
                return Waiting("Topology", message, found.detail)
            message = UNPLACED.get(found.reason, "it is not placed")
            return Waiting(found.reason, message, found.detail)
        if gates := next((message for reason, message in troubles if reason == "Gated"), None):
            return Waiting("Gated", "its pods wait behind a scheduling gate", gates)
        message = f"the {backend} backend's scheduler has not placed its pods yet"
        return Waiting("Unscheduled", message, next(iter(messages), ""))

    def _not_ready(self, role: Role, member: Classified) -> Waiting:
        pod = member.pod
        reason, detail = pod.trouble or ("", "")
        if reason == "Image":
            return Waiting("ImageNotStarting", f"pod {pod.name} cannot start its image", detail)
        if reason == "NodeLost":
            message = f"node {pod.node}, which runs pod {pod.name}, has stopped reporting"
            return Waiting("NodeUnreachable", message)
        if member.state is State.FAILING:
            return Waiting("PodFailing", f"pod {pod.name} runs and is not ready", detail)
        if pod.awaits_start and (parent := self._workload.awaited(role)):
            return Waiting("StartupOrder", f"{role.name} starts after {parent} is ready")
        return Waiting("Starting", f"pods of {role.name} are starting")


def name_conflict(role: Role, pod: Pod) -> Waiting:
    message = f"pod {pod.name} exists and is not owned by {role.name}; delete it"
    return Waiting("NameConflict", message)


def _occupied(role: Role, pod: Pod) -> Waiting:
    """Why an index is vacant although a pod has its name."""
    owner = role.request.owner
    ours = owner is not None and pod.owner_uid == owner["metadata"]["uid"]
    if pod.deleted_at is not None or (ours and pod.phase != "Failed"):
        return Waiting("Terminating", f"pod {pod.name} is terminating, and its successor waits")
    if not ours:
        return name_conflict(role, pod)
    detail = pod.trouble[1] if pod.trouble else ""
    then = "" if role.request.in_job else " and will be replaced"
    return Waiting("PodFailing", f"pod {pod.name} failed{then}", detail)
