"""Surge, case by case. A story is the pods that were created (+) and deleted (-), in order."""

from collections import Counter
from dataclasses import replace

import pytest

from grove_backends.api import labels
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.schedulers import kai
from grove_backends.objects import kinds
from grove_backends.objects.meta import labels_of, status_of
from grove_backends.testing.cluster import condition
from tests.support.crowded import Crowded
from tests.support.manifests import claim_template
from tests.support.model import CRASHING, UNPLACEABLE, image
from tests.support.replicas import WORLD, table
from tests.support.sets import clique, group, pcs, with_clique, with_image
from tests.support.surges import with_strategy

SURGE = {"maxSurge": 1, "maxUnavailable": 0}
LEVELS = ("clique", "group", "set")
levels = pytest.mark.parametrize("level", LEVELS)


def surging(level, replicas=1, pace=SURGE, *, backend=None, **strategy):
    """`replicas` of one pod with one GPU, at that level."""
    if level == "clique":
        role = clique("a", replicas, 1, gpus=1, rollingUpdate=pace)
        return pcs(role, strategy=strategy, backend=backend)
    if level == "group":
        groups = [group("x", "a", replicas, rollingUpdate=pace)]
        return pcs(clique("a", gpus=1), groups=groups, strategy=strategy, backend=backend)
    return pcs(clique("a", gpus=1), replicas=replicas, strategy=pace | strategy, backend=backend)


def pod(level, index):
    return {"clique": "s-0-a-{}", "group": "s-0-x-{}-a-0", "set": "s-{}-a-0"}[level].format(index)


def scalable(level):
    places = {"clique": (kinds.CLIQUE, "s-0-a"), "group": (kinds.GROUP, "s-0-x")}
    return places.get(level, (kinds.SET, "s"))


def scale(scene, level, replicas):
    scene.patch(*scalable(level), {"spec": {"replicas": replicas}})
    return scene


def story(scene, level):
    """With each pod named by its index."""
    indices = {pod(level, index): str(index) for index in range(9)}
    return " ".join(step[0] + indices[step[1:]] for step in scene.story)


def images(scene):
    return [image(scene.pods[name]) for name in sorted(scene.ready())]


def has_ended(scene):
    return "updateEndedAt" in status_of(scene.owner)["updateProgress"]


def until_replaced(scene, level):
    """The extra serves, and the successor of pod 0 stays unplaced."""
    before = scene.pods[pod(level, 0)]["metadata"]["uid"]
    scene.with_image("app:2")
    scene.run_until(
        lambda s: pod(level, 0) not in s.pods or s.pods[pod(level, 0)]["metadata"]["uid"] != before
    )
    scene.stalled = (pod(level, 0),)
    return scene.run()


@levels
@table(
    "replicas, pace, expected",
    {
        "one": (1, SURGE, "+1 -0 +0 -1"),
        "three": (3, SURGE, "+3 -0 +0 -1 +1 -2 +2 -3"),
        "no-more-extras-than-replicas": (1, SURGE | {"maxSurge": 5}, "+1 -0 +0 -1"),
    },
)
def test_the_extra_comes_first_and_goes_last(level, replicas, pace, expected):
    scene = Crowded(surging(level, replicas, pace)).with_image("app:2").run()

    assert story(scene, level) == expected
    assert (scene.fewest("s"), images(scene)) == (replicas, ["app:2"] * replicas)
    assert has_ended(scene)


@levels
def test_a_percentage_is_rounded_up(level):
    scene = Crowded(surging(level, 3, SURGE | {"maxSurge": "34%"})).with_image("app:2").run()

    assert story(scene, level).startswith("+3 +4 -")
    assert (scene.fewest("s"), images(scene)) == (3, ["app:2"] * 3)


@levels
def test_the_extra_stays_and_the_update_is_open_until_the_last_original_is_ready(level):
    scene = until_replaced(Crowded(surging(level)), level).after(3600).run()

    assert (scene.ready(), has_ended(scene)) == ({pod(level, 1)}, False)
    assert condition(scene.owner, "Available")["status"] == "True"


@levels
def test_the_update_ends_after_the_extra_has_gone(level):
    scene = until_replaced(Crowded(surging(level)), level)
    scene.stalled = (pod(level, 1),)

    assert not has_ended(scene.run())
    scene.stalled = ()
    assert has_ended(scene.run())


