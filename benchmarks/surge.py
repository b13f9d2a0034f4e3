"""What a rollout with surge costs, for each pod that it replaces."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from enum import StrEnum
from pathlib import Path

from benchmarks.audit import breakdown
from benchmarks.profiling import profiled
from benchmarks.shapes import NAMESPACE, clique, pod_clique_set
from benchmarks.stage import fresh_stage
from benchmarks.subject import OUR_COMMAND, BenchmarkError, Subject
from benchmarks.trial import Trial
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.testing.cluster import is_ready

SIZES = (250, 500, 1000)
# As for planning: four times the pods may cost five times as much.
TOLERANCE = 1.25
_FIRST, _PARTLY, _WHOLLY = "app:1", "app:2", "app:3"


class Level(StrEnum):
    """What an extra is: a replica of the set, a replica of a group, or a pod of a clique."""

    SET = "set"
    GROUP = "group"
    CLIQUE = "clique"

    def manifest(self, pods: int, surge: int, image: str, changed: int) -> Obj:
        """`changed` is all the pods, or their `quarter`. Only those are to get the image."""
        manifest = pod_clique_set("surge", "default")
        spec, template = manifest["spec"], manifest["spec"]["template"]
        pace = {"maxSurge": surge, "maxUnavailable": 0}
        rest = image if changed == pods else _FIRST
        parts = [("quarter", quarter(pods), image), ("rest", pods - quarter(pods), rest)]
        match self:
            case Level.SET:
                spec["replicas"] = pods // 2
                spec["updateStrategy"] = pace | {"partition": (pods - changed) // 2}
                template["cliques"] = [clique("worker", 2, image)]
            case Level.GROUP:
                template["cliques"] = [clique(name, 2, its) for name, _, its in parts]
                template["podCliqueScalingGroups"] = [
                    {
                        "name": f"{name}s",
                        "cliqueNames": [name],
                        "replicas": size // 2,
                        "minAvailable": 1,
                        "rollingUpdate": pace,
                    }
                    for name, size, _ in parts
                ]
            case Level.CLIQUE:
                template["cliques"] = [clique(*part) | {"rollingUpdate": pace} for part in parts]
        return manifest


def quarter(pods: int) -> int:
    """In whole replicas of two pods."""
    return pods // 8 * 2


async def measure(
    levels: Sequence[Level],
    sizes: Sequence[int],
    surge: int,
    patience: float,
    profiles: Path | None,
) -> AsyncIterator[Obj]:
    for level in levels:
        for pods in sorted(sizes):
            edits = [(_PARTLY, quarter(pods))] if pods == max(sizes) else []
            async with fresh_stage(pods, (), patience) as stage:
                with Subject(OUR_COMMAND, stage.sandbox.operator_kubeconfig) as subject:
                    trial = Trial(stage, subject, "default")
                    await trial.warm_up()
                    manifest = level.manifest(pods, surge, _FIRST, pods)
                    await trial.create([manifest], pods, beside=False)
                    for image, changed in (*edits, (_WHOLLY, pods)):
                        run: Obj = {"level": level.value, "pods": pods, "load": os.getloadavg()[0]}
                        stacks = profiles and profiles / f"surge-{level}-{changed}-of-{pods}.folded"
                        with profiled(subject.pid, stacks):
                            edited = level.manifest(pods, surge, image, changed)
                            run |= await _roll(trial, edited, image, changed)
                        yield run


async def _roll(trial: Trial, manifest: Obj, image: str, changed: int) -> Obj:
    """From an edit of the set until `changed` pods run the image, and its extras are gone."""
    audit, subject, client = trial.stage.audit, trial.subject, trial.stage.client
    before = {
        p["metadata"]["name"]: p["metadata"]["uid"] for p in await client.list(kinds.POD, NAMESPACE)
    }
    orders, writes, created = len(audit.orders), len(audit.writes), len(audit.pods)
    cpu, deadline = subject.cpu_seconds(), time.monotonic() + trial.stage.patience
    name = manifest["metadata"]["name"]
    await client.patch(kinds.SET, NAMESPACE, name, {"spec": manifest["spec"]})
    await trial.until(f"{changed} new pods", lambda: len(audit.pods) >= created + changed)
    while True:
        await trial.rest()
        pods = await client.list(kinds.POD, NAMESPACE)
        new = [pod for pod in pods if pod["spec"]["containers"][0]["image"] == image]
        same = {pod["metadata"]["name"] for pod in pods} == before.keys()
        if same and len(new) == changed and all(map(is_ready, pods)):
            break
        if time.monotonic() > deadline:
            raise BenchmarkError(f"the rollout stopped at {len(new)} new pods of {len(pods)}")
        await asyncio.sleep(0.5)
    replaced = sum(before[pod["metadata"]["name"]] != pod["metadata"]["uid"] for pod in pods)
    if replaced != changed:
        raise BenchmarkError(f"the rollout replaced {replaced} pods, not {changed}")
    made = audit.writes[writes:]
    return {
        "replaced": replaced,
        "extra_pods": len(audit.pods) - created - replaced,
        "seconds": made[-1].answered - audit.orders[orders].received,
        "writes": len(made),
        "writes_by_resource": breakdown(made),
        "cpu_seconds": subject.cpu_seconds() - cpu,
    }


def table(runs: Sequence[Obj]) -> Iterator[str]:
    """A ratio is to the level's smallest whole rollout. Bold is out of proportion."""
    yield (
        "| Level | Pods | Replaced | Extra pods | Seconds | Writes | A pod | Ratio "
        "| CPU, s | A pod, ms | Ratio |"
    )
    yield "|---" * 11 + "|"
    for run in runs:
        whole = (r for r in runs if r["level"] == run["level"] and r["replaced"] == r["pods"])
        base = min(whole, key=lambda r: r["pods"])
        cells = [run["level"], *(f"{run[key]:,}" for key in ("pods", "replaced", "extra_pods"))]
        cells.append(f"{run['seconds']:.1f}")
        for key, style, unit in (("writes", ",", 1), ("cpu_seconds", ".1f", 1000)):
            each = run[key] / run["replaced"]
            ratio = each / (base[key] / base["replaced"])
            mark = "**" * (ratio > TOLERANCE)
            cells += [format(run[key], style), f"{each * unit:.1f}", f"{mark}{ratio:.2f}{mark}"]
        yield f"| {' | '.join(cells)} |"
