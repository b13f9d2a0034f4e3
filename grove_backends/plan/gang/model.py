"""A gang as one plan sees it. All of it is frozen."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import filterfalse
from typing import NamedTuple

from grove_backends.api.jobs import Run
from grove_backends.api.podclique import TemplateInUse
from grove_backends.api.podgang import Epoch
from grove_backends.api.status import ScheduledOnce
from grove_backends.api.types import Obj
from grove_backends.objects.writes import Event
from grove_backends.plan.gang.pod import Pod
from grove_backends.plan.gang.records import Record


class RoleRequest(NamedTuple):
    """What the gang's owner wants of one role."""

    name: str
    size: int
    minimum: int
    # The PodClique that owns its pods, if it is there and not being deleted.
    owner: Obj | None
    # The hash of the newest pod template.
    latest: str
    # The labels by which its pods are found.
    labels: Mapping[str, str]
    # Its pods address each other by index, so it shrinks from the top.
    indexed: bool = False
    # How many pods come before its own in its replica of a scaling group, if it is in one.
    offset: int | None = None
    # How many of `size` are there only for an update's surge.
    extra: int = 0
    # The UIDs of pods that are outdated for where they run, whatever their template.
    strays: Set[str] = frozenset()
    # Its replica of a scaling group has other members, or another gang, than the spec asks for.
    misshapen: bool = False
    # It gets no new pod, as it is about to be laid out anew.
    draining: bool = False
    # Roles with the same restart together when one loses a pod. In a job, this names the stage.
    peers: str | None = None
    # They also do when one of its containers restarts.
    counts_restarts: bool = False
    # A restart runs its finished pods again, unless it is `done`: it has succeeded for good.
    in_job: bool = False
    done: bool = False


class GangRequest(NamedTuple):
    name: str
    # The PodGang, if it is there, ours and not being deleted.
    stored: Obj | None
    backend: str
    roles: Sequence[RoleRequest]
    # Where `spec.restarts` starts if the PodGang is new.
    restarts: int = 0
    # The same for `spec.suspended`.
    suspended: bool = False
    # Of a job's base gang: what its record is to hold.
    run: Run | None = None
    # Of a scaled gang: its base gang's record says that the replica is suspended or has ended.
    halted: bool = False


class State(Enum):
    # Members: live pods that hold an index.
    PENDING = auto()
    STARTING = auto()
    READY = auto()
    FAILING = auto()
    # Succeeded. It keeps its index through restarts and switches.
    FINISHED = auto()
    FAILED = auto()
    # Left behind by a restart, a switch or a closed cohort.
    RETIRED = auto()
    # The PodGang does not name it.
    SURPLUS = auto()
    TERMINATING = auto()
    # Terminating for longer than `stuckPodSeconds`.
    STUCK = auto()


class Classified(NamedTuple):
    """One of a role's own pods."""

    pod: Pod
    state: State
    pod_index: int | None
    # None unless it is in a cohort that the role still uses.
    cohort: int | None
    template_hash: str
    mislabelled: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Members(Mapping[int, Classified]):
    """Those of a large role. A settled one is classified only if it is asked for."""

    pod_names: Mapping[int, str]
    pods: Mapping[str, Pod]
    # One of each likeness among the settled, and how many it stands for.
    samples: Sequence[tuple[Classified, int]]
    # The other indices, and the members among them.
    other_indices: Set[int]
    unsettled: Mapping[int, Classified]

    def __getitem__(self, index: int) -> Classified:
        if index in self.other_indices or index not in self.pod_names:
            return self.unsettled[index]
        return settled_member(self.pods[self.pod_names[index]])

    def __iter__(self) -> Iterator[int]:
        vacant = self.other_indices - self.unsettled.keys()
        return filterfalse(vacant.__contains__, self.pod_names)

    def __len__(self) -> int:
        return len(self.pod_names) - len(self.other_indices) + len(self.unsettled)


def settled_member(pod: Pod) -> Classified:
    return Classified(
        pod, State.READY, pod.index_label, pod.labels.cohort, pod.labels.template_hash
    )


class Finished(NamedTuple):
    template_hash: str
    # Empty once the pod has gone with its node.
    node: str


