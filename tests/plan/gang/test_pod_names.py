import re

from grove_backends.objects import kinds
from grove_backends.objects.clock import stamp
from grove_backends.plan.gang.pod_names import index_of, stored_names
from tests.support.replicas import settled, table
from tests.support.sets import clique, group, pcs

SET = pcs(clique("a", 3, 1))


@table(
    "pod, index",
    {
        "plain": ("s-0-a-12", 12),
        "suffixed": ("s-0-a-1-3f2ab", 1),
        "another-clique": ("s-0-b-1", None),
        "a-longer-name": ("s-0-ab-1", None),
        "no-number": ("s-0-a-x", None),
        "negative": ("s-0-a--1", None),
    },
)
def test_a_name_gives_its_index(pod, index):
    assert index_of("s-0-a", pod) == index


@table(
    "listed, expected",
    {
        "in-order": ("a-0 a-1", {0: "a-0", 1: "a-1"}),
        "with-a-gap": ("a-0 a-2", {0: "a-0", 2: "a-2"}),
        "suffixed": ("a-0-3f2ab", {0: "a-0-3f2ab"}),
        "a-stranger": ("b-0 a-1", {1: "a-1"}),
    },
)
def test_the_podgang_names_the_pod_of_each_index(listed, expected):
    assert stored_names("a", [{"name": name} for name in listed.split()]) == expected


@table(
    "states, newest, kept",
    {
        "the-highest-of-equals": ("", None, [0, 1]),
        "the-newest": ("", 0, [1, 2]),
        "unready-before-newest": ("a-1=unready", 0, [0, 2]),
        "unscheduled-before-unready": ("a-0=pending a-1=unready", None, [1, 2]),
        "missing-before-unscheduled": ("a-0=gone a-1=pending", None, [1, 2]),
        "terminating-before-unready": ("a-0=terminating a-1=unready", None, [1, 2]),
    },
)
def test_what_a_standalone_clique_loses_first(states, newest, kept):
    scene = settled(SET).with_pods(states)
    if newest is not None:
        created = {"creationTimestamp": stamp(scene.after(5).now)}
        scene.patch(kinds.POD, f"s-0-a-{newest}", {"metadata": created})

    assert list(scene.scaled("a", 2).role("a").pod_names) == kept


def test_it_loses_an_outdated_pod_before_the_newest():
    scene = settled(pcs(clique("a", 3, 1), strategy={"type": "OnDelete"}))
    scene.after(5).with_image("app:2").run().with_pods("a-1=gone a-2=gone").run()

    assert list(scene.scaled("a", 2).role("a").pod_names) == [1, 2]


@table(
    "costs, states, kept",
    {
        "the-cheapest": ({"a-0": "-1"}, "", "a-1 a-2"),
        "not-the-dearest": ({"a-2": "5", "a-0": "1"}, "", "a-0 a-2"),
        "an-unready-pod-first": ({"a-0": "-1", "a-1": "9"}, "a-1=unready", "a-0 a-2"),
        "text-is-no-cost": ({"a-0": "low"}, "", "a-0 a-1"),
    },
)
def test_a_user_can_steer_which_pod_goes(costs, states, kept):
    scene = settled(pcs(clique("a", 3, 1))).with_pods(states)
    for pod, cost in costs.items():
        notes = {"controller.kubernetes.io/pod-deletion-cost": cost}
        scene.patch(kinds.POD, f"s-0-{pod}", {"metadata": {"annotations": notes}})

    assert " ".join(sorted(scene.scaled("a", 2).run().uids())) == kept


def test_a_member_clique_loses_its_highest_index():
    scene = settled(pcs(clique("a", 3, 1), groups=[group("x", "a")])).with_pods("x-0-a-0=pending")

    assert list(scene.scaled("x-0-a", 2).role("x-0-a").pod_names) == [0, 1]


def test_growth_fills_gaps_first():
    scene = settled(SET).with_pods("a-0=unready a-1=unready").scaled("a", 1).run()

    assert list(scene.scaled("a", 2).role("a").pod_names) == [0, 2]


@table(
    "state, waited, name",
    {
        "gone": ("gone", 0, "s-0-a-1"),
        "terminating": ("terminating", 29, "s-0-a-1"),
        "stuck": ("terminating", 30, "s-0-a-1-[0-9a-f]+"),
    },
)
def test_only_a_stuck_pods_successor_has_another_name(state, waited, name):
    role = settled(SET).with_pods(f"a-1={state}").after(waited).role("a")

    assert re.fullmatch(name, role.pod_names[1])
