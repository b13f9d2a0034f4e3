"""What one lost pod costs an operator that is otherwise at rest."""

import statistics

from benchmarks.trial import Trial
from grove_backends.api.types import Obj


async def lose_pods(trial: Trial, count: int) -> Obj:
    """The periods of the losses adjoin, so work that is put off falls into the next one."""
    audit, subject = trial.stage.audit, trial.subject
    victims = await trial.victims(count)
    await trial.idle()
    writes, seconds, used, cpu = len(audit.writes), [], [], subject.cpu_seconds()
    for victim in victims:
        orders, pods, reports = len(audit.orders), len(audit.pods), len(audit.reports)
        await trial.delete(victim)
        await trial.until_running(reports + 1)
        await trial.rest()
        seconds.append(audit.pods[pods] - audit.orders[orders].received)
        before, cpu = cpu, subject.cpu_seconds()
        used.append(cpu - before)
    return {
        "replace_seconds": statistics.median(seconds),
        "replace_cpu_seconds": statistics.median(used),
        # The median hides work that several losses share, and the mean includes periodic tasks.
        "replace_mean_cpu_seconds": statistics.mean(used),
        "replace_writes": (len(audit.writes) - writes) / len(victims),
        "replace_samples": seconds,
        "replace_cpu_samples": used,
    }
