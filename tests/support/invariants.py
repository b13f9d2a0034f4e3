"""Watches a namespace and checks the design's invariants on every event.

It knows only the public API: names, labels, and how each scheduler's pods refer to their group.
Events of different kinds are replayed by resourceVersion, which one etcd makes a total order.
"""

import asyncio
import time
from collections import Counter, defaultdict
from contextlib import aclosing, suppress
from typing import NamedTuple

from grove_backends.api import labels
from grove_backends.kube.background import BackgroundLoop
from grove_backends.kube.client import ApiError, Client
from grove_backends.testing.cluster import is_ready
from tests.support.true_status import CLIQUE, GROUP, SET, TrueStatus

POD = "pods"
GANG = "podgangs.scheduler.grove.io"
# The label or annotation by which a pod names its group.
GROUP_KINDS = {
    "pod-group-name": "podgroups.scheduling.run.ai",
    "scheduling.k8s.io/group-name": "podgroups.scheduling.volcano.sh",
    "pod-group.scheduling.sigs.k8s.io": "podgroups.scheduling.sigs.k8s.io",
    "scheduling.x-k8s.io/pod-group": "podgroups.scheduling.x-k8s.io",
    "kueue.x-k8s.io/prebuilt-workload-name": "workloads.kueue.x-k8s.io",
}
# The sandbox's API server drops a pod's native group field, so these are matched by label.
NATIVE_KINDS = ("workloads.scheduling.k8s.io", "podgroups.scheduling.k8s.io")
SCHEDULER_KINDS = (*GROUP_KINDS.values(), *NATIVE_KINDS)
CHILD_KINDS = (
    *(POD, GANG, *SCHEDULER_KINDS, "pclq", "pcsg", "services", "hpa", "controllerrevisions"),
    *("resourceclaims", "computedomains", "serviceaccounts", "secrets", "roles", "rolebindings"),
    "poddisruptionbudgets",
)


class Change(NamedTuple):
    version: int
    kind: str
    type: str  # LISTED, ADDED, MODIFIED or DELETED
    obj: dict


def name_of(obj):
    return obj["metadata"]["name"]


def uid_of(obj):
    return obj["metadata"]["uid"]


def label(obj, key):
    return obj["metadata"].get("labels", {}).get(key)


def is_live(pod):
    finished = pod.get("status", {}).get("phase") in ("Failed", "Succeeded")
    return not finished and "deletionTimestamp" not in pod["metadata"]


def available_replicas(manifest, pods):
    """How many of a set's replicas have every minimum Ready."""
    name, template = name_of(manifest), manifest["spec"]["template"]
    groups = template.get("podCliqueScalingGroups", ())
    minimums = {
        c["name"]: c["spec"].get("minAvailable", c["spec"]["replicas"]) for c in template["cliques"]
    }
    standalone = minimums.keys() - {c for group in groups for c in group["cliqueNames"]}
    serving = [pod for pod in pods if is_ready(pod) and label(pod, labels.PART_OF) == name]
    ready = Counter(label(pod, labels.CLIQUE) for pod in serving)
    units = {(label(p, labels.GROUP), label(p, labels.GROUP_REPLICA_INDEX)) for p in serving}

    def whole(prefix, cliques):
        return all(ready[f"{prefix}-{clique}"] >= minimums[clique] for clique in cliques)

    def enough(full_name, group):
        count = sum(whole(f"{g}-{j}", group["cliqueNames"]) for g, j in units if g == full_name)
        return count >= group.get("minAvailable", 1)

    return sum(
        whole(f"{name}-{i}", standalone)
        and all(enough(f"{name}-{i}-{group['name']}", group) for group in groups)
        for i in {label(pod, labels.REPLICA_INDEX) for pod in serving}
    )


def served(cluster, kinds):
    """The resources of those kinds that the cluster has. Asking for an absent one is slow."""
    groups = {
        group["name"]
        for group in cluster.request("GET", "/apis")["groups"]
        if (group["name"], group["preferredVersion"]["version"]) != ("scheduling.k8s.io", "v1")
    }
    found = {}
    for kind in kinds:
        if kind.partition(".")[2] in ("", *groups):
            with suppress(ValueError):
                found[kind] = cluster.resource(kind)
    return found


def leftovers(cluster, set_name=None):
    """Every object that the operator made in the namespace, for one set or for any."""
    selector = f"{labels.PART_OF}={set_name}" if set_name else labels.MANAGED_BY
    kinds = served(cluster, CHILD_KINDS)
    return [f"{kind}/{name}" for kind in kinds for name in cluster.names(kinds[kind], selector)]


def nothing_left_behind(cluster, set_name=None):
    def gone():
        assert leftovers(cluster, set_name) == []
        return True

    cluster.eventually(gone, "every child to be gone")


