"""Orphan and foreground deletion, and restores from a backup."""

import random

import pytest

from grove_backends.sandbox import STOP_AFTER
from tests.support import backups
from tests.support.invariants import GANG, name_of, nothing_left_behind, uid_of
from tests.support.sets import MIN, clique, group, pcs, regrouped, ten_pods, with_clique, with_image
from tests.support.steps import (
    assert_groups_can_fill,
    images,
    replace,
    settle,
    start,
    uids,
    wait_at_rest,
    wait_for_status,
    wait_for_update,
)

# Go escapes these in JSON, and Python does not.
AWKWARD = {"note": "a && b < c > d \u2028 é 😀", "ratio": "1e-7"}


def identities(cluster):
    return {(obj["kind"], name_of(obj), uid_of(obj)) for obj in backups.children(cluster)}


def test_a_set_that_is_orphaned_and_applied_again_keeps_every_object(cluster, watch):
    manifest = ten_pods(MIN, backend="volcano", annotations=AWKWARD)
    manifest = with_clique(manifest, "a", spec={"autoScalingConfig": {"maxReplicas": 4}})
    start(cluster, manifest, 10)
    cluster.scale("pcsg", "s-0-x", 3)
    cluster.wait_for_pods(14)
    wait_at_rest(cluster)
    watch.mark()
    before = identities(cluster)

    backups.orphan(cluster)
    cluster.apply(manifest)

    backups.wait_until_owned(cluster)
    wait_at_rest(cluster)
    assert identities(cluster) == before
    assert watch.deleted() == []
    replace(cluster, "s-0-x-2-c-0")
    cluster.delete("pcs", "s")
    watch.nothing_left_behind()


def test_an_orphaned_clique_group_or_gang_returns_and_takes_its_children_back(cluster, watch):
    start(cluster, ten_pods(MIN, backend="kai"), 10)
    cluster.scale("pclq", "s-0-a", 3)
    cluster.scale("pcsg", "s-0-x", 3)
    cluster.wait_for_pods(15)
    watch.mark()

    for kind, name in (("pclq", "s-0-a"), ("pcsg", "s-0-x"), ("pclq", "s-0-x-1-c"), (GANG, "s-0")):
        backups.orphan(cluster, kind, name)
        backups.wait_until_owned(cluster)

    wait_at_rest(cluster)
    assert watch.deleted() == watch.created() == []
    assert_groups_can_fill(cluster, "kai")


def test_a_refused_edit_stays_refused_when_the_set_comes_back(cluster, watch):
    before = start(cluster, pcs(clique("a", 2, 2), replicas=2), 4)

    backups.orphan(cluster)
    cluster.apply(regrouped(pcs(clique("a", 2, 2), replicas=1), "a"))

    refusal = cluster.wait_for_condition("pcs", "s", "Accepted", "False")
    assert '"a" must stay standalone' in refusal["message"]
    backups.wait_until_owned(cluster)
    wait_for_status(cluster, "pcs", "s", availableReplicas=2)
    assert uids(cluster) == before


def test_a_set_made_anew_without_its_revisions_may_change_what_an_edit_cannot(cluster, watch):
    before = start(cluster, pcs(clique("a", 2, 2)), 2)

    backups.orphan(cluster)
    for revision in cluster.names("ControllerRevision"):
        cluster.delete("ControllerRevision", revision)
    cluster.apply(regrouped(pcs(clique("a", 2, 2)), "a"))

    cluster.wait_for_condition("pcs", "s", "Ready")
    after = uids(cluster)
    assert after.keys() - before.keys() == {"s-0-g-0-a-0", "s-0-g-0-a-1"}
    # The standalone clique is no longer named, and so is left alone.
    assert before.items() <= after.items()


@pytest.mark.parametrize("order", ["set-last", "set-first", "shuffled"])
def test_a_backup_is_restored_in_any_order(cluster, operator, order):
    manifest = pcs(clique("a", 2, 1), clique("b"), groups=[group("x", "b")], backend="volcano")
    start(cluster, manifest, 3)
    cluster.apply(with_image(manifest, "app:2"))
    wait_for_update(cluster)
    cluster.scale("pclq", "s-0-a", 3)
    cluster.scale("pcsg", "s-0-x", 2)
    cluster.wait_for_pods(5)
    wait_at_rest(cluster)
    owner, backup = cluster.get("pcs", "s"), backups.children(cluster)
    cluster.delete("pcs", "s")
    nothing_left_behind(cluster)
    backup = [owner, *backup] if order == "set-first" else [*backup, owner]
    if order == "shuffled":
        random.Random(1).shuffle(backup)
        # As kubectl and Velero save them, in the version that the API server prefers.
        for obj in (obj for obj in backup if obj["apiVersion"] == "grove.io/v1alpha1"):
            obj["apiVersion"] = "grove.io/v1beta1"

    restored = backups.restore(cluster, backup)

    cluster.wait_for_pods(5)
    backups.wait_until_owned(cluster)
    wait_at_rest(cluster)
    assert set(images(cluster).values()) == {"app:2"}
    assert_groups_can_fill(cluster, "volcano")
    if order == "set-last":
        assert uids(cluster) == restored
    replace(cluster, "s-0-a-2")


def test_a_copy_of_a_pod_is_not_adopted(cluster, watch):
    before = start(cluster, pcs(clique("a")), 1)
    copy = backups.as_restored(cluster.get("Pod", "s-0-a-0"))
    copy["metadata"]["name"] += "-debug"
    made = cluster.create(copy)

    settle(cluster)

    assert "ownerReferences" not in cluster.get("Pod", name_of(made))["metadata"]
    assert uids(cluster) == {**before, name_of(made): uid_of(made)}


def test_foreground_deletion_waits_for_the_pods(cluster, watch):
    slow = clique("a", annotations={STOP_AFTER: "never"})
    start(cluster, pcs(slow, groups=[group("x", "a")]), 1)

    backups.delete(cluster, "pcs", "s", "Foreground")

    cluster.wait_for("Pod", "s-0-x-0-a-0", lambda pod: pod["metadata"]["deletionTimestamp"])
    cluster.wait_gone("Service", "s-0")
    cluster.wait_gone(GANG, "s-0")
    assert cluster.get("pcs", "s")["metadata"]["finalizers"] == ["foregroundDeletion"]
    cluster.delete("Pod", "s-0-x-0-a-0", grace_seconds=0)
    cluster.wait_gone("pcs", "s")
