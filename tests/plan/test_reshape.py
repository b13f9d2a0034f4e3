"""Edits of a running set's shape: what each restarts, and in which order."""

from dataclasses import replace

import pytest

from grove_backends.api import labels
from grove_backends.objects import kinds
from grove_backends.objects.meta import labels_of, status_of
from grove_backends.sandbox.nodes import HOST, RACK
from grove_backends.testing.cluster import condition
from tests.support.crowded import Crowded
from tests.support.model import CRASHING, UNPLACEABLE
from tests.support.replicas import WORLD, grouped, table
from tests.support.sets import clique, group, pcs, with_clique, with_image
from tests.support.surges import with_group, with_new_group, with_role, with_strategy, without_role
from tests.support.topology import binding, within

SURGE = {"maxSurge": 1, "maxUnavailable": 0}
SET = grouped(units=3, backend="kai")
# The units of x, in the order in which they restart.
X0, X1, X2 = (f"-x-{i}-b-0 -x-{i}-c-0 -x-{i}-c-1" for i in range(3))


def story(scene):
    return " ".join(scene.story).replace("s-0-", "")


def deleted(scene):
    return " ".join(step for step in story(scene).split() if step[0] == "-")


def is_ready(scene):
    return condition(scene.owner, "Ready")["status"] == "True"


def with_fields(manifest, **fields):
    return {
        **manifest,
        "spec": {**manifest["spec"], "template": manifest["spec"]["template"] | fields},
    }


@table(
    "edited, expected",
    {
        "a-new-clique": (with_role(SET, clique("n", 2)), "+n-0 +n-1"),
        "a-new-group": (with_new_group(SET, group("y", "n", 2), clique("n")), "+y-0-n-0 +y-1-n-0"),
        "a-clique-less": (without_role(SET, "a"), "-a-0 -a-1"),
        "a-higher-minimum": (with_clique(SET, "a", spec={"minAvailable": 2}), ""),
        "a-lower-minimum": (with_clique(SET, "c", spec={"minAvailable": 1}), ""),
        "start-up-order": (with_fields(SET, cliqueStartupType="CliqueStartupTypeInOrder"), ""),
        "a-role-name": (with_clique(SET, "a", spec={"roleName": "router"}), ""),
    },
)
def test_what_needs_no_restart(edited, expected):
    scene = Crowded(SET).edit(edited).run()

    assert (story(scene), is_ready(scene)) == (expected, True)


@table(
    "edited, expected",
    {
        "a-new-member": (with_role(SET, clique("n"), "x"), f"{X0} {X1} {X2}"),
        "a-member-less": (without_role(SET, "b"), f"{X0} {X1} {X2}"),
        "one-more-in-the-base-gang": (with_group(SET, "x", minAvailable=2), X1),
    },
)
def test_only_the_replicas_of_the_group_that_change_restart_one_by_one(edited, expected):
    scene = Crowded(SET).edit(edited).run()

    assert (sorted(deleted(scene).split()), is_ready(scene)) == (sorted(expected.split()), True)
    assert scene.fewest("s-0-x-0-c-0", "s-0-x-1-c-0", "s-0-x-2-c-0") == 2


def gangs(scene):
    return [labels_of(scene.pods[f"s-0-x-{i}-c-0"])[labels.PODGANG] for i in range(3)]


def test_a_groups_minimum_says_which_replicas_are_in_the_base_gang():
    scene = Crowded(SET).edit(with_group(SET, "x", minAvailable=2)).run()
    assert gangs(scene) == ["s-0", "s-0", "s-0-x-1"]

    scene.mark().edit(SET).run()

    assert (gangs(scene), deleted(scene)) == (["s-0", "s-0-x-0", "s-0-x-1"], X1)


def test_a_gang_whose_usual_name_is_taken_gets_another():
    scene = Crowded(with_group(SET, "x", minAvailable=2)).edit(SET).run()

    assert (gangs(scene), deleted(scene)) == (["s-0", "s-0-x-1", "s-0-x-0"], X1)


def world_size(pod):
    variables = {v["name"]: v.get("value") for v in pod["spec"]["containers"][0]["env"]}
    return variables["GROVE_PCSG_TEMPLATE_NUM_PODS"]


def test_a_replica_that_awaits_its_turn_keeps_its_members_even_if_it_loses_a_pod():
    manifest = grouped(replicas=2)
    scene = Crowded(manifest).edit(with_role(manifest, clique("n", image=CRASHING), "x")).run()

    scene.delete(kinds.POD, "s-1-x-0-b-0")

    assert [world_size(scene.run().pods[f"s-{i}-x-0-b-0"]) for i in range(2)] == ["4", "3"]
    assert "s-1-x-0-n" not in scene.objects[kinds.CLIQUE]


def test_a_removed_group_leaves_nothing_behind():
    scene = Crowded(SET).edit(without_role(without_role(SET, "b"), "c")).run()

    assert (list(scene.objects[kinds.CLIQUE]), scene.objects[kinds.GROUP]) == (["s-0-a"], {})
    assert (list(scene.objects[kinds.GANG]), is_ready(scene)) == (["s-0"], True)


TWO = pcs(clique("old"), clique("b"))
RENAMED = with_image(pcs(clique("new"), clique("b")), "app:2", "b")


def test_new_roles_come_first_and_old_ones_go_last():
    assert story(Crowded(TWO).edit(RENAMED).run()) == "+new-0 -b-0 +b-0 -old-0"


