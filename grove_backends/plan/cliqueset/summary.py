"""The little that a set needs to know of each of its replicas."""

from dataclasses import dataclass
from typing import NamedTuple

from grove_backends.plan.gang.observed import Waiting
from grove_backends.plan.gang.status import Verdict


class GangSummary(NamedTuple):
    name: str
    phase: str
    backend: str
    requested: str
    # On the requested backend and, if it was running when it moved, available again.
    arrived: bool


@dataclass(frozen=True, slots=True)
class Summary:
    available: bool
    scheduled: bool
    # Every pod is there and ready.
    complete: bool
    # No pod is outdated, and every update in it has ended.
    updated: bool
    # It has serving pods to replace, for a rollout or a move.
    wants_turn: bool
    # A step that it began has not ended.
    busy: bool
    # Updated and all, of standalone cliques and of groups.
    cliques: tuple[int, int]
    groups: tuple[int, int]
    gangs: tuple[GangSummary, ...]
    # The hashes of earlier templates that its cliques still have.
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
