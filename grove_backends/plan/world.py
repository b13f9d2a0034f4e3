"""What every plan shares: the backends, the cluster's facts and the settings."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from grove_backends.backends.cluster import Cluster
from grove_backends.backends.core.registry import Registry
from grove_backends.backends.core.translation import Translation, configured_keys
from grove_backends.backends.gang import Gang
from grove_backends.backends.hooks import GangState
from grove_backends.plan.nodes import Domains
from grove_backends.plan.settings import Settings

_REMEMBERED_TRANSLATIONS = 2048
# One translation can hold the marks of thousands of roles.
_REMEMBERED_ROLES = 32_768


class Prepared(NamedTuple):
    """What the operator knows of one gang in a backend's service. It is not stored."""

    state: GangState
    # What `prepare_gang` last took, in this process.
    gang: Gang | None = None
    # Of the calls since the last that succeeded.
    failures: int = 0
    failure: str = ""


# A PodGang's namespace and name.
_Owner = tuple[str, str]


class Memo:
    """Recent translations, for any thread. It shrinks as a plan begins, so a large one fits."""

    def __init__(self) -> None:
        self._held: OrderedDict[tuple[_Owner, Hashable], Translation] = OrderedDict()
        self._keys: dict[_Owner, set[Hashable]] = {}
        self._roles = self._asked = 0
        self._lock = threading.Lock()

    def get(self, owner: _Owner, key: Hashable, make: Callable[[], Translation]) -> Translation:
        with self._lock:
            self._asked += 1
            if (found := self._held.get((owner, key))) is not None:
                self._held.move_to_end((owner, key))
                return found
        made = make()
        with self._lock:
            if self._held.setdefault((owner, key), made) is made:
                self._keys.setdefault(owner, set()).add(key)
                self._roles += len(made.marks)
        return made

    def trim(self) -> None:
        """Forgets the oldest, but none that was asked for since the last call."""
        with self._lock:
            while len(self._held) > self._asked and (
                len(self._held) > _REMEMBERED_TRANSLATIONS or self._roles > _REMEMBERED_ROLES
            ):
                self._drop(*next(iter(self._held)))
            self._asked = 0

    def forget(self, owner: _Owner) -> None:
        """For a PodGang that has gone."""
        with self._lock:
            for key in [*self._keys.get(owner, ())]:
                self._drop(owner, key)

    def _drop(self, owner: _Owner, key: Hashable) -> None:
        self._roles -= len(self._held.pop((owner, key)).marks)
        self._keys[owner].remove(key)
        if not self._keys[owner]:
            del self._keys[owner]


@dataclass(frozen=True)
class World:
    """Replaced whenever the facts change, which empties the memo."""

    registry: Registry
    cluster: Cluster
    settings: Settings = field(default_factory=Settings)
    node_labels: Callable[[str], Mapping[str, str]] = lambda _: {}
    # By node label, among the nodes that pods of these placements may use.
    domains: Callable[[str, frozenset[bytes]], Domains] = lambda _key, _placements: {}
    # By a PodGang's namespace and name. Offline there are no services, and pods wait for none.
    prepared: Callable[[str, str], Mapping[tuple[str, str], Prepared]] | None = None
    translations: Memo = field(default_factory=Memo, init=False)

    @cached_property
    def hint_keys(self) -> frozenset[str]:
        return configured_keys(self.registry, self.cluster)
