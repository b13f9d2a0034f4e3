"""The little that a set needs to know of each of its replicas."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from grove_backends.api.jobs import Outcome
from grove_backends.plan.gang.observed import Waiting
from grove_backends.plan.gang.status import Verdict
from grove_backends.plan.policy.precedence import Spares


class GangSummary(NamedTuple):
    name: str
    phase: str
    backend: str
    requested: str
    # On the requested backend and, if it was running when it moved, available again.
    arrived: bool
    # Why it may not leave for the requested backend: its new pods would be refused.
    kept_back: Waiting | None = None


class RunSummary(NamedTuple):
    """Of a job's replica. All but the last three are as its PodGang stores them."""

    attempt: int
    retries: int
    last_failure: str
    retried_at: str
    outcome: Outcome | None
    # Some pod of this attempt has had a node.
    placed: bool
    # Its record is about to change.
    deciding: bool
    pending_change: str


class BudgetStanding(NamedTuple):
    """Of a replica that serves, in a set with a `disruptionBudget`."""

    # Those that are Ready, or about to be.
    pods: int
    # It is available, and no restart that is due will end that.
    intact: bool
    # It has the turn, and its update has long stopped advancing.
    stalled: bool


@dataclass(frozen=True, slots=True)
class Summary:
    available: bool
    # Available, if only by retired pods. Those can go at any moment, so turns do not count on it.
    serving: bool
    scheduled: bool
    # Every pod is there and ready.
    complete: bool
    # No pod is outdated, and every update in it has ended.
    updated: bool
    # It has serving pods to replace, for a rollout or a move.
    wants_turn: bool
    # A step that it began has not ended.
    busy: bool
    # A step is taking pods off their nodes, or waits to.
    frees_room: bool
    spares: Spares
    # Updated and all, of standalone cliques and of groups.
    cliques: tuple[int, int]
    groups: tuple[int, int]
    gangs: tuple[GangSummary, ...]
    # What it needs of earlier revisions, in the words of `Accepted.offers`.
    templates: tuple[str, ...]
    translated: Verdict
    enforced: Verdict
    waiting: Waiting | None
    over_limit: str
    errors: tuple[Waiting, ...]
    # Why its outdated pods will stay, although the strategy says to replace them.
    left_outdated: Waiting | None
    # Its cliques, groups and gangs are stored as the spec asks, and their status shows it.
    reported: bool
    # Why an update in it is past its progressDeadline, if one is.
    overdue: str = ""
    # Under Coherent: the standalone cliques and groups that it updates, as the template names them.
    scope: tuple[str, ...] = ()
    # It is available only by pods that have not been ready for minReadySeconds.
    settling: bool = False
    run: RunSummary | None = None
    # It is suspended or has ended, and has no running pod and no scheduler object left.
    stopped: bool = False
    budget: BudgetStanding | None = None
    # The rest is told only for a set with maxSurge.
    # Every pod that can have a node is ready, and has been for minReadySeconds.
    whole: bool = False
    ready_pods: int = 0
    # Its cliques and groups that were scaled: the name in the replica, the size and the template's.
    sizes: tuple[tuple[str, int, int], ...] = ()

    @property
    def steady(self) -> bool:
        return self.available and not self.settling


class Departure(Enum):
    """All that there is to say of an extra replica that is being deleted."""

    UNDER_WAY = auto()
    OVER = auto()
