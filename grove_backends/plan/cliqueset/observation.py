"""Reads one replica into the frozen `Replica` that the policies are given."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from grove_backends.api import labels
from grove_backends.api.base import load
from grove_backends.api.podclique import Failures
from grove_backends.api.rolling_update import RollingUpdate, surge_of
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.meta import number, status_of
from grove_backends.plan.cliqueset.children import clique_labels
from grove_backends.plan.cliqueset.layout import CliqueLayout, GangLayout, GroupLayout, Layout
from grove_backends.plan.cliqueset.parents import Parents
from grove_backends.plan.cliqueset.pins import domain, finished_domain
from grove_backends.plan.cliqueset.podgangs import minimum, podgang_manifest, requested_backend
from grove_backends.plan.cliqueset.repacking import Repacking, repacking
from grove_backends.plan.cliqueset.turns import stored_turns
from grove_backends.plan.gang.membership import observe
from grove_backends.plan.gang.model import Gang, GangRequest, Role, RoleRequest, State
from grove_backends.plan.gang.observed import Objects, Observed
from grove_backends.plan.gang.pod import CLIQUE_LABELS
from grove_backends.plan.gang.podgang import Draft, draft, review
from grove_backends.plan.policy import availability, progress
from grove_backends.plan.policy.replica import (
    DEFAULT_PACE,
    Clique,
    Cover,
    Group,
    Pace,
    Presence,
    Replica,
    Rules,
)
from grove_backends.plan.world import World

_NONE: Set[int] = frozenset()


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
    gives_way: bool = False,
    cover: Cover = Cover.NONE,
) -> Observation:
    """`objects` are the schedulers', by gang."""
    accepted = layout.accepted
    stored = (gang.stored["spec"] for gang in layout.gangs if gang.stored)
    restarts = max((spec.get("restarts", 0) for spec in stored), default=0)
    repacked = repacking(layout, observed, world)
    requests = [_request(layout, gang, restarts, repacked.strays) for gang in layout.gangs]
    gangs = observe(requests, observed.pods, objects, now - world.settings.stuck_pod_seconds)
    constraint = accepted.template.topology_constraint
    set_domain = domain(accepted, world, constraint, (r for gang in gangs for r in gang.roles))
    set_domain = repacked.domains.get("") or set_domain
    if gangs[0].finished and not set_domain:
        set_domain = finished_domain(accepted, world, constraint, gangs[0].roles)

    parents, newest, reviews = {}, {}, {}
    standalone: list[_Found] = []
    units: dict[str, dict[int, list[_Found]]] = {group.name: {} for group in layout.groups}
    for laid_out, gang in zip(layout.gangs, gangs, strict=True):
        order = parents[gang.name] = Parents(accepted, laid_out)
        manifest = podgang_manifest(layout, laid_out, order, set_domain, world, kept=repacked.kept)
        newest[gang.name] = draft(manifest, world)
        reviews[gang] = review(gang, newest[gang.name])
        awaited = order.awaited(gang.roles)
        for clique, role in zip(laid_out.cliques, gang.roles, strict=True):
            found = _Found(clique, role, gang, awaited.get(clique.template.name))
            if clique.group:
                units[clique.group.name].setdefault(clique.group_index, []).append(found)
            else:
                standalone.append(found)

    reader = _Reader(layout, observed, world, now, has_turn, set_domain, gives_way, repacked, [])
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
            indexed=clique.group is not None,
            offset=offset,
            extra=clique.extra,
            strays=strays,
            misshapen=bool(clique.within and clique.within.misshapen),
            draining=bool(clique.within and clique.within.draining),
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
    )


