"""What a set's status says, and when it says it of a new spec."""

from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from lupa.lua51 import LuaRuntime

from grove_backends.api import labels
from grove_backends.backends.cluster import Cluster
from grove_backends.objects import kinds
from grove_backends.objects.diff import merged
from grove_backends.plan.cliqueset.acceptance import References, decide
from grove_backends.plan.cliqueset.replica import plan_replica
from grove_backends.plan.gang.handwritten import plan_handwritten
from grove_backends.plan.gang.observed import Observed, Waiting
from grove_backends.plan.gang.waiting import foremost, foremost_errors
from grove_backends.testing.cluster import condition
from tests.support.model import CRASHING, UNPLACEABLE, Model, image, world
from tests.support.sets import clique, group, pcs, with_clique, with_image
from tests.support.topology import binding, within
from tests.support.true_status import KSTATUS, SET, TrueStatus, holds, is_current

HEALTH_CHECK = Path(__file__).parents[2] / "examples/argocd/health-check.yaml"
UNDONE = Waiting("WriteUndone", "it does not keep our spec.queue")
NO_ROOM = {"type": "PodScheduled", "status": "False", "message": "1 Insufficient cpu"}


def serving(**options):
    cliques = clique("a", 2, 1), clique("b"), clique("c")
    return pcs(*cliques, groups=[group("x", "bc")], **{"backend": "kai", **options})


def running(manifest=None):
    model = Model(manifest or serving(), world())
    model.settle()
    return model


def edit(model, **spec):
    model.patch(kinds.SET, "s", {"spec": spec})


def relabel(model, backend):
    model.patch(kinds.SET, "s", {"metadata": {"labels": {labels.BACKEND: backend}}})


def reconcile(model, key, skip=lambda write: False):
    """One pass."""
    model.catch_up()
    for _ in range(20):
        model.carry_out([write for write in model.plan(key) if not skip(write)])


def state(model):
    (true,) = (type_ for type_ in KSTATUS if holds(model.owner, type_))
    return true, condition(model.owner, true)["reason"]


def refuse(model, refusals):
    """Plans as if these writes had just failed, and writes the status that follows."""
    for _ in range(2):
        absent = {(kinds.POD, name): None for kind, name in refusals if kind == "Pod"}
        observed = replace(model.observed(0), refusals=refusals, fetched=absent)
        plan, summary = plan_replica(
            model.memory.running, model.owner, 0, observed, model.world, model.now
        )
        model.memory.note(0, summary)
        model.carry_out([write for write in plan.writes if write.verb == "status"])
    reconcile(model, None)


def argocd_health(obj):
    """Argo CD runs Lua 5.1, and gives a user's script no string library."""
    scripts = yaml.safe_load(HEALTH_CHECK.read_text())["data"]
    script = scripts["resource.customizations.health.grove.io_PodCliqueSet"]
    lua = LuaRuntime()
    lua.execute("getmetatable('').__index = nil; string, math, io, os = nil")
    lua.globals().obj = lua.table_from(obj, recursive=True)
    return dict(lua.execute(script))


def deferrable(write):
    return write.verb == "status" and not write.urgent


def test_a_scale_out_is_observed_once_every_replica_has_been_planned():
    model = running()
    edit(model, replicas=3)

    for key in (None, 1, None):
        reconcile(model, key)
    assert not is_current(model.owner)
    assert not holds(model.owner, "Available")
    assert state(model) == ("Reconciling", "Progressing")

    for key in (2, None):
        reconcile(model, key, deferrable if key else lambda _: False)
    assert is_current(model.owner)
    assert condition(model.owner, "Available")["message"].startswith("1 of 3")


def test_a_scale_in_is_observed_once_the_children_are_deleted():
    model = running(serving(replicas=2))
    edit(model, replicas=1)

    reconcile(model, None)
    assert not is_current(model.owner)

    reconcile(model, 1)
    assert model.memory.note(1, None), "nothing would queue the set"
    reconcile(model, None)
    assert is_current(model.owner)


