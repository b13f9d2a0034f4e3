"""Schedulers that are full, a service that fails and a webhook that meddles, at random.

A fallback costs no placed pod and never turns back, the service holds what runs and nothing
else, and the audit reports what was done wrong and nothing else.
"""

import random
from dataclasses import replace

import pytest

from grove_backends.api import labels
from grove_backends.backends import Cluster, GangState
from grove_backends.backends.core.registry import load_registry
from grove_backends.backends.gang import gang_view
from grove_backends.objects import kinds
from grove_backends.objects.clock import stamp
from grove_backends.objects.meta import labels_of
from grove_backends.plan.gang.status import broken_promises
from grove_backends.plan.world import Prepared, World
from grove_backends.testing.cluster import condition
from tests.plan.test_state_machine import random_set
from tests.support.model import Model, is_live, is_serving, uid
from tests.support.reservations import Reservations

STEPS = 150
REGISTRY = load_registry(extra=[Reservations])
BACKENDS = ["kai", "volcano", "koordinator", "yunikorn", "reservations"]


def name_of(pod):
    tags = labels_of(pod)
    podgang = {"metadata": {"name": tags[labels.PODGANG], "namespace": "ns"}}
    return gang_view(podgang, int(tags[labels.EPOCH]), int(tags[labels.COHORT])).name


class Schedulers(Model):
    """Those that are not `full` bind a cohort at once."""

    def __init__(self, manifest):
        self.full, self.service, self.known = set(), {}, {}
        world = World(REGISTRY, Cluster.assumed())
        super().__init__(manifest, replace(world, prepared=self._prepared))

    def _prepared(self, _, podgang):
        return {place: k for place, k in self.known.items() if k.state.podgang == podgang}

    def advance_pod(self, name):
        pod = self.pods[name]
        if pod["spec"].get("nodeName") or not is_live(pod):
            super().advance_pod(name)
        elif labels_of(pod)[labels.BACKEND] not in self.full and self._cohort_is_full(pod):
            bound = {"type": "PodScheduled", "lastTransitionTime": stamp(self.now)}
            for peer in self.peers(pod):
                if not peer["spec"].get("nodeName"):
                    change = {"spec": {"nodeName": "node"}, "status": {"conditions": [bound]}}
                    self.patch(kinds.POD, peer["metadata"]["name"], change)

    def set_pod_state(self, name, phase, *, ready):
        kept = self.pods[name]["status"].get("conditions", [])[:1]
        super().set_pod_state(name, phase, ready=ready)
        conditions = kept + self.pods[name]["status"]["conditions"]
        self.patch(kinds.POD, name, {"status": {"conditions": conditions}})

    def make_calls(self, *, reply_is_lost=False):
        """With the checks of the operator's own caller."""
        for hook, backend, gang, version in self.calls:
            live = self.objects[kinds.GANG].get(gang.podgang)
            if not live or version != (uid(live), live["metadata"]["generation"]):
                continue
            if hook == "prepare_gang":
                self.service[gang.name] = state = GangState.of(gang)
                failed = Prepared(replace(state, ready=False), failures=1, failure="no answer")
                self.known[backend, gang.name] = failed if reply_is_lost else Prepared(state, gang)
            elif gang.name not in map(name_of, filter(is_live, self.pods.values())):
                self.service.pop(gang.name, None)
                self.known.pop((backend, gang.name), None)

    def report(self):
        for name, state in list(self.service.items()):
            self.known.setdefault(("reservations", name), Prepared(state))
            in_use = name in map(name_of, self.pods.values())
            if state.podgang not in self.objects[kinds.GANG] and not in_use:
                del self.service[name], self.known["reservations", name]


