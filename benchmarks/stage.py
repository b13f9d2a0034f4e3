"""A fresh sandbox for one measurement."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from benchmarks.audit import Audit
from benchmarks.shapes import NAMESPACE
from benchmarks.subject import TimedOut
from grove_backends.api.types import Obj
from grove_backends.kube.client import Client
from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from grove_backends.objects.kinds import Kind
from grove_backends.operator.config import Config
from grove_backends.sandbox import Options, Sandbox

T = TypeVar("T")

WARM_UP = "warm-up"
NODES = 100
CONCURRENCY = Config().max_in_flight
# For this long after a CRD is established, the API server holds each create back for 2 s.
_NEW_CRD_SECONDS = 5.0


@dataclass
class Stage:
    sandbox: Sandbox
    audit: Audit
    warm_at: float
    patience: float

    @property
    def client(self) -> Client:
        return self.sandbox.client

    async def warm(self) -> None:
        await asyncio.sleep(self.warm_at - time.monotonic())

    async def until(self, what: str, reached: Callable[[], bool]) -> None:
        deadline = time.monotonic() + self.patience
        while True:
            self.audit.read()
            if reached():
                return
            self.sandbox.check()
            if time.monotonic() > deadline:
                raise TimedOut(f"waited {self.patience:g} s for {what}; see --patience")
            await asyncio.sleep(0.05)

    async def create(self, kind: Kind, objects: Iterable[Obj]) -> None:
        await each(objects, lambda obj: self.client.create(kind, obj))

    async def add_namespace(self, name: str) -> None:
        def account() -> Awaitable[object]:
            return self.client.get(kinds.SERVICE_ACCOUNT, name, "default")

        await self.client.create(kinds.NAMESPACE, {"metadata": {"name": name}})
        await self.sandbox.add_local_queue(name)
        await self.sandbox.control_plane.wait_until(f"the service account of {name}", account)


@asynccontextmanager
async def fresh_stage(pods: int, crds: Sequence[Path], patience: float) -> AsyncIterator[Stage]:
    with tempfile.TemporaryDirectory(prefix="grove-bench-") as folder:
        log = Path(folder, "audit.log")
        capacity = {"pods": str(max(250, 2 * pods // NODES))}
        options = Options(nodes=NODES, gpus=0, capacity=capacity, crds=crds, audit_log=log)
        async with Sandbox(options) as sandbox:
            stage = Stage(sandbox, Audit(log), await _warm_at(sandbox.client), patience)
            await asyncio.gather(*map(stage.add_namespace, (NAMESPACE, WARM_UP)))
            yield stage


async def each(
    items: Iterable[T], do: Callable[[T], Awaitable[object]], at_once: int = CONCURRENCY
) -> None:
    waiting = list(items)
    remaining = iter(waiting)

    async def work() -> None:
        for item in remaining:
            await do(item)

    await asyncio.gather(*(work() for _ in range(min(at_once, len(waiting)))))


async def _warm_at(client: Client) -> float:
    """The moment, on the monotonic clock, from which no CRD is new."""
    stamps = (
        find(crd, "Established")["lastTransitionTime"] for crd in await client.list(kinds.CRD)
    )
    # The stamps are cut to whole seconds.
    established = datetime.fromisoformat(max(stamps)).timestamp() + 1
    return time.monotonic() + established + _NEW_CRD_SECONDS - time.time()
