"""The status of a PodGang."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from grove_backends.api.jobs import Outcome
from grove_backends.api.types import Obj
from grove_backends.backends.core.translation import Translation
from grove_backends.objects import kinds
from grove_backends.objects.conditions import condition, find, with_foreign
from grove_backends.objects.meta import status_of
from grove_backends.objects.writes import Event, Plan
from grove_backends.plan.gang.cohorts import keeps_earlier_policy
from grove_backends.plan.gang.model import Gang
from grove_backends.plan.gang.observed import Waiting
from grove_backends.plan.gang.rendering import Renderer
from grove_backends.plan.gang.waiting import as_status, is_undone

# Status, reason and message of a condition.
Verdict = tuple[bool | None, str, str]

TRANSLATED: Verdict = (True, "Translated", "")
ENFORCED: Verdict = (True, "Enforced", "")
PROMISE_BROKEN = "PromiseBroken"

_BROKEN = re.compile(r"^(?:gang \S+: )?(\S+) is broken: ", re.MULTILINE)


def translated(translation: Translation, refusal: Waiting | None) -> Verdict:
    if blocker := translation.blocker:
        return False, blocker.reason, blocker.message
    if refusal and not is_undone(refusal):
        return False, refusal.reason, ": ".join(filter(None, refusal[1:]))
    return TRANSLATED


def enforced(translation: Translation) -> Verdict:
    if not translation.usable:
        return None, "NotTranslated", ""
    lost = [finding for finding in translation.findings if finding.verdict != "enforced"]
    message = "; ".join(f"{f.requirement} is {f.verdict}: {f.detail}" for f in lost)
    return _not_enforced(message) if lost else ENFORCED


@lru_cache(maxsize=64)
def _not_enforced(message: str) -> Verdict:
    """One copy for the summaries of thousands of replicas."""
    return False, "NotFullyEnforced", message


def gang_enforced(gang: Gang, translation: Translation, renderer: Renderer) -> Verdict:
    verdict = enforced(translation)
    if verdict[0] is None or not keeps_earlier_policy(gang, renderer):
        return verdict
    kept = (
        f"{gang.epoch.backend} cannot change a running group, so some pods keep their earlier "
        "queue and scheduling policy until they are replaced"
    )
    return False, "NotFullyEnforced", "; ".join(filter(None, (kept, verdict[2])))


def audited(gang: Gang, promised: Verdict, broken: Mapping[str, str] | None) -> Verdict:
    """`broken` is None while the gang cannot be audited, and the last finding then stands."""
    if broken is None:
        before = find(gang.stored, "FullyEnforced")
        stands = before.get("reason") == PROMISE_BROKEN
        return (False, PROMISE_BROKEN, before.get("message", "")) if stands else promised
    if not broken:
        return promised
    lines = [f"{promise} is broken: {evidence}" for promise, evidence in sorted(broken.items())]
    return False, PROMISE_BROKEN, "\n".join(filter(None, (*lines, promised[2])))


def broken_promises(message: str) -> set[str]:
    """Those that a message of `audited` names."""
    return set(_BROKEN.findall(message))


def least_enforced(verdicts: Iterable[Verdict]) -> Verdict:
    lacking = (verdict for verdict in verdicts if not verdict[0])
    return min(lacking, key=lambda verdict: verdict[1] != PROMISE_BROKEN, default=ENFORCED)


def object_references(objects: Sequence[Obj]) -> Obj:
    references = sorted((o["apiVersion"], o["kind"], o["metadata"]["name"]) for o in objects)
    listed = [{"apiVersion": api, "kind": kind, "name": name} for api, kind, name in references]
    # With a group for each spare pod, all of them would not fit in the PodGang.
    return {"schedulerObjects": listed[:1000]} if listed else {}


def phase(gang: Gang, outcome: Outcome | None = None) -> str:
    """`outcome` is that of a job's replica."""
    if outcome:
        return "Succeeded" if outcome.succeeded else "Failed"
    if gang.halted:
        return "Suspended"
    # Finished pods count as ready, but do not make a gang run whose other pods all fail.
    serves = any(role.ready > len(role.finished) for role in gang.roles)
    idle = not any(role.unfinished for role in gang.roles)
    if idle or (serves and (gang.available or gang.was_scheduled)):
        return "Running"
    placed = (gang.was_scheduled or gang.available) and any(role.bound for role in gang.roles)
    return "Starting" if placed else "Pending"


def plan_gang_status(
    plan: Plan,
    gang: Gang,
    is_translated: Verdict,
    is_enforced: Verdict,
    waiting: Waiting | None,
    objects: Sequence[Obj],
    outcome: Outcome | None,
) -> None:
    if (stored := gang.stored) is None:
        return
    now, epoch = plan.now, gang.epoch
    created = find(stored, "Initialized").get("status") == "True" or all(
        role.filled == role.size for role in gang.roles
    )
    initialized = "PodGangPodsCreated" if created else "PodGangPodsCreationPending"
    why = (
        (waiting.reason, waiting.message)
        if waiting
        else (phase(gang, outcome) if outcome else "Pending", "")
    )
    conditions = [
        condition(stored, now, "Initialized", created, initialized),
        condition(stored, now, "Translated", *is_translated),
        condition(stored, now, "FullyEnforced", *is_enforced),
        condition(
            stored, now, "Scheduled", gang.scheduled, *(["Bound"] if gang.scheduled else why)
        ),
        condition(stored, now, "Ready", gang.available, *(["Ready"] if gang.available else why)),
    ]
    if stuck := sorted(
        pod.name
        for pod in gang.other_pods()
        if pod.deleted_at and pod.deleted_at <= gang.stuck_before
    ):
        message = f"still terminating: {', '.join(stuck)}"
        conditions.append(condition(stored, now, "PodsStuck", True, "StuckTerminating", message))
    status = {
        "observedGeneration": stored["metadata"]["generation"],
        "phase": phase(gang, outcome),
        "backend": epoch.backend,
        "conditions": with_foreign(stored, conditions, ["PodsStuck"]),
        **object_references(objects),
        **as_status(waiting),
    }
    if gang.was_scheduled:
        status["wholeEpoch"] = epoch.number
    events = []
    just_scheduled = gang.was_scheduled and status_of(stored).get("wholeEpoch") != epoch.number
    if just_scheduled and (bound := [m.pod for m in gang.members() if m.pod.node]):
        took = max(pod.bound_at for pod in bound) - min(pod.created_at for pod in bound)
        events.append(Event("GangScheduled", "", backends=(epoch.backend,), seconds=took))
    # Until that is on record, a timeout or an edited epoch label could cost the gang its pods.
    timeout = stored["spec"].get("schedulingPolicy", {}).get("scheduleTimeoutSeconds")
    urgent = just_scheduled and bool(timeout or epoch.number)
    plan.status(kinds.GANG, stored, status, events, urgent=urgent)
