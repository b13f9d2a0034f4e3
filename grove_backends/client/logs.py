"""The logs of all of a set's pods as one stream, through retries and replacements."""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass

from grove_backends.api import labels
from grove_backends.api.errors import InvalidError
from grove_backends.api.problems import Problem, plain, show, suggest
from grove_backends.api.types import Obj
from grove_backends.kube.client import ApiError, Client
from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from grove_backends.objects.meta import labels_of, status_of
from grove_backends.reports.snapshot import name_of, own_pods, polled

# Each is a connection to the API server, and from there to a node.
MOST_STREAMS = 500
_BUFFERED_LINES = 1000
_TRIES = 4
_STAMPED = re.compile(rb"(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[-+]\d\d:\d\d)) (.*)", re.DOTALL)


@dataclass(frozen=True)
class LogLine:
    """`text` is as the container wrote it. `str()` makes it safe for a terminal."""

    pod: str
    container: str
    text: str

    def __str__(self) -> str:
        shown = self.text.rstrip("\r").rpartition("\r")[2].expandtabs()
        return f"[{self.pod}] {plain(shown)}"


@dataclass(frozen=True)
class _Run:
    """One run of one container."""

    pod: str
    uid: str
    container: str
    restarts: int


class Logs:
    def __init__(
        self, client: Client, owner: Obj, clique: str | None, container: str | None, follow: bool
    ) -> None:
        self._client, self._owner, self._follow = client, owner, follow
        self._namespace: str = owner["metadata"]["namespace"]
        self._clique, self._container = clique, container
        self._lines: asyncio.Queue[LogLine | BaseException | None] = asyncio.Queue(_BUFFERED_LINES)
        self._readers: dict[_Run, asyncio.Task[None]] = {}
        self._last_look = False
        self._check_names()

    async def lines(self) -> AsyncGenerator[LogLine, None]:
        finder = asyncio.create_task(self._find())
        try:
            while (line := await self._lines.get()) is not None:
                if isinstance(line, BaseException):
                    raise line
                yield line
        finally:
            for task in (tasks := [finder, *self._readers.values()]):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _check_names(self) -> None:
        cliques = {c["name"]: c["spec"] for c in self._owner["spec"]["template"]["cliques"]}
        specs = (spec.get("podSpec", {}) for spec in cliques.values())
        lists = (spec.get(kind, ()) for spec in specs for kind in ("initContainers", "containers"))
        containers = {container.get("name", ""): None for found in lists for container in found}
        for what, name, known in (
            ("clique", self._clique, cliques),
            ("container", self._container, containers),
        ):
            if name is not None and name not in known:
                cause = f"the set has no {what} {show(name)}"
                raise InvalidError(Problem("", cause, suggest(name, known)))

    async def _find(self) -> None:
        try:
            async for is_last, pods in polled(self._look):
                self._last_look = is_last
                runs = [run for pod in pods for run in self._runs(pod)]
                done = [run for run, task in self._readers.items() if task.done()]
                for run in set(done) - set(runs):
                    del self._readers[run]
                if self._follow and len(runs) > MOST_STREAMS:
                    cause = f"that is {len(runs):,} logs, and {MOST_STREAMS} can be followed"
                    raise InvalidError(Problem("", cause, "name a clique, or pass follow=False"))
                for run in (run for run in runs if run not in self._readers):
                    self._readers[run] = reader = asyncio.create_task(self._read(run))
                    if not self._follow:
                        await reader
                if self._last_look:
                    break
            await asyncio.gather(*self._readers.values())
            await self._lines.put(None)
        except Exception as error:
            await self._lines.put(error)

    async def _look(self) -> tuple[bool, list[Obj]]:
        """The set first, so that the pods of one that has ended are all there."""
        live = await self._client.get(kinds.SET, self._namespace, name_of(self._owner))
        if not live or live["metadata"]["uid"] != self._owner["metadata"]["uid"]:
            return True, []
        ended = "completionTime" in status_of(live).get("job", {})
        pods = await own_pods(self._client, live)
        never_starts = not pods and find(live, "Stalled").get("status") == "True"
        return ended or never_starts or not self._follow, pods

    def _runs(self, pod: Obj) -> Iterator[_Run]:
        if self._clique and _template_of(pod) != self._clique:
            return
        status = status_of(pod)
        inits = status.get("initContainerStatuses", ()) if self._container else ()
        for found in (*inits, *status.get("containerStatuses", ())):
            has_run = found.get("state", {}).keys() - {"waiting"} or found.get("lastState")
            if has_run and self._container in (None, found["name"]):
                uid, restarts = pod["metadata"]["uid"], found.get("restartCount", 0)
                yield _Run(name_of(pod), uid, found["name"], restarts)

    async def _read(self, run: _Run) -> None:
        """A stream that breaks is opened again, and goes on after the last line's time."""
        path, last, failures = kinds.POD.path(self._namespace, run.pod, "log"), b"", 0
        while True:
            params = {
                "container": run.container,
                "follow": "true" if self._follow else None,
                "timestamps": "true",
                "sinceTime": last.decode(),
            }
            seen_until = last
            try:
                async with aclosing(self._client.lines(path, params)) as lines:
                    async for line in lines:
                        last, text = (
                            match.groups() if (match := _STAMPED.match(line)) else (last, line)
                        )
                        if last > seen_until or not seen_until:
                            failures = 0
                            decoded = text.decode(errors="replace")
                            await self._lines.put(LogLine(run.pod, run.container, decoded))
                if not (self._follow and await self._still_runs(run)):
                    return
            except ApiError as error:
                # The pod has gone, or its name has passed to one that has not started.
                if error.status in (400, 404):
                    return
                failures += 1
                if error.status in (401, 403):
                    await self._lines.put(error)
                    return
                # One lost node must not end the logs of a job that is retried without it.
                if failures >= _TRIES and self._last_look:
                    text = f"(the rest of this log cannot be read: {error.message})"
                    await self._lines.put(LogLine(run.pod, run.container, text))
                    return
            await asyncio.sleep(0.25 * 2 ** min(failures, _TRIES))

    async def _still_runs(self, run: _Run) -> bool:
        pod = await self._client.get(kinds.POD, self._namespace, run.pod)
        status = status_of(pod)
        found = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
        running = any(c["name"] == run.container and "running" in c.get("state", ()) for c in found)
        return bool(pod and running and run in self._runs(pod))


def _template_of(pod: Obj) -> str:
    tags = labels_of(pod)
    parent, index = (
        (labels.GROUP, labels.GROUP_REPLICA_INDEX)
        if labels.GROUP in tags
        else (labels.PART_OF, labels.REPLICA_INDEX)
    )
    return tags.get(labels.CLIQUE, "").removeprefix(f"{tags.get(parent)}-{tags.get(index)}-")
