"""`grove-backends demo`: a tour on a sandbox of its own, which ends by itself."""

import asyncio
import signal
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import aclosing

import typer
from rich.console import Console, Group
from rich.text import Text

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.cli.errors import Failure
from grove_backends.cli.progress import bar
from grove_backends.cli.screen import count, line, open_console, updating
from grove_backends.cli.tree import draw
from grove_backends.client.switching import set_label
from grove_backends.kube.client import ApiError
from grove_backends.objects import kinds
from grove_backends.objects.meta import labels_of, status_of
from grove_backends.reports.explanation import explain
from grove_backends.reports.snapshot import SetSnapshot, children, observe
from grove_backends.sandbox import START_AFTER, Options, Sandbox, SandboxError
from grove_backends.testing.cluster import is_ready
from grove_backends.testing.operator import Operator

_BACKENDS = ("default", "kai", "volcano", "koordinator")
_SOURCE, _TARGET = "kai", "volcano"
_MOVED = ("without-surge", "with-surge")
_NAMESPACE = "default"
_REPLICAS, _PODS_A_REPLICA = 3, 5
_PATIENCE_SECONDS = 180


def command() -> None:
    """Run one workload on four backends in a local cluster, then move it while it serves."""
    console = open_console()
    try:
        asyncio.run(_run(console))
    except (SandboxError, ApiError) as error:
        raise Failure(str(error)) from error
    except asyncio.CancelledError:
        console.print("\nStopped. The cluster and its files are gone.")
        raise typer.Exit(130) from None
    console.print("\nThe cluster and its files are gone. For one to keep: grove-backends sandbox")


async def _run(console: Console) -> None:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    console.print(line(("1. A local cluster", "bold"), " (the first run downloads Kubernetes)"))
    async with Sandbox(Options(nodes=10, workload_api="1.37")) as sandbox:
        with Operator(sandbox.operator_kubeconfig) as operator:
            tour = _Tour(sandbox, operator, console)
            tour.introduce()
            await tour.start_everywhere()
            await tour.show_objects()
            await tour.explain_a_wait()
            await tour.switch()


class _Tour:
    def __init__(self, sandbox: Sandbox, operator: Operator, console: Console) -> None:
        self.sandbox, self.client, self.operator = sandbox, sandbox.client, operator
        self.console, self.say = console, console.print

    def introduce(self) -> None:
        nodes, gpus = self.sandbox.options.nodes, self.sandbox.options.gpus
        self.say(
            f"Real:      etcd, the Kubernetes control plane, the operator.\n"
            f"Simulated: {nodes} nodes with {gpus} GPUs each. No container runs.\n"
            "Stand-ins: the CRDs of KAI, Volcano, Koordinator and the Workload API.\n"
            "           kube-scheduler answers to their names and places pods one by one,\n"
            "           so this shows what each is asked, not that it schedules gangs."
        )

    async def start_everywhere(self) -> None:
        self._heading(
            "2. One workload on four backends", f"only the label {labels.BACKEND} differs"
        )
        self.say(f"{_REPLICAS} replicas, each a router and two instances of a leader and a worker.")
        for backend in _BACKENDS:
            await self.client.create(kinds.SET, _workload(f"llm-{backend}", backend))
        with updating(self.console) as show:

            def all_ready(sets: list[SetSnapshot]) -> bool:
                ready = [sum(s.pods(gang, "readyReplicas") for gang in s.gangs) for s in sets]
                done = min(ready) == _REPLICAS * _PODS_A_REPLICA
                done &= all(s.status.get("availableReplicas") == _REPLICAS for s in sets)
                if done or self.console.is_interactive:
                    show(Group(*map(_readiness, _BACKENDS, ready)))
                return done

            await self._until([f"llm-{backend}" for backend in _BACKENDS], all_ready)

    async def show_objects(self) -> None:
        self._heading("3. What was created", "the same PodGangs, in each scheduler's own terms")
        for backend in _BACKENDS:
            snapshot = await observe(self.client, _NAMESPACE, f"llm-{backend}")
            pods = await children(self.client, kinds.POD, snapshot.manifest)
            schedulers = ", ".join(sorted({pod["spec"]["schedulerName"] for pod in pods}))
            gangs = count(len(snapshot.gangs), "PodGang")
            made = f"{gangs}, {count(len(pods), 'pod')} for {schedulers}"
            self.say(line((f"{backend:<12}", "cyan"), made))
            counts = Counter(
                (obj["kind"], obj["apiVersion"])
                for gang in snapshot.gangs
                for obj in status_of(gang).get("schedulerObjects", ())
            )
            for (kind, api), number in counts.items():
                self.say(line(f"{'':<12}{count(number, kind)} in {api}"))

    async def explain_a_wait(self) -> None:
        self._heading("4. Why is it pending?", "grove-backends explain too-big")
        too_big = _workload("too-big", _TARGET, replicas=1, gpus=2 * self.sandbox.options.gpus)
        await self.client.create(kinds.SET, too_big)

        def diagnosed(sets: list[SetSnapshot]) -> bool:
            (snapshot,) = sets
            parts = (snapshot.manifest, *snapshot.gangs, *snapshot.cliques.values())
            reasons = {status_of(part).get("waiting", {}).get("reason") for part in parts}
            return reasons == {"NoRoom", "HeldBack"}

        (snapshot,) = await self._until(["too-big"], diagnosed)
        self.say(draw(await explain(self.client, snapshot)))

    async def switch(self) -> None:
        self._heading("5. A live switch with no gap", f"grove-backends switch NAME {_TARGET}")
        self.say(
            f"Two sets of one replica move from {_SOURCE} to {_TARGET}. Only one of them has\n"
            "updateStrategy: {maxSurge: 1, maxUnavailable: 0}. Every change of a pod is watched."
        )
        plain, surge = (_workload(name, _SOURCE, replicas=1, instances=1) for name in _MOVED)
        surge["spec"]["updateStrategy"] = {"maxSurge": 1, "maxUnavailable": 0}
        for manifest in (plain, surge):
            await self.client.create(kinds.SET, manifest)
        sets = await self._until(
            _MOVED, lambda sets: all(s.status.get("availableReplicas") for s in sets)
        )
        for snapshot in sets:
            self.say(line((snapshot.name, "cyan")))
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    uptime = await self._move(snapshot)
            except TimeoutError:
                raise self._unsettled([snapshot.name]) from None
            self.say(line("  ", (uptime.verdict(), "bold red" if uptime.gaps else "bold green")))

    async def _move(self, snapshot: SetSnapshot) -> "Uptime":
        """Watches from before the label until the set's own pods, and no others, serve again."""
        ours = {"labelSelector": f"{labels.PART_OF}={snapshot.name}"}
        (page,) = [page async for page in self.client.pages(kinds.POD, _NAMESPACE, ours)]
        uptime, started = Uptime(page["items"]), time.monotonic()
        names, shown = set(uptime.pods), uptime.serving()
        self._say_who_serves(0, shown)
        await set_label(self.client, snapshot, _TARGET)
        since = int(page["metadata"]["resourceVersion"])
        watch = self.client.watch(
            kinds.POD, _NAMESPACE, ours, since=since, seconds=_PATIENCE_SECONDS
        )
        async with aclosing(watch):
            async for batch in watch:
                for event in batch:
                    uptime.see(event, now := time.monotonic() - started)
                    if shown != (shown := uptime.serving()):
                        self._say_who_serves(now, shown)
                    if shown == [("0", _TARGET)] and uptime.pods.keys() == names:
                        return uptime
        raise self._unsettled([snapshot.name])

    def _say_who_serves(self, seconds: float, serving: list[tuple[str, str]]) -> None:
        who = ", ".join(f"replica {index} on {backend}" for index, backend in serving)
        self.say(line((f"  {seconds:4.1f} s  ", "dim"), f"Ready: {who or 'nothing'}"))

    def _heading(self, title: str, note: str) -> None:
        self.say()
        self.say(line((title, "bold"), f" ({note})"))

    async def _until(
        self, names: Sequence[str], holds: Callable[[list[SetSnapshot]], bool]
    ) -> list[SetSnapshot]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not holds(sets := [await observe(self.client, _NAMESPACE, name) for name in names]):
            self.sandbox.check()
            if not self.operator.running or time.monotonic() > deadline:
                raise self._unsettled(names)
            await asyncio.sleep(0.2)
        return sets

    def _unsettled(self, names: Sequence[str]) -> SandboxError:
        log = self.operator.log()[-2000:].strip()
        return SandboxError(f"{', '.join(names)} did not settle; the operator logged:\n{log}")


