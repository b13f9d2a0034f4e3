"""Keeps the resting gangs of the replicas that were planned last."""

from collections import OrderedDict
from typing import NamedTuple

from grove_backends.api import limits
from grove_backends.operator.keys import Key
from grove_backends.operator.opener import Opener
from grove_backends.plan.cliqueset.resting import RestingGangs


class Kept(NamedTuple):
    """What one plan of a replica leaves for the next."""

    resting: RestingGangs
    opener: Opener


class Rested:
    """It holds no more than one plan of the largest replica does anyway."""

    def __init__(self, most_cliques: int = limits.CLIQUES_PER_REPLICA) -> None:
        self._room = most_cliques
        self._kept: OrderedDict[Key, tuple[Kept, int]] = OrderedDict()

    def take(self, key: Key) -> Kept:
        """It is the caller's alone, until that has it kept again."""
        if key not in self._kept:
            return Kept(RestingGangs(), Opener())
        kept, cliques = self._kept.pop(key)
        self._room += cliques
        return kept

    def keep(self, key: Key, kept: Kept, cliques: int) -> None:
        """`cliques` are all that the replica has."""
        if kept.resting:
            self._kept[key] = kept, cliques
            self._room -= cliques
        while self._room < 0:
            self.take(next(iter(self._kept)))
