import json

import pytest

from grove_backends.api import labels
from grove_backends.sandbox import BEHAVIOR, START_AFTER, STOP_AFTER
from grove_backends.testing.cluster import condition, is_ready

CONTAINER = {"name": "main", "image": "app"}


@pytest.fixture
def cluster(bare_cluster):
    return bare_cluster


def pod(name, annotations=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": annotations or {}},
        "spec": {"containers": [CONTAINER], **spec},
    }


def summary(pod):
    ((state, detail),) = pod["status"]["containerStatuses"][0]["state"].items()
    return pod["status"]["phase"], detail.get("reason", state), is_ready(pod)


def let_the_kubelet_catch_up(cluster):
    cluster.create(pod("marker", nodeName="node-0"))
    cluster.wait_for("Pod", "marker", is_ready)
    cluster.delete("Pod", "marker", grace_seconds=0)


def test_a_pod_costs_one_write_to_start_and_one_to_end(bare_sandbox, cluster):
    cluster.create(pod("a"))
    cluster.wait_for_pods(1)
    cluster.delete("Pod", "a")
    cluster.wait_gone("Pod", "a")

    def kubelet_writes():
        lines = bare_sandbox.options.audit_log.read_text().split("\n")[:-1]
        events = [json.loads(line) for line in lines if cluster.namespace in line]
        return [event["verb"] for event in events if event["user"]["username"] == "kubelet"]

    cluster.eventually(lambda: "delete" in kubelet_writes())
    assert kubelet_writes() == ["patch", "delete"]


@pytest.mark.parametrize("live", [False, True], ids=["from-birth", "while-running"])
def test_behaviors(cluster, live):
    expected = {
        "run": ("Running", "running", True),
        "unready": ("Running", "running", False),
        "crash-loop": ("Running", "CrashLoopBackOff", False),
        "image-pull-back-off": ("Pending", "ImagePullBackOff", False),
        "fail": ("Failed", "Error", False),
        "succeed": ("Succeeded", "Completed", False),
        "evicted": ("Failed", "Error", False),
        "misspelt": ("Pending", "CreateContainerConfigError", False),
    }
    for name in expected:
        cluster.create(pod(name, {} if live else {BEHAVIOR: name}))
    if live:
        cluster.wait_for_pods(len(expected))
        for name in expected:
            cluster.steer(name, name)
    cluster.eventually(
        lambda: {p["metadata"]["name"]: summary(p) for p in cluster.list("Pod")} == expected
    )
    crashing = cluster.get("Pod", "crash-loop")["status"]["containerStatuses"][0]
    assert crashing["lastState"]["terminated"]["exitCode"] == 1
    assert cluster.get("Pod", "evicted")["status"]["reason"] == "Evicted"

    for name in expected:
        cluster.steer(name, "run")
    for name in expected.keys() - {"fail", "succeed", "evicted"}:
        cluster.wait_for("Pod", name, is_ready)
    assert cluster.get("Pod", "fail")["status"]["phase"] == "Failed"


def test_a_waiter_holds_its_pod_until_it_may_start(cluster):
    waiter = {"name": labels.WAITER_CONTAINER, "image": "busybox"}
    cluster.create(pod("a", initContainers=[waiter, {"name": "later", "image": "app"}]))
    cluster.wait_for_condition("Pod", "a", "Initialized", "False")
    held = cluster.get("Pod", "a")
    assert summary(held) == ("Pending", "PodInitializing", False)
    states = [next(iter(init["state"])) for init in held["status"]["initContainerStatuses"]]
    assert states == ["running", "waiting"]
    cluster.patch("Pod", "a", {"metadata": {"annotations": {labels.MAY_START: "true"}}})
    assert condition(cluster.wait_for_pods(1)[0], "Initialized")["status"] == "True"


def test_slow_starts_and_stops(cluster):
    cluster.create(pod("a", {START_AFTER: "never", STOP_AFTER: "never"}))
    cluster.wait_for("Pod", "a", lambda p: summary(p) == ("Pending", "ContainerCreating", False))
    cluster.steer("a", start_after=0.5)
    cluster.wait_for_pods(1)
    cluster.delete("Pod", "a")
    let_the_kubelet_catch_up(cluster)
    assert cluster.get("Pod", "a")["metadata"]["deletionTimestamp"]
    cluster.steer("a", stop_after=0.5)
    cluster.wait_gone("Pod", "a")


def test_an_ignored_pod_has_no_status_written(cluster):
    cluster.create(pod("a", {BEHAVIOR: "ignore"}, nodeName="node-0"))
    let_the_kubelet_catch_up(cluster)
    assert "containerStatuses" not in cluster.get("Pod", "a")["status"]


def test_a_node_from_birth_to_removal(bare_sandbox, cluster):
    taint = {"key": "private", "effect": "NoSchedule"}
    place = {"nodeSelector": {"private": "yes"}, "tolerations": [taint]}
    node = bare_sandbox.add_node(labels={"private": "yes"}, taints=[taint])
    try:
        assert f"tier-1-{node}" in cluster.names("hypernodes")
        bare_sandbox.cordon(node)
        for name in "ab":
            cluster.create(pod(name, **place))
            cluster.wait_for_condition("Pod", name, "PodScheduled", "False")
        bare_sandbox.uncordon(node)
        cluster.wait_for_pods(2)

        bare_sandbox.fail_node(node)
        cluster.wait_for_condition("Pod", "b", "Ready", "False")
        cluster.delete("Pod", "a")
        let_the_kubelet_catch_up(cluster)
        assert cluster.names("Pod") == ["a", "b"]
        bare_sandbox.recover_node(node)
        cluster.wait_for_pods(1)
    finally:
        bare_sandbox.remove_node(node)
    assert cluster.names("Pod") == []
    assert f"tier-1-{node}" not in cluster.names("hypernodes")


def test_pods_with_resource_claims_run(cluster):
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}
    cluster.create(
        {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaimTemplate",
            "metadata": {"name": "gpu"},
            "spec": {"spec": {"devices": {"requests": [request]}}},
        }
    )
    cluster.create(
        {
            "apiVersion": "resource.nvidia.com/v1beta1",
            "kind": "ComputeDomain",
            "metadata": {"name": "domain"},
            "spec": {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": "channel"}}},
        }
    )
    claims = [{"name": name, "resourceClaimTemplateName": name} for name in ("gpu", "channel")]
    cluster.create(pod("a", resourceClaims=claims))
    cluster.wait_for_pods(1)
    assert [bool(c["status"]["reservedFor"]) for c in cluster.list("ResourceClaim")] == [True] * 2
