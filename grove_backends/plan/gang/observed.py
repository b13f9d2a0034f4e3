"""What the planner is told about the cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from grove_backends.api.types import Obj
from grove_backends.objects.kinds import Kind
from grove_backends.objects.quota import Reservation, Usage
from grove_backends.plan.gang.pod import Pod

# As the name in one of `Plan.reads`: a list of all that the namespace has of the kind.
EVERY = "*"

Objects = Mapping[Kind, Mapping[str, Obj]]


class Waiting(NamedTuple):
    """Why something is not ready: a fixed reason, our words, then the cluster's."""

    reason: str
    message: str
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Observed:
    """The objects of one replica, set or hand-written PodGang, and what this pass has learnt."""

    objects: Objects = field(default_factory=dict)
    pods: Mapping[str, Pod] = field(default_factory=dict)
    # Why the last attempt to write an object failed, by kind and name.
    refusals: Mapping[tuple[str, str], Waiting] = field(default_factory=dict)
    # With what the API server has told of each pod's share of the quotas.
    passed_dry_runs: Mapping[str, Usage] = field(default_factory=dict)
    # The answers to `Plan.reads`. None: there is no such object.
    fetched: Mapping[tuple[Kind, str], Obj | None] = field(default_factory=dict)
    # The namespace's ResourceQuotas, and what is kept of them for each role's next pods.
    quotas: Sequence[Obj] = ()
    reserved: Mapping[str, Reservation] = field(default_factory=dict)
    # What the set's scaling groups ask for, by template name and summed over all its replicas.
    group_replicas: Mapping[str, int] = field(default_factory=dict)
    # Disrupted pods that have just gone, as they were last seen.
    departed: Mapping[str, Pod] = field(default_factory=dict)

    def of(self, kind: Kind) -> Mapping[str, Obj]:
        return self.objects.get(kind) or {}
