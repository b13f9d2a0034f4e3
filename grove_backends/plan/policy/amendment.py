"""A job takes an edit or a switch at once only while none of its pods has had a node."""

from collections.abc import Iterator
from dataclasses import replace

from grove_backends.objects.writes import Event
from grove_backends.plan.gang.attendance import has_had_nodes
from grove_backends.plan.policy.intents import Intent, Move
from grove_backends.plan.policy.progress import moving_event
from grove_backends.plan.policy.replica import Replica
from grove_backends.plan.policy.runs import open_to_judgement, start_anew


def intents(replica: Replica) -> Iterator[Intent]:
    if (found := open_to_judgement(replica)) is None:
        return
    job, run = found
    moving = [gang for gang in replica.gangs if replica.wants_move(gang)]
    edited = run.template != job.newest and not job.refusal
    if not (moving or edited):
        return
    unfinished = (clique for clique in replica.cliques() if not clique.role.request.done)
    if any(c.losses or has_had_nodes(c.gang, c.role) for c in unfinished):
        return
    if edited:
        event = Event("Updating", f"Replica {replica.index} has not started, and takes the edit")
        yield replace(start_anew(replica, run), event=event)
    else:
        yield from (Move(gang=gang, event=moving_event(gang)) for gang in moving)
