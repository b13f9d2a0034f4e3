"""A stream of short jobs, and the restart of a large one beside a bare client's."""

import asyncio
import multiprocessing
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import uvloop

from benchmarks.bare import successor
from benchmarks.churn import FLAT_WITHIN_MIB, growth_mib
from benchmarks.shapes import NAMESPACE, pod_clique_set
from benchmarks.stage import CONCURRENCY, Stage, each, fresh_stage
from benchmarks.subject import OUR_COMMAND, BenchmarkError, Subject
from benchmarks.trial import Trial
from grove_backends.api.types import Obj
from grove_backends.kube.client import Client
from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from grove_backends.sandbox import BEHAVIOR

MOST_OVER_FLOOR = 1.5
_IN_FLIGHT = 20
_QUIET_SECONDS, _REST_SECONDS = 3.0, 20.0


def job(name: str, size: int, policy: Obj, behavior: str = "run") -> Obj:
    manifest = pod_clique_set(name, "volcano", size=size)
    manifest["spec"]["runPolicy"] = policy
    (worker,) = manifest["spec"]["template"]["cliques"]
    worker["annotations"] = {BEHAVIOR: behavior}
    worker["spec"]["podSpec"]["restartPolicy"] = "Never"
    return manifest


async def stream(count: int, patience: float) -> Obj:
    """Each has two pods that succeed at once. The last few have no time to live, and stay."""
    async with fresh_stage(2 * _IN_FLIGHT, (), patience) as stage:
        with Subject(OUR_COMMAND, stage.sandbox.operator_kubeconfig) as subject:
            await Trial(stage, subject, "volcano").warm_up()
            audit, samples, started = stage.audit, [], time.monotonic()
            writes, cpu = len(audit.writes), subject.cpu_seconds()

            def deleted() -> int:
                subject.check()
                found = (w for w in audit.writes[writes:] if w.resource == kinds.SET.plural)
                return sum(write.verb == "delete" and write.status == 200 for write in found)

            for first in range(0, count, _IN_FLIGHT):
                batch = range(first, min(count, first + _IN_FLIGHT))
                ttl = {"ttlSecondsAfterFinished": 0}
                await stage.create(kinds.SET, (job(f"j{i}", 2, ttl, "succeed") for i in batch))
                await stage.until("jobs to end", lambda n=batch.stop: deleted() >= n)  # type: ignore[misc]
                samples.append({"seconds": time.monotonic() - started, "mib": subject.heap_mib()})
            figures = {
                "jobs": count,
                "seconds": samples[-1]["seconds"],
                "pods": len(audit.pods),
                "writes": len(audit.writes) - writes,
                "cpu_seconds": subject.cpu_seconds() - cpu,
                "growth_mib": growth_mib(samples),
                "samples": samples,
            }
            return figures | {"writes_at_rest": await _writes_at_rest(stage, subject)}


async def _writes_at_rest(stage: Stage, subject: Subject) -> int:
    """With jobs that have succeeded and failed, through a restart of the operator."""
    kept = (job(f"kept{i}", 2, {}, ("succeed", "fail")[i % 2]) for i in range(_IN_FLIGHT))
    await stage.create(kinds.SET, kept)
    await _quiet(stage)
    sets = await stage.client.list(kinds.SET, NAMESPACE)
    if not all(find(found, "Complete") or find(found, "Failed") for found in sets):
        raise BenchmarkError("the operator stopped writing before every job had ended")
    writes = len(stage.audit.writes)
    await asyncio.sleep(_REST_SECONDS / 2)
    await asyncio.to_thread(subject.stop)
    subject.start()
    await asyncio.sleep(_REST_SECONDS)
    subject.check()
    stage.audit.read()
    return len(stage.audit.writes) - writes


