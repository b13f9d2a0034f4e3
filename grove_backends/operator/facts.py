"""Follows which kinds the cluster serves, and the queues and topologies that backends read."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from grove_backends.api.types import Obj
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.core.registry import Registry
from grove_backends.kube.client import ApiError, Client
from grove_backends.kube.discovery import served_versions
from grove_backends.kube.informer import Informer
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.objects.meta import annotations_of, labels_of, status_of
from grove_backends.operator import pacing

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass
class _Running:
    informer: Informer[Any]
    task: asyncio.Task[None]


class Watches(Generic[T]):
    """An informer for each of some kinds, for as long as the cluster serves it."""

    def __init__(self, watched: Iterable[Kind], make: Callable[[Kind], Informer[T]]) -> None:
        self.kinds = tuple(watched)
        self._make = make
        self._running: dict[Kind, _Running] = {}
        self.informers: dict[Kind, Informer[T]] = {}

    def follow(
        self, served: Mapping[Kind, tuple[str, ...]], tasks: asyncio.TaskGroup
    ) -> list[Informer[T]]:
        """Starts and stops informers to match what is served. Returns those that it started."""
        started = []
        for kind in self.kinds:
            version, running = next(iter(served[kind]), None), self._running.get(kind)
            if running and running.informer.kind.version != version:
                self._running.pop(kind).task.cancel()
                del self.informers[kind]
            if version and kind not in self._running:
                informer = self.informers[kind] = self._make(kind.at(version))
                self._running[kind] = _Running(informer, tasks.create_task(informer.run()))
                started.append(informer)
        return started


class Facts:
    """Keeps `cluster` current, and calls `on_change` with each new one."""

    def __init__(
        self,
        client: Client,
        namespaces: tuple[str, ...],
        reads: Iterable[Kind],
        owned: Watches[Any],
        on_change: Callable[[Cluster], None],
    ) -> None:
        self.cluster = Cluster()
        self.known = asyncio.Event()
        self.read: Watches[Obj] = Watches(
            reads,
            lambda kind: Informer(
                client, kind, namespaces=namespaces, on_change=self._read_changed
            ),
        )
        self._client, self._owned, self._on_change = client, owned, on_change
        self._namespaces = namespaces
        self._kinds_used = {*owned.kinds, *self.read.kinds}
        self._crd_names = set(map(str, self._kinds_used))
        self.crds: Informer[Obj] = Informer(
            client,
            kinds.CRD,
            metadata_only=True,
            parse=_name_and_version,
            on_change=self._crd_changed,
        )
        self._served: dict[Kind, tuple[str, ...]] = {}
        self._schemas: dict[Kind, tuple[object, Obj]] = {}
        self._changed = asyncio.Event()
        self._discoveries_due = 1
        self._objects_changed = False

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.crds.run())
            await self.crds.synced.wait()
            while True:
                self._changed.clear()
                try:
                    await self._refresh(tasks)
                except ApiError as error:
                    log.warning("cannot discover the cluster's APIs: %s", error)
                    self._discoveries_due = 1
                pause = pacing.DISCOVERY_LAG if self._discoveries_due else pacing.DISCOVERY_INTERVAL
                try:
                    await asyncio.wait_for(self._changed.wait(), pause)
                    await asyncio.sleep(pacing.FACTS_DELAY)
                except TimeoutError:
                    self._discoveries_due = max(1, self._discoveries_due)

    async def _refresh(self, tasks: asyncio.TaskGroup) -> None:
        if self._discoveries_due:
            self._discoveries_due -= 1
            await self._discover()
            started = [i for w in (self._owned, self.read) for i in w.follow(self._served, tasks)]
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pacing.CACHE_SYNC_TIMEOUT):
                    for informer in started:
                        await informer.synced.wait()
        informers = [*self._owned.informers.items(), *self.read.informers.items()]
        unlisted = {kind for kind, informer in informers if not informer.synced.is_set()}
        served = {kind: () if kind in unlisted else v for kind, v in self._served.items()}
        schemas = {kind: schema for kind, (_, schema) in self._schemas.items()}
        if self._objects_changed or (served, schemas) != (
            self.cluster.served,
            self.cluster.schemas,
        ):
            self._objects_changed = False
            objects = {
                kind: {_place(obj): obj for obj in informer.values()}
                for kind, informer in self.read.informers.items()
            }
            self.cluster = Cluster(served, schemas, objects, namespaces=self._namespaces)
            self._on_change(self.cluster)
        self.known.set()

    async def _discover(self) -> None:
        served = await served_versions(self._client, self._kinds_used)
        # Side by side: at start-up each would wait behind a page of every other kind.
        await asyncio.gather(*(self._follow_schema(*entry) for entry in served.items()))
        self._served = served

    async def _follow_schema(self, kind: Kind, versions: tuple[str, ...]) -> None:
        crd = self.crds.get("", str(kind))
        if not (crd and versions):
            self._schemas.pop(kind, None)
        elif self._schemas.get(kind, (None,))[0] != (crd, versions) and (
            schema := await read_schema(self._client, kind, versions[0])
        ):
            self._schemas[kind] = (crd, versions), schema

    def _crd_changed(self, old: Obj | None, new: Obj | None) -> None:
        if any(crd and crd["name"] in self._crd_names for crd in (old, new)):
            self._discoveries_due = 2 if self.known.is_set() else 1
            self._changed.set()

    def _read_changed(self, old: Obj | None, new: Obj | None) -> None:
        if _significant(old) != _significant(new):
            self._objects_changed = True
            self._changed.set()


async def read_facts(client: Client, registry: Registry, backends: Iterable[str]) -> Cluster:
    """What `Facts` would hold for these backends, and the bindings, read once without a watch."""
    read, written = {kinds.BINDING}, set[Kind]()
    for backend in filter(None, map(registry.get, backends)):
        written.update(backend.writes)
        read.update(filter(None, (*backend.reads, backend.topology_kind)))
    served = await served_versions(client, read | written)
    schemas, objects = {}, {}
    for kind, versions in served.items():
        if versions and (schema := await read_schema(client, kind, versions[0])):
            schemas[kind] = schema
        if versions and kind in read:
            objects[kind] = {_place(obj): obj for obj in await client.list(kind.at(versions[0]))}
    return Cluster(served, schemas, objects)


async def read_schema(client: Client, kind: Kind, version: str) -> Obj | None:
    """None for a kind that has no CRD."""
    crd = await client.get(kinds.CRD, None, str(kind))
    versions = crd["spec"]["versions"] if crd else ()
    return next((v["schema"]["openAPIV3Schema"] for v in versions if v["name"] == version), None)


def _name_and_version(crd: Obj) -> Obj:
    return {key: crd["metadata"][key] for key in ("name", "resourceVersion")}


def _place(obj: Obj) -> tuple[str, str]:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def _significant(obj: Obj | None) -> object:
    """The parts whose change is worth planning every gang again: not a queue's usage figures."""
    if obj is None:
        return None
    status = status_of(obj)
    return (
        {key: value for key, value in obj.items() if key not in ("metadata", "status")},
        labels_of(obj),
        annotations_of(obj),
        {key: value for key, value in status.items() if isinstance(value, str | bool)},
        [(c.get("type"), c.get("status")) for c in status.get("conditions") or ()],
    )
