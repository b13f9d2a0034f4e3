"""Reads one replica into the frozen `Replica` that the policies are given."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from grove_backends.api.base import load
from grove_backends.api.podclique import Failures
from grove_backends.api.rolling_update import RollingUpdate
from grove_backends.objects import kinds
from grove_backends.objects.meta import status_of
from grove_backends.plan.cliqueset.children import clique_labels
from grove_backends.plan.cliqueset.layout import CliqueLayout, GangLayout, GroupLayout, Layout
from grove_backends.plan.cliqueset.parents import Parents
from grove_backends.plan.cliqueset.pins import domain, finished_domain
from grove_backends.plan.cliqueset.podgangs import minimum, podgang_manifest, requested_backend
from grove_backends.plan.gang.membership import observe
from grove_backends.plan.gang.model import Gang, GangRequest, Role, RoleRequest
from grove_backends.plan.gang.observed import Objects, Observed
from grove_backends.plan.gang.podgang import Draft, draft, review
from grove_backends.plan.policy import availability, progress
from grove_backends.plan.policy.replica import DEFAULT_PACE, Clique, Group, Pace, Replica, Rules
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


class _Found(NamedTuple):
    layout: CliqueLayout
    role: Role
    gang: Gang
    awaited: str | None


def observe_replica(
    layout: Layout,
    observed: Observed,
    objects: Mapping[str, Objects],
    world: World,
    now: float,
    *,
    has_turn: bool,
) -> Observation:
    """`objects` are the schedulers', by gang."""
    accepted = layout.accepted
    stored = (gang.stored["spec"] for gang in layout.gangs if gang.stored)
    restarts = max((spec.get("restarts", 0) for spec in stored), default=0)
    requests = [_request(layout, gang, restarts) for gang in layout.gangs]
    gangs = observe(requests, observed.pods, objects, now - world.settings.stuck_pod_seconds)
    constraint = accepted.template.topology_constraint
    set_domain = domain(accepted, world, constraint, (r for gang in gangs for r in gang.roles))
    if gangs[0].finished and not set_domain:
        set_domain = finished_domain(accepted, world, constraint, gangs[0].roles)

    parents, newest, reviews = {}, {}, {}
    standalone: list[_Found] = []
    units: dict[str, dict[int, list[_Found]]] = {group.name: {} for group in layout.groups}
    for laid_out, gang in zip(layout.gangs, gangs, strict=True):
        order = parents[gang.name] = Parents(accepted, laid_out)
        manifest = podgang_manifest(layout, laid_out, order, set_domain, world)
        newest[gang.name] = draft(manifest, world)
        reviews[gang] = review(gang, newest[gang.name])
        awaited = order.awaited(gang.roles)
        for clique, role in zip(laid_out.cliques, gang.roles, strict=True):
            found = _Found(clique, role, gang, awaited.get(clique.template.name))
            if clique.group:
                units[clique.group.name].setdefault(clique.group_index, []).append(found)
            else:
                standalone.append(found)

    reader = _Reader(layout, observed, world, now, has_turn, set_domain)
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
    )
    cliques = {clique.name: clique for clique in replica.cliques()}
    return Observation(observed, replica, cliques, parents, newest, set_domain)


def _request(layout: Layout, gang: GangLayout, restarts: int) -> GangRequest:
    accepted = layout.accepted
    roles = [
        RoleRequest(
            clique.name,
            clique.size,
            minimum(clique),
            clique.stored,
            accepted.templates[clique.template.name].hash,
            clique_labels(layout, clique),
            indexed=clique.group is not None,
        )
        for clique in gang.cliques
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
    )


class _Reader(NamedTuple):
    layout: Layout
    observed: Observed
    world: World
    now: float
    has_turn: bool
    set_domain: Mapping[str, str]

    def standalone(self, found: _Found) -> Clique:
        rolling = self.layout.accepted.rolling
        update = progress.clique_progress(found.role) if rolling else progress.CliqueProgress()
        pace = self._pace(found.layout.template.rolling_update, found.role.size, found.role.minimum)
        return self._clique(found, update, {}, pace)

    def group(self, group: GroupLayout, units: Sequence[Sequence[_Found]], base: Gang) -> Group:
        accepted, roles = self.layout.accepted, [[found.role for found in unit] for unit in units]
        available, update = availability.available_units(roles), progress.GroupProgress()
        if accepted.rolling:
            enough = available >= group.minimum
            update = progress.group_progress(group.stored, roles, available=enough)
        members, under_way = [], set(update.selection.under_way)
        for index, unit in enumerate(units):
            pins = domain(accepted, self.world, group.template.topology_constraint, roles[index])
            step = progress.CliqueProgress(index in under_way)
            members.append([self._clique(found, step, pins) for found in unit])
        excused = update.updating and self.has_turn
        breach = availability.group_breach(
            group.stored, roles, group.minimum, base, self.now, excused=excused
        )
        pace = self._pace(group.template.rolling_update, len(units), group.minimum)
        return Group(
            group.name, group.stored, group.minimum, members, available, *update, breach, pace
        )

    def _pace(self, asked: RollingUpdate | None, size: int, minimum: int) -> Pace:
        coherent = self.layout.accepted.coherent
        most = asked.unavailable_of(size) if asked else None
        return Pace(
            max_unavailable=max(most or 1, minimum if coherent else 1),
            strict=coherent or most is not None,
            deadline_seconds=asked.deadline_seconds if asked else None,
        )

    def _clique(
        self,
        found: _Found,
        update: progress.CliqueProgress,
        unit_pins: Mapping[str, str],
        pace: Pace = DEFAULT_PACE,
    ) -> Clique:
        clique, role, gang, awaited = found
        own = domain(self.layout.accepted, self.world, clique.template.topology_constraint, [role])
        excused = update.updating and self.has_turn
        pins = {**own, **unit_pins, **self.set_domain}
        return Clique(
            role=role,
            gang=gang,
            awaited=awaited,
            pins=pins,
            updating=update.updating,
            selection=update.selection,
            breach=availability.clique_breach(role, gang, self.now, excused=excused),
            failures=load(Failures, status_of(clique.stored).get("failures")),
            lacks_domain=not role.holds_nodes and self._lacks_domain(clique, pins),
            obstructed=role.filled < role.size and self._is_obstructed(role),
            pace=pace,
        )

    def _lacks_domain(self, clique: CliqueLayout, pins: Mapping[str, str]) -> bool:
        accepted = self.layout.accepted
        constraints = (
            accepted.template.topology_constraint,
            clique.group.template.topology_constraint if clique.group else None,
            clique.template.topology_constraint,
        )
        required = map(accepted.required_key, constraints)
        return any(key and key not in pins for key in required)

    def _is_obstructed(self, role: Role) -> bool:
        observed, own = self.observed, {other.pod.name for other in role.others}
        vacant = [role.pod_names[index] for index in role.vacant()]
        return own.isdisjoint(vacant) and (
            bool(observed.quotas)
            or any(n in observed.pods or (kinds.POD.kind, n) in observed.refusals for n in vacant)
        )
