"""What restarts when pods stay below a minimum for `terminationDelay`, and what does not."""

from datetime import datetime

import pytest

from grove_backends.sandbox import BEHAVIOR
from grove_backends.testing.cluster import condition
from tests.support.invariants import GANG, name_of, uid_of
from tests.support.sets import FULL, MIN, MIX, clique, pcs, ten_pods
from tests.support.steps import (
    named,
    of_set,
    outlast,
    pods,
    start,
    survivors,
    wait_for_event,
    wait_for_status,
    wait_for_successor,
)

pytestmark = pytest.mark.slow

DELAY = "1s"


@pytest.fixture
def full_room(cluster, watch, room):
    """Runs ten pods in a room that is then closed, so that no deleted pod's successor fits."""

    def run(minimums, backend):
        manifest = ten_pods(minimums, pod=room.pod, backend=backend, terminationDelay=DELAY)
        before = start(cluster, manifest, 10, watch)
        for name in cluster.names("pclq"):
            cluster.wait_for_condition("pclq", name, "PodCliqueScheduled")
        room.close()
        return before

    return run


def kill(cluster, *names):
    for name in names:
        cluster.delete("Pod", name)
    return set(names)


def wait_for_survivors(cluster, before, expected):
    cluster.eventually(lambda: survivors(cluster, before) == expected, f"only {expected} to stay")


def recover(cluster, room):
    room.open()
    cluster.wait_for_pods(10, of_set())


@pytest.mark.parametrize(("victim", "backend"), [("s-0-a-0", "kai"), ("s-0-x-0-c-1", "default")])
def test_one_lost_pod_restarts_a_gang_that_needs_all(cluster, room, full_room, victim, backend):
    before = full_room(FULL, backend)
    children = {kind: list(map(uid_of, cluster.list(kind))) for kind in ("pclq", "pcsg", GANG)}

    kill(cluster, victim)

    wait_for_survivors(cluster, before, set())
    assert wait_for_event(cluster, "GangTerminated")["type"] == "Warning"
    cluster.wait_for_condition("pcsg", "s-0-x", "GangTerminationInProgress")
    recover(cluster, room)
    cluster.wait_for("pcsg", "s-0-x", lambda x: not condition(x, "GangTerminationInProgress"))
    assert {kind: list(map(uid_of, cluster.list(kind))) for kind in children} == children


def test_only_the_loss_of_a_minimum_restarts_the_replica(cluster, room, full_room):
    before = full_room(MIN, "volcano")

    lost = kill(cluster, "s-0-a-0", "s-0-x-1-c-2")
    wait_for_status(cluster, "pclq", "s-0-a", scheduledReplicas=1)
    outlast(cluster, DELAY)
    assert survivors(cluster, before) == before.keys() - lost

    kill(cluster, "s-0-a-1")
    wait_for_event(cluster, "AllScheduledReplicasLost")
    wait_for_survivors(cluster, before, set())
    recover(cluster, room)


def test_a_group_replica_restarts_alone_until_too_few_are_left(cluster, room, full_room):
    before = full_room(MIN, "koordinator")

    kill(cluster, *named(before, "s-0-x-0-c"))
    wait_for_survivors(cluster, before, named(before, "s-0-a", "s-0-x-1"))

    kill(cluster, "s-0-x-1-c-0")
    wait_for_status(cluster, "pclq", "s-0-x-1-c", scheduledReplicas=2)
    outlast(cluster, DELAY)
    assert survivors(cluster, before) == named(before, "s-0-a", "s-0-x-1") - {"s-0-x-1-c-0"}
    # A successor would take the node that x-0 freed, and needs again.
    assert cluster.get("Pod", "s-0-x-1-c-0") is None
    assert (
        "waits for base gang s-0"
        in cluster.get("pclq", "s-0-x-1-c")["status"]["waiting"]["message"]
    )

    kill(cluster, "s-0-x-1-c-1", "s-0-x-1-c-2")
    wait_for_survivors(cluster, before, set())
    recover(cluster, room)


def test_a_group_replica_of_the_base_gang_restarts_alone(cluster, room, full_room):
    before = full_room(MIX, "kai")
    others = named(before, "s-0-a", "s-0-x-1")

    kill(cluster, *named(before, "s-0-x-0-c"))

    wait_for_survivors(cluster, before, others)
    recover(cluster, room)
    assert survivors(cluster, before) == others


def test_a_gang_that_never_ran_and_a_role_back_from_zero_are_left_to_wait(cluster, watch, room):
    options = {"terminationDelay": DELAY, "backend": "volcano"}
    start(cluster, pcs(clique("a"), clique("b", pod=room.pod), name="idle", **options), 2)
    cluster.wait_for_condition("pclq", "idle-0-b", "PodCliqueScheduled")
    cluster.scale("pclq", "idle-0-b", 0)
    cluster.wait_for_pods(1)
    watch.mark()
    room.close()

    cluster.scale("pclq", "idle-0-b", 1)
    cluster.apply(pcs(clique("a"), clique("b", pod=room.pod), **options))
    for name in ("idle-0-b", "s-0-b"):
        cluster.wait_for_condition("pclq", name, "MinAvailableBreached")
    outlast(cluster, DELAY)

    assert named(watch.deleted(), "s-", "idle-") == set()


def test_only_a_bad_pod_breaches_and_only_its_own_replica_restarts(cluster, watch):
    pulling = clique("a", annotations={BEHAVIOR: "image-pull-back-off"})
    cluster.apply(pcs(pulling, name="pulling", terminationDelay=DELAY))
    jobs = clique("a", 2, pod={"restartPolicy": "OnFailure"})
    before = start(cluster, pcs(jobs, replicas=3, terminationDelay=DELAY), 6, watch)
    cluster.steer("s-0-a-0", "succeed")
    wait_for_status(cluster, "pclq", "s-0-a", readyReplicas=1)

    cluster.steer("s-1-a-0", "crash-loop")

    wait_for_successor(cluster, "s-1-a-1", before["s-1-a-1"])
    assert set(watch.deleted()) == {"s-1-a-0", "s-1-a-1"}
    assert uid_of(cluster.get("Pod", "s-0-a-0")) == before["s-0-a-0"]
    for name in ("s-0-a", "pulling-0-a"):
        cluster.wait_for_condition("pclq", name, "MinAvailableBreached", "False")


@pytest.mark.soak
def test_a_replica_that_keeps_failing_restarts_ever_more_slowly(cluster, watch):
    cluster.apply(pcs(clique("a", annotations={BEHAVIOR: "crash-loop"}), terminationDelay=DELAY))

    cluster.eventually(lambda: len(watch.created()) >= 4 and pods(cluster), "three restarts")

    births = [c.obj for c in watch.changes() if c.type == "ADDED" and name_of(c.obj) == "s-0-a-0"]
    at = [datetime.fromisoformat(p["metadata"]["creationTimestamp"]).timestamp() for p in births]
    assert at[2] - at[1] >= 6
    assert at[3] - at[2] >= 11
