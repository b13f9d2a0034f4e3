"""Runs the controllers: the cache feeds the work queue, and workers make a pass for each key."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from weakref import WeakValueDictionary

from grove_backends.api.types import Obj
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.core.registry import Registry
from grove_backends.kube.client import ApiError, Client, WriteFenced
from grove_backends.kube.queue import WorkQueue
from grove_backends.objects.conditions import find
from grove_backends.objects.meta import status_of
from grove_backends.objects.writes import Event
from grove_backends.operator import pacing
from grove_backends.operator.cache import Cache
from grove_backends.operator.controllers.base import Context, Controller
from grove_backends.operator.controllers.bindings import BindingController
from grove_backends.operator.controllers.podgangs import PodGangController
from grove_backends.operator.controllers.replicas import ReplicaController
from grove_backends.operator.controllers.sets import SetController
from grove_backends.operator.controllers.tracker import SetTracker
from grove_backends.operator.events import announce
from grove_backends.operator.executor import Executor
from grove_backends.operator.history import History
from grove_backends.operator.hooks import Hooks
from grove_backends.operator.keys import Key, lane, own_key
from grove_backends.operator.metrics import Metrics
from grove_backends.operator.namespace_leases import NamespaceLeases
from grove_backends.operator.packed import Packed
from grove_backends.operator.threads import NO_PLUGINS, NeedsPlugins, Plugins, calling, check_call
from grove_backends.plan.cliqueset.stored import last_accepted
from grove_backends.plan.gang.status import PROMISE_BROKEN, broken_promises
from grove_backends.plan.settings import Settings
from grove_backends.plan.world import World

log = logging.getLogger(__name__)


class Manager:
    def __init__(
        self,
        client: Client,
        registry: Registry,
        settings: Settings,
        *,
        namespaces: Sequence[str] = (),
        workers: int = 16,
        metrics: Metrics,
    ) -> None:
        self.synced = asyncio.Event()
        self._client, self._workers, self._metrics = client, workers, metrics
        registry.before_call = check_call
        # Keys that call a plug-in have other workers, so that a slow one delays no other key.
        self._plugins: dict[Key, Plugins] = {}
        self._queue: WorkQueue[Key] = WorkQueue(lane, workers=workers, pool=self._plugins.get)
        self._cache = Cache(
            client, registry, tuple(namespaces), self._notify, self._facts_changed, self._gang_gone
        )
        nodes = self._cache.nodes
        self._hooks = hooks = Hooks(
            client, self._cache, registry, namespaces, metrics, self._notify
        )
        world = World(registry, Cluster(), settings, nodes.labels, nodes.domains, hooks.prepared)
        self._context = context = Context(client, self._cache, self._queue, world)
        self._tracker = SetTracker(context)
        self._controllers: dict[str, Controller] = {
            "set": SetController(context, self._tracker),
            "replica": ReplicaController(context, self._tracker),
            "podgang": PodGangController(context),
            "binding": BindingController(context),
        }
        self._small_jobs = pacing.SmallJobs()
        self._naps = pacing.Naps(self._small_jobs)
        self._traffic: WeakValueDictionary[str, pacing.Traffic] = WeakValueDictionary()
        self._history = History()
        self._reconciling = False
        self._namespaces = namespaces
        self._leases: NamespaceLeases | None = None
        # By namespace, the keys of tracked sets whose pass was skipped for want of its Lease.
        self._skipped: dict[str, set[Key]] = {}

    async def watch(self) -> None:
        await self._cache.run(self.synced)

    async def reconcile(self, leases: NamespaceLeases | None = None) -> None:
        """With `leases`, it works only in the namespaces that they admit."""
        self._reconciling, self._leases = True, leases
        for key in (lacking := self._cache.lacking_pods()):
            self._tracker.enqueue_now(key)
        self._enqueue_everything()
        try:
            async with asyncio.TaskGroup() as tasks:
                if leases:
                    leases.start(tasks, urgent=[key.namespace for key in lacking])
                self._hooks.start(tasks)
                while True:
                    tasks.create_task(self._work(await self._queue.get()))
        finally:
            self._reconciling = False

    def namespaces_in_use(self) -> Collection[str]:
        """Those that are watched by name, or else those that have a set or a PodGang."""
        if self._namespaces:
            return self._namespaces
        gangs = (gang.key for gang in self._cache.gangs().values() if gang.key)
        return {key.namespace for keys in (self._cache.set_keys(), gangs) for key in keys}

    def resume(self, namespace: str) -> None:
        for key in self._skipped.pop(namespace, ()):
            self._tracker.enqueue_now(key)
        self._enqueue_everything(namespace)

    @property
    def contested(self) -> Collection[str]:
        return self._leases.contested() if self._leases else ()

    @property
    def healthy(self) -> bool:
        return self._cache.healthy

    @property
    def watches_alive(self) -> bool:
        return self._cache.healthy and self._cache.optional_watches_alive

    @property
    def cluster(self) -> Cluster:
        return self._cache.facts.cluster

    @property
    def queue_depth(self) -> int:
        return len(self._queue)

    def bindings(self) -> list[Obj]:
        return list(self._cache.bindings.values())

    def accepted_manifest(self, namespace: str, name: str) -> Obj | None:
        """Any thread may ask, as for `bindings` and `gang_counts`."""
        key = Key("set", namespace, name)
        if (owner := self._cache.owner(key)) is None:
            return None
        accepted = last_accepted(owner, (packed.open() for packed in self._cache.revisions(key)))
        return accepted.manifest if accepted else None

    def gang_counts(self) -> Mapping[tuple[str, str], int]:
        statuses = (status_of(gang.open()) for gang in self._own_gangs())
        return Counter(
            (s["backend"], s["phase"]) for s in statuses if {"backend", "phase"} <= s.keys()
        )

    def broken_promises(self) -> Mapping[tuple[str, str], int]:
        """How many gangs, by backend and promise."""
        word, counts = PROMISE_BROKEN.encode(), Counter[tuple[str, str]]()
        for gang in (p.open() for p in self._own_gangs() if word in p.text):
            if (found := find(gang, "FullyEnforced")).get("reason") == PROMISE_BROKEN:
                backend = status_of(gang).get("backend", "")
                counts.update((backend, promise) for promise in broken_promises(found["message"]))
        return counts

    def _own_gangs(self) -> list[Packed]:
        """The operator that holds a contested namespace counts its gangs."""
        gangs, contested = list(self._cache.gangs().values()), self.contested
        return [gang for gang in gangs if not (gang.key and gang.key.namespace in contested)]

    def _notify(self, key: Key, urgent: bool) -> None:
        if not self._reconciling:
            return  # a standby's queue would only grow
        if urgent:
            self._tracker.enqueue_now(key)
            return
        self._tracker.enqueue_debounced(key)
        self._naps.after_progress(self._cache.censuses.unsettled(key))

    def _facts_changed(self, cluster: Cluster) -> None:
        before = self._context.world
        self._context.world = replace(before, cluster=cluster)
        if self._reconciling:
            self._enqueue_everything()

    def _gang_gone(self, place: tuple[str, str]) -> None:
        self._context.world.translations.forget(place)

    def _enqueue_everything(self, namespace: str | None = None) -> None:
        """At low priority, because most keys will need no write."""
        for key in self._cache.set_keys():
            if namespace in (None, key.namespace):
                self._queue.add(key, low=True)
                self._tracker.enqueue_replicas(key, low=True)
        for gang in self._cache.gangs().values():
            if gang.key and gang.key.kind == "podgang" and namespace in (None, gang.key.namespace):
                self._queue.add(gang.key, low=True)
        for binding in () if namespace else self._cache.bindings.values():
            self._queue.add(own_key("binding", binding))

    async def _work(self, key: Key) -> None:
        started = time.monotonic()
        try:
            if not await self._admit(key):
                return
            with calling(self._plugins.pop(key, NO_PLUGINS)) as called:
                succeeded = await self._reconcile(key)
            if called:
                self._plugins[key] = frozenset(called)
        except NeedsPlugins as needed:
            self._plugins[key] = needed.plugins
            self._queue.add(key)
            return
        finally:
            self._queue.done(key)
        self._metrics.reconciled(key.kind, time.monotonic() - started, not succeeded)
        if succeeded:
            self._queue.succeeded(key)
        else:
            self._queue.retry(key)

    async def _admit(self, key: Key) -> bool:
        leases, namespace = self._leases, key.namespace
        if leases is None or not namespace:
            return True
        if not leases.may_write(namespace) and self._is_gone(key):
            (skipped := self._skipped.get(namespace, set())).discard(key)
            if not skipped:
                self._skipped.pop(namespace, None)
            return True  # Its pass frees what is remembered of it.
        if await leases.admit(namespace):
            return True
        if self._tracker.get(key):
            self._skipped.setdefault(namespace, set()).add(key)
        return False

    def _is_gone(self, key: Key) -> bool:
        if key.kind == "podgang":
            return self._cache.gangs().get(key.namespace, key.name) is None
        return self._cache.owner(key) is None

    async def _reconcile(self, key: Key) -> bool:
        async def tell(event: Event) -> None:
            if owner := self._cache.owner(key):
                await announce(self._client, self._metrics, owner, event)

        many = self._queue.backlog(key) > self._workers
        if (traffic := self._traffic.get(key.namespace)) is None:
            traffic = pacing.Traffic(self._client.max_in_flight, self._small_jobs, self._naps)
            self._traffic[key.namespace] = traffic
        executor = Executor(
            self._client, self._cache, key, self._history, tell, traffic, one_of_many=many
        )
        try:
            plan = await self._controllers[key.kind].reconcile(key, executor)
        except WriteFenced:
            return False
        except ApiError as error:
            log.warning("cannot reconcile %s %s/%s: %s", *key[:3], error)
            return False
        except Exception:
            log.exception("failed to reconcile %s %s/%s", *key[:3])
            return False
        if plan is None:
            return True
        self._hooks.request(plan.calls)
        if plan.wake_at is not None:
            delay = plan.wake_at - self._context.now()
            self._queue.add(key, delay=max(delay, pacing.MIN_REQUEUE_DELAY))
        if executor.unfinished:
            self._queue.add(key, delay=pacing.UNFINISHED_PASS_DELAY)
        return not executor.failed
