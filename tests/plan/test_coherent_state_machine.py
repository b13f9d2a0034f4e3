"""A Coherent update keeps its roles in proportion, through scales, further edits and crashes."""

import random
from collections import Counter
from typing import NamedTuple

import pytest

from grove_backends.api import labels
from grove_backends.objects import kinds
from grove_backends.objects.meta import labels_of
from tests.support.model import REGISTRY, Model, image, is_serving, uid, world
from tests.support.sets import clique, group, pcs, with_image

# The cliques of each part. Those of one letter are standalone.
PARTS = {"a": "a", "d": "d", "x": "bc", "y": "e"}
STEPS = 220


class Tally(NamedTuple):
    size: int
    old: int
    new: int


class Run:
    def __init__(self, seed, strategy="Coherent"):
        self.rng = rng = random.Random(seed)
        self.minimum = {part: rng.randint(1, 2) for part in sorted(rng.sample([*PARTS], 3))}
        self.budget = {part: least + rng.randint(0, 1) for part, least in self.minimum.items()}
        cliques, groups = [], []
        for part, least in self.minimum.items():
            size, pace = self.size(part), {"rollingUpdate": {"maxUnavailable": self.budget[part]}}
            if PARTS[part] == part:
                cliques.append(clique(part, size, least, **pace))
            else:
                cliques += map(clique, PARTS[part])
                groups.append(group(part, PARTS[part], size, least, **pace))
        backend = rng.choice(REGISTRY.names)
        manifest = pcs(*cliques, groups=groups, backend=backend, strategy={"type": strategy})
        self.model = Model(manifest, world())
        self.model.settle()
        self.model.before_write = self.check_write
        # Each part as it was when all last served, unless a scale or an edit has come since.
        self.at_rest = None
        self.happened, self.checked, self.images = set(), Counter(), 1
        self.retired = set()

    def size(self, part):
        return self.minimum[part] * self.rng.randint(2, 4) + self.rng.randint(0, 2)

    def run(self):
        actions = {
            self.reconcile: 8,
            self.round: 12,
            self.cluster_acts: 4,
            self.model.restart_operator: 0.5,
            self.scale: 0.3,
            self.edit: 0.3,
        }
        self.edit()
        for _ in range(STEPS):
            self.rng.choices([*actions], [*actions.values()])[0]()
        self.at_rest = None
        self.model.settle(wait=60)
        assert all(t.new == t.size for t in self.tallies().values())
        assert "updateEndedAt" in self.model.owner["status"]["updateProgress"]
        return self

    def reconcile(self):
        if self.at_rest and self.is_whole(tallies := self.tallies()):
            self.at_rest = tallies
        writes = self.model.plan(self.rng.choice(self.model.keys()))
        if self.rng.random() < 0.4:
            writes = self.rng.sample(writes, self.rng.randint(0, len(writes)))
        self.model.carry_out(writes)

    def round(self):
        tallies = self.tallies()
        if self.is_whole(tallies):
            self.at_rest = tallies
            if not any(tally.old for tally in tallies.values()):
                self.happened.clear()
                self.edit()
        self.model.round()

    def is_whole(self, tallies):
        model = self.model
        pods = sum(tally.size * len(PARTS[part]) for part, tally in tallies.items())
        serving = [pod for pod in model.pods.values() if is_serving(pod)]
        leaving = self.retired.intersection(map(uid, serving))
        whole = all(tally.old + tally.new == tally.size for tally in tallies.values())
        return whole and not leaving and len(model.pods) == pods

    def cluster_acts(self):
        self.model.collect_garbage()
        for name in self.rng.sample([*self.model.pods], len(self.model.pods) // 2):
            self.model.advance_pod(name)

    def scale(self):
        part = self.rng.choice([*self.minimum])
        self.model.patch(self.kind(part), f"s-0-{part}", {"spec": {"replicas": self.size(part)}})
        self.disturbed("scale")

    def edit(self):
        under_way = any(tally.old for tally in self.tallies().values())
        parts = self.rng.sample([*self.minimum], self.rng.choice([1, 2, 3, 3]))
        names, self.images = [self.rng.choice(PARTS[part]) for part in parts], self.images + 1
        self.model.put(kinds.SET, with_image(self.model.owner, f"app:{self.images}", *names))
        self.disturbed("second edit" if under_way else "edit")

    def disturbed(self, what):
        self.at_rest = None
        self.happened.add(what)
        self.model.now += 1

    def kind(self, part):
        return kinds.CLIQUE if PARTS[part] == part else kinds.GROUP

    def slot(self, pod):
        tags = labels_of(pod)
        if labels.GROUP in tags:
            return tags[labels.GROUP][-1], int(tags[labels.GROUP_REPLICA_INDEX])
        return tags[labels.CLIQUE][-1], int(tags[labels.POD_INDEX])

    def tallies(self):
        """From the pods that serve, and the images that the set asks for."""
        entries = self.model.owner["spec"]["template"]["cliques"]
        wanted = {c["name"]: c["spec"]["podSpec"]["containers"][0]["image"] for c in entries}
        current = {}
        for pod in filter(is_serving, self.model.pods.values()):
            is_new = image(pod) == wanted[labels_of(pod)[labels.CLIQUE][-1]]
            current.setdefault(self.slot(pod), []).append(is_new)
        found = {}
        for part in self.minimum:
            size = self.model.objects[self.kind(part)][f"s-0-{part}"]["spec"]["replicas"]
            slots = (pods for (name, _), pods in current.items() if name == part)
            whole = [all(pods) for pods in slots if len(pods) == len(PARTS[part])]
            found[part] = Tally(size, whole.count(False), whole.count(True))
        return found

    def check_write(self, write):
        model = self.model
        if write.kind is kinds.GANG and any(e.reason == "Updating" for e in write.events):
            gang = model.objects[kinds.GANG][write.name]
            self.retired |= set(map(uid, self.given_up(gang["spec"], write)))
        elif write.kind is kinds.POD and write.verb == "delete" and self.at_rest:
            pod = model.pods[write.name]
            if is_serving(pod):
                self.check_pod_may_go(pod)

    def given_up(self, spec, write):
        epoch, groups = (write.body["spec"].get(key, {}) for key in ("epoch", "podgroups"))
        firsts = {g["name"]: g.get("firstCohort", 0) for g in groups or spec["podgroups"]}
        for pod in self.model.pods.values():
            tags = labels_of(pod)
            earlier = int(tags[labels.COHORT]) < firsts.get(tags[labels.CLIQUE], 0)
            in_gang = tags[labels.PODGANG] == write.name
            if (
                uid(pod) in (epoch.get("retiredPods") or ())
                or earlier
                or (in_gang and "number" in epoch)
            ):
                yield pod

    def check_pod_may_go(self, pod):
        part, index = self.slot(pod)
        before, now = self.at_rest, self.tallies()[part]
        unit = [p for p in self.model.pods.values() if self.slot(p) == (part, index)]
        goes_now = len(unit) == len(PARTS[part]) and all(map(is_serving, unit))
        assert before[part].old, "a part that was not changed lost a pod"
        assert now.size - now.old - now.new + goes_now <= self.budget[part], "over its budget"
        scope = {name: tally for name, tally in before.items() if tally.old}
        steps = min(tally.size // self.minimum[name] for name, tally in scope.items())
        behind = min(tally.new // (tally.size // steps) for tally in scope.values())
        if behind < steps:
            replaced = now.size - now.old + goes_now
            assert replaced <= (behind + 1) * (now.size // steps), "out of proportion"
        if len(scope) > 1:
            self.checked.update(self.happened)


@pytest.mark.parametrize(
    "seeds",
    [
        range(4),
        *(pytest.param(range(s, s + 20), marks=pytest.mark.soak) for s in range(4, 204, 20)),
    ],
    ids=str,
)
def test_no_role_is_ever_more_than_a_step_ahead_of_another(seeds):
    checked = Counter()
    for seed in seeds:
        checked += Run(seed).run().checked

    assert min(checked[what] for what in ("edit", "scale", "second edit")) >= 20


def test_rolling_recreate_does_not_pass_that_check():
    with pytest.raises(AssertionError, match="out of proportion"):
        Run(0, "RollingRecreate").run()
