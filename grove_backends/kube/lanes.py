"""Round-robin order for the work queue."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
G = TypeVar("G", bound=Hashable)


class Lanes(Generic[K, G]):
    """Groups take turns, and so do the lanes of a group. A lane is first in, first out."""

    def __init__(self) -> None:
        self._groups: OrderedDict[G, OrderedDict[Hashable, OrderedDict[K, None]]] = OrderedDict()
        self._places: dict[K, tuple[G, Hashable]] = {}
        self._lanes = 0

    def __len__(self) -> int:
        """The lanes that hold a key."""
        return self._lanes

    def waiting(self, group: G, lane: Hashable) -> int:
        return len(self._groups[group].get(lane, ())) if group in self._groups else 0

    def push(self, key: K, place: tuple[G, Hashable]) -> None:
        group, lane = self._places[key] = place
        lanes = self._groups.setdefault(group, OrderedDict())
        self._lanes += lane not in lanes
        lanes.setdefault(lane, OrderedDict())[key] = None

    def advance(self, key: K) -> None:
        """To the front of its group, which still waits for its turn."""
        if key in self._places:
            group, lane = self._places[key]
            self._groups[group].move_to_end(lane, last=False)
            self._groups[group][lane].move_to_end(key, last=False)

    def remove(self, key: K) -> None:
        group, lane = self._places.pop(key)
        lanes = self._groups[group]
        del lanes[lane][key]
        if not lanes[lane]:
            del lanes[lane]
            self._lanes -= 1
        if not lanes:
            del self._groups[group]

    def pop(self, may_go: Callable[[G], bool]) -> tuple[K, G] | None:
        """A group that may not go keeps its place."""
        for group in filter(may_go, self._groups):
            lanes = self._groups[group]
            lane, keys = next(iter(lanes.items()))
            self._groups.move_to_end(group)
            lanes.move_to_end(lane)
            key = next(iter(keys))
            self.remove(key)
            return key, group
        return None
