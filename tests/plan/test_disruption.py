"""The PodDisruptionBudget of a set with a `disruptionBudget`."""

from dataclasses import replace

from grove_backends.api import labels
from grove_backends.backends.cluster import Cluster
from grove_backends.objects import kinds
from grove_backends.objects.meta import owns, status_of
from grove_backends.plan.cliqueset.disruption import PATIENCE_SECONDS
from grove_backends.plan.cliqueset.replica import plan_replica
from grove_backends.plan.cliqueset.turns import stored_turns
from grove_backends.plan.gang.observed import Waiting
from grove_backends.plan.preview import preview
from grove_backends.testing.cluster import condition
from tests.support.model import CRASHING, REGISTRY, UNPLACEABLE
from tests.support.replicas import JOB, grouped, settled, table
from tests.support.sets import clique, group, pcs

ONE = {"maxUnavailable": 1}
# A replica has 8 pods. It needs one of a's two, and one of x's two replicas of three pods.
SET = grouped(replicas=3, disruptionBudget=ONE)
TOGETHER = {"restartTogether": "OnPodLoss"}
SURGE = {"maxSurge": 1, "maxUnavailable": 0}


def budget(scene):
    """The replicas that it selects, and how many of their pods must be Ready."""
    spec = scene.objects[kinds.PDB]["s"]["spec"]
    return " ".join(spec["selector"]["matchExpressions"][0]["values"]), spec["minAvailable"]


def seen(scene):
    """The operator plans everything, and writes only what the set's own pass asks for."""
    scene.record()
    for key in [*scene.keys()[1:], None]:
        writes = scene.plan(key)
    scene.carry_out(writes)
    return scene


def first_replica(scene, **learnt):
    scene.catch_up()
    observed = replace(scene.observed(0), **learnt)
    return plan_replica(scene.memory.running, scene.owner, 0, observed, scene.world, scene.now)


def with_budget(scene, value):
    scene.patch(kinds.SET, "s", {"spec": {"template": {"disruptionBudget": value}}})
    return scene


@table(
    "most, states, expected",
    {
        "at rest": (1, "", ("0 1 2", 23)),
        "a larger budget": (2, "", ("0 1 2", 22)),
        "a budget larger than the set": (99, "", ("0 1 2", 0)),
        "a clique below its minimum": (1, "a-0=terminating a-1=gone", ("1 2", 16)),
        "a group below its minimum": (1, "x-0-b-0=unready x-1-c-1=unready", ("1 2", 16)),
        "one down of two allowed": (2, "a-0=gone a-1=gone", ("1 2", 15)),
        "a spare that is going is awaited": (1, "a-0=terminating", ("0 1 2", 23)),
        "and one that is being created": (1, "a-0=gone", ("0 1 2", 23)),
        "and one that has no node yet": (1, "a-0=pending", ("0 1 2", 23)),
        "and one that loads": (1, "a-0=unready", ("0 1 2", 23)),
        "and a spare replica of a group": (1, "x-1-b-0=starting x-1-c-0=pulling", ("0 1 2", 23)),
        "but not one that has failed": (1, "a-0=failed", ("0 1 2", 22)),
    },
)
def test_as_many_pods_may_go_as_replicas_may_break(most, states, expected):
    scene = settled(grouped(replicas=3, disruptionBudget={"maxUnavailable": most}))

    assert budget(seen(scene.with_pods(states))) == expected


def test_a_spare_that_never_starts_is_awaited_for_a_while():
    scene = settled(grouped(replicas=3, disruptionBudget=ONE, backend="kai"), no_room="a-1").run()
    plan, _ = first_replica(scene)

    assert plan.wake_at == scene.now + PATIENCE_SECONDS
    assert budget(scene.after(PATIENCE_SECONDS - 1).run()) == ("0 1 2", 23)
    assert budget(scene.after(1).run()) == ("0 1 2", 22)


def test_a_spare_that_the_scheduler_has_no_room_for_is_not_awaited():
    scene = settled(SET, no_room="a-1")
    refused = {"type": "PodScheduled", "status": "False", "message": "0/8 nodes are available"}

    scene.patch(kinds.POD, "s-0-a-1", {"status": {"conditions": [refused]}})

    assert budget(scene.run()) == ("0 1 2", 22)


def test_a_spare_that_the_api_server_refuses_is_not_awaited():
    scene = settled(SET).run().with_pods("a-1=gone")
    refusals = {("Pod", "s-0-a-1"): Waiting("PodRefused", "no")}

    _, summary = first_replica(scene, refusals=refusals, fetched={(kinds.POD, "s-0-a-1"): None})

    assert summary.budget.pods == 7


@table(
    "of_set, of_group, lost, expected",
    {
        "the set's replica": (TOGETHER, {}, "x-1-a-1=gone", ("0 1", 7)),
        "a spare replica of a group": ({}, TOGETHER, "x-1-a-1=gone", ("0 1", 6)),
        "both replicas of the group": ({}, TOGETHER, "x-0-a-1=gone x-1-a-1=gone", ("0 1", 6)),
    },
)
def test_peers_that_are_about_to_restart_are_not_relied_on(of_set, of_group, lost, expected):
    groups = [group("x", "a", 2, **of_group)]
    manifest = pcs(clique("a", 2, 1), groups=groups, replicas=2, disruptionBudget=ONE, **of_set)
    scene = settled(manifest).with_pods("x-0-a-1=gone x-1-a-1=gone").run()

    scene.with_pods(lost).run()

    assert status_of(scene.owner)["availableReplicas"] == 2, "the restart backs off"
    assert budget(scene) == expected


