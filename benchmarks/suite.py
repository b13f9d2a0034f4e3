"""Which measurements a selection of rows needs, and in what order."""

import multiprocessing
import os
import platform
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence, Set
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import changes, losses, restarts
from benchmarks.floor import Floor
from benchmarks.profiling import profiled
from benchmarks.report import unfinished
from benchmarks.rows import AFTER_CREATION, CHANGES, Row
from benchmarks.shapes import Shape
from benchmarks.stage import fresh_stage
from benchmarks.subject import BenchmarkError, Subject, TimedOut
from benchmarks.targets import SMALL_GANG
from benchmarks.trial import Trial
from benchmarks.webhook import Webhook
from benchmarks.workload import Workload
from grove_backends.api.types import Obj
from grove_backends.kube.client import ApiError
from grove_backends.sandbox import SandboxError
from grove_backends.sandbox.binaries import KUBERNETES_VERSION

# Measures a row, given the workload before and after it.
Measure = Callable[[Row, Workload, Workload], Awaitable[Obj]]
# Creates a workload in a fresh sandbox. Gives the creation's figures, and a way to go on.
Side = Callable[[Workload], AbstractAsyncContextManager[tuple[Obj, Measure]]]


class Operator(NamedTuple):
    command: str
    crds: Sequence[Path]


@dataclass(frozen=True)
class Suite:
    operator: Operator
    peer: Operator | None
    backend: str
    switch_to: str
    shapes: Sequence[Shape]
    rows: Mapping[int, Set[Row]]
    repeats: int
    losses: int
    restarts: int
    at_once: int
    quiet: float
    patience: float
    change_patience: float
    profiles: Path | None

    async def runs(self) -> AsyncIterator[Obj]:
        """The sides take turns within a repeat, so that a drift of the machine affects all."""
        for _ in range(self.repeats):
            for pods, rows in self.rows.items():
                for shape in self.shapes:
                    run: Obj = {"shape": shape.value, "pods": pods, "load": os.getloadavg()[0]}
                    for prefix, side, workload, its in self._sides(shape, pods, rows):
                        figures = await measure_side(side, workload, its, self._after)
                        run |= {prefix + key: value for key, value in figures.items()}
                        # Every other run would fail in the same way.
                        if why := run.get("create_failed"):
                            raise BenchmarkError(why)
                        who = prefix.replace("_", " ").strip() or "operator"
                        outcome = "; ".join(unfinished(figures)) or "measured"
                        print(f"{shape} {pods:,}, {who}: {outcome}", file=sys.stderr)
                    yield run

    def _sides(
        self, shape: Shape, pods: int, rows: Set[Row]
    ) -> list[tuple[str, Side, Workload, list[Row]]]:
        """Each with the prefix of its figures, and the rows that follow its creation."""
        workload = Workload(shape, pods, self.backend)
        # The slowest row, and one that the shape has no bearing on.
        rows = rows if shape == self.shapes[-1] else rows - {Row.FOREIGN}
        shared = [row for row in CHANGES if row in rows]
        plain = partial(self._operator, self.operator)
        main = partial(plain, beside=Row.BESIDE in rows, profiles=self.profiles)
        sides: list[tuple[str, Side, Workload, list[Row]]] = [
            ("", main, workload, [row for row in AFTER_CREATION if row in rows])
        ]
        if Row.REPLACE in rows and shape is Shape.TALL and pods > SMALL_GANG:
            sides.append(("small_gang_", plain, replace(workload, pods=SMALL_GANG), [Row.REPLACE]))
        if Row.FLOOR in rows:
            sides.append(("floor_", self._floor, workload, shared))
        if Row.WEBHOOK in rows:
            sides.append(("webhook_", partial(plain, webhook=True), workload, []))
        if Row.PEER in rows and self.peer:
            # A switch and a faster pace are this project's additions to the API.
            lacking = (Row.SWITCH, Row.ROLLOUT) if self.at_once > 1 else (Row.SWITCH,)
            its = [row for row in shared if row not in lacking]
            sides.append(("peer_", partial(self._operator, self.peer), workload, its))
        return sides

    def _after(self, row: Row, workload: Workload) -> Workload:
        if row is Row.ROLLOUT:
            return replace(workload, image="app:2", at_once=self.at_once)
        if row is Row.SWITCH:
            return replace(workload, backend=self.switch_to, at_once=self.at_once)
        return workload

    @asynccontextmanager
    async def _operator(
        self,
        operator: Operator,
        workload: Workload,
        *,
        beside: bool = False,
        webhook: bool = False,
        profiles: Path | None = None,
    ) -> AsyncIterator[tuple[Obj, Measure]]:
        stacks = profiles and profiles / f"{workload.shape}-{workload.pods}.folded"
        async with fresh_stage(workload.pods, operator.crds, self.patience) as stage:
            hook = Webhook(stage) if webhook else None
            command = hook.command(operator.command) if hook else operator.command
            with Subject(command, stage.sandbox.operator_kubeconfig) as subject:
                trial = Trial(stage, subject, self.backend, self.quiet)
                await trial.warm_up()
                if hook:
                    await hook.register()
                with profiled(subject.pid, stacks):
                    figures = await trial.create(workload.manifests(), workload.pods, beside=beside)
                yield figures, partial(self._row, trial)

    async def _row(self, trial: Trial, row: Row, _: Workload, wanted: Workload) -> Obj:
        match row:
            case Row.REPLACE:
                return await losses.lose_pods(trial, self.losses)
            case Row.RESTART:
                return await restarts.idle_restart(trial)
            case Row.REPAIR:
                return await restarts.repair(trial, self.restarts)
            case Row.FOREIGN:
                return await restarts.beside_foreign_pods(trial, 2 * wanted.pods)
        return await changes.by_operator(trial, row, wanted, self.change_patience)

    @asynccontextmanager
    async def _floor(self, workload: Workload) -> AsyncIterator[tuple[Obj, Measure]]:
        async with fresh_stage(workload.pods, (), self.patience) as stage:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
                floor = Floor(stage, child)
                figures = await floor.create(workload)
                yield figures, partial(floor.change, seconds=self.change_patience)


async def measure_side(
    side: Side, workload: Workload, rows: Sequence[Row], after: Callable[[Row, Workload], Workload]
) -> Obj:
    """The rows share a sandbox, until one fails or deletes the workload."""
    figures: Obj = {}
    waiting = list(rows)
    while True:
        row, current = Row.CREATE, workload
        try:
            async with side(workload) as (created, measure):
                figures = created | figures
                while waiting and row is not Row.DELETE:
                    row = waiting.pop(0)
                    old, current = current, after(row, current)
                    prefix = f"{row}_" if row in CHANGES else ""
                    found = await measure(row, old, current)
                    figures |= {prefix + key: value for key, value in found.items()}
        except TimedOut as error:
            figures[f"{row}_timed_out"] = str(error)
        except (BenchmarkError, SandboxError, ApiError) as error:
            figures[f"{row}_failed"] = str(error)
        if row is Row.CREATE or not waiting:
            return figures


def environment() -> Obj:
    describe = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
    try:
        commit = subprocess.run(describe, capture_output=True, text=True).stdout.strip()
    except OSError:
        commit = ""
    return {
        "commit": commit or None,
        "machine": platform.machine(),
        "cores": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "python": platform.python_version(),
        "kubernetes": KUBERNETES_VERSION,
    }
