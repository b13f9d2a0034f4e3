"""Keeps spares that have no node out of the room that a step, or a loss in the base gang, frees.

A scheduler would give that room to whoever has waited longest, and the step would never end.
"""

from collections.abc import Container, Iterator, Sequence, Set
from enum import Enum, auto

from grove_backends.plan.gang.cohorts import unplaced_step
from grove_backends.plan.gang.model import Gang, Role, State
from grove_backends.plan.policy.intents import Defer, Intent, Replace, Restart, WakeAt
from grove_backends.plan.policy.progress import is_moving
from grove_backends.plan.policy.replica import Replica, roles_of

# A successor that is still not placed after this long does not fit there anyway.
HEAD_START_SECONDS = 30.0


class Spares(Enum):
    # All have nodes, or are withdrawn.
    NONE = auto()
    # Some are yet to be created, or to be tried by the scheduler.
    EXPECTED = auto()
    UNPLACED = auto()


def intents(replica: Replica) -> Iterator[Intent]:
    stepping = _lacking_successors(replica)
    last = max(map(_head_start_ends, stepping), default=0.0)
    if last <= replica.now and not replica.gives_way:
        return
    if replica.now < last < float("inf"):
        yield WakeAt(last)
    for gang, roles, whole in _spares(replica, stepping):
        if whole:
            if any(role.members for role in roles):
                yield Restart(gang=gang)
            yield Defer(gang, whole=True)
        else:
            yield from _spare_pods(gang, stepping)


def frees_room(replica: Replica) -> bool:
    """Whether pods that a step has taken are still leaving their nodes."""
    others = (other for role in _lacking_successors(replica) for other in role.others)
    return any(other.state is State.TERMINATING for other in others)


def spares_without_nodes(replica: Replica) -> Spares:
    spares = _spares(replica, _lacking_successors(replica))
    lacking = [role for _, roles, _ in spares for role in roles if role.bound < role.size]
    found = (found for role in lacking for found in (*role.unsettled(), *role.others))
    pods = [f.pod for f in found if f.pod.live and not f.pod.node]
    if any(pod.trouble for pod in pods):
        return Spares.UNPLACED
    return Spares.EXPECTED if pods or (lacking and not replica.gives_way) else Spares.NONE


def _spares(replica: Replica, stepping: Set[Role]) -> Iterator[tuple[Gang, Sequence[Role], bool]]:
    """The roles of each gang whose pods with no node can wait, and whether the whole gang can."""
    for gang in replica.gangs:
        if gang is not replica.base and _is_unplaced(gang) and stepping.isdisjoint(gang.roles):
            yield gang, gang.roles, True
        else:
            yield gang, [r for r in gang.roles if r not in stepping and r.scheduled], False


def _lacking_successors(replica: Replica) -> set[Role]:
    return {role for role in _stepping(replica) if role.bound < role.size}


def _stepping(replica: Replica) -> Iterator[Role]:
    """The roles whose serving pods a step has taken or is about to, or that the base gang lost."""
    if not replica.base.scheduled:
        lost = (c for c in replica.cliques() if c.gang is replica.base and not c.role.scheduled)
        yield from (clique.role for clique in lost if clique.breach.scheduled_once)
    for gang in replica.gangs:
        if is_moving(replica, gang) and not gang.scheduled:
            yield from gang.roles
    for clique in replica.standalone:
        role = clique.role
        taken = role.without_extras().bound < (clique.selection.ready_before or 0)
        if clique.selection.current is not None and taken:
            yield role
    for group in replica.groups:
        for index in group.selection.under_way:
            roles = roles_of(group.units[index])
            if not all(role.scheduled for role in roles):
                yield from roles


def _head_start_ends(role: Role) -> float:
    unbound = [m.pod.created_at for m in role.unsettled() if m.state is State.PENDING]
    leaving = any(other.state in (State.RETIRED, State.TERMINATING) for other in role.others)
    return max(unbound) + HEAD_START_SECONDS if unbound and not leaving else float("inf")


def _is_unplaced(gang: Gang) -> bool:
    return gang.stored is not None and not gang.holds_nodes


def _spare_pods(gang: Gang, stepping: Container[Role]) -> Iterator[Intent]:
    """A role's own spare is as good as its successor, unless that must start with others."""
    step, lacking = unplaced_step(gang), []
    for role in gang.roles:
        own = step.id if step and role in stepping and step.minimums.get(role.name) else None
        if role.bound == role.size or (own is None and (role in stepping or not role.scheduled)):
            continue
        lacking.append(role)
        pending = (m for m in role.unsettled() if m.state is State.PENDING)
        if unbound := [m.pod for m in pending if own is None or m.cohort != own]:
            yield Replace(gang=gang, role=role, pods=unbound)
    if lacking:
        yield Defer(gang, lacking)
