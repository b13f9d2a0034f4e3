"""One replica of a set, as the policies see it. All of it is frozen."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from grove_backends.api.jobs import Outcome, RunPolicy
from grove_backends.api.podclique import Failures, SelectedPods
from grove_backends.api.scalinggroup import SelectedReplicas
from grove_backends.api.status import ScheduledOnce
from grove_backends.api.types import Obj
from grove_backends.backends.base import Blocker
from grove_backends.objects.clock import is_ahead, seconds
from grove_backends.plan.gang.attendance import Loss
from grove_backends.plan.gang.model import Gang, Role
from grove_backends.plan.gang.podgang import Review

# Long enough for a node autoscaler to add what the freed room lacks.
ROOM_KEPT_SECONDS = 300.0
# In `Run.restarted`. No clique or group can have this name.
ALL_STAGES = "*"


class Rules(NamedTuple):
    """What the set's spec and the operator's settings say to the policies."""

    on_delete: bool
    termination_seconds: float
    # The same, as the user wrote it.
    termination_delay: str
    schedule_timeout_seconds: int | None
    failed_pod_seconds: float
    coherent: bool = False
    # The set is paused, or this replica is below its partition.
    frozen: bool = False
    # Nothing of it may go until an extra replica of the set serves.
    extra_first: bool = False
    suspend: bool = False
    # All pods of the replica restart when one is lost.
    together: bool = False
    fallback_seconds: int | None = None


class JobClique(NamedTuple):
    """What a job's template says of a clique."""

    # Empty for those that start first. A later one is its own stage, or in its group's.
    stage: str
    parents: Sequence[str]
    # In one replica of the set.
    pods: int


class Job(NamedTuple):
    policy: RunPolicy
    # By name in the template that this attempt runs, whether they exist yet or not.
    cliques: Mapping[str, JobClique]
    # The digest of the newest template.
    newest: str
    # Why the backend would not run that, if it is not this attempt's.
    refusal: Blocker | None = None


class Cover(Enum):
    """What the set's extra replicas mean for this one, in its turn."""

    # It may take steps, within the set's maxUnavailable.
    NONE = auto()
    # An extra serves in its place, so all that is outdated may go at once.
    FULL = auto()
    # It needs an extra and has none, so only what does not serve may go.
    LACKING = auto()
    # The same, in its turn or not, while an extra has nodes and does not serve yet.
    COMING = auto()


class Presence(Enum):
    """Of a standalone clique or a group, in a replica that ran before an edit of the shape."""

    STAYING = auto()
    # It was added, and has not been available yet. The replica is available without it.
    JOINING = auto()
    # It was removed, and runs on until the rest is up to date.
    LEAVING = auto()
    # It was removed, and either never joined or has been scaled to zero since.
    WITHDRAWN = auto()

    @property
    def removed(self) -> bool:
        return self in (Presence.LEAVING, Presence.WITHDRAWN)

    @property
    def needed(self) -> bool:
        return self in (Presence.STAYING, Presence.LEAVING)


class Pace(NamedTuple):
    """What `rollingUpdate` says of a standalone clique or a group."""

    # How many pods, or replicas of the group, its update may have down.
    max_unavailable: int = 1
    # The user has chosen that, so all that is on its way up counts as down.
    strict: bool = False
    deadline_seconds: float | None = None
    max_surge: int = 0
    # Its pods are one program, so those that are left serve nothing without the others.
    together: bool = False


DEFAULT_PACE = Pace()


class Breach(NamedTuple):
    # The condition MinAvailableBreached.
    condition: Obj
    scheduled_once: ScheduledOnce | None
    # When the breach began, if it is one that can end in termination.
    since: float | None


@dataclass(frozen=True, slots=True, eq=False)
class Clique:
    role: Role
    gang: Gang
    # A clique that it starts after, and that is not available.
    awaited: str | None
    # The node labels that its next pod must match, to be beside its peers.
    pins: Mapping[str, str]
    updating: bool
    # The step of its update. Only a standalone clique has one.
    selection: SelectedPods
    breach: Breach
    failures: Failures | None
    # A required domain applies to it, and no running peer has chosen one.
    lacks_domain: bool = False
    # A quota, a refusal, a taken name or another's step may keep its missing pods from being made.
    obstructed: bool = False
    pace: Pace = DEFAULT_PACE
    presence: Presence = Presence.STAYING
    # The indices whose pod has not been ready for `minReadySeconds` yet.
    young: Set[int] = frozenset()
    # Some pods of a scope that it is in are outside the domain that an edit requires.
    scattered: bool = False
    # Its own required domain must move, so its pods cannot go one at a time.
    moves_whole: bool = False
    # Its name in the set's template.
    template: str = ""
    # If it restarts together with others: its pods that have failed or gone.
    losses: Sequence[Loss] = ()

    @property
    def steady(self) -> bool:
        return self.role.ready - len(self.young) >= self.role.minimum

    @property
    def name(self) -> str:
        return self.role.name

    @property
    def stored(self) -> Obj | None:
        return self.role.request.owner


