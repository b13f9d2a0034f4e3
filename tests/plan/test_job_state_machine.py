"""Seeded jobs, with a lagging cache and an operator that dies between any two writes.

The test keeps its own books: each blow that it deals to a running attempt has one right price.
"""

import random
from collections import Counter

import pytest

from grove_backends.api import labels
from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from grove_backends.objects.meta import labels_of
from tests.support.jobs import (
    FAIL_ON_42,
    IGNORE_DISRUPTION,
    ON_FAILURE,
    ending,
    evict,
    exited,
    job,
    report,
    restarted,
)
from tests.support.model import REGISTRY, Model, image, is_live, is_serving, replica_of, uid, world
from tests.support.sets import clique, group, pcs, with_image

WORLD = world()
BACKENDS = ("default", "kai", "volcano", "koordinator", "kueue")
QUICK = 8


def seeds():
    return [*range(QUICK), *(pytest.param(n, marks=pytest.mark.soak) for n in range(QUICK, 300))]


def template_of(pod):
    return labels_of(pod)[labels.CLIQUE].rpartition("-")[2]


def variable(pod, name):
    return next(v["value"] for v in pod["spec"]["containers"][0]["env"] if v["name"] == name)


class Turmoil:
    def __init__(self, seed, manifest_of):
        self.random = random.Random(seed)
        self.model = Model(manifest_of(self.random), WORLD)
        self.model.before_write = self.check

    def check(self, write):
        raise NotImplementedError

    def churn(self):
        """Everyone takes small steps, in any order."""
        model, chance = self.model, self.random
        for _ in range(chance.randrange(25)):
            roll = chance.random()
            if roll < 0.3:
                model.catch_up(*chance.sample(sorted(model.objects, key=str), 2))
            elif roll < 0.45 and model.pods:
                model.advance_pod(chance.choice(sorted(model.pods)))
            elif roll < 0.85:
                model.carry_out(model.plan(chance.choice(model.keys())))
            else:
                writes = model.plan(chance.choice(model.keys()))
                model.carry_out(chance.sample(writes, min(len(writes), chance.randrange(3))))
                model.restart_operator()
                model.carry_out(model.plan(None))

    def come_to_rest(self):
        self.churn()
        self.model.settle(wait=301)

    def live(self, replica=None):
        pods = (pod for pod in self.model.pods.values() if is_live(pod))
        return {p["metadata"]["name"]: p for p in pods if replica in (None, replica_of(p))}

    def uids(self, keep=lambda pod: True):
        return {uid(pod) for pod in self.live().values() if keep(pod)}

    def suspend_and_resume(self):
        model = self.model
        model.patch(kinds.SET, "s", {"spec": {"suspend": True}})
        self.come_to_rest()
        assert not self.live()
        assert not any(model.objects[kind] for kind in REGISTRY.writes)
        assert find(model.owner, "Suspended")["status"] == "True"
        model.patch(kinds.SET, "s", {"spec": {"suspend": None}})
        self.come_to_rest()


def draw_job(chance):
    cliques, groups = [clique("a", chance.randint(1, 3))], []
    if chance.random() < 0.5:
        cliques += [clique("b"), clique("c", 2)]
        groups.append(group("x", "bc", chance.randint(1, 3)))
    if chance.random() < 0.5:
        first = [entry["name"] for entry in cliques]
        cliques += [clique("e", 2, dependsOn=first), clique("f", dependsOn=first)]
        groups += [group("y", "f", 2)] * (chance.random() < 0.5)
    rules = chance.choice([[], [IGNORE_DISRUPTION, FAIL_ON_42], [IGNORE_DISRUPTION]])
    if FAIL_ON_42 not in rules and chance.random() < 0.4:
        cliques[0]["spec"]["podSpec"].update(ON_FAILURE)
    chance.shuffle(cliques)
    return job(
        *cliques,
        groups=groups,
        rules=rules,
        policy={"backoffLimit": chance.randrange(6)},
        replicas=chance.randint(1, 2),
        backend=chance.choice(BACKENDS),
    )


