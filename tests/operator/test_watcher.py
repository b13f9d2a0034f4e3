"""The invariant watcher can fail. Here the test plays a faulty operator."""

import pytest

from grove_backends.api import labels
from tests.support.invariants import GANG, Invariants, leftovers, name_of, uid_of
from tests.support.sets import clique, pcs

KAI_GROUP = "podgroups.scheduling.run.ai"


def make_gang(cluster, *pods):
    references = [{"namespace": cluster.namespace, "name": name} for name in pods]
    spec = {"podgroups": [{"name": "s-0-a", "minReplicas": 1, "podReferences": references}]}
    kind = {"apiVersion": "scheduler.grove.io/v1alpha1", "kind": "PodGang"}
    return cluster.create({**kind, "metadata": {"name": "s-0"}, "spec": spec})


def owned_by(obj):
    return [
        {k: obj[k] for k in ("apiVersion", "kind")} | {"name": name_of(obj), "uid": uid_of(obj)}
    ]


def make_group(cluster, gang):
    kind = {"apiVersion": "scheduling.run.ai/v2alpha2", "kind": "PodGroup"}
    metadata = {"name": "g", "ownerReferences": owned_by(gang)}
    cluster.create({**kind, "metadata": metadata, "spec": {}})


def make_pod(cluster, name, index, epoch=0, scheduler="kai-scheduler"):
    spec = clique("a")["spec"]
    kind = {"apiVersion": "grove.io/v1alpha1", "kind": "PodClique"}
    owner = cluster.apply({**kind, "metadata": {"name": "s-0-a"}, "spec": spec})
    tags = {
        labels.PART_OF: "s",
        labels.REPLICA_INDEX: "0",
        labels.PODGANG: "s-0",
        labels.CLIQUE: "s-0-a",
        labels.POD_INDEX: str(index),
        labels.EPOCH: str(epoch),
    }
    metadata = {
        "name": name,
        "labels": tags,
        "annotations": {"pod-group-name": "g"},
        "ownerReferences": owned_by(owner),
    }
    pod_spec = {**spec["podSpec"], "schedulerName": scheduler}
    cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec})


def group_comes_late(cluster):
    gang = cluster.get(GANG, "s-0")
    cluster.delete("Pod", "first", grace_seconds=0)
    cluster.delete(KAI_GROUP, "g")
    make_pod(cluster, "second", 1)
    make_group(cluster, gang)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (group_comes_late, "second was created before its object"),
        (lambda c: c.delete(KAI_GROUP, "g"), "pruned while pod first names it"),
        (lambda c: make_pod(c, "second", 1, epoch=1), "two epochs"),
        (lambda c: make_pod(c, "second", 1, scheduler="volcano"), "two schedulers"),
        (lambda c: make_pod(c, "second", 0), "same index"),
        (lambda c: make_pod(c, "third", 2), "does not name it"),
    ],
    ids=["early-pod", "early-prune", "epochs", "schedulers", "index", "unnamed"],
)
def test_each_fault_is_caught(bare_cluster, fault, complaint):
    with pytest.raises(AssertionError, match=complaint), Invariants(bare_cluster) as watch:
        make_group(bare_cluster, make_gang(bare_cluster, "first", "second"))
        make_pod(bare_cluster, "first", 0)
        if watch.violations():
            pytest.fail("the set-up alone is no fault")
        fault(bare_cluster)


def test_it_measures_disruption_and_lets_garbage_be_collected(bare_cluster):
    cluster, manifest = bare_cluster, pcs(clique("a"))
    with Invariants(cluster) as watch:
        make_group(cluster, make_gang(cluster, "first"))
        make_pod(cluster, "first", 0)
        cluster.wait_for_pods(1)
        watch.mark()
        assert (watch.lowest_available(manifest), watch.ready_deleted()) == (1, [])

        cluster.delete("Pod", "first")
        cluster.wait_gone("Pod", "first")
        make_pod(cluster, "first", 0)
        cluster.wait_for_pods(1)
        cluster.delete(GANG, "s-0")
        cluster.wait_gone(KAI_GROUP, "g")

        assert (watch.lowest_available(manifest), watch.ready_deleted()) == (0, ["first"])
        assert watch.created() == ["first"]
        assert leftovers(cluster, "s") == ["pods/first"]
