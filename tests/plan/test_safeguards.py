"""Sequences in which a plausible plan would delete a serving pod, or wait for ever."""

from dataclasses import replace

import pytest

from grove_backends.api import labels
from grove_backends.objects import kinds
from grove_backends.objects.clock import stamp
from grove_backends.objects.meta import labels_of
from grove_backends.plan.gang.pod import parse_pod
from grove_backends.plan.world import World
from grove_backends.testing.cluster import condition
from tests.support.model import REGISTRY, Model, image, is_serving, world
from tests.support.sets import clique, group, pcs, with_clique, with_image

FRACTION = {"gpu-fraction": "0.5"}
NVLINK = {labels.MNNVL_GROUP: "g"}


def running(manifest, in_world=None):
    model = Model(manifest, in_world or world())
    model.settle()
    assert serving(model).keys() == model.pods.keys() != set()
    return model


def serving(model):
    return {name: pod["metadata"]["uid"] for name, pod in model.pods.items() if is_serving(pod)}


def edit(model, manifest):
    model.put(kinds.SET, manifest)
    model.settle(wait=400)


def relabel(model, backend):
    model.patch(kinds.SET, "s", {"metadata": {"labels": {labels.BACKEND: backend}}})
    model.settle()


def leave_no_room_for(model, prefix):
    advance = model.advance_pod

    def advance_others(name):
        if model.pods[name]["spec"].get("nodeName") or not name.startswith(prefix):
            advance(name)

    model.advance_pod = advance_others


@pytest.mark.parametrize(
    ("policy", "disrupted", "phase"),
    [("Always", False, "Failed"), ("OnFailure", True, "Failed"), ("Never", False, "Succeeded")],
)
def test_only_a_pod_that_ended_by_itself_has_succeeded(policy, disrupted, phase):
    pod = running(pcs(clique("a", pod={"restartPolicy": policy}))).pods["s-0-a-0"]
    conditions = [{"type": "DisruptionTarget", "status": str(disrupted)}]
    status = {"phase": "Succeeded", "conditions": conditions}

    assert parse_pod({**pod, "status": status}).phase == phase


def test_a_member_back_from_zero_cannot_end_its_replica_before_it_is_scheduled():
    cliques = clique("a"), clique("b"), clique("c", 2)
    model = running(pcs(*cliques, groups=[group("x", "bc")], terminationDelay="20s"))
    model.patch(kinds.CLIQUE, "s-0-x-0-c", {"spec": {"replicas": 0}})
    model.settle()
    before = serving(model)
    leave_no_room_for(model, "s-0-x-0-c")

    model.patch(kinds.CLIQUE, "s-0-x-0-c", {"spec": {"replicas": 2}})
    model.settle(wait=400)

    assert len(model.pods) == 4
    assert serving(model) == before


def test_a_switch_that_one_gang_is_refused_moves_no_other():
    cliques = clique("a", annotations=FRACTION), clique("b")
    model = running(pcs(*cliques, groups=[group("x", "b", 3)], backend="kai"))
    before = serving(model)

    relabel(model, "volcano")

    assert model.owner["status"]["switch"]["state"] == "Blocked"
    assert "cannot move" in model.owner["status"]["waiting"]["message"]
    assert serving(model) == before


def test_an_edit_that_one_gang_is_refused_updates_no_other():
    model = running(pcs(clique("a"), clique("b"), groups=[group("x", "b", 3)], backend="volcano"))
    before = serving(model)

    edit(model, with_clique(with_image(model.owner, "app:2"), "a", annotations=FRACTION))

    assert condition(model.owner, "Translated")["status"] == "False"
    assert serving(model) == before


@pytest.mark.parametrize("groups", [[], [group("y", "a")]], ids=["standalone", "member"])
def test_a_pod_is_kept_while_its_successor_would_wait_for_a_parent(groups):
    cliques = clique("b"), clique("a", starts_after=["b"])
    groups = [group("x", "b", 3), *groups]
    model = running(pcs(*cliques, groups=groups, cliqueStartupType="CliqueStartupTypeExplicit"))
    model.set_pod_state("s-0-x-0-b-0", "Running", ready=False)
    before = serving(model)

    edit(model, with_image(model.owner, "app:2", "a"))
    assert serving(model) == before

    model.set_pod_state("s-0-x-0-b-0", "Running", ready=True)
    model.settle()
    assert sorted(map(image, model.pods.values())) == ["app:1"] * 3 + ["app:2"]


