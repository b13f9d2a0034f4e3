"""Retries the stage of a job in which a pod has failed or was lost, or ends the job."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from grove_backends.api.jobs import OnExitCodes, Outcome, PodFailureRule, Run
from grove_backends.objects.clock import stamp
from grove_backends.objects.writes import Event, Witness
from grove_backends.plan.gang.attendance import Loss
from grove_backends.plan.gang.endings import Exit
from grove_backends.plan.gang.pod import Pod
from grove_backends.plan.policy import peers
from grove_backends.plan.policy.intents import Intent, Store, WakeAt
from grove_backends.plan.policy.replica import Clique, Job, Replica
from grove_backends.plan.policy.retries import next_retry, pause_after
from grove_backends.plan.policy.runs import open_to_judgement, start_anew

# Among the pods of one stage. Ignore is above Count, as a disrupted pod makes its peers fail.
_PRECEDENCE = ("FailJob", "Ignore", "Count")


class _Failure(NamedTuple):
    action: str
    message: str
    grounds: Sequence[Witness] = ()


def intents(replica: Replica) -> Iterator[Intent]:
    if (found := open_to_judgement(replica)) is None:
        return
    job, stored = found
    failures, crashes, crashed = {}, dict(stored.container_restarts), []
    for stage, cliques in peers.peers_of(replica).items():
        if failure := _worst_loss(job, cliques) or (yield from _breach(replica, cliques)):
            failures[stage] = failure
        for pod, count in _restarts_under_on_failure(cliques):
            if count > crashes.get(key := pod.uid[-12:], 0):
                crashes[key] = count
                crashed.append(pod)
    run = stored.model_copy(update={"container_restarts": crashes})
    left = job.policy.backoff_limit - run.retries - sum(crashes.values())
    by_action = {failure.action: failure for failure in reversed(failures.values())}
    if fatal := by_action.get("FailJob"):
        yield _fail(replica, run, "PodFailurePolicy", fatal)
    elif (counted := by_action.get("Count")) and left < 1:
        yield _fail(replica, run, "BackoffLimitExceeded", counted)
    elif crashed and left < 0:
        crash = _Failure("Count", peers.crash_in_words(peers.most_crashed(crashed)))
        yield _fail(replica, run, "BackoffLimitExceeded", crash)
    elif failures:
        yield _retry(replica, run, [*failures], counted or by_action["Ignore"])
    elif crashed:
        yield Store(gang=replica.base, run=run)


def _worst_loss(job: Job, cliques: Sequence[Clique]) -> _Failure | None:
    policy = job.policy.pod_failure_policy
    rules = policy.rules if policy else []
    judged = [(*_judge(rules, loss), clique, loss) for clique, loss in peers.losses_in(cliques)]
    if not judged:
        return None
    action, culprit, clique, loss = min(judged, key=lambda entry: _PRECEDENCE.index(entry[0]))
    others = f", and {len(judged) - 1} more failed or went" * (len(judged) > 1)
    message = peers.loss_in_words(loss, culprit) + others
    return _Failure(action, message, peers.grounds_of(clique, loss.witness))


def _judge(rules: Sequence[PodFailureRule], loss: Loss) -> tuple[str, Exit | None]:
    """The action of the first rule that matches, and the exit that it matches."""
    if loss.pod is None or (ending := loss.pod.ending) is None:
        return "Count", None
    if loss.pod.given_up:
        return "Ignore", None  # Its scheduler failed it before it ran.
    for rule in rules:
        if codes := rule.on_exit_codes:
            if culprit := next((found for found in ending.exits if _matches(codes, found)), None):
                return rule.action, culprit
        elif any((c.type, c.status) in ending.conditions for c in rule.on_pod_conditions):
            return rule.action, None
    return "Count", None


def _matches(codes: OnExitCodes, found: Exit) -> bool:
    listed = found.code in codes.values
    return codes.container_name in (None, found.container) and listed == (codes.operator == "In")


def _breach(
    replica: Replica, cliques: Sequence[Clique]
) -> Generator[WakeAt, None, _Failure | None]:
    for clique in cliques:
        if (since := clique.breach.since) is None or clique.stored is None:
            continue
        # Timestamps are cut to the second.
        if replica.now >= (due := since + 1 + replica.rules.termination_seconds):
            delay = replica.rules.termination_delay
            return _Failure("Count", f"{clique.name} was below minAvailable for {delay}")
        yield WakeAt(due)
    return None


def _restarts_under_on_failure(cliques: Sequence[Clique]) -> Iterator[tuple[Pod, int]]:
    current = (f.pod for clique in cliques for f in clique.role.pods() if f.cohort is not None)
    for pod in current:
        if pod.crashes and pod.crashes.on_failure and pod.deleted_at is None:
            yield pod, pod.crashes.restarts


def _fail(replica: Replica, run: Run, reason: str, failure: _Failure) -> Store:
    message = f"replica {replica.index} failed in attempt {run.attempt}: {failure.message}"
    outcome = Outcome(reason=reason, message=message, at=stamp(replica.now))
    return Store(
        gang=replica.base,
        run=run.model_copy(update={"outcome": outcome}),
        event=Event("ReplicaFailed", f"R{message[1:]}", warning=True),
        grounds=failure.grounds,
    )


def _retry(replica: Replica, run: Run, stages: Sequence[str], failure: _Failure) -> Intent:
    counts = failure.action == "Count"
    changes = {
        "attempt": run.attempt + 1,
        "retries": run.retries + counts,
        "last_failure": failure.message,
    }
    retry = next_retry(replica.base, replica.now, replica.now)
    if pause := pause_after(retry.count - 1):
        retry = retry.model_copy(update={"not_before": stamp(replica.now + pause)})
    free = "" if counts else ", which spends no retry"
    message = f"Replica {replica.index} begins attempt {run.attempt + 1}{free}: {failure.message}"
    return replace(
        start_anew(replica, run.model_copy(update=changes), stages),
        event=Event("AttemptFailed", message, warning=True),
        retry=retry,
        grounds=failure.grounds,
    )
