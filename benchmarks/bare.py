"""A bare client, in a process of its own, creates what the operator would.

The objects are planned beforehand. It watches nothing, writes no status, and waits for nothing
but an owner's UID.
"""

import asyncio
import gc
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import uvloop

from benchmarks.shapes import pod_clique_set
from benchmarks.stage import CONCURRENCY, WARM_UP
from benchmarks.workload import Workload
from grove_backends.api.types import Obj
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.core.registry import load_registry
from grove_backends.kube.client import Client
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.plan.preview import preview

Planned = list[tuple[Kind, Obj]]


def create(kubeconfig: Path, workload: Workload, warm_at: float) -> tuple[int, float]:
    """Returns how many objects it created, and its CPU seconds meanwhile."""
    backend = workload.backend
    small = pod_clique_set("small", backend)
    small["metadata"]["namespace"] = WARM_UP
    warm_up, objects = plan([small], backend), plan(workload.manifests(), backend)
    gc.freeze()

    async def run() -> float:
        async with await Client.connect(kubeconfig, max_in_flight=CONCURRENCY) as client:
            await asyncio.sleep(warm_at - time.monotonic())
            await _create(client, warm_up)
            await asyncio.sleep(1)
            cpu = time.process_time()
            await _create(client, objects)
            return time.process_time() - cpu

    return len(objects), uvloop.run(run())


def plan(manifests: Sequence[Obj], backend: str) -> Planned:
    registry = load_registry()
    # The sandbox has every scheduler's API but the native one.
    cluster = Cluster() if backend == "default" else Cluster.assumed()
    known = [*(k for k in vars(kinds).values() if isinstance(k, Kind)), *registry.writes]
    by_name = {(kind.api_version(), kind.kind): kind for kind in known}
    return [
        (by_name[obj["apiVersion"], obj["kind"]], obj)
        for manifest in manifests
        for obj in (manifest, *preview(manifest, registry, cluster).objects)
    ]


def successor(pod: Obj) -> Obj:
    kept = ("namespace", "labels", "annotations", "ownerReferences")
    metadata = {key: pod["metadata"][key] for key in kept if key in pod["metadata"]}
    metadata["name"] = f"{pod['metadata']['name']}-bare"
    return {"metadata": metadata, "spec": {**pod["spec"], "nodeName": None}}


async def _create(client: Client, objects: Planned) -> None:
    """In the operator's order as far as owners allow, with every slot kept busy."""
    ready: asyncio.PriorityQueue[int] = asyncio.PriorityQueue()
    dependents: dict[tuple[str, str], list[int]] = defaultdict(list)
    for position, (_, obj) in enumerate(objects):
        if owners := obj["metadata"].get("ownerReferences"):
            dependents[owners[0]["kind"], owners[0]["name"]].append(position)
        else:
            ready.put_nowait(position)

    async def work() -> None:
        while True:
            kind, obj = objects[await ready.get()]
            made = (await client.create(kind, obj))["metadata"]
            for position in dependents.get((kind.kind, made["name"]), ()):
                metadata = objects[position][1]["metadata"]
                (owner,) = metadata["ownerReferences"]
                metadata["ownerReferences"] = [owner | {"uid": made["uid"]}]
                ready.put_nowait(position)
            ready.task_done()

    async with asyncio.TaskGroup() as tasks:
        workers = [tasks.create_task(work()) for _ in range(CONCURRENCY)]
        await ready.join()
        for worker in workers:
            worker.cancel()
