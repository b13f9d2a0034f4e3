"""Spares of one replica give way to the steps of another."""

from grove_backends.objects import kinds
from tests.support.model import CRASHING, image
from tests.support.replicas import settled, table
from tests.support.sets import clique, group, pcs

STEPPING, SPARE = "s-0-x-0-a-0", "s-1-x-1-a-0"
NO_ROOM = {"type": "PodScheduled", "status": "False", "message": "1 Insufficient cpu"}


def with_waiting_spare():
    scene = settled(pcs(clique("a"), groups=[group("x", "a")], replicas=2))
    advance = scene.advance_pod

    def advance_pod(name):
        if name != SPARE:
            advance(name)
        elif "conditions" not in scene.pods[name]["status"]:
            scene.patch(kinds.POD, name, {"status": {"conditions": [NO_ROOM]}})

    scene.advance_pod = advance_pod
    scene.patch(kinds.GROUP, "s-1-x", {"spec": {"replicas": 2}})
    return scene.run()


def test_no_room_is_freed_while_the_spare_waits_for_it():
    scene, freed = with_waiting_spare(), []

    def before_write(write):
        if (write.verb, write.kind) == ("delete", kinds.POD) and write.name != SPARE:
            freed.append((write.name, SPARE in scene.pods))

    scene.before_write = before_write
    scene.with_image("app:2").run()

    assert freed[0] == (STEPPING, False)
    assert [image(pod) for pod in scene.pods.values()] == ["app:2"] * 3


def test_the_replacement_of_such_a_spare_gives_way_before_the_scheduler_has_tried_it():
    scene = with_waiting_spare()
    advance = scene.advance_pod
    scene.advance_pod = lambda name: name == SPARE or advance(name)
    del scene.pods[SPARE]

    scene.run().with_image(CRASHING).run()

    assert (image(scene.pods[STEPPING]), SPARE in scene.pods) == (CRASHING, False)


@table("seconds, is_back", {"within-the-head-start": (29, False), "after-it": (30, True)})
def test_a_rollout_that_stalls_lets_the_spare_back(seconds, is_back):
    scene = with_waiting_spare().with_image(CRASHING).run()

    assert (SPARE in scene.after(seconds).run().pods) == is_back


@table("seconds, expected", {"awaited": (9, "app:1"), "passed-over": (10, "app:2")})
def test_a_spare_that_cannot_be_withdrawn_only_delays_the_step(seconds, expected):
    scene = with_waiting_spare()
    allows = scene.allows
    scene.allows = lambda write: allows(write) and (write.verb, write.name) != ("delete", SPARE)

    scene.with_image("app:2").run().after(seconds).run()

    assert image(scene.pods[STEPPING]) == expected


def test_a_spare_that_has_room_starts_in_the_middle_of_a_rollout():
    scene = settled(pcs(clique("a"), groups=[group("x", "a")], replicas=2))
    scene.with_image(CRASHING).run().patch(kinds.GROUP, "s-1-x", {"spec": {"replicas": 2}})

    assert SPARE in scene.run().pods


def test_a_replica_does_not_wait_for_its_own_withdrawn_spare():
    scene = settled(pcs(clique("a"), replicas=2))
    advance = scene.advance_pod
    scene.advance_pod = lambda name: name == "s-1-a-1" or advance(name)
    scene.patch(kinds.CLIQUE, "s-1-a", {"spec": {"replicas": 2}})
    scene.run().patch(kinds.POD, "s-1-a-1", {"status": {"conditions": [NO_ROOM]}})

    scene.run().with_image("app:2").run()

    assert [image(pod) for pod in scene.pods.values()] == ["app:2"] * 3
