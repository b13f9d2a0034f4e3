"""Keeps the census of each large replica from plan to plan, with the changes that it lacks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from grove_backends.operator.keys import Key
from grove_backends.plan.gang.census import Census
from grove_backends.plan.gang.pod import Pod

# For fewer pods, a census would cost more memory than it saves time.
_LARGE_REPLICA = 8


@dataclass(slots=True)
class _Kept:
    # The pods that have changed since the last snapshot.
    changed: set[str]
    # Only the key's own pass uses these two, in whatever thread it plans.
    due: dict[str, Pod | None] = field(default_factory=dict)
    census: Census = field(default_factory=Census)

    def caught_up(self) -> Census:
        self.census.take_in(self.due)
        self.due = {}
        return self.census


class Censuses:
    def __init__(
        self, pods_of: Callable[[Key], Mapping[str, Pod]], large: int = _LARGE_REPLICA
    ) -> None:
        self._pods_of, self._large = pods_of, large
        self._kept: dict[Key, _Kept] = {}

    def note(self, key: Key | None, name: str) -> None:
        """The cache has a new version of that pod, or has dropped it."""
        if key and (kept := self._kept.get(key)):
            kept.changed.add(name)
            # Past twice the size, names of pods long gone pile up for a key that is not planned.
            if (size := len(self._pods_of(key))) < self._large or len(kept.changed) > 2 * size:
                del self._kept[key]

    def snapshot(self, key: Key) -> Callable[[], Mapping[str, Pod]]:
        """The key's pods as they are now. What the function gives holds until its next call."""
        pods = self._pods_of(key)
        if len(pods) < self._large:
            return dict(pods.items()).copy
        if (kept := self._kept.get(key)) is None:
            kept = self._kept[key] = _Kept(set(), dict(pods.items()))
        kept.due.update((name, pods.get(name)) for name in kept.changed)
        kept.changed = set()
        return kept.caught_up

    def unsettled(self, key: Key) -> int:
        """At most how many of the key's pods are not settled."""
        if kept := self._kept.get(key):
            return len(kept.census.unsettled) + len(kept.due) + len(kept.changed)
        return len(self._pods_of(key))
