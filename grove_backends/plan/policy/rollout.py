"""RollingRecreate within one replica: which outdated pods go next.

A standalone clique loses one ready pod a step, and a group one whole replica. What does not
serve is replaced without a step.
"""

from collections.abc import Iterator, Sequence

from grove_backends.objects.writes import Event
from grove_backends.plan.gang.model import Classified, Gang, State
from grove_backends.plan.gang.pod_names import index_of, indexed_name
from grove_backends.plan.policy.intents import (
    Cost,
    Disruption,
    Hold,
    Intent,
    Replace,
    Restart,
    Selection,
)
from grove_backends.plan.policy.progress import is_unit_outdated, is_unproven
from grove_backends.plan.policy.replica import Clique, Group, Replica, roles_of


def intents(replica: Replica) -> Sequence[Intent]:
    found: list[Intent] = []
    for group in replica.groups:
        if group.updating:
            found += _roll_group(replica, group)
    for clique in replica.standalone:
        if clique.updating:
            found += _roll_clique(replica, clique)
    return sorted(found, key=_rank)


def _rank(intent: Intent) -> int:
    """Steps come after all that may hold their gang, and a stored step before a new one."""
    if isinstance(intent, Disruption) and intent.cost is Cost.STEP:
        return 2 if intent.unrecorded else 1
    return 0


def _roll_group(replica: Replica, group: Group) -> Iterator[Intent]:
    serving, current, proven = [], group.selection.current, True
    for index, unit in enumerate(group.units):
        gang, roles = unit[0].gang, roles_of(unit)
        outdated, available = is_unit_outdated(roles), all(role.available for role in roles)
        unproven = any(is_unproven(role) for role in roles if not role.available)
        proven = proven and not unproven
        if unproven or (index == current and not (outdated and available)):
            yield Hold(gang)
        if outdated and replica.may_restart(gang):
            if available:
                serving.append(index)
            else:
                cost = Cost.TURN if any(role.bound for role in roles) else Cost.FREE
                yield _restart_unit(group, index, cost)
    if not (serving and proven and group.available_units >= group.minimum):
        return
    index = serving[0] if current is None else current
    unit = group.units[index]
    if index in serving and replica.may_start(unit[0].gang) and not any(c.awaited for c in unit):
        step = Selection(group.name, group.selection.model_copy(update={"current": index}))
        yield _restart_unit(group, index, Cost.STEP, step if current is None else None)


def _restart_unit(
    group: Group, index: int, cost: Cost, unrecorded: Selection | None = None
) -> Restart:
    roles = roles_of(group.units[index])
    return Restart(
        gang=group.units[index][0].gang,
        roles=roles,
        cost=cost,
        event=Event("Updating", f"Replica {index} of {group.name} restarts with the new template"),
        dry_run=() if cost is Cost.FREE else roles,
        unrecorded=unrecorded,
        rerun=True,
    )


def _roll_clique(replica: Replica, clique: Clique) -> Iterator[Intent]:
    role, gang, current = clique.role, clique.gang, clique.selection.current
    serving = [member for member in role.outdated if member.state is State.READY]
    step = None if current is None else index_of(role.name, current)
    chosen = next((member for member in serving if member.pod_index == step), None)
    if is_unproven(role) or (current is not None and chosen is None):
        yield Hold(gang)
    if not replica.may_restart(gang):
        return
    if unbound := [member.pod for member in role.outdated if member.state is State.PENDING]:
        yield Replace(gang=gang, role=role, pods=unbound)
    unready = [m.pod for m in role.outdated if m.state in (State.STARTING, State.FAILING)]
    if unready or role.outdated_finished:
        rerun = role.outdated_finished
        yield Replace(
            gang=gang, role=role, pods=unready, rerun=rerun, cost=Cost.TURN, dry_run=[role]
        )
    if unbound or not (serving and role.available and _is_at_rest(replica, gang)) or clique.awaited:
        return
    unrecorded = None
    if chosen is None:
        chosen = min(serving, key=_age)
        selected = {"current": indexed_name(role.name, chosen.pod), "ready_before": role.ready}
        unrecorded = Selection(role.name, clique.selection.model_copy(update=selected))
    yield Replace(
        gang=gang,
        role=role,
        pods=[chosen.pod],
        cost=Cost.STEP,
        dry_run=[role],
        unrecorded=unrecorded,
    )


def _is_at_rest(replica: Replica, gang: Gang) -> bool:
    """Whether a replacement would be created at once. A spare that cannot be is not waited for."""
    lacking = [role for role in gang.roles if role.filled < role.size]
    obstructed = {c.role for c in replica.cliques() if c.obstructed} if lacking else set()
    return gang.scheduled and obstructed.issuperset(lacking)


def _age(member: Classified) -> tuple[float, int, str]:
    return member.pod.created_at, len(member.pod.name), member.pod.name
