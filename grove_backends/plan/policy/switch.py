"""Moves gangs to the backend that their label asks for, one running gang at a time."""

from collections.abc import Iterator

from grove_backends.objects.writes import Event
from grove_backends.plan.policy.intents import Cost, EndMove, Hold, Intent, Move
from grove_backends.plan.policy.progress import is_moving, moving_event
from grove_backends.plan.policy.replica import Cover, Replica


def intents(replica: Replica) -> Iterator[Intent]:
    for gang in replica.gangs:
        if gang.epoch.moved_from and gang.serving:
            message = f"Gang {gang.name} runs on {gang.epoch.backend}"
            yield EndMove(gang, Event("GangMoved", message))
    wanting = [gang for gang in replica.gangs if replica.wants_move(gang)]
    idle = [gang for gang in wanting if not gang.holds_nodes]
    for gang in idle:
        yield Move(gang=gang, event=moving_event(gang))
    # Under OnDelete a gang moves only once the user has deleted its pods.
    running = [] if replica.rules.on_delete else [gang for gang in wanting if gang.holds_nodes]
    under_way = idle or any(is_moving(replica, gang) for gang in replica.gangs)
    young = bool(running) and any(clique.young for clique in replica.cliques())
    if running and not (under_way or young or replica.cover is Cover.FULL):
        # What is down already costs least; the base gang, which the others need, costs most.
        gang = min(running, key=lambda gang: (gang.available, gang is replica.base))
        if replica.may_start(gang):
            serves = any(role.ready for role in gang.roles)
            cost = Cost.STEP if serves or replica.cover is Cover.NONE else Cost.TURN
            yield Move(gang=gang, cost=cost, event=moving_event(gang), dry_run=gang.roles)
    if running or under_way:
        yield from map(Hold, replica.gangs)
