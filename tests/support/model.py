"""A model of one set's world, small enough to drive the planner through thousands of steps.

It tests the planner's logic alone. What depends on a real API server is tested on one.
"""

from collections import defaultdict
from dataclasses import replace

from grove_backends.api import labels
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.core.registry import load_registry
from grove_backends.objects import kinds
from grove_backends.objects.clock import stamp
from grove_backends.objects.memory import MemoryStore
from grove_backends.objects.meta import labels_of, number
from grove_backends.plan.cliqueset.acceptance import References
from grove_backends.plan.cliqueset.extras import stored_extras
from grove_backends.plan.cliqueset.replica import plan_replica
from grove_backends.plan.cliqueset.set import SetMemory, plan_set
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.pod import parse_pod
from grove_backends.plan.world import World

REGISTRY = load_registry()
CRASHING, UNPLACEABLE = "crashing", "unplaceable"
ENDED = ("Failed", "Succeeded")


def world(workload_api="v1beta1"):
    cluster = Cluster.assumed(
        REGISTRY.writes + REGISTRY.reads, api_versions=[f"scheduling.k8s.io/{workload_api}"]
    )
    return World(REGISTRY, cluster)


def uid(obj):
    return obj["metadata"]["uid"]


def image(pod):
    return pod["spec"]["containers"][0]["image"]


def is_live(pod):
    return "deletionTimestamp" not in pod["metadata"] and pod["status"]["phase"] not in ENDED


def is_selected(pod):
    return labels_of(pod).get(labels.MANAGED_BY) == labels.MANAGER


def replica_of(obj):
    return number(labels_of(obj).get(labels.REPLICA_INDEX))


def is_serving(pod):
    return is_live(pod) and parse_pod(pod).ready


