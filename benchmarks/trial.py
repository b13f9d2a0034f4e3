"""One workload under one operator: its creation, and the waits that later rows need."""

import asyncio
import itertools
import time
from collections.abc import Callable

import aiohttp

from benchmarks.audit import breakdown
from benchmarks.shapes import NAMESPACE, pod_clique_set
from benchmarks.stage import WARM_UP, Stage
from benchmarks.subject import BenchmarkError, Subject, TimedOut
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.testing.cluster import is_ready

QUIET_SECONDS = 3.0
_IDLE_SHARE = 0.05
_SMALL_SETS_AT = (0.1, 0.3, 0.5, 0.7)


class Trial:
    def __init__(
        self, stage: Stage, subject: Subject, backend: str, quiet: float = QUIET_SECONDS
    ) -> None:
        self.stage, self.subject, self._backend, self._quiet = stage, subject, backend, quiet
        self._audit, self._client = stage.audit, stage.client
        self._victims: list[tuple[str, str]] = []
        self._probes: list[float] = []

    async def warm_up(self) -> None:
        """A set that becomes available shows that any operator has finished starting."""
        self.subject.start()
        await self.stage.warm()
        await self._apply_small("small")
        await self.rest(WARM_UP, quiet=1)

    async def create(self, manifests: list[Obj], pods: int, *, beside: bool) -> Obj:
        audit, subject = self._audit, self.subject
        audit.read()
        orders, writes, renewals = len(audit.orders), len(audit.writes), len(audit.renewals)
        cpu = subject.cpu_seconds()
        probing = asyncio.create_task(self._probe())
        try:
            small = self._small_sets(pods) if beside else asyncio.sleep(0, list[float]())
            small_seconds, _ = await asyncio.gather(small, self.stage.create(kinds.SET, manifests))
            await self.until(f"{pods} Ready pods", lambda: len(audit.reports) >= pods)
            cpu_at_ready = subject.cpu_seconds()
            await self.rest()
        finally:
            probing.cancel()
        started = min(order.received for order in audit.orders[orders:] if order.creates)
        ready, made = max(audit.reports), audit.writes[writes:]
        beats = [*audit.renewals[max(renewals - 1, 0) :], time.time()]
        figures = {
            "exist_seconds": sorted(audit.pods)[pods - 1] - started,
            "ready_seconds": ready - started,
            "rest_seconds": max(ready, *(write.answered for write in made)) - started,
            "writes_until_ready": sum(write.received <= ready for write in made),
            "writes": len(made),
            "writes_by_resource": breakdown(made),
            "cpu_until_ready": cpu_at_ready - cpu,
            "cpu_seconds": subject.cpu_seconds() - cpu,
            "peak_mib": subject.peak_mib(),
            "slowest_probe": max(self._probes, default=None),
            "longest_lease_gap": max((b - a for a, b in itertools.pairwise(beats)), default=None),
            "small_set_seconds": small_seconds,
            "slowest_small_set": max(small_seconds, default=None),
        }
        await self._verify(pods)
        return figures

    async def _small_sets(self, pods: int) -> list[float]:
        """The seconds that each took."""
        return [await self._small_set(share, pods) for share in _SMALL_SETS_AT]

    async def _small_set(self, share: float, pods: int) -> float:
        """Its namespace tells its pods apart: the audit log has no generated names."""
        audit = self._audit
        await self.until("the large set to grow", lambda: len(audit.pods) >= share * pods)
        before = len(audit.small_pods)
        await self._apply_small(f"small{share * 100:.0f}")
        await self.until("a small set's pods", lambda: len(audit.small_pods) >= before + 2)
        applied = next(order for order in reversed(audit.orders) if order.namespace == WARM_UP)
        return max(audit.small_pods) - applied.received

    async def _apply_small(self, name: str) -> None:
        manifest = pod_clique_set(name, self._backend)
        manifest["metadata"]["namespace"] = WARM_UP
        await self._client.create(kinds.SET, manifest)

    async def _probe(self) -> None:
        async with aiohttp.ClientSession() as session:
            while url := self.subject.health_url:
                started = time.monotonic()
                try:
                    async with session.get(url, raise_for_status=True):
                        self._probes.append(time.monotonic() - started)
                except (aiohttp.ClientError, TimeoutError):
                    self._probes.append(self.stage.patience)  # as bad as never answering
                await asyncio.sleep(0.5)

    async def until(self, what: str, reached: Callable[[], bool]) -> None:
        def watchful() -> bool:
            self.subject.check()
            self.subject.resident_mib()
            return reached()

        await self.stage.until(what, watchful)

    async def until_running(self, reports: int) -> None:
        await self.until("replacements to run", lambda: len(self._audit.reports) >= reports)

    async def rest(self, namespace: str = NAMESPACE, quiet: float | None = None) -> None:
        """Until every set says that it is available, and operator and kubelet have gone quiet."""
        writes, deadline = self._audit.writes, time.monotonic() + self.stage.patience

        def is_quiet() -> bool:
            last = [*(write.answered for write in writes[-1:]), *self._audit.reports[-1:]]
            return time.time() - max(last, default=0) > (quiet or self._quiet)

        while time.monotonic() < deadline:
            await self.until("the operator to stop writing", is_quiet)
            count = len(writes)
            sets = await self._client.list(kinds.SET, namespace)
            self._audit.read()
            if len(writes) == count and all(map(_is_available, sets)):
                return
            await asyncio.sleep(0.5)
        raise TimedOut(f"the sets never became available:\n{self.subject.last_words()}")

    async def idle(self) -> None:
        """Until a whole quiet period passes in which the operator hardly runs."""
        deadline = time.monotonic() + self.stage.patience
        while time.monotonic() < deadline:
            before = self.subject.cpu_seconds()
            await asyncio.sleep(self._quiet)
            self.subject.check()
            self._audit.read()
            if self.subject.cpu_seconds() - before < _IDLE_SHARE * self._quiet:
                return
        raise TimedOut("the operator never became idle")

    async def _verify(self, total: int) -> None:
        """The audit log was taken at its word while the clock ran."""
        ready = await self._list_victims()
        if not ready == len(self._victims) == total:
            raise BenchmarkError(f"{ready} of {len(self._victims)} pods are Ready, not {total}")

    async def _list_victims(self) -> int:
        """Returns how many are Ready."""
        ready, self._victims = 0, []
        async for page in self._client.pages(kinds.POD, NAMESPACE, {}):
            ready += sum(map(is_ready, page["items"]))
            self._victims += [(p["metadata"]["name"], p["metadata"]["uid"]) for p in page["items"]]
        return ready

    async def victims(self, count: int) -> list[tuple[str, str]]:
        """Names and UIDs of pods from first to last. None is taken twice while others are left."""
        if len(self._victims) < count:
            await self._list_victims()
        last = len(self._victims) - 1
        places = {round(last * i / max(count - 1, 1)) for i in range(count)}
        return [self._victims.pop(place) for place in sorted(places, reverse=True)]

    async def delete(self, victim: tuple[str, str], grace_seconds: int | None = None) -> None:
        name, uid = victim
        await self._client.delete(kinds.POD, NAMESPACE, name, uid=uid, grace_seconds=grace_seconds)


def _is_available(pcs: Obj) -> bool:
    return bool(pcs.get("status", {}).get("availableReplicas") == pcs["spec"]["replicas"])
