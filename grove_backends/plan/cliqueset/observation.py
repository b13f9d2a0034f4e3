"""Reads one replica into the frozen `Replica` that the policies are given."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from grove_backends.api.types import Obj
from grove_backends.plan.cliqueset.children import clique_labels
from grove_backends.plan.cliqueset.fallbacks import kept_on_fallback, remaining_fallbacks
from grove_backends.plan.cliqueset.layout import GangLayout, Layout
from grove_backends.plan.cliqueset.parents import Parents
from grove_backends.plan.cliqueset.parts import Found, PartReader
from grove_backends.plan.cliqueset.peers import is_together, job_of, peers_request
from grove_backends.plan.cliqueset.pins import domain, finished_domain
from grove_backends.plan.cliqueset.podgangs import minimum, podgang_manifest, requested_backend
from grove_backends.plan.cliqueset.repacking import repacking
from grove_backends.plan.cliqueset.resting import RestingGangs
from grove_backends.plan.cliqueset.turns import stored_turns
from grove_backends.plan.gang.attendance import losses_of
from grove_backends.plan.gang.membership import observe
from grove_backends.plan.gang.model import GangRequest, RoleRequest
from grove_backends.plan.gang.observed import Objects, Observed
from grove_backends.plan.gang.podgang import Draft, draft, review
from grove_backends.plan.policy.replica import (
    Clique,
    Cover,
    Replica,
    Rules,
)
from grove_backends.plan.world import World


class Observation(NamedTuple):
    observed: Observed
    replica: Replica
    # By name.
    cliques: Mapping[str, Clique]
    # By gang name: its start-up order, and its PodGang with the newest templates.
    parents: Mapping[str, Parents]
    newest: Mapping[str, Draft]
    # The domain that the set requires, if a pod has chosen one.
    domain: Mapping[str, str]
    # By scope: the constraint that its PodGang keeps, until its pods meet the newest.
    kept_constraints: Mapping[str, Obj]
    # When it will look different, although nothing has changed.
    wake_at: Sequence[float]


def observe_replica(
    layout: Layout,
    observed: Observed,
    objects: Mapping[str, Objects],
    world: World,
    now: float,
    *,
    has_turn: bool,
    gives_way: bool = False,
    cover: Cover = Cover.NONE,
    resting: RestingGangs | None = None,
) -> Observation:
    """`objects` are the schedulers', by gang."""
    accepted, resting = layout.accepted, RestingGangs() if resting is None else resting
    stored = (gang.stored["spec"] for gang in layout.gangs if gang.stored)
    restarts = max((spec.get("restarts", 0) for spec in stored), default=0)
    repacked = repacking(layout, observed, world)
    base = _request(layout, layout.gangs[0], restarts, repacked.strays)
    run = layout.standing and layout.standing.run
    suspended = bool(base.stored["spec"].get("suspended")) if base.stored else accepted.suspended
    halted = suspended or bool(run and run.outcome)
    requests = [base._replace(suspended=suspended, run=run)]
    calm = not (halted or repacked.strays)
    resting.begin(layout, observed, objects, world, shared=restarts, calm=calm)
    unchanged = {name: rest.gang for name, rest in resting.asleep.items()}
    requests += [
        unchanged[gang.name].request
        if gang.name in unchanged
        else _request(layout, gang, restarts, repacked.strays)._replace(halted=halted)
        for gang in layout.gangs[1:]
    ]
    stuck_before = now - world.settings.stuck_pod_seconds
    gangs = observe(requests, observed.pods, objects, stuck_before, unchanged)
    gangs = [kept_on_fallback(accepted, gang) for gang in gangs] if accepted.fallback else gangs
    constraint = accepted.template.topology_constraint
    set_domain = domain(accepted, world, constraint, (r for gang in gangs for r in gang.roles))
    set_domain = repacked.domains.get("") or set_domain
    if gangs[0].finished and not set_domain:
        latest_first = sorted(gangs[0].roles, key=lambda role: role.request.done)
        set_domain = finished_domain(accepted, world, constraint, latest_first)

    parents, newest, reviews = {}, {}, {}
    standalone: list[Found] = []
    units: dict[str, dict[int, list[Found]]] = {group.name: {} for group in layout.groups}

    def file(found: Found) -> None:
        if group := found.layout.group:
            units[group.name].setdefault(found.layout.group_index, []).append(found)
        else:
            standalone.append(found)

    for laid_out, gang in zip(layout.gangs, gangs, strict=True):
        rest = resting.asleep.get(gang.name)
        if rest and rest.gang is gang and rest.domain == set_domain:
            parents[gang.name], newest[gang.name] = rest.parents, rest.newest
            reviews[gang] = rest.review
            for clique, seen in zip(laid_out.cliques, rest.cliques, strict=True):
                file(Found(clique, seen.role, gang, seen.awaited, (), seen))
            continue
        resting.wake(gang.name)
        order = parents[gang.name] = Parents(accepted, laid_out)
        manifest = podgang_manifest(layout, laid_out, order, set_domain, world, kept=repacked.kept)
        newest[gang.name] = draft(manifest, world)
        reviews[gang] = review(gang, newest[gang.name], remaining_fallbacks(layout, gang))
        awaited, losses = order.awaited(gang.roles), losses_of(gang, observed)
        for clique, role in zip(laid_out.cliques, gang.roles, strict=True):
            lost = losses.get(role.name, ())
            file(Found(clique, role, gang, awaited.get(clique.template.name), lost))

    reader = PartReader(layout, observed, world, now, has_turn, set_domain, gives_way, repacked, [])
    # Offline there are no nodes, and so no domain to wait for.
    needs_domain = accepted.required_key(constraint) is not None and not world.cluster.offline
    replica = Replica(
        index=layout.index,
        set_uid=layout.owner["metadata"]["uid"],
        now=now,
        rules=_rules(layout, world),
        gangs=gangs,
        standalone=[reader.standalone(found) for found in standalone],
        groups=[reader.group(g, [*units[g.name].values()], gangs[0]) for g in layout.groups],
        reviews=reviews,
        edit_refused=any(found.present.blocker for found in reviews.values()),
        refusing=frozenset(g.request.backend for g in gangs if reviews[g].requested.blocker),
        lacks_domain=needs_domain and not (set_domain or gangs[0].finished),
        gives_way=gives_way,
        cover=cover,
        job=job_of(layout),
    )
    if layout.is_extra:
        replica = replace(replica, cover=_cover_of_extra(replica, layout.owner))
    cliques = {clique.name: clique for clique in replica.cliques()}
    wake_at = sorted(reader.timers)[:1]
    return Observation(
        observed, replica, cliques, parents, newest, set_domain, repacked.kept, wake_at
    )


