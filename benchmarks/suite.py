"""Which measurements a selection of rows needs, and in what order."""

import os
import platform
import subprocess
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import psutil

from benchmarks.floor import measure_floor
from benchmarks.profiling import profiled
from benchmarks.shapes import Shape
from benchmarks.stage import fresh_stage
from benchmarks.subject import Subject
from benchmarks.trial import Trial
from grove_backends.api.types import Obj
from grove_backends.sandbox.binaries import KUBERNETES_VERSION


class Row(StrEnum):
    """Creating the workload gives time, writes, CPU and memory. The others add to that."""

    CREATE = "create"
    FLOOR = "floor"
    BESIDE = "beside"
    REPLACE = "replace"
    RESTART = "restart"
    FOREIGN = "foreign"


@dataclass(frozen=True)
class Suite:
    command: str
    crds: Sequence[Path]
    backend: str
    shapes: Sequence[Shape]
    sizes: Sequence[int]
    rows: Collection[Row]
    repeats: int
    patience: float
    profiles: Path | None

    async def runs(self) -> AsyncIterator[Obj]:
        for _ in range(self.repeats):
            for pods in sorted(self.sizes):
                for shape in self.shapes:
                    run: Obj = {"shape": shape.value, "pods": pods, "load": os.getloadavg()[0]}
                    run |= await self._trial(shape, pods)
                    if Row.FLOOR in self.rows:
                        floor = await measure_floor(shape, pods, self.backend, self.patience)
                        run |= {f"floor_{key}": value for key, value in floor.items()}
                    yield run

    async def _trial(self, shape: Shape, pods: int) -> Obj:
        rows = self.rows if pods == max(self.sizes) else ()
        stacks = self.profiles / f"{shape}-{pods}.folded" if self.profiles else None
        async with fresh_stage(pods, self.crds, self.patience) as stage:
            with Subject(self.command, stage.sandbox.operator_kubeconfig) as subject:
                trial = Trial(stage, subject, self.backend)
                await trial.warm_up()
                manifests = shape.manifests(pods, self.backend)
                with profiled(subject.pid, stacks):
                    run = await trial.create(manifests, pods, beside=Row.BESIDE in rows)
                if Row.REPLACE in rows:
                    run |= await trial.replace()
                if Row.RESTART in rows:
                    run |= await trial.restart()
                # The slowest row, and one that the shape has no bearing on.
                if Row.FOREIGN in rows and shape == self.shapes[-1]:
                    run |= await trial.beside_foreign_pods(2 * pods)
                return run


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
