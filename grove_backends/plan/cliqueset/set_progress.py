"""How far a set's rollout or switch has come, and what it waits for."""

from collections.abc import Iterable, Mapping, Sequence

from grove_backends.api.types import Obj
from grove_backends.objects.clock import stamp
from grove_backends.objects.conditions import clip
from grove_backends.plan.cliqueset.accepted import GENERATION_HASH, Accepted
from grove_backends.plan.cliqueset.extras import Extras
from grove_backends.plan.cliqueset.summaries import Summaries
from grove_backends.plan.cliqueset.summary import Summary
from grove_backends.plan.gang.observed import Waiting
from grove_backends.plan.gang.waiting import foremost
from grove_backends.plan.policy.progress import is_open

PAUSED = "updateStrategy.paused is set; resume it with: grove-backends rollout resume"
_SCOPE = ("inScopeStandalonePodCliques", "inScopePodCliqueScalingGroups")


def switch_status(
    accepted: Accepted,
    summaries: Summaries,
    stored: Obj,
    waiting: Waiting | None,
    extras: Extras,
) -> Obj:
    start = accepted.partition
    gangs = [gang for summary in summaries.samples(start).values() for gang in summary.gangs]
    moving = [gang for gang in gangs if not gang.arrived]
    before: Obj = stored.get("switch", {})
    if not moving and not before:
        return {}
    target = moving[0].requested if moving else before.get("target", accepted.backend)
    if not moving and not any(gang.requested == target for gang in gangs):
        target = accepted.backend
    concerned = summaries.total(lambda s: sum(g.requested == target for g in s.gangs), start)
    moved = summaries.total(
        lambda s: sum(g.requested == target and g.arrived for g in s.gangs), start
    )
    state, message = "Done", ""
    if moving:
        seen = summaries.samples().values()
        refusal = next((s.translated for s in seen if not s.translated[0]), None)
        kept_back = foremost(gang.kept_back for gang in moving)
        if refusal:
            state, message = "Blocked", refusal[2]
        elif kept_back and all(gang.backend != gang.requested for gang in moving):
            state, message = "Blocked", ": ".join(filter(None, kept_back[1:]))
        elif accepted.job:
            state, message = "Moving", "a job moves with its next attempt, or a resume"
        elif accepted.on_delete:
            state, message = "Moving", "under OnDelete a gang moves once all its pods are deleted"
        else:
            state, message = (
                "Moving",
                PAUSED if accepted.paused else waiting.message if waiting else "",
            )
    elif extras.wanted and before.get("state") == "Moving":
        state, message = "Moving", "the extra replica has yet to go"
    return {
        "target": target,
        "movedGangs": moved,
        "totalGangs": concerned,
        "progress": f"{moved}/{concerned}",
        "state": state,
        "message": clip(message),
    }


def update_progress(
    accepted: Accepted,
    stored: Obj,
    summaries: Summaries | None,
    turns: Sequence[int],
    extras: Extras,
    now: float,
) -> Obj:
    progress: Obj = dict(stored.get("updateProgress", {}))
    entries = {e["replicaIndex"]: e for e in progress.pop("currentlyUpdating", ())}
    new_hash = stored.get(GENERATION_HASH, accepted.generation_hash)
    begins = (turns or extras.wanted) and not (entries or is_open(progress))
    if new_hash != accepted.generation_hash or begins:
        scope = {key: progress[key] for key in _SCOPE if key in progress}
        progress = {"updateStartedAt": stamp(now), **scope}
    if not progress:
        return {}
    if turns:
        fresh = {"updateStartedAt": stamp(now)}
        progress["currentlyUpdating"] = [
            entries.get(i, {"replicaIndex": i, **fresh}) for i in turns
        ]
    if summaries is not None:
        progress.pop("waitingFor", None)
        progress.update(_scope(accepted, progress, summaries.samples().values()))
        if turns:
            updating = progress["currentlyUpdating"]
            progress["currentlyUpdating"] = [_with_message(entry, summaries) for entry in updating]
        progress.update(
            updatedPodCliquesCount=summaries.total(lambda summary: summary.cliques[0]),
            totalPodCliquesCount=summaries.total(lambda summary: summary.cliques[1]),
            updatedPodCliqueScalingGroupsCount=summaries.total(lambda summary: summary.groups[0]),
            totalPodCliqueScalingGroupsCount=summaries.total(lambda summary: summary.groups[1]),
        )
    if "updateEndedAt" not in progress:
        awaited = _awaited(accepted, summaries, turns, extras)
        if awaited is None:
            progress["updateEndedAt"] = stamp(now)
        elif awaited:
            progress["waitingFor"] = clip(awaited)
    in_scope = is_open(progress) and accepted.coherent
    return {k: v for k, v in progress.items() if k not in _SCOPE or (v and in_scope)}


def _scope(accepted: Accepted, progress: Obj, seen: Iterable[Summary]) -> Obj:
    """It only grows, until the update ends."""
    found = {name for summary in seen for name in summary.scope}
    parts = [clique.name for clique in accepted.standalone], accepted.groups
    return {
        key: [name for name in names if name in found or name in progress.get(key, ())]
        for key, names in zip(_SCOPE, parts, strict=True)
    }


def _with_message(entry: Obj, summaries: Mapping[int, Summary]) -> Obj:
    waiting = summaries[entry["replicaIndex"]].waiting
    rest = {key: value for key, value in entry.items() if key != "message"}
    return {**rest, "message": clip(waiting.message)} if waiting else rest


def _awaited(
    accepted: Accepted,
    summaries: Summaries | None,
    turns: Sequence[int],
    extras: Extras,
) -> str | None:
    """What the update waits for: empty if not yet known, None if it is over."""
    if accepted.suspended and not extras.wanted:
        return None  # Every pod that it has from now on is of the newest template.
    if summaries is None:
        return "" if accepted.rolling or turns or extras.wanted else None

    def is_behind(summary: Summary) -> bool:
        if accepted.rolling and not (summary.updated and summary.steady):
            return True
        # While paused, a replica that has yet to move asks for no turn.
        held = accepted.paused and not (accepted.on_delete or accepted.job)
        return held and not all(gang.arrived for gang in summary.gangs)

    unfinished = [
        index
        for index, s in (summaries.samples() | summaries.samples(accepted.partition)).items()
        if s.wants_turn or (index >= accepted.partition and is_behind(s))
    ]
    if not turns and not unfinished:
        return "the extra replica has yet to go" if extras.wanted else None
    if accepted.paused and not turns:
        return PAUSED
    index = turns[0] if turns else min(unfinished, key=lambda i: (summaries[i].available, i))
    summary = summaries[index]
    if summary.available and (extra := extras.waiting()):
        return extra.message
    why = summary.waiting.message if summary.waiting else summary.translated[2]
    if not why and (summary.settling or any(found.settling for found in extras.seen())):
        why = "new pods have not been ready for minReadySeconds yet"
    return f"replica {index}: {why or 'its pods are being replaced'}"
