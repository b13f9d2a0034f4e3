"""Stops a replica while its set is suspended, and starts it whole when that ends."""

from collections.abc import Iterator
from dataclasses import replace

from grove_backends.plan.policy.intents import Intent, Move, Restart, Store
from grove_backends.plan.policy.progress import moving_event
from grove_backends.plan.policy.replica import Replica
from grove_backends.plan.policy.runs import start_anew


def intents(replica: Replica) -> Iterator[Intent]:
    base = replica.base
    run, suspended = base.record.run, base.record.suspended
    if base.stored is None or (run and run.outcome):
        return
    if replica.rules.suspend and not suspended:
        yield Store(gang=base, suspends=True)
    elif suspended and not replica.rules.suspend:
        whole = Restart(gang=base, restarts=base.record.restarts + 1)
        yield replace(start_anew(replica, run) if run else whole, resumes=True)
    elif suspended:
        idle = (gang for gang in replica.gangs if not gang.holds_nodes)
        yield from (Move(gang=g, event=moving_event(g)) for g in idle if replica.wants_move(g))
