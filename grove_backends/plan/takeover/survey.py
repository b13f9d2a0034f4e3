"""Reads what Grove left as this operator's layout, and works out what each gang is to become.

It gives the same answer at any point of a takeover, so one that was cut short resumes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from grove_backends.api import labels
from grove_backends.api.podgang import Cohort, Epoch
from grove_backends.api.problems import Problem
from grove_backends.api.types import Obj
from grove_backends.backends.core.translation import Translation
from grove_backends.objects import kinds
from grove_backends.objects.diff import merged
from grove_backends.objects.meta import labels_of, number
from grove_backends.plan.cliqueset.acceptance import decide
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.builder import lay_out
from grove_backends.plan.cliqueset.children import clique_labels
from grove_backends.plan.cliqueset.layout import CliqueLayout, Layout
from grove_backends.plan.cliqueset.observation import observe_replica
from grove_backends.plan.cliqueset.templates import meaning_of
from grove_backends.plan.gang.membership import under
from grove_backends.plan.gang.model import Gang
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.pod import Pod, parse_pod
from grove_backends.plan.gang.podgang import podgang_of
from grove_backends.plan.gang.records import Record
from grove_backends.plan.gang.rendering import render
from grove_backends.plan.policy.replica import Replica
from grove_backends.plan.takeover.holdings import Holdings, name_of
from grove_backends.plan.takeover.schedulers import SCHEDULERS, Scheduler
from grove_backends.plan.takeover.templates import has_template
from grove_backends.plan.world import World


class Kept(NamedTuple):
    """A pod that has a node and is not being deleted."""

    stored: Obj
    # As it will be, with `tags`: the labels that make it ours.
    pod: Pod
    tags: Mapping[str, str]
    clique: CliqueLayout
    is_current: bool


class Target(NamedTuple):
    """A gang that has pods to keep. The operator makes the others afresh."""

    podgang: Obj
    # Of its one cohort.
    translation: Translation
    pods: Sequence[Kept]
    replica: int


@dataclass(frozen=True)
class Survey:
    holdings: Holdings
    world: World
    accepted: Accepted
    scheduler: Scheduler
    replicas: Sequence[tuple[Layout, Replica]]
    targets: Sequence[Target]
    unbound: Sequence[Pod]
    # Cliques that Grove last wrote from another template than the set has now.
    behind: Sequence[CliqueLayout]

    def kept(self) -> Iterator[Kept]:
        for target in self.targets:
            yield from target.pods

    def their_groups(self) -> dict[str, Obj]:
        kind = self.scheduler.kind
        ours = {name_of(obj) for target in self.targets for _, obj in target.translation.objects}
        own = self.holdings.own(kind) if kind else ()
        return {name_of(group): group for group in own if name_of(group) not in ours}


def accept(holdings: Holdings, world: World) -> tuple[Accepted | None, list[Problem]]:
    """The spec as the operator is to find it stored."""
    decision = decide(holdings.owner, None, world, holdings.references)
    if (found := decision.accepted) is None:
        return None, decision.problems
    data = {**found.data, "adopted": {meaning_of(t): t.hash for t in found.templates.values()}}
    pods = holdings.own(kinds.POD)
    if found.backend_source == "default" and pods:
        # Grove had a default of its own, and a new default moves nothing.
        backend = world.registry.for_scheduler(scheduler_name(pods[0]))
        data["backend"] = {"name": backend.name if backend else found.backend, "source": "default"}
    return Accepted(data, found.replicas), []


def scheduler_name(pod: Obj) -> str:
    return str(pod["spec"].get("schedulerName") or "default-scheduler")


def survey(holdings: Holdings, accepted: Accepted, world: World, now: float) -> Survey:
    by_clique: dict[str, list[tuple[Obj, Pod]]] = defaultdict(list)
    unbound = []
    for stored in holdings.own(kinds.POD):
        pod = parse_pod(stored)
        if pod.owner_uid and pod.deleted_at is None:
            if pod.node:
                by_clique[pod.owner_uid].append((stored, pod))
            else:
                unbound.append(pod)
    scheduler = SCHEDULERS.get(accepted.backend, Scheduler())
    cliques, groups = (by_replica(holdings.own(kind)) for kind in (kinds.CLIQUE, kinds.GROUP))
    replicas, targets, behind = [], [], []
    for index in range(accepted.replicas):
        objects = {kinds.CLIQUE: cliques[index], kinds.GROUP: groups[index]}
        layout = lay_out(accepted, holdings.owner, index, Observed(objects), 0)
        kept: dict[str, list[Kept]] = defaultdict(list)
        for clique in layout.cliques():
            if clique.stored:
                if not (matches := has_template(clique.stored, clique.template)):
                    behind.append(clique)
                pods = by_clique[clique.stored["metadata"]["uid"]]
                kept[clique.gang] += [_keep(layout, clique, *pod, matches) for pod in pods]
        observed = Observed(objects, {k.pod.name: k.pod for found in kept.values() for k in found})
        seen = observe_replica(layout, observed, {}, world, now, has_turn=False)
        replicas.append((layout, seen.replica))
        for gang in seen.replica.gangs:
            if kept[gang.name]:
                manifest = seen.newest[gang.name].manifest
                podgang, translation = _podgang(gang, manifest, scheduler, world)
                targets.append(Target(podgang, translation, kept[gang.name], index))
    return Survey(holdings, world, accepted, scheduler, replicas, targets, unbound, behind)


def by_replica(objects: Iterable[Obj]) -> dict[int | None, dict[str, Obj]]:
    found: dict[int | None, dict[str, Obj]] = defaultdict(dict)
    for obj in objects:
        found[number(labels_of(obj).get(labels.REPLICA_INDEX))][name_of(obj)] = obj
    return found


def _keep(layout: Layout, clique: CliqueLayout, stored: Obj, pod: Pod, matches: bool) -> Kept:
    """Grove's hashes cannot be computed here. A pod is current if it has its clique's."""
    assert clique.stored
    latest, own = layout.accepted.templates[clique.template.name].hash, pod.labels.template_hash
    theirs = labels_of(clique.stored).get(labels.TEMPLATE_HASH)
    is_current = own == latest or (matches and own == theirs)
    tags = {
        **clique_labels(layout, clique),
        labels.POD_INDEX: stored["spec"].get("hostname", "").rpartition("-")[2],
        labels.TEMPLATE_HASH: latest if is_current else own,
        labels.BACKEND: layout.accepted.backend,
        labels.EPOCH: "0",
        labels.COHORT: "0",
    }
    ours = parse_pod(merged(stored, {"metadata": {"labels": tags}}))
    return Kept(stored, ours, tags, clique, is_current)


def _podgang(
    gang: Gang, manifest: Obj, scheduler: Scheduler, world: World
) -> tuple[Obj, Translation]:
    """The cohort asks for no more pods than run. Any that are missing get one of their own."""
    minimums = {role.name: min(role.minimum, len(role.members)) for role in gang.roles}

    def with_cohort(*, closed: bool) -> tuple[Obj, Translation]:
        cohorts = [Cohort(minimums=minimums, closed=closed)]
        epoch = Epoch(backend=gang.request.backend, recovered=True, cohorts=cohorts, next_cohort=1)
        podgang = podgang_of(under(gang, Record(epoch)), manifest, world.registry)
        return podgang, render(podgang, world)[0]

    podgang, translation = with_cohort(closed=False)
    # A group that these pods cannot join would never be filled by a single new one.
    if translation.objects and scheduler.kind is None:
        return with_cohort(closed=True)
    return podgang, translation
