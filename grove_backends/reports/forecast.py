"""What moving a live set to another backend would gain, lose and restart.

The operator's own planner answers, from the cluster's APIs, queues and topologies.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self, get_args

from grove_backends.api import labels, names
from grove_backends.api.types import Obj
from grove_backends.backends.core.registry import Registry
from grove_backends.backends.requirements import Finding, Grade
from grove_backends.kube.client import Client
from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from grove_backends.objects.meta import labels_of
from grove_backends.operator.facts import read_facts
from grove_backends.plan.cliqueset.stored import last_accepted
from grove_backends.plan.preview import Preview, preview
from grove_backends.plan.settings import Settings
from grove_backends.plan.world import World
from grove_backends.reports.snapshot import SetSnapshot, backend_of, children, name_of, replica_of

_BEST_FIRST = get_args(Grade)


@dataclass(frozen=True)
class Forecaster:
    """Holds the cluster's facts, so that many sets cost one reading of them."""

    target: str
    world: World

    @classmethod
    async def begin(
        cls,
        client: Client,
        snapshots: Iterable[SetSnapshot],
        target: str,
        registry: Registry,
        settings: Settings,
        *,
        reset_gangs: bool,
    ) -> Self:
        leaving = (g for s in snapshots for g in _leaving(s, target, reset_gangs))
        cluster = await read_facts(client, registry, {*map(backend_of, leaving), target})
        return cls(target, World(registry, cluster, settings))

    async def forecast(self, client: Client, snapshot: SetSnapshot, *, reset_gangs: bool) -> Obj:
        revisions = await children(client, kinds.REVISION, snapshot.manifest)
        return forecast(snapshot, revisions, self.target, self.world, reset_gangs=reset_gangs)


def forecast(
    snapshot: SetSnapshot, revisions: list[Obj], target: str, world: World, *, reset_gangs: bool
) -> Obj:
    """With `reset_gangs`, gangs that their own label would keep elsewhere move too."""
    registry, cluster = world.registry, world.cluster
    own = sorted(_own_labelled(snapshot, target))
    elsewhere = _leaving(snapshot, target, reset_gangs)
    sources = sorted(set(map(backend_of, elsewhere)))
    moving = [gang for gang in elsewhere if replica_of(gang) >= snapshot.partition]
    accepted = last_accepted(snapshot.manifest, revisions)

    def on(backend: str) -> Preview:
        return preview(
            snapshot.manifest,
            registry,
            cluster,
            settings=world.settings,
            others=list(cluster.all(kinds.BINDING)),
            previous=accepted.manifest if accepted else None,
            backend=backend,
            pods=False,
        )

    after = on(target)
    changes = [c for source in sources for c in _changes(source, on(source), after)]
    running = [gang for gang in moving if snapshot.pods(gang, "scheduledReplicas")]
    placed, job = len(running), snapshot.status.get("job")
    running = [] if job else running
    at_a_time = accepted.spec.update_strategy.max_unavailable if accepted else 1
    on_delete = bool(accepted and accepted.on_delete)
    return {
        "name": snapshot.name,
        "namespace": snapshot.namespace,
        "from": sources,
        "to": target,
        "refusal": _refusal(snapshot, registry, target, after),
        "gained": [change for better, change in changes if better],
        "lost": [change for better, change in changes if not better],
        "replicas": snapshot.replicas,
        "maxUnavailable": at_a_time,
        "maxSurge": accepted.max_surge if accepted else 0,
        "onDelete": on_delete,
        "paused": snapshot.paused,
        "partition": snapshot.partition,
        "heldGangs": len(elsewhere) - len(moving),
        "restartedGangs": len(running),
        "restartedPods": sum(snapshot.pods(gang, "scheduledReplicas") for gang in running),
        "unplacedGangs": len(moving) - placed,
        "nextAttemptGangs": placed - len(running),
        "stayingGangs": [] if reset_gangs else own,
        **({"resetGangs": own} if reset_gangs else {}),
        # Replicas do not wait for an extra as far as maxUnavailable lets them go without one.
        "downtime": not on_delete
        and snapshot.replicas - snapshot.partition <= at_a_time
        and _stops_all(snapshot, running),
    }


def unknown_backend(registry: Registry, target: str) -> Obj | None:
    if registry.get(target):
        return None
    message = f"no enabled backend is named {target!r}; use one of {', '.join(registry.names)}"
    return {"reason": "UnknownBackend", "message": message}


def _leaving(snapshot: SetSnapshot, target: str, reset_gangs: bool) -> list[Obj]:
    kept = set() if reset_gangs else _own_labelled(snapshot, target)
    return [g for g in snapshot.lasting_gangs if backend_of(g) != target and name_of(g) not in kept]


def _own_labelled(snapshot: SetSnapshot, target: str) -> set[str]:
    # Only a label that changes clears the gangs' own.
    if labels_of(snapshot.manifest).get(labels.BACKEND) != target:
        return set()
    return {name_of(gang) for gang in snapshot.lasting_gangs if _overrides(gang, target)}


def _overrides(gang: Obj, target: str) -> bool:
    notes = gang["metadata"].get("annotations", {})
    asked = labels_of(gang).get(labels.BACKEND, target)
    return bool(notes.get(labels.INHERITED_BACKEND) == target != asked)


def _stops_all(snapshot: SetSnapshot, restarted: list[Obj]) -> bool:
    """Whether every serving replica restarts. A replica is down while its base gang is."""
    gangs = snapshot.lasting_gangs
    bases = [g for g in gangs if name_of(g) == names.replica(snapshot.name, replica_of(g))]
    serving = {name_of(gang) for gang in bases if snapshot.pods(gang, "scheduledReplicas")}
    return bool(serving) and serving <= set(map(name_of, restarted))


def _refusal(snapshot: SetSnapshot, registry: Registry, target: str, after: Preview) -> Obj | None:
    if "completionTime" in snapshot.status.get("job", ()):
        return {"reason": "JobEnded", "message": "the job has ended, and never runs again"}
    accepted = find(snapshot.manifest, "Accepted")
    if unknown := unknown_backend(registry, target):
        return unknown
    if accepted.get("reason") == "ManagedByGrove":
        return {"reason": accepted["reason"], "message": accepted["message"]}
    if after.problems:
        return {"reason": "InvalidSpec", "message": "; ".join(map(str, after.problems))}
    if after.blocker:
        return {"reason": after.blocker.reason, "message": after.blocker.message}
    return None


def _changes(source: str, before: Preview, after: Preview) -> Iterator[tuple[bool, Obj]]:
    """Each verdict that differs, and whether for the better."""
    old, new = _weakest(before.findings), _weakest(after.findings)
    if not (old and new):
        # A scheduler that is gone enforces nothing, and the move can only gain.
        old = {name: Finding(name, "ignored", "") for name in new}
    for name in {**old, **new}:
        # What only one backend reports is a shortcoming of that one.
        unremarked = Finding(name, "enforced", "nothing stands in its way")
        was, will = old.get(name, unremarked), new.get(name, unremarked)
        if was.verdict != will.verdict:
            change = {"from": source, "before": was.verdict, "after": will.verdict}
            yield _rank(will) < _rank(was), {"requirement": name, **change, "detail": will.detail}


def _weakest(findings: list[Finding]) -> dict[str, Finding]:
    return {finding.requirement: finding for finding in sorted(findings, key=_rank)}


def _rank(finding: Finding) -> int:
    return _BEST_FIRST.index(finding.verdict)
