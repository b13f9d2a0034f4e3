"""What the policies of a job share."""

from collections.abc import Collection

from grove_backends.api.jobs import Run
from grove_backends.plan.policy.intents import Restart
from grove_backends.plan.policy.replica import ALL_STAGES, Job, Replica, roles_of


def open_to_judgement(replica: Replica) -> tuple[Job, Run] | None:
    """Nothing is judged before it can be stored, nor by pods whose restart is stored already."""
    job, run = replica.job, replica.base.record.run
    if job is None or run is None or run.outcome or replica.base.stored is None:
        return None
    return None if any(map(replica.is_behind, replica.gangs)) else (job, run)


def start_anew(replica: Replica, run: Run, stages: Collection[str] | None = None) -> Restart:
    """Restarts these stages, or all that have not succeeded.

    If that leaves none running, the replica takes the newest template, unless that is refused.
    """
    assert replica.job, "only a job has stages"
    base, restarts = replica.base, replica.base.record.restarts + 1
    unfinished = [clique for clique in replica.cliques() if not clique.role.request.done]
    chosen = [c for c in unfinished if stages is None or c.role.request.peers in stages]
    if stages is None or len(chosen) == len(unfinished):
        changes = {
            "restarted": {ALL_STAGES: restarts},
            "template": run.template if replica.job.refusal else replica.job.newest,
            # None of those pods is looked at again.
            "retries": run.retries + sum(run.container_restarts.values()),
            "container_restarts": {},
        }
        return Restart(gang=base, restarts=restarts, run=run.model_copy(update=changes))
    restarted = {"restarted": {**run.restarted, **dict.fromkeys(stages, restarts)}}
    roles = roles_of([clique for clique in chosen if clique.gang is base])
    return Restart(gang=base, roles=roles, restarts=restarts, run=run.model_copy(update=restarted))
