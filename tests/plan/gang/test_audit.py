from dataclasses import replace

import pytest

from grove_backends.backends.schedulers import default, kueue
from grove_backends.objects import kinds
from grove_backends.objects.clock import stamp
from grove_backends.plan.gang.status import broken_promises
from grove_backends.testing.cluster import condition
from tests.support.gangs import BUILT_IN
from tests.support.replicas import BASE, SCALED, WORLD, Scene, grouped, settled, table
from tests.support.sets import clique, group, pcs
from tests.support.topology import binding

RACK = next(level["key"] for level in binding()["spec"]["levels"] if level["domain"] == "rack")
GRACE = 31
QUOTA = "quota.scheduling.koordinator.sh/name"


def broken(scene, gang=BASE):
    found = condition(scene.run().objects[kinds.GANG][gang], "FullyEnforced")
    promises = broken_promises(found["message"])
    assert bool(promises) == (found["reason"] == "PromiseBroken")
    return " ".join(sorted(promises))


def changed(scene, change, pod="a-0"):
    scene.patch(kinds.POD, f"s-0-{pod}", change)
    return scene


def approve(scene):
    """As Kueue and kube-scheduler do when they take a gang."""
    said = {
        "admission": {"clusterQueue": "q"},
        "conditions": [{"type": "PodGroupInitiallyScheduled"}],
    }
    for kind in (kueue.WORKLOAD, default.POD_GROUP):
        for name in scene.objects[kind]:
            scene.patch(kind, name, {"status": said})
    return scene


@pytest.mark.parametrize("backend", BUILT_IN)
def test_a_scheduler_that_keeps_its_word_raises_no_alarm(backend):
    manifest = grouped(backend=backend, priorityClassName="high", schedulingPolicy={"queue": "q"})
    scene = approve(settled(manifest)).after(9999)
    assert broken(scene) == broken(scene, SCALED) == ""


def larger(cpu):
    return {
        "spec": {"containers": [{"name": "main", "image": "x", "resources": {"requests": cpu}}]}
    }


@table(
    "backend, change, expected",
    {
        "another-scheduler": ("kai", {"spec": {"schedulerName": "yunikorn"}}, "schedulerName"),
        "another-class": ("kai", {"spec": {"priorityClassName": "low"}}, "priorityClassName"),
        "another-queue": ("koordinator", {"metadata": {"labels": {QUOTA: "theirs"}}}, "queue"),
        "no-queue": ("koordinator", {"metadata": {"labels": {QUOTA: None}}}, "queue"),
        "another-backend-s-queue": ("kai", {"metadata": {"labels": {QUOTA: "theirs"}}}, ""),
        "larger-than-its-placeholder": ("yunikorn", larger({"cpu": "11m"}), "allOrNothing"),
        "the-same-in-other-words": ("yunikorn", larger({"cpu": "0.01"}), ""),
        "larger-where-nothing-is-reserved": ("kai", larger({"cpu": "1"}), ""),
    },
)
def test_pods_are_compared_with_what_was_asked(backend, change, expected):
    manifest = grouped(backend=backend, priorityClassName="high", schedulingPolicy={"queue": "q"})
    scene = settled(manifest)
    before = scene.uids()

    assert broken(changed(scene, change)) == expected
    assert scene.after(9999).run().uids() == before


def test_a_pod_of_an_earlier_template_or_policy_is_not_held_to_the_newest():
    scene = settled(
        grouped(
            backend="koordinator",
            strategy={"type": "OnDelete"},
            priorityClassName="low",
            schedulingPolicy={"queue": "old"},
        )
    )
    for edit in ({"schedulingPolicy": {"queue": "new"}}, {"priorityClassName": "high"}):
        scene.patch(kinds.SET, "s", {"spec": {"template": edit}})
        assert broken(scene) == ""


@table(
    "gate, waited, expected",
    {
        "another-backend-s": ("kueue.x-k8s.io/admission", GRACE, "schedulingGates"),
        "for-a-moment": ("kueue.x-k8s.io/admission", GRACE - 1, ""),
        "someone-else-s": ("example.com/budget", GRACE, ""),
    },
)
def test_a_pod_is_not_held_by_another_scheduler(gate, waited, expected):
    scene = settled(pcs(clique("a", 2), backend="volcano"), no_room="a")
    changed(scene, {"spec": {"schedulingGates": [{"name": gate}]}})
    assert broken(scene.after(waited)) == expected


@table(
    "backend, no_room, waited, expected",
    {
        "it-stays-so": ("volcano", "x-0-c-1", GRACE, "allOrNothing"),
        "in-the-middle-of-binding": ("volcano", "x-0-c-1", GRACE - 1, ""),
        "only-a-spare-waits": ("volcano", "a-1", GRACE, ""),
        "nothing-is-bound": ("volcano", ("a", "x"), GRACE, ""),
        "it-was-never-promised": ("kueue", "x-0-c-1", GRACE, ""),
    },
)
def test_a_gang_does_not_stay_bound_in_part(backend, no_room, waited, expected):
    scene = approve(settled(grouped(backend=backend), no_room))
    assert broken(scene.after(waited)) == expected