class Uptime:
    """Whether a set had a whole replica Ready, after each event of a watch on its pods."""

    def __init__(self, pods: Sequence[Obj]) -> None:
        """`pods` are those of one whole replica."""
        self.pods = {pod["metadata"]["name"]: pod for pod in pods}
        self._size = len(pods)
        self.changes = self.gaps = 0
        self._down_seconds = self._last = 0.0

    def serving(self) -> list[tuple[str, str]]:
        """The index and backend of each replica whose pods are all Ready, and not deleted."""
        ready = Counter(
            (labels_of(pod)[labels.REPLICA_INDEX], labels_of(pod)[labels.BACKEND])
            for pod in self.pods.values()
            if is_ready(pod)
        )
        return sorted(replica for replica, pods in ready.items() if pods == self._size)

    def see(self, event: Obj, seconds: float) -> None:
        if event["type"] not in ("ADDED", "MODIFIED", "DELETED"):
            return
        served, name = self.serving(), event["object"]["metadata"]["name"]
        self.pods[name] = event["object"]
        if event["type"] == "DELETED":
            del self.pods[name]
        self.changes += 1
        if not served:
            self._down_seconds += seconds - self._last
        elif not self.serving():
            self.gaps += 1
        self._last = seconds

    def verdict(self) -> str:
        if self.gaps:
            return f"Down for {self._down_seconds:.1f} s."
        return f"No gap: a whole replica was Ready after each of {self.changes} changes of a pod."


def _readiness(backend: str, ready: int) -> Text:
    total = _REPLICAS * _PODS_A_REPLICA
    return line((f"{backend:<12}", "cyan"), *bar(ready, total), f" {ready}/{total} pods ready")


def _workload(
    name: str, backend: str, *, replicas: int = _REPLICAS, instances: int = 2, gpus: int = 1
) -> Obj:
    def clique(role: str) -> Obj:
        resources = {"requests": {"cpu": "1"}, "limits": {"nvidia.com/gpu": gpus}}
        container = {"name": role, "image": "busybox:1.37", "resources": resources}
        spec = {"replicas": 1, "podSpec": {"containers": [container]}}
        return {"name": role, "annotations": {START_AFTER: "1"}, "spec": spec}

    model = {
        "name": "model",
        "cliqueNames": ["leader", "worker"],
        "replicas": instances,
        "minAvailable": 1,
    }
    template = {
        "cliques": [clique(role) for role in ("router", "leader", "worker")],
        "podCliqueScalingGroups": [model],
    }
    return {
        "apiVersion": kinds.SET.api_version(),
        "kind": kinds.SET.kind,
        "metadata": {"name": name, "namespace": _NAMESPACE, "labels": {labels.BACKEND: backend}},
        "spec": {"replicas": replicas, "template": template},
    }
