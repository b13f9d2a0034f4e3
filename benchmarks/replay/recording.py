"""One small set at rest, as a real API server, scheduler and kubelet leave it."""

import asyncio
import json
import time
from pathlib import Path

from benchmarks.shapes import NAMESPACE, pod_clique_set
from benchmarks.stage import Stage, fresh_stage
from benchmarks.subject import OUR_COMMAND, BenchmarkError, Subject
from grove_backends.api.types import Obj
from grove_backends.backends.core.registry import load_registry
from grove_backends.kube.client import Client
from grove_backends.kube.discovery import served_versions
from grove_backends.objects import kinds
from grove_backends.objects.meta import status_of

# The numbers occur nowhere else in the objects, so a copy can tell where to put its own.
NAME, REPLICAS, SIZE = "recorded", 5, 7
REPLICA, INDEX = 3, 4
KINDS = (kinds.SET, kinds.REVISION, kinds.CLIQUE, kinds.GANG, kinds.SERVICE, kinds.POD, kinds.NODE)
_QUIET_SECONDS = 1.0
_PARTS = {"discovery", "originals", "others"}


async def record(patience: float) -> Obj:
    """Has the `discovery` documents by path, and `originals` and `others` by plural."""
    async with fresh_stage(REPLICAS * SIZE, (), patience) as stage:
        with Subject(OUR_COMMAND, stage.sandbox.operator_kubeconfig) as operator:
            operator.start()
            manifest = pod_clique_set(NAME, "default", replicas=REPLICAS, size=SIZE)
            await stage.client.create(kinds.SET, manifest)
            originals = await _at_rest(stage, operator)
        served = await served_versions(stage.client, [kinds.CRD, *load_registry().reads])
        others = {k.plural: await stage.client.list(k.at(v[0])) for k, v in served.items() if v}
        discovery = await _discovery(stage.client)
        return {"discovery": discovery, "originals": originals, "others": others}


def load(path: Path) -> Obj:
    try:
        recording: Obj = json.loads(path.read_bytes())
    except ValueError as error:
        raise BenchmarkError(
            f"--recording {path} is not JSON ({error}); delete it, or name another file"
        ) from None
    if not isinstance(recording, dict) or not recording.keys() >= _PARTS:
        raise BenchmarkError(f"--recording {path} is not a recording; name another file")
    return recording


async def _at_rest(stage: Stage, operator: Subject) -> Obj:
    deadline, before = time.monotonic() + stage.patience, None
    while time.monotonic() < deadline:
        operator.check()
        owner = await stage.client.get(kinds.SET, NAMESPACE, NAME)
        if owner and status_of(owner).get("availableReplicas") == REPLICAS:
            if (found := await _originals(stage.client)) == before:
                return found
            before = found
        await asyncio.sleep(_QUIET_SECONDS if before else 0.1)
    raise BenchmarkError(f"the recorded set was not at rest after {stage.patience:g} s")


async def _originals(client: Client) -> Obj:
    gang = f"{NAME}-{REPLICA}"
    wanted = {gang, f"{gang}-worker", f"{gang}-worker-{INDEX}"}
    found = {}
    for kind in KINDS:
        listed = await client.list(kind, NAMESPACE)
        found[kind.plural] = next((o for o in listed if o["metadata"]["name"] in wanted), listed[0])
    return found


async def _discovery(client: Client) -> Obj:
    groups = (await client.request("GET", "/apis"))["groups"]
    paths = ["/api/v1", *(f"/apis/{v['groupVersion']}" for g in groups for v in g["versions"])]
    return {path: await client.request("GET", path) for path in paths}