@pytest.mark.parametrize("bad", [CRASHING, UNPLACEABLE])
def test_a_new_role_that_fails_costs_nothing_and_can_be_taken_back(bad):
    scene = Crowded(with_fields(TWO, terminationDelay="60s"))
    scene.edit(with_fields(with_image(RENAMED, bad, "new"), terminationDelay="60s"))

    assert story(scene.run().after(3600).run()) == "+new-0"
    assert (condition(scene.owner, "Available")["status"], is_ready(scene)) == ("True", False)
    assert (story(scene.edit(TWO).run()), is_ready(scene)) == ("+new-0 -new-0", True)


def test_a_role_goes_from_one_replica_at_a_time():
    scene = Crowded(pcs(clique("old"), clique("b"), replicas=2))
    scene.stalled = ("s-0-old",)
    scene.edit(pcs(clique("b"), replicas=2))

    scene.run_until(lambda s: s.story)

    assert scene.story == ["-s-0-old-0"]
    assert scene.run().story == ["-s-0-old-0", "-s-1-old-0"]


def test_with_surge_the_new_shape_proves_itself_before_a_role_goes():
    scene = Crowded(with_strategy(TWO, **SURGE))

    scene.edit(with_strategy(without_role(TWO, "old"), **SURGE)).run()

    assert scene.story == ["+s-1-b-0", "-s-0-old-0", "-s-1-b-0"]


def test_under_on_delete_a_role_goes_at_once_like_a_scale_in():
    manifest = with_strategy(TWO, type="OnDelete")

    assert story(Crowded(manifest).edit(without_role(manifest, "old")).run()) == "-old-0"


def test_a_member_that_was_only_lost_restarts_nothing():
    scene = Crowded(SET)
    scene.delete(kinds.CLIQUE, "s-0-x-1-b")
    scene.delete(kinds.GANG, "s-0-x-0")

    assert deleted(scene.run()) == "-x-1-b-0"


class Racked(Crowded):
    """A new pod goes to the rack that it is pinned to, else to the first."""

    def __init__(self, manifest, racks):
        def node_labels(node):
            return {RACK: node, HOST: node}

        self.racks = racks
        super().__init__(
            manifest, world=replace(WORLD, node_labels=node_labels), bindings={"fabric": binding()}
        )
        self.racks = {}

    def patch(self, kind, name, patch):
        if patch.get("spec", {}).get("nodeName"):
            pinned = self.pods[name]["metadata"].get("annotations", {}).get(labels.PINNED_TO, "")
            rack = pinned.rpartition("=")[2] or self.racks.get(name.removeprefix("s-0-"), "r1")
            patch = {"spec": {"nodeName": rack}}
        super().patch(kind, name, patch)

    def nodes(self):
        return {pod["spec"]["nodeName"] for pod in self.pods.values()}


IN_A_RACK = within("rack")
ASTRAY = {"a-1": "r2", "x-1-c-0": "r2"}


@table(
    "edited, racks, expected",
    {
        "they-are-in-one-already": (with_fields(SET, **IN_A_RACK), {}, ""),
        "only-preferred": (with_fields(SET, **within(preferred="rack")), ASTRAY, ""),
        "the-set": (with_fields(SET, **IN_A_RACK), ASTRAY, f"-a-1 {X1}"),
        "a-group": (with_group(SET, "x", **IN_A_RACK), ASTRAY, X1),
        "a-clique": (with_clique(SET, "a", **IN_A_RACK), ASTRAY, "-a-1"),
        "a-member": (with_clique(SET, "c", **IN_A_RACK), ASTRAY, X1),
    },
)
def test_a_new_constraint_restarts_only_what_is_outside_it(edited, racks, expected):
    scene = Racked(SET, racks).edit(edited).run()

    assert (sorted(deleted(scene).split()), is_ready(scene)) == (sorted(expected.split()), True)
    assert "packConstraint" in str([gang["spec"] for gang in scene.objects[kinds.GANG].values()])


def test_a_node_that_is_relabelled_later_restarts_nothing():
    scene = Racked(SET, ASTRAY).edit(with_fields(SET, **IN_A_RACK)).run().mark()
    assert scene.nodes() == {"r1"}

    Crowded.patch(scene, kinds.POD, "s-0-a-0", {"spec": {"nodeName": "r2"}})

    assert story(scene.run()) == ""


def test_a_binding_that_names_another_label_restarts_nothing():
    scene = Racked(SET, {}).edit(with_fields(SET, **IN_A_RACK)).run()
    Crowded.patch(scene, kinds.POD, "s-0-a-0", {"spec": {"nodeName": "r2"}})

    scene.bindings = {"fabric": binding(levels={"rack": HOST})}

    assert story(scene.run()) == ""
    assert scene.spec()["topologyConstraint"]["packConstraint"]["required"] == HOST


def test_a_clique_that_can_only_move_whole_waits_for_a_budget_that_allows_it():
    manifest = pcs(clique("a", 2, 1, **within("host")), clique("b", 3))
    scene = Racked(manifest, {"a-0": "r2", "a-1": "r2"}).edit(with_fields(manifest, **IN_A_RACK))

    assert story(scene.run()) == ""
    assert "updateStrategy.maxSurge" in status_of(scene.owner)["waiting"]["message"]

    scene.edit(with_clique(scene.owner, "a", rollingUpdate={"maxUnavailable": 2})).run()
    assert (deleted(scene), scene.nodes()) == ("-a-0 -a-1", {"r1"})


def test_an_extra_is_pinned_to_a_full_rack_and_the_set_suggests_another_surge():
    manifest = pcs(clique("a", gpus=1, rollingUpdate=SURGE), **IN_A_RACK)
    scene = Racked(manifest, {})
    scene.gpus = 1

    scene.with_image("app:2").run()

    assert scene.pods["s-0-a-1"]["metadata"]["annotations"][labels.PINNED_TO] == f"{RACK}=r1"
    assert "updateStrategy.maxSurge" in status_of(scene.owner)["waiting"]["message"]
    assert story(scene) == "+a-1"