@levels
def test_an_extra_that_is_stuck_terminating_does_not_keep_the_update_open(level):
    scene = until_replaced(Crowded(surging(level)), level)
    scene.stalled = (pod(level, 1),)

    assert has_ended(scene.run().after(31).run())


@levels
def test_an_autoscaler_reads_a_count_without_extras(level):
    scene = until_replaced(Crowded(surging(level, 2)), level)
    kind, name = scalable(level)

    stored = scene.objects[kind][name]
    assert (len(scene.pods), stored["spec"]["replicas"], stored["status"]["replicas"]) == (3, 2, 2)


@levels
def test_with_no_room_for_the_extra_it_waits_and_says_so(level):
    scene = Crowded(surging(level, 2), gpus=2).with_image("app:2").run().after(3600).run()

    assert story(scene, level) == "+2"
    waiting = status_of(scene.owner)["updateProgress"]["waitingFor"]
    assert "extra" in waiting
    assert "no room" in waiting


@levels
def test_a_quota_with_no_room_for_the_extra_costs_no_pod(level):
    scene = Crowded(surging(level, 2))
    scene.pod_quota = 2

    assert story(scene.with_image("app:2").run(), level) == ""
    assert "ResourceQuota" in status_of(scene.owner)["updateProgress"]["waitingFor"]


@levels
def test_a_scale_out_makes_the_extra_ordinary(level):
    scene = until_replaced(Crowded(surging(level)), level).mark()

    scale(scene, level, 2).stalled = ()

    assert (story(scene.run(), level), images(scene)) == ("", ["app:2"] * 2)


@levels
def test_a_scale_in_keeps_what_serves(level):
    scene = until_replaced(Crowded(surging(level, 3)), level).mark()

    scale(scene, level, 1).run().stalled = ()

    assert (scene.run().fewest("s"), images(scene)) == (1, ["app:2"])


@pytest.mark.parametrize("level", ["clique", "group"])
def test_on_a_full_cluster_old_units_go_within_the_budget_although_a_new_one_is_pending(level):
    scene = Crowded(surging(level, 2, {"maxSurge": 1, "maxUnavailable": 1}), gpus=2)

    scale(scene, level, 3).with_image("app:2").settle(wait=31)

    assert (scene.fewest("s"), images(scene), len(scene.pods)) == (1, ["app:2"] * 2, 3)
    assert has_ended(scene)


@levels
def test_an_extra_gives_up_the_room_that_a_successor_needs_if_the_budget_allows(level):
    scene = Crowded(surging(level, 2, {"maxSurge": 1, "maxUnavailable": 1}), gpus=2)

    scene.with_image("app:2").settle(wait=31)

    assert (scene.fewest("s"), scene.ready()) == (1, {pod(level, 0), pod(level, 1)})
    assert has_ended(scene)


@levels
def test_allowing_downtime_withdraws_the_extra_that_found_no_room(level):
    scene = Crowded(surging(level), gpus=1).with_image("app:2").run()

    scene.edit(with_image(surging(level, pace=SURGE | {"maxUnavailable": 1}), "app:2")).run()

    assert sorted(story(scene, level).split()) == ["+0", "+1", "-0", "-1"]
    assert not any(pod(level, 1) in serving for serving in scene.serving)
    assert has_ended(scene)


@pytest.mark.parametrize("level", ["group", "set"])
def test_an_extra_is_a_gang_with_objects_of_its_own_which_go_with_it(level):
    scene = Crowded(surging(level, backend="kueue"))
    before = set(scene.objects[kinds.GANG])
    until_replaced(scene, level)

    extra = scene.pods[pod(level, 1)]
    (workload,) = (o for kind in scene.world.registry.writes for o in scene.peers(extra, kind))
    assert workload["kind"] == "Workload"
    scene.stalled = ()
    assert set(scene.run().objects[kinds.GANG]) == before


@levels
def test_no_minimum_on_kai_counts_an_extra(level):
    scene, minimums = Crowded(surging(level, 2, backend="kai")), Counter()

    def note(write):
        for found in scene.objects[kai.POD_GROUP].values():
            gang = labels_of(found)[labels.PODGANG]
            minimums[gang] = max(minimums[gang], found["spec"]["minMember"])

    scene.before_write = note
    scene.with_image("app:2").run()

    assert set(minimums.values()) == {1}


