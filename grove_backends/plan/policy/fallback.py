"""Moves a gang that has never been placed to the next backend, once it has waited too long."""

from collections.abc import Iterator

from grove_backends.api.podgang import FallbackRecord
from grove_backends.objects.clock import is_ahead, seconds, stamp
from grove_backends.objects.writes import Event
from grove_backends.plan.gang.model import Gang
from grove_backends.plan.policy.intents import Intent, Move, Track, WakeAt
from grove_backends.plan.policy.replica import Replica


def intents(replica: Replica) -> Iterator[Intent]:
    if patience := replica.rules.fallback_seconds:
        for gang in replica.gangs:
            yield from _of_gang(replica, gang, patience)


def _of_gang(replica: Replica, gang: Gang, patience: int) -> Iterator[Intent]:
    known = gang.record.fallback or FallbackRecord()
    if known.placed:
        return
    has_pods = any(role.size for role in gang.roles)
    if gang.was_scheduled and has_pods:
        yield Track(gang, FallbackRecord(left=known.left, placed=True))
        return
    since = known.waiting_since
    if not (has_pods and replica.may_start(gang)):
        # Its scheduler has not been asked, so it cannot be blamed.
        if since:
            yield Track(gang, FallbackRecord(left=known.left))
    elif since is None or is_ahead(since, replica.now):
        yield Track(gang, FallbackRecord(left=known.left, waiting_since=stamp(replica.now)))
    elif (target := replica.reviews[gang].fallback) and _loses_nothing(replica, gang):
        if replica.now < (due := seconds(since) + 1 + patience):
            yield WakeAt(due)
            return
        backends = gang.epoch.backend, target[0]
        message = (
            f"Gang {gang.name} was not placed on {backends[0]} in {patience}s, "
            f"and falls back to {backends[1]}"
        )
        event = Event("GangFallingBack", message, warning=True, backends=backends)
        yield Move(gang=gang, fallback=target[0], event=event)


def _loses_nothing(replica: Replica, gang: Gang) -> bool:
    """One that is placed in part may serve, and waits for `scheduleTimeoutSeconds` to free it."""
    # A move would hide a lost pod from the rule that counts it.
    lost = any(clique.losses for clique in replica.cliques() if clique.gang is gang)
    return gang.stored is not None and not (gang.holds_nodes or lost or replica.rules.frozen)