class RoleStatus(NamedTuple):
    """What the PodClique's status records of its pods."""

    scheduled_once: ScheduledOnce | None
    # None if it does not tell which templates they have.
    templates: Sequence[TemplateInUse] | None
    finished: Mapping[int, Finished]
    # In a job: the incarnation that they finished in.
    finished_in: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Role:
    request: RoleRequest
    status: RoleStatus
    name: str
    size: int
    minimum: int
    first_cohort: int
    # The name of the pod that holds each index, or is to.
    pod_names: Mapping[int, str]
    members: Mapping[int, Classified]
    # Its other pods: those that have ended or are on their way out.
    others: Sequence[Classified]
    finished: Mapping[int, Finished]
    # Members, and finished indices, that lack the newest template.
    outdated: Sequence[Classified]
    outdated_finished: Sequence[int]
    # The template that it was last given, which it may keep until its turn.
    template_hash: str
    # Finished pods count as bound and as ready.
    bound: int
    ready: int
    failing: int
    # The indices of the extras, in order.
    extras: Sequence[int] = ()

    @property
    def filled(self) -> int:
        return len(self.members) + len(self.finished)

    @property
    def scheduled(self) -> bool:
        return self.bound >= self.minimum

    @property
    def available(self) -> bool:
        return self.ready >= self.minimum

    @property
    def unfinished(self) -> int:
        return self.size - len(self.finished)

    @property
    def holds_nodes(self) -> bool:
        return self.bound > len(self.finished)

    @property
    def breached(self) -> bool:
        return self.bound - self.failing < self.minimum

    @property
    def is_outdated(self) -> bool:
        return bool(self.outdated or self.outdated_finished)

    @property
    def is_retiring(self) -> bool:
        """Whether a pod that was left behind still runs."""
        return any(other.state is State.RETIRED and other.pod.live for other in self.others)

    @property
    def outgoing(self) -> list[Pod]:
        """Retired pods that still have their nodes: they stay until successors can be made."""
        retired = (other.pod for other in self.others if other.state is State.RETIRED)
        return [pod for pod in retired if pod.live and pod.node]

    @property
    def placed(self) -> int:
        """`bound`, with the outgoing pods. This and `serving` are for status, not decisions."""
        return self.bound + len(self.outgoing) if self.others else self.bound

    @property
    def serving(self) -> int:
        return self.ready + sum(pod.ready for pod in self.outgoing) if self.others else self.ready

    def without_extras(self) -> "Role":
        if not self.extras:
            return self
        extras = set(self.extras)
        states = [self.members[index].state for index in extras if index in self.members]
        return replace(
            self,
            size=self.size - len(extras),
            pod_names={i: name for i, name in self.pod_names.items() if i not in extras},
            members={i: member for i, member in self.members.items() if i not in extras},
            others=[other for other in self.others if other.pod_index not in extras],
            outdated=[member for member in self.outdated if member.pod_index not in extras],
            bound=self.bound - len(states) + states.count(State.PENDING),
            ready=self.ready - states.count(State.READY),
            failing=self.failing - states.count(State.FAILING),
            extras=(),
        )

    def vacant(self) -> list[int]:
        if self.filled == self.size:
            return []
        if isinstance(members := self.members, Members):
            return sorted(members.other_indices - members.unsettled.keys() - self.finished.keys())
        return sorted(self.pod_names.keys() - members.keys() - self.finished.keys())

    def unsettled(self) -> Iterable[Classified]:
        """Its members, less any that are known to be Ready, up to date and without a blemish."""
        members = self.members
        return (members.unsettled if isinstance(members, Members) else members).values()

    def tally(self) -> list[tuple[Classified, int]]:
        """Members, each with how many it stands for that differ in index, node and times alone."""
        samples = self.members.samples if isinstance(self.members, Members) else ()
        return [*samples, *[(member, 1) for member in self.unsettled()]]

    def pods(self) -> Iterator[Classified]:
        yield from self.members.values()
        yield from self.others


@dataclass(frozen=True, slots=True, eq=False)
class Gang:
    request: GangRequest
    name: str
    stored: Obj | None
    record: Record
    epoch: Epoch
    roles: Sequence[Role]
    # Pods of PodCliques that it no longer has. The garbage collector deletes them.
    leftovers: Sequence[Pod]
    # The epochs and cohorts that pods are in, with None where that cannot be told.
    in_use: frozenset[tuple[int | None, int | None]]
    scheduled: bool
    available: bool
    # Every minimum has been bound at once, at some time in this epoch.
    was_scheduled: bool
    holds_nodes: bool
    # It has pods, and all have finished.
    finished: bool
    # Each member's labels give its epoch and cohort, so that a restart would leave none behind.
    labelled: bool
    # Some role is to have fewer pods than the PodGang names.
    shrinks: bool
    # Terminating pods that were deleted before this time are stuck.
    stuck_before: float
    # The stuck pods whose successors get other names with the PodGang's next write.
    stepped_around: Sequence[Pod]
    # To be recorded with the PodGang's next write.
    events: Sequence[Event]

    @property
    def halted(self) -> bool:
        """It is to have no live pod, and no object in its scheduler."""
        return self.request.halted or self.record.halts

    @property
    def started(self) -> bool:
        return self.was_scheduled or any(role.filled for role in self.roles)

    @property
    def serving(self) -> bool:
        """Available by its running pods alone, as far as it has unfinished ones."""
        return all(r.ready - len(r.finished) >= min(r.minimum, r.unfinished) for r in self.roles)

    def uses(self, epoch: int | None, cohort: int | None) -> bool:
        """Whether a pod may be in that cohort."""
        return (epoch, cohort) in self.in_use or any(None in place for place in self.in_use)

    def members(self) -> Iterator[Classified]:
        for role in self.roles:
            yield from role.members.values()

    def tally(self) -> Iterator[tuple[Classified, int]]:
        for role in self.roles:
            yield from role.tally()

    def other_pods(self) -> Iterator[Pod]:
        for role in self.roles:
            for other in role.others:
                yield other.pod
        yield from self.leftovers


def asking_for(gang: Gang, backend: str) -> Gang:
    """The gang as it is once its label names that backend."""
    return replace(gang, request=gang.request._replace(backend=backend))


def incarnation(epoch: int, first_cohort: int) -> str:
    """Names one run of a role. Each restart of its pods begins another."""
    return f"{epoch}.{first_cohort}"