@pytest.mark.parametrize(
    ("change", "kind", "child", "field", "value"),
    [
        (lambda m: with_image(m, "app:2", "a"), kinds.CLIQUE, "s-0-a", "updatedReplicas", 0),
        (lambda m: with_image(m, "app:2", "c"), kinds.GROUP, "s-0-x", "updatedReplicas", 0),
        (lambda m: with_image(m, "app:2", "c"), kinds.CLIQUE, "s-0-x-0-c", "updatedReplicas", 0),
        (
            lambda m: with_clique(m, "a", spec={"replicas": 1}),
            *(kinds.CLIQUE, "s-0-a", "replicas", 1),
        ),
    ],
    ids=["clique", "group", "member", "size"],
)
def test_an_edit_is_observed_once_the_children_show_it(change, kind, child, field, value):
    model = running()
    model.put(kinds.SET, change(model.owner))

    reconcile(model, None)
    reconcile(model, 0, lambda write: write.verb == "status")
    reconcile(model, None)
    assert not is_current(model.owner)

    reconcile(model, 0, deferrable)
    reconcile(model, None)
    assert is_current(model.owner)
    assert model.objects[kind][child]["status"][field] == value


def test_a_new_set_does_not_hurry_its_childrens_first_status():
    model = Model(serving(), world())
    reconcile(model, None, deferrable)
    reconcile(model, 0, deferrable)

    assert not any("status" in child for child in model.objects[kinds.CLIQUE].values())
    assert model.memory.summaries[0].reported


def test_a_refused_write_is_reported_and_not_waited_for():
    model = running()
    model.put(kinds.SET, with_image(model.owner, "app:2", "a"))
    reconcile(model, None)
    refusal = Waiting("WriteRefused", "a policy")

    refuse(model, {("PodClique", "s-0-a"): refusal, ("PodGang", "s-0"): refusal})

    assert is_current(model.owner)
    assert state(model) == ("Reconciling", "WriteRefused")


def test_a_spec_that_is_accepted_late_is_not_judged_by_the_old_figures():
    model = running()
    edit(model, replicas=2)
    refusal = {(kinds.REVISION.kind, "any"): Waiting("WriteRefused", "over quota")}
    observe = model.observed
    model.observed = lambda index: replace(observe(index), refusals=refusal)
    reconcile(model, None, lambda write: write.verb == "create")
    assert is_current(model.owner)
    assert state(model) == ("Reconciling", "WriteRefused")

    model.observed = observe
    reconcile(model, None)
    assert not holds(model.owner, "Accepted")

    model.settle()
    assert (state(model), model.owner["status"]["availableReplicas"]) == (("Ready", "Ready"), 2)


def test_an_upgrade_adds_the_conditions_in_one_write():
    model = running(serving(replicas=2))
    older = [c for c in model.owner["status"]["conditions"] if c["type"] not in KSTATUS]
    model.patch(kinds.SET, "s", {"status": {"conditions": older}})
    model.restart_operator()
    written = []
    model.before_write = written.append

    model.settle()

    assert [(write.verb, write.name) for write in written] == [("status", "s")]
    assert state(model) == ("Ready", "Ready")


def new_image(name):
    return lambda model: model.put(kinds.SET, with_image(model.owner, name))


def invalid(model):
    model.put(kinds.SET, with_clique(model.owner, "a", spec={"minAvailable": 99}))


def without_room(*names):
    def change(model):
        for name in names:
            spec = {"nodeName": None, "containers": [{"name": "main", "image": UNPLACEABLE}]}
            status = {"phase": "Pending", "conditions": [NO_ROOM], "containerStatuses": None}
            model.patch(kinds.POD, name, {"spec": spec, "status": status})

    return change


def on_delete(*changes):
    def change(model):
        edit(model, updateStrategy={"type": "OnDelete"})
        for each in changes:
            each(model)
            model.settle()

    return change


def rolling_again(model):
    edit(model, updateStrategy={"type": "RollingRecreate"})


def stuck_switch(model):
    advance = model.advance_pod
    model.advance_pod = lambda name: name == "s-0-x-0-b-0" or advance(name)
    relabel(model, "volcano")