@pytest.mark.parametrize("refused", [False, True])
def test_a_stale_revision_deletes_no_replica(refused):
    model = running(pcs(clique("a")))
    stale = dict(model.objects[kinds.REVISION])
    model.patch(kinds.SET, "s", {"spec": {"replicas": 3}})
    model.settle()
    if refused:
        edit(model, with_clique(model.owner, "a", spec={"replcas": 1}))
    before = serving(model)
    model.restart_operator()
    model.cache[kinds.REVISION] = stale

    model.plan(None)
    for index in (1, 2):
        model.carry_out(model.plan(index))
    model.collect_garbage()

    assert serving(model) == before


def test_an_earlier_revision_does_not_replace_a_deleted_newest_one():
    model = running(pcs(clique("a"), groups=[group("x", "a", 3)]))
    leave_no_room_for(model, "s-0-x-1-")
    edit(model, with_image(model.owner, "app:2"))
    edit(model, with_clique(model.owner, "a", spec={"replcas": 1}))
    before = serving(model)
    assert sorted(image(model.pods[name]) for name in before) == ["app:1", "app:2"]
    _, newest = sorted(model.objects[kinds.REVISION].values(), key=lambda r: r["revision"])

    model.delete(kinds.REVISION, newest["metadata"]["name"])
    model.settle(wait=400)

    assert serving(model) == before
    assert model.objects[kinds.REVISION][newest["metadata"]["name"]]["data"] == newest["data"]


@pytest.mark.parametrize("backend", REGISTRY.names)
def test_pods_that_the_cache_has_yet_to_see_are_not_given_up(backend):
    model = running(pcs(clique("a", 2), backend=backend))
    before = serving(model)
    model.cache[kinds.POD] = {}

    model.carry_out(model.plan(0))
    model.settle()

    assert serving(model) == before


@pytest.mark.parametrize("size", [2, 40])
def test_a_successor_keeps_its_group_though_the_cache_still_holds_its_predecessor(size):
    manifest = pcs(clique("a", size), clique("b"), groups=[group("x", "b")], backend="kueue")
    model = running(manifest)
    # This closes the first cohort, so that each successor of `a` gets a new one.
    edit(model, with_image(model.owner, "app:2", "b"))
    stale = dict(model.pods)
    model.put(kinds.SET, with_image(model.owner, "app:2"))
    while sum(image(pod) == "app:2" and is_serving(pod) for pod in model.pods.values()) < 2:
        assert model.round()
    cohorts = model.objects[kinds.GANG]["s-0"]["spec"]["epoch"]["cohorts"]

    # As for a second operator, whose watch of pods lags.
    model.catch_up()
    model.cache[kinds.POD] = stale
    model.carry_out(model.plan(0))

    assert model.objects[kinds.GANG]["s-0"]["spec"]["epoch"]["cohorts"] == cohorts


@pytest.mark.parametrize("created", [True, False], ids=["with-its-pods", "before-its-pods"])
def test_a_scaled_gang_keeps_its_objects_though_the_cache_lacks_the_base_gangs_pods(created):
    model = Model(pcs(clique("a"), groups=[group("x", "a", 2)], backend="volcano"), world())
    (kind,) = REGISTRY.get("volcano").writes
    while len(model.objects[kind]) < 2 or (created and len(model.pods) < 2):
        model.catch_up()
        for key in (None, 0):
            model.carry_out([write for write in model.plan(key) if write.verb != "status"])
        if "s-0-x-0-a-0" in model.pods:
            model.advance_pod("s-0-x-0-a-0")
    model.cache[kinds.POD] = {}

    model.carry_out(model.plan(0))

    assert len(model.objects[kind]) == 2


def test_a_template_that_needs_a_missing_api_costs_no_pod():
    cluster = world().cluster
    cluster = replace(cluster, served={**cluster.served, kinds.COMPUTE_DOMAIN: ()})
    model = running(pcs(clique("a", 2, annotations=NVLINK)), World(REGISTRY, cluster))
    before = serving(model)

    edit(model, with_clique(model.owner, "a", spec=clique("a", 2, gpus=1)["spec"]))

    assert model.owner["status"]["waiting"]["reason"] == "ApiMissing"
    assert serving(model) == before


