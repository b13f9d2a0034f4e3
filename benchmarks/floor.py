"""The floor: a bare client, in a process and a sandbox of its own, does what an operator would."""

import asyncio
from concurrent.futures import Executor

from benchmarks import bare, bare_changes
from benchmarks.audit import breakdown
from benchmarks.changes import Change
from benchmarks.rows import Row
from benchmarks.stage import Stage
from benchmarks.workload import Workload
from grove_backends.api.types import Obj


class Floor:
    def __init__(self, stage: Stage, child: Executor) -> None:
        self._stage, self._child = stage, child
        self._kubeconfig = stage.sandbox.operator_kubeconfig

    async def create(self, workload: Workload) -> Obj:
        stage, audit, pods = self._stage, self._stage.audit, workload.pods
        job = self._child.submit(bare.create, self._kubeconfig, workload, stage.warm_at)
        await stage.until("the floor", job.done)
        count, cpu = job.result()
        await stage.until("the floor's pods to run", lambda: len(audit.reports) >= pods)
        writes = audit.writes[-count:]
        started = min(write.received for write in writes)
        return {
            "seconds": max(audit.pods) - started,
            "ready_seconds": max(audit.reports) - started,
            "writes": count,
            "writes_by_resource": breakdown(writes),
            "cpu_seconds": cpu,
        }

    async def change(self, row: Row, old: Workload, new: Workload, seconds: float) -> Obj:
        stage = self._stage
        change = await Change.prepare(stage, row, new)
        prepared = stage.sandbox.control_plane.directory / f"prepared-for-{row}"
        # Its own limit only ends the process. The one that is reported comes first.
        arguments = self._kubeconfig, row, old, new, change.pods, prepared, seconds + 1
        job = self._child.submit(bare_changes.change, *arguments)

        def check() -> None:
            if job.done():
                job.result()

        async def rest() -> None:
            await stage.until("the bare client to end", job.done)

        async def work() -> Obj:
            if row is Row.FAILURE:
                await change.order()
            figures = await change.finish(check, rest)
            return figures | {"cpu_seconds": await asyncio.wrap_future(job)}

        await stage.until("the bare client to start", lambda: prepared.exists() or job.done())
        return await change.within(seconds, work())
