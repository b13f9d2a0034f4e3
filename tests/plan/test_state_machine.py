"""Random edits, scales, failures, crashes and stale reads never break an invariant."""

import random
from collections import Counter, defaultdict

import pytest

from grove_backends.api import labels
from grove_backends.objects import kinds
from grove_backends.objects.diff import merged
from grove_backends.objects.meta import labels_of, status_of
from grove_backends.testing.cluster import condition
from tests.support import true_status
from tests.support.model import (
    CRASHING,
    REGISTRY,
    UNPLACEABLE,
    Model,
    image,
    is_live,
    is_selected,
    is_serving,
    uid,
    world,
)
from tests.support.sets import clique, group, pcs, with_image

STEPS = 250
WITH_STATUS = {
    kinds.SET: true_status.SET,
    kinds.CLIQUE: true_status.CLIQUE,
    kinds.GROUP: true_status.GROUP,
    kinds.GANG: true_status.GANG,
}
EDITED_LABELS = (
    *(labels.TEMPLATE_HASH, labels.EPOCH, labels.COHORT, labels.BACKEND),
    *(labels.PODGANG, labels.POD_INDEX, labels.MANAGED_BY),
)


def random_set(rng):
    def sized(name):
        replicas = rng.randint(1, 3)
        return clique(name, replicas, rng.randint(1, replicas))

    standalone = [sized(name) for name in "ad"[: rng.randint(0, 2)]]
    grouped = [sized("b"), sized("c")] if not standalone or rng.random() < 0.7 else []
    units = rng.randint(1, 3)
    return pcs(
        *standalone,
        *grouped,
        replicas=rng.randint(1, 3),
        groups=[group("x", "bc", units, rng.randint(1, units))] if grouped else [],
        backend=rng.choice(REGISTRY.names),
        strategy={"type": "RollingRecreate", "maxUnavailable": rng.randint(1, 2)},
        terminationDelay=rng.choice(["20s", "10000h"]),
        cliqueStartupType=rng.choice(["CliqueStartupTypeAnyOrder", "CliqueStartupTypeInOrder"]),
    )


def set_pace(manifest, rng):
    template, strategy = manifest["spec"]["template"], manifest["spec"]["updateStrategy"]
    strategy["type"] = rng.choice(["Coherent", "Coherent", "RollingRecreate"])
    standalone = [entry for entry in template["cliques"] if entry["name"] in "ad"]
    for part in standalone + template.get("podCliqueScalingGroups", []):
        most = rng.choice([3, "34%", "100%"])
        part["rollingUpdate"] = {"maxUnavailable": most, "progressDeadline": "30s"}