class Job(Turmoil):
    def __init__(self, seed):
        super().__init__(seed, draw_job)
        policy = self.model.owner["spec"]["runPolicy"]
        self.limit, self.rules = policy["backoffLimit"], policy.get("podFailurePolicy", {})
        self.attempts, self.spent = Counter(), Counter()
        self.failure = None
        # By replica and stage.
        self.done = set()
        self.image = "app:1"

    @staticmethod
    def stage(pod):
        return replica_of(pod), {"e": "e", "f": "f"}.get(template_of(pod), "")

    def check(self, write):
        if (write.verb, write.kind) != ("create", kinds.POD):
            return
        stage = self.stage(write.body)
        assert stage not in self.done, "finished work runs again"
        assert not stage[1] or (stage[0], "") in self.done, "a stage begins too early"
        peers = (pod for pod in self.model.pods.values() if self.stage(pod) == stage)
        attempts = {variable(pod, "GROVE_ATTEMPT") for pod in peers if is_live(pod)}
        assert attempts <= {variable(write.body, "GROVE_ATTEMPT")}, "two attempts are mixed"

    def run(self):
        self.come_to_rest()
        steps = [self.harm] * 4 + [self.finish, self.lose_a_podgang, self.edit, self.suspend]
        for _ in range(6):
            if self.live():
                self.random.choice(steps)()
                self.compare()
        while self.live():
            self.finish()
            self.compare()
        assert ending(self.model.owner) == (self.failure or "Succeeded")
        assert not any(self.model.objects[kind] for kind in REGISTRY.writes), "quota is held"
        self.model.objects[kinds.GANG].clear()
        self.model.objects[kinds.CLIQUE].clear()
        self.come_to_rest()
        assert not self.model.pods

    def compare(self):
        status = self.model.owner["status"]["job"]
        assert status["attempt"] == 1 + max(self.attempts.values(), default=0)
        assert status["retries"] == max(self.spent.values(), default=0)
        assert all(map(is_serving, self.live().values()))
        if self.failure:
            assert not self.live()

    def some_stage(self):
        stage = self.stage(self.random.choice([*self.live().values()]))
        return stage, sorted(n for n, pod in self.live().items() if self.stage(pod) == stage)

    def finish(self):
        stage, names = self.some_stage()
        for name in names[1:]:
            report(self.model, name, self.ended(name, 0))
            self.churn()
        report(self.model, names[0], self.ended(names[0], 0))
        self.done.add(stage)
        self.come_to_rest()

    def ended(self, name, code, **options):
        status = exited(code, **options)
        status["containerStatuses"][0]["restartCount"] = self.restarts(name)
        return status

    def restarts(self, name):
        return self.model.pods[name]["status"]["containerStatuses"][0].get("restartCount", 0)

    def harm(self):
        (stage, names), chance, model = self.some_stage(), self.random, self.model
        others = self.uids(lambda pod: self.stage(pod) != stage)
        before = self.uids(lambda pod: self.stage(pod) == stage)
        victim, *peers = chance.sample(names, len(names))
        rules, replica = self.rules.get("rules", ()), stage[0]
        how = chance.choice(["exit", "exit", "fatal", "vanish", "shutdown", "evict", "clique"])
        if model.pods[victim]["spec"]["restartPolicy"] == "OnFailure" and chance.random() < 0.6:
            report(model, victim, restarted(self.restarts(victim) + 1))
            self.spent[replica] += 1
            self.failure = "BackoffLimitExceeded" if self.spent[replica] > self.limit else None
            self.come_to_rest()
            assert self.failure or self.uids() == others | before
            return
        if how in ("exit", "fatal") and model.pods[victim]["spec"]["restartPolicy"] == "OnFailure":
            how = "vanish"
        if peers and chance.random() < 0.3:
            report(model, finisher := peers.pop(), self.ended(finisher, 0))
        if how == "vanish":
            del model.pods[victim]
        elif how == "clique":
            del model.objects[kinds.CLIQUE][labels_of(model.pods[victim])[labels.CLIQUE]]
            model.collect_garbage()
            peers = []
        elif how == "evict":
            evict(model, victim)
            # The operator is up, and sees the pod before it has gone.
            model.catch_up()
            model.carry_out(model.plan(None))
            model.carry_out(model.plan(replica))
            peers = []
        else:
            code = {"exit": 1, "fatal": 42, "shutdown": 0}[how]
            report(model, victim, self.ended(victim, code, disrupted=how == "shutdown"))
        for name in peers[: chance.randrange(3)]:
            if model.pods[name]["spec"]["restartPolicy"] == "Never":
                report(model, name, exited(1))
        free = how in ("shutdown", "evict") and IGNORE_DISRUPTION in rules
        if how == "fatal" and FAIL_ON_42 in rules:
            self.failure = "PodFailurePolicy"
        elif not free and self.spent[replica] >= self.limit:
            self.failure = "BackoffLimitExceeded"
        else:
            self.attempts[replica] += 1
            self.spent[replica] += not free
        self.come_to_rest()
        assert self.uids().isdisjoint(before), "a rank restarts alone"
        assert self.failure or others <= self.uids(), "a healthy pod was deleted"

    def lose_a_podgang(self):
        before = self.uids()
        del self.model.objects[kinds.GANG][self.random.choice([*self.model.objects[kinds.GANG]])]
        self.model.collect_garbage()
        self.come_to_rest()
        assert self.uids() == before

    def edit(self):
        before = self.uids()
        self.image = f"app:{self.random.randrange(2, 99)}"
        self.model.patch(kinds.SET, "s", {"spec": with_image(self.model.owner, self.image)["spec"]})
        tags = {labels.BACKEND: self.random.choice(BACKENDS)}
        self.model.patch(kinds.SET, "s", {"metadata": {"labels": tags}})
        self.come_to_rest()
        assert self.uids() == before

    def suspend(self):
        stages = set(map(self.stage, self.live().values()))
        self.suspend_and_resume()
        assert set(map(self.stage, self.live().values())) == stages
        assert {image(pod) for pod in self.live().values()} == {self.image}
        backends = {labels_of(pod)[labels.BACKEND] for pod in self.live().values()}
        assert backends == {labels_of(self.model.owner)[labels.BACKEND]}


