"""Keeps the spares of a set's other replicas out of the room that one replica's step frees.

The step waits until they have been withdrawn. It is all in memory: after a restart they are
created again, and withdrawn for the next step.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from grove_backends.objects.writes import Plan
from grove_backends.plan.cliqueset.summaries import Summaries
from grove_backends.plan.cliqueset.summary import Summary
from grove_backends.plan.policy.precedence import HEAD_START_SECONDS, Spares

# A spare that cannot be withdrawn must not stop the update.
_PATIENCE_SECONDS = 10.0


class Neighbours(NamedTuple):
    """What the other replicas mean for one."""

    # Its spares that have no node are to give way to them.
    need_room: bool = False
    # Until then its steps wait for their spares to go.
    in_the_way_until: float = 0.0


ALONE = Neighbours()


@dataclass(slots=True)
class Room:
    # The replicas whose spares give way, and since when.
    giving_way: Mapping[int, float] = field(default_factory=dict)
    _until: float = 0.0
    # A replica has freed room, or waited to, since the set was last planned.
    _asked: bool = False
    # Replicas in which a spare has found no place. Its replacement will find none either.
    _crowded: set[int] = field(default_factory=set)

    def note(self, index: int, before: Summary | None, summary: Summary) -> None:
        self._asked |= summary.frees_room or bool(before and before.frees_room)
        if summary.spares is Spares.UNPLACED:
            self._crowded.add(index)
        elif summary.complete:
            self._crowded.discard(index)

    def neighbours(
        self, index: int, summaries: Mapping[int, Summary], now: float, *, has_turn: bool
    ) -> Neighbours:
        others = (i for i in self._in_the_way(summaries) if i != index) if has_turn else ()
        ends = (self.giving_way.get(i, now) + _PATIENCE_SECONDS for i in others)
        return Neighbours(index in self.giving_way, max(ends, default=0.0))

    def update(self, plan: Plan, summaries: Summaries, *, updating: bool) -> None:
        if not updating:
            self._until = 0.0
        elif self._asked or summaries.total(lambda summary: summary.frees_room):
            self._until = plan.now + HEAD_START_SECONDS
        self._asked = False
        newcomers = dict.fromkeys(self._in_the_way(summaries), plan.now)
        found = {**newcomers, **self.giving_way}
        self.giving_way = found if found and not plan.reached(self._until) else {}

    def _in_the_way(self, summaries: Mapping[int, Summary]) -> Iterator[int]:
        seen = (index for index in self._crowded if index in summaries)
        return (index for index in seen if summaries[index].spares is not Spares.NONE)