class _Reader(NamedTuple):
    layout: Layout
    observed: Observed
    world: World
    now: float
    has_turn: bool
    set_domain: Mapping[str, str]
    gives_way: bool
    repacked: Repacking
    timers: list[float]

    def standalone(self, found: _Found) -> Clique:
        clique, role = found.layout, found.role
        pace = self._pace(clique.template.rolling_update, role.size - clique.extra, role.minimum)
        update, young = progress.CliqueProgress(), self._young(role)
        if self._rolls(clique.presence):
            gone = (o for o in role.others if o.pod_index is None and o.state is not State.STUCK)
            settling = bool(young or (pace.max_surge and any(gone)))
            update = progress.clique_progress(role, settling=settling)
        return self._clique(found, update, {}, young, pace)

    def group(self, group: GroupLayout, units: Sequence[Sequence[_Found]], base: Gang) -> Group:
        accepted, roles = self.layout.accepted, [[found.role for found in unit] for unit in units]
        available, update = availability.available_units(roles), progress.GroupProgress()
        pace = self._pace(group.template.rolling_update, len(units) - group.extra, group.minimum)
        young = [[self._young(role) for role in unit] for unit in roles]
        if self._rolls(group.presence):
            leaving = pace.max_surge and self._has_surplus_pods(group)
            settled = available >= group.minimum and not (leaving or any(map(any, young)))
            update = progress.group_progress(
                group.stored, roles, available=settled, extra=group.extra
            )
        members, under_way = [], set(update.selection.under_way)
        for index, unit in enumerate(units):
            pins = self.repacked.domains.get(unit[0].layout.unit) or domain(
                accepted, self.world, group.template.topology_constraint, roles[index]
            )
            step = progress.CliqueProgress(index in under_way)
            pairs = zip(unit, young[index], strict=True)
            members.append([self._clique(found, step, pins, own) for found, own in pairs])
        excused = self._is_excused(group.presence, updating=update.updating)
        breach = availability.group_breach(
            group.stored, roles, group.minimum, base, self.now, excused=excused
        )
        return Group(
            group.name,
            group.stored,
            group.minimum,
            members,
            available,
            *update,
            breach,
            pace,
            group.presence,
            group.extra,
        )

    def _rolls(self, presence: Presence) -> bool:
        return self.layout.accepted.rolling and not presence.removed

    def _is_excused(self, presence: Presence, *, updating: bool) -> bool:
        """A new role that fails must not restart the replica that served without it."""
        return not presence.needed or (updating and self.has_turn)

    def _young(self, role: Role) -> Set[int]:
        if not (seconds := self.layout.accepted.spec.update_strategy.min_ready_seconds):
            return _NONE
        # Timestamps are cut to the second.
        due = {i: m.pod.ready_at + 1 + seconds for i, m in role.members.items() if m.pod.ready}
        young = {index for index, time in due.items() if time > self.now}
        self.timers.extend(due[index] for index in young)
        return young

    def _has_surplus_pods(self, group: GroupLayout) -> bool:
        """Those of extras that it has given up, unless they are stuck."""
        found, patience = False, self.world.settings.stuck_pod_seconds
        for pod in self.observed.pods.values():
            tags = dict(zip(CLIQUE_LABELS, pod.labels.of_clique, strict=True))
            index = number(tags[labels.GROUP_REPLICA_INDEX]) or 0
            if tags[labels.GROUP] == group.name and index >= group.size and pod.owner_uid:
                found |= pod.deleted_at is None or pod.deleted_at + patience > self.now
                self.timers.extend([pod.deleted_at + patience] if found and pod.deleted_at else ())
        return found

    def _pace(self, asked: RollingUpdate | None, size: int, minimum: int) -> Pace:
        coherent = self.layout.accepted.coherent
        most = asked.unavailable_of(size) if asked else None
        surge = surge_of(asked.max_surge, size) if asked else 0
        least = minimum if coherent else 0 if surge else 1
        return Pace(
            max_unavailable=max(1 if most is None else most, least),
            strict=coherent or most is not None or surge > 0,
            deadline_seconds=asked.deadline_seconds if asked else None,
            max_surge=surge,
        )

    def _clique(
        self,
        found: _Found,
        update: progress.CliqueProgress,
        unit_pins: Mapping[str, str],
        young: Set[int],
        pace: Pace = DEFAULT_PACE,
    ) -> Clique:
        clique, role, gang, awaited = found
        accepted, constraint = self.layout.accepted, clique.template.topology_constraint
        own = self.repacked.domains.get(clique.name) or domain(
            accepted, self.world, constraint, [role]
        )
        excused = self._is_excused(clique.presence, updating=update.updating)
        pins = {**own, **unit_pins, **self.set_domain}
        scattered = clique.name in self.repacked.scattered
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
            obstructed=role.filled < role.size and (self.gives_way or self._is_obstructed(role)),
            pace=pace,
            presence=clique.presence,
            young=young,
            scattered=scattered,
            moves_whole=scattered
            and role.bound > 1
            and not own
            and bool(accepted.required_key(constraint)),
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
