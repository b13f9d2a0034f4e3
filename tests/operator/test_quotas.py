"""Invariant 10 under ResourceQuotas, LimitRanges and admission that adds to pods."""

from collections import Counter
from contextlib import ExitStack

import pytest

from grove_backends.api import labels
from tests.support.invariants import label, name_of
from tests.support.policy_engine import adds_sidecar, mutating
from tests.support.sets import clique, group, pcs, with_clique, with_image
from tests.support.steps import (
    GROUPS,
    images,
    pods,
    replace,
    run_another_set,
    set_quota,
    start,
    uids,
    wait_for_reason,
    wait_for_status,
)

pytestmark = pytest.mark.slow


def asking(cpu, image="app:1"):
    requests = {"resources": {"requests": {"cpu": cpu}}} if cpu else {}
    return {"containers": [{"name": "main", "image": image, **requests}]}


def limit_range(cluster, **limits):
    spec = {"limits": [{"type": "Container", **limits}]}
    cluster.apply(
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "l"}, "spec": spec}
    )


def over_quota(cluster, name="s"):
    detail = wait_for_reason(cluster, "pcs", name, "PodRefused")["detail"]
    assert "exceeded quota: team" in detail
    return detail


def wait_for_images(cluster, image, count):
    cluster.eventually(lambda: [*images(cluster).values()] == [image] * count, "the rollout to end")


@pytest.mark.parametrize("groups", [[], [group("x", "a")]], ids=["clique", "group"])
def test_no_pod_goes_for_a_successor_that_exceeds_the_quota(cluster, watch, groups):
    set_quota(cluster, {"requests.cpu": "4"})
    manifest = pcs(clique("a", 2, pod=asking("1")), groups=groups)
    before = start(cluster, manifest, 2)

    cluster.apply(with_clique(manifest, "a", spec={"podSpec": asking("100", "app:2")}))

    assert "requests.cpu" in over_quota(cluster)
    assert uids(cluster) == before
    set_quota(cluster, {"requests.cpu": "200"})
    wait_for_images(cluster, "app:2", 2)


def test_what_admission_adds_to_a_successor_counts(sandbox, cluster, watch):
    set_quota(cluster, {"requests.cpu": "4"})
    manifest = pcs(clique("a", 2, pod=asking("1")), groups=[group("x", "a")])
    before = start(cluster, manifest, 2)

    # One such pod fits beside the old ones, and two do not fit in their place.
    with mutating(sandbox, cluster, ["pods"], adds_sidecar("1001m")):
        cluster.apply(with_image(manifest, "app:2"))

        assert "4002m" in over_quota(cluster)
        assert uids(cluster) == before


@pytest.mark.parametrize("grown_by", ["a default", "overhead", "the old sidecar"])
def test_what_admission_adds_counts_although_a_full_quota_hides_it(
    sandbox, cluster, watch, grown_by
):
    """The dry run is refused for the number of pods, and so tells nothing of their CPU."""
    set_quota(cluster, {"pods": "2", "requests.cpu": "5"})
    manifest = pcs(clique("a", 2, pod=asking("1")), groups=[group("x", "a")])
    larger = asking("2")
    with ExitStack() as stack:
        if grown_by == "a default":
            limit_range(cluster, defaultRequest={"cpu": "3"})
            larger = asking(None)
        elif grown_by == "overhead":
            larger["runtimeClassName"] = name = cluster.namespace
            kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "kata"}
            cluster.create(
                {**kind, "metadata": {"name": name}, "overhead": {"podFixed": {"cpu": 1}}}
            )
            stack.callback(cluster.delete, "RuntimeClass", name)
        else:
            stack.enter_context(mutating(sandbox, cluster, ["pods"], adds_sidecar("1")))
        before = start(cluster, manifest, 2)

        cluster.apply(with_clique(manifest, "a", spec={"podSpec": larger}))

        assert "they need 6" in over_quota(cluster)
        assert uids(cluster) == before


def test_a_step_that_waits_for_quota_says_so_without_a_break(cluster, watch):
    set_quota(cluster, {"requests.cpu": "4"})
    manifest = pcs(clique("a", 2, pod=asking("1")))
    start(cluster, manifest, 2)
    cluster.apply(with_clique(manifest, "a", spec={"podSpec": asking("100")}))
    over_quota(cluster)
    watch.mark()

    cluster.patch("Service", "s-0", {"spec": {"publishNotReadyAddresses": False}})
    cluster.wait_for("Service", "s-0", lambda s: s["spec"].get("publishNotReadyAddresses"))
    run_another_set(cluster)

    later = [change.obj for change in watch.changes("pcs") if name_of(change.obj) == "s"]
    assert [live["status"] for live in later if "waiting" not in live["status"]] == []


