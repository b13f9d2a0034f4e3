"""Frees the nodes of a gang that is placed in part for too long. It may be starving another."""

from collections.abc import Iterator, Sequence

from grove_backends.api import names
from grove_backends.objects.clock import stamp
from grove_backends.objects.writes import Event
from grove_backends.plan.gang.model import Gang, Role
from grove_backends.plan.policy.intents import Intent, Restart, WakeAt
from grove_backends.plan.policy.peers import peers_of
from grove_backends.plan.policy.replica import Replica
from grove_backends.plan.policy.retries import next_retry, pause_after


def intents(replica: Replica) -> Iterator[Intent]:
    if not (timeout := replica.rules.schedule_timeout_seconds):
        return
    for gang, roles in _unplaced(replica):
        members = (member for role in roles or gang.roles for member in role.members.values())
        bound_at = [member.pod.bound_at for member in members if member.pod.node]
        if not (bound_at and replica.may_restart(gang)):
            continue
        if replica.now < (due := min(bound_at) + 1 + timeout):
            yield WakeAt(due)
            continue
        retry = next_retry(gang, min(bound_at), replica.now)
        # Rivals that time out together must not come back together.
        seed = names.digest([replica.set_uid, gang.name, gang.epoch.number], 4)
        pause = pause_after(retry.count) * (1 + int(seed, 16) / 0x10000)
        message = (
            f"Gang {gang.name} was only partly placed after {timeout}s; it frees its nodes and "
            f"tries again in {pause:.0f}s"
        )
        yield Restart(
            gang=gang,
            roles=roles,
            event=Event("ScheduleTimeout", message, warning=True),
            retry=retry.model_copy(update={"not_before": stamp(replica.now + pause)}),
        )


def _unplaced(replica: Replica) -> Iterator[tuple[Gang, Sequence[Role] | None]]:
    """Whole gangs, or in a job each stage's part of one."""
    if not replica.job:
        yield from ((gang, None) for gang in replica.gangs if not gang.was_scheduled)
        return
    for cliques in peers_of(replica).values():
        if any(clique.losses for clique in cliques):
            continue
        by_gang: dict[Gang, list[Role]] = {}
        for clique in cliques:
            by_gang.setdefault(clique.gang, []).append(clique.role)
        for gang, roles in by_gang.items():
            # A restart would run finished pods again, and spend no retry.
            if not (all(role.scheduled for role in roles) or any(role.finished for role in roles)):
                yield gang, roles
