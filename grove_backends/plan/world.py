"""What every plan shares: the backends, the cluster's facts and the settings."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from grove_backends.backends.cluster import Cluster
from grove_backends.backends.core.registry import Registry
from grove_backends.backends.core.translation import Translation
from grove_backends.plan.nodes import Domains
from grove_backends.plan.settings import Settings

_REMEMBERED_TRANSLATIONS = 2048
# One translation can hold the marks of thousands of roles.
_REMEMBERED_ROLES = 32_768


class Memo:
    """Recent translations, for any thread. It shrinks as a plan begins, so a large one fits."""

    def __init__(self) -> None:
        self._held: OrderedDict[Hashable, Translation] = OrderedDict()
        self._roles = self._asked = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Translation]) -> Translation:
        with self._lock:
            self._asked += 1
            if (found := self._held.get(key)) is not None:
                self._held.move_to_end(key)
                return found
        made = make()
        with self._lock:
            if self._held.setdefault(key, made) is made:
                self._roles += len(made.marks)
        return made

    def trim(self) -> None:
        """Forgets the oldest, but none that was asked for since the last call."""
        with self._lock:
            while len(self._held) > self._asked and (
                len(self._held) > _REMEMBERED_TRANSLATIONS or self._roles > _REMEMBERED_ROLES
            ):
                self._roles -= len(self._held.popitem(last=False)[1].marks)
            self._asked = 0


@dataclass(frozen=True)
class World:
    """Replaced whenever the facts change, which empties the memo."""

    registry: Registry
    cluster: Cluster
    settings: Settings = field(default_factory=Settings)
    node_labels: Callable[[str], Mapping[str, str]] = lambda _: {}
    # By node label, among the nodes that pods of these placements may use.
    domains: Callable[[str, frozenset[bytes]], Domains] = lambda _key, _placements: {}
    translations: Memo = field(default_factory=Memo, init=False)