def test_the_grace_runs_from_the_last_pod_that_was_bound():
    scene = settled(grouped(backend="volcano"), "x-0-c-1").after(20)
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(scene.now)}
    changed(scene, {"status": {"conditions": [bound]}})

    assert broken(scene.after(GRACE - 1)) == ""
    assert broken(scene.after(1)) == "allOrNothing"


@pytest.mark.parametrize("on_record", [True, False])
def test_a_replacement_that_waits_is_no_breach(on_record):
    scene = settled(grouped(backend="volcano")).after(5).with_pods("x-0-c-1=gone")
    if not on_record:
        scene.patch(kinds.GANG, BASE, {"status": {"wholeEpoch": None}})
    scene.no_room = "x-0-c-1"
    assert broken(scene.run().after(GRACE)) == ""


@table("backend, expected", {"kueue": ("kueue", "queue"), "1.37": ("default", "allOrNothing")})
def test_pods_do_not_run_under_objects_that_their_scheduler_has_not_taken(backend, expected):
    scene = settled(pcs(clique("a", 2), backend=backend))
    assert broken(scene.after(GRACE - 1)) == ""
    assert broken(scene.after(1)) == expected
    assert broken(approve(scene)) == ""


def test_pods_that_kueue_holds_are_no_breach():
    scene = settled(pcs(clique("a"), backend="kueue"), no_room="a")
    assert broken(scene.fork().after(GRACE)) == "queue"
    changed(scene, {"spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}})
    assert broken(scene.after(GRACE)) == ""


def test_an_object_that_was_made_again_says_nothing_of_older_pods():
    scene = approve(settled(pcs(clique("a", 2), backend="default"))).after(5)
    scene.objects[default.POD_GROUP].clear()
    assert broken(scene.run().after(GRACE)) == ""


def test_a_constraint_that_the_api_server_dropped_is_named():
    backend, ours = default.Default(), {"spec": {"schedulingConstraints": {}}}
    stored = {"apiVersion": "x/v1alpha2", "kind": "PodGroup", "metadata": {"name": "g"}, "spec": {}}
    assert [*backend.audit_objects([ours], [stored])] == ["topology.gang.required"]
    assert not backend.audit_objects([ours], [stored | ours])


NODES = {"node": {RACK: "r1"}, "next-door": {RACK: "r2"}, "bare": {"os": "linux"}}


@table(
    "level, pod, node, gang, expected",
    {
        "a-clique": ("role", "a-1", "next-door", BASE, "topology.role.required"),
        "another-clique": ("role", "x-0-b-0", "next-door", BASE, ""),
        "a-group": ("group", "x-0-b-0", "next-door", BASE, "topology.group.required"),
        "the-set": ("gang", "a-1", "next-door", BASE, "topology.gang.required"),
        "a-whole-scaled-gang": (
            "gang",
            "x-1-b-0 x-1-c-0",
            "next-door",
            SCALED,
            "topology.gang.required",
        ),
        "a-node-in-no-domain": ("role", "a-1", "bare", BASE, "topology.role.required"),
        "a-node-that-has-gone": ("role", "a-1", "deleted", BASE, ""),
    },
)
def test_required_domains_hold(level, pod, node, gang, expected):
    at = {level: {"topologyConstraint": {"pack": {"required": "rack"}}}}
    cliques = clique("a", 2, **at.get("role", {})), clique("b"), clique("c")
    groups = [group("x", "bc", 2, **at.get("group", {}))]
    manifest = pcs(*cliques, groups=groups, backend="kai", **at.get("gang", {}))
    scene = Scene(manifest, replace(WORLD, node_labels=lambda name: NODES.get(name, {})))
    scene.bindings = {"dc": binding("dc")}
    assert broken(scene, gang) == "" and len(scene.pods) == 6

    for name in pod.split():
        changed(scene, {"spec": {"nodeName": node}}, name)

    assert broken(scene, gang) == expected


def test_each_broken_promise_is_announced_once_and_so_is_its_end():
    scene = settled(grouped(backend="kai", priorityClassName="high"))
    for change in ({"schedulerName": "yunikorn"}, {"priorityClassName": "low"}):
        changed(scene, {"spec": change}).run().scaled("a", len(scene.events) + 3).run()
    evidence = condition(scene.owner, "FullyEnforced")["message"]
    scene.with_pods("a-0=gone").run()

    assert "gang s-0: " in evidence and "pod s-0-a-0 has yunikorn, not kai-scheduler" in evidence
    assert [event.reason for event in scene.events] == [*["PromiseBroken"] * 2, "FullyEnforced"]