STATES = {
    "at-rest": (lambda model: None, "Ready", "Ready"),
    "updated": (new_image("app:2"), "Ready", "Ready"),
    "switched": (lambda model: relabel(model, "volcano"), "Ready", "Ready"),
    "no-replicas": (lambda model: edit(model, replicas=0), "Ready", "Ready"),
    "spare-without-room": (without_room("s-0-a-1"), "Ready", "Ready"),
    "outdated-by-choice": (on_delete(new_image("app:2")), "Ready", "Ready"),
    "unmoved-by-choice": (on_delete(lambda model: relabel(model, "volcano")), "Ready", "Ready"),
    "no-room": (without_room("s-0-a-0", "s-0-a-1"), "Reconciling", "NoRoom"),
    "spare-fails": (
        lambda model: model.set_pod_state("s-0-a-1", "Running", ready=False),
        *("Reconciling", "PodFailing"),
    ),
    "bad-image": (new_image(CRASHING), "Reconciling", "Updating"),
    "mid-switch": (stuck_switch, "Reconciling", "Switching"),
    "invalid": (invalid, "Stalled", "InvalidSpec"),
    "no-such-backend": (lambda model: relabel(model, "no"), "Stalled", "UnknownBackend"),
    "over-a-limit": (
        lambda model: model.patch(kinds.GROUP, "s-0-x", {"spec": {"replicas": 5000}}),
        *("Stalled", "LimitExceeded"),
    ),
    "left-outdated": (on_delete(new_image("app:2"), rolling_again), "Stalled", "OutdatedPods"),
}
HEALTH = {"Ready": "Healthy", "Reconciling": "Progressing", "Stalled": "Degraded"}


@pytest.mark.parametrize(("change", "true", "reason"), STATES.values(), ids=STATES)
def test_one_condition_is_true_and_argocd_agrees(change, true, reason):
    model = running()
    change(model)
    model.settle()

    assert is_current(model.owner)
    assert state(model) == (true, reason)
    health = argocd_health(model.owner)
    assert health["status"] == HEALTH[true]
    assert health["message"].startswith(reason)
    assert health["message"].endswith(condition(model.owner, true)["message"])
    edit(model, replicas=7)
    assert argocd_health(model.owner)["status"] == "Progressing"


@pytest.mark.parametrize("status", [None, {"observedGeneration": -1}, {"observedGeneration": 1}])
def test_argocd_waits_for_a_set_that_has_no_conditions(status):
    obj = merged({"metadata": {"generation": 1}}, {"status": status})
    assert argocd_health(obj)["status"] == "Progressing"


CLAIMING = {"resourceSharing": [{"name": "gpu", "scope": "PerReplica"}]}


@pytest.mark.parametrize(
    ("fields", "bindings", "awaited"),
    [
        pytest.param(within("rack", name="fabric"), [], True, id="named-binding"),
        pytest.param(within("rack"), [], True, id="only-binding"),
        pytest.param(within("numa"), ["fabric"], True, id="level"),
        pytest.param(CLAIMING, [], True, id="claim-template"),
        pytest.param(within("rack"), ["one", "two"], False, id="ambiguous"),
    ],
)
def test_what_another_object_can_mend_is_awaited(fields, bindings, awaited):
    manifest = pcs(clique("a"), **fields)
    references = References({name: binding(name) for name in bindings}, {})

    decision = decide(manifest, None, world(), references)

    assert decision.problems
    assert decision.awaited == (decision.problems if awaited else [])


def test_a_set_waits_for_its_binding_and_is_not_stalled():
    model = running(serving(**within("rack", name="fabric")))
    assert is_current(model.owner)
    assert state(model) == ("Reconciling", "ReferenceMissing")
    assert "fabric" in model.owner["status"]["waiting"]["message"]

    model.bindings["fabric"] = binding()
    model.world = replace(model.world, node_labels=lambda _: {"example.com/rack": "r"})
    model.settle()

    assert state(model) == ("Ready", "Ready")
    assert "waiting" not in model.owner["status"]


def test_a_leader_and_its_workers_on_different_images_are_reported_with_a_remedy_that_works():
    model = running()
    on_delete(new_image("app:2"), lambda m: m.delete(kinds.POD, "s-0-x-0-b-0"), rolling_again)(
        model
    )
    assert [image(model.pods[f"s-0-x-0-{name}-0"]) for name in "bc"] == ["app:2", "app:1"]
    for obj in (model.owner, model.objects[kinds.GANG]["s-0"]):
        assert obj["status"]["waiting"]["reason"] == "OutdatedPods"
        assert "change an annotation" in obj["status"]["waiting"]["message"]

    model.put(kinds.SET, with_clique(model.owner, "a", annotations={"example.com/restart": "1"}))
    model.settle()

    assert set(map(image, model.pods.values())) == {"app:2"}
    assert state(model) == ("Ready", "Ready")


