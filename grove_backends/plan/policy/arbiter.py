"""Applies one budget to the intents of all policies, in the order in which they come."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from grove_backends.plan.gang.model import Gang, Role
from grove_backends.plan.policy.intents import (
    Cost,
    Defer,
    Disruption,
    EndMove,
    Hold,
    Intent,
    Move,
    Remove,
    Replace,
    Resize,
    Restart,
    Selection,
    Start,
    Store,
    Together,
    Track,
    WakeAt,
    Withhold,
)

Granted = Restart | Move | Replace | EndMove | Start | Store | Track | Defer | Withhold


@dataclass
class Ruling:
    granted: dict[Gang, list[Granted]] = field(default_factory=dict)
    # Steps to store now, and to take in a later plan.
    selections: list[Selection] = field(default_factory=list)
    # By the name of the clique or group: its new number of extras; those to scale to zero.
    extras: dict[str, int] = field(default_factory=dict)
    removed: set[str] = field(default_factory=set)
    wake_at: list[float] = field(default_factory=list)
    # For the set, which hands out turns: some intent needs one, or holds a gang.
    wants_turn: bool = False
    holds: bool = False


def arbitrate(
    intents: Iterable[Intent],
    *,
    has_turn: bool,
    admitted: Callable[[Sequence[Disruption]], bool],
    may_step: bool = True,
) -> Ruling:
    """`admitted` says whether the API server would take the successors of these intents' pods.

    Unless it `may_step`, the turn is good only for pods that do not serve.
    """
    arbiter = _Arbiter(has_turn, has_turn and may_step, admitted)
    for intent in intents:
        arbiter.consider(intent)
    return arbiter.ruling


@dataclass
class _Arbiter:
    has_turn: bool
    may_step: bool
    admitted: Callable[[Sequence[Disruption]], bool]
    ruling: Ruling = field(default_factory=Ruling)
    # The updates that are under way in each gang, with "" for anything else.
    busy: dict[Gang, set[str]] = field(default_factory=lambda: defaultdict(set))
    # Gangs and roles whose pods a granted intent retires already.
    restarted: set[Gang | Role] = field(default_factory=set)

    def consider(self, intent: Intent) -> None:
        if isinstance(intent, WakeAt):
            self.ruling.wake_at.append(intent.time)
        elif isinstance(intent, Hold):
            self.busy[intent.gang].add(intent.update)
            self.ruling.holds = True
        elif isinstance(intent, Selection):
            self.ruling.selections.append(intent)
        elif isinstance(intent, Resize):
            if self.may_step or not intent.grows:
                self.ruling.extras[intent.owner] = intent.extra
        elif isinstance(intent, Remove):
            self.ruling.wants_turn |= intent.cost is not Cost.FREE
            if self._allows(intent.cost):
                self.ruling.removed.add(intent.owner)
        elif isinstance(intent, Together):
            self._disrupt(intent.parts)
        elif isinstance(intent, Disruption):
            self._disrupt([intent])
        elif isinstance(intent, Track) or intent.gang not in self.restarted:
            self._grant(intent)
            if isinstance(intent, Store):
                self.restarted.add(intent.gang)

    def _disrupt(self, parts: Sequence[Restart | Move | Replace]) -> None:
        if any(part.gang in self.restarted for part in parts):
            return
        self.ruling.wants_turn |= any(part.cost is not Cost.FREE for part in parts)
        if not all(_is_possible(p, self.restarted) and self._is_affordable(p) for p in parts):
            return
        for part in parts:
            if part.cost is not Cost.FREE or not isinstance(part, Replace):
                self.busy[part.gang].add(part.update)
        if selections := [part.unrecorded for part in parts if part.unrecorded]:
            self.ruling.selections += selections
        elif self.admitted(parts):
            for part in parts:
                self.restarted.update(() if isinstance(part, Replace) else _scope(part))
                if isinstance(part, Restart) and part.run:
                    self.restarted.add(part.gang)  # A second change would overwrite its run.
                self._grant(part)

    def _is_affordable(self, intent: Disruption) -> bool:
        own = {intent.update} if intent.update else set()
        undisturbed = intent.cost is not Cost.STEP or self.busy[intent.gang] <= own
        return self._allows(intent.cost) and undisturbed

    def _allows(self, cost: Cost) -> bool:
        return {Cost.FREE: True, Cost.TURN: self.has_turn, Cost.STEP: self.may_step}[cost]

    def _grant(self, intent: Granted) -> None:
        self.ruling.granted.setdefault(intent.gang, []).append(intent)


def _is_possible(intent: Disruption, restarted: set[Gang | Role]) -> bool:
    """A restart tells old pods from new by their labels, so it waits until those are repaired."""
    labelled = intent.gang.labelled or isinstance(intent, Replace)
    return labelled and restarted.isdisjoint(_scope(intent))


def _scope(intent: Disruption) -> Iterable[Gang | Role]:
    if isinstance(intent, Replace):
        return [intent.role]
    return (isinstance(intent, Restart) and intent.roles) or [intent.gang]
