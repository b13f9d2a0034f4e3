"""Which groups, cliques and gangs a replica has, and how large each is."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from grove_backends.api import labels, limits, names
from grove_backends.api.podcliqueset import CliqueTemplate, GroupTemplate, TopologyConstraint
from grove_backends.api.rules.scaling import largest
from grove_backends.api.rules.sizes import cohort_bytes
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.objects.meta import annotations_of, is_deleted, labels_of, number, owns
from grove_backends.objects.writes import Witness, witness
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.pod_names import index_of

# What one entry of podReferences adds to a PodGang beside its two names.
_REFERENCE_BYTES = 36
# A group this small is believed to have as many replicas as any one PodClique says.
_FEW_UNITS = 32


class GroupLayout(NamedTuple):
    name: str
    template: GroupTemplate
    # The object, if it is there, ours and not being deleted.
    stored: Obj | None
    # What its spec should say, and what it gets: the same, but beyond a limit.
    replicas: int
    size: int
    over_limit: str

    @property
    def minimum(self) -> int:
        return min(self.template.min_available, self.size)


class CliqueLayout(NamedTuple):
    name: str
    template: CliqueTemplate
    gang: str
    stored: Obj | None
    replicas: int
    size: int
    min_available: int | None
    group: GroupLayout | None
    group_index: int
    over_limit: str = ""


class GangLayout(NamedTuple):
    name: str
    stored: Obj | None
    constraint: TopologyConstraint | None
    cliques: list[CliqueLayout]


@dataclass(frozen=True, slots=True)
class Layout:
    accepted: Accepted
    owner: Obj
    index: int
    # The base gang first. All are empty for a replica that the set no longer has.
    gangs: Sequence[GangLayout] = ()
    groups: Sequence[GroupLayout] = ()

    @property
    def namespace(self) -> str:
        return str(self.owner["metadata"]["namespace"])

    def cliques(self) -> Iterator[CliqueLayout]:
        for gang in self.gangs:
            yield from gang.cliques

    def is_child(self, obj: Obj) -> bool:
        """Whether the set owns it for this replica. Its name says which, not its label."""
        return owns(self.owner, obj) and self.has_child_name(obj)

    def has_child_name(self, obj: Obj) -> bool:
        prefix = f"{names.replica(self.accepted.name, self.index)}-"
        return f"{obj['metadata']['name']}-".startswith(prefix)

    def witness(self) -> Witness:
        return witness(kinds.SET, self.owner)

    def spec_witnesses(self) -> list[Witness]:
        return [self.witness(), *self.accepted.witnesses]


def lay_out(
    accepted: Accepted,
    owner: Obj,
    index: int,
    observed: Observed,
    pods_elsewhere: int,
    *,
    sample: bool = False,
    group_per_spare: Container[str] = (),
) -> Layout:
    """A `sample` has only the first scaled gang of each group: the others are like it.

    `group_per_spare` are the backends on which each spare pod has a cohort.
    """
    builder = _Builder(accepted, owner, index, observed, pods_elsewhere)
    for template in accepted.standalone:
        name = names.child(accepted.name, index, template.name)
        builder.add_clique(name, template, builder.gangs[0])
    for group_template in accepted.groups.values():
        builder.add_group(group_template, sample)
    builder.refuse_growth_beyond_limits(group_per_spare)
    return Layout(accepted, owner, index, builder.gangs, builder.groups)


def follow_template(stored: Obj | None, template_replicas: int) -> int:
    """A child follows the template's count until it is scaled away from it."""
    if stored is None:
        return template_replicas
    replicas: int = max(0, stored["spec"].get("replicas", template_replicas))
    followed = number(annotations_of(stored).get(labels.TEMPLATE_REPLICAS))
    return template_replicas if replicas == followed else replicas


class _Builder:
    def __init__(
        self, accepted: Accepted, owner: Obj, index: int, observed: Observed, pods_elsewhere: int
    ) -> None:
        self._accepted, self._owner, self._index = accepted, owner, index
        self._observed, self._pods_elsewhere = observed, pods_elsewhere
        self.gangs: list[GangLayout] = []
        self.groups: list[GroupLayout] = []
        # How many pods each gang's PodGang names, by clique.
        self._named: dict[str, Mapping[str, int]] = {}
        self._clique_names = set(observed.of(kinds.CLIQUE))
        self._units = _units_by_group(observed) if accepted.groups else {}
        self._add_gang(names.replica(accepted.name, index), accepted.template.topology_constraint)

    def add_clique(
        self,
        name: str,
        template: CliqueTemplate,
        gang: GangLayout,
        group: GroupLayout | None = None,
        group_index: int = 0,
    ) -> None:
        stored = self._own(kinds.CLIQUE, name, group.stored if group else self._owner)
        replicas = follow_template(stored, template.spec.replicas)
        # While the PodClique is out of sight, nothing says that its pods should be fewer.
        size = replicas if stored else self._named[gang.name].get(name, replicas)
        earlier = stored["spec"].get("minAvailable") if stored else None
        minimum = template.spec.min_available or earlier or replicas or None
        self._clique_names.add(name)
        gang.cliques.append(
            CliqueLayout(
                name, template, gang.name, stored, replicas, size, minimum, group, group_index
            )
        )

    def add_group(self, template: GroupTemplate, sample: bool) -> None:
        name = names.child(self._accepted.name, self._index, template.name)
        stored = self._own(kinds.GROUP, name, self._owner)
        replicas = follow_template(stored, template.replicas)
        members = [self._accepted.cliques[clique] for clique in template.clique_names]
        size, over_limit, present = replicas, "", self._present_units(name, template)
        if stored is None:
            size = present or replicas
        elif replicas > present and (
            limit := self._limit_passed(members, replicas - present)
            or self._set_limit_passed(template, replicas)
        ):
            size, over_limit = present, _refusal(name, replicas, limit, present)
        group = GroupLayout(name, template, stored, replicas, size, over_limit)
        self.groups.append(group)
        base = self.gangs[0]
        for index in range(min(size, template.min_available + 1) if sample else size):
            gang = base
            if index >= template.min_available:
                gang_name = names.scaled_gang(name, index, template.min_available)
                gang = self._add_gang(gang_name, template.topology_constraint or base.constraint)
            for member in members:
                self.add_clique(names.member(name, index, member.name), member, gang, group, index)

    def refuse_growth_beyond_limits(self, group_per_spare: Container[str]) -> None:
        """Keeps a gang's cliques at their present size if the new one is too large."""
        overhead = _REFERENCE_BYTES + len(self._owner["metadata"]["namespace"])
        room = limits.PODS_PER_SET - self._pods_elsewhere
        room -= sum(sum(named.values()) for named in self._named.values())
        for gang in self.gangs:
            pods = sum(clique.size for clique in gang.cliques)
            growth = pods - sum(self._named[gang.name].values())
            size = sum(clique.size * (overhead + len(clique.name)) for clique in gang.cliques)
            if growth > 0 and any(map(_is_scaled_up, gang.cliques)):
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
        epoch = gang.stored["spec"].get("epoch", {}) if gang.stored else {}
        backend = epoch.get("backend") or self._accepted.backend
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
        if replicas <= accepted.footprint.parts[template.name].most or self._own(
            kinds.GANG, last_gang, self._owner
        ):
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
    return clique.size > largest(spec.replicas, spec.auto_scaling_config)


def _refusal(name: str, replicas: int, limit: str, kept: int) -> str:
    return (
        f"{name} spec.replicas: {replicas} would pass the limit of {limit}, so it stays at "
        f"{kept}; scale it to fewer"
    )
