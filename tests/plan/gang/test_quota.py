from collections import Counter
from fractions import Fraction

from grove_backends.api import labels
from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from grove_backends.objects.meta import labels_of
from grove_backends.objects.quota import Reservation
from grove_backends.objects.writes import Plan
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.quota import Ledger
from tests.support.model import image, is_serving
from tests.support.replicas import WORLD, Scene, grouped, settled, short, table
from tests.support.sets import clique, pcs


def under(quota, manifest):
    scene = Scene(manifest, WORLD)
    scene.pod_quota = quota
    return scene.run()


def by_gang(scene):
    return dict(Counter(labels_of(pod)[labels.PODGANG] for pod in scene.pods.values()))


def reason(scene):
    return scene.owner["status"].get("waiting", {}).get("reason")


@table(
    "manifest, quota, expected",
    {
        "one-short": (pcs(clique("a", 4)), 3, {}),
        "over-two-roles": (pcs(clique("a"), clique("b", 3)), 3, {}),
        "spares-as-far-as-they-fit": (pcs(clique("a", 5, 2)), 3, {"s-0": 3}),
        "spares-in-groups-of-their-own": (pcs(clique("a", 5, 2), backend="kueue"), 3, {"s-0": 3}),
        "spares-at-once": (pcs(clique("a", 5, 2), backend="kai"), 4, {"s-0": 4}),
        "no-spare-without-the-minimum": (pcs(clique("a", 5, 2), backend="kai"), 1, {}),
        "a-scaled-gang": (grouped(units=2), 7, {"s-0": 5}),
    },
)
def test_a_minimum_is_created_all_or_nothing(manifest, quota, expected):
    scene = under(quota, manifest)

    assert by_gang(scene) == expected
    assert all(map(is_serving, scene.pods.values()))
    assert reason(scene) == "PodRefused"


@table("quota, rolled", {"room-to-spare": (9, True), "full": (8, True), "overdrawn": (7, False)})
def test_a_step_is_taken_only_if_its_successors_fit(quota, rolled):
    scene = settled(grouped())
    before, scene.pod_quota = scene.uids(), quota

    scene.with_image("app:2").run()

    assert {image(pod) for pod in scene.pods.values()} == {"app:2" if rolled else "app:1"}
    assert (scene.uids() == before, reason(scene)) == (
        (False, None) if rolled else (True, "PodRefused")
    )


def test_a_switch_is_blocked_until_its_new_pods_fit():
    scene = settled(grouped(backend="kai"))
    scene.pod_quota = 7

    switch = scene.with_backend("volcano").run().owner["status"]["switch"]

    assert (switch["state"], "exceeded quota: team" in switch["message"]) == ("Blocked", True)
    assert find(scene.owner, "Reconciling")["reason"] == "Switching"
    assert "SwitchBlocked" in [event.reason for event in scene.events]
    scene.pod_quota = 8
    assert scene.run().owner["status"]["switch"]["state"] == "Done"


@table("waited, expected", {"kept": (0, {}), "given-up": (31, {"s-1": 1})})
def test_what_a_lost_pod_frees_is_kept_for_a_while(waited, expected):
    scene = under(3, pcs(clique("a", 3)))
    scene.patch(kinds.SET, "s", {"spec": {"replicas": 2}})
    scene.run().patch(kinds.CLIQUE, "s-1-a", {"spec": {"replicas": 1}})
    scene.run().with_pods("a-0=gone a-1=gone").pod_quota = 2

    scene.run().after(waited).run()

    assert by_gang(scene) == {"s-0": 1, **expected}


def test_of_three_gangs_one_takes_a_quota_that_nearly_fits_two():
    assert [*by_gang(under(7, pcs(clique("a", 4), replicas=3))).values()] == [4]


def test_gangs_that_have_split_a_quota_hand_it_back():
    scene = Scene(pcs(clique("a", 4), replicas=2), WORLD)
    scene.advance_pod = lambda name: None
    scene.run()
    for name in ("s-0-a-2", "s-0-a-3", "s-1-a-2", "s-1-a-3"):
        del scene.pods[name]
    del scene.advance_pod
    scene.pod_quota = 4

    assert [*by_gang(scene.run()).values()] == [4]


def test_a_pod_that_lost_its_labels_is_found_although_the_quota_is_full():
    scene = under(2, pcs(clique("a", 2)))
    before = scene.uids()

    scene.relabel("s-0-a-1", {labels.MANAGED_BY: None})

    assert labels_of(scene.run().pods["s-0-a-1"])[labels.MANAGED_BY] == labels.MANAGER
    assert (scene.uids(), reason(scene)) == (before, None)


CPU = ("team", "requests.cpu")


def step(ledger, role, old, new):
    """Whether one pod of `old` CPUs may go for one of `new`."""
    return not ledger.take_step({role: (1, {CPU: Fraction(new)})}, {role: 1}, {CPU: Fraction(old)})


def ledger_with(room, scene, reserved=None):
    quota = {"metadata": {"name": "team"}, "status": {"hard": {"requests.cpu": room}}}
    plan, gang = Plan(scene.now), scene.replica().base
    ledger = Ledger(plan, Observed(quotas=[quota], reserved=reserved or {}))
    return plan, ledger, {short(role.name): role for role in gang.roles}


@table(
    "room, steps, granted, reserved",
    {
        "same-size-needs-no-room": (0, "a11 a11 b11", 3, {"a": 2, "b": 1}),
        "one-role-shares-the-room": (2, "a12 a12 a12", 2, {"a": 4}),
        "two-roles-share-it": (2, "a12 b12 b12", 2, {"a": 2, "b": 2}),
        "one-that-shrinks-makes-room": (0, "a21 b12", 2, {"a": 1, "b": 2}),
    },
)
def test_the_steps_of_one_plan_are_counted_together(room, steps, granted, reserved):
    plan, ledger, roles = ledger_with(room, settled(pcs(clique("a", 3), clique("b", 3))))

    answers = [step(ledger, roles[name], old, new) for name, old, new in steps.split()]

    assert answers == [i < granted for i in range(len(answers))]
    assert {short(name): (held.pods, held.usage[CPU]) for name, held in plan.reserved.items()} == {
        name: (3, cpus) for name, cpus in reserved.items()
    }


@table("room, granted", {"both-fit": (3, True), "only-the-first": (2, False)})
def test_a_step_counts_the_successor_that_an_earlier_plan_still_awaits(room, granted):
    scene = settled(pcs(clique("a", 3))).with_pods("a-0=gone")
    earlier = {"s-0-a": Reservation(3, {CPU: Fraction(2)}, scene.now + 30)}
    plan, ledger, roles = ledger_with(room, scene, earlier)

    assert step(ledger, roles["a"], 1, 2) == granted
    assert [held[:2] for held in plan.reserved.values()] == [(3, {CPU: 4})] * granted
