"""The extra replicas of a set: how many it has, how large, and whom they stand in for.

They are listed in the set's status. One is created, and deleted, only once that says so.
"""

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from itertools import chain, count, islice

from grove_backends.api.base import load
from grove_backends.api.podcliqueset import ExtraReplica
from grove_backends.api.types import Obj
from grove_backends.objects.clock import stamp
from grove_backends.objects.meta import status_of
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.summaries import Summaries
from grove_backends.plan.cliqueset.summary import Summary
from grove_backends.plan.gang.observed import Waiting
from grove_backends.plan.gang.waiting import foremost, lacks_room
from grove_backends.plan.policy.replica import Cover

FIELD = "extraReplicas"
# A set has no more extras than replicas, but just after a scale-in.
_FEW = 16


def stored_extras(owner: Obj, replicas: int) -> dict[int, ExtraReplica]:
    """By index. One that a scale-out has overtaken is an ordinary replica."""
    listed = (load(ExtraReplica, entry) for entry in status_of(owner).get(FIELD, ()))
    above = (extra for extra in listed if extra and extra.replica_index >= replicas)
    return {extra.replica_index: extra for extra in islice(above, replicas and max(replicas, _FEW))}


@dataclass(slots=True)
class Extras:
    """What the set's last pass wants, and what the extras' own passes have seen since."""

    wanted: Sequence[ExtraReplica] = ()
    summaries: dict[int, Summary] = field(default_factory=dict)
    # Those that were told to leave, and have.
    gone: Set[int] = frozenset()

    @property
    def staying(self) -> list[int]:
        return [extra.replica_index for extra in self.wanted if not extra.leaving]

    def seen(self) -> list[Summary]:
        return [self.summaries[index] for index in self.staying if index in self.summaries]

    def waiting(self) -> Waiting | None:
        why = foremost(summary.waiting for summary in self.seen() if not summary.whole)
        return why and why._replace(message=f"the extra replica does not serve yet: {why.message}")

    def covering(self, summaries: Summaries) -> list[int]:
        """One that finds no room for all its pods must have as many as those that it replaces."""
        whole = [i for i in self.staying if i in self.summaries and self.summaries[i].whole]
        if all(self.summaries[index].complete for index in whole):
            return whole
        seen = summaries.samples().values()
        most = max((s.ready_pods for s in seen if s.wants_turn), default=0)
        return [
            i for i in whole if self.summaries[i].complete or self.summaries[i].ready_pods >= most
        ]

    @property
    def coming(self) -> bool:
        """Whether one has nodes, and has yet to show that the newest template works."""
        return any(s.scheduled and not s.whole and not lacks_room(s.waiting) for s in self.seen())

    def cover_for(
        self,
        index: int,
        accepted: Accepted,
        turns: Sequence[int],
        summaries: Summaries,
        dirty: Set[int],
    ) -> Cover:
        """For a replica that has the turn."""
        if not (accepted.max_surge or self.wanted):
            return Cover.NONE
        if len(summaries) < accepted.replicas:
            return Cover.LACKING
        cover = len(set(self.covering(summaries)) - dirty)
        down = set(summaries.where(lambda summary: not summary.steady))
        ahead = turns[: turns.index(index)] if index in turns else turns
        free = cover - len(down.union(ahead) - {index})
        if free > 0 or (cover and index in down):
            return Cover.FULL
        allowed = accepted.spec.update_strategy.max_unavailable
        if allowed + free > 0 or (allowed and index in down):
            return Cover.NONE
        return Cover.COMING if self.coming else Cover.LACKING

    def read(self, owner: Obj, accepted: Accepted) -> None:
        stored = stored_extras(owner, accepted.replicas)
        self.wanted = [e for i, e in stored.items() if not (e.leaving and i in self.gone)]
        if self.gone:
            self.gone = {i for i in self.gone if i in stored and stored[i].leaving}
        self.summaries = {i: self.summaries[i] for i in self.staying if i in self.summaries}

    def resize(
        self, accepted: Accepted, summaries: Summaries, turns: Sequence[int], now: float
    ) -> None:
        if accepted.suspended:
            self.wanted = [extra.model_copy(update={"leaving": True}) for extra in self.wanted]
            return
        staying = self.staying
        known = len(summaries) == accepted.replicas and len(self.summaries) == len(staying)
        if not (known and (accepted.max_surge or staying)):
            return
        down = {*turns, *summaries.where(lambda summary: not summary.steady)}
        # A replica that finds no room may be waiting for the room that an extra has.
        placeless = sum(
            not summaries[i].available and lacks_room(summaries[i].waiting) for i in down
        )
        needed = len(down) - min(placeless, accepted.spec.update_strategy.max_unavailable)
        waiting = list(summaries.where(lambda summary: summary.wants_turn))
        useful = min(accepted.max_surge, needed + sum(index not in down for index in waiting))
        if len(down.union(waiting)) <= accepted.spec.update_strategy.max_unavailable:
            # They all go at once anyway, so an extra that is not up would only take their room.
            useful = min(useful, sum(summary.serving for summary in self.seen()))
        leaving = self._spare(len(staying) - useful, needed, set(self.covering(summaries)))
        sizes = _largest([summaries[index] for index in {*waiting, *turns}]) if waiting else None
        self.wanted = [
            extra.model_copy(update={"leaving": True})
            if extra.replica_index in leaving
            else extra.model_copy(update={} if sizes is None or extra.leaving else {"sizes": sizes})
            for extra in self.wanted
        ]
        # What serves nothing needs no stand-in, which might only take its room.
        if sizes is not None and any(summaries[index].ready_pods for index in waiting):
            used = {extra.replica_index for extra in self.wanted} | self.gone
            free = (index for index in count(accepted.replicas) if index not in used)
            more = min(useful - len(staying), accepted.max_surge - len(used))
            self.wanted += [
                ExtraReplica(replica_index=index, sizes=sizes, added_at=stamp(now))
                for index in islice(free, max(0, more))
            ]

    def _spare(self, most: int, needed: int, covering: Set[int]) -> set[int]:
        """Those that serve least go first, and none that serves while it is `needed`."""
        spare: set[int] = set()
        serving = {index for index, summary in self.summaries.items() if summary.serving}
        worth = {i: (i in covering, i in serving, s.updated, -i) for i, s in self.summaries.items()}
        for index in sorted(worth, key=worth.__getitem__)[: max(0, most)]:
            if index not in serving or len(serving - spare) > needed:
                spare.add(index)
        return spare


def _largest(summaries: Sequence[Summary]) -> dict[str, int]:
    """The sizes at which one extra can stand in for each of these in turn."""
    sizes: dict[tuple[str, int], list[int]] = defaultdict(list)
    for name, size, usual in chain.from_iterable(summary.sizes for summary in summaries):
        sizes[name, usual].append(size)
    largest = {
        (name, usual): max(found if len(found) == len(summaries) else [*found, usual])
        for (name, usual), found in sorted(sizes.items())
    }
    return {name: size for (name, usual), size in largest.items() if size != usual}
