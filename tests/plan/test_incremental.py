"""After any sequence of events, the incremental plan equals the plan from scratch."""

import pytest

from tests.plan import test_coherent_state_machine as coherent
from tests.plan import test_disruption_state_machine as drains
from tests.plan import test_job_state_machine as jobs
from tests.plan import test_schedulers_state_machine as schedulers
from tests.plan import test_state_machine as services
from tests.plan import test_state_machine_adopted as adopted
from tests.plan import test_surge_state_machine as surges
from tests.support.incremental import compare_every_plan

MACHINES = {
    "services": services.test_every_run_keeps_the_invariants_and_converges,
    "adopted": adopted.test_every_run_keeps_the_invariants_and_converges,
    "surges": surges.test_every_run_keeps_its_budgets_and_ends_with_its_own_indices,
    "coherent": lambda seed: coherent.Run(seed).run(),
    "drains": drains.test_no_drain_breaks_more_replicas_than_the_budget_and_each_ends,
    "jobs": jobs.test_a_jobs_counts_and_outcome_are_exact,
    "restart together": jobs.test_exactly_the_peers_of_a_lost_pod_restart,
    "schedulers": schedulers.test_every_run_keeps_its_promises_and_converges,
}


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(
    "seeds", [range(1, 2), pytest.param(range(2, 40), marks=pytest.mark.soak)], ids=str
)
def test_in_every_state_machine(machine, seeds, monkeypatch):
    counts = compare_every_plan(monkeypatch)
    for seed in seeds:
        MACHINES[machine](seed)
    assert counts["plans"] and counts["settled"]
