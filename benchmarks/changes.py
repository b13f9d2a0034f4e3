"""A mass failure, a rollout, a switch and a deletion, timed in the same way whoever does them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Self

from benchmarks.audit import breakdown
from benchmarks.rows import Row
from benchmarks.shapes import NAMESPACE
from benchmarks.stage import Stage, each
from benchmarks.subject import BenchmarkError, TimedOut
from benchmarks.trial import Trial
from benchmarks.workload import Workload, edit
from grove_backends.api.types import Obj
from grove_backends.backends.core.registry import load_registry
from grove_backends.kube.discovery import served_versions
from grove_backends.objects import kinds
from grove_backends.testing.cluster import is_ready


class _Pod(NamedTuple):
    name: str
    uid: str
    node: str | None
    image: str
    ready: bool


class Change:
    """Counts from its own making. `wanted` is the workload afterwards."""

    def __init__(self, stage: Stage, row: Row, wanted: Workload, before: list[_Pod]) -> None:
        self._stage, self._row, self._wanted, self._before = stage, row, wanted, before
        self._nodes = every_tenth(Counter(pod.node for pod in before if pod.node))
        self._going = [pod for pod in before if row is not Row.FAILURE or pod.node in self._nodes]
        self.pods = len(self._going)
        audit = stage.audit
        audit.read()
        self._orders, self._writes = len(audit.orders), len(audit.writes)
        self._reports, self._stops = len(audit.reports), len(audit.stops)

    @classmethod
    async def prepare(cls, stage: Stage, row: Row, wanted: Workload) -> Self:
        return cls(stage, row, wanted, await _pods(stage))

    async def order(self) -> None:
        client = self._stage.client
        if self._row is Row.FAILURE:
            await self._fail_nodes()
        elif self._row is Row.DELETE:
            sets = [found["metadata"] for found in await client.list(kinds.SET, NAMESPACE)]
            await each(sets, lambda m: client.delete(kinds.SET, NAMESPACE, m["name"], uid=m["uid"]))
        else:
            await each(
                self._wanted.manifests(),
                lambda m: client.patch(kinds.SET, NAMESPACE, m["metadata"]["name"], edit(m)),
            )

    async def within(self, seconds: float, work: Awaitable[Obj]) -> Obj:
        try:
            async with asyncio.timeout(seconds):
                return await work
        except TimeoutError:
            done = f"{self._done():,} of {self.pods:,} pods"
            raise TimedOut(f"{done} after {seconds:g} s") from None

    async def finish(self, check: Callable[[], None], rest: Callable[[], Awaitable[None]]) -> Obj:
        """Waits for the end. `check` raises if whoever does the work has died."""
        audit = self._stage.audit

        def reached() -> bool:
            check()
            return self._done() >= self.pods

        await self._stage.until(f"the {self._row}", reached)
        if self._row is Row.DELETE:
            await self._until_nothing_is_left()
            # An object with a finalizer goes with the write that removes it.
            last = (w.answered for w in audit.writes[self._writes :] if w.may_remove)
            ended = max([*audit.removals, *last])
            await rest()
        else:
            await rest()
            while not await self._is_replaced():
                await asyncio.sleep(0.5)
                await rest()
            ended = max(audit.reports)
        made = audit.writes[self._writes :]
        began = min(write.received for write in (*audit.orders[self._orders :], *made))
        return {
            "pods": self.pods,
            "seconds": ended - began,
            "writes": len(made),
            "writes_by_resource": breakdown(made),
        }

    def _done(self) -> int:
        audit = self._stage.audit
        if self._row is Row.DELETE:
            return len(audit.stops) - self._stops
        return len(audit.reports) - self._reports

    async def _fail_nodes(self) -> None:
        """As when a cloud takes machines back: the nodes go, and then their pods, by force."""
        client = self._stage.client
        nodes = [node["metadata"] for node in await client.list(kinds.NODE)]
        await each(
            (node for node in nodes if node["name"] in self._nodes),
            lambda node: client.delete(kinds.NODE, None, node["name"], uid=node["uid"]),
        )
        await each(
            self._going,
            lambda pod: client.delete(kinds.POD, NAMESPACE, pod.name, uid=pod.uid, grace_seconds=0),
        )

    async def _is_replaced(self) -> bool:
        pods = await _pods(self._stage)
        uids, going = {pod.uid for pod in pods}, {pod.uid for pod in self._going}
        if harmed := {pod.uid for pod in self._before} - going - uids:
            raise BenchmarkError(f"{len(harmed)} pods on healthy nodes were deleted too")
        current = all(pod.ready and pod.image == self._wanted.image for pod in pods)
        return current and len(pods) == len(self._before) and not uids & going

    async def _until_nothing_is_left(self) -> None:
        client = self._stage.client
        ours = (kinds.POD, kinds.SERVICE, kinds.REVISION, *kinds.GROVE, *load_registry().writes)
        served = await served_versions(client, [kind for kind in ours if kind.namespaced])
        for path in (kind.at(found[0]).path(NAMESPACE) for kind, found in served.items() if found):
            while (await client.request("GET", path, params={"limit": "1"}))["items"]:
                await asyncio.sleep(0.1)
        self._stage.audit.read()


async def by_operator(trial: Trial, row: Row, wanted: Workload, seconds: float) -> Obj:
    change = await Change.prepare(trial.stage, row, wanted)

    async def work() -> Obj:
        cpu = trial.subject.cpu_seconds()
        await change.order()
        figures = await change.finish(trial.subject.check, trial.rest)
        return figures | {"cpu_seconds": trial.subject.cpu_seconds() - cpu}

    return await change.within(seconds, work())


def every_tenth(pods_by_node: Counter[str]) -> set[str]:
    """Every tenth node from the fullest down, so that about a tenth of the pods is on them."""
    return {node for node, _ in pods_by_node.most_common()[::10]}


async def _pods(stage: Stage) -> list[_Pod]:
    return [
        _Pod(
            pod["metadata"]["name"],
            pod["metadata"]["uid"],
            pod["spec"].get("nodeName"),
            pod["spec"]["containers"][0]["image"],
            is_ready(pod),
        )
        async for page in stage.client.pages(kinds.POD, NAMESPACE, {})
        for pod in page["items"]
    ]
