"""Orders an edit of the shape: new roles come first, then the others roll, then old ones go."""

from collections.abc import Iterator

from grove_backends.plan.policy.intents import Cost, Hold, Intent, Remove
from grove_backends.plan.policy.replica import Presence, Replica, is_available


def intents(replica: Replica) -> Iterator[Intent]:
    parts = replica.parts()
    yield from (Remove(p.name, Cost.FREE) for p in parts if p.presence is Presence.WITHDRAWN)
    if replica.rules.frozen:
        return
    if joining := any(part.presence is Presence.JOINING for part in parts):
        yield from map(Hold, replica.gangs)
    for part in parts:
        if part.presence is not Presence.LEAVING:
            continue
        if replica.rules.on_delete:
            yield Remove(part.name, Cost.FREE)
        elif not is_available(part):
            yield Remove(part.name, Cost.TURN)
        elif not (joining or replica.updating() or replica.edit_refused):
            yield Remove(part.name, Cost.STEP)
