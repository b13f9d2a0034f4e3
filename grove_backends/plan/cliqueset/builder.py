"""Lays a replica out from the accepted spec and the sizes of its children, within the limits."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence

from grove_backends.api import labels, limits, names
from grove_backends.api.base import load
from grove_backends.api.podcliqueset import CliqueTemplate, GroupTemplate, TopologyConstraint
from grove_backends.api.rules.scaling import largest
from grove_backends.api.rules.sizes import cohort_bytes
from grove_backends.api.status import Surge
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.objects.meta import (
    annotations_of,
    is_deleted,
    labels_of,
    number,
    owns,
    status_of,
)
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.counts import frozen_counts, kept_counts
from grove_backends.plan.cliqueset.extras import stored_extras
from grove_backends.plan.cliqueset.layout import (
    CliqueLayout,
    Counts,
    GangLayout,
    GroupLayout,
    Layout,
    has_framework,
)
from grove_backends.plan.cliqueset.runs import Standing, read_standing
from grove_backends.plan.cliqueset.shape import Shape
from grove_backends.plan.cliqueset.units import Unit, Units
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.pod_names import index_of
from grove_backends.plan.policy.replica import Presence

# What one entry of podReferences adds to a PodGang beside its two names.
_REFERENCE_BYTES = 36
# A group this small is believed to have as many replicas as any one PodClique says.
_FEW_UNITS = 32


def lay_out(
    accepted: Accepted,
    owner: Obj,
    index: int,
    observed: Observed,
    pods_elsewhere: int,
    *,
    sample: bool = False,
    group_per_spare: Container[str] = (),
    stuck_before: float = 0.0,
) -> Layout:
    """A `sample` has only the first scaled gang of each group: the others are like it.

    `group_per_spare` are the backends on which each spare pod has a cohort.
    """
    accepted, standing = read_standing(accepted, owner, index, observed)
    succeeded = set(standing.run.succeeded if standing else ())

    def has_begun(clique: str) -> bool:
        parents = accepted.clique(clique).depends_on or ()
        return sample or clique in succeeded or succeeded.issuperset(parents)

    frozen = accepted.is_frozen(index)
    extra = stored_extras(owner, accepted.replicas).get(index)
    builder = _Builder(
        accepted, owner, index, observed, pods_elsewhere, extra.sizes if extra else None, standing
    )
    base = builder.gangs[0]
    shape = Shape(accepted, owner, index, observed, base.stored, frozen=frozen)
    for template, presence in shape.cliques():
        if has_begun(template.name):
            builder.add_standalone(template, presence)
    units = Units(accepted, base.name, observed, stuck_before, frozen=frozen, done=succeeded)
    for group_template, presence in shape.groups():
        if not has_begun(group_template.clique_names[0]):
            continue
        group = builder.add_group(group_template, presence, shape.previous)
        size = min(group.size, group_template.min_available + 1) if sample else group.size
        older = group.previous and group.previous.groups.get(group_template.name)
        members = (older or group_template).clique_names
        builder.add_units(group, units.of(group.name, group_template, size, members))
    kept_replicas = builder.keep_counts(stuck_before, shape.previous, frozen=frozen)
    builder.refuse_growth_beyond_limits(group_per_spare)
    return Layout(
        accepted,
        owner,
        index,
        builder.gangs,
        builder.groups,
        is_extra=extra is not None,
        frozen=frozen,
        previous=shape.previous,
        withheld=shape.withheld,
        kept_replicas=kept_replicas,
        standing=standing,
    )


def follow_template(stored: Obj | None, template_replicas: int) -> int:
    """A child follows the template's count until it is scaled away from it."""
    if stored is None:
        return template_replicas
    replicas: int = max(0, stored["spec"].get("replicas", template_replicas))
    followed = number(annotations_of(stored).get(labels.TEMPLATE_REPLICAS))
    return template_replicas if replicas == followed else replicas


