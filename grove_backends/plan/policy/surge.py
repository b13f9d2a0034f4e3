"""How many extras a standalone clique or a group has during its update.

They come while there is something to stand in for. One that serves goes only once the rest can
do without it.
"""

from collections.abc import Iterator

from grove_backends.plan.policy.intents import Intent, Resize
from grove_backends.plan.policy.replica import Clique, Cover, Group, Replica
from grove_backends.plan.policy.updates import Update, update_of


def intents(replica: Replica) -> Iterator[Intent]:
    stepwise = not replica.rules.frozen and replica.cover is not Cover.FULL
    for part in replica.parts():
        had, steps = _extras_of(part), stepwise and part.updating
        if had or (steps and part.pace.max_surge):
            update = update_of(replica, part)
            if (extra := _wanted(update, steps=steps)) != had:
                yield Resize(part.name, extra, grows=extra > had)
            yield from update.timers()


def _extras_of(part: Clique | Group) -> int:
    return part.extra if isinstance(part, Group) else len(part.role.extras)


def _wanted(update: Update, *, steps: bool) -> int:
    outdated = len(update.outdated) if steps else 0
    pace, count, covering = update.pace, len(update.extras), len(update.covering)
    # A slot that finds no room may be waiting for the room that an extra has.
    lacking = len(update.lacking())
    needed = lacking - min(len(update.placeless()), pace.max_unavailable)
    useful = min(pace.max_surge, needed + outdated)
    if lacking + outdated <= pace.max_unavailable:
        # They all go at once anyway, so an extra that is not up would only take their room.
        useful = min(useful, covering)
    if useful > count:
        return useful if outdated or (steps and update.spared) else count
    while count > useful:
        if update.extras[count - 1] in update.covering:
            if covering <= needed + min(outdated, len(update.chosen)):
                break
            covering -= 1
        count -= 1
    return count
