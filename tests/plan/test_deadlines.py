"""`progressDeadline`, and the condition UpdateInProgress."""

from grove_backends.objects import kinds
from grove_backends.testing.cluster import condition
from tests.support.replicas import settled, table
from tests.support.sets import clique, group, pcs

MINUTE = {"rollingUpdate": {"progressDeadline": "1m"}}
IDLE, GOING = ("False", "NoActiveUpdate"), ("True", "Progressing")
LATE = ("Unknown", "ProgressDeadlineExceeded")
SET = pcs(
    clique("a", 3, 1, **MINUTE), clique("b"), groups=[group("x", "b", 3, **MINUTE)], replicas=2
)
PARTS = {"a": (kinds.CLIQUE, "s-0-a"), "b": (kinds.GROUP, "s-0-x")}


def updating(scene, kind=kinds.SET, name="s"):
    found = condition(scene.objects[kind][name], "UpdateInProgress")
    return found["status"], found["reason"]


@table("changed", {"clique": "a", "group": "b"})
def test_a_stalled_update_is_reported_after_its_deadline_and_nothing_more_happens(changed):
    scene, (kind, name) = settled(SET), PARTS[changed]
    assert updating(scene) == updating(scene, kind, name) == IDLE

    stalled = scene.with_image("crashing", changed).run().uids()
    assert updating(scene.after(60).run()) == updating(scene, kind, name) == GOING

    assert updating(scene.after(1).run()) == updating(scene, kind, name) == LATE
    assert updating(scene, kind, name.replace("0", "1")) == GOING, "it awaits its turn"
    assert condition(scene.owner, "Stalled")["reason"] == LATE[1]
    assert [e.reason for e in scene.events].count(LATE[1]) == 1
    assert scene.uids() == stalled

    assert updating(scene.with_image("app:2", changed).run()) == IDLE
    assert "lastProgressedAt" not in scene.objects[kind][name]["status"]["updateProgress"]


def test_slow_steps_and_waiting_for_another_clique_are_progress():
    scene, seen = settled(SET).with_image("app:2"), set()

    while scene.after(5).round():
        seen.add(updating(scene))

    assert seen == {IDLE, GOING}


def test_a_pod_that_fails_again_and_again_is_no_progress():
    scene = settled(SET).with_image("crashing", "a").run()

    for _ in range(3):
        scene.with_pods("a-0=gone").after(25).run()

    assert updating(scene) == LATE


def test_the_deadline_outlives_the_operator_and_a_new_edit_starts_it_afresh():
    scene = settled(SET).with_image("crashing", "a").run().after(61).fork()

    assert updating(scene.run()) == LATE
    assert updating(scene.with_image("unplaceable", "a").run()) == GOING


def test_without_a_deadline_it_waits_for_ever():
    scene = settled(pcs(clique("a", 2, 1))).with_image("crashing").run()

    assert updating(scene.after(10**6).run()) == GOING
    progress = scene.objects[kinds.CLIQUE]["s-0-a"]["status"]["updateProgress"]
    assert progress["updatedScheduledReplicas"] == 1


def test_an_update_that_no_replica_may_continue_is_late_too():
    scene = settled(pcs(clique("a", **MINUTE), replicas=2)).with_image("app:2")
    scene.patch(kinds.SET, "s", {"spec": {"replicas": 3}})
    advance = scene.advance_pod
    scene.advance_pod = lambda name: name.startswith("s-2") or advance(name)

    assert updating(scene.run()) == GOING
    assert updating(scene.after(61).run()) == LATE


def test_under_on_delete_no_update_is_in_progress():
    scene = settled(pcs(clique("a"), strategy={"type": "OnDelete"})).with_image("app:2").run()

    assert updating(scene) == updating(scene, *PARTS["a"]) == IDLE
