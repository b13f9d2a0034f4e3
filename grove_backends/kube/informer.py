"""A cache of one kind, kept current by a list and then watches, through any fault."""

import asyncio
import logging
import math
import random
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, ValuesView
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from grove_backends.kube.client import ApiError, Client
from grove_backends.kube.kind import Kind, Obj
from grove_backends.kube.namespaces import explain
from grove_backends.kube.selectors import label_matcher
from grove_backends.kube.store import Store

log = logging.getLogger(__name__)

T = TypeVar("T")

_LONGEST_PAUSE = 5.0
_TERMS_UNTIL_UNHEALTHY = 4


def _unchanged(obj: Obj) -> Any:
    return obj


@dataclass(slots=True)
class _Stream:
    """The list and watch of one namespace, or of all."""

    namespace: str | None
    # Every change up to this resource version has reached the store.
    position: int = 0
    needs_list: bool = True
    listed: bool = False
    failures: int = 0
    heard_at: float = field(default_factory=time.monotonic)

    def heard(self) -> None:
        self.failures, self.heard_at = 0, time.monotonic()


class Informer(Generic[T]):
    """Holds `parse(obj)` for each selected object, and calls `on_change(old, new)` on any change.

    Each watch lasts about `watch_seconds`, which is also how long a silent one goes unnoticed.
    """

    def __init__(
        self,
        client: Client,
        kind: Kind,
        *,
        namespaces: Sequence[str] = (),
        label_selector: str | None = None,
        field_selector: str | None = None,
        metadata_only: bool = False,
        parse: Callable[[Obj], T] = _unchanged,
        managed_fields: bool = False,
        shrink: Callable[[T], T] | None = None,
        index: Callable[[T], Iterable[Hashable]] | None = None,
        on_change: Callable[[T | None, T | None], None] | None = None,
        watch_seconds: int = 30,
    ) -> None:
        self.kind = kind
        self.synced = asyncio.Event()
        self._client = client
        self._selectors = {"labelSelector": label_selector, "fieldSelector": field_selector}
        self._selected = label_matcher(label_selector)
        self._metadata_only = metadata_only
        self._watch_seconds = watch_seconds
        self._store = Store(parse, index, on_change, managed_fields=managed_fields, shrink=shrink)
        scopes: Sequence[str | None] = namespaces if namespaces and kind.namespaced else [None]
        self._streams = {scope: _Stream(scope) for scope in scopes}

    @property
    def healthy(self) -> bool:
        """False once a watch has been dead or refused for several of its terms."""
        oldest = time.monotonic() - self._watch_seconds * _TERMS_UNTIL_UNHEALTHY
        return all(stream.heard_at > oldest for stream in self._streams.values())

    def get(self, namespace: str, name: str) -> T | None:
        return self._store.values.get((namespace, name))

    def indexed(self, key: Hashable) -> Mapping[str, T]:
        return self._store.indexed(key)

    def values(self) -> ValuesView[T]:
        return self._store.values.values()

    def record(self, obj: Obj) -> None:
        """Take in the reply to a request, so that the next pass need not wait for the watch."""
        metadata = obj["metadata"]
        stream = self._streams.get(None) or self._streams.get(metadata.get("namespace"))
        if stream is None or int(metadata["resourceVersion"]) <= stream.position:
            return
        if self._selected(metadata.get("labels") or {}):
            self._put(obj)
        else:
            self._store.left_selection(metadata)

    def correct(self, obj: Obj) -> None:
        """Replace the cached copy of a version, which a watch may have pruned by an older CRD."""
        self._store.correct(obj)

    def forget(self, namespace: str, name: str, uid: str) -> None:
        """Drop an object that is known to be deleted."""
        self._store.forget((namespace, name), uid)

    async def run(self) -> None:
        """Feed the cache until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for stream in self._streams.values():
                tasks.create_task(self._follow(stream))

    async def _follow(self, stream: _Stream) -> None:
        while True:
            try:
                if stream.needs_list:
                    await self._list(stream)
                dropped = self._store.unconfirmed(stream.namespace)
                await self._watch(stream)
                # A 404 that a full watch did not confirm may have come from a proxy.
                stream.needs_list = bool(dropped & self._store.unconfirmed(stream.namespace))
            except ApiError as error:
                cause = await explain(self._client, stream.namespace, error)
                await asyncio.sleep(self._recover(stream, cause))

    def _recover(self, stream: _Stream, error: ApiError) -> float:
        """Decide how to go on after a fault, and return the seconds to wait first."""
        stream.failures += 1
        if error.status == 404:
            # The kind is not served or the namespace has gone, so the cache is rightly empty.
            self._store.keep_only(set(), stream.namespace, math.inf)
            stream.heard_at = time.monotonic()
            self._mark_listed(stream)
        if error.status in (404, 410) or "Too large resource version" in error.message:
            stream.needs_list = True
        else:
            level = logging.WARNING if stream.failures > 1 else logging.DEBUG
            log.log(level, "Watching %s failed, and will resume: %s", self.kind.plural, error)
        pause = min(_LONGEST_PAUSE, 0.05 * 2.0 ** min(stream.failures, 10))
        return min(error.retry_after, 30) + pause * random.uniform(0.5, 1)

    async def _list(self, stream: _Stream) -> None:
        uids: set[str] = set()
        version = 0
        self._store.clear_tombstones(self._store.unconfirmed(stream.namespace))
        pages = self._client.pages(
            self.kind,
            stream.namespace,
            self._selectors,
            metadata_only=self._metadata_only,
            ahead=True,
        )
        async with aclosing(pages):
            async for page in pages:
                version = int(page["metadata"]["resourceVersion"])
                if version < stream.position:
                    # etcd was restored from a backup: the cached versions no longer exist.
                    self._store.keep_only(set(), stream.namespace, math.inf)
                    stream.position = 0
                # Popped, so that it is not kept while the next page comes.
                for obj in page.pop("items"):
                    uids.add(obj["metadata"]["uid"])
                    self._put(obj)
        self._store.keep_only(uids, stream.namespace, version)
        stream.position, stream.needs_list = version, False
        if not stream.listed:
            stream.heard()
        self._mark_listed(stream)

    def _mark_listed(self, stream: _Stream) -> None:
        stream.listed = True
        if all(other.listed for other in self._streams.values()):
            self.synced.set()

    async def _watch(self, stream: _Stream) -> None:
        started = time.monotonic()
        batches = self._client.watch(
            self.kind,
            stream.namespace,
            self._selectors,
            since=stream.position,
            seconds=self._watch_seconds,
            metadata_only=self._metadata_only,
        )
        async with aclosing(batches):
            async for events in batches:
                for event in events:
                    self._apply(stream, event["type"], event["object"])
                stream.heard()
                await asyncio.sleep(0)  # A backlog must not keep the lease or probes waiting.
        if time.monotonic() - started < 0.5:
            raise ApiError(0, "Closed", "the server closed the watch at once")
        stream.heard()

    def _apply(self, stream: _Stream, change: str, obj: Obj) -> None:
        if change == "ERROR":
            raise ApiError(obj.get("code", 500), obj.get("reason", ""), obj.get("message", ""))
        if change == "DELETED":
            self._store.deleted(obj["metadata"])
        elif change != "BOOKMARK":
            self._put(obj)
        stream.position = max(stream.position, int(obj["metadata"]["resourceVersion"]))

    def _put(self, obj: Obj) -> None:
        if self._metadata_only:
            obj = {
                "apiVersion": self.kind.api_version(),
                "kind": self.kind.kind,
                "metadata": obj["metadata"],
            }
        self._store.put(obj)
