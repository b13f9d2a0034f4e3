"""Keeps spares that have no node out of the room that an update or a switch frees.

A scheduler would give that room to whoever has waited longest, and the step would never end.
"""

from collections.abc import Container, Iterator

from grove_backends.plan.gang.model import Gang, Role, State
from grove_backends.plan.policy.intents import Defer, Intent, Replace, Restart, WakeAt
from grove_backends.plan.policy.progress import is_moving
from grove_backends.plan.policy.replica import Replica, roles_of

# A successor that is still not placed after this long does not fit there anyway.
_HEAD_START_SECONDS = 30.0


def intents(replica: Replica) -> Iterator[Intent]:
    stepping = {role for role in _stepping(replica) if role.bound < role.size}
    ends = [_head_start_ends(role) for role in stepping]
    if not (ends := [end for end in ends if end > replica.now]):
        return
    if (last := max(ends)) < float("inf"):
        yield WakeAt(last)
    for gang in replica.gangs:
        if gang is not replica.base and _is_unplaced(gang) and stepping.isdisjoint(gang.roles):
            if any(role.members for role in gang.roles):
                yield Restart(gang=gang)
            yield Defer(gang, whole=True)
        else:
            yield from _spare_pods(gang, stepping)


def _stepping(replica: Replica) -> Iterator[Role]:
    """The roles whose serving pods a step has taken, or is about to."""
    for gang in replica.gangs:
        if is_moving(replica, gang) and not gang.scheduled:
            yield from gang.roles
    for clique in replica.standalone:
        role = clique.role
        taken = role.bound < (clique.selection.ready_before or 0)
        if clique.selection.current is not None and taken:
            yield role
    for group in replica.groups:
        for index in group.selection.under_way:
            roles = roles_of(group.units[index])
            if not all(role.scheduled for role in roles):
                yield from roles


def _head_start_ends(role: Role) -> float:
    unbound = [m.pod.created_at for m in role.members.values() if m.state is State.PENDING]
    leaving = any(other.state in (State.RETIRED, State.TERMINATING) for other in role.others)
    return max(unbound) + _HEAD_START_SECONDS if unbound and not leaving else float("inf")


def _is_unplaced(gang: Gang) -> bool:
    return gang.stored is not None and not gang.holds_nodes


def _spare_pods(gang: Gang, stepping: Container[Role]) -> Iterator[Intent]:
    """A role's own spare is as good as its successor, unless that must start with others."""
    step = next((cohort for cohort in reversed(gang.epoch.cohorts) if cohort.step), None)
    lacking = []
    for role in gang.roles:
        own = step.id if step and role in stepping and role.name in step.minimums else None
        if role.bound == role.size or (own is None and (role in stepping or not role.scheduled)):
            continue
        lacking.append(role)
        pending = (m for m in role.members.values() if m.state is State.PENDING)
        if unbound := [m.pod for m in pending if own is None or m.cohort != own]:
            yield Replace(gang=gang, role=role, pods=unbound)
    if lacking:
        yield Defer(gang, lacking)
