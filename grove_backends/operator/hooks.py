"""Calls the hooks of backends that act, and remembers what their services have said.

The services hold the truth. After a restart each gang is prepared once more, and `report_gangs`
finds those whose PodGang has gone meanwhile, so no finalizer is needed.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from grove_backends.api import labels
from grove_backends.api.rules import syntax
from grove_backends.backends.base import defines
from grove_backends.backends.core.registry import Registry
from grove_backends.backends.gang import place_of
from grove_backends.backends.hooks import GangState
from grove_backends.kube.client import ApiError, Client
from grove_backends.objects import kinds
from grove_backends.objects.clock import backoff
from grove_backends.objects.writes import Call
from grove_backends.operator import pacing
from grove_backends.operator.cache import Cache
from grove_backends.operator.hook_loop import HookFailed, HookLoop, checked_state, has_gang_names
from grove_backends.operator.keys import Key
from grove_backends.operator.metrics import Metrics
from grove_backends.plan.world import Prepared

log = logging.getLogger(__name__)

T = TypeVar("T")
# The backend, and a gang's namespace, PodGang and name.
_Id = tuple[str, str, str, str]
# After so many failed reports in a row, even the gangs that were ready are asked about again.
_DOUBTED_AT = 3
_NOT_ENDED = "status.phase!=Succeeded,status.phase!=Failed"


class Hooks:
    def __init__(
        self,
        client: Client,
        cache: Cache,
        registry: Registry,
        namespaces: Sequence[str],
        metrics: Metrics,
        notify: Callable[[Key, bool], None],
    ) -> None:
        self._client, self._cache, self._metrics, self._notify = client, cache, metrics, notify
        self._namespaces = namespaces
        self._loops = {b.name: HookLoop(b) for b in registry if defines(b, "prepare_gang")}
        self._slots = {n: asyncio.Semaphore(pacing.HOOK_CALLS_PER_BACKEND) for n in self._loops}
        # By PodGang. The inner maps are replaced and never changed, as plans read them in threads.
        self._known: dict[tuple[str, str], Mapping[tuple[str, str], Prepared]] = {}
        # One call at a time for each gang, with the pause after a failure.
        self._busy: set[_Id] = set()
        # By backend: the gangs that have had a call since its last report began.
        self._overtaken: dict[str, set[_Id]] = {name: set() for name in self._loops}

    def prepared(self, namespace: str, podgang: str) -> Mapping[tuple[str, str], Prepared]:
        """By backend and name. Any thread may ask."""
        return self._known.get((namespace, podgang), {})

    def start(self, tasks: asyncio.TaskGroup) -> None:
        """Only the leader acts."""
        self._tasks = tasks
        for loop in self._loops.values():
            tasks.create_task(self._follow(loop))

    def request(self, calls: Iterable[Call]) -> None:
        for call in calls:
            gang = call.argument
            if (id_ := (call.backend, gang.namespace, gang.podgang, gang.name)) not in self._busy:
                self._busy.add(id_)
                self._tasks.create_task(self._make(call, id_))

    async def _make(self, call: Call, id_: _Id) -> None:
        pause = 0.0
        try:
            async with self._slots[call.backend]:
                if await self._still_holds(call):
                    await self._act(call, id_)
                else:
                    pause = pacing.HOOK_RETRY_DELAY
        except HookFailed as error:
            # It may have taken effect all the same, so it is remembered for its release.
            known = self._get(id_) or Prepared(GangState(*id_[1:], ready=False))
            self._set(id_, known._replace(failures=known.failures + 1, failure=str(error)))
            pause = backoff(pacing.HOOK_RETRY_DELAY, known.failures)
        except ApiError as error:
            log.warning("cannot confirm a call to backend %s: %s", call.backend, error)
            pause = pacing.HOOK_RETRY_DELAY
        await asyncio.sleep(min(pause, pacing.MAX_HOOK_RETRY_DELAY))
        self._overtaken[call.backend].add(id_)
        self._busy.remove(id_)
        self._plan_again(id_)

    async def _still_holds(self, call: Call) -> bool:
        """The plan may rest on a stale cache, and a release may cost running pods their room."""
        namespace, podgang = call.argument.namespace, call.argument.podgang
        live = await self._client.get(kinds.GANG, namespace, podgang, metadata_only=True)
        if call.podgang != (live and (live["metadata"]["uid"], live["metadata"]["generation"])):
            return False
        if call.hook == "release_gang" and len(podgang) <= syntax.LABEL_LENGTH:
            epoch, cohort = place_of(call.argument.name)
            ours = f"{labels.PODGANG}={podgang},{labels.EPOCH}={epoch},{labels.COHORT}={cohort}"
            pods = await self._client.list(
                kinds.POD, namespace, label_selector=ours, field_selector=_NOT_ENDED
            )
            # The planner has judged those that are terminating, if it has a PodGang to plan.
            if any(not (live and "deletionTimestamp" in pod["metadata"]) for pod in pods):
                return False
        # What a deleted PodGang held is released even if its namespace's Lease has gone with it.
        ours_to_call = not live or self._client.may_write_to(kinds.GANG.path(namespace))
        return ours_to_call and self._client.may_write()

    async def _act(self, call: Call, id_: _Id) -> None:
        loop = self._loops[call.backend]
        if call.hook == "release_gang":
            await self._call(loop, call.hook, lambda _: None, call.argument)
            self._set(id_, None)
            return
        found = await self._call(loop, call.hook, checked_state, call.argument)
        self._set(id_, Prepared(GangState(*id_[1:], found.ready, found.message), call.argument))

    async def _call(self, loop: HookLoop, hook: str, check: Callable[[Any], T], *args: object) -> T:
        try:
            result = await loop.call(hook, check, *args)
        except HookFailed as error:
            log.warning("%s", error)
            self._metrics.hook_called(loop.backend.name, hook, error.outcome)
            raise
        self._metrics.hook_called(loop.backend.name, hook, "success")
        return result

    async def _follow(self, loop: HookLoop) -> None:
        backend, failures = loop.backend, 0
        while True:
            self._overtaken[backend.name].clear()
            if reports := defines(backend, "report_gangs"):
                try:
                    states = await self._call(loop, "report_gangs", _checked_states)
                except HookFailed:
                    failures += 1
                else:
                    failures = 0
                    self._take_report(backend.name, states)
            for id_, known in self._of(backend.name):
                if self._cache.gangs().get(*id_[1:3]) is None:
                    self.request([Call("release_gang", backend.name, known.state, None)])
                    continue
                unheard = not known.state.ready and (failures or not reports)
                if known.gang and id_ not in self._busy and (unheard or failures == _DOUBTED_AT):
                    # Only another prepare can tell, and the next plan then asks for one.
                    self._set(id_, known._replace(gang=None))
            await asyncio.sleep(backend.report_seconds)

    def _take_report(self, backend: str, states: Iterable[GangState]) -> None:
        watched = (s for s in states if s.namespace in self._namespaces or not self._namespaces)
        reported = {(backend, s.namespace, s.podgang, s.name): s for s in watched}
        before = dict(self._of(backend))
        for id_ in {*reported, *before} - self._busy - self._overtaken[backend]:
            known = before.get(id_)
            if state := reported.get(id_):
                self._set(id_, known._replace(state=state) if known else Prepared(state))
            elif known:
                # The service has lost it, so the next plan prepares it again.
                self._set(id_, known._replace(gang=None) if known.failures else None)

    def _of(self, backend: str) -> list[tuple[_Id, Prepared]]:
        return [
            ((backend, *podgang, name), known)
            for podgang, found in self._known.items()
            for (owner, name), known in found.items()
            if owner == backend
        ]

    def _get(self, id_: _Id) -> Prepared | None:
        backend, namespace, podgang, name = id_
        return self.prepared(namespace, podgang).get((backend, name))

    def _set(self, id_: _Id, known: Prepared | None) -> None:
        if known == self._get(id_):
            return
        backend, namespace, podgang, name = id_
        found = {**self.prepared(namespace, podgang), (backend, name): known}
        if kept := {place: entry for place, entry in found.items() if entry}:
            self._known[namespace, podgang] = kept
        else:
            del self._known[namespace, podgang]
        self._plan_again(id_)

    def _plan_again(self, id_: _Id) -> None:
        if (podgang := self._cache.gangs().get(*id_[1:3])) and podgang.key:
            self._notify(podgang.key, False)


def _checked_states(found: Iterable[object]) -> list[GangState]:
    """The service may hold other people's entries too, under names that no gang can have."""
    ours = (s for s in found if not isinstance(s, GangState) or has_gang_names(s))
    return [checked_state(state) for state in ours]
