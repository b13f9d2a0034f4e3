"""`paused` and `partition`, and the history of templates that they and an undo rest on."""

import pytest

from grove_backends.api import labels, limits
from grove_backends.objects import kinds
from grove_backends.objects.meta import labels_of, status_of
from grove_backends.testing.cluster import condition
from tests.support.crowded import Crowded
from tests.support.model import Model, image, world
from tests.support.replicas import grouped, table
from tests.support.sets import clique, pcs, with_clique, with_image
from tests.support.surges import with_role, with_strategy, without_role

SET = grouped(replicas=2)
SET["spec"]["revisionHistoryLimit"] = 0
frozen = pytest.mark.parametrize("hold", [{"paused": True}, {"partition": 1}], ids=str)


def images(scene, prefix="s-0-"):
    return {image(pod) for name, pod in scene.pods.items() if name.startswith(prefix)}


def edited(hold, manifest=SET):
    return Crowded(SET).edit(with_strategy(with_image(manifest, "app:2"), **hold)).run()


def test_a_paused_set_replaces_nothing_until_it_is_resumed():
    scene = edited({"paused": True})
    assert (scene.story, condition(scene.owner, "Reconciling")["reason"]) == ([], "Paused")

    scene.edit(with_strategy(scene.owner, paused=False)).run()

    assert images(scene, "s") == {"app:2"}


def test_a_partition_ends_the_update_with_the_replicas_below_it_as_they_were():
    scene = edited({"partition": 1})

    assert (images(scene), images(scene, "s-1-")) == ({"app:1"}, {"app:2"})
    assert (
        condition(scene.owner, "Ready")["status"],
        status_of(scene.owner)["updatedReplicas"],
    ) == ("True", 1)
    assert images(scene.edit(with_strategy(scene.owner, partition=0)).run()) == {"app:2"}


def test_the_podgangs_of_a_replica_that_is_held_stay_as_they_are():
    assert edited({"partition": 1}).spec() == Crowded(SET).spec()


def lose(*names):
    return lambda scene: [scene.delete(kinds.POD, f"s-0-{name}") for name in names]


@frozen
@table(
    "befalls",
    {
        "a-pod": lose("a-0"),
        "a-whole-clique": lose("a-0", "a-1"),
        "a-member": lose("x-1-b-0"),
        "a-whole-replica-of-a-group": lose("x-1-b-0", "x-1-c-0", "x-1-c-1"),
        "a-podclique": lambda scene: scene.delete(kinds.CLIQUE, "s-0-a"),
        "a-group": lambda scene: scene.delete(kinds.GROUP, "s-0-x"),
        "a-scale-out": lambda scene: scene.scaled("a", 3),
        "a-new-replica-of-a-group": lambda scene: scene.patch(
            kinds.GROUP, "s-0-x", {"spec": {"replicas": 3}}
        ),
    },
)
def test_what_is_lost_or_added_has_the_old_template(hold, befalls):
    scene = edited(hold).mark()
    scene.restart_operator()

    befalls(scene)

    assert any(step.startswith("+s-0-") for step in scene.run().story)
    assert images(scene) == {"app:1"}


def test_a_pause_that_comes_after_the_edit_holds_the_old_template_too():
    scene = Crowded(SET)
    scene.stalled = ("s-0-",)
    scene.with_image("app:2").run().edit(with_strategy(scene.owner, paused=True)).run()

    scene.delete(kinds.POD, "s-1-a-0")

    assert images(scene.run(), "s-1-") == {"app:1"}
    assert "s-1-a-0" in scene.ready()


def test_a_replica_that_was_updated_before_the_pause_keeps_the_new_template():
    scene = edited({"partition": 1})
    scene.edit(with_strategy(scene.owner, paused=True)).run()

    scene.delete(kinds.POD, "s-1-a-0")
    scene.patch(kinds.GROUP, "s-1-x", {"spec": {"replicas": 3}})

    assert images(scene.run(), "s-1-") == {"app:2"}


RESHAPED = with_role(with_role(without_role(SET, "a"), clique("n")), clique("m"), "x")


