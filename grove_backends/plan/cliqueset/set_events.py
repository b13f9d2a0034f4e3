"""The Events that a change in a set's status calls for."""

from collections.abc import Iterator, Mapping, Sequence

from grove_backends.api.types import Obj
from grove_backends.objects.conditions import clip, find
from grove_backends.objects.meta import status_of
from grove_backends.objects.writes import Event
from grove_backends.plan.cliqueset.deadlines import UPDATING
from grove_backends.plan.cliqueset.extras import FIELD as EXTRAS
from grove_backends.plan.cliqueset.readiness import SUSPENDED
from grove_backends.plan.cliqueset.runs import COMPLETE, FAILED
from grove_backends.plan.gang.status import PROMISE_BROKEN, Verdict, broken_promises
from grove_backends.plan.gang.waiting import needs_attention


def set_events(
    owner: Obj, status: Obj, verdicts: Mapping[str, Verdict], new_turns: Sequence[int]
) -> list[Event]:
    events = []
    for type_ in ("Accepted", "Translated", "FullyEnforced"):
        holds, reason, message = verdicts.get(type_, (None, "", ""))
        before = find(owner, type_)
        is_new = (before.get("status"), before.get("reason")) != ("False", reason)
        if reason == PROMISE_BROKEN:
            is_new |= bool(broken_promises(message) - broken_promises(before.get("message", "")))
        if holds is False and is_new:
            events.append(Event(reason, message, warning=True))
        elif holds and before.get("status") == "False":
            events.append(Event(type_, f"The set is {type_} again"))
    events += _job_events(owner, verdicts)
    accepted, _, warnings = verdicts["Accepted"]
    if accepted and warnings and clip(warnings) != find(owner, "Accepted").get("message"):
        events.append(Event("SpecWarning", warnings, warning=True))
    _, reason, overdue = verdicts.get(UPDATING, (None, "", ""))
    if overdue and find(owner, UPDATING).get("reason") != reason:
        events.append(Event(reason, overdue, warning=True))
    events += [Event("ReplicaUpdating", f"It is the turn of replica {i}") for i in new_turns]
    stored = status_of(owner)
    if (had := stored.get("replicas", 0)) > status["replicas"]:
        events.append(
            Event("ScaledIn", f"The set goes from {had} replicas to {status['replicas']}")
        )
    extras, earlier = (_staying(found) for found in (status, stored))
    events += [Event("ExtraAdded", f"Replica {i} starts as an extra") for i in extras - earlier]
    gone = (index for index in earlier - extras if index >= status["replicas"])
    events += [Event("ExtraRemoved", f"The extra replica {index} goes") for index in gone]
    progress, before = status.get("updateProgress", {}), stored.get("updateProgress", {})
    if "updateEndedAt" in progress and before and "updateEndedAt" not in before:
        events.append(Event("UpdateEnded", "Every replica is up to date"))
    switch, before = status.get("switch", {}), stored.get("switch", {})
    if switch and any(switch[key] != before.get(key) for key in ("state", "target")):
        message = f"Switch to {switch['target']}: {switch['progress']} gangs. {switch['message']}"
        blocked = switch["state"] == "Blocked"
        events.append(Event(f"Switch{switch['state']}", message.strip(), warning=blocked))
    reason = status.get("waiting", {}).get("reason")
    under_way = extras or progress.get("currentlyUpdating") or switch.get("state") == "Moving"
    under_way = under_way and "job" not in status
    if under_way and needs_attention(reason) and reason != stored.get("waiting", {}).get("reason"):
        what = "Switch" if switch.get("state") in ("Moving", "Blocked") else "Update"
        message = f"Nothing further is taken down: {status['waiting']['message']}"
        events.append(Event(f"{what}Stalled", message, warning=True))
    return events


def _job_events(owner: Obj, verdicts: Mapping[str, Verdict]) -> Iterator[Event]:
    for type_ in (COMPLETE, FAILED):
        if type_ in verdicts and find(owner, type_).get("status") != "True":
            yield Event(type_, f"The job has ended: {verdicts[type_][2]}", warning=type_ == FAILED)
    if SUSPENDED in verdicts:
        was, reason = find(owner, SUSPENDED).get("reason", "Resumed"), verdicts[SUSPENDED][1]
        if was == "Resumed" != reason:
            yield Event(SUSPENDED, "spec.suspend is set, so every live pod goes")
        elif was != "Resumed" == reason:
            yield Event("Resumed", "spec.suspend is no longer set, so every replica starts whole")


def _staying(status: Obj) -> set[int]:
    return {e.get("replicaIndex", 0) for e in status.get(EXTRAS, ()) if not e.get("leaving")}
