"""The largest set that each limit lets in, beside a neighbour, and one step past that limit."""

import asyncio
import os
import time
from bisect import bisect
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing
from datetime import datetime
from enum import StrEnum
from itertools import cycle, pairwise
from statistics import median

from benchmarks.shapes import NAMESPACE, clique, pod_clique_set
from benchmarks.stage import WARM_UP, Stage, fresh_stage
from benchmarks.subject import OUR_COMMAND, BenchmarkError, Subject
from grove_backends.api.types import Obj
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.core.registry import load_registry
from grove_backends.kube.lease import LEASE
from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from grove_backends.objects.kinds import Kind
from grove_backends.plan.cliqueset.acceptance import References, decide
from grove_backends.plan.world import World

CAP_MIB = 1024
TARGET_SECONDS = 1.0
RENEW_DEADLINE = 10.0
_LOSS_INTERVAL = 2.0
_POLL = 0.02
_LEASE_POLL = 0.5
_PATIENCE = 120.0
# Each is lost in turn, as the operator backs off from one pod that is deleted again and again.
_NEIGHBOURS = 40
_NAME = "large"


class Limit(StrEnum):
    GANG_PODS = "gang-pods"
    GANG_BYTES = "gang-bytes"
    REPLICA_CLIQUES = "replica-cliques"
    SET_BYTES = "set-bytes"
    SET_BYTES_LONG = "set-bytes-long"
    SET_CLIQUES = "set-cliques"
    SET_PODS = "set-pods"

    def manifest(self, count: int) -> Obj:
        """It grows with `count`, until this limit refuses it."""
        match self:
            case Limit.GANG_PODS:
                return pod_clique_set(_NAME, "default", size=count)
            case Limit.GANG_BYTES:
                manifest = pod_clique_set(_NAME, "kueue", size=count)
                manifest["spec"]["template"]["cliques"][0]["spec"]["minAvailable"] = 1
                return manifest
            case Limit.REPLICA_CLIQUES:
                return _grouped([clique(f"c{i}", 1) for i in range(100)], count)
            case Limit.SET_BYTES:
                return _grouped([_with_variables(400)], count)
            case Limit.SET_BYTES_LONG:
                return _grouped([_with_variables(20_000)], count)
            case Limit.SET_CLIQUES:
                return pod_clique_set(_NAME, "default", replicas=count, size=1)
            case Limit.SET_PODS:
                return pod_clique_set(_NAME, "default", replicas=count, size=10_000)

    def largest(self) -> int:
        world = World(load_registry(), Cluster.assumed())

        def is_refused(count: int) -> bool:
            return decide(self.manifest(count), None, world, References()).accepted is None

        beyond = next(2**power for power in range(1, 20) if is_refused(2**power))
        return bisect(range(beyond), False, lo=beyond // 2, key=is_refused) - 1


def _with_variables(count: int) -> Obj:
    """Many short values cost more memory for each byte than one long one."""
    member = clique("worker", 1)
    variables = [{"name": f"V{i}", "value": "on"} for i in range(count)]
    member["spec"]["podSpec"]["containers"][0]["env"] = variables
    return member


def _grouped(cliques: list[Obj], replicas: int) -> Obj:
    manifest, names = pod_clique_set(_NAME, "default"), [member["name"] for member in cliques]
    group = {"name": "g", "cliqueNames": names, "replicas": replicas, "minAvailable": 1}
    manifest["spec"]["template"] |= {"cliques": cliques, "podCliqueScalingGroups": [group]}
    return manifest


async def measure(limit: Limit, seconds: float) -> Obj:
    count = limit.largest()
    async with fresh_stage(10_000, (), _PATIENCE) as stage:
        with Subject(OUR_COMMAND, stage.sandbox.operator_kubeconfig) as subject:
            run = _Run(stage, subject)
            subject.start()
            small = pod_clique_set("small", "default", replicas=_NEIGHBOURS, size=1)
            small["metadata"]["namespace"] = WARM_UP
            await stage.warm()
            await stage.client.create(kinds.SET, small)
            await run.until("the neighbour's pods", run.has_neighbours)
            refused = await run.refusal(limit.manifest(count + 1))

            following = asyncio.create_task(run.follow_lease())
            await stage.client.create(kinds.SET, limit.manifest(count))
            replaced, end = [], time.monotonic() + seconds
            while time.monotonic() < end:
                replaced.append(await run.replacement())
                await asyncio.sleep(_LOSS_INTERVAL)
            following.cancel()
            gap = max(b - a for a, b in pairwise([*run.renewals, time.time()]))
            if _is_refused(await stage.client.get(kinds.SET, NAMESPACE, _NAME)):
                raise BenchmarkError(f"the largest set of {limit} was refused")
            figures = {
                "limit": limit.value,
                "count": count,
                "refused_seconds": refused,
                "replaced_seconds": replaced,
                "lease_gap_seconds": gap,
                "peak_mib": subject.peak_mib(),
                "cliques": await run.count(kinds.CLIQUE),
                "pods": await run.count(kinds.POD),
                "load": os.getloadavg()[0],
            }
            subject.stop()
            subject.start()
            await run.replacement()
            return figures | {"restart_peak_mib": subject.peak_mib()}


def _is_refused(stored: Obj | None) -> bool:
    return find(stored, "Accepted").get("status") == "False"


class _Run:
    def __init__(self, stage: Stage, subject: Subject) -> None:
        self._client, self._subject = stage.client, subject
        self.renewals: list[float] = []
        self._neighbours = cycle(f"small-{i}-worker-0" for i in range(_NEIGHBOURS))

    async def until(self, what: str, reached: Callable[[], Awaitable[object]]) -> float:
        """Returns the seconds that it took."""
        began = time.monotonic()
        while not await reached():
            self._subject.check()
            if time.monotonic() > began + _PATIENCE:
                raise BenchmarkError(f"waited {_PATIENCE:g} s for {what}")
            await asyncio.sleep(_POLL)
        return time.monotonic() - began

    async def has_neighbours(self) -> bool:
        return await self.count(kinds.POD, WARM_UP) == _NEIGHBOURS

    async def replacement(self) -> float:
        name = next(self._neighbours)

        async def uid() -> str:
            pod = await self._client.get(kinds.POD, WARM_UP, name, metadata_only=True)
            return pod["metadata"]["uid"] if pod else ""

        async def is_back() -> bool:
            return await uid() not in ("", lost)

        lost = await uid()
        await self._client.delete(kinds.POD, WARM_UP, name, uid=lost, grace_seconds=0)
        return await self.until("the neighbour's new pod", is_back)

    async def refusal(self, manifest: Obj) -> float:
        """Its name is as long as the accepted set's, because names count towards a gang's bytes."""
        manifest["metadata"]["name"] = "extra"
        created = await self._client.create(kinds.SET, manifest)
        began, since = time.monotonic(), int(created["metadata"]["resourceVersion"])
        # Polling a large set would itself keep the API server busy.
        watch = self._client.watch(kinds.SET, NAMESPACE, {}, since=since, seconds=int(_PATIENCE))
        async with aclosing(watch):
            async for events in watch:
                if any(_is_refused(event["object"]) for event in events):
                    return time.monotonic() - began
        raise BenchmarkError(f"waited {_PATIENCE:g} s for the refusal")

    async def follow_lease(self) -> None:
        """A renewal that falls between two looks is missed, which can only lengthen a gap."""
        while True:
            (lease,) = await self._client.list(
                LEASE, self._client.namespace, field_selector="metadata.name=grove-backends"
            )
            self.renewals.append(datetime.fromisoformat(lease["spec"]["renewTime"]).timestamp())
            await asyncio.sleep(_LEASE_POLL)

    async def count(self, kind: Kind, namespace: str = NAMESPACE) -> int:
        page = await self._client.request("GET", kind.path(namespace), params={"limit": "1"})
        return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))


def table(runs: Sequence[Obj]) -> Iterator[str]:
    yield (
        "| Limit | Count | PodCliques made | Pods made | Peak MiB | After a restart | Lease gap, s "
        "| Pod replaced, median s | Slowest | Refused, s | Load |"
    )
    yield "|---" * 11 + "|"
    for run in runs:
        cells = [
            f"`{run['limit']}`",
            *(f"{run[key]:,}" for key in ("count", "cliques", "pods")),
            *(_against(run[key], CAP_MIB, 0) for key in ("peak_mib", "restart_peak_mib")),
            _against(run["lease_gap_seconds"], RENEW_DEADLINE, 1),
            *(_against(of(run["replaced_seconds"]), TARGET_SECONDS, 2) for of in (median, max)),
            _against(run["refused_seconds"], TARGET_SECONDS, 2),
            f"{run['load']:.1f}",
        ]
        yield f"| {' | '.join(cells)} |"


def _against(figure: float, target: float, digits: int) -> str:
    text = f"{figure:,.{digits}f}"
    return text if figure <= target else f"**{text}**"
