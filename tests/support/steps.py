"""What a user does to a set and looks at, through the public API alone."""

import secrets

from grove_backends.api import labels
from grove_backends.sandbox import BEHAVIOR
from grove_backends.testing.cluster import condition, is_ready
from tests.support.invariants import GANG, GROUP_KINDS, is_live, label, name_of, uid_of
from tests.support.sets import clique, pcs

# For each backend that has objects in every sandbox: their kind, and how a pod names one.
GROUP_MARKS = {
    "kai": "pod-group-name",
    "volcano": "scheduling.k8s.io/group-name",
    "koordinator": "pod-group.scheduling.sigs.k8s.io",
}
GROUPS = {backend: GROUP_KINDS[mark] for backend, mark in GROUP_MARKS.items()}

# The stand-in schedulers do break promises, and a report of that would land in a test at random.
PATIENT = {"auditGraceSeconds": 86_400}


def of_set(name="s"):
    return f"{labels.PART_OF}={name}"


def pods(cluster, name="s"):
    """A set's live pods, by name."""
    return {name_of(pod): pod for pod in cluster.list("Pod", of_set(name)) if is_live(pod)}


def uids(cluster, name="s"):
    return {pod_name: uid_of(pod) for pod_name, pod in pods(cluster, name).items()}


def survivors(cluster, before, name="s"):
    now = uids(cluster, name)
    return {pod for pod, uid in before.items() if now.get(pod) == uid}


def named(pod_names, *prefixes):
    return {name for name in pod_names if name.startswith(prefixes)}


def image(pod):
    return pod["spec"]["containers"][0]["image"]


def images(cluster, name="s"):
    return {pod_name: image(pod) for pod_name, pod in pods(cluster, name).items()}


def start(cluster, manifest, count, watch=None):
    """Applies a set, waits until it has a status and that many Ready pods; returns their UIDs."""
    cluster.apply(manifest)
    running = cluster.wait_for_pods(count, of_set(name_of(manifest)))
    wait_for_status(cluster, "pcs", name_of(manifest))
    if watch:
        watch.mark()
    return {name_of(pod): uid_of(pod) for pod in running}


def wait_for_status(cluster, kind, name, **fields):
    """Until the status is that of the present spec, and has those values."""
    __tracebackhide__ = True

    def matches(obj):
        current = obj["status"]["observedGeneration"] == obj["metadata"]["generation"]
        return current and all(obj["status"].get(key, 0) == v for key, v in fields.items())

    return cluster.wait_for(kind, name, matches)


def wait_for_reason(cluster, kind, name, reason):
    __tracebackhide__ = True
    found = cluster.wait_for(kind, name, lambda o: o["status"]["waiting"]["reason"] == reason)
    return found["status"]["waiting"]


def wait_for_update(cluster, name="s"):
    __tracebackhide__ = True

    def ended(live):
        current = live["status"]["observedGeneration"] == live["metadata"]["generation"]
        return current and "updateEndedAt" in live["status"]["updateProgress"]

    return cluster.wait_for("pcs", name, ended)["status"]


def wait_for_successor(cluster, pod, uid, check=is_ready):
    __tracebackhide__ = True
    return cluster.wait_for("Pod", pod, lambda new: uid_of(new) != uid and check(new))


def replace(cluster, pod, check=is_ready):
    """Deletes a pod, and returns the one that takes its place."""
    __tracebackhide__ = True
    uid = uid_of(cluster.get("Pod", pod))
    cluster.delete("Pod", pod)
    return wait_for_successor(cluster, pod, uid, check)


def is_unschedulable(pod):
    return condition(pod, "PodScheduled").get("reason") == "Unschedulable"


def wait_at_rest(cluster, name="s"):
    """Until every status says that all of the set runs, so that nothing is left to write."""
    __tracebackhide__ = True
    for child in cluster.list("pclq", of_set(name)):
        count = child["spec"]["replicas"]
        wait_for_status(cluster, "pclq", name_of(child), replicas=count, readyReplicas=count)
    for child in cluster.list("pcsg", of_set(name)):
        count = child["spec"]["replicas"]
        wait_for_status(cluster, "pcsg", name_of(child), availableReplicas=count)
    for gang in cluster.names(GANG, of_set(name)):
        wait_for_status(cluster, GANG, gang, phase="Running", waiting=0)
    count = cluster.get("pcs", name)["spec"]["replicas"]
    wait_for_status(cluster, "pcs", name, availableReplicas=count, waiting=0)


def settle(cluster, name="s"):
    """Returns once the operator has acted on all that happened to the set before now.

    A set's annotations reach its PodGangs. The second round proves that the first pass is over.
    """
    replicas = cluster.get("pcs", name)["spec"]["replicas"]
    for _ in range(2):
        note = {"example.com/probe": secrets.token_hex(4)}
        cluster.patch("pcs", name, {"metadata": {"annotations": note}})
        cluster.eventually(
            lambda note=note: all(
                note.items() <= gang["metadata"]["annotations"].items()
                for gang in cluster.list(GANG, of_set(name))
                if int(label(gang, labels.REPLICA_INDEX)) < replicas
            ),
            "a pass over every replica",
        )


def run_another_set(cluster):
    """A later effect, for when the set under test cannot be asked for one."""
    name = f"other-{secrets.token_hex(2)}"
    start(cluster, pcs(clique("a"), name=name), 1)
    return name


def outlast(cluster, delay, name="s"):
    """Returns once a breach that begins now has expired, so an earlier one would have too."""
    clock = f"clock-{secrets.token_hex(2)}"
    broken = clique("a", annotations={BEHAVIOR: "unready"})
    cluster.apply(pcs(broken, name=clock, terminationDelay=delay))
    cluster.wait_for(GANG, f"{clock}-0", lambda gang: gang["spec"]["epoch"]["number"] > 0)
    cluster.delete("pcs", clock)
    settle(cluster, name)


def wait_for_event(cluster, reason, name="s"):
    __tracebackhide__ = True

    def found():
        events = cluster.list("Event")
        return [e for e in events if (e["reason"], e["involvedObject"]["name"]) == (reason, name)]

    return cluster.eventually(found, f"the event {reason}")[0]


def scheduler_minimum(cluster, backend, gang="s-0"):
    groups = cluster.list(GROUPS[backend], f"{labels.PODGANG}={gang}")
    return sum(group["spec"].get("minMember", 0) for group in groups)


def group_of(pod):
    mark = GROUP_MARKS[label(pod, labels.BACKEND)]
    return label(pod, mark) or pod["metadata"]["annotations"][mark]


def assert_groups_can_fill(cluster, backend):
    """Every pod names a group that exists, and that has no fewer pods than it waits for."""
    members = [group_of(pod) for pod in pods(cluster).values()]
    groups = {name_of(g): g["spec"].get("minMember", 0) for g in cluster.list(GROUPS[backend])}
    assert set(members) <= groups.keys()
    assert {name for name in members if members.count(name) < groups[name]} == set()


def controller_of(obj):
    (owner,) = (o for o in obj["metadata"]["ownerReferences"] if o.get("controller"))
    return owner["kind"], owner["name"]


def set_quota(cluster, hard, used=None):
    """Returns once it is in force."""
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}}
    spec = cluster.apply({**quota, "spec": {"hard": hard}})["spec"]

    def in_force(live):
        status = live["status"]
        return status["hard"] == spec["hard"] and (used or {}).items() <= status["used"].items()

    cluster.wait_for("ResourceQuota", "team", in_force)
