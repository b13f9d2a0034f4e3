"""One reason for whatever waits: the same on every backend, and on the PodGang and the set."""

import pytest

from grove_backends.sandbox import BEHAVIOR, START_AFTER
from tests.support.moves import scheduler_objects, waiting
from tests.support.sets import BACKENDS, clique, group, pcs


def agreed(cluster, reason, name="s"):
    """The base gang's reason, once the set gives it too."""

    def same():
        of_gang = cluster.get("PodGang", f"{name}-0")["status"]["waiting"]
        of_set = cluster.get("pcs", name)["status"]["waiting"]
        assert of_gang["reason"] == reason
        assert of_set == of_gang | {"message": f"gang {name}-0: {of_gang['message']}"}
        return of_gang

    return cluster.eventually(same, f"{reason} on the gang and the set")


def recovers(cluster, pods):
    cluster.wait_for_pods(pods)
    for kind, name in (("pcs", "s"), ("PodGang", "s-0")):
        cluster.wait_for(kind, name, lambda obj: "waiting" not in obj["status"])


def test_no_room_reads_the_same_on_every_backend(cluster, watch):
    for backend in BACKENDS:
        cluster.apply(pcs(clique("a", gpus=99), name=backend, backend=backend))
    found = [agreed(cluster, "NoRoom", backend) for backend in BACKENDS]
    assert len({entry["message"] for entry in found}) == 1
    assert all("Insufficient nvidia.com/gpu" in entry["detail"] for entry in found)


@pytest.mark.parametrize(
    ("backend", "reason", "words"),
    [
        ("kai", "OverQuota", "Non-preemptible workload is over quota"),
        ("volcano", "OverQuota", "queue resource quota insufficient: insufficient nvidia.com/gpu"),
    ],
)
def test_the_schedulers_verdict_on_its_group_is_passed_on(cluster, watch, backend, reason, words):
    """The stand-in schedulers write no status, so the test does. A gate keeps them silent."""
    gated = clique("a", pod={"schedulingGates": [{"name": "example.com/hold"}]})
    cluster.apply(pcs(gated, backend=backend))
    waiting(cluster, "Gated")
    (pod_group,) = scheduler_objects(cluster)
    status = {
        "kai": {
            "schedulingConditions": [
                {"reasons": [{"reason": "NonPreemptibleOverQuota", "message": words}]}
            ]
        },
        "volcano": {"conditions": [{"type": "Unschedulable", "status": "True", "message": words}]},
    }[backend]
    kind = f"podgroups.{pod_group['apiVersion'].partition('/')[0]}"
    cluster.patch(kind, pod_group["metadata"]["name"], {"status": status})
    found = agreed(cluster, reason)
    assert (found["message"], found["detail"]) == ("its queue is over quota", words)


def test_what_is_held_back_says_so_and_the_set_names_the_cause(cluster, watch):
    cluster.apply(pcs(clique("a", gpus=99), clique("b", 3, 1), groups=[group("g", "a", 2)]))
    assert "base gang s-0" in waiting(cluster, "HeldBack", "s-0-g-0", "PodGang")["message"]
    assert "spare" in waiting(cluster, "HeldBack", "s-0-b", "pclq")["message"]
    agreed(cluster, "NoRoom")


def test_a_pod_refused_by_a_resource_quota(cluster, watch):
    identity = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}}
    cluster.apply({**identity, "spec": {"hard": {"pods": "1"}}})
    cluster.wait_for("ResourceQuota", "few", lambda quota: quota["status"]["used"])
    cluster.apply(pcs(clique("a", 2)))
    assert "exceeded quota: few" in agreed(cluster, "PodRefused")["detail"]
    cluster.delete("ResourceQuota", "few")
    recovers(cluster, 2)


def test_a_pod_refused_by_pod_security(cluster, watch):
    def enforce(level):
        tags = {"pod-security.kubernetes.io/enforce": level}
        cluster.patch("Namespace", cluster.namespace, {"metadata": {"labels": tags}})

    enforce("baseline")
    cluster.apply(pcs(clique("a", pod={"hostPID": True})))
    assert "violates PodSecurity" in agreed(cluster, "PodRefused")["detail"]
    enforce(None)
    recovers(cluster, 1)


@pytest.mark.parametrize(
    ("annotations", "reason"),
    [
        ({BEHAVIOR: "image-pull-back-off"}, "ImageNotStarting"),
        ({BEHAVIOR: "crash-loop"}, "PodFailing"),
        ({START_AFTER: "never"}, "Starting"),
    ],
)
def test_a_placed_pod_that_does_not_start(cluster, watch, annotations, reason):
    cluster.apply(pcs(clique("a", annotations=annotations)))
    assert "s-0-a" in agreed(cluster, reason)["message"]
    cluster.steer("s-0-a-0", "run", start_after=0)
    recovers(cluster, 1)


def test_a_pod_behind_someone_elses_gate(cluster, watch):
    cluster.apply(pcs(clique("a", pod={"schedulingGates": [{"name": "example.com/review"}]})))
    assert "example.com/review" in agreed(cluster, "Gated")["detail"]
    cluster.patch("Pod", "s-0-a-0", {"spec": {"schedulingGates": None}})
    recovers(cluster, 1)
