"""Records that a job's replica has succeeded, or that some of its cliques have for good."""

from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import replace

from grove_backends.api.jobs import Outcome, Run
from grove_backends.objects.clock import stamp
from grove_backends.objects.writes import Event
from grove_backends.plan.policy.intents import Intent, Store
from grove_backends.plan.policy.replica import Job, Replica
from grove_backends.plan.policy.runs import open_to_judgement, start_anew


def intents(replica: Replica) -> Iterator[Intent]:
    if (found := open_to_judgement(replica)) is None:
        return
    job, run = found
    done = _succeeded(replica, job, run)
    if done.issuperset(job.policy.success_cliques or job.cliques):
        message = f"Replica {replica.index} has succeeded"
        outcome = Outcome(succeeded=True, reason="Succeeded", at=stamp(replica.now))
        ended = run.model_copy(update={"outcome": outcome})
        yield Store(gang=replica.base, run=ended, event=Event("ReplicaSucceeded", message))
    elif new := _final(job, done).difference(run.succeeded):
        run = run.model_copy(update={"succeeded": [*run.succeeded, *sorted(new)]})
        message = f"In replica {replica.index}, all pods of {', '.join(sorted(new))} have succeeded"
        event = Event("StageSucceeded", message)
        if {clique.template for clique in replica.cliques()} <= {*run.succeeded}:
            yield replace(start_anew(replica, run), event=event)
        else:
            yield Store(gang=replica.base, run=run, event=event)


def _succeeded(replica: Replica, job: Job, run: Run) -> set[str]:
    finished: Counter[str] = Counter()
    for clique in replica.cliques():
        finished[clique.template] += len(clique.role.finished)
    done = set(run.succeeded)
    begun = (name for name, clique in job.cliques.items() if done.issuperset(clique.parents))
    return done | {name for name in begun if finished[name] >= job.cliques[name].pods}


def _final(job: Job, done: Set[str]) -> set[str]:
    """Until its stage is over, or another builds on it, a clique is retried with its peers."""
    unfinished = {clique.stage for name, clique in job.cliques.items() if name not in done}
    final = {name for name, clique in job.cliques.items() if clique.stage not in unfinished}
    return final.union(*(c.parents for c in job.cliques.values() if done >= {*c.parents}))
