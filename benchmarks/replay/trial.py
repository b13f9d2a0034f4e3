"""One start of the operator on a replayed cluster, and then the loss of a few pods."""

import asyncio
import contextlib
import json
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from statistics import median

import aiohttp
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.replay.copies import Layout
from benchmarks.replay.server import WRITES_PATH
from benchmarks.shapes import NAMESPACE
from benchmarks.subject import BenchmarkError, Subject
from grove_backends.api.types import Obj
from grove_backends.kube.client import ApiError, Client
from grove_backends.objects import kinds
from grove_backends.sandbox.processes import ProcessGroup, free_ports

LOST_PODS = 5
# Its lease and the renewal of its watches cost an idle operator no more than this meanwhile.
_IDLE_CPU_SECONDS = 0.05


async def measure(recording: Path, layout: Layout, command: str, patience: float) -> Obj:
    async with (
        _replaying(recording, layout) as (kubeconfig, client),
        aiohttp.ClientSession() as session,
    ):
        with Subject(command, kubeconfig) as operator:
            trial = _Trial(operator, client, session, layout)
            try:
                async with asyncio.timeout(patience):
                    return await trial.start() | await trial.lose_pods()
            except TimeoutError:
                raise BenchmarkError(
                    f"a run took over {patience:g} s; see --patience\n{operator.last_words()}"
                ) from None
            except (aiohttp.ClientError, psutil.Error, OSError) as error:
                operator.check()
                raise BenchmarkError(f"cannot observe the operator: {error!r}") from None


class _Trial:
    def __init__(
        self, operator: Subject, client: Client, session: aiohttp.ClientSession, layout: Layout
    ) -> None:
        if operator.health_url is None:
            raise BenchmarkError("--operator needs {port}, for the probes and the metrics")
        self._operator, self._client, self._session, self._layout = (
            operator,
            client,
            session,
            layout,
        )
        self._url = operator.health_url.removesuffix("/healthz")
        # Longer than the operator waits for more events, which is longer in a larger set.
        self._quiet_seconds = min(0.7 + layout.replicas * layout.size / 4000, 3)

    async def start(self) -> Obj:
        operator, began = self._operator, time.monotonic()
        operator.start()
        await self._until(self._is_ready)
        ready = {"ready_seconds": time.monotonic() - began, "ready_cpu": operator.cpu_seconds()}
        while True:
            idle_since, cpu = await self._idle()
            if await self._has_passed_every_key():
                break
        return ready | {
            "pass_seconds": idle_since - began,
            "pass_cpu": cpu,
            "writes_at_rest": await self._client.request("GET", WRITES_PATH),
        }

    async def lose_pods(self) -> Obj:
        pods = (i * self._layout.pods // LOST_PODS for i in range(LOST_PODS))
        losses = [await self._lose(self._layout.pod_name(pod)) for pod in pods]
        seconds, cpu = map(median, zip(*losses, strict=True))
        peak = self._operator.peak_mib()
        return {"lost_pod_seconds": seconds, "lost_pod_cpu": cpu, "peak_mib": peak}

    async def _lose(self, name: str) -> tuple[float, float]:
        """The seconds until it is replaced, and the CPU time until the operator is idle again."""
        began, before = time.monotonic(), self._operator.cpu_seconds()
        await self._client.delete(kinds.POD, NAMESPACE, name, uid="")
        await self._until(lambda: self._client.get(kinds.POD, NAMESPACE, name), 0.01)
        seconds = time.monotonic() - began
        _, cpu = await self._idle()
        return seconds, cpu - before

    async def _until(self, reached: Callable[[], Awaitable[object]], pause: float = 0.1) -> None:
        while not await reached():
            self._operator.check()
            await asyncio.sleep(pause)

    async def _idle(self) -> tuple[float, float]:
        """Returns since when the operator has been idle, and its CPU time."""
        since, cpu = time.monotonic(), self._operator.cpu_seconds()
        while time.monotonic() < since + self._quiet_seconds:
            await asyncio.sleep(0.1)
            self._operator.check()
            if (used := self._operator.cpu_seconds()) > cpu + _IDLE_CPU_SECONDS:
                since, cpu = time.monotonic(), used
        return since, self._operator.cpu_seconds()

    async def _is_ready(self) -> bool:
        with contextlib.suppress(aiohttp.ClientError):
            async with self._session.get(f"{self._url}/readyz") as reply:
                return reply.ok
        return False

    async def _has_passed_every_key(self) -> bool:
        """Asked only when it is idle, as a scrape costs CPU."""
        async with self._session.get(f"{self._url}/metrics") as reply:
            families = text_string_to_metric_families(await reply.text())
        found: Counter[tuple[str, str | None]] = Counter()
        for sample in (sample for family in families for sample in family.samples):
            name = sample.name.removeprefix("grove_backends_")
            found[name, sample.labels.get("kind")] += int(sample.value)
        if found["reconcile_errors_total", "set"] or found["reconcile_errors_total", "replica"]:
            raise BenchmarkError(f"a pass has failed:\n{self._operator.last_words()}")
        return (
            found["reconcile_seconds_count", "set"] >= self._layout.sets
            and found["reconcile_seconds_count", "replica"] >= self._layout.gangs
            and not found["queue_depth", None]
        )


@contextlib.asynccontextmanager
async def _replaying(recording: Path, layout: Layout) -> AsyncIterator[tuple[Path, Client]]:
    """Yields a kubeconfig for the server, and a client of it."""
    (port,) = free_ports()
    with contextlib.closing(ProcessGroup()) as processes:
        arguments = map(str, (recording, port, *layout))
        server = processes.start(
            "server", [sys.executable, "-m", "benchmarks.replay.server", *arguments]
        )
        kubeconfig = processes.directory / "kubeconfig"
        kubeconfig.write_text(json.dumps(_kubeconfig(f"http://127.0.0.1:{port}")))
        async with await Client.connect(kubeconfig) as client:
            while not await _answers(client):
                if server.poll() is not None:
                    raise BenchmarkError(f"the server has exited:\n{processes.tail('server')}")
            yield kubeconfig, client


async def _answers(client: Client) -> bool:
    try:
        await client.request("GET", WRITES_PATH)
    except ApiError:
        return False
    return True


def _kubeconfig(server: str) -> Obj:
    return {
        "current-context": "replay",
        "contexts": [{"name": "replay", "context": {"cluster": "replay", "user": "replay"}}],
        "clusters": [{"name": "replay", "cluster": {"server": server}}],
        "users": [{"name": "replay", "user": {}}],
    }