def test_a_compute_domain_outlives_the_pods_that_use_it():
    model = running(pcs(clique("a", gpus=1, annotations=NVLINK), strategy={"type": "OnDelete"}))

    edit(model, with_clique(model.owner, "a", spec=clique("a")["spec"]))
    assert list(model.objects[kinds.COMPUTE_DOMAIN]) == ["s-0-g"]

    model.delete(kinds.POD, "s-0-a-0")
    model.settle()
    assert not model.objects[kinds.COMPUTE_DOMAIN]


def test_a_gang_that_is_down_long_after_its_move_blocks_no_rollout():
    model = running(pcs(clique("a"), clique("b"), groups=[group("x", "b", 2)], backend="kai"))
    relabel(model, "volcano")
    leave_no_room_for(model, "s-0-x-1-")
    model.delete(kinds.POD, "s-0-x-1-b-0")
    model.settle()

    edit(model, with_image(model.owner, "app:2", "a"))

    assert model.owner["status"]["switch"]["state"] == "Done"
    assert image(model.pods["s-0-a-0"]) == "app:2"


def test_pods_are_replaced_while_a_finalizer_holds_their_deleted_group():
    model = running(pcs(clique("a", 3, 1)))
    before = serving(model)
    (kind,) = (k for k in REGISTRY.writes if k.kind == "PodGroup" and model.objects[k])
    (name,) = model.objects[kind]

    model.patch(kind, name, {"metadata": {"deletionTimestamp": stamp(model.now)}})
    model.set_pod_state("s-0-a-1", "Failed", ready=False)
    model.settle(wait=400)

    assert len(serving(model)) == 3
    assert serving(model)["s-0-a-0"] == before["s-0-a-0"]
    assert labels_of(model.pods["s-0-a-1"])[labels.COHORT] == "1"


def test_a_queue_that_running_pods_cannot_follow_is_reported():
    model = running(pcs(clique("a"), backend="koordinator", schedulingPolicy={"queue": "old"}))

    model.patch(kinds.SET, "s", {"spec": {"template": {"schedulingPolicy": {"queue": "new"}}}})
    model.settle()
    assert "earlier queue" in condition(model.owner, "FullyEnforced")["message"]

    model.delete(kinds.POD, "s-0-a-0")
    model.settle()
    assert condition(model.owner, "FullyEnforced")["status"] == "True"


def test_a_group_is_not_scaled_past_what_one_pass_can_plan():
    model = running(pcs(clique("b"), groups=[group("x", "b")]))
    before = serving(model)

    model.patch(kinds.GROUP, "s-0-x", {"spec": {"replicas": 16_000}})
    model.settle()

    assert "4,000 PodCliques" in condition(model.owner, "Accepted")["message"]
    assert serving(model) == before


@pytest.mark.parametrize("strategy", ["OnDelete", "RollingRecreate"])
@pytest.mark.parametrize("crashes", [0, 3])
def test_an_edit_that_overtakes_the_first_status_is_reported_as_an_update(strategy, crashes):
    manifest = pcs(clique("a"), strategy={"type": strategy})
    model = Model(manifest, world())
    while not model.pods:
        for key in (None, 0):
            model.carry_out([write for write in model.plan(key) if write.verb != "status"])

    model.put(kinds.SET, with_image(model.owner, "app:2", "a"))
    for _ in range(crashes):
        model.carry_out(model.plan(None))
        model.restart_operator()
    model.settle()

    assert "updateEndedAt" in model.owner["status"]["updateProgress"]


def test_finished_pods_do_not_pass_for_a_moved_gang_that_serves():
    model = running(pcs(clique("a", 3, 1), replicas=3, backend="kai"))
    for index in range(3):
        model.finish(f"s-{index}-a-0")
    model.settle()
    leave_no_room_for(model, "s-")

    relabel(model, "volcano")

    assert sorted(serving(model)) == ["s-1-a-1", "s-1-a-2", "s-2-a-1", "s-2-a-2"]
    assert model.owner["status"]["switch"]["state"] == "Moving"


