"""What a job's replica tells its set."""

from grove_backends.api.jobs import Run
from grove_backends.plan.cliqueset.decision import Decision
from grove_backends.plan.cliqueset.summary import RunSummary
from grove_backends.plan.gang.attendance import has_had_nodes
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.policy.replica import Job, Replica


def summarise_run(replica: Replica, decision: Decision, observed: Observed) -> RunSummary | None:
    job, run = replica.job, replica.base.record.run
    if job is None or run is None:
        return None
    cliques = (clique for clique in replica.cliques() if not clique.role.request.done)
    return RunSummary(
        attempt=run.attempt,
        retries=run.retries + sum(run.container_restarts.values()),
        last_failure=run.last_failure,
        retried_at=(retry.at or "") if (retry := replica.base.record.retry) else "",
        outcome=run.outcome,
        placed=any(has_had_nodes(clique.gang, clique.role) for clique in cliques),
        deciding=decision.orders[replica.base.name].record is not None and not observed.refusals,
        pending_change="" if run.outcome else _pending_change(replica, run, job),
    )


def _pending_change(replica: Replica, run: Run, job: Job) -> str:
    if job.refusal:
        return f"the edit of the template is not taken: {job.refusal.message}"
    changes = ["the edit of the template"] if run.template != job.newest else []
    moving = (gang.request.backend for gang in replica.gangs if replica.wants_move(gang))
    changes += [f"the switch to {backend}" for backend in sorted(set(moving))]
    verb = "wait" if changes[1:] else "waits"
    return f"{' and '.join(changes)} {verb} for the next attempt, or a resume" if changes else ""
