"""The status of a PodCliqueSet, summed from its replicas' summaries."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice

from grove_backends.api.base import dump_changed
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.clock import seconds, stamp
from grove_backends.objects.conditions import clip, condition, find, with_foreign
from grove_backends.objects.meta import status_of
from grove_backends.objects.writes import Plan
from grove_backends.plan.cliqueset.accepted import GENERATION_HASH, PREVIOUS_HASH, Accepted
from grove_backends.plan.cliqueset.child_status import selector
from grove_backends.plan.cliqueset.deadlines import UPDATING, in_progress
from grove_backends.plan.cliqueset.extras import FIELD as EXTRAS
from grove_backends.plan.cliqueset.extras import Extras
from grove_backends.plan.cliqueset.job_status import report_job
from grove_backends.plan.cliqueset.readiness import (
    PROGRESSING,
    SUSPENDED,
    is_ready,
    readiness,
    suspension,
)
from grove_backends.plan.cliqueset.reported import is_observed, is_refused
from grove_backends.plan.cliqueset.set_events import set_events
from grove_backends.plan.cliqueset.set_progress import (
    switch_status,
    update_progress,
)
from grove_backends.plan.cliqueset.summaries import Summaries
from grove_backends.plan.cliqueset.summary import GangSummary, Summary
from grove_backends.plan.cliqueset.turns import stored_turns
from grove_backends.plan.gang.observed import Observed, Waiting
from grove_backends.plan.gang.status import TRANSLATED, Verdict, least_enforced
from grove_backends.plan.gang.waiting import as_status, foremost, foremost_errors
from grove_backends.plan.policy.progress import is_open

TOPOLOGY = "TopologyLevelsUnavailable"
# The spec is sound, but for an object that it names and that may yet be applied.
REFERENCE_MISSING = "ReferenceMissing"
_GANGS_LISTED = 100
_SUMMED = ("waiting", "switch", "lastErrors", "podGangStatuses", "backend")
_NONE = {"replicas": 0, "availableReplicas": 0, "updatedReplicas": 0}


def keep_baseline(
    plan: Plan, owner: Obj, observed: Observed, running: Accepted, wanted: Accepted
) -> bool:
    """Stores the running templates' hash in status before an edit replaces them.

    An update is reported when that hash changes, and a new set's first status may still be
    deferred. Returns whether `wanted` may be stored.
    """
    stored = status_of(owner)
    refused = (kinds.SET.kind, running.name) in observed.refusals
    if refused or GENERATION_HASH in stored or wanted.generation_hash == running.generation_hash:
        return True
    plan.status(
        kinds.SET, owner, {**_NONE, **stored, GENERATION_HASH: running.generation_hash}, urgent=True
    )
    return False


def plan_set_status(
    plan: Plan,
    owner: Obj,
    accepted: Accepted | None,
    verdicts: Mapping[str, Verdict],
    summaries: Summaries,
    turns: list[int],
    *,
    reported: bool = True,
    errors: Iterable[Waiting] = (),
    adoption: Obj | None = None,
    extras: Extras | None = None,
) -> None:
    """`verdicts` are the conditions that the set's own spec decides, and `errors` its own writes'.

    `observedGeneration` stays behind until every replica has `reported` on the accepted spec.
    """
    if not reported and is_observed(owner) and is_refused(owner):
        return  # No new generation would tell a reader that the figures are still the old ones.
    stored, generation = status_of(owner), owner["metadata"]["generation"]
    status = {
        **_NONE,
        **stored,
        "observedGeneration": generation if reported else stored.get("observedGeneration", -1),
        "hpaPodSelector": selector(owner["metadata"]["name"]),
    }
    status.pop("adoption", None)
    if adoption is not None:
        status["adoption"] = adoption
    verdicts, behind = dict(verdicts), status["observedGeneration"] != generation
    ready, decides = PROGRESSING if behind else None, False
    if accepted:
        # Until every replica has been seen, after a restart say, the old figures stand.
        seen = list(summaries.samples().values())
        complete = len(summaries) == accepted.replicas
        status["replicas"], extras = accepted.replicas, extras or Extras()
        previous = (
            None if complete and all(s.updated for s in seen) else accepted.previous_hash(owner)
        )
        listed = [dump_changed(extra) for extra in extras.wanted]
        status.update({PREVIOUS_HASH: previous, EXTRAS: listed or None})
        status = {key: value for key, value in status.items() if value is not None}
        # Until the extras too have been seen, nothing says that a replica has no stand-in.
        complete &= len(extras.seen()) == len(extras.staying) or listed != stored.get(EXTRAS)
        if complete:
            status = {key: value for key, value in status.items() if key not in _SUMMED}
            status.update(_sums(accepted, summaries, seen, extras, errors, stored, plan.now))
            verdicts = _verdicts(seen, status["availableReplicas"], accepted.replicas, verdicts)
        elif find(owner, "Accepted").get("reason") == "LimitExceeded" and verdicts["Accepted"][0]:
            verdicts["Accepted"] = (False, "LimitExceeded", find(owner, "Accepted")["message"])
        if behind and not complete:
            _lower_old_figures(status, verdicts)
        if not complete and stored.get(GENERATION_HASH) != accepted.generation_hash:
            status["updatedReplicas"] = 0
        status[GENERATION_HASH] = accepted.generation_hash
        progress = update_progress(
            accepted, stored, summaries if complete else None, turns, extras, plan.now
        )
        if progress:
            status["updateProgress"] = progress
        if complete or is_open(progress) != (
            find(owner, UPDATING).get("status", "False") != "False"
        ):
            overdue = _overdue(plan, owner, accepted, seen, extras, progress) if complete else ""
            verdicts[UPDATING] = in_progress(is_open(progress), overdue)
        if accepted.job:
            status["job"], ended, decides = report_job(
                plan, owner, accepted, accepted.job, summaries
            )
            verdicts.update(ended)
        if accepted.suspended or find(owner, SUSPENDED):
            verdicts.update(suspension(accepted, owner, seen if complete else None))
            # Left as True after a resume, it would seem to answer the next suspension.
            decides |= not accepted.suspended and find(owner, SUSPENDED).get("status") == "True"
        if complete and not behind:
            ready = is_ready(accepted, summaries, verdicts, status)
    else:
        status.pop("waiting", None)
        if verdicts["Accepted"][1] == REFERENCE_MISSING:
            status.update(as_status(Waiting(*verdicts["Accepted"][1:])))
    if ready := (ready if verdicts["Accepted"][0] else verdicts["Accepted"]):
        verdicts.update(readiness(ready))
    conditions = {c["type"]: c for c in stored.get("conditions", ()) if c["type"] != TOPOLOGY}
    conditions.update({t: condition(owner, plan.now, t, *v) for t, v in verdicts.items()})
    status["conditions"] = with_foreign(owner, sorted(conditions.values(), key=_type), [TOPOLOGY])
    events = set_events(owner, status, verdicts, [i for i in turns if i not in stored_turns(owner)])
    # These record no decision: a new set's first status, and one that is about to be overtaken.
    new = stored.keys() <= {"observedGeneration"} and generation == 1
    plan.status_can_wait = (new or behind) and bool(verdicts["Accepted"][0])
    decides |= turns != stored_turns(owner) or status.get(EXTRAS) != stored.get(EXTRAS)
    plan.status(kinds.SET, owner, status, events, urgent=decides)


def _overdue(
    plan: Plan,
    owner: Obj,
    accepted: Accepted,
    seen: Sequence[Summary],
    extras: Extras,
    progress: Obj,
) -> str:
    if found := next((summary.overdue for summary in seen if summary.overdue), ""):
        return found
    # Replicas that are down may leave no turn to give, and then no replica's clock runs.
    down = find(owner, "Available")
    stuck = is_open(progress) and "currentlyUpdating" not in progress
    causes = [extra.added_at for extra in extras.wanted] if extras.waiting() else []
    causes += [down.get("lastTransitionTime")] if down.get("status") == "False" else []
    if not (stuck and accepted.progress_deadlines and causes) or accepted.paused:
        return ""
    since = max(map(seconds, (*causes, progress.get("updateStartedAt"))))
    late = plan.reached(since + 1 + max(accepted.progress_deadlines))
    return "no replica has had a turn within progressDeadline" if late else ""


def _lower_old_figures(status: Obj, verdicts: dict[str, Verdict]) -> None:
    """Replicas that a scale has just added are not available, nor those that it took."""
    replicas = status["replicas"]
    for count in ("availableReplicas", "updatedReplicas"):
        status[count] = min(status[count], replicas)
    if (available := status["availableReplicas"]) < replicas:
        verdicts["Available"] = (False, "Pending", _available(available, replicas))


def _available(available: int, replicas: int) -> str:
    return f"{available} of {replicas} replicas are available"


def _type(entry: Obj) -> str:
    return str(entry["type"])


def _verdicts(
    seen: Sequence[Summary], serving: int, replicas: int, own: Mapping[str, Verdict]
) -> dict[str, Verdict]:
    available: Verdict = (True, "Available", "")
    if serving < replicas:
        why = foremost(summary.waiting for summary in seen if not summary.serving)
        message = _available(serving, replicas)
        available = (
            (False, why.reason, f"{message}; {why.message}") if why else (False, "Pending", message)
        )
    verdicts = {
        "Translated": next((s.translated for s in seen if not s.translated[0]), TRANSLATED),
        "FullyEnforced": least_enforced(summary.enforced for summary in seen),
        "Available": available,
        **own,
    }
    over_limit = next((summary.over_limit for summary in seen if summary.over_limit), None)
    if over_limit and verdicts["Accepted"][0]:
        verdicts["Accepted"] = (False, "LimitExceeded", over_limit)
    return verdicts


def _sums(
    accepted: Accepted,
    summaries: Summaries,
    seen: Sequence[Summary],
    extras: Extras,
    errors: Iterable[Waiting],
    stored: Obj,
    now: float,
) -> Obj:
    """`seen` are the samples of `summaries`."""
    gangs = chain(_gangs(summaries, running=False), _gangs(summaries, running=True))
    listed = islice(gangs, _GANGS_LISTED)
    backends = {gang.backend for summary in seen for gang in summary.gangs}
    waiting = (
        foremost(s.waiting for s in seen if not s.available)
        or extras.waiting()
        or foremost(s.waiting for s in seen)
    )
    failing = [*(summaries[index] for index in summaries.where(lambda s: s.errors)), *extras.seen()]
    serving = summaries.total(lambda s: s.serving) + sum(s.serving for s in extras.seen())
    optional = {
        "podGangStatuses": [{"name": gang.name, "phase": gang.phase} for gang in listed],
        "lastErrors": _errors([*errors, *(e for s in failing for e in s.errors)], stored, now),
        "switch": switch_status(accepted, summaries, stored, waiting, extras),
    }
    return {
        # An extra counts only for the replica that it stands in for.
        "availableReplicas": min(serving, len(summaries)),
        "updatedReplicas": summaries.total(lambda s: s.available and s.updated),
        "backend": ",".join(sorted(backends)) or accepted.backend,
        **as_status(waiting),
        **{key: value for key, value in optional.items() if value},
    }


def _gangs(summaries: Summaries, *, running: bool) -> Iterator[GangSummary]:
    def those(summary: Summary) -> list[GangSummary]:
        return [gang for gang in summary.gangs if (gang.phase == "Running") == running]

    for index in summaries.where(those):
        yield from those(summaries[index])


def _errors(errors: Iterable[Waiting], stored: Obj, now: float) -> list[Obj]:
    since = {e.get("description"): e.get("observedAt") for e in stored.get("lastErrors", ())}
    found = foremost_errors(errors)
    texts = [(e.reason, clip(": ".join(filter(None, (e.message, e.detail))))) for e in found]
    return [
        {"code": code, "description": text, "observedAt": since.get(text) or stamp(now)}
        for code, text in texts
    ]
