"""Pods that are of no use without each other."""

import pytest

from grove_backends.api import labels
from tests.support.job_steps import end, evict_pod
from tests.support.jobs import restarted
from tests.support.sets import clique, group, pcs, with_image
from tests.support.steps import (
    images,
    named,
    settle,
    start,
    survivors,
    uids,
    wait_for_event,
    wait_for_update,
)

pytestmark = pytest.mark.slow

UNIT, VICTIM = "s-0-g-1-", "s-0-g-1-work-1"


def served_model(of_group=None, **options):
    """A router, and two replicas of a group of three pods."""
    fields = {"restartTogether": of_group} if of_group else {}
    cliques = clique("router"), clique("head"), clique("work", 2)
    return pcs(*cliques, groups=[group("g", ["head", "work"], 2, **fields)], **options)


def crash(cluster, name):
    cluster.patch("Pod", name, {"status": restarted(1)}, subresource="status")


def wait_until_replaced(cluster, before, names):
    cluster.eventually(lambda: survivors(cluster, before) == before.keys() - names)
    cluster.wait_for_pods(len(before))
    settle(cluster)
    assert survivors(cluster, before) == before.keys() - names


@pytest.mark.parametrize(
    ("mode", "harm", "words"),
    [
        ("OnPodLoss", evict_pod, "was disrupted"),
        ("OnPodLoss", lambda cluster, name: end(cluster, 137, name), "exited with code 137"),
        ("OnContainerRestart", crash, "exited with code 1"),
    ],
    ids=["evicted", "failed", "crashed"],
)
def test_a_groups_replica_restarts_whole_and_alone(cluster, watch, mode, harm, words):
    before = start(cluster, served_model(mode), 7, watch)

    harm(cluster, VICTIM)

    wait_until_replaced(cluster, before, named(before, UNIT))
    assert sorted(watch.created()) == sorted(named(before, UNIT))
    wait_for_event(cluster, "RestartedTogether")
    (event,) = (e for e in cluster.list("Event") if e["reason"] == "RestartedTogether")
    assert VICTIM in event["message"]
    assert words in event["message"]


@pytest.mark.parametrize("of_set", [False, True], ids=["group", "set"])
def test_a_loss_counts_although_the_operator_was_down(bare_cluster, start_operator, of_set):
    cluster, operator = bare_cluster, start_operator()
    manifest = served_model(restartTogether="OnPodLoss") if of_set else served_model("OnPodLoss")
    before = start(cluster, manifest, 7)
    settle(cluster)
    operator.kill()
    cluster.delete("Pod", VICTIM, grace_seconds=0)

    operator.start()

    wait_until_replaced(cluster, before, named(before, "s-" if of_set else UNIT))


def test_a_crash_from_before_the_setting_restarts_nothing(cluster, watch):
    before = start(cluster, served_model("OnPodLoss"), 7, watch)
    crash(cluster, VICTIM)
    settle(cluster)

    cluster.apply(served_model("OnContainerRestart"))
    settle(cluster)
    assert uids(cluster) == before

    crash(cluster, f"{UNIT}head-0")
    wait_until_replaced(cluster, before, named(before, UNIT))


def test_scaling_is_no_loss(cluster, watch):
    before = start(cluster, served_model(restartTogether="OnPodLoss"), 7, watch)

    for kind, name, sizes in (("pcsg", "s-0-g", (1, 2)), ("pclq", "s-0-router", (3, 1))):
        for size in sizes:
            cluster.scale(kind, name, size)
            settle(cluster)

    cluster.wait_for_pods(7)
    assert survivors(cluster, before) == before.keys() - named(before, UNIT)


def test_an_update_or_a_switch_takes_one_whole_replica_at_a_time(cluster, watch):
    manifest = served_model(restartTogether="OnPodLoss", replicas=2)
    before = start(cluster, manifest, 14, watch)

    cluster.apply(with_image(manifest, "app:2", "router"))
    wait_for_update(cluster)
    cluster.wait_for_pods(14)
    assert [*images(cluster).values()].count("app:2") == 2
    cluster.patch("pcs", "s", {"metadata": {"labels": {labels.BACKEND: "volcano"}}})
    cluster.wait_for("pcs", "s", lambda live: live["status"]["switch"]["state"] == "Done")

    assert sorted(watch.created()) == sorted([*before] * 2)
    assert watch.lowest_available(manifest) == 1
