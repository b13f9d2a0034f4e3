"""While an extra replica of the set serves in this one's place, all that must go goes at once.

That is one cold start, and the roles that change never run in two versions.
"""

from collections.abc import Iterator

from grove_backends.objects.writes import Event
from grove_backends.plan.gang.model import Gang, Role
from grove_backends.plan.policy.intents import Cost, Intent, Move, Replace, Restart
from grove_backends.plan.policy.progress import is_unit_outdated, moving_event
from grove_backends.plan.policy.replica import Cover, Replica, roles_of
from grove_backends.plan.policy.updates import as_one


def intents(replica: Replica) -> Iterator[Intent]:
    if replica.cover is not Cover.FULL or replica.rules.frozen:
        return
    moving = {gang for gang in replica.gangs if replica.wants_move(gang) and gang.holds_nodes}
    parts: list[Restart | Move | Replace] = [
        Move(gang=gang, cost=Cost.TURN, event=moving_event(gang), dry_run=gang.roles)
        for gang in replica.gangs
        if gang in moving
    ]
    whole: dict[Gang, list[Role]] = {}
    for clique in replica.standalone:
        role, gang = clique.role, clique.gang
        if gang in moving or clique.presence.removed or not role.members:
            continue
        if clique.scattered or (clique.updating and len(role.outdated) == len(role.members)):
            whole.setdefault(gang, []).append(role)
        elif clique.updating and role.outdated and replica.may_restart(gang):
            pods = [member.pod for member in role.outdated]
            parts.append(Replace(gang=gang, role=role, pods=pods, cost=Cost.TURN, dry_run=[role]))
    for group in replica.groups:
        for unit in () if group.presence.removed else group.units:
            roles = roles_of(unit)
            scattered = any(clique.scattered and clique.role.members for clique in unit)
            if unit[0].gang not in moving and (
                scattered or (group.updating and is_unit_outdated(roles))
            ):
                whole.setdefault(unit[0].gang, []).extend(roles)
    for gang, roles in whole.items():
        if replica.may_restart(gang):
            event = Event("Updating", f"All that is outdated in gang {gang.name} restarts")
            parts.append(
                Restart(
                    gang=gang, roles=roles, cost=Cost.TURN, event=event, dry_run=roles, rerun=True
                )
            )
    if parts:
        yield as_one(parts)