def _cover_of_extra(replica: Replica, owner: Obj) -> Cover:
    """One that serves is worth more as it is. So is one that may again, while another is down."""
    relied_on = stored_turns(owner) and any(clique.role.ready for clique in replica.cliques())
    return Cover.LACKING if replica.available or relied_on else Cover.FULL


def _request(layout: Layout, gang: GangLayout, restarts: int, strays: Set[str]) -> GangRequest:
    accepted = layout.accepted
    roles = [
        RoleRequest(
            clique.name,
            clique.size,
            minimum(clique),
            clique.stored,
            accepted.pod_template(clique.template.name).hash,
            clique_labels(layout, clique),
            indexed=clique.group is not None or clique.has_framework,
            offset=offset,
            extra=clique.extra,
            strays=strays,
            misshapen=bool(clique.within and clique.within.misshapen),
            draining=clique.draining or bool(clique.within and clique.within.draining),
            **peers_request(layout, clique),
        )
        for clique, offset in zip(gang.cliques, gang.offsets(), strict=True)
    ]
    backend = requested_backend(accepted, gang.stored)
    return GangRequest(gang.name, gang.stored, backend, roles, restarts)


def _rules(layout: Layout, world: World) -> Rules:
    accepted = layout.accepted
    return Rules(
        on_delete=accepted.on_delete,
        termination_seconds=accepted.termination_delay,
        termination_delay=accepted.template.termination_delay,
        schedule_timeout_seconds=accepted.template.scheduling_policy.schedule_timeout_seconds,
        failed_pod_seconds=world.settings.failed_pod_seconds,
        coherent=accepted.coherent,
        frozen=layout.frozen,
        extra_first=accepted.extra_first and accepted.rolling and not layout.is_extra,
        suspend=accepted.suspended,
        together=is_together(accepted.template.restart_together),
        fallback_seconds=accepted.fallback.after_seconds if accepted.fallback else None,
    )
