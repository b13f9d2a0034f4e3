"""A serving workload, and how to tell from the public API which scheduler runs it."""

from grove_backends.api import labels
from grove_backends.testing.cluster import is_ready
from tests.support.invariants import SCHEDULER_KINDS, label, name_of, served, uid_of
from tests.support.sets import clique, group, pcs

SCHEDULERS = {
    "default": "default-scheduler",
    "kai": "kai-scheduler",
    "volcano": "volcano",
    "koordinator": "koord-scheduler",
}
API_GROUPS = {
    "default": "scheduling.k8s.io",
    "kai": "scheduling.run.ai",
    "volcano": "scheduling.volcano.sh",
    "koordinator": "scheduling.sigs.k8s.io",
}
# The labels and annotations by which each scheduler knows its pods.
_MARKS = {
    "kai": ("pod-group-name", "kai.scheduler/"),
    "volcano": ("scheduling.k8s.io/group-name", "volcano.sh/"),
    "koordinator": ("pod-group.scheduling.sigs.k8s.io", "quota.scheduling.koordinator.sh/"),
}
PODS_A_REPLICA = 3
NOWHERE = {"nodeSelector": {"example.com/absent": "true"}}


def serving(backend, *, replicas=3, pod=None, annotations=None, **options):
    """In each replica, base gang s-N of two pods and scaled gang s-N-g-0 of one."""
    shared = {"pod": pod, **({"annotations": annotations} if annotations else {})}
    cliques = clique("f", **shared), clique("w", **shared)
    return pcs(*cliques, groups=[group("g", "w", 2)], backend=backend, replicas=replicas, **options)


def start(cluster, manifest):
    """Applies a `serving` set, and returns its pods' UIDs by name once status says it is up."""
    name, replicas = name_of(manifest), manifest["spec"]["replicas"]
    cluster.apply(manifest)
    cluster.wait_for_pods(replicas * PODS_A_REPLICA, of(name))
    cluster.wait_for("pcs", name, lambda s: s["status"]["availableReplicas"] == replicas)
    cluster.eventually(
        lambda: all(c["status"]["readyReplicas"] for c in cluster.list("pclq", of(name)))
    )
    cluster.eventually(
        lambda: all(g["status"]["phase"] == "Running" for g in cluster.list("PodGang", of(name)))
    )
    return uids(cluster, name)


def of(name):
    return f"{labels.PART_OF}={name}"


def uids(cluster, name="s"):
    return {name_of(pod): uid_of(pod) for pod in cluster.list("Pod", of(name))}


def relabel(cluster, backend, name="s", kind="pcs"):
    cluster.patch(kind, name, {"metadata": {"labels": {labels.BACKEND: backend}}})


def gang_backends(cluster, name="s"):
    return {name_of(g): g["status"]["backend"] for g in cluster.list("PodGang", of(name))}


def scheduler_objects(cluster, name="s"):
    kinds = served(cluster, SCHEDULER_KINDS).values()
    return [obj for kind in kinds for obj in cluster.list(kind, of(name))]


def has_arrived(cluster, backend, name="s"):
    """Asserts that the whole set runs on `backend`, and that nothing of another is left."""
    owner = cluster.get("pcs", name)
    status, replicas = owner["status"], owner["spec"]["replicas"]
    assert (status["backend"], status["availableReplicas"]) == (backend, replicas)
    assert status.get("switch", {"state": "Done"})["state"] == "Done"
    pods = cluster.list("Pod", of(name))
    assert [is_ready(pod) for pod in pods] == [True] * replicas * PODS_A_REPLICA
    foreign = tuple(mark for other, marks in _MARKS.items() if other != backend for mark in marks)
    for pod in pods:
        assert pod["spec"]["schedulerName"] == SCHEDULERS[backend]
        keys = [*pod["metadata"]["labels"], *pod["metadata"].get("annotations", ())]
        assert [key for key in keys if key.startswith(foreign)] == []
    assert set(gang_backends(cluster, name).values()) == {backend}
    in_use = {(label(pod, labels.PODGANG), label(pod, labels.EPOCH)) for pod in pods}
    for obj in scheduler_objects(cluster, name):
        assert obj["apiVersion"].startswith(API_GROUPS[backend] + "/"), name_of(obj)
        assert (label(obj, labels.PODGANG), label(obj, labels.EPOCH)) in in_use, name_of(obj)
    return True


def wait_arrived(cluster, backend, name="s", timeout=120):
    __tracebackhide__ = True
    cluster.eventually(lambda: has_arrived(cluster, backend, name), f"{name} on {backend}", timeout)


def waiting(cluster, reason, name="s", kind="pcs"):
    """Waits until status gives that reason, and returns `status.waiting`."""
    __tracebackhide__ = True
    found = cluster.wait_for(kind, name, lambda o: o["status"]["waiting"]["reason"] == reason)
    return found["status"]["waiting"]


def replaced(cluster, pod):
    """Deletes a pod, and returns its successor once that is ready."""
    old = uid_of(cluster.get("Pod", pod))
    cluster.delete("Pod", pod)
    return cluster.wait_for("Pod", pod, lambda new: uid_of(new) != old and is_ready(new))


def queue(backend, name, **fields):
    api, kind = {
        "kai": ("scheduling.run.ai/v2", "Queue"),
        "volcano": ("scheduling.volcano.sh/v1beta1", "Queue"),
        "koordinator": ("scheduling.sigs.k8s.io/v1alpha1", "ElasticQuota"),
    }[backend]
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": {}, **fields}


def event_reasons(cluster, name="s"):
    events = cluster.list("Event")
    return [e["reason"] for e in events if e["involvedObject"]["name"] == name]
