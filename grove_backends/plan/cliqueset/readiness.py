"""A set's conditions Ready, Reconciling and Stalled, which Helm and Flux read through kstatus.

Exactly one is True. Stalled ends a wait at once, so it is only for the user's own deadline, and for
what no other object, and no retry, can mend. A write that the API server refuses is retried,
and so is Reconciling.
"""

from collections.abc import Mapping, Sequence

from grove_backends.api.types import Obj
from grove_backends.objects.conditions import find
from grove_backends.objects.meta import status_of
from grove_backends.objects.quota import is_over_quota
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.deadlines import DEADLINE_EXCEEDED, UPDATING
from grove_backends.plan.cliqueset.runs import COMPLETE, FAILED
from grove_backends.plan.cliqueset.set_progress import PAUSED
from grove_backends.plan.cliqueset.summaries import Summaries
from grove_backends.plan.cliqueset.summary import Summary
from grove_backends.plan.gang.status import Verdict
from grove_backends.plan.gang.waiting import OUTDATED, WRITE_UNDONE, foremost, lacks_room
from grove_backends.plan.policy.progress import is_open

_STALLING = {
    *("InvalidSpec", "ManagedByGrove", "LimitExceeded", DEADLINE_EXCEEDED, FAILED),
    *("UnknownBackend", "RequirementRefused", "TooManyRoles", OUTDATED.reason),
}

SUSPENDED = "Suspended"
PROGRESSING: Verdict = (False, "Progressing", "the spec has yet to reach every replica")


def readiness(ready: Verdict) -> dict[str, Verdict]:
    """The three conditions, from the first."""
    holds, reason, message = ready
    stalled = reason in _STALLING
    on, off = (True, reason, message), (False, reason, "")
    return {
        "Ready": ready,
        "Reconciling": off if holds or stalled else on,
        "Stalled": on if stalled else off,
    }


def suspension(
    accepted: Accepted, owner: Obj, seen: Sequence[Summary] | None
) -> dict[str, Verdict]:
    """The condition Suspended. `seen` is None until every replica has been."""
    if not accepted.suspended:
        return {SUSPENDED: (False, "Resumed", "")}
    if seen is None and find(owner, SUSPENDED).get("status") == "True":
        return {}
    leaving = status_of(owner).get("extraReplicas")
    if seen is not None and not leaving and all(summary.stopped for summary in seen):
        return {SUSPENDED: (True, SUSPENDED, "it has no live pod, and holds no quota")}
    return {SUSPENDED: (False, "Suspending", "its pods have yet to go")}


def is_ready(
    accepted: Accepted, summaries: Summaries, verdicts: Mapping[str, Verdict], status: Obj
) -> Verdict:
    """`verdicts` and `status` are the set's other conditions and fields, already summed."""
    if failed := verdicts.get(FAILED):
        return False, FAILED, failed[2]
    if COMPLETE in verdicts:
        return True, COMPLETE, ""
    if accepted.suspended and verdicts["Accepted"][0]:
        return verdicts[SUSPENDED]
    for type_ in ("Accepted", "Translated"):
        if not verdicts[type_][0]:
            return verdicts[type_]
    seen = list(summaries.samples().values())
    to_update = summaries.samples(accepted.partition).values()
    if left := next((s.left_outdated for s in to_update if s.left_outdated), None):
        return False, left.reason, left.message
    # These go on as they are, and take a change with their next pods.
    lazy = accepted.on_delete or accepted.job is not None
    progress, switch = status.get("updateProgress", {}), status.get("switch", {})
    moving = switch.get("state") in ("Moving", "Blocked") and not lazy
    # Replicas below the partition are meant to stay as they are.
    updated = lazy or all(s.updated for s in to_update)
    if accepted.paused and (moving or not updated):
        return False, "Paused", PAUSED
    if moving:
        moved = f"{switch['progress']} gangs have moved to {switch['target']}"
        return False, "Switching", "; ".join(filter(None, (moved, switch["message"])))
    _, reason, overdue = verdicts[UPDATING]
    if overdue:
        return False, reason, "; ".join(filter(None, (overdue, progress.get("waitingFor"))))
    if is_open(progress):
        return False, "Updating", progress.get("waitingFor", "")
    if not verdicts["Available"][0]:
        return verdicts["Available"]
    # Spares are waited for while they start. One that has no room may never get any.
    if starting := [s for s in seen if not (s.complete or lacks_room(s.waiting))]:
        why = foremost(summary.waiting for summary in starting)
        return (False, why.reason, why.message) if why else (False, "Pending", "pods are missing")
    for error in status.get("lastErrors", ()):
        # Neither keeps a workload from serving. If one keeps a minimum down, Available says so.
        over_quota = error["code"] == "PodRefused" and is_over_quota(error["description"])
        if error["code"] != WRITE_UNDONE and not over_quota:
            return False, error["code"], error["description"]
    if not updated:
        return False, "Updating", "some pods have yet to be replaced"
    return True, "Ready", _reservations(accepted, seen)


def _reservations(accepted: Accepted, seen: Sequence[Summary]) -> str:
    notes = []
    if spare := foremost(summary.waiting for summary in seen if not summary.complete):
        notes.append(f"spare pods wait: {spare.message}")
    unmoved = any(not gang.arrived for summary in seen for gang in summary.gangs)
    if accepted.job:
        notes += [s.run.pending_change for s in seen if s.run and s.run.pending_change][:1]
    elif unmoved or not all(summary.updated for summary in seen):
        notes.append(
            "under OnDelete, outdated pods stay until you delete them"
            if accepted.on_delete
            else f"replicas below the partition, {accepted.partition}, stay as they are"
        )
    return "; ".join(notes)