def test_a_blocked_switch_waits_for_the_backends_reason():
    model = running()
    relabel(model, "nonesuch")
    model.settle()

    for obj in (model.owner, model.objects[kinds.GANG]["s-0"]):
        assert obj["status"]["waiting"]["reason"] == "UnknownBackend"
        assert "cannot move to nonesuch" in obj["status"]["waiting"]["message"]


@pytest.mark.parametrize(
    ("pods", "phase"),
    [
        ("ready ready", "Running"),
        ("ready unready", "Running"),
        ("unready unready", "Starting"),
        ("finished unready", "Starting"),
        ("finished ready", "Running"),
        ("finished finished", "Running"),
    ],
)
def test_a_gang_is_not_running_while_every_pod_that_should_run_is_unready(pods, phase):
    model = running(pcs(clique("a", 2, 1)))
    for index, pod in enumerate(pods.split()):
        if pod == "finished":
            model.finish(f"s-0-a-{index}")
        else:
            model.set_pod_state(f"s-0-a-{index}", "Running", ready=pod == "ready")
    model.settle()

    assert model.objects[kinds.GANG]["s-0"]["status"]["phase"] == phase


@pytest.mark.parametrize(
    ("why", "sidecar_ready", "reason"),
    [
        pytest.param("", True, "NodeUnreachable", id="by-the-node-controller"),
        pytest.param("ReadinessGatesNotReady", True, "PodFailing", id="by-a-readiness-gate"),
        pytest.param("ContainersNotReady", False, "PodFailing", id="by-a-sidecar"),
    ],
)
def test_a_pod_that_is_unready_although_its_container_is_ready(why, sidecar_ready, reason):
    model = running(pcs(clique("a")))
    status = {
        "conditions": [{"type": "Ready", "status": "False", "reason": why}],
        "initContainerStatuses": [{"name": "proxy", "ready": sidecar_ready}],
    }
    model.patch(kinds.POD, "s-0-a-0", {"status": status})
    model.settle()

    assert model.owner["status"]["waiting"]["reason"] == reason


def test_an_undone_write_is_listed_and_stops_nothing():
    model = running()
    (pod_group,) = model.objects[kinds.GANG]["s-0"]["status"]["schedulerObjects"]

    refuse(model, {(pod_group["kind"], pod_group["name"]): UNDONE, ("PodGang", "s-0"): UNDONE})

    assert {error["code"] for error in model.owner["status"]["lastErrors"]} == {"WriteUndone"}
    for obj in (model.owner, model.objects[kinds.GANG]["s-0"]):
        assert holds(obj, "Translated")
        assert holds(obj, "Ready")
        assert "waiting" not in obj["status"]


@pytest.mark.parametrize("reason", ["WriteUndone", "PodRefused"])
def test_a_pod_that_cannot_be_made_waits_and_is_not_stalled(reason):
    model = running()
    del model.pods["s-0-x-0-b-0"]
    model.catch_up()

    refuse(model, {("Pod", "s-0-x-0-b-0"): Waiting(reason, "why")})

    assert model.owner["status"]["waiting"]["reason"] == reason
    assert state(model) == ("Reconciling", reason)
    assert holds(model.owner, "Translated")


@pytest.mark.parametrize(
    ("refusal", "translated"),
    [(None, None), (UNDONE, "True"), (Waiting("WriteRefused", "a policy"), "False")],
)
def test_a_handwritten_gang_whose_objects_are_not_in_place(refusal, translated):
    podgang = {
        "apiVersion": kinds.GANG.api_version(),
        "kind": "PodGang",
        "metadata": {
            **{"name": "g", "namespace": "ns", "uid": "u", "resourceVersion": "1", "generation": 1},
            "labels": {labels.BACKEND: "volcano"},
        },
        "spec": {"podgroups": [{"name": "a", "minReplicas": 1, "podReferences": []}]},
    }
    observed = Observed(refusals={("PodGroup", "g"): refusal} if refusal else {})

    writes = plan_handwritten(podgang, observed, world(), 0).writes

    written = next((write.body for write in writes if write.verb == "status"), {})
    assert condition(written, "Translated").get("status") == translated
    if refusal:
        assert written["status"]["waiting"]["reason"] == refusal.reason