class Invariants:
    """`with Invariants(cluster) as watch:` fails on leaving if an invariant was ever broken.

    The queries cover the time since entry, or since the last `mark()`. `also` names more kinds
    to record for `changes`. `true_status` is false for an earlier release, which breaks that one.
    """

    def __init__(self, cluster, also=(), *, true_status=True):
        self.cluster = cluster
        self._resources = served(cluster, (POD, GANG, SET, CLIQUE, GROUP, *SCHEDULER_KINDS, *also))
        self._true_status = true_status
        self._changes = []
        self._held = {kind: {} for kind in self._resources}
        self._blind_spots = []
        self._excused = set()
        self._marked = 0

    def __enter__(self):
        self._loop = BackgroundLoop()
        self._loop.run(self._start())
        return self

    def __exit__(self, failure, *_):
        try:
            if failure is None:
                self.check()
        finally:
            self._loop.run(self._stop())
            self._loop.close()

    def check(self):
        __tracebackhide__ = True
        broken = self.violations()
        assert not broken, "Invariants were broken:\n  " + "\n  ".join(broken[:20])

    def excuse(self, *objects_or_names):
        """The test itself deletes these scheduler objects, or makes these pods."""
        self._excused.update(o if isinstance(o, str) else uid_of(o) for o in objects_or_names)

    def mark(self):
        self._marked = self._loop.run(self._catch_up())

    def changes(self, kind=POD):
        return [c for c in self._history() if c.kind == kind and c.version > self._marked]

    def created(self):
        """The names of the pods that were created, in order."""
        return [name_of(change.obj) for change in self.changes() if change.type == "ADDED"]

    def deleted(self, was=lambda pod: True):
        """The names of the pods whose deletion began, in order."""
        return [
            name_of(before)
            for change, before, _ in self.replay()
            if change.kind == POD and change.version > self._marked and before
            if "deletionTimestamp" not in before["metadata"] and was(before)
            if change.type == "DELETED" or "deletionTimestamp" in change.obj["metadata"]
        ]

    def ready_deleted(self):
        return self.deleted(is_ready)

    def series(self, measure):
        """`measure(pods)` at the mark, and after each later event on a pod."""
        values, pods = [], {}
        for change in self._history():
            if change.kind == POD:
                if change.version > self._marked:
                    values.append(measure(list(pods.values())))
                _apply(pods, change)
        return [*values, measure(list(pods.values()))]

    def states(self):
        """The objects by kind and name, after each event since the mark."""
        return (state for change, _, state in self.replay() if change.version > self._marked)

    def lowest_available(self, manifest):
        """The fewest available replicas of that set. Call `mark()` once it is up."""
        return min(self.series(lambda pods: available_replicas(manifest, pods)))

    def nothing_left_behind(self, set_name=None):
        nothing_left_behind(self.cluster, set_name)

    def violations(self):
        found, status = {}, TrueStatus(sees_all_pods=not self._blind_spots)
        for change, before, state in self.replay():
            status.note(change.kind, change.obj)
            if change.type == "LISTED" or any(change.version in s for s in self._blind_spots):
                continue
            if change.kind == POD:
                problems = self._pod_faults(change, before, state)
            else:
                problems = self._pruning_faults(change, state)
            if self._true_status:
                problems = [*problems, *status.faults(change.kind, change.obj, before, state)]
            for problem in problems:
                found.setdefault(problem, change.version)
        return [f"at version {version}: {problem}" for problem, version in found.items()]

    def _pod_faults(self, change, before, state):
        pod, name = change.obj, name_of(change.obj)
        # Only a new pod, or one with new labels, can break what follows.
        if change.type == "DELETED" or not _is_ours(pod) or name in self._excused:
            return
        if before and before["metadata"]["labels"] == pod["metadata"]["labels"]:
            return
        gang = label(pod, labels.PODGANG)
        if not before:
            for kind, names in self._groups_of(pod).items():
                if kind in self._resources and not any(map(names, state[kind].values())):
                    yield f"pod {name} was created before its object in {kind}"
            groups = state[GANG].get(gang, {}).get("spec", {}).get("podgroups", ())
            if not any(r["name"] == name for g in groups for r in g.get("podReferences", ())):
                yield f"pod {name} was created, and PodGang {gang} does not name it"
        for other in state[POD].values() if is_live(pod) else ():
            if label(other, labels.PODGANG) != gang or other is pod or not is_live(other):
                continue
            if _runs_on(other) != _runs_on(pod):
                both = sorted(map(str, (_runs_on(pod), _runs_on(other))))
                yield f"gang {gang} has live pods in two epochs or on two schedulers: {both}"
            same_index = all(label(pod, k) == label(other, k) for k in _SLOT)
            if same_index and name_of(other) not in self._excused:
                yield f"pods {name_of(other)} and {name} are live with the same index"

    def _pruning_faults(self, change, state):
        obj = change.obj
        if change.kind not in SCHEDULER_KINDS or change.type != "DELETED":
            return
        owners = {owner["uid"] for owner in obj["metadata"].get("ownerReferences", ())}
        standing = {
            uid_of(g) for g in state[GANG].values() if "deletionTimestamp" not in g["metadata"]
        }
        if not owners & standing or {uid_of(obj), name_of(obj)} & self._excused:
            return
        for pod in state[POD].values():
            names = self._groups_of(pod).get(change.kind)
            if names and names(obj) and not _needs_no_group(pod, state):
                yield f"{change.kind}/{name_of(obj)} was pruned while pod {name_of(pod)} names it"

    def _groups_of(self, pod):
        """For each kind of scheduler object that the pod needs, a test for the one it names."""
        marks = {**pod["metadata"].get("labels", {}), **pod["metadata"].get("annotations", {})}
        tests = {
            kind: lambda obj, name=marks[key]: name_of(obj) == name
            for key, kind in GROUP_KINDS.items()
            if key in marks
        }
        if label(pod, labels.BACKEND) == "default":
            for kind in self._resources.keys() & set(NATIVE_KINDS):
                tests[kind] = lambda obj: all(label(obj, k) == label(pod, k) for k in _COHORT)
        return tests

    def _history(self):
        end = self._loop.run(self._catch_up())
        return sorted((c for c in list(self._changes) if c.version <= end), key=lambda c: c[:2])

    def replay(self):
        """Every change since entry, with the object as it was and all objects as they then are."""
        state = defaultdict(dict)
        for change in self._history():
            before = state[change.kind].get(name_of(change.obj))
            _apply(state[change.kind], change)
            yield change, before, state

    async def _start(self):
        self._client = await Client.connect(self.cluster.kubeconfig)
        versions = await asyncio.gather(*map(self._relist, self._resources))
        self._marked = max(versions)
        self._tasks = [
            asyncio.create_task(self._follow(kind, since))
            for kind, since in zip(self._resources, versions, strict=True)
        ]

    async def _stop(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._client.close()

    async def _list(self, kind):
        reply = await self._client.request(
            "GET", self._resources[kind].path(self.cluster.namespace)
        )
        return _version(reply), {uid_of(obj): obj for obj in reply["items"]}

    async def _relist(self, kind):
        version, objects = await self._list(kind)
        held = self._held[kind]
        for uid in held.keys() - objects.keys():
            self._record(kind, "DELETED", held[uid], _version(held[uid]) + 1)
        for uid, obj in objects.items():
            if uid not in held or _version(held[uid]) < _version(obj):
                self._record(kind, "LISTED", obj)
        return version

    def _record(self, kind, type_, obj, version=None):
        obj["metadata"].pop("managedFields", None)
        self._changes.append(Change(version or _version(obj), kind, type_, obj))
        self._held[kind][uid_of(obj)] = obj
        if type_ == "DELETED":
            del self._held[kind][uid_of(obj)]

    async def _follow(self, kind, since):
        resource, namespace, expired = self._resources[kind], self.cluster.namespace, False
        while True:
            try:
                if expired:
                    # What happened meanwhile is lost, as after a restart of the API server.
                    lost_from, since, expired = since, await self._relist(kind), False
                    self._blind_spots.append(range(lost_from + 1, since + 1))
                stream = self._client.watch(resource, namespace, {}, since=since, seconds=300)
                async with aclosing(stream):
                    async for batch in stream:
                        for event in batch:
                            if event["type"] == "ERROR":
                                raise ApiError(event["object"]["code"], "", "")
                            since = _version(event["object"])
                            if event["type"] != "BOOKMARK":
                                self._record(kind, event["type"], event["object"])
            except ApiError as error:
                expired = expired or error.status == 410
                await asyncio.sleep(0.1)

    async def _catch_up(self):
        """Waits until the watches have delivered the present, and returns its version."""
        return min(await asyncio.gather(*map(self._catch_up_with, self._resources)))

    async def _catch_up_with(self, kind):
        version, objects = await self._list(kind)
        held, deadline = self._held[kind], time.monotonic() + 60
        while True:
            newest = max((c.version for c in self._changes if c.kind == kind), default=0)
            gone = [uid for uid, o in held.items() if uid not in objects and _version(o) <= version]
            if not gone and all(_version(obj) <= newest for obj in objects.values()):
                return version
            assert time.monotonic() < deadline, f"the watch on {kind} fell behind"
            await asyncio.sleep(0.01)


_SLOT = (labels.CLIQUE, labels.POD_INDEX)
_COHORT = (labels.PODGANG, labels.EPOCH, labels.COHORT)


def _version(obj):
    return int(obj["metadata"]["resourceVersion"])


def _is_ours(pod):
    return any(o["kind"] == "PodClique" for o in pod["metadata"].get("ownerReferences", ()))


def _needs_no_group(pod, state):
    """A job's ended pods, and a suspended set's, stay without holding its quota."""
    spec = state[SET].get(label(pod, labels.PART_OF), {}).get("spec", {})
    ended = pod.get("status", {}).get("phase") in ("Failed", "Succeeded")
    return ended and ("runPolicy" in spec or "suspend" in spec)


def _runs_on(pod):
    return label(pod, labels.EPOCH), label(pod, labels.BACKEND), pod["spec"].get("schedulerName")


def _apply(objects, change):
    if change.type == "DELETED":
        objects.pop(name_of(change.obj), None)
    else:
        objects[name_of(change.obj)] = change.obj
