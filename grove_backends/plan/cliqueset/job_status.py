"""A job as a whole: when it has ended, its deadline, and its time to live."""

from collections.abc import Mapping
from typing import NamedTuple

from grove_backends.api.base import dump, load
from grove_backends.api.jobs import JobStatus, RunPolicy
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.clock import is_ahead, seconds, stamp
from grove_backends.objects.indexes import write_indexes
from grove_backends.objects.meta import status_of
from grove_backends.objects.writes import Plan, witness
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.runs import COMPLETE, FAILED, ended_as, succeeded_replicas
from grove_backends.plan.cliqueset.summary import RunSummary, Summary
from grove_backends.plan.gang.status import Verdict


class JobReport(NamedTuple):
    status: Obj
    # Complete or Failed, once the job has ended.
    verdicts: Mapping[str, Verdict]
    # The status has changed in a way that a later decision will rest on.
    decides: bool


def report_job(
    plan: Plan, owner: Obj, accepted: Accepted, policy: RunPolicy, summaries: Mapping[int, Summary]
) -> JobReport:
    """Also deletes a set whose time to live is over."""
    stored = load(JobStatus, status_of(owner).get("job")) or JobStatus()
    runs = {index: summary.run for index, summary in summaries.items() if summary.run}
    if ended := ended_as(owner):
        ttl, since = policy.ttl_seconds_after_finished, seconds(ended.get("lastTransitionTime"))
        # Timestamps are cut to the second, and early is worse than late.
        if ttl is not None and plan.reached(since + ttl + bool(ttl)):
            plan.delete(kinds.SET, owner, [witness(kinds.SET, owner)])
        verdict = (True, ended.get("reason", ""), ended.get("message", ""))
        return JobReport(dump(_raised(stored, runs)), {ended["type"]: verdict}, decides=False)

    succeeded = succeeded_replicas(owner)
    succeeded.update(i for i, run in runs.items() if run.outcome and run.outcome.succeeded)
    started = None if accepted.suspended else stored.start_time
    if not accepted.suspended and (started is None or is_ahead(started, plan.now)):
        started = stamp(plan.now)
    verdicts = _ending(plan, accepted.replicas, policy, runs, succeeded, started)
    changes: Obj = {"succeeded_indexes": write_indexes(succeeded) or None, "start_time": started}
    if len(runs) == accepted.replicas:
        changes |= _figures(accepted, runs)
    if verdicts:
        (state,) = verdicts
        changes |= {"state": state, "completion_time": stamp(plan.now), "pending_change": None}
    status = stored.model_copy(update=changes)
    status = _raised(status, runs) if verdicts else status
    timed = policy.active_deadline_seconds is not None and started != stored.start_time
    decides = bool(verdicts) or timed or status.succeeded_indexes != stored.succeeded_indexes
    return JobReport(dump(status), verdicts, decides)


def _raised(status: JobStatus, runs: Mapping[int, RunSummary]) -> JobStatus:
    """A job can fail before every replica has been seen, and outlasts its replicas' records."""
    attempt = max([status.attempt or 1, *(run.attempt for run in runs.values())])
    retries = max([status.retries or 0, *(run.retries for run in runs.values())])
    return status.model_copy(update={"attempt": attempt, "retries": retries})


def _ending(
    plan: Plan,
    replicas: int,
    policy: RunPolicy,
    runs: Mapping[int, RunSummary],
    succeeded: set[int],
    started: str | None,
) -> dict[str, Verdict]:
    outcomes = (run.outcome for _, run in sorted(runs.items()))
    if failures := [outcome for outcome in outcomes if outcome and not outcome.succeeded]:
        first = min(failures, key=lambda outcome: seconds(outcome.at))
        return {FAILED: (True, first.reason, first.message)}
    if replicas and succeeded.issuperset(range(replicas)):
        return {COMPLETE: (True, "Succeeded", "every replica has succeeded")}
    deadline = policy.active_deadline_seconds
    if deadline is None or started is None or not plan.reached(seconds(started) + 1 + deadline):
        return {}
    # A job that ended while the operator was down is judged by its pods.
    if len(runs) < replicas or any(run.deciding for run in runs.values()):
        return {}
    message = f"the job was still active after runPolicy.activeDeadlineSeconds, {deadline}"
    return {FAILED: (True, "DeadlineExceeded", message)}


def _figures(accepted: Accepted, runs: Mapping[int, RunSummary]) -> Obj:
    seen = [run for _, run in sorted(runs.items())]
    retried = [run for run in seen if run.last_failure]
    latest = max(retried, key=lambda run: run.retried_at, default=None)
    state = "Running" if any(run.placed for run in seen) else "Pending"
    return {
        "state": "Suspended" if accepted.suspended else state,
        "attempt": max((run.attempt for run in seen), default=None),
        "retries": max((run.retries for run in seen), default=None),
        "last_failure": latest and latest.last_failure,
        "pending_change": next((run.pending_change for run in seen if run.pending_change), None),
    }
