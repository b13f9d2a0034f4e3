"""Whatever happens to the operator, workloads do not notice."""

import time

import pytest

from e2e.kind.workloads import runs
from e2e.support.builders import clique, clique_set
from e2e.support.cluster import NODE, POD
from e2e.support.waits import eventually, is_ready, is_true, throughout, uids

SECRET = ("v1", "Secret")


def version_of(pod):
    return next(v["value"] for v in pod["spec"]["containers"][0]["env"] if v["name"] == "VERSION")


def test_killing_the_leader_during_a_rollout_loses_nothing(cluster, release, workloads):
    if not cluster.list(NODE)[0]["spec"].get("providerID", "").startswith("kind://docker/"):
        pytest.skip("SIGKILL is sent from the node, which needs kind on Docker")

    def manifest(version):
        # Version 2 is ready only when told, so the rollout is certainly under way at the kill.
        probe = {"exec": {"command": ["sh", "-c", "[ $VERSION = 1 -o -e /tmp/ready ]"]}}
        container = {
            "env": [{"name": "VERSION", "value": version}],
            "readinessProbe": {**probe, "periodSeconds": 1, "timeoutSeconds": 10},
        }
        pod = workloads.pod(container=container)
        return clique_set("llm", clique("worker", pod, replicas=3, minAvailable=2))

    def next_new_pod():
        pods = workloads.pods()
        if len(pods) > 3 or sum(map(is_ready, pods)) < 2:
            pytest.fail(f"the rollout took down too many pods, or made too many: {uids(pods)}")
        started = (p for p in pods if version_of(p) == "2" and p["status"]["phase"] == "Running")
        return next((p for p in started if p["metadata"]["name"] not in released), None)

    before = uids(workloads.start(manifest("1"), pods=3))
    released = {}
    workloads.apply(manifest("2"))
    eventually(next_new_pod, "the rollout begins")

    holder = release.lease_holder()
    release.kill(release.leader())
    killed = time.monotonic()
    eventually(lambda: release.lease_holder() not in (None, holder), "another process leads")
    print(f"take-over after SIGKILL: {time.monotonic() - killed:.1f} s")

    for _ in before:
        pod = eventually(next_new_pod, "the rollout goes on")
        released |= uids([pod])
        workloads.inside(pod["metadata"]["name"], "touch /tmp/ready")

    assert uids(workloads.ready_pods(3)) == released, "each pod is replaced exactly once"
    assert released.keys() == before.keys()
    eventually(
        lambda: workloads.set("llm")["status"]["updateProgress"].get("updateEndedAt"),
        "the rollout ends",
    )
    release.wait_until_whole()


def test_upgrade_and_uninstall_restart_no_workload_pod(cluster, release, workloads, upgraded_image):
    # The worker's init container holds the operator's image, whose name the upgrade changes.
    manifest = clique_set(
        "llm",
        clique("leader", workloads.pod()),
        clique("worker", workloads.pod(), replicas=2, minAvailable=1),
        cliqueStartupType="CliqueStartupTypeInOrder",
    )
    before = runs(workloads.start(manifest, pods=3))
    certificate = cluster.get(SECRET, "grove-backends-webhook", release.namespace)["data"]
    old_operators = set(uids(release.pods()).values())

    release.image = upgraded_image
    release.install(config={"workers": 8})

    assert not old_operators & set(uids(release.pods()).values())
    assert cluster.get(SECRET, "grove-backends-webhook", release.namespace)["data"] == certificate
    bad = clique_set("bad", clique("worker", workloads.pod(), minAvailable=2))
    assert "minAvailable" in workloads.apply(bad, check=False).stderr

    # A fourth pod shows that the new leader has been over this set.
    workloads.kubectl("scale", "podclique/llm-0-worker", "--replicas=3")
    upgraded = runs(workloads.ready_pods(4))
    assert before.items() <= upgraded.items()

    release.uninstall()
    throughout(lambda: runs(workloads.ready_pods(4)) == upgraded, "the pods run on", seconds=5)

    release.install()
    cluster.delete(POD, "llm-0-worker-2", workloads.namespace)
    assert before.items() <= runs(workloads.ready_pods(4)).items(), "a new install adopts them"
    eventually(lambda: is_true(workloads.set("llm"), "Available"), "the set is available")


def test_a_new_list_of_namespaces_is_served_and_restarts_no_pod(cluster, release, workloads):
    manifest = clique_set("llm", clique("worker", workloads.pod(), replicas=2))
    before = runs(workloads.start(manifest, pods=2))

    try:
        release.install(watchNamespaces=[workloads.namespace])
        upgraded = time.monotonic()
        workloads.kubectl("scale", "podclique/llm-0-worker", "--replicas=3")
        assert before.items() <= runs(workloads.ready_pods(3)).items()
        print(f"a new pod runs after the upgrade: {time.monotonic() - upgraded:.1f} s")
    finally:
        release.install()
