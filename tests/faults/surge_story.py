"""A seed whose set has surge, and is also reshaped, paused and taken back."""

from grove_backends.api import labels
from grove_backends.testing.cluster import condition, is_ready
from tests.faults.causes import ROLL
from tests.faults.story import Story, same
from tests.support.invariants import available_replicas, name_of, uid_of
from tests.support.sets import clique, with_clique
from tests.support.surges import units_of, with_group, with_role, with_strategy

_SURGE = {"maxSurge": 1, "maxUnavailable": 0}
_SIDE = "side"


class SurgeStory(Story):
    def __init__(self, seed, cluster, wire):
        super().__init__(seed, cluster, wire)
        self._of_the_set, self._has_side = self._random.random() < 0.5, self._random.random() < 0.5
        self._paused, self._kept, self._overdrawn = False, set(), []
        self.told.append(f"surge of the {'set' if self._of_the_set else 'clique and group'}")
        other = self._switch if self._of_the_set else self._scale
        plots = [
            [self._roll, self._undo],
            [self._pause_and_roll, self._resume],
            [self._reshape, other],
        ]
        self._steps = [self._create, *(s for plot in self._random.sample(plots, 2) for s in plot)]

    def converged(self):
        if not self._paused:
            return super().converged()
        live = self.cluster.get("PodCliqueSet", "s")
        assert live["status"]["observedGeneration"] == live["metadata"]["generation"]
        assert condition(live, "Ready")["reason"] == "Paused", condition(live, "Ready")
        same("pods", map(uid_of, self.cluster.list("Pod")), self._pods.values())
        self._previous, self._to_go = self._pods, set()
        return True

    def verify(self):
        super().verify()
        assert not self._overdrawn, self._overdrawn[0]

    def _deletions(self):
        """The others were extras."""
        return [name for name in super()._deletions() if name in self._previous]

    def _may_orphan(self, step):
        """A removed role, and a held template, are known only to revisions that may be lost."""
        return step in (self._roll, self._undo, self._switch)

    def _most_pods(self):
        sizes, pods = self._sizes, super()._most_pods()
        unit = sizes["head"] + sizes["work"]
        extras = pods // self._replicas if self._of_the_set else 1 + unit
        # A role that is removed runs on until its replica's turn.
        return pods + extras + sum(_SIDE in name for name in self._pods) * (not self._has_side)

    def _take_stock(self):
        super()._take_stock()
        if self._replaced:
            self._overdrawn += [
                fault for faults in self._watch.series(self._faults) for fault in faults
            ]

    def _faults(self, pods):
        """Of the budgets, at one event. A pod that lost its labels is known by its name."""
        pods = [
            {**p, "metadata": {**p["metadata"], "labels": _labels_of(name_of(p))}} for p in pods
        ]
        if self._of_the_set:
            manifest = super()._manifest()
            live = {name_of(pod).split("-")[1] for pod in pods}
            counts = {"s": (self._replicas, available_replicas(manifest, pods), len(live))}
        else:
            slots = units_of((pod["metadata"]["labels"], pod) for pod in pods)
            sizes = {**self._expected_groups(), **self._expected_cliques()}
            unit = self._sizes["head"] + self._sizes["work"]
            counts = {
                name: (sizes[name], _serving(found, unit if name.endswith("-g") else 1), len(found))
                for name, found in slots.items()
                if not name.endswith(_SIDE)
            }
        return [
            f"{name} has {size} replicas, of which {available} were available and {live} live"
            for name, (size, available, live) in counts.items()
            if available < size or live > size + 1
        ]

    def _roll(self):
        self._before_roll = dict(self._images)
        return super()._roll()

    def _undo(self):
        self.told.append("undo")
        changed = {role for role, image in self._before_roll.items() if self._images[role] != image}
        self._images = self._before_roll
        self._edit()
        return self._pods_of(changed)

    def _pause_and_roll(self):
        self.told.append("pause")
        self._paused = True
        self._edit()
        self._kept = self._roll()
        return set()

    def _resume(self):
        self.told.append("resume")
        self._paused = False
        self._edit()
        return self._kept

    def _reshape(self):
        self._has_side = not self._has_side
        self._lead_minimum = self._random.randint(1, self._sizes["lead"])
        self.told.append(f"{'add' if self._has_side else 'remove'} a role")
        self._edit()
        return {name for name in self._pods if _SIDE in name}

    def _edit(self):
        self._user_makes(ROLL)
        spec = self._manifest()["spec"]
        self.cluster.patch("PodCliqueSet", "s", {"spec": spec})

    def _manifest(self):
        manifest = with_strategy(super()._manifest(), paused=self._paused)
        if self._has_side:
            manifest = with_role(manifest, clique(_SIDE, image=self._image_of(_SIDE)))
        if self._of_the_set:
            return with_strategy(manifest, **_SURGE)
        return with_group(
            with_clique(manifest, "lead", rollingUpdate=_SURGE), "g", rollingUpdate=_SURGE
        )

    def _expected_cliques(self):
        sides = [f"s-{index}-{_SIDE}" for index in range(self._replicas)] * self._has_side
        return super()._expected_cliques() | dict.fromkeys(sides, 1)


def _labels_of(pod):
    _, replica, *group, role, index = pod.split("-")
    tags = {labels.PART_OF: "s", labels.REPLICA_INDEX: replica, labels.POD_INDEX: index}
    if group:
        tags |= {labels.GROUP: f"s-{replica}-g", labels.GROUP_REPLICA_INDEX: group[1]}
    return tags | {labels.CLIQUE: "-".join(["s", replica, *group, role])}


def _serving(slots, size):
    return sum(sum(map(is_ready, pods)) == size for pods in slots.values())
