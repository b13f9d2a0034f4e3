"""The rules for moving many sets: which move, in what order, and when to stop. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.objects.meta import annotations_of, is_deleted, labels_of
from grove_backends.reports.progress import move_progress
from grove_backends.reports.snapshot import SetSnapshot, backend_of


class State(StrEnum):
    MOVED = "Moved"
    ALREADY_THERE = "AlreadyThere"
    ENDED = "Ended"
    DELETED = "Deleted"
    PENDING = "Pending"
    MOVING = "Moving"
    DEFERRED = "Deferred"
    REFUSED = "Refused"
    CHANGED = "Changed"
    BLOCKED = "Blocked"
    STALLED = "Stalled"
    FAILED = "Failed"


# Nothing is left to do for a set in one of these.
FINISHED = (State.MOVED, State.ALREADY_THERE, State.ENDED, State.DELETED)
HALTING = (State.BLOCKED, State.STALLED, State.FAILED)


class Standing(NamedTuple):
    state: State
    message: str = ""
    # Whether a label has yet to be set, on the set or on its gangs.
    needs_label: bool = False


REPLACED = Standing(State.CHANGED, "a new set has taken its name")


@dataclass
class Entry:
    """One set of a migration, as it was last seen."""

    snapshot: SetSnapshot
    move: Obj
    standing: Standing
    # False for one that the selector has lost because an earlier run labelled it.
    selected: bool = True
    applied: bool = False
    progress: Obj | None = None

    @property
    def title(self) -> str:
        return f"{self.snapshot.namespace}/{self.snapshot.name}"

    @property
    def state(self) -> State:
        return self.standing.state

    @property
    def causes_downtime(self) -> bool:
        """A move that is under way goes on whatever the user answers, so it does not count."""
        return bool(self.standing.needs_label and self.move["downtime"])

    @property
    def staying(self) -> list[str]:
        """The gangs that keep their own label."""
        return [*self.move["stayingGangs"], *(() if self.applied else _to_reset(self.move))]


def assess(snapshot: SetSnapshot, move: Obj) -> Standing:
    """`move` is the set's forecast."""
    target, refusal, reset = move["to"], move["refusal"], _to_reset(move)
    if is_deleted(snapshot.manifest):
        return Standing(State.DELETED)
    if refusal and refusal["reason"] == "JobEnded":
        return Standing(State.ENDED, refusal["message"])
    labelled, later = _label(snapshot) == target, deferral(snapshot, move)
    progress = move_progress(snapshot, target, {*move["stayingGangs"], *reset})
    if progress["state"] == "Done":
        if not reset and (labelled or _runs_on_unlabelled(snapshot, target)):
            return Standing(State.ALREADY_THERE, remainder(move, move["stayingGangs"]))
    elif labelled and not later and any(map(backend_of, snapshot.gangs)):
        # Even if it is blocked: it goes on by itself once the obstacle is gone.
        may_reset = bool(reset) and not (refusal or snapshot.paused)
        return Standing(State.MOVING, progress["message"], may_reset)
    if refusal:
        return Standing(State.REFUSED, f"{refusal['reason']}: {refusal['message']}")
    if snapshot.paused:
        # With the label it would move whenever it is resumed, outside the limit.
        resume = f"grove-backends rollout resume {snapshot.name} -n {snapshot.namespace}"
        return Standing(State.REFUSED, f"Paused: resume it first, with: {resume}")
    if later and labelled and not reset:
        return Standing(State.DEFERRED, later)
    return Standing(State.PENDING, needs_label=True)


def reassess(shown: Entry, snapshot: SetSnapshot, move: Obj, *, selected: bool) -> Standing:
    """At a set's turn. The user agreed to `shown`, and to nothing worse."""
    if not is_same_set(shown.snapshot, snapshot):
        return REPLACED
    standing = assess(snapshot, move)
    if not standing.needs_label:
        return standing
    if (asked := _label(snapshot)) not in (_label(shown.snapshot), move["to"]):
        objection = f"its label was {f'changed to {asked!r}' if asked else 'removed'} meanwhile"
    elif not selected:
        objection = "it no longer matches the selector"
    elif move["downtime"] and not shown.causes_downtime:
        objection = "its move would now cause downtime, which was not accepted"
    else:
        return standing
    return Standing(State.MOVING if standing.state is State.MOVING else State.CHANGED, objection)


def deferral(snapshot: SetSnapshot, move: Obj) -> str:
    """What the move waits for, if the label alone does not bring it about."""
    started = snapshot.status.get("job", {}).get("state") == "Running"
    if move["nextAttemptGangs"] or (started and move["unplacedGangs"]):
        return "a job that has started moves with its next attempt"
    if move["onDelete"] and move["restartedGangs"]:
        return "under OnDelete a gang moves once you delete its pods"
    return ""


def remainder(move: Obj, staying: Sequence[str]) -> str:
    """What a move that is done leaves on other backends."""
    parts = [f"gangs with their own label ({len(staying)})"] if staying else []
    if move["heldGangs"]:
        parts.append(f"the replicas below the partition, {move['partition']}")
    return f"but for {' and '.join(parts)}" if parts else ""


def in_order(entries: Sequence[Entry]) -> list[Entry]:
    """Sets in mid-move go first, also those on their way to another backend."""

    def rank(entry: Entry) -> tuple[bool, bool, str, str]:
        at_rest = entry.snapshot.status.get("switch", {}).get("state") != "Moving"
        where = entry.snapshot.namespace, entry.snapshot.name
        return entry.state is not State.MOVING, at_rest, *where

    return sorted(entries, key=rank)


def next_turn(entries: Sequence[Entry], limit: int) -> Entry | None:
    """The set that may start now."""
    moving = [entry for entry in entries if entry.state is State.MOVING]
    # A block is given a few seconds to clear, and nothing starts during those either.
    blocked = any(entry.progress and entry.progress["state"] == "Blocked" for entry in moving)
    if len(moving) >= limit or blocked or any(entry.state in HALTING for entry in entries):
        return None
    return next((entry for entry in entries if entry.state is State.PENDING), None)


def is_same_set(before: SetSnapshot, now: SetSnapshot) -> bool:
    return bool(before.manifest["metadata"]["uid"] == now.manifest["metadata"]["uid"])


def is_observed(snapshot: SetSnapshot) -> bool:
    """A forecast rests on the accepted spec, so it is out of date until an edit is taken up."""
    generation = snapshot.manifest["metadata"]["generation"]
    return bool(snapshot.status.get("observedGeneration") == generation)


def _label(snapshot: SetSnapshot) -> str | None:
    return labels_of(snapshot.manifest).get(labels.BACKEND)


def _to_reset(move: Obj) -> list[str]:
    return list(move.get("resetGangs", ()))


def _runs_on_unlabelled(snapshot: SetSnapshot, target: str) -> bool:
    """Whether the default, a `schedulerName` or a queue label has put every gang there."""
    choices = {
        choice
        for gang in snapshot.gangs
        for choice in (
            annotations_of(gang).get(labels.INHERITED_BACKEND),
            labels_of(gang).get(labels.BACKEND),
        )
    }
    return _label(snapshot) is None and choices == {target}
