"""`gangs -A` beside kubectl, which lists the same PodGangs and pods."""

import asyncio
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.shapes import pod_clique_set
from benchmarks.stage import fresh_stage
from benchmarks.subject import OUR_COMMAND, BenchmarkError, Subject
from benchmarks.trial import Trial
from grove_backends.api.types import Obj

MOST_RATIO = 2
_BACKEND, _OURS = "volcano", "grove-backends gangs -A"


async def measure(gangs: int, repeats: int, patience: float) -> Obj:
    async with fresh_stage(2 * gangs, (), patience) as stage:
        with Subject(OUR_COMMAND, stage.sandbox.operator_kubeconfig) as subject:
            trial = Trial(stage, subject, _BACKEND)
            await trial.warm_up()
            manifest = pod_clique_set("wide", _BACKEND, replicas=gangs)
            await trial.create([manifest], 2 * gangs, beside=False)
        where = f"--kubeconfig={stage.sandbox.kubeconfig}"
        cache = f"--cache-dir={stage.sandbox.control_plane.directory / 'kubectl'}"
        kubectl = [str(stage.sandbox.kubectl), where, cache, "get", "podgangs,pods", "-A"]
        commands = {
            _OURS: [sys.executable, "-m", "grove_backends", "gangs", "-A", where],
            "kubectl get podgangs,pods -A": kubectl,
            "kubectl get podgangs,pods -A -o json": [*kubectl, "-o", "json"],
        }
        seconds: dict[str, list[float]] = {name: [] for name in commands}
        # The first round fills kubectl's cache of the server's APIs, and is not counted.
        for _ in range(repeats + 1):
            for name, command in commands.items():
                seconds[name].append(await asyncio.to_thread(_timed, command, gangs))
    return {"gangs": gangs, "seconds": {name: found[1:] for name, found in seconds.items()}}


def _timed(command: list[str], least_lines: int) -> float:
    began = time.monotonic()
    done = subprocess.run(command, capture_output=True)
    took = time.monotonic() - began
    if done.returncode or done.stdout.count(b"\n") < least_lines:
        raise BenchmarkError(f"{command[0]} did not list them all: {done.stderr.decode()}")
    return took


def table(run: Obj) -> Iterator[str]:
    """Bold misses the target."""
    medians = {name: statistics.median(found) for name, found in run["seconds"].items()}
    yield f"| {run['gangs']:,} gangs | Seconds | `gangs` against it |"
    yield "|---|---|---|"
    for name, seconds in medians.items():
        ratio = medians[_OURS] / seconds
        shown = f"{ratio:.2f} x" if ratio <= MOST_RATIO else f"**{ratio:.2f} x**"
        yield f"| `{name}` | {seconds:.1f} | {'' if name == _OURS else shown} |"