@pytest.mark.parametrize("pinned", [True, False], ids=["its-node-is-known", "its-node-is-gone"])
def test_a_finished_base_gang_keeps_no_scaled_gang_waiting_for_a_domain(pinned):
    racks = {"node": {"example.com/rack": "r1"}}
    cluster = replace(world().cluster, served={kind: kind.versions for kind in REGISTRY.writes})
    constraint = {"topologyName": "t", "pack": {"required": "rack"}}
    manifest = pcs(clique("a"), groups=[group("x", "a")], topologyConstraint=constraint)
    online = World(
        REGISTRY, replace(cluster, offline=False), node_labels=lambda n: racks.get(n, {})
    )
    model = Model(manifest, online)
    model.bindings = {"t": {"spec": {"levels": [{"domain": "rack", "key": "example.com/rack"}]}}}
    model.settle()
    model.finish("s-0-x-0-a-0")
    if not pinned:
        racks.clear()

    model.patch(kinds.GROUP, "s-0-x", {"spec": {"replicas": 2}})
    model.settle()

    assert parse_pod(model.pods["s-0-x-1-a-0"]).pinned_to == "example.com/rack=r1" * pinned


@pytest.mark.parametrize(
    ("kind", "name"), [(kinds.CLIQUE, "s-0-a"), (kinds.GROUP, "s-0-x"), (kinds.GANG, "s-0")]
)
def test_a_child_that_is_labelled_for_another_replica_is_not_deleted(kind, name):
    model = running(pcs(clique("a"), clique("b"), groups=[group("x", "b")]))

    model.patch(kind, name, {"metadata": {"labels": {labels.REPLICA_INDEX: "7"}}})
    model.catch_up()

    assert model.plan(7) == []


def drop_writes(model, dropped, times):
    allows, left = model.allows, iter(range(times))
    model.allows = lambda write: allows(write) and not (dropped(write) and next(left, -1) >= 0)


@pytest.mark.parametrize(
    "dropped",
    [
        pytest.param(lambda w: (w.verb, w.kind) == ("delete", kinds.POD), id="deletes"),
        pytest.param(lambda w: (w.verb, w.kind) == ("status", kinds.CLIQUE), id="statuses"),
    ],
)
@pytest.mark.parametrize(
    ("groups", "edited", "finished"),
    [
        ([], "a", "s-0-a-0"),
        ([group("x", "ab")], "a", "s-0-x-0-a-0"),
        ([group("x", "ab")], "b", "s-0-x-0-a-0"),
    ],
    ids=["standalone", "member", "another-member"],
)
def test_a_finished_pod_gets_a_new_template_despite_failed_writes(
    groups, edited, finished, dropped
):
    model = running(pcs(clique("a", 2), clique("b"), groups=groups))
    model.finish(finished)
    model.settle()
    drop_writes(model, dropped, 6)

    model.put(kinds.SET, with_image(model.owner, "app:2", edited))
    for _ in range(12):
        model.round()
    model.settle()

    assert serving(model).keys() == model.pods.keys()
    assert {n for n, pod in model.pods.items() if image(pod) == "app:2"} == {
        name for name in model.pods if f"-{edited}-" in name
    }
    assert model.objects[kinds.GANG]["s-0"]["spec"]["epoch"]["number"] == len(groups)


def test_a_podgang_that_is_lost_just_after_a_restart_leaves_no_old_pod():
    model = running(pcs(clique("a"), clique("b", 2), groups=[group("x", "ab")]))
    model.put(kinds.SET, with_image(model.owner, "app:2"))
    while not any(event.reason == "Updating" for event in model.events):
        model.round()
    model.carry_out([write for write in model.plan(0) if write.verb != "delete"])
    model.carry_out([write for write in model.plan(0) if write.verb == "status"])

    model.delete(kinds.GANG, "s-0")
    model.settle()

    assert [image(pod) for pod in model.pods.values()] == ["app:2"] * 3


def test_a_single_use_group_is_renewed_although_a_finished_pod_is_on_record():
    model = running(pcs(clique("a", 2, 1), backend="yunikorn"))
    model.finish("s-0-a-0")
    model.settle()

    model.delete(kinds.NODE, "node")
    model.pods.clear()
    model.settle()

    assert list(serving(model)) == ["s-0-a-1"]
    assert model.objects[kinds.GANG]["s-0"]["spec"]["epoch"]["number"] == 1


def test_a_gang_is_not_terminated_while_other_pods_hold_the_names_it_needs():
    model = running(pcs(clique("a"), clique("b"), terminationDelay="20s"))
    before = serving(model)

    theirs = {"kind": "Node", "name": "node", "controller": True}
    theirs["uid"] = model.objects[kinds.NODE]["node"]["metadata"]["uid"]
    model.patch(kinds.POD, "s-0-a-0", {"metadata": {"ownerReferences": [theirs]}})
    model.settle(wait=400)

    assert serving(model) == before
    assert model.owner["status"]["waiting"]["reason"] == "NameConflict"
