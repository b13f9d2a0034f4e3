"""A seed whose set is a job. Each step names the pods that it must create, and no others may be."""

import random

from grove_backends.backends.core.registry import load_registry
from grove_backends.testing.cluster import condition, is_ready
from tests.faults.story import same
from tests.faults.watched import Watched
from tests.support.invariants import leftovers, uid_of
from tests.support.job_steps import attempt_of, end, groups_left
from tests.support.jobs import IGNORE_DISRUPTION, job, standing
from tests.support.sets import clique, group
from tests.support.steps import pods


class JobStory(Watched):
    def __init__(self, seed, cluster, wire):
        super().__init__(cluster, wire)
        self.seed, self.told = seed, []
        self._random = choose = random.Random(seed)
        self._units, self._staged = choose.randint(1, 2), choose.random() < 0.5
        middle = [self._harm, self._next_stage, self._harm]
        if not self._staged:
            middle = choose.choice([[self._harm] * 3, [self._harm, self._suspend, self._resume]])
        self._steps = [self._create, *middle, choose.choice([self._complete, self._fail])]
        self._state, self._attempt, self._spent = "Running", 1, 0
        # The pods of the stage that runs, and those that this step must create.
        self._running, self._new = [], []
        self._before = {}

    def __str__(self):
        return f"job seed {self.seed} ({'; '.join(self.told)})"

    def begin(self):
        self._watch.mark()
        self._before = {name: uid_of(pod) for name, pod in pods(self.cluster).items()}
        self._new, self._created = [], []
        self._steps.pop(0)()

    def converged(self):
        owner, live = self.cluster.get("pcs", "s"), pods(self.cluster)
        same("its standing", [standing(owner)], [(self._state, self._attempt, self._spent)])
        if self._state != "Running":
            assert condition(owner, self._state)["status"] == "True"
            same("what holds quota", [*live, *groups_left(self.cluster)], [])
            return True
        found = [(name, attempt_of(pod), is_ready(pod)) for name, pod in live.items()]
        same("pods", found, [(name, self._attempt, True) for name in self._running])
        assert {*map(uid_of, live.values())}.isdisjoint(self._before.values())
        # The next blow may come while the operator is down.
        gangs = self.cluster.list("podgangs.scheduler.grove.io")
        entries = (e for g in gangs for e in g["spec"]["epoch"].get("attendance", {}).values())
        bound = [entry["bound"] for entry in entries]
        return len(bound) == len({name.rpartition("-")[0] for name in live})

    def verify(self):
        self.check()
        same("pods that were created", self._created, self._new)

    def delete(self):
        self.cluster.delete("pcs", "s")

    def gone(self):
        return leftovers(self.cluster) == []

    def _take_stock(self):
        self._broken += self._watch.violations()
        self._created += self._watch.created()
        self._watch.mark()

    def _create(self):
        backend = self._random.choice(load_registry().names)
        self.told.append(f"create on {backend}")
        later = [clique("eval", 2, dependsOn=["lead", "work"])] * self._staged
        manifest = job(
            *(clique("lead"), clique("work", 2), *later),
            groups=[group("g", ["work"], self._units)],
            backend=backend,
            rules=[IGNORE_DISRUPTION],
            policy={"backoffLimit": 3},
        )
        self.cluster.create(manifest)
        workers = (f"s-0-g-{unit}-work-{i}" for unit in range(self._units) for i in range(2))
        self._new = self._running = ["s-0-lead-0", *workers]

    def _harm(self):
        how = self._random.choice(["exit", "vanish", "shutdown"])
        victims = self._random.sample(self._running, self._random.randint(1, 2))
        self.told.append(f"{how} {victims[0]}")
        if how == "vanish":
            self.cluster.delete("Pod", victims[0], grace_seconds=0)
        elif how == "shutdown":
            end(self.cluster, 0, victims[0], disrupted=True)
        else:
            end(self.cluster, 1, *victims)
        self._attempt += 1
        self._spent += how != "shutdown"
        self._new = self._running

    def _next_stage(self):
        self.told.append("next stage")
        end(self.cluster, 0, *self._running)
        self._new = self._running = ["s-0-eval-0", "s-0-eval-1"]

    def _suspend(self):
        self.told.append("suspend")
        self.cluster.patch("pcs", "s", {"spec": {"suspend": True}})
        self._state = "Suspended"

    def _resume(self):
        self.told.append("resume")
        self.cluster.patch("pcs", "s", {"spec": {"suspend": False}})
        self._state, self._new = "Running", self._running

    def _complete(self):
        self.told.append("complete")
        end(self.cluster, 0, *self._running)
        self._state = "Complete"

    def _fail(self):
        self.told.append("fail")
        self.cluster.patch("pcs", "s", {"spec": {"runPolicy": {"backoffLimit": self._spent}}})
        end(self.cluster, 1, self._random.choice(self._running))
        self._state = "Failed"
