"""A bare client takes the floor's objects through a change, in a process of its own.

It watches only pods, writes no status, and keeps the pace that the manifests ask of an operator.
Its new pods have new names, so it never waits for an old pod to go.
"""

import asyncio
import gc
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import uvloop

from benchmarks.bare import Planned, plan, successor
from benchmarks.rows import Row
from benchmarks.shapes import NAMESPACE, Shape
from benchmarks.stage import CONCURRENCY, each
from benchmarks.workload import Workload, edit
from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.kube.client import Client
from grove_backends.kube.informer import Informer
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.testing.cluster import is_ready

# A set's name, and the index of a replica or None for what belongs to the set as a whole.
_Place = tuple[str, str | None]


def change(
    kubeconfig: Path, row: Row, old: Workload, new: Workload, lost: int, prepared: Path, most: float
) -> float:
    """Touches `prepared` when it is about to begin, and returns its CPU seconds from then on."""
    before = plan(old.manifests(), old.backend)
    after = before if new == old else plan(new.manifests(), new.backend)

    async def run() -> float:
        async with await Client.connect(kubeconfig, max_in_flight=CONCURRENCY) as client:
            bare = _Bare(client, row, new, before, after)
            watching = asyncio.create_task(bare.pods.run())
            await bare.prepare()
            gc.freeze()
            prepared.touch()
            cpu = time.process_time()
            try:
                await asyncio.wait_for(bare.work(lost), most)
            finally:
                watching.cancel()
            return time.process_time() - cpu

    return uvloop.run(run())


class _Bare:
    def __init__(
        self, client: Client, row: Row, wanted: Workload, before: Planned, after: Planned
    ) -> None:
        self._client, self._row, self._wanted = client, row, wanted
        self._before, self._after = _by_place(before), _by_place(after)
        self._kinds = {kind for kind, _ in before} - {kinds.POD}
        self._uids: dict[tuple[str, str], str] = {}
        self._old_pods: dict[_Place, list[Obj]] = defaultdict(list)
        self._ready: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._lost: asyncio.Queue[Obj] = asyncio.Queue()
        self.pods: Informer[Obj] = Informer(
            client, kinds.POD, namespaces=(NAMESPACE,), on_change=self._pod_changed
        )

    async def prepare(self) -> None:
        for kind in self._kinds:
            for obj in await self._client.list(kind, NAMESPACE):
                self._uids[kind.kind, obj["metadata"]["name"]] = obj["metadata"]["uid"]
        await self.pods.synced.wait()
        for pod in self.pods.values():
            self._old_pods[_place(pod)].append(pod)

    async def work(self, lost: int) -> None:
        if self._row is Row.FAILURE:
            await each(range(lost), lambda _: self._replace_a_lost_pod())
        elif self._row is Row.DELETE:
            await self._delete_everything()
        else:
            replicas: dict[str, list[_Place]] = defaultdict(list)
            for place in self._old_pods:
                replicas[place[0]].append(place)
            await asyncio.gather(*(self._move_set(*found) for found in replicas.items()))

    def _pod_changed(self, old: Obj | None, new: Obj | None) -> None:
        if new and is_ready(new):
            self._ready[new["metadata"]["name"]].set()
        elif old and not new and self._row is Row.FAILURE:
            self._lost.put_nowait(old)

    async def _replace_a_lost_pod(self) -> None:
        await self._client.create(kinds.POD, successor(await self._lost.get()))

    async def _delete_everything(self) -> None:
        """Dependents first, so that the garbage collector has nothing to do."""
        await each(list(self.pods.values()), self._delete_pod)
        rest = [found for planned in self._before.values() for found in _without_pods(planned)]
        for kind in dict.fromkeys(kind for kind, _ in reversed(rest)):
            await each((obj for its, obj in rest if its == kind), partial(self._delete, kind))

    async def _move_set(self, name: str, replicas: list[_Place]) -> None:
        await self._write_differences((name, None))
        await each(replicas, self._move_replica, self._wanted.at_once)

    async def _move_replica(self, place: _Place) -> None:
        unwanted = await self._write_differences(place)
        old = self._old_pods[place]
        new = [obj for kind, obj in self._after[place] if kind == kinds.POD]
        if self._row is Row.SWITCH:
            await self._replace(old, new)
        else:
            at_once = self._wanted.at_once if self._wanted.shape is Shape.TALL else 1
            pairs = zip(old, new, strict=True)
            await each(pairs, lambda pair: self._replace([pair[0]], [pair[1]]), at_once)
        await each(unwanted, lambda found: self._delete(*found))

    async def _write_differences(self, place: _Place) -> Planned:
        """Of everything but pods. Returns what is no longer wanted."""
        old = {(k, obj["metadata"]["name"]): obj for k, obj in _without_pods(self._before[place])}
        for kind, obj in _without_pods(self._after[place]):
            name = obj["metadata"]["name"]
            if (was := old.pop((kind, name), None)) is None:
                await self._create(kind, obj)
            elif edit(was) != edit(obj):
                await self._client.patch(kind, NAMESPACE, name, edit(obj))
        return [(kind, obj) for (kind, _), obj in old.items()]

    async def _replace(self, old: list[Obj], new: list[Obj]) -> None:
        for pod in new:
            pod["metadata"]["name"] += f"-{self._row}"
        await each(old, self._delete_pod)
        await each(new, partial(self._create, kinds.POD))
        for pod in new:
            await self._ready[pod["metadata"]["name"]].wait()

    async def _create(self, kind: Kind, obj: Obj) -> None:
        metadata = obj["metadata"]
        metadata["ownerReferences"] = [
            owner | {"uid": self._uids[owner["kind"], owner["name"]]}
            for owner in metadata["ownerReferences"]
        ]
        made = await self._client.create(kind, obj)
        self._uids[kind.kind, metadata["name"]] = made["metadata"]["uid"]

    async def _delete(self, kind: Kind, obj: Obj) -> None:
        name = obj["metadata"]["name"]
        await self._client.delete(kind, NAMESPACE, name, uid=self._uids[kind.kind, name])

    async def _delete_pod(self, pod: Obj) -> None:
        metadata = pod["metadata"]
        await self._client.delete(kinds.POD, NAMESPACE, metadata["name"], uid=metadata["uid"])


def _place(obj: Obj) -> _Place:
    found = obj["metadata"].get("labels", {})
    return found.get(labels.PART_OF, obj["metadata"]["name"]), found.get(labels.REPLICA_INDEX)


def _by_place(objects: Planned) -> dict[_Place, Planned]:
    places: dict[_Place, Planned] = defaultdict(list)
    for kind, obj in objects:
        places[_place(obj)].append((kind, obj))
    return places


def _without_pods(objects: Planned) -> Planned:
    return [(kind, obj) for kind, obj in objects if kind != kinds.POD]
