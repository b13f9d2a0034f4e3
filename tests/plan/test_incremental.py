"""After any sequence of events, the incremental plan equals the plan from scratch."""

from dataclasses import replace

import pytest

from grove_backends.api import labels
from grove_backends.objects import kinds
from grove_backends.objects.meta import labels_of
from grove_backends.plan.cliqueset import replica
from grove_backends.sandbox.nodes import RACK
from tests.plan import test_coherent_state_machine as coherent
from tests.plan import test_disruption_state_machine as drains
from tests.plan import test_job_state_machine as jobs
from tests.plan import test_schedulers_state_machine as schedulers
from tests.plan import test_state_machine as services
from tests.plan import test_state_machine_adopted as adopted
from tests.plan import test_surge_state_machine as surges
from tests.support.incremental import compare_every_plan
from tests.support.model import REGISTRY, Model, world
from tests.support.sets import clique, group, pcs
from tests.support.topology import binding, within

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


def test_the_timer_of_a_leaving_extra_does_not_depend_on_the_order_of_pods(monkeypatch):
    counts = compare_every_plan(monkeypatch)
    MACHINES["drains"](11)
    assert counts["plans"]


@pytest.mark.parametrize("partition", [0, 2])
def test_among_many_replicas_that_roll_switch_and_lose_a_pod(partition, monkeypatch):
    counts = compare_every_plan(monkeypatch)
    manifest = pcs(clique("a", 1), replicas=6)
    manifest["spec"]["updateStrategy"] = {"partition": partition}
    model = Model(manifest, world())
    model.settle()
    model.patch(kinds.SET, "s", {"metadata": {"labels": {labels.BACKEND: "volcano"}}})
    model.delete(kinds.POD, "s-4-a-0")
    model.settle(wait=60)
    changed = clique("a", 1) | {"annotations": {"edit": "1"}}
    model.patch(kinds.SET, "s", {"spec": {"template": {"cliques": [changed]}}})
    model.settle(wait=60)

    status = model.objects[kinds.SET]["s"]["status"]
    assert (status["availableReplicas"], status["updatedReplicas"]) == (6, 6 - partition)
    assert status["switch"]["progress"] == f"{6 - partition}/{6 - partition}"
    assert counts["alike"]


UNITS = 5
LAST, LAST_GANG = f"s-0-x-{UNITS - 1}-w", f"s-0-x-{UNITS - 2}"


class Racked(Model):
    """A standalone clique and a group of scaled gangs, all in one rack, at rest."""

    def __init__(self):
        self.rack = "r1"
        labelled = replace(world(), node_labels=lambda _: {RACK: self.rack})
        members = (clique("a", 3, 2), clique("w", 2))
        groups = [group("x", "w", UNITS)]
        super().__init__(
            pcs(*members, groups=groups, backend="volcano", **within("rack")), labelled
        )
        self.bindings = {"fabric": binding()}
        self.settle(wait=60)

    def gangs_planned(self, monkeypatch):
        """By the operator's next plan. `compare_every_plan` then makes one of all the gangs."""
        planned, plan_gang = [], replica.plan_gang

        def noted(plan, gang, *rest):
            planned.append(gang.name)
            return plan_gang(plan, gang, *rest)

        with monkeypatch.context() as patched:
            patched.setattr(replica, "plan_gang", noted)
            self.catch_up()
            self.plan(0)
        return set(planned[: planned.index("s-0", 1)]) - {"s-0"}


def _drift(model):
    (name,) = (
        name
        for kind in REGISTRY.get("volcano").writes
        for name, obj in model.objects[kind].items()
        if labels_of(obj)[labels.PODGANG] == LAST_GANG
    )
    model.patch(REGISTRY.get("volcano").writes[0], name, {"spec": {"minMember": 9}})


ALL = {f"s-0-x-{index}" for index in range(UNITS - 1)}
EVENTS = {
    "nothing": (lambda model: None, set()),
    "a pod of the base gang is lost": (lambda m: m.delete(kinds.POD, "s-0-a-0"), set()),
    "the group's status": (
        lambda m: m.patch(kinds.GROUP, "s-0-x", {"status": {"replicas": 0}}),
        set(),
    ),
    "a scale-out": (
        lambda m: m.patch(kinds.GROUP, "s-0-x", {"spec": {"replicas": UNITS + 1}}),
        {f"s-0-x-{UNITS - 1}"},
    ),
    "a pod is lost": (lambda m: m.delete(kinds.POD, f"{LAST}-0"), {LAST_GANG}),
    "a pod is gone at once": (lambda m: m.pods.pop(f"{LAST}-1"), {LAST_GANG}),
    "a pod is not ready": (
        lambda m: m.set_pod_state(f"{LAST}-0", "Running", ready=False),
        {LAST_GANG},
    ),
    "a pod is relabelled": (lambda m: m.relabel(f"{LAST}-0", {labels.EPOCH: "7"}), {LAST_GANG}),
    "a PodClique is scaled": (
        lambda m: m.patch(kinds.CLIQUE, LAST, {"spec": {"replicas": 3}}),
        {LAST_GANG},
    ),
    "a PodGang is switched": (
        lambda m: m.patch(kinds.GANG, LAST_GANG, {"metadata": {"labels": {labels.BACKEND: "kai"}}}),
        {LAST_GANG},
    ),
    "a scheduler's object drifts": (_drift, {LAST_GANG}),
    "a node is relabelled": (lambda m: setattr(m, "rack", "r2"), ALL),
    "the facts change": (lambda m: setattr(m, "world", replace(m.world)), ALL),
}


@pytest.mark.parametrize("event, affected", EVENTS.values(), ids=EVENTS)
def test_only_the_affected_gangs_are_planned_again(event, affected, monkeypatch):
    compare_every_plan(monkeypatch)
    model = Racked()
    event(model)
    assert model.gangs_planned(monkeypatch) == affected
    model.settle(wait=60)


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(s, marks=pytest.mark.soak) for s in range(2, 100))]
)
def test_among_many_scaled_gangs(seed, monkeypatch):
    counts, run = compare_every_plan(monkeypatch), services.Run(seed)
    run.model, run.budget = Racked(), 1
    for _ in range(services.STEPS):
        run.step()
    # YuniKorn refuses a required rack.
    run.converge([name for name in REGISTRY.names if name != "yunikorn"])
    assert counts["resting"]


def test_a_lost_pod_is_the_only_one_that_is_classified(monkeypatch):
    counts = compare_every_plan(monkeypatch)
    model = Model(pcs(clique("a", 40)), world())
    model.settle()
    model.delete(kinds.POD, "s-0-a-17")
    model.catch_up()
    counts.clear()
    model.plan(0)
    assert counts["settled"] == 39
