"""Which replicas of a set may take serving pods down, for a rollout or a move."""

from collections.abc import Sequence, Set

from grove_backends.api.types import Obj
from grove_backends.objects.meta import status_of
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.summaries import Summaries
from grove_backends.plan.cliqueset.summary import Summary
from grove_backends.plan.gang.waiting import is_failure, is_unplaced


def stored_turns(owner: Obj) -> list[int]:
    entries = status_of(owner).get("updateProgress", {}).get("currentlyUpdating", ())
    return [entry["replicaIndex"] for entry in entries]


def next_turns(
    accepted: Accepted,
    turns: Sequence[int],
    summaries: Summaries,
    dirty: Set[int],
    cover: int = 0,
) -> list[int]:
    """A `dirty` replica may have gone down since its summary was made. `cover` extras serve."""
    if accepted.suspended:
        return []
    turns = [index for index in turns if 0 <= index < accepted.replicas]
    if len(summaries) < accepted.replicas:
        return turns
    turns = [index for index in turns if _keeps_turn(accepted, summaries[index])]
    if any(i not in turns for i in summaries.where(lambda s: s.wants_turn and _fails(s))):
        # Waiting for room may take for ever, and must not keep a mended template from others.
        turns = [index for index in turns if not _waits_for_room(summaries[index])]
    budget = accepted.spec.update_strategy.max_unavailable + cover
    # A replica that is down for reasons of its own uses up the budget all the same.
    down = {*turns, *summaries.where(lambda summary: not summary.steady)}
    waiting = [i for i in summaries.where(lambda summary: summary.wants_turn) if i not in turns]
    for index in sorted(waiting, key=lambda i: (summaries[i].scheduled, summaries[i].available, i)):
        maybe_down = down.union(i for i in dirty if i != index and i in summaries)
        if len(turns) >= max(1, budget) or (index not in down and len(maybe_down) >= budget):
            break
        turns.append(index)
        down.add(index)
    return turns


def _fails(summary: Summary) -> bool:
    return not summary.available and is_failure(summary.waiting)


def _waits_for_room(summary: Summary) -> bool:
    return not (summary.scheduled or summary.wants_turn) and is_unplaced(summary.waiting)


def _keeps_turn(accepted: Accepted, summary: Summary) -> bool:
    if summary.wants_turn or summary.busy or (accepted.max_surge and not summary.whole):
        return True
    return accepted.rolling and not summary.available
