"""One seed's set, the steps that it takes, and what each step must and must not do.

What should exist is worked out here from the API's naming rules, never by the planner.
"""

import random
from collections import Counter

from grove_backends.api import labels
from grove_backends.backends.core.registry import load_registry
from grove_backends.testing.cluster import condition, is_ready
from tests.faults.causes import DELETE, ROLL, SCALE, SWITCH
from tests.faults.surroundings import Surroundings
from tests.faults.watched import Watched
from tests.support.invariants import (
    GANG,
    SCHEDULER_KINDS,
    label,
    leftovers,
    name_of,
    served,
    uid_of,
)
from tests.support.sets import clique, group, pcs

STEPS = 5
_GROUPED = ("head", "work")


class Story(Watched):
    def __init__(self, seed, cluster, wire):
        super().__init__(cluster, wire)
        self.seed = seed
        self.told = []
        self._random = choose = random.Random(seed)
        self._backend = choose.choice(load_registry().names)
        self._images = dict.fromkeys(("lead", *_GROUPED), "app:0")
        self._sizes = {"lead": choose.randint(1, 3), "head": 1, "work": choose.randint(1, 2)}
        self._lead_minimum = choose.randint(1, self._sizes["lead"])
        self._units = choose.randint(1, 2)
        self._startup = choose.choice(["CliqueStartupTypeAnyOrder", "CliqueStartupTypeInOrder"])
        self._replicas = choose.randint(1, 2)
        # What /scale has made of a clique or a group, by name.
        self._scaled = {}
        later = [self._scale, self._scale, self._roll, self._switch]
        self._steps = [self._create, *choose.sample(later, len(later))]
        self._scheduler_kinds = served(cluster, SCHEDULER_KINDS).values()
        self._pods = {}
        self.surroundings = Surroundings(seed, cluster, self.told)

    def __str__(self):
        return f"seed {self.seed} ({'; '.join(self.told)})"

    def begin(self):
        """Takes the next step. It names the pods that it replaces; all others must be left be."""
        self._watch.mark()
        self._deleted, self._fewest_available = Counter(), self._replicas
        step = self._steps.pop(0)
        if self._pods:
            self.surroundings.meddle(
                self._manifest(), self._pods, may_orphan=self._may_orphan(step)
            )
        self._replaced = step()
        self.surroundings.fit_quota(self._most_pods())

    def converged(self):
        """Raises AssertionError, saying what differs, until everything is as it should be."""
        status = (live := self.cluster.get("PodCliqueSet", "s")).get("status", {})
        wanted = {
            "observedGeneration": live["metadata"]["generation"],
            "availableReplicas": self._replicas,
            "updatedReplicas": self._replicas,
            "backend": self._backend,
            "waiting": None,
        }
        same("the set's status", {key: status.get(key) for key in wanted}.items(), wanted.items())
        errors = {error["code"] for error in status.get("lastErrors", ())}
        same("errors", errors, ["WriteUndone"] * self.surroundings.has_policy)
        assert condition(live, "Ready").get("status") == "True", condition(live, "Ready")
        assert status.get("switch", {}).get("state", "Done") == "Done", status["switch"]
        assert "updateEndedAt" in status.get("updateProgress", ["updateEndedAt"]), status
        pods = self.cluster.list("Pod")
        expected = self._expected_pods(surviving=set(map(name_of, pods)))
        same(
            "pods",
            [(name_of(p), _image(p), label(p, labels.BACKEND), is_ready(p)) for p in pods],
            [(n, self._image_of(r), self._backend, True) for n, r in expected.items()],
        )
        self._check_children(live, pods)
        self._previous, self._pods = self._pods, {name_of(pod): uid_of(pod) for pod in pods}
        self._to_go = self._replaced | (self._previous.keys() - expected.keys())
        return True

    def verify(self):
        self.check()
        same("deletions of Ready pods", self._deletions(), self._to_go)
        renewed = [name for name, uid in self._previous.items() if self._pods.get(name) != uid]
        same("pods that are gone or new", renewed, self._to_go)
        if self._replaced:
            down = self._replicas - self._fewest_available
            assert down <= 1, f"{down} replicas were down at once, and maxUnavailable is 1"

    def delete(self):
        self.told.append("delete")
        self._user_makes(DELETE)
        self.cluster.delete("PodCliqueSet", "s")

    def gone(self):
        same("what is left", leftovers(self.cluster), [])
        return True

    def _deletions(self):
        return self._deleted.elements()

    def _may_orphan(self, step):
        """Ownerless pods make a clique grow to hold them, which would undo a scale-in."""
        return step != self._scale

    def _most_pods(self):
        return sum(self._expected_cliques().values())

    def _image_of(self, role):
        return self._images.get(role, "app:0")

    def _take_stock(self):
        super()._take_stock()
        self._deleted.update(self._watch.ready_deleted())
        if self._replaced:
            lowest = self._watch.lowest_available(self._manifest())
            self._fewest_available = min(self._fewest_available, lowest)

    def _create(self):
        self.told.append(f"create {self._replicas} on {self._backend}")
        self.cluster.create(self._manifest())
        return set()

    def _scale(self):
        index = self._random.randrange(self._replicas)
        kind, name, now, least = self._random.choice(
            [
                ("PodCliqueSet", "s", self._replicas, 1),
                ("PodClique", f"s-{index}-lead", self._sizes["lead"], self._lead_minimum),
                ("PodCliqueScalingGroup", f"s-{index}-g", self._units, 1),
            ]
        )
        now = self._scaled.get(name, now)
        size = self._random.choice([n for n in (now - 2, now - 1, now + 1) if n >= least])
        self.told.append(f"scale {name} from {now} to {size}")
        self._user_makes(SCALE)
        self.cluster.scale(kind, name, size)
        if name == "s":
            self._replicas = size
            self._scaled = {n: v for n, v in self._scaled.items() if int(n.split("-")[1]) < size}
        else:
            self._scaled[name] = size
        return set()

    def _roll(self):
        roles = self._random.sample(sorted(self._images), self._random.randint(1, 3))
        self.told.append(f"roll {', '.join(roles)}")
        self._images |= dict.fromkeys(roles, f"app:{len(self._steps) + 1}")
        template = {"cliques": self._manifest()["spec"]["template"]["cliques"]}
        self._user_makes(ROLL)
        self.cluster.patch("PodCliqueSet", "s", {"spec": {"template": template}})
        return self._pods_of(roles)

    def _pods_of(self, roles):
        # A group's replica is updated whole.
        touched = {*roles, *(_GROUPED if set(roles) & set(_GROUPED) else ())}
        return {name for name, role in self._expected_pods().items() if role in touched}

    def _switch(self):
        others = [name for name in load_registry().names if name != self._backend]
        self._backend = self._random.choice(others)
        self.told.append(f"switch to {self._backend}")
        change = {"metadata": {"labels": {labels.BACKEND: self._backend}}}
        self._user_makes(SWITCH)
        self.cluster.patch("PodCliqueSet", "s", change)
        return set(self._expected_pods())

    def _manifest(self):
        minimums = self._sizes | {"lead": self._lead_minimum}
        return pcs(
            *(clique(r, n, minimums[r], image=self._images[r]) for r, n in self._sizes.items()),
            replicas=self._replicas,
            groups=[group("g", _GROUPED, self._units)],
            backend=self._backend,
            cliqueStartupType=self._startup,
        )

    def _expected_groups(self):
        names = (f"s-{index}-g" for index in range(self._replicas))
        return {name: self._scaled.get(name, self._units) for name in names}

    def _expected_cliques(self):
        names = [f"s-{index}-lead" for index in range(self._replicas)]
        for name, units in self._expected_groups().items():
            names += [f"{name}-{unit}-{role}" for unit in range(units) for role in _GROUPED]
        return {name: self._scaled.get(name, self._sizes[_role(name)]) for name in names}

    def _expected_pods(self, surviving=()):
        """A clique keeps its pods and fills the lowest gaps. If it shrinks, any of them may go."""
        pods = {}
        for name, size in self._expected_cliques().items():
            held = [pod for pod in self._pods if pod.rpartition("-")[0] == name]
            held.sort(key=lambda pod: pod not in surviving)
            names = dict.fromkeys([*held, *(f"{name}-{i}" for i in range(size))])
            pods |= dict.fromkeys(list(names)[:size], _role(name))
        return pods

    def _check_children(self, live, pods):
        cliques, groups, gangs, services = map(
            self.cluster.list, ("PodClique", "PodCliqueScalingGroup", GANG, "Service")
        )
        bases = [f"s-{index}" for index in range(self._replicas)]
        extras = [
            f"{g}-{i}" for g, units in self._expected_groups().items() for i in range(units - 1)
        ]
        same("services", map(name_of, services), bases)
        same("gangs", map(name_of, gangs), bases + extras)
        same("cliques", _counts(cliques, "readyReplicas"), self._expected_cliques().items())
        same("groups", _counts(groups, "availableReplicas"), self._expected_groups().items())
        named = [
            (name_of(gang), reference["name"])
            for gang in gangs
            for role in gang["spec"]["podgroups"]
            for reference in role["podReferences"]
        ]
        same("pod references", named, [(label(p, labels.PODGANG), name_of(p)) for p in pods])
        objects = [obj for kind in self._scheduler_kinds for obj in self.cluster.list(kind)]
        in_use = set(map(_cohort, pods))
        same("unused groups", [name_of(o) for o in objects if _cohort(o) not in in_use], [])
        owners = set(map(uid_of, (live, *cliques, *groups, *gangs)))
        orphans = [
            f"{obj['kind']} {name_of(obj)}"
            for obj in (*pods, *cliques, *groups, *gangs, *services, *objects)
            if not any(o["uid"] in owners for o in obj["metadata"].get("ownerReferences", ()))
        ]
        same("orphans", orphans, [])


def same(what, found, wanted):
    found, wanted = Counter(map(str, found)), Counter(map(str, wanted))
    extra, missing = list((found - wanted).elements()), list((wanted - found).elements())
    assert found == wanted, f"{what}: unexpected {extra}, missing {missing}"


def _role(clique_name):
    return clique_name.rpartition("-")[2]


def _image(pod):
    return pod["spec"]["containers"][0]["image"]


def _counts(objects, field):
    return [(name_of(obj), obj.get("status", {}).get(field)) for obj in objects]


def _cohort(obj):
    return tuple(
        label(obj, key) for key in (labels.PODGANG, labels.BACKEND, labels.EPOCH, labels.COHORT)
    )
