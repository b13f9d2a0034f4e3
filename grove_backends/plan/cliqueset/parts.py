"""Reads a replica's cliques and groups: their progress, pace, pins and breaches."""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from grove_backends.api import labels
from grove_backends.api.base import load
from grove_backends.api.podclique import Failures
from grove_backends.api.rolling_update import RollingUpdate, surge_of
from grove_backends.objects import kinds
from grove_backends.objects.meta import number, status_of
from grove_backends.plan.cliqueset.layout import CliqueLayout, GroupLayout, Layout
from grove_backends.plan.cliqueset.pins import domain
from grove_backends.plan.cliqueset.repacking import Repacking
from grove_backends.plan.gang.attendance import Loss
from grove_backends.plan.gang.model import Gang, Role, State
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.pod import CLIQUE_LABELS
from grove_backends.plan.policy import availability, progress
from grove_backends.plan.policy.replica import (
    DEFAULT_PACE,
    Clique,
    Group,
    Pace,
    Presence,
)
from grove_backends.plan.world import World

_NONE: Set[int] = frozenset()


class Found(NamedTuple):
    layout: CliqueLayout
    role: Role
    gang: Gang
    awaited: str | None
    losses: Sequence[Loss]
    # What an earlier plan read, if its gang has been at rest since.
    earlier: Clique | None = None


class PartReader(NamedTuple):
    layout: Layout
    observed: Observed
    world: World
    now: float
    has_turn: bool
    set_domain: Mapping[str, str]
    gives_way: bool
    repacked: Repacking
    timers: list[float]

    def standalone(self, found: Found) -> Clique:
        clique, role = found.layout, found.role
        pace = self._pace(clique.template.rolling_update, role.size - clique.extra, role.minimum)
        if clique.has_framework:
            pace = pace._replace(max_unavailable=max(1, role.size), together=True)
        update, young = progress.CliqueProgress(), self._young(role)
        if self._rolls(clique.presence):
            gone = (o for o in role.others if o.pod_index is None and o.state is not State.STUCK)
            settling = bool(young or (pace.max_surge and any(gone)))
            update = progress.clique_progress(role, settling=settling)
        return self._clique(found, update, {}, young, pace)

    def group(self, group: GroupLayout, units: Sequence[Sequence[Found]], base: Gang) -> Group:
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
            if unit[0].earlier and index not in under_way and not any(young[index]):
                members.append([found.earlier for found in unit if found.earlier])
                continue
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
        accepted = self.layout.accepted
        return accepted.rolling and not (presence.removed or accepted.suspended)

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
        found: Found,
        update: progress.CliqueProgress,
        unit_pins: Mapping[str, str],
        young: Set[int],
        pace: Pace = DEFAULT_PACE,
    ) -> Clique:
        clique, role, gang, awaited, losses, _ = found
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
            template=clique.template.name,
            losses=losses,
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
