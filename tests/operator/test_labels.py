"""A pod's labels are repaired from its owner and its PodGang. They never cost a pod."""

import pytest

from grove_backends.api import labels
from grove_backends.sandbox import BEHAVIOR
from tests.support.invariants import GANG, label, uid_of
from tests.support.sets import clique, group, pcs, with_clique, with_image
from tests.support.steps import (
    images,
    pods,
    replace,
    settle,
    start,
    uids,
    wait_at_rest,
    wait_for_reason,
    wait_for_update,
)

WORKER = "s-0-g-0-worker-1"
EDITS = [
    {labels.TEMPLATE_HASH: None},
    {labels.TEMPLATE_HASH: "0123456789"},
    {labels.EPOCH: None},
    {labels.EPOCH: "0"},
    {labels.EPOCH: "7", labels.COHORT: "7"},
    {labels.BACKEND: "kai", labels.POD_INDEX: "0"},
    {labels.PART_OF: None},
    {labels.REPLICA_INDEX: "5", labels.PODGANG: "other"},
    None,
]


def leader_and_workers(backend=None):
    cliques = clique("leader"), clique("worker", 3, labels={"tier": "gpu"})
    return pcs(*cliques, groups=[group("g", ["leader", "worker"])], backend=backend)


@pytest.mark.parametrize("backend", ["koordinator", "yunikorn"])
def test_edited_labels_are_put_back_and_cost_no_pod(cluster, operator, backend):
    start(cluster, leader_and_workers(backend), 4)
    # After a restart there is an earlier epoch for a label to name.
    cluster.apply(with_image(leader_and_workers(backend), "app:2"))
    wait_for_update(cluster)
    wait_at_rest(cluster)
    before, spec = uids(cluster), cluster.get(GANG, "s-0")["spec"]
    original = cluster.get("Pod", WORKER)["metadata"]["labels"]

    for edit in EDITS:
        cluster.patch("Pod", WORKER, {"metadata": {"labels": edit}})
        cluster.wait_for("Pod", WORKER, lambda pod: pod["metadata"]["labels"] == original)

    settle(cluster)
    assert uids(cluster) == before
    assert cluster.get(GANG, "s-0")["spec"] == spec


def test_the_hash_label_of_a_member_clique_costs_no_pod(cluster, watch):
    start(cluster, leader_and_workers(), 4, watch)
    original = label(cluster.get("pclq", "s-0-g-0-worker"), labels.TEMPLATE_HASH)

    edit = {"metadata": {"labels": {labels.TEMPLATE_HASH: "0123456789"}}}
    cluster.patch("pclq", "s-0-g-0-worker", edit)

    cluster.wait_for("pclq", "s-0-g-0-worker", lambda c: label(c, labels.TEMPLATE_HASH) == original)
    settle(cluster)
    assert watch.deleted() == []


def test_a_copy_with_our_labels_and_no_owner_is_ignored(cluster, operator):
    start(cluster, leader_and_workers(), 4)
    original = cluster.get("Pod", WORKER)
    metadata = {"name": "debug", "labels": original["metadata"]["labels"]}
    copy = cluster.create({**original, "metadata": metadata, "status": {}})

    cluster.apply(with_image(leader_and_workers(), "app:2"))

    wait_for_update(cluster)
    assert sorted(images(cluster).values()) == ["app:1"] + ["app:2"] * 4
    assert uid_of(pods(cluster)["debug"]) == uid_of(copy)


def test_a_pod_without_its_epoch_label_moves_with_its_gang(bare_cluster, start_operator):
    cluster, operator = bare_cluster, start_operator()
    before = start(cluster, pcs(clique("a"), backend="kai"), 1)
    operator.stop()
    cluster.patch("Pod", "s-0-a-0", {"metadata": {"labels": {labels.EPOCH: None}}})
    cluster.patch("pcs", "s", {"metadata": {"labels": {labels.BACKEND: "volcano"}}})

    operator.start()

    cluster.wait_for("pcs", "s", lambda pcs: pcs["status"]["switch"]["state"] == "Done")
    (pod,) = pods(cluster).values()
    assert uid_of(pod) not in before.values()
    assert pod["spec"]["schedulerName"] == "volcano"


def test_a_hand_edit_of_a_member_that_awaits_its_turn_is_undone(cluster, watch):
    manifest = pcs(clique("a", 2, 1), groups=[group("g", "a", 2)])
    manifest["spec"]["revisionHistoryLimit"] = 0
    start(cluster, manifest, 4)
    unready = with_clique(manifest, "a", annotations={BEHAVIOR: "crash-loop"})
    cluster.apply(with_image(unready, "app:2"))
    wait_for_reason(cluster, "pcs", "s", "PodFailing")
    original = cluster.get("pclq", "s-0-g-1-a")["spec"]

    containers = [{"name": "main", "image": "by-hand"}]
    cluster.patch("pclq", "s-0-g-1-a", {"spec": {"podSpec": {"containers": containers}}})

    cluster.wait_for("pclq", "s-0-g-1-a", lambda child: child["spec"] == original)
    successor = replace(cluster, "s-0-g-1-a-1", check=bool)
    assert successor["spec"]["containers"][0]["image"] == "app:1"
    cluster.apply(with_image(manifest, "app:2"))
    wait_for_update(cluster)
    cluster.eventually(lambda: len(cluster.list("ControllerRevision")) == 1, "one revision")