def _with_extras(stored: Obj | None, replicas: int) -> int:
    """A scale-out makes extras ordinary."""
    surge = load(Surge, status_of(stored).get("surge")) or Surge()
    return max(replicas, min(surge.replicas, replicas) + min(surge.extra, replicas))


class _Builder:
    """`copied` are an extra replica's sizes, by name within the replica."""

    def __init__(
        self,
        accepted: Accepted,
        owner: Obj,
        index: int,
        observed: Observed,
        pods_elsewhere: int,
        copied: Mapping[str, int] | None,
        standing: Standing | None,
    ) -> None:
        self._copied, self._keeps_counts = copied, bool(standing and standing.approximate)
        self._accepted, self._owner, self._index = accepted, owner, index
        self._observed, self._pods_elsewhere = observed, pods_elsewhere
        self.gangs: list[GangLayout] = []
        self.groups: list[GroupLayout] = []
        # How many pods each gang's PodGang names, by clique.
        self._named: dict[str, Mapping[str, int]] = {}
        self._clique_names = set(observed.of(kinds.CLIQUE))
        self._units = _units_by_group(observed) if accepted.groups or accepted.earlier else {}
        self._add_gang(names.replica(accepted.name, index), accepted.template.topology_constraint)

    def add_standalone(self, template: CliqueTemplate, presence: Presence) -> None:
        name = names.child(self._accepted.name, self._index, template.name)
        clique = self._clique(name, template, self.gangs[0], None, 0)
        size = (
            _with_extras(clique.stored, clique.size)
            if "surge" in status_of(clique.stored)
            else clique.size
        )
        self.gangs[0].cliques.append(clique._replace(size=size, presence=presence))

    def add_group(
        self, template: GroupTemplate, presence: Presence, previous: Accepted | None
    ) -> GroupLayout:
        name = names.child(self._accepted.name, self._index, template.name)
        stored = self._own(kinds.GROUP, name, self._owner)
        replicas = self._replicas(name, stored, template.replicas)
        members = [self._accepted.clique(clique) for clique in template.clique_names]
        size, over_limit = _with_extras(stored, replicas), ""
        present = self._present_units(name, template)
        if stored is None:
            size = replicas if self._accepted.job else present or replicas
        elif size > present and (
            limit := self._limit_passed(members, size - present)
            or self._set_limit_passed(template, replicas)
        ):
            size, over_limit = present, _refusal(name, size, limit, present)
        if (
            status_of(stored).get("currentPodCliqueSetGenerationHash")
            == self._accepted.generation_hash
        ):
            previous = None
        group = GroupLayout(name, template, stored, replicas, size, over_limit, presence, previous)
        self.groups.append(group)
        return group

    def add_units(self, group: GroupLayout, units: Sequence[Unit]) -> None:
        base = self.gangs[0]
        constraint = group.template.topology_constraint or base.constraint
        for index, unit in enumerate(units):
            gang = base if unit.gang == base.name else self._add_gang(unit.gang, constraint)
            for member in map(self._accepted.clique, unit.members):
                name = names.member(group.name, index, member.name)
                gang.cliques.append(self._clique(name, member, gang, group, index, unit))

    def _clique(
        self,
        name: str,
        template: CliqueTemplate,
        gang: GangLayout,
        group: GroupLayout | None,
        group_index: int,
        unit: Unit | None = None,
    ) -> CliqueLayout:
        stored = self._own(kinds.CLIQUE, name, group.stored if group else self._owner)
        replicas = template.spec.replicas
        if self._accepted.job or not has_framework(template, group):
            replicas = self._replicas(name, stored, replicas)
        # While the PodClique is out of sight, nothing says that its pods should be fewer.
        known = stored or self._accepted.job
        size = replicas if known else self._named[gang.name].get(name, replicas)
        earlier = stored["spec"].get("minAvailable") if stored else None
        minimum = template.spec.min_available or earlier or replicas or None
        minimum = (earlier or minimum) if self._keeps_counts else minimum
        self._clique_names.add(name)
        presence = group.presence if group else Presence.STAYING
        return CliqueLayout(
            name,
            template,
            gang.name,
            stored,
            replicas,
            size,
            minimum,
            group,
            group_index,
            "",
            presence,
            unit,
        )

    def _replicas(self, name: str, stored: Obj | None, usual: int) -> int:
        if self._accepted.job:
            return (
                int(stored["spec"].get("replicas", usual))
                if stored and self._keeps_counts
                else usual
            )
        if self._copied is None:
            return follow_template(stored, usual)
        return self._copied.get(name.removeprefix(f"{self.gangs[0].name}-"), usual)

    def keep_counts(
        self, stuck_before: float, previous: Accepted | None, *, frozen: bool
    ) -> dict[str, int]:
        cliques = [clique for gang in self.gangs for clique in gang.cliques]
        found = {
            name: (kept, draining)
            for name, kept, draining in kept_counts(
                self._accepted, cliques, self._observed, stuck_before
            )
        }
        for clique in cliques if frozen else ():
            kept, draining = found.get(clique.name, (None, False))
            if kept is None and (told := frozen_counts(clique, previous)):
                found[clique.name] = told, draining
        for gang in self.gangs if found else ():
            for position, clique in enumerate(gang.cliques):
                kept, draining = found.get(clique.name, (None, False))
                gang.cliques[position] = self._keeping(clique, kept)._replace(draining=draining)
        return {name: kept.replicas for name, (kept, _) in found.items() if kept}

    def _keeping(self, clique: CliqueLayout, kept: Counts | None) -> CliqueLayout:
        if kept is None:
            return clique
        replicas = kept.replicas
        if not clique.has_framework:
            replicas = self._replicas(clique.name, clique.stored, replicas)
        size = _with_extras(clique.stored, replicas)
        minimum = kept.min_available
        return clique._replace(replicas=replicas, size=size, min_available=minimum, kept=kept)

    def refuse_growth_beyond_limits(self, group_per_spare: Container[str]) -> None:
        """Keeps a gang's cliques at their present size if the new one is too large."""
        overhead = _REFERENCE_BYTES + len(self._owner["metadata"]["namespace"])
        room = limits.PODS_PER_SET - self._pods_elsewhere
        room -= sum(sum(named.values()) for named in self._named.values())
        for gang in self.gangs:
            pods = sum(clique.size for clique in gang.cliques)
            growth = pods - sum(self._named[gang.name].values())
            size = sum(clique.size * (overhead + len(clique.name)) for clique in gang.cliques)
            if growth > 0:
                size += self._cohort_bytes(gang, group_per_spare)
            if pods > limits.PODS_PER_GANG:
                self._keep_sizes(gang, f"{limits.PODS_PER_GANG:,} pods a PodGang")
            elif size > limits.BYTES_PER_GANG:
                self._keep_sizes(gang, "1 MiB a PodGang")
            elif growth > max(room, 0):
                self._keep_sizes(gang, f"{limits.PODS_PER_SET:,} pods a set")
            else:
                room -= growth

    def _cohort_bytes(self, gang: GangLayout, group_per_spare: Container[str]) -> int:
        """Zero if admission has counted them, for the spec's sizes on the set's backend."""
        epoch = gang.stored["spec"].get("epoch", {}) if gang.stored else {}
        backend = epoch.get("backend") or self._accepted.backend
        if backend == self._accepted.backend and not any(map(_is_scaled_up, gang.cliques)):
            return 0
        spares = backend in group_per_spare or self._accepted.coherent
        return sum(
            cohort_bytes(clique.name, spares * max(0, clique.size - (clique.min_available or 0)))
            for clique in gang.cliques
        )

    def _keep_sizes(self, gang: GangLayout, limit: str) -> None:
        """Without the PodGang, a clique's present size is the number of its pods."""
        named, pods = self._named[gang.name], self._observed.pods
        lost = any(clique.name not in named for clique in gang.cliques)
        running = Counter(p.owner_name for p in pods.values() if not p.deleted_at) if lost else {}
        for position, clique in enumerate(gang.cliques):
            usual = clique.template.spec.replicas if pods else 0
            kept = named.get(clique.name, running.get(clique.name) or usual)
            if clique.size > kept:
                refusal = _refusal(clique.name, clique.size, limit, kept)
                gang.cliques[position] = clique._replace(size=kept, over_limit=refusal)

    def _limit_passed(self, members: Sequence[CliqueTemplate], more_units: int) -> str:
        pods = more_units * sum(max(1, member.spec.replicas) for member in members)
        if self._pods_elsewhere + len(self._observed.pods) + pods > limits.PODS_PER_SET:
            return f"{limits.PODS_PER_SET:,} pods a set"
        if len(self._clique_names) + more_units * len(members) > limits.CLIQUES_PER_REPLICA:
            return f"{limits.CLIQUES_PER_REPLICA:,} PodCliques a replica"
        return ""

    def _set_limit_passed(self, template: GroupTemplate, replicas: int) -> str:
        """The spec's own sizes were counted when it was accepted, and a gang that exists stays."""
        accepted, asked = self._accepted, self._observed.group_replicas
        name = names.child(accepted.name, self._index, template.name)
        last_gang = names.scaled_gang(name, replicas - 1, template.min_available)
        part = accepted.footprint.parts.get(template.name)
        if not part or replicas <= part.most or self._own(kinds.GANG, last_gang, self._owner):
            return ""
        scaled = {**asked, template.name: max(replicas, asked.get(template.name, 0))}
        return accepted.footprint.total(accepted.replicas, scaled).limit_passed

    def _present_units(self, name: str, template: GroupTemplate) -> int:
        """How many replicas the group has PodCliques for. A stray index is left out."""
        indices = self._units.get(name, set())
        most = min(
            limits.CLIQUES_PER_REPLICA // len(template.clique_names),
            max(2 * len(indices), template.replicas, _FEW_UNITS),
        )
        return max((index + 1 for index in indices if index < most), default=0)

    def _add_gang(self, name: str, constraint: TopologyConstraint | None) -> GangLayout:
        stored = self._own(kinds.GANG, name, self._owner)
        groups = stored["spec"].get("podgroups", ()) if stored else ()
        self._named[name] = {group["name"]: len(group.get("podReferences", ())) for group in groups}
        self.gangs.append(GangLayout(name, stored, constraint, []))
        return self.gangs[-1]

    def _own(self, kind: Kind, name: str, owner: Obj | None) -> Obj | None:
        found = self._observed.of(kind).get(name)
        return found if found and owner and owns(owner, found) and not is_deleted(found) else None


def _units_by_group(observed: Observed) -> dict[str, set[int]]:
    """The replicas of each group that have a PodClique. Its name says which, not its label."""
    units: dict[str, set[int]] = {}
    for name, clique in observed.of(kinds.CLIQUE).items():
        owners = (owner["name"] for owner in clique["metadata"].get("ownerReferences") or ())
        for group in {*owners, labels_of(clique).get(labels.GROUP, "")}:
            if (index := index_of(group, name)) is not None:
                units.setdefault(group, set()).add(index)
    return units


def _is_scaled_up(clique: CliqueLayout) -> bool:
    """Beyond what was counted when its spec was accepted."""
    spec = clique.template.spec
    return clique.replicas > largest(spec.replicas, spec.auto_scaling_config)


def _refusal(name: str, replicas: int, limit: str, kept: int) -> str:
    return (
        f"{name} spec.replicas: {replicas} would pass the limit of {limit}, so it stays at "
        f"{kept}; scale it to fewer"
    )
