"""An indexed cache of one kind, in which an older version never replaces a newer one.

An object arrives by three routes that can overtake each other: lists, watches and the replies
to our own requests. Resource versions put them in order.
"""

import logging
import time
from collections import deque
from collections.abc import (
    Callable,
    Hashable,
    ItemsView,
    Iterable,
    Iterator,
    Mapping,
    ValuesView,
)
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from grove_backends.kube.kind import Obj

log = logging.getLogger(__name__)

T = TypeVar("T")
Key = tuple[str, str]

_UNSEEN_TOMBSTONES = 1024
# A watch that lags by more shows a deleted object again, until it reaches the deletion.
_UNSEEN_SECONDS = 90.0
# Up to this many values, what `shrink` saves is not worth its time.
_FEW_VALUES = 5000


class _Stamp(NamedTuple):
    uid: str
    version: int


class Store(Generic[T]):
    def __init__(
        self,
        parse: Callable[[Obj], T],
        index: Callable[[T], Iterable[Hashable]] | None,
        on_change: Callable[[T | None, T | None], None] | None,
        *,
        managed_fields: bool = False,
        shrink: Callable[[T], T] | None = None,
    ) -> None:
        """`metadata.managedFields` is bulky, so `parse` sees it only if asked for.

        While the store is large, it keeps what `shrink` makes of each new value.
        """
        self._shrink = shrink
        self._managed_fields = managed_fields
        self.values: dict[Key, T] = {}
        self._parse = parse
        self._index = index
        self._on_change = on_change
        self._stamps: dict[Key, _Stamp] = {}
        self._buckets: dict[Hashable, dict[str, T]] = {}
        # Objects that we know to be gone, until the watch says so too.
        self._tombstones: dict[Key, _Stamp] = {}
        self._unseen: deque[tuple[float, Key, _Stamp]] = deque()

    def indexed(self, key: Hashable) -> Mapping[str, T]:
        return _Bucket(self._buckets, key)

    def put(self, obj: Obj) -> None:
        metadata = obj["metadata"]
        if "namespace" in metadata:
            metadata["namespace"] = _shared(metadata["namespace"])
        key, version = key_of(metadata), int(metadata["resourceVersion"])
        if (held := self._stamps.get(key)) and held.version >= version:
            return
        if gone := self._tombstones.get(key):
            if gone.uid == metadata["uid"] or gone.version >= version:
                return
            if gone.version:
                del self._tombstones[key]
        if not self._managed_fields:
            metadata.pop("managedFields", None)
        self._stamps[key] = _Stamp(metadata["uid"], version)
        try:
            value = self._parse(obj)
            if self._shrink and len(self.values) > _FEW_VALUES:
                value = self._shrink(value)
        except Exception:
            log.exception("Leaving %s %s/%s out of the cache", obj.get("kind"), *key)
            value = None
        self._set(key, value)

    def correct(self, obj: Obj) -> None:
        """Replaces the cached object with another copy of the same resource version."""
        metadata = obj["metadata"]
        key = key_of(metadata)
        if self._stamps.get(key) == (metadata["uid"], int(metadata["resourceVersion"])):
            del self._stamps[key]
            self.put(obj)

    def deleted(self, metadata: Obj) -> None:
        """The watch has delivered a deletion."""
        key = key_of(metadata)
        if (gone := self._tombstones.get(key)) and gone.uid == metadata["uid"]:
            del self._tombstones[key]
        if (held := self._stamps.get(key)) and held.version <= int(metadata["resourceVersion"]):
            self._drop(key)

    def left_selection(self, metadata: Obj) -> None:
        """A reply shows that an object's labels no longer match, ahead of the watch."""
        key, version = key_of(metadata), int(metadata["resourceVersion"])
        if (held := self._stamps.get(key)) and held.version < version:
            # No uid: the same object may come back, and then replaces this tombstone.
            self._add_expiring_tombstone(key, _Stamp("", version))
            self._drop(key)

    def forget(self, key: Key, uid: str) -> None:
        held = self._stamps.get(key)
        if held and held.uid == uid:
            self._tombstones[key] = held
            self._drop(key)
        elif key not in self._tombstones:
            self._add_expiring_tombstone(key, _Stamp(uid, 0))

    def unconfirmed(self, namespace: str | None) -> set[tuple[Key, str]]:
        """The objects that a reply reported gone, and whose deletion the watch has not shown."""
        return {
            (key, gone.uid)
            for key, gone in self._tombstones.items()
            if namespace in (None, key[0]) and gone.uid and gone.version
        }

    def clear_tombstones(self, dropped: Iterable[tuple[Key, str]]) -> None:
        """Lets the next list restore these objects, if they still exist."""
        for key, _ in dropped:
            del self._tombstones[key]

    def keep_only(self, uids: set[str], namespace: str | None, version: float) -> None:
        """Drop whatever a list taken at `version` would have held, had it still existed."""

        def missing(stamps: dict[Key, _Stamp]) -> list[Key]:
            return [
                key
                for key, stamp in stamps.items()
                if namespace in (None, key[0])
                and 0 < stamp.version <= version
                and stamp.uid not in uids
            ]

        for key in missing(self._tombstones):
            del self._tombstones[key]
        for key in missing(self._stamps):
            self._drop(key)

    def _add_expiring_tombstone(self, key: Key, stamp: _Stamp) -> None:
        """For a tombstone that no watch event is sure to clear. The oldest ones are dropped."""
        now, unseen = time.monotonic(), self._unseen
        self._tombstones[key] = stamp
        unseen.append((now + _UNSEEN_SECONDS, key, stamp))
        while len(unseen) > _UNSEEN_TOMBSTONES or unseen[0][0] < now:
            _, place, old = unseen.popleft()
            if self._tombstones.get(place) is old:
                del self._tombstones[place]

    def _drop(self, key: Key) -> None:
        del self._stamps[key]
        self._set(key, None)

    def _set(self, key: Key, new: T | None) -> None:
        old = self.values.get(key)
        if new is not None:
            self.values[key] = new
        elif self.values.pop(key, None) is None:
            return
        try:
            self._reindex(key[1], old, new)
            if self._on_change:
                self._on_change(old, new)
        except Exception:
            log.exception("Failed to handle a change of %s/%s", *key)

    def _reindex(self, name: str, old: T | None, new: T | None) -> None:
        if not self._index:
            return
        current: tuple[Hashable, ...] = ()
        if new is not None:
            current = tuple(self._index(new))
            for key in current:
                self._buckets.setdefault(key, {})[name] = new
        for key in () if old is None else self._index(old):
            bucket = self._buckets.get(key)
            if key not in current and bucket and bucket.get(name) is old:
                del bucket[name]
                if not bucket:
                    del self._buckets[key]


@lru_cache(maxsize=256)
def _shared(namespace: str) -> str:
    return namespace


def key_of(metadata: Obj) -> Key:
    return metadata.get("namespace", ""), metadata["name"]


class _Bucket(Mapping[str, T]):
    """Looks its bucket up on every use, as empty buckets are not kept."""

    __slots__ = ("_buckets", "_key")

    def __init__(self, buckets: dict[Hashable, dict[str, T]], key: Hashable) -> None:
        self._buckets = buckets
        self._key = key

    def __getitem__(self, name: str) -> T:
        return self._buckets.get(self._key, {})[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._buckets.get(self._key, ()))

    def __len__(self) -> int:
        return len(self._buckets.get(self._key, ()))

    def values(self) -> ValuesView[T]:
        return self._buckets.get(self._key, {}).values()

    def items(self) -> ItemsView[str, T]:
        return self._buckets.get(self._key, {}).items()
