"""Which groups, cliques and gangs a replica has, and how large each is."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from grove_backends.api import names
from grove_backends.api.podcliqueset import CliqueTemplate, GroupTemplate, TopologyConstraint
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.meta import (
    owns,
)
from grove_backends.objects.writes import Witness, witness
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.runs import Standing
from grove_backends.plan.cliqueset.units import Unit
from grove_backends.plan.policy.replica import Presence


class GroupLayout(NamedTuple):
    name: str
    template: GroupTemplate
    # The object, if it is there, ours and not being deleted.
    stored: Obj | None
    # What its spec should say, and what it gets: more during a surge, and less beyond a limit.
    replicas: int
    size: int
    over_limit: str
    presence: Presence = Presence.STAYING
    # What its new replicas are made from, if that is not the newest spec.
    previous: Accepted | None = None

    @property
    def extra(self) -> int:
        return max(0, self.size - self.replicas) if self.stored else 0

    @property
    def minimum(self) -> int:
        return min(self.template.min_available, self.size - self.extra)


def has_framework(clique: CliqueTemplate, group: GroupLayout | None) -> bool:
    """Its pods are then told how many they are, so only the template may change that."""
    return (group.template if group else clique).framework is not None


class Counts(NamedTuple):
    """What a clique's template says of its size."""

    replicas: int
    min_available: int | None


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
    presence: Presence = Presence.STAYING
    # The replica of its group, if it is in one.
    within: Unit | None = None
    # Those of an earlier template, which it has until the outdated pods beside it have gone.
    kept: Counts | None = None
    # They are terminating, and it gets no pod until it has been laid out anew.
    draining: bool = False

    @property
    def template_replicas(self) -> int:
        return self.kept.replicas if self.kept else self.template.spec.replicas

    @property
    def extra(self) -> int:
        return max(0, self.size - self.replicas) if self.stored and not self.over_limit else 0

    @property
    def has_framework(self) -> bool:
        return has_framework(self.template, self.group)

    @property
    def unit(self) -> str:
        """The full name of its replica of a group, or empty."""
        return f"{self.group.name}-{self.group_index}" if self.group else ""


class GangLayout(NamedTuple):
    name: str
    stored: Obj | None
    constraint: TopologyConstraint | None
    cliques: list[CliqueLayout]

    def offsets(self) -> Iterator[int | None]:
        """For each clique in a group, the pods before it in its replica of that group."""
        before: Counter[tuple[str, int]] = Counter()
        for clique in self.cliques:
            if clique.group is None:
                yield None
            else:
                yield before[unit := (clique.group.name, clique.group_index)]
                before[unit] += clique.size


@dataclass(frozen=True, slots=True)
class Layout:
    accepted: Accepted
    owner: Obj
    index: int
    # The base gang first. All are empty for a replica that the set no longer has.
    gangs: Sequence[GangLayout] = ()
    groups: Sequence[GroupLayout] = ()
    is_extra: bool = False
    # It is paused, or below the partition. Then: what its new cliques are made from, if not the
    # newest spec, and whether it lacks a clique or group of that.
    frozen: bool = False
    previous: Accepted | None = None
    withheld: bool = False
    # By name, of the cliques that keep an earlier template's counts.
    kept_replicas: Mapping[str, int] = field(default_factory=dict)
    # Of a job. Its `accepted` has the template of this attempt, which may not be the newest.
    standing: Standing | None = None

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
