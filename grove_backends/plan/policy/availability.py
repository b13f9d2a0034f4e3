"""Whether a clique or group is below its minimum, since when, and whether it ever met it."""

from collections.abc import Sequence

from grove_backends.api.base import load
from grove_backends.api.status import ScheduledOnce
from grove_backends.api.types import Obj
from grove_backends.objects.clock import seconds, stamp
from grove_backends.objects.conditions import condition
from grove_backends.objects.meta import status_of
from grove_backends.plan.gang.model import Gang, Role, incarnation
from grove_backends.plan.gang.status import Verdict
from grove_backends.plan.policy.replica import Breach

BREACHED = "MinAvailableBreached"
_UPDATING: Verdict = (None, "UpdateInProgress", "its pods are being updated")
_HALTED: Verdict = (False, "NotRunning", "the set is suspended, or the job has ended")


def clique_breach(role: Role, gang: Gang, now: float, *, excused: bool) -> Breach:
    """It is `excused` while its own update may take its pods."""
    verdict: Verdict
    if gang.halted:
        verdict = _HALTED
    elif excused:
        verdict = _UPDATING
    elif not _is_breached(role):
        verdict = (False, "SufficientReadyPods", "")
    elif not role.scheduled:
        message = f"fewer than {role.minimum} pods are scheduled"
        verdict = (True, "ScheduledReplicasBelowMinAvailable", message)
    else:
        message = f"fewer than {role.minimum} pods are ready or starting"
        verdict = (True, "InsufficientReadyPods", message)
    run = ScheduledOnce(
        incarnation=incarnation(gang.epoch.number, role.first_cohort), min_available=role.minimum
    )
    scheduled = role.scheduled and not role.is_retiring
    return _breach(role.request.owner, role.status.scheduled_once, run, scheduled, verdict, now)


def group_breach(
    stored: Obj | None,
    units: Sequence[Sequence[Role]],
    minimum: int,
    base: Gang,
    now: float,
    *,
    excused: bool,
) -> Breach:
    verdict: Verdict
    if base.halted:
        verdict = _HALTED
    elif excused:
        verdict = _UPDATING
    elif sum(not any(map(_is_breached, unit)) for unit in units) < minimum:
        message = f"fewer than {minimum} replicas are ready or starting"
        verdict = (True, "InsufficientAvailablePodCliqueScalingGroupReplicas", message)
    else:
        verdict = (False, "SufficientAvailablePodCliqueScalingGroupReplicas", "")
    run = group_run(units, minimum, base)
    before = load(ScheduledOnce, status_of(stored).get("scheduledOnce"))
    return _breach(stored, before, run, scheduled_units(units) >= minimum, verdict, now)


def group_run(units: Sequence[Sequence[Role]], minimum: int, base: Gang) -> ScheduledOnce:
    # With its members' minimums: a member back from zero has yet to be scheduled.
    members = sum(role.minimum for unit in units[:minimum] for role in unit)
    return ScheduledOnce(incarnation=f"{base.epoch.number}.{members}", min_available=minimum)


def scheduled_units(units: Sequence[Sequence[Role]]) -> int:
    return sum(all(role.scheduled for role in unit) for unit in units)


def available_units(units: Sequence[Sequence[Role]]) -> int:
    return sum(all(role.available for role in unit) for unit in units)


def placed_units(units: Sequence[Sequence[Role]]) -> int:
    return sum(all(role.placed >= role.minimum for role in unit) for unit in units)


def serving_units(units: Sequence[Sequence[Role]]) -> int:
    return sum(all(role.serving >= role.minimum for role in unit) for unit in units)


def _is_breached(role: Role) -> bool:
    return role.breached and role.serving < role.minimum


def _breach(
    stored: Obj | None,
    before: ScheduledOnce | None,
    run: ScheduledOnce,
    scheduled: bool,
    verdict: Verdict,
    now: float,
) -> Breach:
    """Keeps the largest minimum that this incarnation has met since it was last lowered."""
    minimum = run.min_available
    met_before = before.min_available if before and before.incarnation == run.incarnation else 0
    met = minimum if scheduled else min(met_before, minimum)
    found = condition(stored, now, BREACHED, *verdict)
    if verdict[0] and met > met_before:
        # The time that it spent waiting to be scheduled does not count against it.
        found["lastTransitionTime"] = stamp(now)
    if not met:
        return Breach(found, None, None)
    if met < minimum:
        return Breach(found, run.model_copy(update={"min_available": met}), None)
    return Breach(found, run, seconds(found["lastTransitionTime"]) if verdict[0] else None)
