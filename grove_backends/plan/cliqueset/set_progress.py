"""How far a set's rollout or switch has come, and what it waits for."""

from collections.abc import Mapping, Sequence

from grove_backends.api.types import Obj
from grove_backends.objects.clock import stamp
from grove_backends.objects.conditions import clip
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.summary import Summary
from grove_backends.plan.gang.observed import Waiting
from grove_backends.plan.gang.waiting import foremost

GENERATION_HASH = "currentGenerationHash"


def switch_status(
    accepted: Accepted, seen: Sequence[Summary], stored: Obj, waiting: Waiting | None
) -> Obj:
    gangs = [gang for summary in seen for gang in summary.gangs]
    moving = [gang for gang in gangs if not gang.arrived]
    before: Obj = stored.get("switch", {})
    if not moving and not before:
        return {}
    target = moving[0].requested if moving else before.get("target", accepted.backend)
    if not moving and not any(gang.requested == target for gang in gangs):
        target = accepted.backend
    concerned = [gang for gang in gangs if gang.requested == target]
    moved = sum(gang.arrived for gang in concerned)
    state, message = "Done", ""
    if moving:
        refusal = next((s.translated for s in seen if not s.translated[0]), None)
        kept_back = foremost(gang.kept_back for gang in moving)
        if refusal:
            state, message = "Blocked", refusal[2]
        elif kept_back and all(gang.backend != gang.requested for gang in moving):
            state, message = "Blocked", ": ".join(filter(None, kept_back[1:]))
        elif accepted.on_delete:
            state, message = "Moving", "under OnDelete a gang moves once all its pods are deleted"
        else:
            state, message = "Moving", waiting.message if waiting else ""
    return {
        "target": target,
        "movedGangs": moved,
        "totalGangs": len(concerned),
        "progress": f"{moved}/{len(concerned)}",
        "state": state,
        "message": clip(message),
    }


def update_progress(
    accepted: Accepted,
    stored: Obj,
    summaries: Mapping[int, Summary] | None,
    turns: Sequence[int],
    now: float,
) -> Obj:
    progress: Obj = dict(stored.get("updateProgress", {}))
    entries = {e["replicaIndex"]: e for e in progress.pop("currentlyUpdating", ())}
    new_hash = stored.get(GENERATION_HASH, accepted.generation_hash)
    if new_hash != accepted.generation_hash or (turns and not (progress and entries)):
        still_open = (
            progress and "updateEndedAt" not in progress and new_hash == accepted.generation_hash
        )
        progress = progress if still_open else {"updateStartedAt": stamp(now)}
    if not progress:
        return {}
    if turns:
        fresh = {"updateStartedAt": stamp(now)}
        progress["currentlyUpdating"] = [
            entries.get(i, {"replicaIndex": i, **fresh}) for i in turns
        ]
    if summaries is not None:
        seen = summaries.values()
        progress.pop("waitingFor", None)
        progress.update(
            updatedPodCliquesCount=sum(summary.cliques[0] for summary in seen),
            totalPodCliquesCount=sum(summary.cliques[1] for summary in seen),
            updatedPodCliqueScalingGroupsCount=sum(summary.groups[0] for summary in seen),
            totalPodCliqueScalingGroupsCount=sum(summary.groups[1] for summary in seen),
        )
    if "updateEndedAt" not in progress:
        awaited = _awaited(accepted, summaries, turns)
        if awaited is None:
            progress["updateEndedAt"] = stamp(now)
        elif awaited:
            progress["waitingFor"] = clip(awaited)
    return progress


def _awaited(
    accepted: Accepted, summaries: Mapping[int, Summary] | None, turns: Sequence[int]
) -> str | None:
    """What the update waits for: empty if not yet known, None if it is over."""
    if summaries is None:
        return "" if accepted.rolling or turns else None
    unfinished = [
        index
        for index, s in summaries.items()
        if s.wants_turn or (accepted.rolling and not (s.updated and s.available))
    ]
    if not turns and not unfinished:
        return None
    index = turns[0] if turns else min(unfinished, key=lambda i: (summaries[i].available, i))
    summary = summaries[index]
    why = summary.waiting.message if summary.waiting else summary.translated[2]
    return f"replica {index}: {why or 'its pods are being replaced'}"
