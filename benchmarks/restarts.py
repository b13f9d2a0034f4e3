"""A restart of the operator: its writes, its memory, and how soon it repairs."""

import asyncio
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.audit import breakdown
from benchmarks.shapes import NAMESPACE, pod_spec
from benchmarks.stage import WARM_UP, Stage
from benchmarks.subject import BenchmarkError
from benchmarks.trial import Trial
from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.backends.core.registry import load_registry
from grove_backends.kube.discovery import served_versions
from grove_backends.objects import kinds

_LOST = 5


async def idle_restart(trial: Trial) -> Obj:
    """Idleness may be a wait for a listing, so it must first replace a pod of another set."""
    client, audit, subject = trial.stage.client, trial.stage.audit, trial.subject
    await asyncio.to_thread(subject.stop)
    lost = (await client.list(kinds.POD, WARM_UP))[0]["metadata"]
    await client.delete(kinds.POD, WARM_UP, lost["name"], uid=lost["uid"], grace_seconds=0)
    audit.read()
    writes, before = audit.writes, len(audit.writes)
    subject.start()
    await trial.until(
        "the operator to work again",
        lambda: any(write.creates and write.resource == "pods" for write in writes[before:]),
    )
    await trial.idle()
    made = [write for write in writes[before:] if write.namespace != WARM_UP]
    return {
        "restart_writes": len(made),
        "restart_writes_by_resource": breakdown(made),
        "restart_cpu_seconds": subject.cpu_seconds(),
        "restart_peak_mib": subject.peak_mib(),
    }


async def repair(trial: Trial, restarts: int) -> Obj:
    """Pods are lost while the operator is down. A bare client lists, and then it starts."""
    audit, subject, samples = trial.stage.audit, trial.subject, []
    collections = await _watched(trial.stage)
    for _ in range(restarts):
        await asyncio.to_thread(subject.stop)
        lost = await trial.victims(_LOST)
        for victim in lost:
            await trial.delete(victim, grace_seconds=0)
        listed = await asyncio.to_thread(_list, trial.stage.sandbox.kubeconfig, collections)
        audit.read()
        pods, reports, launched = len(audit.pods), len(audit.reports), time.time()
        subject.start()
        await trial.until_running(reports + len(lost))
        repairs = [stored - launched for stored in audit.pods[pods:]]
        samples.append(listed | {"repair_seconds": min(repairs), "restart_seconds": max(repairs)})
        await trial.rest()
    medians = {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}
    return medians | {"repair_samples": samples}


async def beside_foreign_pods(trial: Trial, count: int) -> Obj:
    """What other people's pods add: to a running operator, and to one that starts."""
    alone = (await idle_restart(trial))["restart_peak_mib"]
    before = trial.subject.resident_mib()
    spec = pod_spec() | {"schedulerName": "nobody"}
    names = ({"name": f"foreign-{i}", "namespace": NAMESPACE} for i in range(count))
    await trial.stage.create(kinds.POD, ({"metadata": name, "spec": spec} for name in names))
    await trial.idle()
    running = trial.subject.resident_mib() - before
    starting = (await idle_restart(trial))["restart_peak_mib"] - alone
    return {
        "foreign_pods": count,
        "foreign_running_mib": running,
        "foreign_starting_mib": starting,
        "foreign_growth": max(running / before, starting / alone, 0),
    }


async def _watched(stage: Stage) -> list[Obj]:
    """The collections of the operator's cache, as far as the sandbox serves them."""
    registry = load_registry()
    written = [kind for kind in registry.writes if kind.namespaced]
    ours = (kinds.POD, kinds.SERVICE, kinds.REVISION, kinds.HPA, *kinds.OPTIONAL, *written)
    whole = (*kinds.GROVE, kinds.NODE, kinds.QUOTA, kinds.CRD, *registry.reads)
    served = await served_versions(stage.client, {*ours, *whole})
    return [
        {
            "group": kind.group,
            "plural": kind.plural,
            "kind": kind.kind,
            "version": served[kind][0],
            "selector": selector,
            "metadata_only": kind is kinds.CRD,
        }
        for selector, some in ((f"{labels.MANAGED_BY}={labels.MANAGER}", ours), (None, whole))
        for kind in some
        if served[kind]
    ]


def _list(kubeconfig: Path, collections: list[Obj]) -> Obj:
    command = [sys.executable, "-m", "benchmarks.lister", str(kubeconfig), json.dumps(collections)]
    launched = time.time()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(f"the bare client could not list: {done.stderr}")
    listed = json.loads(done.stdout)
    return {
        "listed_objects": listed["objects"],
        "list_seconds": listed["ended"] - launched,
        "list_alone_seconds": listed["ended"] - listed["began"],
    }