@levels
def test_an_undo_takes_new_pods_and_serving_extras_within_the_budget(level):
    scene = until_replaced(Crowded(surging(level, 2)), level)
    scene.stalled = ()
    scene.run_until(lambda s: pod(level, 0) in s.ready()).mark()

    scene.with_image("app:1").run()

    assert (story(scene, level), scene.fewest("s")) == ("-0 +0 -2", 2)
    assert images(scene) == ["app:1"] * 2


@levels
@pytest.mark.parametrize("bad", [CRASHING, UNPLACEABLE])
def test_a_third_template_first_replaces_the_extra_that_serves_nothing(level, bad):
    scene = Crowded(surging(level)).with_image(bad).run()
    assert (story(scene, level), has_ended(scene)) == ("+1", False)

    scene.mark().with_image("app:3").run_until(lambda s: s.story)
    assert not has_ended(scene)

    assert story(scene.run(), level) == "-1 +1 -0 +0 -1"


@levels
def test_taking_back_a_bad_template_costs_only_the_extra(level):
    scene = Crowded(surging(level)).with_image(CRASHING).run().with_image("app:1").run()

    assert not {"-0", "+0"} & set(story(scene, level).split())
    assert (set(scene.pods), has_ended(scene)) == ({pod(level, 0)}, True)


@levels
def test_min_ready_seconds_holds_each_step_and_outlives_the_operator(level):
    scene = Crowded(surging(level, minReadySeconds=30)).after(31).run().with_image("app:2").run()
    seen = []
    for seconds in (30, 1, 30, 1):
        scene.after(seconds).restart_operator()
        seen.append(story(scene.run(), level))

    assert seen == ["+1", "+1 -0 +0", "+1 -0 +0", "+1 -0 +0 -1"]


@levels
def test_min_ready_seconds_needs_no_surge(level):
    manifest = surging(level, 2, {"maxUnavailable": 1}, minReadySeconds=30)
    scene = Crowded(manifest).after(31).run().with_image("app:2").run()

    assert story(scene, level) == "-0 +0"
    assert (story(scene.after(31).run(), level), has_ended(scene)) == ("-0 +0 -1 +1", False)
    assert has_ended(scene.after(31).run())


@levels
def test_units_that_the_edit_would_mend_are_replaced_without_waiting(level):
    scene = Crowded(with_image(surging(level, 2), CRASHING), gpus=2).with_image("app:2")

    scene.settle(wait=31)

    assert {pod(level, 0), pod(level, 1)} == scene.ready()


@levels
def test_an_operator_that_keeps_restarting_gives_each_unit_one_turn(level):
    scene = Crowded(surging(level, 3)).with_image("app:2")

    for count in range(90):
        if count % 3 == 0:
            scene.restart_operator()
        scene.round()

    assert (story(scene, level), scene.fewest("s")) == ("+3 -0 +0 -1 +1 -2 +2 -3", 3)


def test_an_extra_replica_copies_live_sizes_and_gets_no_autoscaler():
    role = clique("a", 1, autoscaling={"maxReplicas": 9})
    scene = Crowded(pcs(role, clique("b"), groups=[group("x", "b")], strategy=SURGE))
    scene.patch(kinds.GROUP, "s-0-x", {"spec": {"replicas": 2}})
    scene.scaled("a", 3).run().mark().stalled = ("s-1",)

    scene.with_image("app:2").run()

    copies = scene.objects[kinds.CLIQUE]["s-1-a"], scene.objects[kinds.GROUP]["s-1-x"]
    assert [copy["spec"]["replicas"] for copy in copies] == [3, 2]
    assert (list(scene.objects[kinds.HPA]), "s-1" in scene.objects[kinds.SERVICE]) == (
        ["s-0-a"],
        True,
    )
    scene.stalled = ()
    assert (scene.run().fewest("s"), len(scene.pods)) == (5, 5)


def test_a_covered_replica_restarts_only_what_has_changed_and_that_at_once():
    manifest = pcs(clique("a", 2, 1), clique("b", 2), clique("c"), strategy=SURGE)
    scene = Crowded(manifest).with_image("app:2", "a", "b").run()

    own = [step for step in scene.story if step[1:].startswith("s-0")]
    assert [step[0] for step in own] == [*"----++++"]
    assert "-s-0-c-0" not in own