async def restart(pods: int, patience: float) -> Obj:
    """From one pod's failure until the last pod of the next attempt is stored."""
    async with fresh_stage(2 * pods, (), patience) as stage:
        audit, kubeconfig = stage.audit, stage.sandbox.operator_kubeconfig
        with Subject(OUR_COMMAND, kubeconfig) as subject:
            trial = Trial(stage, subject, "volcano")
            await trial.warm_up()
            await trial.create([job("large", pods, {"backoffLimit": 1})], pods, beside=False)
            orders, writes, cpu = len(audit.orders), len(audit.writes), subject.cpu_seconds()
            failed = {"status": {"phase": "Failed"}}
            await stage.client.patch(
                kinds.POD, NAMESPACE, "large-0-worker-0", failed, subresource="status"
            )
            await _running(stage, 2 * pods)
            figures = {
                "pods": pods,
                "seconds": max(audit.pods) - audit.orders[orders].received,
                "running_seconds": max(audit.reports) - audit.orders[orders].received,
                "writes": len(audit.writes) - writes,
                "cpu_seconds": subject.cpu_seconds() - cpu,
            }
        writes = len(audit.writes)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            await asyncio.wrap_future(child.submit(_replace_all, kubeconfig))
        await _running(stage, 3 * pods)
        began = min(write.received for write in audit.writes[writes:])
        return figures | {
            "floor_seconds": max(audit.pods) - began,
            "floor_running_seconds": max(audit.reports) - began,
        }


def _replace_all(kubeconfig: Path) -> None:
    """The floor. It takes new names, and so does not wait for the old pods to go."""

    async def replace() -> None:
        async with await Client.connect(kubeconfig, max_in_flight=CONCURRENCY) as client:
            old = await client.list(kinds.POD, NAMESPACE)
            new = [successor(pod) for pod in old]
            places = [pod["metadata"] for pod in old]
            await each(
                places, lambda m: client.delete(kinds.POD, NAMESPACE, m["name"], uid=m["uid"])
            )
            await each(new, lambda pod: client.create(kinds.POD, pod))

    uvloop.run(replace())


async def _running(stage: Stage, reports: int) -> None:
    await stage.until("the new pods to run", lambda: len(stage.audit.reports) >= reports)
    await _quiet(stage)


async def _quiet(stage: Stage) -> None:
    since, writes = time.time(), stage.audit.writes
    await stage.until(
        "the operator to stop writing",
        lambda: time.time() - max(since, writes[-1].answered) > _QUIET_SECONDS,
    )


def table(streamed: Obj | None, restarts: Sequence[Obj]) -> Iterator[str]:
    """Bold misses the target."""

    def judged(text: str, holds: bool) -> str:
        return text if holds else f"**{text}**"

    yield "| Figure | Measured | Target |\n|---|---|---|"
    if streamed:
        count, growth, idle = (streamed[key] for key in ("jobs", "growth_mib", "writes_at_rest"))
        each = f"{streamed['writes'] / count:.1f} writes and "
        each += f"{streamed['cpu_seconds'] / count * 1000:.0f} ms of CPU each"
        yield f"| {count:,} jobs of two pods | {streamed['seconds']:.0f} s; {each} | |"
        grown = judged(f"{growth:+.1f} MiB", growth <= FLAT_WITHIN_MIB)
        yield f"| Growth of memory meanwhile | {grown} | at most {FLAT_WITHIN_MIB:g} MiB |"
        yield f"| Writes at rest, with ended jobs | {judged(str(idle), not idle)} | 0 |"
    if restarts:
        median = {key: statistics.median(r[key] for r in restarts) for key in restarts[0]}
        ours, floor = median["seconds"], median["floor_seconds"]
        ratio = judged(f"{ours / floor:.2f} x", ours <= MOST_OVER_FLOOR * floor)
        yield (
            f"| Restart of {restarts[0]['pods']:,} pods, against a bare client "
            f"| {ours:.1f} s against {floor:.1f} s: {ratio} | at most {MOST_OVER_FLOOR} x |"
        )
        ours, floor = median["running_seconds"], median["floor_running_seconds"]
        yield (
            "| The same, until the last new pod runs "
            f"| {ours:.1f} s against {floor:.1f} s: {ours / floor:.2f} x | |"
        )
