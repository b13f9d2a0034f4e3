"""What serves stays as it is, in template and in size, until its update has the budget for it."""

import pytest

from grove_backends.objects import kinds
from tests.plan.test_surge import SURGE, has_ended, images
from tests.support.crowded import Crowded
from tests.support.model import CRASHING, UNPLACEABLE
from tests.support.replicas import table
from tests.support.sets import clique, group, pcs, with_image
from tests.support.surges import with_role, with_strategy

CRASH_LOOP = [{"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]
SHAPES = {
    "cliques-of-a-set": "s-0-{}",
    "group-of-a-set": "s-0-x-0-{}",
    "group": "s-0-x-0-{}",
    "both-levels": "s-0-x-0-{}",
}
shapes = pytest.mark.parametrize("shape", SHAPES)


def model(shape, workers=2, image="app:1", units=1):
    """A leader and its workers, which need each other and have a GPU each."""
    roles = clique("l", gpus=1, image=image), clique("w", workers, workers, gpus=1, image=image)
    pace = {"rollingUpdate": SURGE} if shape in ("group", "both-levels") else {}
    groups = [] if shape == "cliques-of-a-set" else [group("x", "lw", units, **pace)]
    strategy = None if shape in ("group", "no-surge") else SURGE
    return pcs(*roles, groups=groups, strategy=strategy)


def original(shape, pod=""):
    return SHAPES[shape].format(pod)


def deleted(scene, shape):
    return [step for step in scene.story if step.startswith(f"-{original(shape)}")]


def variables(pod):
    return {found["name"]: found.get("value") for found in pod["spec"]["containers"][0]["env"]}


@shapes
@pytest.mark.parametrize("workers", [1, 4])
def test_a_new_size_comes_with_the_new_template(shape, workers):
    scene = Crowded(model(shape)).edit(model(shape, workers, "app:2")).run()

    own = [step for step in scene.story if step[1:].startswith(original(shape))]
    assert [step[0] for step in own] == ["-"] * 3 + ["+"] * (1 + workers)
    assert scene.fewest("s") >= 1 + min(2, workers)
    assert (images(scene), has_ended(scene)) == (["app:2"] * (1 + workers), True)
    assert variables(scene.pods[original(shape, "w-0")])["GROVE_PCLQ_NUM_PODS"] == str(workers)
    (cohort,) = scene.spec()["epoch"]["cohorts"]
    assert cohort["minimums"] == {original(shape, "l"): 1, original(shape, "w"): workers}


@pytest.mark.parametrize("shape", ["cliques-of-a-set", "group-of-a-set"])
def test_a_removed_role_that_is_outdated_holds_back_no_size(shape):
    first = with_role(model(shape), clique("z"))
    scene = Crowded(first).edit(with_image(first, CRASHING, "z")).run()

    scene.edit(model(shape, 4, "app:2")).run()

    assert (images(scene), has_ended(scene)) == (["app:2"] * 5, True)
    assert variables(scene.pods[original(shape, "w-0")])["GROVE_PCLQ_NUM_PODS"] == "4"


@shapes
@pytest.mark.parametrize("workers", [1, 4])
def test_the_original_keeps_its_size_while_the_extra_does_not_serve(shape, workers):
    scene = Crowded(model(shape))
    before = scene.ready()

    scene.edit(model(shape, workers, CRASHING)).run().after(3600).run()

    assert {name for name in scene.pods if name.startswith(original(shape))} == before
    assert (scene.fewest("s"), len(scene.pods)) == (3, 4 + workers)
    assert scene.owner["status"]["availableReplicas"] == 1


@pytest.mark.parametrize("shape", ["group", "no-surge"])
def test_a_groups_replicas_grow_one_at_a_time(shape):
    scene = Crowded(model(shape, 1, units=3)).edit(model(shape, 2, "app:2", units=3)).run()

    assert scene.fewest("s") == (6 if shape == "group" else 4)
    assert images(scene) == ["app:2"] * 9


def test_a_member_grows_when_its_replica_restarts_for_a_new_member():
    edited = with_role(model("no-surge", 2, units=3), clique("n"), "x")

    scene = Crowded(model("no-surge", 1, units=3)).edit(edited).run()

    assert (scene.fewest("s"), len(scene.ready())) == (4, 12)


@shapes
def test_a_size_alone_applies_at_once(shape):
    scene = Crowded(model(shape)).edit(model(shape, 3)).run()

    assert scene.story == [f"+{original(shape, 'w-2')}"]


def test_a_paused_replica_of_a_group_keeps_its_size_with_its_template():
    scene = Crowded(model("no-surge"))

    scene.edit(with_strategy(model("no-surge", 1, "app:2"), paused=True)).run()

    assert scene.story == []


def test_a_quota_must_have_room_for_the_new_size():
    scene = Crowded(model("no-surge"))
    scene.pod_quota = 4

    assert scene.edit(model("no-surge", 4, "app:2")).run().story == []


@shapes
def test_a_smaller_size_mends_what_finds_no_room(shape):
    scene = Crowded(model(shape, 4), gpus=3).edit(model(shape, 2, "app:2"))

    scene.settle(wait=31)

    assert len(scene.ready()) == 3


@shapes
@pytest.mark.parametrize("bad", [CRASHING, UNPLACEABLE])
@pytest.mark.parametrize("lost", ["l-0", "w-1"])
def test_a_pod_that_is_lost_while_the_extra_does_not_serve_comes_back_as_it_was(shape, bad, lost):
    scene = Crowded(model(shape)).edit(model(shape, 3, bad)).run().mark()

    scene.delete(kinds.POD, original(shape, lost))

    assert deleted(scene.run(), shape) == [f"-{original(shape, lost)}"]
    assert images(scene) == ["app:1"] * 3
    found = variables(scene.pods[original(shape, lost)])
    assert found.get("GROVE_PCSG_TEMPLATE_NUM_PODS", "3") == "3"


def test_the_only_pod_of_a_replica_comes_back_as_it_was():
    scene = Crowded(pcs(clique("a"), strategy=SURGE)).with_image(CRASHING).run()

    scene.delete(kinds.POD, "s-0-a-0")

    assert images(scene.run()) == ["app:1"]


def test_a_replica_that_awaits_its_turn_gets_back_the_pod_that_it_had():
    scene = Crowded(pcs(clique("a", 2), replicas=2, strategy=SURGE)).with_image(CRASHING).run()

    scene.delete(kinds.POD, "s-1-a-0")

    assert images(scene.run()) == ["app:1"] * 4


@shapes
@table(
    "crashes, image, gpus, stays",
    {
        "unready, and the extra fails": (False, CRASHING, 6, True),
        "unready, and the extra has no room": (False, "app:2", 3, True),
        "unready, and the extra serves": (False, "app:2", 6, False),
        "crashing, and the extra has no room": (True, "app:2", 3, False),
    },
)
def test_the_ready_peers_of_a_pod_that_is_down(shape, crashes, image, gpus, stays):
    scene = Crowded(model(shape), gpus)
    worker = original(shape, "w-1")
    scene.set_pod_state(worker, "Running", ready=False)
    if crashes:
        scene.patch(kinds.POD, worker, {"status": {"containerStatuses": CRASH_LOOP}})
    scene.stalled = (worker,)

    scene.run().edit(with_image(model(shape), image)).settle(wait=31)

    assert (deleted(scene, shape) == []) == stays


@shapes
def test_a_pod_that_crashes_is_not_replaced_by_a_template_that_is_seen_to_fail(shape):
    scene = Crowded(model(shape)).with_image(CRASHING).run()
    scene.stalled = (worker := original(shape, "w-1"),)

    scene.set_pod_state(worker, "Running", ready=False)
    scene.patch(kinds.POD, worker, {"status": {"containerStatuses": CRASH_LOOP}})

    assert deleted(scene.run(), shape) == []


@shapes
def test_an_edit_while_new_workers_start_takes_no_pod_before_the_extra_serves(shape):
    scene = Crowded(model(shape))
    scene.stalled = (original(shape, "w-2"),)
    scene.edit(grown := model(shape, 3)).run()

    scene.edit(with_image(grown, CRASHING)).run()

    assert scene.fewest("s") == 3
