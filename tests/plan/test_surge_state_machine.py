"""Surge keeps its budgets through edits of any kind, pauses, undos, scales and stale reads.

No pod is harmed in a `calm` run, so there every loss of availability is the operator's doing.
"""

from collections import Counter, defaultdict

import pytest

from grove_backends.api import labels
from grove_backends.objects import kinds
from grove_backends.objects.meta import labels_of, status_of
from tests.plan.test_state_machine import Run
from tests.support import surges
from tests.support.model import (
    CRASHING,
    REGISTRY,
    UNPLACEABLE,
    Model,
    image,
    is_serving,
    uid,
    world,
)
from tests.support.sets import clique, group, pcs, with_image

STEPS = 400


class SurgeRun(Run):
    def __init__(self, seed):
        super().__init__(seed)
        rng = self.rng
        self.of_the_set, self.calm, self.scales = seed % 2 == 0, seed % 4 < 3, seed % 3 == 0
        self.pace = {
            "maxSurge": rng.choice([1, 1, 2, "50%"]),
            "maxUnavailable": rng.choice([0, 0, 1]),
        }
        self.in_part = {} if self.of_the_set else {"rollingUpdate": self.pace}
        strategy = {"minReadySeconds": rng.choice([0, 0, 10]), "maxUnavailable": 1}
        if self.of_the_set:
            strategy |= {**self.pace, "type": rng.choice(["RollingRecreate", "Coherent"])}
        units = rng.randint(1, 3)
        manifest = pcs(
            clique("a", rng.randint(1, 3), 1, **self.in_part),
            clique("b"),
            clique("c", 2),
            groups=[group("x", "bc", units, rng.randint(1, units), **self.in_part)],
            replicas=rng.randint(1, 3 if self.of_the_set else 2),
            backend=rng.choice(REGISTRY.names),
            strategy=strategy,
            terminationDelay="10000h",
        )
        manifest["spec"]["revisionHistoryLimit"] = rng.choice([0, 10])
        self.model = Model(manifest, world())
        self.model.before_write = self.check_write
        self.templates, self.roles_added = [manifest["spec"]["template"]], 0
        # What must stay available, by the name of the part or the set: no more than has been.
        self.floors, self.sizes = {}, Counter()
        self.scaled_by_edit = False
        self.model.settle(wait=11)

    def step(self):
        actions = {
            self.reconcile: 40,
            self.catch_up: 12,
            self.cluster_acts: 14,
            self.model.round: 22,
            self.time_passes: 4,
            self.edit: 1,
            self.reshape: 1.2,
            self.undo: 0.5,
            self.pause: 0.6,
            self.partition: 0.3,
            self.model.restart_operator: 1,
            self.switch_set: 0.5 * self.of_the_set,
            self.rescale: 0.8 * self.scales,
            self.harm_pod: 2 * (not self.calm),
        }
        self.rng.choices([*actions], [*actions.values()])[0]()
        self.check_state()

    def apply(self, manifest):
        self.scaled_by_edit |= self.only_resizes(manifest["spec"]["template"]["cliques"])
        self.model.put(kinds.SET, manifest)
        if manifest["spec"]["template"] != self.templates[-1]:
            self.templates.append(manifest["spec"]["template"])

    def only_resizes(self, cliques):
        """Another size with the image that a pod runs already is a scale, and applies at once."""
        model, specs = self.model, {found["name"]: found["spec"] for found in cliques}
        for pod in model.pods.values():
            name = model.true_labels(pod)[labels.CLIQUE]
            spec, stored = specs.get(name.rpartition("-")[2]), model.objects[kinds.CLIQUE].get(name)
            resized = spec and stored and spec["replicas"] != stored["spec"]["replicas"]
            if resized and image(pod) == image({"spec": spec["podSpec"]}):
                return True
        return False

    def edit(self):
        tag = self.rng.choice(["app:1", "app:2", "app:3", "app:4", CRASHING, UNPLACEABLE])
        names = [found["name"] for found in self.model.owner["spec"]["template"]["cliques"]]
        edited = with_image(self.model.owner, tag, *self.some(names, 2))
        self.apply(surges.with_other_size(edited, self.model.owner, self.rng))

    def reshape(self):
        self.roles_added += 1
        name = f"n{self.roles_added}"
        self.apply(surges.random_shape_edit(self.model.owner, self.rng, name, **self.in_part))

    def undo(self):
        self.apply(surges.with_template(self.model.owner, self.rng.choice(self.templates[-3:])))

    def pause(self):
        self.apply(surges.with_strategy(self.model.owner, paused=self.rng.random() < 0.35))

    def partition(self):
        self.apply(surges.with_strategy(self.model.owner, partition=self.rng.choice([0, 0, 1])))

    def switch_set(self):
        tags = {labels.BACKEND: self.rng.choice(REGISTRY.names)}
        self.model.patch(kinds.SET, "s", {"metadata": {"labels": tags}})

    def rescale(self):
        parts = [(kinds.SET, "s"), *self.parts().values()]
        kind, name = self.rng.choice(parts)
        self.model.patch(kind, name, {"spec": {"replicas": self.rng.randint(1, 3)}})

    def parts(self):
        """The kind and name of each standalone clique and group that the spec has."""
        template, objects = self.model.owner["spec"]["template"], self.model.objects
        wanted = [*template["cliques"], *template.get("podCliqueScalingGroups", ())]
        names = [f"s-{i}-{p['name']}" for i in range(self.replicas) for p in wanted]
        both = (kinds.CLIQUE, kinds.GROUP)
        return {name: (kind, name) for kind in both for name in names if name in objects[kind]}

    @property
    def replicas(self):
        return self.model.owner["spec"]["replicas"]

    def check_gang_change(self, live, write):
        if {event.reason for event in write.events} & {"GangMoving", "Updating"}:
            self.given_up |= self.pods_of(write.name)
            index = int(labels_of(live)[labels.REPLICA_INDEX])
            assert not self.model.memory.running.is_frozen(index), "a frozen replica restarted"

    def check_serving_pod_may_go(self, pod):
        model, tags = self.model, self.model.true_labels(pod)
        gang = model.objects[kinds.GANG][tags[labels.PODGANG]]
        named = [r["name"] for g in gang["spec"]["podgroups"] for r in g["podReferences"]]
        if pod["metadata"]["name"] in named and uid(pod) not in self.given_up:
            running = model.memory.running
            latest = running.templates[tags[labels.CLIQUE].rpartition("-")[2]].hash
            assert tags[labels.TEMPLATE_HASH] != latest, "a healthy, current pod was deleted"
            assert not running.is_frozen(int(tags[labels.REPLICA_INDEX])), "a frozen pod went"

    def check_state(self):
        super().check_state()
        model = self.model
        slots = surges.units_of((model.true_labels(pod), pod) for pod in model.pods.values())
        if self.of_the_set:
            self.check_replicas(slots)
            return
        for name, (kind, _) in self.parts().items():
            size = model.objects[kind][name]["spec"]["replicas"]
            self.check(
                "", name, size, len(slots[name]), sum(map(self.serves, slots[name].values()))
            )
        self.floors = {name: n for name, n in self.floors.items() if name in self.parts()}

    def check_replicas(self, slots):
        """A replica counts while each part that the set has always had keeps a serving slot."""
        lasting = set.intersection(*map(_part_names, self.templates))
        up, live = defaultdict(set), set()
        for name, found in slots.items():
            _, index, part = name.split("-")
            live.add(index)
            if any(map(self.serves, found.values())):
                up[index].add(part)
        if lasting:
            available = sum(lasting <= parts for parts in up.values())
            self.check("replicas of ", "s", self.replicas, len(live), available)

    def serves(self, pods):
        """A replica of a group serves while each of its cliques has its minimum."""
        model, tags = self.model, self.model.true_labels(pods[0])
        gang = model.objects[kinds.GANG].get(tags[labels.PODGANG])
        if not gang or labels.GROUP not in tags:
            return all(map(is_serving, pods))
        unit = f"{tags[labels.GROUP]}-{tags[labels.GROUP_REPLICA_INDEX]}-"
        counts = Counter(model.true_labels(pod)[labels.CLIQUE] for pod in pods if is_serving(pod))
        roles = (role for role in gang["spec"]["podgroups"] if role["name"].startswith(unit))
        return bool(counts) and all(counts[role["name"]] >= role["minReplicas"] for role in roles)

    def check(self, what, name, size, live, available):
        floor = size - self.pace["maxUnavailable"]
        # Until a scale-in has been carried out, the size before it counts.
        self.sizes[name] = max(size, self.sizes[name] if live > size else 0)
        most = surges.most_live(self.sizes[name], self.pace)
        assert live <= most, f"{live} {what}{name} are live, and {most} may be"
        promised = min(floor, self.floors.get(name, 0))
        if self.calm and not (self.scales or self.scaled_by_edit):
            assert available >= promised, f"{available} {what}{name} serve, and {promised} must"
        self.floors[name] = min(floor, available)

    def converge(self):
        model = self.model
        self.apply(surges.with_strategy(model.owner, paused=False, partition=0))
        if not self.of_the_set:
            # The switch that follows has no surge.
            model.put(kinds.SET, with_image(model.owner, "app:last"))
            model.settle(wait=400)
        super().converge()
        status, template = status_of(model.owner), model.owner["spec"]["template"]
        assert not status.keys() & {"extraReplicas", "previousGenerationHash"}
        assert len(self.parts()) == self.replicas * len(_part_names(template))
        roles = {name.rpartition("-")[2] for name in model.objects[kinds.CLIQUE]}
        assert roles == {found["name"] for found in template["cliques"]} or not self.replicas
        slots = surges.units_of((model.true_labels(pod), pod) for pod in model.pods.values())
        assert slots.keys() == self.parts().keys()
        for name, (kind, _) in self.parts().items():
            stored = model.objects[kind][name]
            assert "surge" not in stored["status"]
            if kind is kinds.GROUP:
                self.check_gangs_of(stored, slots[name])
            if kind is kinds.GROUP or not self.scales:
                assert sorted(slots[name]) == [*range(stored["spec"]["replicas"])]

    def check_gangs_of(self, stored, units):
        base = f"s-{labels_of(stored)[labels.REPLICA_INDEX]}"
        gangs = [{labels_of(pod)[labels.PODGANG] for pod in units[i]} for i in sorted(units)]
        in_base = min(stored["spec"]["minAvailable"], len(gangs))
        assert gangs[:in_base] == [{base}] * in_base
        assert len(set().union(*gangs[in_base:]) - {base}) == len(gangs) - in_base


def _part_names(template):
    groups = template.get("podCliqueScalingGroups", ())
    members = {name for found in groups for name in found["cliqueNames"]}
    return {found["name"] for found in (*template["cliques"], *groups)} - members


@pytest.mark.parametrize(
    "seed",
    [
        *range(4),
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 12)),
        *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(12, 400)),
    ],
)
def test_every_run_keeps_its_budgets_and_ends_with_its_own_indices(seed):
    run = SurgeRun(seed)
    for _ in range(STEPS):
        run.step()
    run.converge()
