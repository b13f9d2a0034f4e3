"""Reconciles a PodCliqueSet: its accepted spec, the replicas' turns, and its status."""

from dataclasses import replace

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.kube.client import ApiError
from grove_backends.objects import kinds
from grove_backends.objects.meta import annotations_of
from grove_backends.objects.writes import Plan
from grove_backends.operator import pacing
from grove_backends.operator.controllers import costs
from grove_backends.operator.controllers.base import Context
from grove_backends.operator.controllers.tracker import SetTracker, TrackedSet
from grove_backends.operator.executor import Executor
from grove_backends.operator.keys import Key
from grove_backends.plan.cliqueset.acceptance import References
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.extras import stored_extras
from grove_backends.plan.cliqueset.revisions import plan_departure
from grove_backends.plan.cliqueset.runs import ended_as
from grove_backends.plan.cliqueset.set import plan_set


class SetController:
    def __init__(self, context: Context, tracker: SetTracker) -> None:
        self._context, self._tracker = context, tracker

    async def reconcile(self, key: Key, executor: Executor) -> Plan | None:
        plan = await self._tracker.run(key, executor, lambda: self._plan(key, executor))
        tracked = self._tracker.get(key)
        if plan and tracked and (decision := tracked.memory.decision) and decision.claim_templates:
            if await self._read_claim_templates(decision.claim_templates, tracked):
                self._context.queue.add(key)
            plan.reached(plan.now + pacing.CLAIM_TEMPLATE_INTERVAL)
        return plan

    async def _plan(self, key: Key, executor: Executor) -> Plan | None:
        context, cache = self._context, self._context.cache
        observe, world, now = executor.snapshot(), context.world, context.now()
        if (found := self._tracker.track(key)) is None:
            if (leaving := cache.owner(key)) is None:
                return None
            large = costs.is_large_set(cache, key)
            return await context.threads.run(
                key.namespace, lambda: plan_departure(leaving, observe(), now), large=large
            )
        owner, tracked = found
        executor.share_read(kinds.SET, key.name, tracked.read)
        before = tracked.memory.running
        packed = [*cache.children(kinds.CLIQUE, key), *cache.children(kinds.GROUP, key)]
        bindings = {b["metadata"]["name"]: b for b in cache.bindings.values()}
        references = References(bindings, dict(tracked.claim_templates), cache.group_replicas(key))

        def job() -> Plan:
            children = (child.open() for child in packed)
            return plan_set(memory, owner, observe(), children, world, references, now)

        async with tracked.lock:
            # A copy, as events and replicas use the memory meanwhile.
            memory = replace(tracked.memory, dirty=set(tracked.memory.dirty))
            large, gave_way = costs.is_large_set(cache, key), memory.room.giving_way
            plan = await context.threads.run(key.namespace, job, large=large)
            tracked.waiting_replicas |= gave_way.keys() ^ memory.room.giving_way.keys()
            memory.dirty, tracked.memory = tracked.memory.dirty, memory
        self._enqueue_affected(key, owner, tracked, before)
        return plan

    def _enqueue_affected(
        self, key: Key, owner: Obj, tracked: TrackedSet, before: Accepted | None
    ) -> None:
        """Queues the replicas whose spec has changed since `before`, or whose turn it is."""
        memory, trigger = tracked.memory, annotations_of(owner).get(labels.RECONCILE_TRIGGER)
        running, queue = memory.running, self._context.queue
        turns = (index for index in memory.turns if memory.has_turn(owner, index))
        indices = {*tracked.waiting_replicas, *turns}
        if running and not before:
            # After a restart, a set that has gangs probably needs nothing. A new set goes to the
            # front, so that of many new ones each starts before the next is accepted.
            new = not self._context.cache.children(kinds.GANG, key)
            self._tracker.enqueue_replicas(key, low=not new)
            if new:
                queue.advance(key.of_replica(0))
        elif running and before and running is not before and running.data == before.data:
            indices.update(range(*sorted((before.replicas, running.replicas))))
        elif running is not before or trigger != tracked.trigger:
            self._tracker.enqueue_replicas(key)
        if ended_as(owner) and not tracked.ended:
            tracked.ended = True
            indices.update(memory.summaries.where(lambda summary: not summary.stopped))
        extras = stored_extras(owner, running.replicas) if running else {}
        indices.update(
            i for i in {*extras, *tracked.extras} if extras.get(i) != tracked.extras.get(i)
        )
        tracked.extras = extras
        if (asked := self._context.cache.group_replicas(key)) != tracked.group_replicas:
            # The replicas share the set's limits, so one may have made room for another.
            indices.update(memory.summaries.where(lambda summary: summary.over_limit))
        tracked.trigger, tracked.group_replicas = trigger, asked
        tracked.waiting_replicas.clear()
        for index in sorted(indices):
            queue.add(key.of_replica(index))

    async def _read_claim_templates(
        self, wanted: set[tuple[str, str]], tracked: TrackedSet
    ) -> bool:
        """Returns whether any has appeared, changed or gone."""
        found = {}
        for place in wanted:
            try:
                if template := await self._context.client.get(kinds.CLAIM_TEMPLATE, *place):
                    found[place] = template
            except ApiError as error:
                if error.status != 403:
                    raise
        changed, tracked.claim_templates = found != tracked.claim_templates, found
        return changed
