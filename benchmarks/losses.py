"""What one lost pod costs an operator that is otherwise at rest."""

import asyncio
import statistics
import time

from benchmarks.trial import Trial
from grove_backends.api.types import Obj

# One renewal of the lease falls into each period.
_IDLE_SECONDS, _IDLE_PERIODS = 2.0, 3


async def lose_pods(trial: Trial, count: int) -> Obj:
    """The periods of the losses adjoin, so work that is put off falls into the next one."""
    audit, subject = trial.stage.audit, trial.subject
    victims = await trial.victims(count)
    idle = await _idle_share(trial)
    writes, seconds, gross, net = len(audit.writes), [], [], []
    began, cpu = time.monotonic(), subject.cpu_seconds()
    for victim in victims:
        orders, pods, reports = len(audit.orders), len(audit.pods), len(audit.reports)
        await trial.delete(victim)
        await trial.until_running(reports + 1)
        await trial.rest()
        seconds.append(audit.pods[pods] - audit.orders[orders].received)
        ended, used = time.monotonic(), subject.cpu_seconds()
        gross.append(used - cpu)
        net.append(used - cpu - idle * (ended - began))
        began, cpu = ended, used
    return {
        "replace_seconds": statistics.median(seconds),
        "replace_cpu_seconds": statistics.median(net),
        # The median hides work that several losses share, and the mean includes periodic tasks.
        "replace_mean_cpu_seconds": statistics.mean(net),
        "replace_gross_cpu_seconds": statistics.median(gross),
        "replace_writes": (len(audit.writes) - writes) / len(victims),
        "idle_cpu_share": idle,
        "replace_samples": seconds,
        "replace_cpu_samples": net,
    }


async def _idle_share(trial: Trial) -> float:
    """The median, so that what remains of the creation is not taken off every loss."""
    shares = []
    for _ in range(_IDLE_PERIODS):
        began, cpu = time.monotonic(), trial.subject.cpu_seconds()
        await asyncio.sleep(_IDLE_SECONDS)
        shares.append((trial.subject.cpu_seconds() - cpu) / (time.monotonic() - began))
    trial.stage.audit.read()
    return statistics.median(shares)
