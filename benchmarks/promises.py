"""What the live audit costs, as a share of the operator's CPU, and whether it writes."""

import asyncio
import json
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.shapes import NAMESPACE, Shape
from benchmarks.stage import fresh_stage
from benchmarks.subject import BenchmarkError, Subject
from benchmarks.trial import Trial
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from grove_backends.plan.settings import Settings

MOST_SHARE = 0.05
_BACKEND = "volcano"


async def measure(shape: Shape, pods: int, patience: float) -> Obj:
    """Two runs differ by more than the target, so the audit's own functions are timed."""
    with tempfile.TemporaryDirectory() as folder:
        timings = Path(folder) / "timings.json"
        words = sys.executable, "-m", "benchmarks.timed_audit", str(timings)
        command = f"{shlex.join(words)} run --http-port {{port}}"
        async with fresh_stage(pods, (), patience) as stage:
            with Subject(command, stage.sandbox.operator_kubeconfig) as subject:
                trial = Trial(stage, subject, _BACKEND)
                await trial.warm_up()
                figures = await trial.create(shape.manifests(pods, _BACKEND), pods, beside=False)
                writes = len(stage.audit.writes)
                await asyncio.sleep(Settings().audit_grace_seconds + 5)
                stage.audit.read()
                later = len(stage.audit.writes) - writes
                gangs = await stage.client.list(kinds.GANG, NAMESPACE)
                await asyncio.to_thread(subject.stop)
        if not all(find(gang, "FullyEnforced").get("status") == "True" for gang in gangs):
            raise BenchmarkError("a promise was broken, so this run says nothing of one that holds")
        return {
            "shape": shape,
            "pods": pods,
            "writes": figures["writes"],
            "cpu_seconds": figures["cpu_seconds"],
            "audit_seconds": json.loads(timings.read_text()),
            "later_writes": later,
        }


def table(runs: Sequence[Obj]) -> Iterator[str]:
    """Bold misses the target."""
    yield "| Shape | Pods | Operator CPU, s | The audit adds | Writes | Writes afterwards |"
    yield "|---|---|---|---|---|---|"
    for run in runs:
        share = run["audit_seconds"] / (run["cpu_seconds"] - run["audit_seconds"])
        added = f"{share:.1%}" if share <= MOST_SHARE else f"**{share:.1%}**"
        later = f"**{run['later_writes']}**" if run["later_writes"] else "0"
        cells = run["shape"], f"{run['pods']:,}", f"{run['cpu_seconds']:.1f}", added
        yield f"| {' | '.join(cells)} | {run['writes']:,} | {later} |"
