"""What the passes over a set and its replicas share, and when each of them is queued."""

import asyncio
import time
from dataclasses import dataclass, field

from grove_backends.api.podcliqueset import ExtraReplica
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.meta import is_deleted
from grove_backends.objects.writes import Plan
from grove_backends.operator import pacing
from grove_backends.operator.controllers import costs
from grove_backends.operator.controllers.base import Context
from grove_backends.operator.controllers.idle import IdleSets
from grove_backends.operator.executor import Executor, Planner
from grove_backends.operator.keys import Key
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.set import SetMemory


@dataclass(slots=True)
class TrackedSet:
    """Kept in memory only. A restart loses nothing that the cluster cannot tell again."""

    memory: SetMemory
    claim_templates: dict[tuple[str, str], Obj] = field(default_factory=dict)
    # The last value seen of the annotation that asks for a reconcile.
    trigger: str | None = None
    # Whether it was a job that had ended, at the set's last pass.
    ended: bool = False
    # What its scaling groups asked for at the set's last pass.
    group_replicas: dict[str, int] = field(default_factory=dict)
    # The extra replicas that its status listed then.
    extras: dict[int, ExtraReplica] = field(default_factory=dict)
    # Since when each key's status writes have been deferred.
    deferred_since: dict[Key, float] = field(default_factory=dict)
    # Replicas to queue after the set's pass, such as those that wait for it to accept an edit.
    waiting_replicas: set[int] = field(default_factory=set)
    read: pacing.SharedRead = field(default_factory=pacing.SharedRead)
    # Replicas that have become dirty since their newest plan began.
    overtaken: set[int] = field(default_factory=set)
    # Held while the set is planned, so that no replica changes `memory` under a thread.
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class SetTracker:
    def __init__(self, context: Context) -> None:
        self._cache, self._queue = context.cache, context.queue
        self._sets: dict[Key, TrackedSet] = {}
        self._idle = IdleSets(self._fold)

    def get(self, key: Key) -> TrackedSet | None:
        return self._sets.get(key.set)

    def track(self, key: Key) -> tuple[Obj, TrackedSet] | None:
        """The key's set and its state. A deleted set is forgotten, and a new UID starts afresh."""
        owner = self._cache.owner(key)
        if owner is None or is_deleted(owner):
            self._sets.pop(key.set, None)
            return None
        tracked, uid = self.get(key), owner["metadata"]["uid"]
        if tracked is None or tracked.memory.uid != uid:
            tracked = self._sets[key.set] = TrackedSet(SetMemory(uid))
        return owner, tracked

    def enqueue_replicas(self, key: Key, *, low: bool = False) -> None:
        """Queues every replica that the set has or should have."""
        running = self._running(key)
        for index in range(running.replicas if running else 0):
            self._queue.add(key.of_replica(index), low=low)
        for index in tracked.extras if (tracked := self.get(key)) else ():
            self._queue.add(key.of_replica(index), low=low)
        for gang in self._cache.children(kinds.GANG, key):
            if gang.key:
                self._queue.add(gang.key, low=low)

    def enqueue_now(self, key: Key) -> None:
        """For an edit, a deletion, or a pod that is no longer Ready."""
        running = self._running(key)
        if key.kind == "replica" and running is None:
            self._queue.add(key.set)  # A replica needs the spec that the set's pass accepts.
        elif key.kind == "replica":
            self._sets[key.set].memory.dirty.add(key.replica)
            self._sets[key.set].overtaken.add(key.replica)
        self._queue.add(key)
        if running:
            self._queue.advance(key)  # Running sets go ahead of those that have yet to start.

    def enqueue_debounced(self, key: Key) -> None:
        """For any other change, such as a pod's progress towards Ready."""
        quiet, at_most = self._debounce(key)
        self._queue.debounce(key, quiet=quiet, at_most=at_most)

    async def run(self, key: Key, executor: Executor, planner: Planner) -> Plan | None:
        """Makes the pass of a set or a replica, and queues it again if its status was deferred."""

        async def plan_latest() -> Plan | None:
            # This plan covers every event so far. After a failed write the key stays queued:
            # this pass will not retry it, and one of those events may have removed the cause.
            if not executor.failed:
                self._queue.caught_up(key)
            return await planner()

        self._idle.begin(key.set)
        try:
            plan = await executor.run(plan_latest, lambda: self._status_wait(key) <= 0)
        finally:
            self._idle.end(key.set)
        if tracked := self.get(key):
            if plan and executor.status_deferred:
                self._queue.put_off(key, self._status_wait(key))
            else:
                tracked.deferred_since.pop(key, None)
        return plan

    def _fold(self, key: Key) -> None:
        if tracked := self._sets.get(key):
            tracked.memory.fold()

    def _running(self, key: Key) -> Accepted | None:
        tracked = self.get(key)
        return tracked.memory.running if tracked else None

    def _debounce(self, key: Key) -> pacing.Debounce:
        if key.kind != "set":
            return pacing.replica_debounce(costs.pods_to_look_at(self._cache, key))
        running = self._running(key)
        return pacing.set_debounce(running.replicas if running else 0)

    def _status_wait(self, key: Key) -> float:
        """The seconds until deferred status is due. It is due at once when all pods are ready."""
        tracked, now = self.get(key), time.monotonic()
        if tracked is None or (running := tracked.memory.running) is None:
            return 0
        summaries = tracked.memory.summaries
        if key.kind == "set":
            complete = summaries.total(lambda summary: summary.complete) == running.replicas
            starting = self._queue.busy_lanes
        else:
            complete = key.replica not in summaries or summaries[key.replica].complete
            starting = self._queue.busy_lanes + running.replicas
        if complete:
            return 0
        waited = now - tracked.deferred_since.setdefault(key, now)
        return pacing.status_delay(starting) + self._debounce(key).at_most - waited
