from grove_backends.objects import kinds
from grove_backends.plan.policy import precedence
from tests.support.replicas import grouped, settled, table
from tests.support.sets import clique, pcs


def stepping(scene, pod):
    """Until the step has taken that pod, and its successor has been created."""
    before = scene.uids()[pod]
    scene.with_image("app:2", pod.split("-")[-2])
    return scene.run_until(lambda s: s.uids().get(pod, before) != before)


@table(
    "states, seconds, expected",
    {
        "successor-missing": ("x-0-b-0=gone", 0, ["defer s-0-x-1"]),
        "successor-unplaced": ("x-0-b-0=pending", 1, ["wake in 29s", "defer s-0-x-1"]),
        "it-does-not-fit-anyway": ("x-0-b-0=pending", 30, []),
    },
)
def test_a_gang_with_no_node_waits_while_a_unit_is_replaced(states, seconds, expected):
    scene = stepping(settled(grouped(units=3), no_room="x-2"), "x-0-b-0")
    for name in [name for name in scene.pods if "-x-2-" in name]:
        del scene.pods[name]
    scene.with_pods(f"x-0-c-0=ready x-0-c-1=ready {states}").after(seconds)

    assert scene.asked_by(precedence) == expected


@table(
    "spare, expected",
    {
        "unplaced": ("b-1=pending", ["replace b-1", "defer b"]),
        "missing": ("b-1=gone", ["defer b"]),
        "placed": ("b-1=ready", []),
    },
)
def test_another_cliques_spare_pod_gives_way(spare, expected):
    scene = stepping(settled(pcs(clique("a", 2, 1), clique("b", 2, 1))), "a-0")

    assert scene.with_pods(f"a-0=gone {spare}").asked_by(precedence) == expected


def test_a_spare_is_left_alone_while_nothing_is_replaced():
    assert settled(grouped(units=3), no_room="x-2").asked_by(precedence) == []


def test_a_waiting_gang_is_withdrawn_for_a_move():
    scene = settled(grouped(units=3), no_room="x-2")
    scene.with_next_epoch("s-0-x-0")
    scene.patch(kinds.GANG, "s-0-x-0", {"spec": {"epoch": {"movedFrom": "kai"}}})

    assert scene.asked_by(precedence) == ["restart s-0-x-1", "defer s-0-x-1"]


@table(
    "states, seconds, expected",
    {
        "a-needed-pod": ("x-0-b-0=terminating", 0, ["restart s-0-x-1", "defer s-0-x-1"]),
        "it-does-not-fit-anyway": ("x-0-b-0=pending", 30, []),
        "a-spare": ("a-0=terminating", 0, []),
        "a-pod-of-a-scaled-gang": ("x-1-b-0=terminating", 0, []),
    },
)
def test_a_waiting_gang_leaves_the_base_gang_the_room_that_it_lost(states, seconds, expected):
    scene = settled(grouped(units=3), no_room="x-2").with_pods(states).after(seconds)

    assert scene.asked_by(precedence) == expected