@dataclass(frozen=True, slots=True, eq=False)
class Group:
    name: str
    stored: Obj | None
    minimum: int
    # The cliques of each of its replicas. They are all in one gang.
    units: Sequence[Sequence[Clique]]
    available_units: int
    updating: bool
    selection: SelectedReplicas
    breach: Breach
    pace: Pace = DEFAULT_PACE
    presence: Presence = Presence.STAYING
    # How many of the last units are there only for an update's surge.
    extra: int = 0

    @property
    def steady(self) -> bool:
        return sum(all(clique.steady for clique in unit) for unit in self.units) >= self.minimum


@dataclass(frozen=True, slots=True, eq=False)
class Replica:
    index: int
    set_uid: str
    now: float
    rules: Rules
    # The base gang first.
    gangs: Sequence[Gang]
    standalone: Sequence[Clique]
    groups: Sequence[Group]
    reviews: Mapping[Gang, Review]
    # A backend refuses the newest templates in some gang, so no gang follows the edit alone.
    edit_refused: bool
    # The requested backends that refuse some gang, so that no gang moves there alone.
    refusing: frozenset[str]
    # The set requires a topology domain, and the base gang has yet to choose one.
    lacks_domain: bool
    # Another replica's step needs the room that its spares wait for.
    gives_way: bool = False
    cover: Cover = Cover.NONE
    job: Job | None = None

    @property
    def base(self) -> Gang:
        return self.gangs[0]

    @property
    def outcome(self) -> Outcome | None:
        run = self.base.record.run
        return run.outcome if run else None

    @property
    def available(self) -> bool:
        return all(is_available(part) for part in self.needed())

    def parts(self) -> list[Clique | Group]:
        return [*self.groups, *self.standalone]

    def needed(self) -> list[Clique | Group]:
        """The parts without which it is not available."""
        return [part for part in self.parts() if part.presence.needed]

    def cliques(self) -> Iterator[Clique]:
        yield from self.standalone
        for group in self.groups:
            for unit in group.units:
                yield from unit

    def updating(self) -> list[Clique | Group]:
        return [part for part in self.parts() if part.updating]

    def may_restart(self, gang: Gang) -> bool:
        """Nothing is taken down that could not start again, nor before it can be recorded."""
        return gang.stored is not None and not self.edit_refused

    def is_behind(self, gang: Gang) -> bool:
        """Whether a scaled gang has yet to follow a restart that the base gang has stored."""
        base = self.base
        if gang is base or base.stored is None:
            return False
        decided = base.record.restarts
        if run := base.record.run:
            stages = {ALL_STAGES, *(role.request.peers for role in gang.roles)}
            decided = max((n for stage, n in run.restarted.items() if stage in stages), default=0)
        return gang.record.restarts < min(decided, base.record.restarts)

    def wants_move(self, gang: Gang) -> bool:
        requested = gang.request.backend
        possible = gang.stored is not None and requested not in self.refusing
        return possible and requested != gang.epoch.backend and not self.rules.frozen

    @property
    def room_kept_until(self) -> float | None:
        """Scaled gangs get no pod meanwhile, or a termination would free nodes for them alone."""
        retry = self.base.record.retry
        if retry is None or self.job or retry.not_before or is_ahead(retry.at, self.now):
            return None
        if (until := seconds(retry.at) + ROOM_KEPT_SECONDS) <= self.now:
            return None
        members = (c for group in self.groups for u in group.units[: group.minimum] for c in u)
        waiting = (c for c in (*self.standalone, *members) if not c.role.scheduled)
        return until if any(c.breach.scheduled_once is None for c in waiting) else None

    def may_start(self, gang: Gang) -> bool:
        """A scaled gang starts once the base gang is placed."""
        base = self.base
        if gang.name == base.name:
            return True
        if self.job:
            stages = {role.request.peers for role in gang.roles}
            peers = (role for role in base.roles if role.request.peers in stages)
            return all(role.scheduled for role in peers) and not self.lacks_domain
        if self.room_kept_until:
            return False
        # One that has run before need not wait while the base gang replaces a pod.
        has_run = gang.was_scheduled or gang.epoch.number > 0
        return (base.scheduled or (base.was_scheduled and has_run)) and not self.lacks_domain


def is_available(part: Clique | Group) -> bool:
    return part.available_units >= part.minimum if isinstance(part, Group) else part.role.available


def roles_of(unit: Sequence[Clique]) -> list[Role]:
    return [clique.role for clique in unit]
