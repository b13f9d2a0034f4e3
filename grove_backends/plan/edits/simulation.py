"""Runs the operator's planner on an ideal cluster, until nothing is left to do."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.meta import labels_of
from grove_backends.objects.quota import Usage
from grove_backends.objects.writes import Plan
from grove_backends.plan.cliqueset.acceptance import References
from grove_backends.plan.cliqueset.extras import stored_extras
from grove_backends.plan.cliqueset.replica import plan_replica
from grove_backends.plan.cliqueset.set import SetMemory, plan_set
from grove_backends.plan.edits.ideal import IdealCluster
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.world import World

# In pods planned, as each step plans its whole replica again. A plan has a cost of its own too.
_MOST_WORK = 1_000_000
_WORK_OF_A_PLAN, _WORK_OF_A_CLIQUE = 40, 20
# A timer further off than this, beyond minReadySeconds, is not part of a rollout.
_PATIENCE_SECONDS = 600


class TooLong(Exception):
    """The rollout has more steps than are worth waiting for."""


class Simulation:
    def __init__(
        self, cluster: IdealCluster, world: World, references: References, nodes: Sequence[Obj] = ()
    ) -> None:
        self._cluster, self._world, self._references = cluster, world, references
        self._nodes = {node["metadata"]["name"]: node for node in nodes}
        self._memory = SetMemory(self.owner["metadata"]["uid"])
        self._passed: dict[str, Usage] = {}
        self._wake_at: dict[int | None, float | None] = {}
        self._group_replicas: Counter[str] = Counter()
        self._work = 0

    @property
    def owner(self) -> Obj:
        (owner,) = self._cluster.objects[kinds.SET].values()
        return owner

    def run(self) -> Iterator[bool]:
        """Yields whenever the operator is at rest: True if it then waits for pods or for time."""
        cluster = self._cluster
        acted_at, acts = cluster.now, 0
        while True:
            self._settle()
            yield False
            if len(cluster.journal) > acts:
                acted_at, acts = cluster.now, len(cluster.journal)
            cluster.now += 1
            if cluster.stop_pods():
                continue
            yield True
            if cluster.start_pods():
                continue
            running = self._memory.running
            wait = (running.spec.update_strategy.min_ready_seconds or 0) if running else 0
            due = min(filter(None, self._wake_at.values()), default=None)
            if due is None or due > acted_at + wait + _PATIENCE_SECONDS:
                return
            cluster.now = max(cluster.now, due)

    def _settle(self) -> None:
        cluster = self._cluster
        cluster.changed |= {i for i, at in self._wake_at.items() if at and at <= cluster.now}
        while cluster.changed:
            self._plan_set()
            for index in sorted(i for i in cluster.changed if i is not None):
                while index in cluster.changed:
                    self._plan_replica(index)

    def _plan_set(self) -> None:
        cluster, memory = self._cluster, self._memory
        before, gave_way, extras = memory.running, set(memory.room.giving_way), self._extras()
        cluster.changed.add(None)
        while None in cluster.changed:
            cluster.changed.discard(None)
            self._spend(len(memory.summaries) // 4)
            groups, cliques = (cluster.objects[kind] for kind in (kinds.GROUP, kinds.CLIQUE))
            self._group_replicas = Counter()
            for name, group in groups.items():
                tags = labels_of(group)
                prefix = f"{tags.get(labels.PART_OF)}-{tags.get(labels.REPLICA_INDEX)}-"
                self._group_replicas[name.removeprefix(prefix)] += group["spec"].get("replicas", 0)
            references = replace(self._references, group_replicas=self._group_replicas)
            children, observed = [*cliques.values(), *groups.values()], cluster.filed[None]
            plan = plan_set(
                memory,
                self.owner,
                Observed(observed),
                children,
                self._world,
                references,
                cluster.now,
            )
            self._carry_out(None, plan)
        if memory.running is not before and memory.running:
            cluster.changed.update(
                chain(range(memory.running.replicas), filter(None, cluster.filed))
            )
            cluster.changed.add(0)
        now = self._extras()
        cluster.changed.update(i for i in {*now, *extras} if now.get(i) != extras.get(i))
        cluster.changed.update(memory.turns, gave_way ^ set(memory.room.giving_way))

    def _extras(self) -> dict[int, object]:
        running = self._memory.running
        return dict(stored_extras(self.owner, running.replicas)) if running else {}

    def _plan_replica(self, index: int) -> None:
        cluster, memory, owner = self._cluster, self._memory, self.owner
        cluster.changed.discard(index)
        if memory.running is None or not memory.is_current(owner):
            return
        objects, pods = cluster.filed[index], cluster.pods[index]
        observed = Observed(
            objects, pods, passed_dry_runs=self._passed, group_replicas=self._group_replicas
        )
        has_turn = memory.has_turn(owner, index)
        neighbours = memory.room.neighbours(index, memory.summaries, cluster.now, has_turn=has_turn)
        while True:
            self._spend(len(pods) + _WORK_OF_A_CLIQUE * len(observed.of(kinds.CLIQUE)))
            plan, summary = plan_replica(
                memory.running,
                owner,
                index,
                observed,
                self._world,
                cluster.now,
                has_turn=has_turn,
                pods_elsewhere=len(cluster.objects[kinds.POD]) - len(pods),
                neighbours=neighbours,
                cover=memory.cover(owner, index),
            )
            if not plan.reads:
                break
            held = {**cluster.objects, kinds.NODE: self._nodes}
            read = {(kind, name): held.get(kind, {}).get(name) for kind, name in plan.reads}
            observed = replace(observed, fetched={**observed.fetched, **read})
        if memory.note(index, summary):
            cluster.changed.add(None)
        self._carry_out(index, plan)

    def _carry_out(self, index: int | None, plan: Plan) -> None:
        self._wake_at[index] = plan.wake_at
        for write in plan.writes:
            if write.verb == "dry-run":
                self._passed[write.name] = {}
                self._cluster.changed.add(index)
            elif self._cluster.allows(write):
                self._cluster.apply(write)

    def _spend(self, work: int) -> None:
        self._work += _WORK_OF_A_PLAN + work
        if self._work > _MOST_WORK:
            raise TooLong