def roles(scene, prefix):
    return {name.split("-")[-2] for name in scene.ready() if name.startswith(prefix)}


@frozen
def test_the_shape_is_held_too(hold):
    scene = edited(hold, RESHAPED)
    lose("a-0", "x-1-b-0", "x-1-c-0", "x-1-c-1")(scene)

    assert roles(scene.run(), "s-0-") == {*"abc"}
    assert sum(name.startswith("s-0-") for name in scene.ready()) == 8
    assert roles(scene.edit(with_image(RESHAPED, "app:2")).run(), "s-0-") == {*"bcmn"}


def test_a_replica_that_is_added_while_paused_has_the_old_shape():
    scene = edited({"paused": True}, RESHAPED)

    scene.patch(kinds.SET, "s", {"spec": {"replicas": 3}})

    assert (roles(scene.run(), "s-2-"), images(scene, "s-2-")) == ({*"abc"}, {"app:1"})


@frozen
def test_a_switch_is_held_too(hold):
    scene = Crowded(with_strategy(SET, **hold)).with_backend("volcano").run()

    backends = [labels_of(scene.pods[f"s-{i}-a-0"])[labels.BACKEND] for i in (0, 1)]
    assert backends == ["default", "default" if "paused" in hold else "volcano"]
    assert next(iter(hold)) in condition(scene.owner, "Ready")["message"]


def test_a_switch_that_is_paused_half_way_stays_open():
    model = Model(pcs(clique("a"), replicas=3), world())
    model.settle()
    model.patch(kinds.SET, "s", {"metadata": {"labels": {labels.BACKEND: "volcano"}}})
    while "updateProgress" not in status_of(model.owner):
        model.round()

    model.patch(kinds.SET, "s", {"spec": {"updateStrategy": {"paused": True}}})
    model.settle(wait=60)

    status = status_of(model.owner)
    assert status["switch"]["state"] == "Moving"
    assert "paused" in status["updateProgress"].get("waitingFor", "")
    assert condition(model.owner, "UpdateInProgress")["status"] == "True"

    model.patch(kinds.SET, "s", {"spec": {"updateStrategy": {"paused": False}}})
    model.settle(wait=60)

    status = status_of(model.owner)
    assert (status["switch"]["state"], "updateEndedAt" in status["updateProgress"]) == (
        "Done",
        True,
    )


def history(scene):
    revisions = sorted(scene.objects[kinds.REVISION].values(), key=lambda r: r["revision"])
    templates = (revision["data"]["spec"]["template"] for revision in revisions)
    return " ".join(
        t["cliques"][0]["spec"]["podSpec"]["containers"][0]["image"][4:] for t in templates
    )


@table(
    "limit, tags, expected",
    {
        "ten-by-default": (None, range(2, 14), "3 4 5 6 7 8 9 10 11 12 13"),
        "fewer": (1, [2, 3], "2 3"),
        "none": (0, [2, 3], "3"),
        "an-undo-moves-it-up": (None, [2, 3, 2], "1 3 2"),
    },
)
def test_how_many_templates_are_kept(limit, tags, expected):
    manifest = pcs(clique("a"))
    manifest["spec"]["revisionHistoryLimit"] = limit
    scene = Crowded(manifest)
    for tag in tags:
        scene.with_image(f"app:{tag}").run()

    assert history(scene) == expected


def test_scales_and_pauses_push_nothing_out_of_the_history():
    scene = Crowded(pcs(clique("a"))).with_image("app:2").run()
    for count in range(2, 14):
        scene.edit(
            with_clique(
                with_strategy(scene.owner, paused=count % 2 == 0), "a", spec={"replicas": count}
            )
        )
        scene.run().patch(kinds.SET, "s", {"spec": {"replicas": count % 2}})

    assert history(scene.run()) == "1 2"


def test_the_history_is_limited_in_bytes_too(monkeypatch):
    monkeypatch.setattr(limits, "BYTES_OF_HISTORY", 1000)
    scene = Crowded(pcs(clique("a")))
    for tag in range(2, 6):
        scene.with_image(f"app:{tag}").run()

    assert history(scene) == "4 5"
