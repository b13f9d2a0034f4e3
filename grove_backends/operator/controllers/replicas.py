"""Reconciles one replica of a set: its groups, cliques, gangs, scheduler objects and pods."""

from collections.abc import Callable
from dataclasses import replace

from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.writes import Plan
from grove_backends.operator.controllers import costs
from grove_backends.operator.controllers.base import Context
from grove_backends.operator.controllers.rested import Kept, Rested
from grove_backends.operator.controllers.tracker import SetTracker
from grove_backends.operator.executor import Executor
from grove_backends.operator.keys import Key
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.replica import plan_replica
from grove_backends.plan.cliqueset.set import SetMemory
from grove_backends.plan.cliqueset.summary import Departure, Summary
from grove_backends.plan.policy.replica import Cover


class ReplicaController:
    def __init__(self, context: Context, tracker: SetTracker) -> None:
        self._context, self._tracker = context, tracker
        self._rested = Rested()

    async def reconcile(self, key: Key, executor: Executor) -> Plan | None:
        kept = self._rested.take(key)
        plan = await self._tracker.run(key, executor, lambda: self._plan(key, executor, kept))
        if plan:
            self._rested.keep(key, kept, self._context.cache.count(kinds.CLIQUE, key))
        return plan

    async def _plan(self, key: Key, executor: Executor, kept: Kept) -> Plan | None:
        while found := self._tracker.track(key):
            owner, tracked = found
            index, running = key.replica, tracked.memory.running
            if not tracked.memory.is_current(owner) or running is None:
                tracked.waiting_replicas.add(index)
                return None
            has_turn = tracked.memory.has_turn(owner, index)
            tracked.overtaken.discard(index)
            cover = tracked.memory.cover(owner, index)
            job = self._job(
                key, executor, tracked.memory, running, owner, cover, kept, has_turn=has_turn
            )
            large = costs.is_large_replica(self._context.cache, key, running)
            plan, summary, empty = await self._context.threads.run(key.namespace, job, large=large)
            async with tracked.lock:
                memory = tracked.memory
                # The set's own pass may have come in between.
                if memory.running is not running or (has_turn and index not in memory.turns):
                    continue
                if has_turn and memory.cover(owner, index) is not cover:
                    continue
                is_new = empty and index not in memory.summaries
                executor.share_read(kinds.SET, key.name, tracked.read, reuse=is_new)
                if memory.note(index, summary):
                    self._tracker.enqueue_debounced(key.set)
                if index in tracked.overtaken:
                    memory.dirty.add(index)
            return plan
        return None

    def _job(
        self,
        key: Key,
        executor: Executor,
        memory: SetMemory,
        running: Accepted,
        owner: Obj,
        cover: Cover,
        kept: Kept,
        *,
        has_turn: bool,
    ) -> Callable[[], tuple[Plan, Summary | Departure | None, bool]]:
        """Plans from the present state, in any thread. Also says if the replica has no object."""
        observe, world, now = (
            executor.snapshot(kept.opener),
            self._context.world,
            self._context.now(),
        )
        cache = self._context.cache
        elsewhere, asked = cache.pods_named_elsewhere(key), cache.group_replicas(key)
        neighbours = memory.room.neighbours(key.replica, memory.summaries, now, has_turn=has_turn)

        def job() -> tuple[Plan, Summary | Departure | None, bool]:
            observed = replace(observe(), group_replicas=asked) if asked else observe()
            plan, summary = plan_replica(
                running,
                owner,
                key.replica,
                observed,
                world,
                now,
                has_turn=has_turn,
                pods_elsewhere=elsewhere,
                neighbours=neighbours,
                cover=cover,
                resting=kept.resting,
            )
            return plan, summary, not observed.objects

        return job
