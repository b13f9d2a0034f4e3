"""The model of a set's world, with the set as Grove left it and the command `adopt` at hand."""

import copy
from collections import Counter
from dataclasses import replace

from grove_backends.backends.schedulers import kai, volcano
from grove_backends.objects import kinds
from grove_backends.objects.meta import annotations_of, labels_of
from grove_backends.plan.takeover.holdings import Holdings
from grove_backends.plan.takeover.review import plan_takeover, review_takeover
from grove_backends.plan.world import World
from tests.support.grove import SHAPES, Grove, as_stored
from tests.support.model import REGISTRY, Model, is_live, uid, world

GROUP_KEYS = {"pod-group-name": kai.POD_GROUP, "scheduling.k8s.io/group-name": volcano.POD_GROUP}


def world_with_old_kai():
    """KAI before 0.17 has no stalenessGracePeriod."""
    schema = {"properties": {"spec": {"properties": {"minSubGroup": {}}}}}
    return World(REGISTRY, replace(world().cluster, schemas={kai.POD_GROUP: schema}))


class Left(Model):
    """Grove has stopped, and our operator has reported on the set unless `seen` is False."""

    def __init__(self, manifest, shape="kai", *, within=None, seen=True, **irregularities):
        self.shape, self.leases = SHAPES[shape], []
        super().__init__(as_stored(manifest, self.shape), within or world())
        grove = Grove(self._create, self.shape, node="node", **irregularities).run(self.owner)
        self.patch(kinds.SET, "s", {"status": grove.status(self.owner)})
        self.running = self.bound()
        self.restart_operator()
        if seen:
            self.settle()

    def _create(self, kind, obj):
        self.put(kind, obj)
        if kind is kinds.POD and "nodeName" in obj["spec"]:
            self.set_pod_state(obj["metadata"]["name"], "Running", ready=True)
        return self.objects[kind][obj["metadata"]["name"]]

    def fork(self):
        """Objects are never changed in place, so a shallow copy is a world of its own."""
        other = copy.copy(self)
        other.objects = copy.copy(self.objects)
        other.objects.update({kind: dict(found) for kind, found in self.objects.items()})
        other.events, other._created = list(self.events), self._created.copy()
        other.restart_operator()
        return other

    def true_labels(self, obj):
        return labels_of(obj)

    def advance_pod(self, name):
        if "schedulingGates" not in self.pods[name]["spec"]:
            super().advance_pod(name)

    def bound(self):
        """The UID of each live pod that has a node, by hostname."""
        found = (pod for pod in self.pods.values() if is_live(pod) and "nodeName" in pod["spec"])
        return {pod["spec"]["hostname"]: uid(pod) for pod in found}

    def pod(self, hostname):
        (name,) = (
            n for n, p in self.pods.items() if is_live(p) and p["spec"]["hostname"] == hostname
        )
        return name

    def lost(self):
        """The hostnames of those of Grove's pods that no longer run."""
        now = self.bound()
        return sorted(name for name, was in self.running.items() if now.get(name) != was)

    def holdings(self):
        return Holdings(self.owner, self.objects, leases=self.leases)

    def review(self):
        return review_takeover(self.holdings(), self.world, self.now)

    def next_writes(self):
        found = plan_takeover(self.holdings(), self.world, self.now)
        assert not (found.problems or found.awaited), found
        return [write for step in found.steps for write in step.writes]

    def adopt(self):
        while writes := self.next_writes():
            for write in writes:
                assert self.allows(write), write
                self.apply(write)
        return self

    def adopted(self):
        self.adopt().settle()
        return self

    def first_write_of_a_new_operator(self):
        self.restart_operator()
        # The set's first plan, before it has seen its replica, only tells the replica its spec.
        first = [write for write in self.plan(None) if write.verb != "status"]
        for key in (0, 0, None):
            writes = first or self.plan(key)
            self.carry_out([write for write in writes if write.verb == "dry-run"])
            if real := [write for write in writes if write.verb != "dry-run"]:
                return real[0]
        return None

    def edit(self, manifest):
        """As `kubectl apply`, which replaces the list of cliques."""
        tags = {"labels": manifest["metadata"].get("labels", {})}
        self.patch(kinds.SET, "s", {"metadata": tags, "spec": manifest["spec"]})
        self.settle()

    def endangered(self):
        """Running pods that name no group that exists, or one that KAI would evict in time."""
        found, members = [], {}
        for name, pod in self.pods.items():
            for key, kind in (
                GROUP_KEYS.items() if is_live(pod) and "nodeName" in pod["spec"] else ()
            ):
                if (group := annotations_of(pod).get(key)) and group not in self.objects[kind]:
                    found.append(name)
                elif group and kind is kai.POD_GROUP:
                    members.setdefault(group, []).append(pod)
        for name, pods in members.items():
            spec = self.objects[kai.POD_GROUP][name]["spec"]
            held = Counter(labels_of(pod)["kai.scheduler/subgroup-name"] for pod in pods)
            short = any(held[leaf["name"]] < leaf["minMember"] for leaf in spec["subGroups"])
            if short and not spec.get("stalenessGracePeriod", "").startswith("-"):
                found += [pod["metadata"]["name"] for pod in pods]
        return found
