"""Keeps the spares of a set's other replicas out of the room that one replica's step frees.

The step waits until they have been withdrawn. It is all in memory: after a restart they are
created again, and withdrawn for the next step.
"""

from collections.abc import Mapping
from typing import NamedTuple

from grove_backends.objects.writes import Plan
from grove_backends.plan.cliqueset.summary import Summary
from grove_backends.plan.policy.precedence import HEAD_START_SECONDS

# A spare that cannot be withdrawn must not stop the update.
_PATIENCE_SECONDS = 10.0


class Neighbours(NamedTuple):
    """What the other replicas mean for one."""

    # Its spares that have no node are to give way to them.
    need_room: bool = False
    # Until then its steps wait for their spares to go.
    in_the_way_until: float = 0.0


ALONE = Neighbours()


class Room(NamedTuple):
    # The replicas whose spares give way, and since when.
    giving_way: Mapping[int, float] = {}
    until: float = 0.0
    # A replica has freed room, or waited to, since the set was last planned.
    asked: bool = False

    def neighbours(
        self, index: int, summaries: Mapping[int, Summary], now: float, *, has_turn: bool
    ) -> Neighbours:
        others = (i for i, s in summaries.items() if s.has_waiting_spares and i != index)
        ends = (self.giving_way.get(i, now) + _PATIENCE_SECONDS for i in others)
        return Neighbours(index in self.giving_way, max(ends, default=0.0) if has_turn else 0.0)

    def next(self, plan: Plan, summaries: Mapping[int, Summary], *, updating: bool) -> "Room":
        asked = self.asked or any(summary.frees_room for summary in summaries.values())
        until = plan.now + HEAD_START_SECONDS if asked else self.until
        if not updating or plan.now >= until:
            return Room()
        waiting = (index for index, summary in summaries.items() if summary.has_waiting_spares)
        if giving_way := {**dict.fromkeys(waiting, plan.now), **self.giving_way}:
            plan.reached(until)
        return Room(giving_way, until)