def test_a_quota_that_was_lowered_below_what_runs_costs_no_pod(cluster, watch):
    before = start(cluster, pcs(clique("a", 2)), 2)
    set_quota(cluster, {"pods": "1"}, used={"pods": "2"})

    cluster.patch("pcs", "s", {"metadata": {"labels": {labels.BACKEND: "volcano"}}})

    blocked = cluster.wait_for("pcs", "s", lambda s: s["status"]["switch"]["state"] == "Blocked")
    assert over_quota(cluster) in blocked["status"]["switch"]["message"]
    assert uids(cluster) == before


def test_a_pod_that_stays_for_want_of_a_new_group_counts_as_available(cluster, watch):
    manifest = pcs(clique("a"), groups=[group("x", "a")], backend="volcano")
    before, groups = start(cluster, manifest, 1), f"count/{GROUPS['volcano']}"
    set_quota(cluster, {groups: "0"})
    cluster.patch(
        "ResourceQuota", "team", {"status": {"used": {groups: "1"}}}, subresource="status"
    )

    cluster.apply(with_image(manifest, "app:2"))

    wait_for_reason(cluster, "pcs", "s", "WriteRefused")
    wait_for_status(cluster, "pcs", "s", availableReplicas=1, updatedReplicas=0)
    wait_for_status(cluster, "pclq", "s-0-x-0-a", readyReplicas=1)
    assert uids(cluster) == before


def test_gangs_do_not_split_a_quota(cluster, watch):
    limit_range(cluster, defaultRequest={"cpu": "1"})
    set_quota(cluster, {"requests.cpu": "6"})

    cluster.apply(pcs(clique("a", 4, pod=asking(None)), replicas=4, backend="volcano"))

    wait_for_status(cluster, "pcs", "s", availableReplicas=1)
    over_quota(cluster)
    assert len(watch.created()) == 4
    set_quota(cluster, {"requests.cpu": "11"})
    wait_for_status(cluster, "pcs", "s", availableReplicas=2)
    assert [*Counter(label(p, labels.PODGANG) for p in pods(cluster).values()).values()] == [4, 4]
    assert watch.deleted() == []


@pytest.mark.parametrize("kind", ["pclq", "pcsg"])
def test_spares_beyond_the_quota_neither_block_a_rollout_nor_take_its_room(cluster, watch, kind):
    set_quota(cluster, {"pods": "4"})
    manifest = pcs(clique("a", 2, 1), clique("b"), groups=[group("x", "b", 2)])
    before = start(cluster, manifest, 4)
    cluster.scale(kind, "s-0-a" if kind == "pclq" else "s-0-x", 3)
    over_quota(cluster)

    cluster.apply(with_image(manifest, "app:2"))

    wait_for_images(cluster, "app:2", 4)
    assert uids(cluster).keys() == before.keys()


def test_a_waiting_set_does_not_take_what_a_running_one_frees(cluster, watch):
    set_quota(cluster, {"pods": "2"})
    manifest = pcs(clique("a", 2), groups=[group("x", "a")])
    start(cluster, manifest, 2)
    cluster.apply(pcs(clique("a"), name="rival"))
    over_quota(cluster, "rival")

    cluster.apply(with_image(manifest, "app:2"))
    wait_for_images(cluster, "app:2", 2)
    wait_for_status(cluster, "pclq", "s-0-x-0-a", readyReplicas=2)
    replace(cluster, "s-0-x-0-a-1")

    assert not pods(cluster, "rival")
    cluster.delete("pcs", "s")
    wait_for_status(cluster, "pcs", "rival", availableReplicas=1)


def test_a_gang_gets_no_pod_while_one_of_its_roles_is_refused(cluster, watch):
    limit_range(cluster, max={"cpu": "2"})
    cluster.eventually(lambda: "limits" in _admitted(cluster), "the LimitRange to be in force")

    cluster.apply(pcs(clique("a", pod=asking("1")), clique("b", pod=asking("3"))))

    wait_for_reason(cluster, "pcs", "s", "PodRefused")
    assert watch.created() == []
    cluster.delete("LimitRange", "l")
    cluster.wait_for_pods(2)


def test_a_pod_field_that_the_cluster_would_drop_is_refused(cluster, watch):
    manifest = pcs(clique("a"))
    before = start(cluster, manifest, 1)
    newer = {**asking("1"), "volumes": [{"name": "v", "emptyDir": {"mode": 0o700}}]}

    cluster.apply(with_clique(manifest, "a", spec={"podSpec": newer}))
    cluster.apply(pcs(clique("a", pod=newer), name="new"))

    for name in ("s", "new"):
        assert "emptyDir.mode" in wait_for_reason(cluster, "pcs", name, "PodRefused")["detail"]
    assert uids(cluster) == before
    assert not pods(cluster, "new")


def _admitted(cluster):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": asking("1")}
    return cluster.create(pod, dry_run=True)["spec"]["containers"][0]["resources"]
