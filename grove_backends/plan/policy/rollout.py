"""RollingRecreate within one replica: which outdated pods go next.

Each standalone clique and group keeps as many of its slots in a step as `maxUnavailable` allows.
What does not serve is replaced without a step.
"""

from collections.abc import Iterator

from grove_backends.plan.policy.intents import Intent
from grove_backends.plan.policy.replica import Replica
from grove_backends.plan.policy.updates import as_one, updates_of


def intents(replica: Replica) -> Iterator[Intent]:
    updates = () if replica.rules.coherent else updates_of(replica)
    for update in updates:
        yield from update.mend()
    # Steps come after all that may hold their gang, and a stored step before a new one.
    for update in sorted(updates, key=lambda update: not update.chosen):
        slots = [*dict.fromkeys([*update.chosen, *update.outdated])][: update.room]
        if slots and update.may_take(slots):
            yield as_one(update.take(slots))
