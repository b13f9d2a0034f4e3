"""The status of a PodCliqueSet, summed from its replicas' summaries."""

from collections.abc import Iterable, Mapping, Sequence
from heapq import nsmallest

from grove_backends.api.types import Obj
from grove_backends.plan import kinds
from grove_backends.plan.accepted import Accepted
from grove_backends.plan.child_status import selector
from grove_backends.plan.clock import stamp
from grove_backends.plan.conditions import clip, condition, find, with_foreign
from grove_backends.plan.gang_status import ENFORCED, TRANSLATED, Verdict
from grove_backends.plan.meta import status_of
from grove_backends.plan.observed import Waiting
from grove_backends.plan.summary import Summary
from grove_backends.plan.turns import stored_turns
from grove_backends.plan.waiting import as_status, foremost
from grove_backends.plan.writes import Event, Plan

TOPOLOGY = "TopologyLevelsUnavailable"
_GANGS_LISTED = 100
_ERRORS_LISTED = 5
_SUMMED = ("waiting", "switch", "lastErrors", "podGangStatuses", "backend")


def plan_set_status(
    plan: Plan,
    owner: Obj,
    accepted: Accepted | None,
    verdicts: Mapping[str, Verdict],
    summaries: Mapping[int, Summary],
    turns: Sequence[int],
) -> None:
    """`verdicts` are the conditions that the set's own spec decides."""
    stored = status_of(owner)
    status = {
        "replicas": 0,
        "availableReplicas": 0,
        "updatedReplicas": 0,
        **stored,
        "observedGeneration": owner["metadata"]["generation"],
        "hpaPodSelector": selector(owner["metadata"]["name"]),
    }
    verdicts = dict(verdicts)
    if accepted:
        # Until every replica has been seen, after a restart say, the old figures stand.
        seen = [summaries[i] for i in sorted(summaries)]
        complete = len(seen) == accepted.replicas
        status["replicas"] = accepted.replicas
        if complete:
            status = {key: value for key, value in status.items() if key not in _SUMMED}
            status.update(_sums(accepted, seen, stored, plan.now))
            verdicts = _verdicts(seen, verdicts)
        elif find(owner, "Accepted").get("reason") == "LimitExceeded" and verdicts["Accepted"][0]:
            del verdicts["Accepted"]
        if (
            stored.get("currentGenerationHash", accepted.generation_hash)
            != accepted.generation_hash
        ):
            status["updatedReplicas"] = status["updatedReplicas"] if complete else 0
        status["currentGenerationHash"] = accepted.generation_hash
        progress = _progress(accepted, stored, summaries if complete else None, turns, plan.now)
        if progress:
            status["updateProgress"] = progress
    conditions = {c["type"]: c for c in stored.get("conditions", ()) if c["type"] != TOPOLOGY}
    conditions.update({t: condition(owner, plan.now, t, *v) for t, v in verdicts.items()})
    status["conditions"] = with_foreign(owner, sorted(conditions.values(), key=_type), [TOPOLOGY])
    events = _events(owner, status, verdicts, [i for i in turns if i not in stored_turns(owner)])
    plan.status(kinds.SET, owner, status, events, urgent=True)


def _type(entry: Obj) -> str:
    return str(entry["type"])


def _verdicts(seen: Sequence[Summary], own: Mapping[str, Verdict]) -> dict[str, Verdict]:
    down = [summary for summary in seen if not summary.available]
    available: Verdict = (True, "Available", "")
    if down:
        why = foremost(summary.waiting for summary in down)
        message = f"{len(seen) - len(down)} of {len(seen)} replicas are available"
        available = (
            (False, why.reason, f"{message}; {why.message}") if why else (False, "Pending", message)
        )
    verdicts = {
        "Translated": next((s.translated for s in seen if not s.translated[0]), TRANSLATED),
        "FullyEnforced": next((s.enforced for s in seen if not s.enforced[0]), ENFORCED),
        "Available": available,
        **own,
    }
    over_limit = next((summary.over_limit for summary in seen if summary.over_limit), None)
    if over_limit and verdicts["Accepted"][0]:
        verdicts["Accepted"] = (False, "LimitExceeded", over_limit)
    return verdicts


def _sums(accepted: Accepted, seen: Sequence[Summary], stored: Obj, now: float) -> Obj:
    gangs = [gang for summary in seen for gang in summary.gangs]
    listed = nsmallest(_GANGS_LISTED, gangs, key=lambda gang: gang.phase == "Running")
    waiting = foremost(s.waiting for s in seen if not s.available) or foremost(
        s.waiting for s in seen
    )
    optional = {
        "podGangStatuses": [{"name": gang.name, "phase": gang.phase} for gang in listed],
        "lastErrors": _errors((e for summary in seen for e in summary.errors), stored, now),
        "switch": _switch(accepted, seen, stored, waiting),
    }
    return {
        "availableReplicas": sum(summary.available for summary in seen),
        "updatedReplicas": sum(summary.available and summary.updated for summary in seen),
        "backend": ",".join(sorted({gang.backend for gang in gangs})) or accepted.backend,
        **as_status(waiting),
        **{key: value for key, value in optional.items() if value},
    }


def _errors(errors: Iterable[Waiting], stored: Obj, now: float) -> list[Obj]:
    since = {e.get("description"): e.get("observedAt") for e in stored.get("lastErrors", ())}
    found = nsmallest(_ERRORS_LISTED, errors)
    texts = [(e.reason, clip(": ".join(filter(None, (e.message, e.detail))))) for e in found]
    return [
        {"code": code, "description": text, "observedAt": since.get(text) or stamp(now)}
        for code, text in texts
    ]


def _switch(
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
        if refusal:
            state, message = "Blocked", refusal[2]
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


def _progress(
    accepted: Accepted,
    stored: Obj,
    summaries: Mapping[int, Summary] | None,
    turns: Sequence[int],
    now: float,
) -> Obj:
    progress: Obj = dict(stored.get("updateProgress", {}))
    entries = {e["replicaIndex"]: e for e in progress.pop("currentlyUpdating", ())}
    new_hash = stored.get("currentGenerationHash", accepted.generation_hash)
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


def _events(
    owner: Obj, status: Obj, verdicts: Mapping[str, Verdict], new_turns: Sequence[int]
) -> list[Event]:
    events = []
    for type_ in ("Accepted", "Translated", "FullyEnforced"):
        holds, reason, message = verdicts.get(type_, (None, "", ""))
        before = find(owner, type_)
        if holds is False and (before.get("status"), before.get("reason")) != ("False", reason):
            events.append(Event(reason, message, warning=True))
        elif holds and before.get("status") == "False":
            events.append(Event(type_, f"The set is {type_} again"))
    events += [Event("ReplicaUpdating", f"It is the turn of replica {i}") for i in new_turns]
    stored = status_of(owner)
    progress, before = status.get("updateProgress", {}), stored.get("updateProgress", {})
    if "updateEndedAt" in progress and before and "updateEndedAt" not in before:
        events.append(Event("UpdateEnded", "Every replica is up to date"))
    switch, before = status.get("switch", {}), stored.get("switch", {})
    if switch and any(switch[key] != before.get(key) for key in ("state", "target")):
        message = f"Switch to {switch['target']}: {switch['progress']} gangs. {switch['message']}"
        blocked = switch["state"] == "Blocked"
        events.append(Event(f"Switch{switch['state']}", message.strip(), warning=blocked))
    return events