class Run:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        manifest, self.order = random_set(rng), rng.sample(BACKENDS, 3)
        manifest["metadata"]["labels"][labels.BACKEND] = self.order[0]
        policy = {"fallback": {"backends": self.order[1:], "afterSeconds": 30}, "queue": "q"}
        manifest["spec"]["template"] |= {"schedulingPolicy": policy, "terminationDelay": "10000h"}
        self.model = Schedulers(manifest)
        self.model.full = set(self.order[: rng.randint(1, 2)])
        self.model.before_write = self.check_write
        self.meddled, self.placed = set(), set()

    def step(self):
        model, rng = self.model, self.rng
        actions = {
            self.reconcile: 40,
            lambda: model.catch_up(*rng.sample(list(model.objects), 2)): 12,
            model.round: 14,
            model.report: 4,
            self.time_passes: 8,
            lambda: model.full.symmetric_difference_update([rng.choice(self.order)]): 2,
            self.harm_pod: 3,
            self.scale: 3,
            self.restart: 2,
        }
        rng.choices([*actions], [*actions.values()])[0]()

    def reconcile(self):
        model, rng = self.model, self.rng
        writes = model.plan(rng.choice(model.keys()))
        model.carry_out(
            rng.sample(writes, rng.randint(0, len(writes))) if rng.random() < 0.3 else writes
        )
        if rng.random() < 0.8:
            model.make_calls(reply_is_lost=rng.random() < 0.3)

    def time_passes(self):
        self.model.now += self.rng.choice([1, 11, 35])

    def harm_pod(self):
        if serving := [name for name, pod in self.model.pods.items() if is_serving(pod)]:
            name = self.rng.choice(serving)
            # A pod that is lost in the second of its binding cannot be told from one left behind.
            self.model.now += 2
            if self.rng.random() < 0.5:
                self.model.delete(kinds.POD, name)
            else:
                self.model.patch(kinds.POD, name, {"spec": {"schedulerName": "meddler"}})
                self.meddled.add(labels_of(self.model.pods[name])[labels.PODGANG])

    def scale(self):
        kind = self.rng.choice([kinds.SET, kinds.GROUP, kinds.CLIQUE])
        if names := list(self.model.objects[kind]):
            patch = {"spec": {"replicas": self.rng.randint(0, 3)}}
            self.model.patch(kind, self.rng.choice(names), patch)

    def restart(self):
        self.model.restart_operator()
        self.model.known.clear()

    def check_write(self, write):
        model = self.model
        live = model.objects[write.kind].get(write.name)
        if write.kind is kinds.POD and write.verb == "create":
            if labels_of(write.body)[labels.BACKEND] == "reservations":
                assert name_of(write.body) in model.service, "a pod before its gang was prepared"
        elif write.kind is kinds.GANG and write.verb == "patch":
            self.check_move(live, write.body.get("spec", {}).get("epoch", {}).get("backend"))
        elif write.kind is kinds.GANG and write.verb == "status":
            status = write.body["status"]
            self.placed.update([uid(live)] if status.get("wholeEpoch") is not None else [])
            found = [c for c in status.get("conditions", ()) if c["type"] == "FullyEnforced"]
            alarms = broken_promises(found[0]["message"]) if found else set()
            assert alarms <= ({"schedulerName"} if write.name in self.meddled else set()), found

    def check_move(self, gang, target):
        if target is None:
            return
        source = gang["spec"]["epoch"]["backend"]
        assert self.order.index(target) == self.order.index(source) + 1, "out of order"
        assert uid(gang) not in self.placed, "it has been placed"
        name = gang["metadata"]["name"]
        own = [p for p in self.model.pods.values() if labels_of(p)[labels.PODGANG] == name]
        assert not any(p["spec"].get("nodeName") for p in own if is_live(p)), "it holds a node"

    def converge(self):
        model = self.model
        model.full.clear()
        for _ in range(50):
            model.settle()
            before = dict(model.known)
            for key in model.keys()[1:]:
                model.plan(key)
                model.make_calls()
            model.report()
            if model.known == before:
                break
        model.settle(wait=400)

        wanted = sum(clique["spec"]["replicas"] for clique in model.objects[kinds.CLIQUE].values())
        assert [is_serving(pod) for pod in model.pods.values()] == [True] * wanted
        reserving = (
            p for p in model.pods.values() if labels_of(p)[labels.BACKEND] == "reservations"
        )
        assert model.service.keys() == set(map(name_of, reserving))
        rewritten = (p for p in model.pods.values() if p["spec"]["schedulerName"] == "meddler")
        assert {labels_of(pod)[labels.PODGANG] for pod in rewritten} == {
            name
            for name, gang in model.objects[kinds.GANG].items()
            if condition(gang, "FullyEnforced")["reason"] == "PromiseBroken"
        }


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(s, marks=pytest.mark.soak) for s in range(10, 300))]
)
def test_every_run_keeps_its_promises_and_converges(seed):
    run = Run(seed)
    for _ in range(STEPS):
        run.step()
    run.converge()
