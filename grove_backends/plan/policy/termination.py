"""Restarts what has stayed below its minimum for longer than `terminationDelay`."""

from collections.abc import Generator, Iterable, Iterator

from grove_backends.api.podgang import Retry
from grove_backends.objects.writes import Event
from grove_backends.plan.gang.model import Gang
from grove_backends.plan.policy.intents import Intent, Restart, WakeAt
from grove_backends.plan.policy.replica import Clique, Group, Replica, roles_of
from grove_backends.plan.policy.retries import next_retry, pause_after


def intents(replica: Replica) -> Iterator[Intent]:
    base = replica.base
    if len(replica.gangs) > 1 and (until := replica.room_kept_until):
        yield WakeAt(until)
    if not replica.may_restart(base):
        return
    together = replica.rules.together
    parts: list[Clique | Group] = [
        *(replica.cliques() if together else replica.standalone),
        *replica.groups,
    ]
    if expired := (yield from _expired(replica, parts, base)):
        culprit, retry = expired
        yield Restart(
            gang=base,
            event=_terminated(replica, base, f"Replica {replica.index}", culprit),
            dry_run=[role for gang in replica.gangs for role in gang.roles],
            retry=retry,
            restarts=base.record.restarts + 1,
        )
    elif not together:
        for group in replica.groups:
            yield from _restart_units(replica, group)


def _restart_units(replica: Replica, group: Group) -> Iterator[Intent]:
    """One replica of a group restarts alone while the others keep the group's minimum."""
    broken = {
        index: unit
        for index, unit in enumerate(group.units)
        if any(clique.breach.since is not None for clique in unit)
    }
    if len(group.units) - len(broken) < group.minimum or group.breach.since is not None:
        return
    for index, unit in broken.items():
        gang, roles = unit[0].gang, roles_of(unit)
        if (expired := (yield from _expired(replica, unit, gang))) and replica.may_restart(gang):
            culprit, retry = expired
            event = _terminated(replica, gang, f"Replica {index} of {group.name}", culprit)
            yield Restart(gang=gang, roles=roles, event=event, dry_run=roles, retry=retry)


def _expired(
    replica: Replica, parts: Iterable[Clique | Group], gang: Gang
) -> Generator[WakeAt, None, tuple[str, Retry] | None]:
    """The first part whose time is up, and the record of its restart. Others set a timer."""
    for part in parts:
        if (since := part.breach.since) is None or part.stored is None:
            continue
        retry = next_retry(gang, since, replica.now)
        # Timestamps are cut to the second, and early is worse than late.
        due = since + 1 + replica.rules.termination_seconds + pause_after(retry.count - 1)
        if replica.now >= due:
            return part.name, retry
        yield WakeAt(due)
    return None


def _terminated(replica: Replica, gang: Gang, what: str, culprit: str) -> Event:
    delay = replica.rules.termination_delay
    message = f"{what} restarts: {culprit} was below minAvailable for {delay}"
    return Event("GangTerminated", message, warning=True, backends=(gang.epoch.backend,))
