"""Scaled gangs follow a restart that their base gang has stored.

One write to the base gang decides for all, so a crash cannot leave half a restart.
"""

from collections.abc import Iterator

from grove_backends.plan.policy.intents import Intent, Restart
from grove_backends.plan.policy.replica import Replica


def intents(replica: Replica) -> Iterator[Intent]:
    for gang in filter(replica.is_behind, replica.gangs):
        yield Restart(gang=gang, restarts=replica.base.record.restarts)