class Model(MemoryStore):
    """The objects, and a scheduler, kubelet and garbage collector that act when told to."""

    def __init__(self, manifest, world):
        super().__init__()
        self.world = world
        self.now = 1_800_000_000.0
        self.events = []
        # What the last plan of a replica asks of backends' hooks.
        self.calls = []
        self._first_labels = {}
        self.bindings = {}
        # The most pods that the namespace's ResourceQuota allows, if it has one.
        self.pod_quota = None
        self.before_write = lambda write: None
        metadata = {**manifest["metadata"], "namespace": "ns"}
        self.put(kinds.SET, {**manifest, "metadata": metadata})
        self.put(kinds.NODE, {"metadata": {"name": "node", "namespace": ""}, "spec": {}})
        self.restart_operator()

    @property
    def owner(self):
        return next(iter(self.objects[kinds.SET].values()))

    @property
    def pods(self):
        return self.objects[kinds.POD]

    def put(self, kind, obj):
        meta = {"creationTimestamp": stamp(self.now), **obj["metadata"]}
        status = {"status": {"phase": "Pending"}} if kind is kinds.POD else {}
        super().put(kind, {**status, **obj, "metadata": meta})
        if kind is kinds.POD:
            self._first_labels.setdefault(uid(self.pods[meta["name"]]), labels_of(obj))

    def true_labels(self, obj):
        """A pod's labels as it was created, whatever has been done to them since."""
        return self._first_labels.get(obj["metadata"].get("uid")) or labels_of(obj)

    def delete(self, kind, name):
        obj = self.objects[kind][name]
        if kind is not kinds.POD or not obj["spec"].get("nodeName"):
            super().delete(kind, name)
        elif "deletionTimestamp" not in obj["metadata"]:
            self.patch(kind, name, {"metadata": {"deletionTimestamp": stamp(self.now)}})

    # The rest of the cluster.

    def set_pod_state(self, name, phase, *, ready):
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": stamp(self.now)}
        container = {"name": "main", "started": True, "ready": ready}
        status = {"phase": phase, "conditions": [condition], "containerStatuses": [container]}
        written = [{"subresource": "status", "time": stamp(self.now)}]
        self.patch(kinds.POD, name, {"metadata": {"managedFields": written}, "status": status})

    def finish(self, name):
        """Only a pod that is not restarted can succeed."""
        self.patch(kinds.POD, name, {"spec": {"restartPolicy": "Never"}})
        self.set_pod_state(name, "Succeeded", ready=False)

    def relabel(self, name, changes):
        """Edits a pod's labels. If that hides the pod, the operator has to find it again."""
        self.patch(kinds.POD, name, {"metadata": {"labels": changes}})
        self.read_by_name = {found for found in self.read_by_name if found[1] != name}

    def advance_pod(self, name):
        pod = self.pods[name]
        if "deletionTimestamp" in pod["metadata"]:
            del self.pods[name]
        elif not pod["spec"].get("nodeName"):
            if image(pod) != UNPLACEABLE and self._cohort_is_full(pod):
                self.patch(kinds.POD, name, {"spec": {"nodeName": "node"}})
        elif pod["status"]["phase"] == "Pending" and not parse_pod(pod).awaits_start:
            self.set_pod_state(name, "Running", ready=image(pod) != CRASHING)

    def _cohort_is_full(self, pod):
        """As a gang scheduler would, it leaves a group alone that lacks some of its minimum."""
        tags = self.true_labels(pod)
        gang = self.objects[kinds.GANG].get(tags[labels.PODGANG])
        epoch = gang["spec"]["epoch"] if gang else {}
        cohort = [c for c in epoch.get("cohorts", ()) if str(c["id"]) == tags[labels.COHORT]]
        if not cohort or str(epoch["number"]) != tags[labels.EPOCH] or cohort[0].get("closed"):
            return False
        peers = [
            self.true_labels(peer)[labels.CLIQUE]
            for peer in self.peers(pod)
            if is_live(peer) and image(peer) != UNPLACEABLE
        ]
        return all(peers.count(role) >= n for role, n in cohort[0]["minimums"].items())

    def peers(self, obj, kind=kinds.POD):
        """The objects of a kind in the same cohort."""
        keys = (labels.PODGANG, labels.EPOCH, labels.COHORT)
        place = [self.true_labels(obj)[key] for key in keys]
        found = self.objects[kind].values()
        return [o for o in found if [*map(self.true_labels(o).get, keys)] == place]

    def quotas(self):
        if self.pod_quota is None:
            return []
        status = {"hard": {"pods": self.pod_quota}, "used": {"pods": self.pods_counted()}}
        return [{"metadata": {"name": "team"}, "status": status}]

    def pods_counted(self):
        return sum(pod["status"]["phase"] not in ENDED for pod in self.pods.values())

    def allows(self, write):
        new_pod = (write.verb, write.kind) == ("create", kinds.POD)
        full = new_pod and self.pod_quota is not None and self.pods_counted() >= self.pod_quota
        return super().allows(write) and not full

    def orphan(self, kind, name):
        """As `kubectl delete --cascade=orphan`."""
        gone = uid(self.objects[kind].pop(name))
        for child_kind, found in self.objects.items():
            for child_name, child in list(found.items()):
                if any(r["uid"] == gone for r in child["metadata"].get("ownerReferences", ())):
                    self.patch(child_kind, child_name, {"metadata": {"ownerReferences": None}})

    def apply_again(self, manifest=None):
        """Orphans the set, and makes a namesake."""
        manifest = manifest or self.owner
        self.orphan(kinds.SET, "s")
        tags = labels_of(manifest)
        metadata = {"name": "s", "namespace": "ns", "labels": tags}
        self.put(kinds.SET, {**manifest, "metadata": metadata, "status": {}})
        self.restart_operator()

    def collect_garbage(self):
        uids = {o["metadata"]["uid"] for found in self.objects.values() for o in found.values()}
        for kind, found in self.objects.items():
            for name, obj in list(found.items()):
                if any(r["uid"] not in uids for r in obj["metadata"].get("ownerReferences", ())):
                    self.delete(kind, name)

    # The operator. It reads from `cache`, which has its own writes and otherwise lags.

    def restart_operator(self):
        self.memory = SetMemory(self.owner["metadata"]["uid"])
        self.cache = defaultdict(dict)
        self.passed_dry_runs = {}
        self.reserved = {}
        # Pods that a replica sees whatever their labels, since it has read them.
        self.read_by_name = set()
        self._planned = None
        self.catch_up()

    def catch_up(self, *some_kinds):
        for kind in some_kinds or list(self.objects):
            self.cache[kind] = dict(self.objects[kind])

    def observed(self, index):
        objects = {
            kind: {name: obj for name, obj in found.items() if replica_of(obj) == index}
            for kind, found in self.cache.items()
        }
        objects.pop(kinds.POD, None)
        pods = {
            name: parse_pod(pod, self.world.registry.queue_keys)
            for name, pod in self.cache[kinds.POD].items()
            if (index, name) in self.read_by_name or (is_selected(pod) and replica_of(pod) == index)
        }
        reserved = {role: held for found in self.reserved.values() for role, held in found.items()}
        return Observed(
            objects,
            pods,
            passed_dry_runs=self.passed_dry_runs,
            quotas=self.quotas(),
            reserved=reserved,
        )

    def plan(self, index):
        """The writes for a replica, or for the set if `index` is None."""
        observed, memory, self._planned = self.observed(index), self.memory, index
        owner = next(iter(self.cache[kinds.SET].values()))
        if index is None:
            references = References(self.bindings)
            children = [c for k in (kinds.CLIQUE, kinds.GROUP) for c in self.cache[k].values()]
            plan = plan_set(memory, owner, observed, children, self.world, references, self.now)
            return plan.writes
        self.calls = []
        if memory.running is None or not memory.is_current(owner):
            return []
        plan, summary = self._plan_replica(owner, index, observed)
        while plan.reads:
            fetched = {
                (kind, name): self.objects.get(kind, {}).get(name) for kind, name in plan.reads
            }
            for kind, name in plan.reads:
                if kind is kinds.POD:
                    self._refresh(kind, name)
            observed = replace(self.observed(index), fetched={**observed.fetched, **fetched})
            plan, summary = self._plan_replica(owner, index, observed)
        self.reserved[index], self.calls = plan.reserved, plan.calls
        memory.note(index, summary)
        return plan.writes

    def _plan_replica(self, owner, index, observed, resting=None):
        running, turn = self.memory.running, self.memory.has_turn(owner, index)
        others = self.memory.room.neighbours(index, self.memory.summaries, self.now, has_turn=turn)
        return plan_replica(
            running,
            owner,
            index,
            observed,
            self.world,
            self.now,
            has_turn=turn,
            neighbours=others,
            cover=self.memory.cover(owner, index),
            resting=resting,
        )

    def keys(self):
        found = (
            labels_of(o).get(labels.REPLICA_INDEX) for f in self.cache.values() for o in f.values()
        )
        indices = {int(index) for index in found if index}
        indices.update(stored_extras(self.owner, self.owner["spec"]["replicas"]))
        return [None, *sorted(indices | set(range(self.owner["spec"]["replicas"])))]

    def carry_out(self, writes):
        witnesses = {witness for write in writes for witness in write.witnesses}
        if not all([self._refresh(w.kind, w.name) == w.version for w in witnesses]):  # noqa: C419
            return
        for write in writes:
            if write.verb == "dry-run":
                self.passed_dry_runs[write.name] = {}
            elif self.allows(write):
                self.before_write(write)
                self.apply(write)
                self.events += write.events
            self._refresh(write.kind, write.name)

    def _refresh(self, kind, name):
        self.cache[kind].pop(name, None)
        if live := self.objects[kind].get(name):
            self.cache[kind][name] = live
            if kind is kinds.POD:
                self.read_by_name.add((self._planned, name))
            return live["metadata"]["resourceVersion"]
        return None

    def round(self):
        """Everyone acts once. Returns whether anything changed."""
        before = {kind: dict(found) for kind, found in self.objects.items() if found}
        learnt = self._learnt()
        self.catch_up()
        for key in [*self.keys(), None]:
            self.carry_out(self.plan(key))
        self.collect_garbage()
        for name in list(self.pods):
            self.advance_pod(name)
        after = {kind: found for kind, found in self.objects.items() if found}
        return before != after or learnt != self._learnt()

    def _learnt(self):
        """What a pass can find out without a write, and the next one act on."""
        covering = self.memory.extras.covering(self.memory.summaries)
        return len(self.passed_dry_runs), len(self.read_by_name), covering

    def settle(self, *, wait=0):
        """Runs until nothing changes, even after `wait` more seconds."""
        for _ in range(400):
            if not self.round():
                self.now += wait
                if not wait or not self.round():
                    return
        raise AssertionError(f"no rest; last planned: {[self.plan(key) for key in self.keys()]}")
