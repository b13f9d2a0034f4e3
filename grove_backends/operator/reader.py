"""What one pass knows: the cache, and what it has read from the API server beside."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import TypeVar

from grove_backends.api.types import Obj
from grove_backends.kube.client import ApiError, Client
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.objects.writes import Witness
from grove_backends.operator.cache import Cache
from grove_backends.operator.keys import Key
from grove_backends.operator.opener import Opener
from grove_backends.operator.pacing import LARGE_GANG, QUOTA_LOCK_PATIENCE, SharedRead
from grove_backends.operator.quotas import QuotaLock
from grove_backends.plan.gang.observed import EVERY, Observed
from grove_backends.plan.gang.pod import Pod

T = TypeVar("T")
Place = tuple[Kind, str]


class Reader:
    def __init__(self, client: Client, cache: Cache, key: Key) -> None:
        self._client, self._cache, self._key = client, cache, key
        # Objects that the API server has shown so recently that a create need not read them again.
        self.confirmed: set[Place] = set()
        self._shared_reads: dict[Place, SharedRead] = {}
        self._fetched: dict[Place, Obj | None] = {}
        # Read by name, as their labels hide them from the key.
        self._hidden_pods: dict[str, Pod] = {}
        self._hidden: dict[Place, Obj] = {}
        self._quota_lock: QuotaLock | None = None

    def snapshot(self, learnt: Observed, opener: Opener) -> Callable[[], Observed]:
        """`learnt`, with the key's objects as they are now.

        The costly part, opening them, is left to the function, which any thread may call.
        """
        cache, key = self._cache, self._key
        read_pods, hidden_pods = cache.censuses.snapshot(key), dict(self._hidden_pods)
        packed, quotas = cache.objects(key), cache.quotas.of(key.namespace)
        reserved = cache.quotas.reserved(key.namespace) if quotas else {}
        departed = cache.departed.of(key)

        def opened() -> Observed:
            objects = opener.open(packed)
            for (kind, name), obj in self._hidden.items():
                objects.setdefault(kind, {}).setdefault(name, obj)
            return replace(
                learnt,
                objects=objects,
                pods={**hidden_pods, **read_pods()} if hidden_pods else read_pods(),
                fetched=self._fetched,
                quotas=quotas,
                reserved=reserved,
                departed=departed,
            )

        return opened

    def share(self, place: Place, read: SharedRead, *, reuse: bool) -> None:
        self._shared_reads[place] = read
        if reuse and read.is_recent:
            self.confirmed.add(place)

    async def still_holds(self, witness: Witness, *, for_creates: bool = False) -> bool:
        kind, name, version = witness
        if version is None:
            return await self.refresh(kind, name) is None
        if informer := self._cache.informer(kind):
            # Metadata is enough, and a PodGang can be as large as 1 MiB.
            sent_at, place = time.monotonic(), (self._namespace_of(kind), name)
            cached = for_creates and kind is kinds.GANG and self._is_large_gang(name)
            stored = await self._client.get(
                informer.kind, *place, metadata_only=True, not_before=version if cached else None
            )
            if stored and stored["metadata"]["resourceVersion"] == version:
                self._confirm((kind, name), sent_at)
                return True
        await self.refresh(kind, name)
        return False

    def _is_large_gang(self, name: str) -> bool:
        gang = self._cache.gangs().get(self._key.namespace, name)
        return gang is not None and gang.named_pods > LARGE_GANG

    async def fetch(self, place: Place) -> bool:
        """Answers one of a plan's `reads`."""
        kind, name = place
        if kind is kinds.POD and self._key.kind == "replica":
            self._fetched[place] = await self.refresh(kind, name)
            return True
        if kind in (kinds.LIMIT_RANGE, kinds.RUNTIME_CLASS):
            self._fetched[place] = await self._read_if_allowed(kind, name)
            return True
        found = self._fetched[place] = await self._client.get(kind, self._namespace_of(kind), name)
        if found and kind is kinds.QUOTA:
            self._cache.quotas.informer.record(found)
        return True

    async def _read_if_allowed(self, kind: Kind, name: str) -> Obj | None:
        """An installation may have an earlier release's roles."""
        namespace = self._namespace_of(kind)
        try:
            if name == EVERY:
                return {"items": await self._client.list(kind, namespace)}
            return await self._client.get(kind, namespace, name)
        except ApiError as error:
            if error.status != 403:
                raise
            return None

    async def lock_quotas(self) -> None:
        if self._quota_lock is None:
            lock = self._cache.quotas.lock(self._key.namespace)
            await lock.acquire()
            self._quota_lock = lock

    def spend_quotas(self) -> None:
        if self._quota_lock:
            self._quota_lock.spends += 1

    def unlock_quotas(self) -> None:
        """What was read of them no longer holds."""
        if self._quota_lock:
            self._release_quotas()
            self._fetched = {p: o for p, o in self._fetched.items() if p[0] is not kinds.QUOTA}

    async def plan(self, planner: Callable[[], Awaitable[T]]) -> T:
        """A slow plan, in a stuck plug-in say, lets other passes have the quotas meanwhile.

        It is made again if one of them has written.
        """
        if (lock := self._quota_lock) is None:
            return await planner()
        spends = lock.spends
        timer = asyncio.get_running_loop().call_later(QUOTA_LOCK_PATIENCE, self._release_quotas)
        try:
            plan = await planner()
        finally:
            timer.cancel()
        await self.lock_quotas()
        if lock.spends == spends:
            return plan
        self.unlock_quotas()
        return await planner()

    def _release_quotas(self) -> None:
        assert self._quota_lock
        self._quota_lock.release()
        self._quota_lock = None

    async def refresh(self, kind: Kind, name: str) -> Obj | None:
        """Reads an object from the API server into the cache."""
        if (informer := self._cache.informer(kind)) is None:
            return None
        namespace = self._namespace_of(kind)
        cached, sent_at = informer.get(namespace, name), time.monotonic()
        stored = await self._client.get(informer.kind, namespace, name)
        if stored:
            informer.record(stored)
        elif cached:
            uid = cached["metadata"]["uid"] if isinstance(cached, dict) else cached.uid
            informer.forget(namespace, name, uid)
        self.note((kind, name), stored, sent_at)
        if kind is kinds.POD:
            self.look_beyond_labels((kind, name), stored)
        return stored

    async def find_hidden(self, place: Place) -> bool:
        kind, name = place
        if kind is kinds.POD and (pod := self._cache.pods.get(self._key.namespace, name)):
            self._hidden_pods[name] = pod
        else:
            self.look_beyond_labels(place, await self.refresh(kind, name))
        return True

    def note(self, place: Place, stored: Obj | None, sent_at: float) -> None:
        """Takes in what the API server has just shown."""
        if stored:
            self._confirm(place, sent_at)
        if self.is_hidden(place):
            self.look_beyond_labels(place, stored)

    def look_beyond_labels(self, place: Place, stored: Obj | None) -> None:
        """Later plans of this pass see the object, even if the cache files it elsewhere."""
        kind, name = place
        informer = self._cache.informer(kind)
        filed: Mapping[str, object] = informer.indexed(self._key) if informer else {}
        self._hidden.pop(place, None)
        if kind is kinds.POD:
            self._hidden_pods.pop(name, None)
        if stored is None or name in filed or not kind.namespaced:
            return
        if kind is kinds.POD:
            self._hidden_pods[name] = self._cache.parse_pod(stored)
        else:
            self._hidden[place] = stored

    def is_hidden(self, place: Place) -> bool:
        return place[1] in self._hidden_pods if place[0] is kinds.POD else place in self._hidden

    def _confirm(self, place: Place, sent_at: float) -> None:
        self.confirmed.add(place)
        if shared := self._shared_reads.get(place):
            shared.record(sent_at)

    def _namespace_of(self, kind: Kind) -> str:
        return self._key.namespace if kind.namespaced else ""
