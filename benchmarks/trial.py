"""One workload under one operator: its creation, and then what else its pods can be used for."""

import asyncio
import itertools
import statistics
import time
from collections.abc import Callable

import aiohttp

from benchmarks.audit import breakdown
from benchmarks.shapes import NAMESPACE, pod_clique_set, pod_spec
from benchmarks.stage import WARM_UP, Stage
from benchmarks.subject import BenchmarkError, Subject
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.testing.cluster import is_ready

_QUIET_SECONDS = 3.0
_IDLE_SHARE = 0.05
_SMALL_SETS_AT = (0.1, 0.3, 0.5, 0.7)
_REPLACEMENTS = 15
_LOST_DURING_RESTART = 5


class Trial:
    def __init__(self, stage: Stage, subject: Subject, backend: str) -> None:
        self._stage, self._subject, self._backend = stage, subject, backend
        self._audit, self._client = stage.audit, stage.client
        self._victims: list[tuple[str, str]] = []
        self._probes: list[float] = []

    async def warm_up(self) -> None:
        """A set that becomes available shows that any operator has finished starting."""
        self._subject.start()
        await self._stage.warm()
        await self._apply_small("small")
        await self._rest(WARM_UP, quiet=1)

    async def create(self, manifests: list[Obj], pods: int, *, beside: bool) -> Obj:
        audit, subject = self._audit, self._subject
        orders, writes, renewals = len(audit.orders), len(audit.writes), len(audit.renewals)
        cpu = subject.cpu_seconds()
        probing = asyncio.create_task(self._probe())
        try:
            small = self._small_sets(pods) if beside else asyncio.sleep(0, list[float]())
            small_seconds, _ = await asyncio.gather(small, self._stage.create(kinds.SET, manifests))
            await self._until(f"{pods} Ready pods", lambda: len(audit.reports) >= pods)
            cpu_at_ready = subject.cpu_seconds()
            await self._rest(NAMESPACE)
        finally:
            probing.cancel()
        started = min(order.received for order in audit.orders[orders:])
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

    async def replace(self) -> Obj:
        """From a delete reaching the API server until the new pod is stored."""
        audit, samples = self._audit, []
        for victim in self._spread(_REPLACEMENTS):
            orders, pods, reports = len(audit.orders), len(audit.pods), len(audit.reports)
            await self._delete(victim)
            await self._until_running(reports + 1)
            samples.append(audit.pods[pods] - audit.orders[orders].received)
            await asyncio.sleep(0.5)
        await self._rest(NAMESPACE)
        return {"replace_seconds": statistics.median(samples), "replace_samples": samples}

    async def roll(self, manifest: Obj, image: str, changed: int) -> Obj:
        """From an edit of the set until `changed` pods run the image, and its extras are gone."""
        audit, subject = self._audit, self._subject
        before = {p["metadata"]["name"]: p["metadata"]["uid"] for p in await self._pods()}
        orders, writes, created = len(audit.orders), len(audit.writes), len(audit.pods)
        cpu, deadline = subject.cpu_seconds(), time.monotonic() + self._stage.patience
        name = manifest["metadata"]["name"]
        await self._client.patch(kinds.SET, NAMESPACE, name, {"spec": manifest["spec"]})
        await self._until(f"{changed} new pods", lambda: len(audit.pods) >= created + changed)
        while True:
            await self._rest(NAMESPACE)
            pods = await self._pods()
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

    async def restart(self) -> Obj:
        """Twice: once with nothing to do, to count writes; once with pods to replace, for time."""
        audit, subject = self._audit, self._subject
        figures = await self._idle_restart()
        await asyncio.to_thread(subject.stop)
        pods, reports = len(audit.pods), len(audit.reports)
        lost = self._spread(_LOST_DURING_RESTART)
        for victim in lost:
            await self._delete(victim, grace_seconds=0)
        started = time.time()
        subject.start()
        await self._until_running(reports + len(lost))
        figures["restart_seconds"] = max(audit.pods[pods:]) - started
        await self._rest(NAMESPACE)
        return figures

    async def beside_foreign_pods(self, count: int) -> Obj:
        """What other people's pods add: to a running operator, and to one that starts."""
        alone = (await self._idle_restart())["restart_peak_mib"]
        before = self._subject.resident_mib()
        spec = pod_spec() | {"schedulerName": "nobody"}
        names = ({"name": f"foreign-{i}", "namespace": NAMESPACE} for i in range(count))
        await self._stage.create(kinds.POD, ({"metadata": name, "spec": spec} for name in names))
        await self._idle()
        running = self._subject.resident_mib() - before
        starting = (await self._idle_restart())["restart_peak_mib"] - alone
        return {
            "foreign_pods": count,
            "foreign_running_mib": running,
            "foreign_starting_mib": starting,
            "foreign_growth": max(running / before, starting / alone, 0),
        }

    async def _idle_restart(self) -> Obj:
        """Idleness may be a wait for a listing, so it must first replace a pod of another set."""
        await asyncio.to_thread(self._subject.stop)
        lost = (await self._client.list(kinds.POD, WARM_UP))[0]["metadata"]
        await self._client.delete(
            kinds.POD, WARM_UP, lost["name"], uid=lost["uid"], grace_seconds=0
        )
        self._audit.read()
        writes, before = self._audit.writes, len(self._audit.writes)
        self._subject.start()
        await self._until(
            "the operator to work again",
            lambda: any(write.creates and write.resource == "pods" for write in writes[before:]),
        )
        await self._idle()
        made = [write for write in writes[before:] if write.namespace != WARM_UP]
        return {
            "restart_writes": len(made),
            "restart_writes_by_resource": breakdown(made),
            "restart_cpu_seconds": self._subject.cpu_seconds(),
            "restart_peak_mib": self._subject.peak_mib(),
        }

    async def _pods(self) -> list[Obj]:
        return await self._client.list(kinds.POD, NAMESPACE)

    async def _small_sets(self, pods: int) -> list[float]:
        """The seconds that each took."""
        return [await self._small_set(share, pods) for share in _SMALL_SETS_AT]

    async def _small_set(self, share: float, pods: int) -> float:
        """Its namespace tells its pods apart: the audit log has no generated names."""
        audit = self._audit
        await self._until("the large set to grow", lambda: len(audit.pods) >= share * pods)
        before = len(audit.small_pods)
        await self._apply_small(f"small{share * 100:.0f}")
        await self._until("a small set's pods", lambda: len(audit.small_pods) >= before + 2)
        applied = next(order for order in reversed(audit.orders) if order.namespace == WARM_UP)
        return max(audit.small_pods) - applied.received

    async def _apply_small(self, name: str) -> None:
        manifest = pod_clique_set(name, self._backend)
        manifest["metadata"]["namespace"] = WARM_UP
        await self._client.create(kinds.SET, manifest)

    async def _probe(self) -> None:
        async with aiohttp.ClientSession() as session:
            while url := self._subject.health_url:
                started = time.monotonic()
                try:
                    async with session.get(url, raise_for_status=True):
                        self._probes.append(time.monotonic() - started)
                except (aiohttp.ClientError, TimeoutError):
                    self._probes.append(self._stage.patience)  # as bad as never answering
                await asyncio.sleep(0.5)

    async def _until(self, what: str, reached: Callable[[], bool]) -> None:
        def watchful() -> bool:
            self._subject.check()
            self._subject.resident_mib()
            return reached()

        await self._stage.until(what, watchful)

    async def _until_running(self, reports: int) -> None:
        await self._until("replacements to run", lambda: len(self._audit.reports) >= reports)

    async def _rest(self, namespace: str, quiet: float = _QUIET_SECONDS) -> None:
        """Until every set says that it is available, and the operator has stopped writing."""
        writes, deadline = self._audit.writes, time.monotonic() + self._stage.patience
        while time.monotonic() < deadline:
            await self._until(
                "the operator to stop writing",
                lambda: not writes or time.time() - writes[-1].answered > quiet,
            )
            count = len(writes)
            sets = await self._client.list(kinds.SET, namespace)
            self._audit.read()
            if len(writes) == count and all(map(_is_available, sets)):
                return
            await asyncio.sleep(0.5)
        raise BenchmarkError(f"the sets never became available:\n{self._subject.last_words()}")

    async def _idle(self) -> None:
        """Until a whole quiet period passes in which the operator hardly runs."""
        deadline = time.monotonic() + self._stage.patience
        while time.monotonic() < deadline:
            before = self._subject.cpu_seconds()
            await asyncio.sleep(_QUIET_SECONDS)
            self._subject.check()
            self._audit.read()
            if self._subject.cpu_seconds() - before < _IDLE_SHARE * _QUIET_SECONDS:
                return
        raise BenchmarkError("the operator never became idle")

    async def _verify(self, total: int) -> None:
        """The audit log was taken at its word while the clock ran."""
        ready = 0
        async for page in self._client.pages(kinds.POD, NAMESPACE, {}):
            ready += sum(map(is_ready, page["items"]))
            self._victims += [(p["metadata"]["name"], p["metadata"]["uid"]) for p in page["items"]]
        if not ready == len(self._victims) == total:
            raise BenchmarkError(f"{ready} of {len(self._victims)} pods are Ready, not {total}")

    def _spread(self, count: int) -> list[tuple[str, str]]:
        """Pods from first to last, none of which is taken twice."""
        last = len(self._victims) - 1
        places = {round(last * i / (count - 1)) for i in range(count)}
        return [self._victims.pop(place) for place in sorted(places, reverse=True)]

    async def _delete(self, victim: tuple[str, str], grace_seconds: int | None = None) -> None:
        name, uid = victim
        await self._client.delete(kinds.POD, NAMESPACE, name, uid=uid, grace_seconds=grace_seconds)


def _is_available(pcs: Obj) -> bool:
    return bool(pcs.get("status", {}).get("availableReplicas") == pcs["spec"]["replicas"])
