"""Nothing waits for what cannot come."""

import pytest

from grove_backends.api import labels
from grove_backends.sandbox import STOP_AFTER
from grove_backends.sandbox.nodes import RACK
from grove_backends.testing.cluster import is_ready
from tests.support.invariants import GANG
from tests.support.sets import clique, group, pcs, with_image
from tests.support.steps import (
    image,
    is_unschedulable,
    pods,
    start,
    wait_at_rest,
    wait_for_event,
    wait_for_status,
    wait_for_update,
)
from tests.support.topology import binding, within


@pytest.mark.parametrize("change", ["rollout", "switch"])
def test_a_spare_that_has_no_room_does_not_take_what_a_step_frees(cluster, watch, room, change):
    manifest = pcs(clique("a", gpus=16, pod=room.pod), groups=[group("x", "a", 2)])
    before = start(cluster, manifest, 2)
    cluster.scale("pcsg", "s-0-x", 3)
    cluster.wait_for("Pod", "s-0-x-2-a-0", is_unschedulable)

    if change == "rollout":
        cluster.apply(with_image(manifest, "app:2"))
        wait_for_update(cluster)
    else:
        cluster.patch("pcs", "s", {"metadata": {"labels": {labels.BACKEND: "volcano"}}})
        cluster.wait_for("pcs", "s", lambda live: live["status"]["switch"]["state"] == "Done")

    serving = {name: pod for name, pod in pods(cluster).items() if is_ready(pod)}
    assert serving.keys() == before.keys()
    assert {(image(pod), pod["spec"]["schedulerName"]) for pod in serving.values()} == {
        ("app:2", "default-scheduler") if change == "rollout" else ("app:1", "volcano")
    }
    cluster.wait_for("Pod", "s-0-x-2-a-0", is_unschedulable)


@pytest.mark.parametrize("kind", ["pcsg", pytest.param("pclq", marks=pytest.mark.soak)])
def test_nor_does_a_spare_of_another_replica(cluster, watch, room, kind):
    groups = [group("x", "a")] if kind == "pcsg" else []
    manifest = pcs(clique("a", gpus=16, pod=room.pod), groups=groups, replicas=2)
    before = start(cluster, manifest, 2)
    scaled, spare = ("s-1-x", "s-1-x-1-a-0") if groups else ("s-1-a", "s-1-a-1")
    cluster.scale(kind, scaled, 2)
    cluster.wait_for("Pod", spare, is_unschedulable)
    watch.mark()

    cluster.apply(with_image(manifest, "app:2"))
    wait_for_update(cluster)

    wait_for_status(cluster, "pcs", "s", availableReplicas=2, updatedReplicas=2)
    assert sorted(watch.ready_deleted()) == sorted(before)
    cluster.eventually(
        lambda: any(map(is_unschedulable, cluster.list("Pod"))), "the spare's return"
    )


def test_a_gang_that_lost_its_whole_rack_chooses_another(
    bare_sandbox, bare_cluster, start_operator
):
    cluster, name = bare_cluster, bare_cluster.namespace
    start_operator(config={"stuckPodSeconds": 1})
    cluster.apply(binding(name))
    lingering = clique("a", 2, annotations={STOP_AFTER: "never"})
    lingering["spec"]["podSpec"]["terminationGracePeriodSeconds"] = 1
    start(cluster, pcs(lingering, **within("rack", name=name)), 2)

    def racks():
        nodes = (cluster.get("Node", pod["spec"]["nodeName"]) for pod in pods(cluster).values())
        return {node["metadata"]["labels"][RACK] for node in nodes}

    (lost,) = racks()
    dead = cluster.names("Node", f"{RACK}={lost}")
    try:
        for node in dead:
            bare_sandbox.cordon(node)
        for pod in pods(cluster):
            cluster.delete("Pod", pod)

        cluster.eventually(lambda: sum(map(is_ready, pods(cluster).values())) == 2, "successors")
        (found,) = racks()
        assert found != lost
    finally:
        cluster.delete("ClusterTopologyBinding", name)
        for node in dead:
            bare_sandbox.uncordon(node)


@pytest.mark.parametrize("first", [0, pytest.param(1, marks=pytest.mark.soak)])
def test_a_group_below_its_minimum_restarts_the_replica(cluster, watch, room, first):
    """Even though the replica of the group that broke first has restarted, and found no room."""
    cliques = clique("a", pod=room.pod), clique("b", 2, pod=room.pod)
    start(cluster, pcs(*cliques, groups=[group("x", "b", 2)], terminationDelay="1s"), 5)
    wait_at_rest(cluster)
    room.close()
    cluster.delete("Pod", f"s-0-x-{first}-b-0")
    wait_for_event(cluster, "GangTerminated")
    cluster.wait_for("Pod", f"s-0-x-{first}-b-1", is_unschedulable)

    cluster.delete("Pod", f"s-0-x-{1 - first}-b-0")

    cluster.wait_for(GANG, "s-0", lambda gang: gang["spec"]["restarts"] == 1)
    cluster.wait_for("Pod", "s-0-a-0", is_unschedulable)
    room.open()
    wait_for_status(cluster, "pcs", "s", availableReplicas=1)
