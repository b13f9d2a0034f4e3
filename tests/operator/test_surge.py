"""Surge, edits of the shape and pauses, on a real API server."""

import pytest

from grove_backends.api import labels
from grove_backends.testing.cluster import condition, is_ready
from tests.support.invariants import label, name_of
from tests.support.sets import clique, group, pcs, with_image
from tests.support.steps import (
    image,
    images,
    replace,
    start,
    survivors,
    wait_at_rest,
    wait_for_event,
    wait_for_reason,
    wait_for_update,
)
from tests.support.surges import with_group, with_role, with_strategy, without_role

SURGE = {"maxSurge": 1, "maxUnavailable": 0}


def ready_in(*prefixes):
    return lambda pods: sum(is_ready(pod) and name_of(pod).startswith(prefixes) for pod in pods)


def test_cliques_and_groups_roll_with_every_unit_served_once_there_is_room(cluster, watch, room):
    cliques = clique("a", 2, pod=room.pod, rollingUpdate=SURGE), clique("b", pod=room.pod)
    manifest = pcs(*cliques, groups=[group("x", "b", rollingUpdate=SURGE)], backend="volcano")
    before = start(cluster, manifest, 3, watch)
    room.close()

    cluster.apply(with_image(manifest, "app:2"))

    assert "extra" in wait_for_reason(cluster, "pcs", "s", "NoRoom")["message"]
    assert survivors(cluster, before) == before.keys()
    room.open()
    wait_for_update(cluster)
    assert {name_of(p): image(p) for p in cluster.list("Pod")} == dict.fromkeys(before, "app:2")
    for prefix, size in (("s-0-a", 2), ("s-0-x", 1)):
        assert {*watch.series(ready_in(prefix))} == {size, size + 1}
    wait_for_event(cluster, "ExtraRemoved")
    cluster.wait_gone("PodGang", "s-0-x-0")


def test_the_only_replica_switches_with_a_whole_one_ready_throughout(cluster, watch, room):
    cliques = clique("leader", pod=room.pod), clique("worker", 2, pod=room.pod)
    manifest = pcs(*cliques, strategy=SURGE, backend="kai")
    before = start(cluster, manifest, 3, watch)

    def switch(backend):
        cluster.patch("pcs", "s", {"metadata": {"labels": {labels.BACKEND: backend}}})

    room.close()
    switch("volcano")
    wait_for_reason(cluster, "pcs", "s", "NoRoom")
    switch("kai")
    cluster.wait_gone("PodGang", "s-1")
    wait_for_update(cluster)
    assert survivors(cluster, before) == before.keys()

    room.open()
    switch("volcano")
    cluster.wait_for(
        "pcs",
        "s",
        lambda s: (s["status"]["backend"], s["status"]["switch"]["state"]) == ("volcano", "Done"),
    )
    moved = {name_of(pod): label(pod, labels.BACKEND) for pod in cluster.list("Pod")}
    assert moved == dict.fromkeys(before, "volcano")
    assert watch.lowest_available(manifest) == 1
    statuses = [change.obj for change in watch.changes("pcs")]
    assert not any("lastErrors" in found["status"] for found in statuses)
    assert {condition(found, "Available")["status"] for found in statuses} == {"True"}


def test_roles_come_and_go_and_only_what_must_restarts(cluster, watch):
    manifest = pcs(
        clique("a"), clique("old"), clique("b"), groups=[group("x", "b", 2)], backend="kai"
    )
    start(cluster, manifest, 4, watch)

    manifest = with_role(without_role(manifest, "old"), clique("new"))
    cluster.apply(with_group(manifest, "x", minAvailable=2))

    wait_for_update(cluster)
    cluster.wait_gone("pclq", "s-0-old")
    assert watch.ready_deleted() == ["s-0-x-1-b-0", "s-0-old-0"]
    assert watch.created() == ["s-0-new-0", "s-0-x-1-b-0"]
    assert {label(pod, labels.PODGANG) for pod in cluster.wait_for_pods(4)} == {"s-0"}


@pytest.mark.parametrize("hold", [{"paused": True}, {"partition": 1}], ids=["paused", "partition"])
def test_a_pod_that_is_lost_while_its_replica_is_held_has_the_old_template(cluster, watch, hold):
    manifest = pcs(clique("a"))
    start(cluster, manifest, 1, watch)
    cluster.apply(with_strategy(with_image(manifest, "app:2"), **hold))
    cluster.wait_for("pcs", "s", lambda s: s["status"]["observedGeneration"] == 2)

    assert image(replace(cluster, "s-0-a-0")) == "app:1"

    cluster.apply(with_image(manifest, "app:2"))
    wait_at_rest(cluster)
    cluster.eventually(lambda: set(images(cluster).values()) == {"app:2"}, "the new template")


def test_the_cheapest_pod_goes_first(cluster, watch):
    start(cluster, pcs(clique("a", 3, 1)), 3, watch)
    notes = {labels.DELETION_COST: "-1"}
    cluster.patch("Pod", "s-0-a-0", {"metadata": {"annotations": notes}})

    cluster.scale("pclq", "s-0-a", 2)

    assert [name_of(pod) for pod in cluster.wait_for_pods(2)] == ["s-0-a-1", "s-0-a-2"]
