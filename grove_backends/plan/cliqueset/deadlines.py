"""When each update in a replica last made progress, and which are past their `progressDeadline`."""

from collections.abc import Mapping
from typing import NamedTuple

from grove_backends.objects.clock import is_ahead, seconds
from grove_backends.objects.meta import status_of
from grove_backends.objects.writes import Plan
from grove_backends.plan.cliqueset.decision import Decision
from grove_backends.plan.gang.status import Verdict
from grove_backends.plan.policy.progress import (
    POD_SELECTION,
    UNIT_SELECTION,
    has_pods_to_replace,
    is_stored,
)
from grove_backends.plan.policy.replica import Clique, Group, Replica

UPDATING = "UpdateInProgress"
DEADLINE_EXCEEDED = "ProgressDeadlineExceeded"
PROGRESSED_AT = "lastProgressedAt"


class Clock(NamedTuple):
    progressed_at: float
    # Why it is overdue, if it is.
    overdue: str = ""


def read_clocks(
    plan: Plan, replica: Replica, decision: Decision, generation: str
) -> Mapping[str, Clock]:
    """By the name of the clique or group. No clock runs while the replica awaits its turn."""
    runs = not replica.rules.frozen and (decision.has_turn or not has_pods_to_replace(replica))
    parts = replica.updating() if runs else []
    since = {part: _progressed_at(part, decision, generation, plan.now) for part in parts}
    # Updates that share a gang go one after another, so one that waits goes by the others' clocks.
    clocks, latest = {}, max(since.values(), default=0.0)
    for part, own in since.items():
        start = latest if part.selection.current is None else own
        deadline = part.pace.deadline_seconds
        # Timestamps are cut to the second.
        late = deadline is not None and plan.reached(start + 1 + deadline)
        message = f"{part.name} has made no progress within its progressDeadline" if late else ""
        clocks[part.name] = Clock(own, message)
    return clocks


def in_progress(updating: bool, overdue: str) -> Verdict:
    if not updating:
        return False, "NoActiveUpdate", ""
    return (None, DEADLINE_EXCEEDED, overdue) if overdue else (True, "Progressing", "")


def _progressed_at(part: Clique | Group, decision: Decision, generation: str, now: float) -> float:
    """Steps count, and not pods: one that fails and is replaced over and over is no progress."""
    stored = status_of(part.stored).get("updateProgress", {})
    before = stored.get(UNIT_SELECTION if isinstance(part, Group) else POD_SELECTION, {})
    selection = decision.selections.get(part.name, part.selection)
    same = is_stored(selection, before) and stored.get("podCliqueSetGenerationHash") == generation
    time = stored.get(PROGRESSED_AT)
    return seconds(time) if same and time and not is_ahead(time, now) else now