def test_an_extra_that_fails_before_the_original_goes_is_no_cover():
    scene = Crowded(surging("set")).with_image("app:2")
    scene.run_until(lambda s: "currentlyUpdating" in status_of(s.owner).get("updateProgress", {}))

    scene.set_pod_state("s-1-a-0", "Running", ready=False)
    scene.catch_up()
    scene.carry_out(scene.plan(1))

    assert "s-0-a-0" in scene.run().ready()


@table(
    "level, sharing, claims",
    {
        "clique": ("clique", "cliques", "s-0-a-{}-gpu"),
        "group": ("group", "podCliqueScalingGroups", "s-0-x-{}-gpu"),
        "set": ("set", None, "s-{}-gpu"),
    },
)
def test_the_claims_of_an_extras_index_come_and_go_with_it(level, sharing, claims):
    manifest = surging(level)
    template = manifest["spec"]["template"]
    template["resourceClaimTemplates"] = [claim_template()]
    holder = template[sharing][0] if sharing else template
    holder["resourceSharing"] = [{"name": "gpu", "scope": "PerReplica"}]
    manifest = with_clique(manifest, "a", annotations={labels.MNNVL_GROUP: "nv"})
    scene = until_replaced(
        Crowded(manifest, world=replace(WORLD, cluster=Cluster.assumed(kinds.OPTIONAL))), level
    )

    assert sorted(scene.objects[kinds.CLAIM]) == [claims.format(0), claims.format(1)]
    assert len(scene.objects[kinds.COMPUTE_DOMAIN]) == 1 + (level == "set")
    scene.stalled = ()
    assert list(scene.run().objects[kinds.CLAIM]) == [claims.format(0)]
    assert list(scene.objects[kinds.COMPUTE_DOMAIN]) == ["s-0-nv"]


def backends(scene):
    return [labels_of(scene.pods[name])[labels.BACKEND] for name in sorted(scene.pods)]


def test_a_switch_starts_the_extra_on_the_target_and_moves_the_original_once_that_serves():
    scene = Crowded(surging("set", backend="kai"))
    scene.stalled = ("s-1",)

    assert backends(scene.with_backend("volcano").run()) == ["kai", "volcano"]
    assert status_of(scene.owner)["switch"]["state"] == "Moving"
    scene.stalled = ()
    assert (backends(scene.run()), story(scene, "set")) == (["volcano"], "+1 -0 +0 -1")
    assert (scene.fewest("s"), status_of(scene.owner)["switch"]["state"]) == (1, "Done")


def test_taking_the_label_back_ends_a_switch_that_the_target_never_places():
    scene = Crowded(surging("set", backend="kai"), gpus=1).with_backend("volcano").run()

    scene.with_backend("kai").run()

    assert (backends(scene), "-s-0-a-0" in scene.story) == (["kai"], False)
    assert condition(scene.owner, "Ready")["status"] == "True"


def test_an_extra_that_never_serves_runs_into_the_progress_deadline():
    role = clique("a", rollingUpdate={"progressDeadline": "60s"})
    scene = Crowded(pcs(role, strategy=SURGE)).with_image(CRASHING).run()

    assert condition(scene.after(59).run().owner, "Stalled")["status"] == "False"
    assert condition(scene.after(2).run().owner, "Stalled")["reason"] == "ProgressDeadlineExceeded"


@levels
def test_an_extra_goes_when_the_surge_is_taken_out_of_the_spec_but_not_while_it_is_needed(level):
    scene = until_replaced(Crowded(surging(level)), level)

    scene.edit(with_image(surging(level, pace={"maxUnavailable": 1}), "app:2")).run()
    assert scene.ready() == {pod(level, 1)}

    scene.stalled = ()
    assert set(scene.run().pods) == {pod(level, 0)}


@levels
def test_a_pause_lets_the_step_end_and_takes_no_other(level):
    scene = until_replaced(Crowded(surging(level, 2)), level).mark()

    scene.edit(with_strategy(scene.owner, paused=True)).run().stalled = ()

    assert (story(scene.run(), level), images(scene)) == ("-2", ["app:2", "app:1"])
    assert condition(scene.owner, "Ready")["reason"] == "Paused"