class Run:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        manifest = random_set(rng)
        if seed % 4 == 1:
            set_pace(manifest, random.Random(f"{seed} pace"))
        self.model = Model(manifest, world(rng.choice(["v1alpha1", "v1alpha2", "v1beta1"])))
        self.model.before_write = self.check_write
        self.budget = manifest["spec"]["updateStrategy"]["maxUnavailable"]
        # Replicas that an update has taken below their minimum, until they are back.
        self.taken = set()
        # Serving pods that a stored decision has given up, for a reason that was checked.
        self.given_up = set()
        # A second stream, so that the other steps of a seed do not depend on these.
        self.meddling = random.Random(-seed)
        # The template of each pod that finished, by its UID.
        self.finished = {}
        self.edited = False
        # And a third, for what the cluster around the set does.
        self.surroundings = random.Random(f"{seed} surroundings")
        self.true_status = true_status.TrueStatus(sees_all_pods=False)

    def step(self):
        actions = {
            self.reconcile: 40,
            self.catch_up: 12,
            self.cluster_acts: 14,
            self.model.round: 10,
            self.time_passes: 3,
            self.harm_pod: 3,
            self.scale: 3,
            self.edit: 2,
            self.switch: 1.5,
            self.lose_object: 0.7,
            self.model.restart_operator: 1,
        }
        self.rng.choices([*actions], [*actions.values()])[0]()
        if self.meddling.random() < 0.04:
            self.meddling.choice([self.edit_labels, self.edit_labels, self.finish_pod])()
        if self.surroundings.random() < 0.02:
            self.surroundings.choice([self.change_quota, self.change_quota, self.orphan])()
        self.check_state()

    def change_quota(self):
        margin = self.surroundings.choice([None, -1, 0, 0, 1, 3])
        self.model.pod_quota = None if margin is None else max(0, len(self.model.pods) + margin)

    def orphan(self):
        """At rest, the set or one of its children loses its dependents. That costs no pod."""
        model = self.model
        model.settle()
        if self.finished or not all(map(is_serving, model.pods.values())):
            return
        before = set(map(uid, model.pods.values()))
        kind = self.surroundings.choice([kinds.SET, kinds.CLIQUE, kinds.GROUP, kinds.GANG])
        status = status_of(model.owner)
        if status.get("waiting") or condition(model.owner, "Accepted")["status"] != "True":
            return
        if any(self.follows_own_label(gang) for gang in model.objects[kinds.GANG].values()):
            return
        if kind is kinds.SET:
            model.apply_again()
        elif names := list(model.objects[kind]):
            model.orphan(kind, self.surroundings.choice(names))
        model.settle()
        assert before <= set(map(uid, model.pods.values())), "adoption cost a pod"

    def follows_own_label(self, gang):
        return labels_of(gang)[labels.BACKEND] != self.model.memory.running.backend

    def edit_labels(self):
        """Of a pod whose start is on record: from then on its labels decide nothing."""
        if names := [name for name, pod in self.model.pods.items() if self.is_on_record(pod)]:
            name = self.meddling.choice(names)
            present = labels_of(self.model.pods[name])
            keys = self.meddling.sample(EDITED_LABELS, self.meddling.choice([1, 1, 2, 7]))
            value = self.meddling.choice([None, "other"])
            self.model.relabel(name, {key: value for key in keys if key in present})
            # Its age now tells its template, and ages are known to the second.
            self.model.now += 1

    def is_on_record(self, pod):
        tags, objects = self.model.true_labels(pod), self.model.objects
        gang = objects[kinds.GANG].get(tags[labels.PODGANG])
        status = status_of(objects[kinds.CLIQUE].get(tags[labels.CLIQUE]))
        return (
            is_serving(pod)
            and uid(pod) not in self.given_up
            and str(status_of(gang).get("wholeEpoch")) == tags[labels.EPOCH]
            and status.get("currentPodTemplateHash") == tags[labels.TEMPLATE_HASH]
            and "podTemplates" not in status
            and len(gang["spec"]["epoch"].get("cohorts", ())) == 1
            and {"namespace": "ns", "name": pod["metadata"]["name"]}
            in [ref for group in gang["spec"]["podgroups"] for ref in group["podReferences"]]
        )

    def finish_pod(self):
        intact = (p for p in self.model.pods.values() if labels_of(p) == self.model.true_labels(p))
        if serving := list(filter(is_serving, intact)):
            pod = self.meddling.choice(serving)
            self.model.finish(pod["metadata"]["name"])
            self.finished[uid(pod)] = self.model.true_labels(pod)[labels.TEMPLATE_HASH]

    def reconcile(self):
        writes = self.model.plan(self.rng.choice(self.model.keys()))
        if self.rng.random() < 0.3:
            writes = self.rng.sample(writes, self.rng.randint(0, len(writes)))
        self.model.carry_out(writes)

    def catch_up(self):
        self.model.catch_up(*self.some(list(self.model.objects), 4))

    def cluster_acts(self):
        self.model.collect_garbage()
        for name in self.some(list(self.model.pods), 12):
            self.model.advance_pod(name)

    def time_passes(self):
        self.model.now += self.rng.choice([1, 11, 35])

    def harm_pod(self):
        for name in self.some([n for n, pod in self.model.pods.items() if is_serving(pod)], 1):
            if self.rng.random() < 0.5:
                self.model.delete(kinds.POD, name)
            else:
                self.model.set_pod_state(name, "Failed", ready=False)

    def scale(self):
        kind = self.rng.choice([kinds.SET, kinds.GROUP, kinds.CLIQUE, kinds.CLIQUE])
        for name in self.some(list(self.model.objects[kind]), 1):
            self.model.patch(kind, name, {"spec": {"replicas": self.rng.randint(0, 3)}})

    def edit(self):
        self.edited = True
        tag = self.rng.choice(["app:1", "app:2", "app:3", CRASHING, UNPLACEABLE])
        self.model.put(kinds.SET, with_image(self.model.owner, tag, *self.some("abcd", 2)))

    def switch(self):
        kind = self.rng.choice([kinds.SET, kinds.SET, kinds.GANG])
        patch = {"metadata": {"labels": {labels.BACKEND: self.rng.choice([*REGISTRY.names, "no"])}}}
        for name in self.some(list(self.model.objects[kind]), 1):
            self.model.patch(kind, name, patch)

    def lose_object(self):
        kind = self.rng.choice([kinds.SERVICE, kinds.CLIQUE, kinds.REVISION, kinds.GANG])
        for name in self.some(list(self.model.objects[kind]), 1):
            # Only its PodGang tells of a pod that has lost its labels.
            if kind is not kinds.GANG or all(map(is_selected, self.model.pods.values())):
                self.model.delete(kind, name)

    def some(self, items, most):
        return self.rng.sample(items, min(most, len(items)))

    def check_write(self, write):
        model = self.model
        live = model.objects[write.kind].get(write.name)
        if write.verb == "create":
            (owner,) = write.body["metadata"]["ownerReferences"]
            uids = [o["metadata"]["uid"] for f in model.objects.values() for o in f.values()]
            assert owner["uid"] in uids, "created under a deleted owner"
        if write.kind is kinds.POD and write.verb == "create":
            backend = REGISTRY.get(labels_of(write.body)[labels.BACKEND])
            objects = [o for kind in backend.writes for o in model.peers(write.body, kind)]
            collected = not objects and self.gang_was_lost(write.body)
            assert objects or collected or not backend.writes, "a pod before its scheduler objects"
        elif write.kind is kinds.POD and write.verb == "delete" and is_serving(live):
            self.check_serving_pod_may_go(live)
        elif write.kind is kinds.POD and write.verb == "delete" and uid(live) in self.finished:
            self.check_finished_pod_may_go(live)
        elif write.kind in REGISTRY.writes and write.verb == "delete":
            assert not model.peers(live), "pruned an object that a pod names"
        elif write.kind is kinds.GANG and write.verb == "patch":
            self.check_gang_change(live, write)
        elif write.verb == "status":
            self.check_status(live, write)

    def check_status(self, live, write):
        state = {name: self.model.objects[kind] for kind, name in WITH_STATUS.items()}
        kind, after = WITH_STATUS[write.kind], merged(live, write.body)
        faults = self.true_status.faults(kind, after, live, state)
        assert not faults, faults

    def gang_was_lost(self, pod):
        cached = [o for kind in REGISTRY.writes for o in self.model.cache[kind].values()]
        return any(
            labels_of(o)[labels.PODGANG] == self.model.true_labels(pod)[labels.PODGANG]
            for o in cached
        )

    def check_gang_change(self, live, write):
        before, after = live["spec"]["epoch"], write.body.get("spec", {}).get("epoch", {})
        if "number" not in after:
            old = {c["id"]: c["minimums"] for c in before.get("cohorts", ())}
            for cohort in after.get("cohorts") or ():
                was = old.get(cohort["id"], cohort["minimums"])
                assert was.keys() == cohort["minimums"].keys(), "a cohort's roles changed"
                assert all(n <= was[r] for r, n in cohort["minimums"].items()), "a minimum rose"
        reasons = {event.reason for event in write.events}
        if "GangTerminated" in reasons or "restarts" in write.body.get("spec", {}):
            assert self.model.owner["spec"]["template"]["terminationDelay"] == "20s"
            self.given_up |= self.pods_of(write.name)
        elif reasons & {"GangMoving", "Updating"}:
            self.check_successors_fit(write.name)
            self.given_up |= self.pods_of(write.name)
            self.spend_budget(live, "GangMoving" in reasons)

    def check_successors_fit(self, gang):
        model, pods = self.model, self.pods_of(gang)
        mine = [pod for pod in model.pods.values() if uid(pod) in pods]
        if model.pod_quota is not None and mine and all(map(is_serving, mine)):
            assert model.pods_counted() <= model.pod_quota, (
                "a pod went, and its successor cannot come"
            )

    def pods_of(self, gang):
        pods = self.model.pods.values()
        return {
            p["metadata"]["uid"] for p in pods if self.model.true_labels(p)[labels.PODGANG] == gang
        }

    def spend_budget(self, obj, whole_gang=True):
        index = int(labels_of(obj)[labels.REPLICA_INDEX])
        if whole_gang and self.replica_available(index) and index not in self.taken:
            turns = (
                self.model.owner["status"].get("updateProgress", {}).get("currentlyUpdating", [])
            )
            gang = obj["metadata"]["name"] if obj["kind"] == "PodGang" else None
            pods = self.model.pods.values()
            if gang is None or any(
                is_serving(p) and self.model.true_labels(p)[labels.PODGANG] == gang for p in pods
            ):
                assert index in [turn["replicaIndex"] for turn in turns], "not this replica's turn"
                assert len(turns) <= self.budget

    def check_serving_pod_may_go(self, pod):
        tags, model = self.model.true_labels(pod), self.model
        gang = model.objects[kinds.GANG][tags[labels.PODGANG]]
        named = [r["name"] for g in gang["spec"]["podgroups"] for r in g["podReferences"]]
        if pod["metadata"]["name"] not in named or pod["metadata"]["uid"] in self.given_up:
            return
        owner = model.objects[kinds.CLIQUE][tags[labels.CLIQUE]]
        template = tags[labels.CLIQUE].rpartition("-")[2]
        assert tags[labels.TEMPLATE_HASH] != model.memory.running.templates[template].hash, (
            f"healthy, current pod {pod['metadata']['name']} deleted"
        )
        assert labels.GROUP not in labels_of(owner), "a group's pod went without its peers"
        self.spend_budget(pod)
        self.check_successors_fit(tags[labels.PODGANG])
        self.taken = {index for index in self.taken if not self.replica_available(index)}
        self.taken.add(int(tags[labels.REPLICA_INDEX]))
        assert len(self.taken) <= self.budget, "an update took more than its budget"

    def check_finished_pod_may_go(self, pod):
        """It goes with its index, or for a new template in its clique or its group."""
        tags, model = self.model.true_labels(pod), self.model
        gang = model.objects[kinds.GANG][tags[labels.PODGANG]]
        named = [r["name"] for g in gang["spec"]["podgroups"] for r in g["podReferences"]]
        if pod["metadata"]["name"] in named and not (labels.GROUP in tags and self.edited):
            latest = model.memory.running.templates[tags[labels.CLIQUE].rpartition("-")[2]]
            assert self.finished[uid(pod)] != latest.hash, "finished work runs again"

    def replica_available(self, index):
        serving = Counter(
            self.model.true_labels(p)[labels.CLIQUE]
            for p in self.model.pods.values()
            if is_serving(p)
        )
        base = self.model.objects[kinds.GANG].get(f"s-{index}")
        return not base or all(
            serving[g["name"]] >= g["minReplicas"] for g in base["spec"]["podgroups"]
        )

    def check_state(self):
        epochs, hostnames = defaultdict(set), Counter()
        uids = {clique["metadata"]["uid"] for clique in self.model.objects[kinds.CLIQUE].values()}
        for pod in filter(is_live, self.model.pods.values()):
            if any(owner["uid"] in uids for owner in pod["metadata"].get("ownerReferences", ())):
                tags = self.model.true_labels(pod)
                epochs[tags[labels.PODGANG]].add((tags[labels.EPOCH], pod["spec"]["schedulerName"]))
                hostnames[pod["spec"]["hostname"]] += 1
        assert all(len(found) == 1 for found in epochs.values()), "a gang runs in two epochs"
        assert all(count == 1 for count in hostnames.values()), "two pods hold one index"
        self.taken = {index for index in self.taken if not self.replica_available(index)}

    def converge(self, backends=REGISTRY.names):
        model = self.model
        self.edited, model.pod_quota = True, None
        model.put(kinds.SET, with_image(model.owner, "app:last"))
        for backend in ("no", self.rng.choice(backends)):
            model.patch(kinds.SET, "s", {"metadata": {"labels": {labels.BACKEND: backend}}})
            model.round()
            model.round()
        model.settle(wait=400)

        cliques, status = model.objects[kinds.CLIQUE].values(), model.owner["status"]
        wanted = {c["metadata"]["name"]: c["spec"]["replicas"] for c in cliques}
        assert Counter(labels_of(pod)[labels.CLIQUE] for pod in model.pods.values()) == +Counter(
            wanted
        )
        for pod in model.pods.values():
            assert is_serving(pod)
            assert labels_of(pod) == model.true_labels(pod)
            assert (image(pod), labels_of(pod)[labels.BACKEND]) == ("app:last", backend)
        for kind in REGISTRY.writes:
            assert all(model.peers(obj) for obj in model.objects[kind].values()), "left behind"
        replicas = model.owner["spec"]["replicas"]
        assert len(model.objects[kinds.SERVICE]) == replicas
        assert status["availableReplicas"] == status["updatedReplicas"] == replicas
        assert condition(model.owner, "Available")["status"] == "True"
        assert true_status.is_current(model.owner)
        assert true_status.holds(model.owner, "Ready")
        assert "updateEndedAt" in status.get("updateProgress", {"updateEndedAt": ""})
        assert status.get("switch", {"state": "Done"})["state"] == "Done"
        model.restart_operator()
        assert not any(model.plan(key) for key in [*model.keys(), None]), "a restart wrote"


@pytest.mark.parametrize(
    "seed",
    [*range(24), 69, 99, 170, *(pytest.param(s, marks=pytest.mark.soak) for s in range(200, 1000))],
)
def test_every_run_keeps_the_invariants_and_converges(seed):
    run = Run(seed)
    if seed % 3:
        run.model.settle()
    for _ in range(STEPS):
        run.step()
    run.converge()