@pytest.mark.parametrize("seed", seeds())
def test_a_jobs_counts_and_outcome_are_exact(seed):
    Job(seed).run()


def draw_service(chance):
    mode = {"restartTogether": chance.choice(["OnPodLoss", "OnContainerRestart"])}
    of_set, of_group = (mode, {}) if chance.random() < 0.5 else ({}, mode)
    return pcs(
        clique("a", 2, chance.randint(1, 2)),
        clique("b"),
        clique("c", 2),
        groups=[group("x", "bc", 3, chance.randint(1, 2), **of_group)],
        replicas=chance.randint(1, 2),
        backend=chance.choice(BACKENDS),
        **of_set,
    )


class Service(Turmoil):
    def __init__(self, seed):
        super().__init__(seed, draw_service)
        template = self.model.owner["spec"]["template"]
        self.of_set = template.get("restartTogether")
        self.mode = self.of_set or template["podCliqueScalingGroups"][0]["restartTogether"]
        self.spared = set()

    def scope(self, pod):
        unit = labels_of(pod).get(labels.GROUP_REPLICA_INDEX) or pod["metadata"]["name"]
        return replica_of(pod), "" if self.of_set else unit

    def check(self, write):
        if (write.verb, write.kind) == ("delete", kinds.POD):
            assert write.body["uid"] not in self.spared, "a healthy pod was deleted"

    def run(self):
        self.come_to_rest()
        size = len(self.live())
        steps = [self.harm, self.harm, self.harm, self.scale, self.roll, self.suspend_and_resume]
        for _ in range(4):
            self.spared = set()
            self.random.choice(steps)()
            assert sum(map(is_serving, self.model.pods.values())) == size

    def harm(self):
        model, (name, pod) = self.model, self.random.choice(sorted(self.live().items()))
        how = self.random.choice(["vanish", "evict", "fail", "crash"])
        concerned = self.of_set or labels.GROUP in labels_of(pod)
        hit = self.uids(lambda other: self.scope(other) == self.scope(pod))
        if how == "crash" and not (concerned and self.mode == "OnContainerRestart"):
            hit = set()
        self.spared = self.uids() - hit
        if how == "vanish":
            del model.pods[name]
        elif how == "evict":
            evict(model, name)
        else:
            count = pod["status"]["containerStatuses"][0].get("restartCount", 0)
            report(model, name, exited(1) if how == "fail" else restarted(count + 1))
        self.come_to_rest()
        assert self.uids().isdisjoint(hit), "a pod restarts alone"

    def scale(self):
        """There and back, at any pace. Nothing that is scaled away is a loss."""
        kind, name, size = self.random.choice(
            [(kinds.GROUP, "s-0-x", 3), (kinds.CLIQUE, "s-0-a", 2)]
        )
        self.spared = self.uids(lambda pod: not pod["metadata"]["name"].startswith(f"{name}-"))
        for replicas in (size + self.random.choice([-1, 1]), size):
            self.model.patch(kind, name, {"spec": {"replicas": replicas}})
            self.churn()
            self.model.collect_garbage()
        self.come_to_rest()

    def roll(self):
        new, self.model.events = f"app:{self.random.randrange(2, 999)}", []
        self.model.patch(kinds.SET, "s", {"spec": with_image(self.model.owner, new)["spec"]})
        self.come_to_rest()
        assert {image(pod) for pod in self.live().values()} == {new}
        assert "RestartedTogether" not in {event.reason for event in self.model.events}


@pytest.mark.parametrize("seed", seeds())
def test_exactly_the_peers_of_a_lost_pod_restart(seed):
    Service(seed).run()
