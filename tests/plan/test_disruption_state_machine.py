"""Drains keep a set's disruption budget and end, though the controller and the operator lag.

The lags have the limits that docs/node-maintenance.md gives as races. No pod is harmed but by a
drain or an update.
"""

import random

import pytest

from grove_backends.api import labels
from grove_backends.objects import kinds
from grove_backends.objects.meta import labels_of, status_of
from grove_backends.plan.cliqueset.disruption import PATIENCE_SECONDS
from tests.support.invariants import available_replicas
from tests.support.model import Model, is_live, is_serving, replica_of, uid, world
from tests.support.sets import clique, group, pcs, with_image

STEPS = 300
# How long the disruption controller expects an evicted pod to be deleted.
DELETION_TIMEOUT = 120


class Evictions:
    """The accounts of the eviction API and of the disruption controller."""

    def __init__(self, model):
        self.model = model
        self.catch_up()

    @property
    def budget(self):
        return self.model.objects[kinds.PDB]["s"]

    def catch_up(self):
        self.cached_pods = dict(self.model.pods)

    def selects(self, pod):
        (rule,) = self.budget["spec"]["selector"]["matchExpressions"]
        return labels_of(pod)[rule["key"]] in rule["values"]

    def count(self):
        pods = {n: p for n, p in self.cached_pods.items() if self.selects(p) and is_live(p)}
        disrupted = {
            name: at
            for name, at in status_of(self.budget).get("disruptedPods", {}).items()
            if name in pods and self.model.now < at + DELETION_TIMEOUT
        }
        healthy = sum(is_serving(pod) for name, pod in pods.items() if name not in disrupted)
        status = {
            "observedGeneration": self.budget["metadata"]["generation"],
            "disruptionsAllowed": max(0, healthy - self.budget["spec"]["minAvailable"]),
            "disruptedPods": disrupted,
        }
        if status != status_of(self.budget):
            self.model.put(kinds.PDB, {**self.budget, "status": status})

    def evict(self, name):
        pod, status = self.model.pods[name], status_of(self.budget)
        if is_serving(pod) and self.selects(pod):
            counted = status.get("observedGeneration") == self.budget["metadata"]["generation"]
            if not (counted and status["disruptionsAllowed"]):
                return
            left, disrupted = status["disruptionsAllowed"] - 1, {name: self.model.now}
            taken = {"disruptionsAllowed": left, "disruptedPods": disrupted}
            self.model.patch(kinds.PDB, "s", {"status": taken})
        self.model.delete(kinds.POD, name)