def test_causes_come_before_their_effects():
    order = ["PodRefused", "WriteRefused", "WriteUndone", "NoRoom"]
    order += ["NodeUnreachable", "PodFailing", "HeldBack", "OutdatedPods"]
    for first, reason in enumerate(order):
        assert foremost(Waiting(r, "") for r in reversed(order[first:])).reason == reason


def test_many_errors_of_one_reason_hide_no_other():
    errors = [*(Waiting("PodRefused", str(i)) for i in range(9)), UNDONE]
    assert [e.reason for e in foremost_errors(errors)].count("WriteUndone") == 1


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda m: merged(m, {"spec": {"replicas": 3}, "status": {"replicas": 3}}), "1 of 3"),
        (lambda m: merged(m, {"status": {"currentGenerationHash": "new"}}), "earlier template"),
        (lambda m: with_clique(m, "a", spec={"replicas": 5}), "follows an earlier"),
    ],
)
def test_the_checker_finds_a_status_that_is_ahead(change, fault):
    model = running()
    before = merged(model.owner, {"metadata": {"generation": 2}})
    after = merged(change(before), {"status": {"observedGeneration": 2}})
    children = {"pclq": model.objects[kinds.CLIQUE], "pcsg": model.objects[kinds.GROUP]}

    assert fault in " ".join(TrueStatus().faults(SET, after, before, children))


@pytest.mark.parametrize("change", ["switch", "rollout"])
def test_pods_that_stay_for_want_of_a_new_group_count_as_available(change):
    model = running(serving(replicas=2))
    before, allows = dict(model.pods), model.allows
    model.allows = lambda w: allows(w) and (w.verb, w.kind.kind) != ("create", "PodGroup")
    if change == "switch":
        relabel(model, "volcano")
    else:
        model.put(kinds.SET, with_image(model.owner, "app:2", "b"))

    model.settle()

    cliques, groups = (model.objects[kind].values() for kind in (kinds.CLIQUE, kinds.GROUP))
    assert model.pods == before
    assert [gang["status"]["phase"] for gang in model.objects[kinds.GANG].values()] == [
        "Pending" if change == "switch" else "Running",
        "Running",
    ]
    assert model.owner["status"]["availableReplicas"] == 2
    assert holds(model.owner, "Available")
    assert state(model)[0] == "Reconciling"
    for count in ("replicas", "scheduledReplicas", "readyReplicas"):
        assert sum(found["status"][count] for found in cliques) == len(before)
    assert [found["status"]["availableReplicas"] for found in groups] == [1, 1]
    assert not any(holds(found, "MinAvailableBreached") for found in (*cliques, *groups))
    # Its pods go as soon as the group exists, so the other replica must not begin.
    turns = model.owner["status"]["updateProgress"]["currentlyUpdating"]
    assert [turn["replicaIndex"] for turn in turns] == [0]


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        (("ResourceClaim", "s-0-x-0-b-0-p"), "WriteRefused"),
        (("ComputeDomain", "s-0-wide"), "WriteRefused"),
        (("ResourceClaim", "s-0-x-0-b-7-p"), "Unscheduled"),
    ],
    ids=["its-claim", "its-domain", "another-pods-claim"],
)
def test_a_refused_object_that_a_pod_needs_is_why_it_waits(target, reason):
    member = clique(
        "b",
        image=UNPLACEABLE,
        gpus=1,
        annotations={labels.MNNVL_GROUP: "wide"},
        resourceSharing=[{"name": "p", "scope": "PerReplica"}],
    )
    request = {"name": "g", "exactly": {"deviceClassName": "gpu.nvidia.com"}}
    templates = [{"name": "p", "templateSpec": {"spec": {"devices": {"requests": [request]}}}}]
    manifest = pcs(member, groups=[group("x", "b")], resourceClaimTemplates=templates)
    served = Cluster.assumed((kinds.CLAIM, kinds.COMPUTE_DOMAIN))
    model = Model(manifest, replace(world(), cluster=served))
    model.settle()

    refuse(model, {target: Waiting("WriteRefused", "a policy")})

    assert state(model) == ("Reconciling", reason)


def test_a_refused_group_is_why_its_pods_wait():
    model = Model(serving(), world())
    allows = model.allows
    model.allows = lambda write: allows(write) and write.kind is not kinds.GROUP
    model.settle()

    refuse(model, {(kinds.GROUP.kind, "s-0-x"): Waiting("WriteRefused", "a policy")})

    assert model.owner["status"]["waiting"]["reason"] == "WriteRefused"
