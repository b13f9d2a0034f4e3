"""Invariant 7: no pod is given up for one that the API server would refuse."""

import pytest

from grove_backends.api import labels
from tests.support.sets import clique, group, pcs, with_clique, with_image
from tests.support.steps import (
    images,
    outlast,
    replace,
    start,
    uids,
    wait_for_event,
    wait_for_reason,
    wait_for_successor,
    wait_for_update,
)

pytestmark = pytest.mark.slow

ACCOUNT = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "server"}}
MAIN = {"name": "main", "image": "app:2"}
REFUSED = {
    "volumeMounts": {"containers": [{**MAIN, "volumeMounts": [{"name": "v", "mountPath": "/v"}]}]},
    "serviceaccount": {"containers": [MAIN], "serviceAccountName": "absent"},
    "RuntimeClass": {"containers": [MAIN], "runtimeClassName": "absent"},
}


@pytest.mark.parametrize(
    ("cause", "groups"),
    [*((cause, []) for cause in REFUSED), ("volumeMounts", [group("x", "a")])],
)
def test_a_refused_template_costs_no_pod_and_a_good_one_then_rolls(cluster, watch, cause, groups):
    manifest = pcs(clique("a", 2), replicas=2, groups=groups)
    before = start(cluster, manifest, 4)

    cluster.apply(with_clique(manifest, "a", spec={"podSpec": REFUSED[cause]}))

    assert cause in wait_for_reason(cluster, "pcs", "s", "PodRefused")["detail"]
    assert "kept" in wait_for_event(cluster, "UpdateStalled")["message"]
    assert uids(cluster) == before

    cluster.apply(with_image(manifest, "app:3"))
    assert "lastErrors" not in wait_for_update(cluster)
    assert set(images(cluster).values()) == {"app:3"}


def test_a_switch_waits_until_new_pods_would_be_admitted(cluster, watch):
    cluster.create(ACCOUNT)
    before = start(cluster, pcs(clique("a", pod={"serviceAccountName": "server"})), 1)
    cluster.delete("ServiceAccount", "server")

    cluster.patch("pcs", "s", {"metadata": {"labels": {labels.BACKEND: "volcano"}}})

    assert "server" in wait_for_reason(cluster, "pcs", "s", "PodRefused")["detail"]
    assert uids(cluster) == before
    cluster.create(ACCOUNT)
    moved = wait_for_successor(cluster, "s-0-a-0", before["s-0-a-0"])
    assert moved["spec"]["schedulerName"] == "volcano"


def test_a_gang_that_could_not_start_again_is_not_terminated(cluster, watch):
    cluster.create(ACCOUNT)
    served = clique("a", 2, pod={"serviceAccountName": "server"})
    before = start(cluster, pcs(served, terminationDelay="1s"), 2)
    cluster.delete("ServiceAccount", "server")

    cluster.steer("s-0-a-1", "unready")

    wait_for_reason(cluster, "pcs", "s", "PodRefused")
    outlast(cluster, "1s")
    assert uids(cluster) == before
    cluster.create(ACCOUNT)
    wait_for_successor(cluster, "s-0-a-0", before["s-0-a-0"])


def test_a_full_quota_does_not_stall_a_rollout(cluster, watch):
    quota = {"metadata": {"name": "full"}, "spec": {"hard": {"pods": "2"}}}
    cluster.create({"apiVersion": "v1", "kind": "ResourceQuota", **quota})
    cluster.wait_for("ResourceQuota", "full", lambda quota: quota["status"]["used"])
    manifest = pcs(clique("a", 2))
    start(cluster, manifest, 2)

    cluster.apply(with_image(manifest, "app:2"))

    cluster.eventually(lambda: [*images(cluster).values()] == ["app:2"] * 2, "the rollout ends")


def test_a_switch_waits_until_the_new_schedulers_objects_would_be_admitted(cluster, watch):
    before = start(cluster, pcs(clique("a", 2), backend="kai"), 2)
    hard = {"count/podgroups.scheduling.volcano.sh": "0"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}}
    cluster.create({**quota, "spec": {"hard": hard}})
    cluster.wait_for("ResourceQuota", "none", lambda quota: quota["status"]["used"])

    cluster.patch("pcs", "s", {"metadata": {"labels": {labels.BACKEND: "volcano"}}})

    assert "quota" in cluster.wait_for_condition("pcs", "s", "Translated", "False")["message"]
    replace(cluster, "s-0-a-1")
    cluster.patch("pcs", "s", {"metadata": {"labels": {labels.BACKEND: "kai"}}})
    cluster.wait_for_condition("pcs", "s", "Translated")
    assert uids(cluster)["s-0-a-0"] == before["s-0-a-0"]