class DrainRun:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.budget, self.rolls = rng.choice([1, 1, 2]), seed % 3 == 2
        grouped = seed % 4 == 3
        self.manifest = pcs(
            clique("a", 2, 2 if self.rolls else rng.choice([1, 1, 2])),
            clique("b"),
            groups=[group("x", "b", 2)] * grouped,
            replicas=self.budget + 1,
            strategy=rng.choice([None, None, {"maxSurge": 1, "maxUnavailable": 0}]),
            disruptionBudget={"maxUnavailable": self.budget},
            restartTogether="OnPodLoss" if seed % 5 == 1 else "OnBreach",
        )
        self.model = Model(self.manifest, world())
        self.model.settle()
        self.api = Evictions(self.model)
        self.model.before_write = self.before_write
        # The UIDs of the pods on the nodes that are being drained.
        self.doomed = set()
        # The pods that each replica's summary knows of, and those that the stored budget does.
        self.summarised, self.budgeted = {}, set()
        self.most_down = 0

    def step(self):
        actions = {
            self.reconcile_replica: 30,
            self.reconcile_set: 20,
            self.cluster_acts: 30,
            self.cordon: 3 if self.rolls else 10,
            self.edit: 2 * self.rolls,
            self.restart_operator: 0.5,
        }
        self.rng.choices([*actions], [*actions.values()])[0]()
        self.check()
        for act in (self.operator_catches_up, self.api.catch_up, self.api.count, self.drain):
            if self.rng.random() < 0.6:
                act()
        self.model.now += 0.1

    def check(self):
        available = available_replicas(self.manifest, self.model.pods.values())
        down = self.manifest["spec"]["replicas"] - available
        assert down <= self.budget, f"{down} replicas are down under {self.api.budget}"
        self.most_down = max(self.most_down, down)

    def before_write(self, write):
        if write.kind is kinds.PDB:
            # The controller hears of a change of the budget after the pods' earlier changes.
            self.api.catch_up()

    def operator_catches_up(self):
        self.model.catch_up(*(kind for kind in self.model.objects if self.rng.random() < 0.7))

    def restart_operator(self):
        self.model.restart_operator()
        self.summarised = {}

    def summarise(self, index):
        model = self.model
        writes = model.plan(index)
        if model.memory.running and model.memory.is_current(model.cache[kinds.SET]["s"]):
            cached = model.cache[kinds.POD].values()
            self.summarised[index] = {uid(pod) for pod in cached if replica_of(pod) == index}
        return writes

    def reconcile_replica(self):
        index = self.rng.choice(self.model.keys()[1:])
        while writes := self.summarise(index):
            self.model.carry_out(writes)
            if self.rng.random() < 0.3:
                return

    def reconcile_set(self):
        model = self.model
        if self.rolls:
            # An update takes no turn in the moment between an eviction and the news of it.
            model.catch_up()
            for index in model.keys()[1:]:
                self.summarise(index)
        model.carry_out(model.plan(None))
        complete = len(model.memory.summaries) == self.manifest["spec"]["replicas"]
        if complete and not model.plan(None):
            self.budgeted = self.budgeted.union(*self.summarised.values())

    def cluster_acts(self):
        self.model.collect_garbage()
        for name, pod in list(self.model.pods.items()):
            # A pod takes longer to start than the operator takes to write the budget.
            starts = is_live(pod) and pod["spec"].get("nodeName")
            if self.rng.random() < 0.6 and (uid(pod) in self.budgeted or not starts):
                self.model.advance_pod(name)

    def cordon(self):
        bound = (pod for pod in self.model.pods.values() if pod["spec"].get("nodeName"))
        self.doomed |= {uid(pod) for pod in bound if self.rng.random() < 0.4}

    def left(self):
        return [name for name, pod in self.model.pods.items() if uid(pod) in self.doomed]

    def drain(self):
        for name in self.rng.sample(left := self.left(), len(left)):
            self.api.evict(name)
            self.check()

    def edit(self):
        image = f"app:{self.rng.randint(2, 9)}"
        self.model.put(kinds.SET, with_image(self.model.owner, image))

    def finish(self):
        """Everyone keeps up, and the drain ends. Spares of clique a find no room any more."""
        model, needed = self.model, self.manifest["spec"]["template"]["cliques"][0]["spec"]
        advance = model.advance_pod

        def advance_unless_spare(name):
            pod = model.pods[name]
            of_clique = labels_of(pod)[labels.CLIQUE]
            peers = (p for p in model.pods.values() if labels_of(p)[labels.CLIQUE] == of_clique)
            placed = sum(is_live(peer) and "nodeName" in peer["spec"] for peer in peers)
            spare = of_clique.endswith("-a") and placed >= needed["minAvailable"]
            if "nodeName" in pod["spec"] or not spare:
                advance(name)

        model.advance_pod = advance_unless_spare
        self.doomed |= {uid(pod) for pod in model.pods.values() if is_serving(pod)}
        for _ in range(60):
            model.settle(wait=PATIENCE_SECONDS)
            self.api.catch_up()
            self.api.count()
            self.drain()
            if not self.left():
                return
        raise AssertionError(f"the drain does not end: {self.left()} under {self.api.budget}")


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(4, 200))]
)
def test_no_drain_breaks_more_replicas_than_the_budget_and_each_ends(seed):
    run = DrainRun(seed)
    for _ in range(STEPS):
        run.step()
    run.finish()

    assert run.most_down > 0