def test_a_suspended_set_selects_nothing():
    scene = settled(SET)

    scene.patch(kinds.SET, "s", {"spec": {"suspend": True}})

    assert budget(scene.run()) == ("none", 0)


def test_a_finished_pod_keeps_its_replica_intact_and_is_not_counted():
    scene = settled(pcs(clique("a", 2, pod=JOB), replicas=2, disruptionBudget=ONE))

    scene.finish("s-0-a-0")

    assert budget(scene.run()) == ("0 1", 2)


def test_a_copy_of_a_pod_is_counted_as_kubernetes_counts_it():
    scene = settled(SET)
    pod = scene.pods["s-0-a-0"]
    metadata = {"name": "debug", "namespace": "ns", "labels": pod["metadata"]["labels"]}

    scene.put(kinds.POD, {**pod, "metadata": metadata})

    assert budget(scene.run()) == ("0 1 2", 24)


@table(
    "manifest",
    {
        "none starts": pcs(clique("a", image=CRASHING), replicas=2, disruptionBudget=ONE),
        "there is none": pcs(clique("a"), replicas=0, disruptionBudget=ONE),
    },
)
def test_with_no_replica_intact_it_selects_nothing(manifest):
    assert budget(settled(manifest)) == ("none", 0)


def test_it_is_left_alone_until_every_replica_has_been_planned():
    scene = settled(SET).with_pods("a-0=gone a-1=gone")
    scene.restart_operator()

    for key in (None, 0, 1, None):
        scene.carry_out(scene.plan(key))

    assert budget(scene) == ("0 1 2", 23)
    assert budget(seen(scene)) == ("1 2", 16)


def test_a_replica_in_its_turn_uses_the_budget_and_stays_protected_until_its_update_stalls():
    scene = settled(SET).with_image(UNPLACEABLE, "a").run()
    assert stored_turns(scene.owner) == [0]
    assert status_of(scene.owner)["availableReplicas"] == 3

    assert budget(scene.after(PATIENCE_SECONDS - 1).run()) == ("0 1 2", 24)
    assert budget(scene.after(1).run()) == ("0 1 2", 22)


def test_an_extra_makes_up_for_a_replica_and_adds_no_allowance():
    manifest = pcs(clique("a", 2), replicas=2, strategy=SURGE, disruptionBudget=ONE)
    scene, found = settled(manifest).with_image("app:2"), set()

    while scene.round():
        found.add(budget(scene))

    assert found == {("0 1", 3), ("0 1 2", 5), ("1 2", 3), ("0 2", 3)}
    assert budget(scene) == ("0 1", 3)


def test_an_edit_of_the_field_restarts_nothing_and_adds_no_history():
    scene = settled(grouped(replicas=3))
    before = scene.uids()

    assert budget(with_budget(scene, ONE).run()) == ("0 1 2", 23)
    assert budget(with_budget(scene, {"maxUnavailable": 2}).run()) == ("0 1 2", 22)
    assert len(scene.objects[kinds.REVISION]) == 1
    assert not with_budget(scene, None).run().objects[kinds.PDB]
    assert scene.uids() == before
    assert "updateProgress" not in status_of(scene.owner)


@table(
    "edit",
    {
        "another rule": {"minAvailable": None, "maxUnavailable": "50%"},
        "another selector": {"selector": {"matchLabels": {"a": "b"}, "matchExpressions": None}},
        "another policy": {"unhealthyPodEvictionPolicy": "IfHealthyBudget"},
    },
)
def test_an_edit_of_the_object_is_undone(edit):
    scene = settled(SET)
    before = scene.objects[kinds.PDB]["s"]["spec"]

    scene.patch(kinds.PDB, "s", {"spec": edit})

    assert scene.run().objects[kinds.PDB]["s"]["spec"] == before


def test_an_orphan_is_adopted_or_if_the_field_has_gone_deleted():
    scene = settled(SET)
    uid = scene.objects[kinds.PDB]["s"]["metadata"]["uid"]

    scene.apply_again()
    adopted = scene.run().objects[kinds.PDB]["s"]
    assert owns(scene.owner, adopted)
    assert adopted["metadata"]["uid"] == uid

    scene.apply_again(grouped(replicas=3))
    assert not scene.run().objects[kinds.PDB]


@table("value, errors", {"a budget": (ONE, ["ApiMissing"]), "none": (None, [])})
def test_only_a_set_that_has_a_budget_minds_that_the_kind_cannot_be_listed(value, errors):
    scene = settled(grouped())
    served = {**scene.world.cluster.served, kinds.PDB: ()}
    scene.world = replace(scene.world, cluster=replace(scene.world.cluster, served=served))

    status = status_of(with_budget(scene, value).run().owner)

    assert [error["code"] for error in status.get("lastErrors", ())] == errors
    assert condition(scene.owner, "Ready")["status"] == str(not errors)
    assert not scene.objects[kinds.PDB]


def test_a_set_with_no_budget_counts_nothing():
    scene = settled(grouped(backend="kai"), no_room="a-1").run()

    plan, summary = first_replica(scene)

    assert (summary.budget, plan.wake_at) == (None, None)
    assert not scene.objects[kinds.PDB]


def test_render_shows_it_as_it_is_at_rest():
    objects = preview(SET, REGISTRY, Cluster.assumed()).objects

    (rendered,) = filter(kinds.PDB.describes, objects)

    assert rendered["spec"] == settled(SET).objects[kinds.PDB]["s"]["spec"]
    assert rendered["metadata"]["labels"][labels.PART_OF] == "s"
