"""Coherent within one replica: the changed cliques and groups are updated in proportion.

There are as many steps as the smallest of them has minimums. A step first replaces the minimum of
each, and then the rest of each one's share. What does not divide goes last. All of that is worked
out from what serves now, so a scale or a further edit only changes the counts.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from grove_backends.objects.writes import Event
from grove_backends.plan.policy.intents import Intent, Replace, Restart
from grove_backends.plan.policy.replica import Replica
from grove_backends.plan.policy.updates import Update, as_one, updates_of


class Counts(NamedTuple):
    """Of one clique or group, in slots that serve."""

    serving: int
    updated: int
    minimum: int
    max_unavailable: int


class Batch(NamedTuple):
    # How many slots each of them loses now.
    slots: Sequence[int]
    # It is the beginning of a step, whose pods are of no use without each other.
    opens_step: bool


def intents(replica: Replica) -> Iterator[Intent]:
    updates = updates_of(replica) if replica.rules.coherent else []
    for update in updates:
        yield from update.mend()
    if any(update.taken for update in updates):
        # A step is several writes, and a crash may have left some of them undone.
        rest = {update: update.chosen[: update.room] for update in updates}
        parts = [part for update, slots in rest.items() if slots for part in update.take(slots)]
        if parts and all(replica.may_restart(part.gang) for part in parts):
            yield as_one(parts)
        elif not parts:
            yield from _make_room(updates)
    elif not any(update.down for update in updates):
        yield from _begin_batch(replica, updates)


def next_batch(scope: Sequence[Counts]) -> Batch:
    """Each of the `scope` has outdated slots."""
    steps = max(1, min(c.serving // max(1, c.minimum) for c in scope))
    shares = [max(1, c.serving // steps) for c in scope]
    done = min(c.updated // share for c, share in zip(scope, shares, strict=True))
    if done >= steps:
        return Batch([min(c.serving - c.updated, c.max_unavailable) for c in scope], False)

    def up_to(targets: Sequence[int]) -> list[int]:
        return [
            max(0, min(min(target, c.serving) - c.updated, c.max_unavailable))
            for c, target in zip(scope, targets, strict=True)
        ]

    first = up_to([done * share + c.minimum for c, share in zip(scope, shares, strict=True)])
    return (
        Batch(first, True) if any(first) else Batch(up_to([(done + 1) * s for s in shares]), False)
    )


def _begin_batch(replica: Replica, updates: Sequence[Update]) -> Iterator[Intent]:
    if not (scope := [update for update in updates if update.outdated]):
        return
    batch = next_batch(
        [
            Counts(u.serving, u.serving - len(u.outdated), u.minimum, u.pace.max_unavailable)
            for u in scope
        ]
    )
    picks = {u: _newest_first(u)[:n] for u, n in zip(scope, batch.slots, strict=True)}
    if stale := [update for update, slots in picks.items() if update.chosen and not slots]:
        # They would be taken for a part of this batch, once that has begun.
        yield from (update.selection([]) for update in stale)
    elif all(update.may_take(picks.get(update, ())) for update in updates):
        parts = [p for u, slots in picks.items() if slots for p in u.take(slots, exactly=True)]
        yield as_one(_in_one_cohort(replica, parts) if batch.opens_step else parts)


def _make_room(updates: Sequence[Update]) -> Iterator[Intent]:
    """A step can be short of the room that the pods of an abandoned edit hold."""
    for update in updates:
        if update.taken and update.placeless().issuperset(update.taken):
            slots = update.abandoned(_newest_first(update))[: update.room]
            if slots and update.may_take(slots):
                yield as_one(update.take(slots))


def _newest_first(update: Update) -> list[int]:
    """After a second edit, what the first made goes first, so that the original stays whole."""
    versions = {slot: update.version(slot) for slot in update.outdated}
    since: dict[Hashable, float] = {}
    for version, made in versions.values():
        since[version] = min(made, since.get(version, made))
    return sorted(update.outdated, key=lambda slot: -since[versions[slot][0]])


def _in_one_cohort(replica: Replica, parts: Sequence[Restart | Replace]) -> list[Restart | Replace]:
    """Only the base gang's parts can share a scheduler group. A lone pod needs none."""
    in_base = [part for part in parts if part.gang is replica.base]
    if len(in_base) == 1 and isinstance(in_base[0], Replace) and len(in_base[0].pods) == 1:
        return [*parts]
    return [_regrouped(part) if isinstance(part, Replace) else part for part in parts]


def _regrouped(part: Replace) -> Restart | Replace:
    role, count = part.role, len(part.pods)
    message = f"{count} of {role.size} pods of {role.name} restart with the new template"
    event = Event("Updating", message)
    if count < role.size:
        return replace(part, new_cohort=True, event=event)
    return Restart(
        gang=part.gang,
        roles=[role],
        cost=part.cost,
        event=event,
        dry_run=part.dry_run,
        unrecorded=part.unrecorded,
        update=part.update,
    )
