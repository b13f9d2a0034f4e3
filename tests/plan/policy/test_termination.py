from grove_backends.objects import kinds
from grove_backends.objects.clock import stamp
from grove_backends.plan.policy import following, termination
from tests.support.replicas import BASE, SCALED, grouped, settled, short, table
from tests.support.sets import clique, pcs, with_clique

SET = grouped(terminationDelay="60s")
A_DOWN = "a-0=crashed a-1=crashed"


def breached(states, manifest=SET):
    return settled(manifest).with_pods(states).record()


@table(
    "states, expected",
    {
        "all-ready": ("", []),
        "a-spare": ("a-0=crashed", []),
        "slow-starters": ("a-0=pulling a-1=starting", []),
        "a-standalone-clique": (A_DOWN, ["restart s-0"]),
        "pods-with-no-node": ("a-0=pending a-1=pending", ["restart s-0"]),
        "a-member-in-the-base-gang": ("x-0-c-1=unready", ["restart x-0-b x-0-c"]),
        "a-member-in-a-scaled-gang": ("x-1-b-0=crashed", ["restart x-1-b x-1-c"]),
        "a-group": ("x-0-b-0=crashed x-1-b-0=crashed", ["restart s-0"]),
        "the-larger-restart-wins": (f"{A_DOWN} x-1-b-0=crashed", ["restart s-0"]),
    },
)
def test_what_a_lasting_breach_restarts(states, expected):
    assert breached(states).after(61).asked_by(termination) == expected


# Each wait has one second more, as timestamps are cut to the second.
@table(
    "restarts, ago, waited, expected",
    {
        "at-first": (0, 0, 0, "wake in 61s"),
        "never-early": (0, 0, 60, "wake in 1s"),
        "a-repeat-adds-5s": (1, 10, 61, "wake in 5s"),
        "doubling": (3, 10, 61, "wake in 20s"),
        "up-to-5-minutes": (30, 10, 61, "wake in 300s"),
        "then-it-is-due": (1, 10, 66, "restart s-0"),
        "forgotten-after-a-calm": (3, 1000, 61, "restart s-0"),
    },
)
def test_when_it_restarts(restarts, ago, waited, expected):
    scene = breached(A_DOWN)
    if restarts:
        retry = {"count": restarts, "at": stamp(scene.now - ago)}
        scene.patch(kinds.GANG, BASE, {"spec": {"retry": retry}})

    assert scene.after(waited).asked_by(termination) == [expected]


def test_the_default_delay_is_four_hours():
    assert breached(A_DOWN, grouped()).asked_by(termination) == ["wake in 14401s"]


def test_a_recovery_resets_the_timer():
    scene = breached(A_DOWN).after(50).with_pods("a-0=ready").record().with_pods(A_DOWN).record()

    assert scene.after(11).asked_by(termination) == ["wake in 50s"]


def refused_by_the_backend():
    scene = breached(A_DOWN)
    edited = with_clique(scene.owner, "a", annotations={"gpu-fraction": "0.5"})
    scene.patch(kinds.SET, "s", {"spec": edited["spec"]})
    return scene.after(61).replica(has_turn=False)


@table(
    "observe",
    {
        "never-scheduled": lambda: (
            settled(pcs(clique("a"), terminationDelay="60s"), no_room="a").after(61).replica()
        ),
        "in-its-own-update": lambda: breached(A_DOWN).with_image("app:2", "a").after(61).replica(),
        "could-not-start-again": refused_by_the_backend,
    },
)
def test_a_breach_restarts_nothing(observe):
    assert list(termination.intents(observe())) == []


@table(
    "states, tried",
    {
        "a-replica": (A_DOWN, ["a", "x-0-b", "x-0-c", "x-1-b", "x-1-c"]),
        "a-replica-of-a-group": ("x-1-b-0=crashed", ["x-1-b", "x-1-c"]),
    },
)
def test_every_successor_is_tried_first(states, tried):
    (intent,) = termination.intents(breached(states).after(61).replica())

    assert [short(role.name) for role in intent.dry_run] == tried
    assert (intent.event.reason, intent.retry.count, intent.rerun) == ("GangTerminated", 1, False)


@table(
    "base, scaled, expected",
    {"behind": (1, 0, ["restart s-0-x-0"]), "level": (1, 1, []), "ahead": (0, 1, [])},
)
def test_scaled_gangs_follow_the_base_gangs_restart(base, scaled, expected):
    scene = settled(SET)
    scene.patch(kinds.GANG, BASE, {"spec": {"restarts": base}})
    scene.patch(kinds.GANG, SCALED, {"spec": {"restarts": scaled}})

    assert scene.asked_by(following) == expected


@table(
    "states, replaced",
    {
        "a-replica": (A_DOWN, "a-0 a-1 x-0-b-0 x-0-c-0 x-0-c-1 x-1-b-0 x-1-c-0 x-1-c-1"),
        "a-replica-of-a-group": ("x-0-b-0=crashed", "x-0-b-0 x-0-c-0 x-0-c-1"),
    },
)
def test_pods_are_replaced_together_and_once(states, replaced):
    scene = breached(states)
    before = scene.uids()

    assert scene.after(61).run().replaced_since(before) == replaced
    assert [event.reason for event in scene.events].count("GangTerminated") == 1


def restarted_with_no_room():
    """x-0, in the base gang, has been terminated, and its new pods get no node."""
    scene = settled(grouped(terminationDelay="1h")).with_pods("x-0-b-0=crashed").record()
    scene.no_room = "x-0"
    return scene.after(3601).run()


@table(
    "then, replaced",
    {
        "at-once": (lambda scene: scene, False),
        "for-5-minutes": (lambda scene: scene.after(290), False),
        "and-no-longer": (lambda scene: scene.after(300), True),
        "until-it-is-placed": (
            lambda scene: scene.with_pods("x-0-b-0=pulling x-0-c-0=pulling x-0-c-1=pulling"),
            True,
        ),
        "not-by-a-clock-that-ran-fast": (lambda scene: scene.after(-60), True),
    },
)
def test_scaled_gangs_leave_the_freed_room_to_the_base_gang(then, replaced):
    scene = then(restarted_with_no_room()).with_pods("x-1-c-0=gone").run()

    assert ("x-1-c-0" in scene.uids()) is replaced


def test_the_end_of_that_wait_sets_a_timer():
    assert restarted_with_no_room().after(100).asked_by(termination) == ["wake in 200s"]


def test_no_room_is_kept_for_a_later_loss_in_the_base_gang():
    scene = breached("x-0-b-0=crashed").after(61).run()
    scene.no_room = "x-0"

    assert "x-1-c-0" in scene.with_pods("x-0-c-0=gone x-1-c-0=gone").run().uids()
