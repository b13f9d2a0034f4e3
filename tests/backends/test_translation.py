"""What the core guarantees, whatever a backend does."""

import sys
from copy import deepcopy

import pytest

from grove_backends.backends import Backend, Cluster, Kind, Marks, Rendering, Verdict, ignored
from grove_backends.backends.core.registry import load_registry
from grove_backends.backends.core.translation import diagnose, revise
from grove_backends.backends.gang import gang_view
from grove_backends.backends.requirements import HARD, REQUIREMENTS, requirements
from grove_backends.backends.samples import sample_podgang
from tests.support.gangs import (
    BUILT_IN,
    RACK,
    built_in,
    grades,
    output,
    podgang,
    random_podgang,
    role,
    run,
    spec_of,
)

THING = Kind("example.com", "things", "Thing", ("v1",))


def with_plugin(render, **attributes):
    members = {"name": "mine", "writes": (THING,), "render": lambda *_: render(), **attributes}
    return load_registry(extra=[type("Mine", (Backend,), members)])


def thing(kind="Thing", spec=None, **metadata):
    metadata = {"name": "a", **metadata}
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": metadata, "spec": spec}


@pytest.mark.parametrize(
    ("render", "words"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: sys.exit(3), "SystemExit"),
        (lambda: [thing()], "not a Rendering"),
        (lambda: Rendering([thing("Secret")]), "Secret in example.com/v1, which is not among"),
        (lambda: Rendering([thing(namespace="kube-system")]), "in namespace 'kube-system'"),
        (lambda: Rendering([thing(), thing()]), "missing or repeated"),
        (lambda: Rendering([thing(name="")]), "missing or repeated"),
        (lambda: Rendering([thing(spec={1, 2})]), "not JSON serializable"),
        (lambda: Rendering([thing(labels={"n": 1})]), "is not text"),
        (lambda: Rendering(marks=Marks(annotations={"n": 1})), "is not text"),
        (lambda: Rendering(marks={"leader": Marks()}), "no Marks for role worker"),
        (lambda: Rendering(verdicts={"allOrNothing": Verdict("sure", "")}), "is not one of"),
        (lambda: Rendering(spares="later"), "spares one of"),
        (lambda: Rendering(blocker="no"), "must be a Blocker"),
    ],
)
def test_a_plugins_fault_becomes_a_blocker(render, words):
    result = run("mine", registry=with_plugin(render))
    assert (result.blocker.reason, result.usable, result.objects) == ("BackendFailed", False, ())
    assert "backend mine failed" in result.blocker.message
    assert words in result.blocker.message


def test_faults_in_the_other_methods_change_nothing():
    registry = with_plugin(Rendering, revise=lambda *_: 1 / 0, diagnose=lambda *_: 1 / 0)
    assert revise(registry, "mine", thing(spec={"n": 1}), thing(spec={"n": 2}))["spec"] == {"n": 2}
    assert diagnose(registry, "mine", [], ["Insufficient cpu"], Cluster()) is None


def test_an_unanswered_requirement_is_ignored_or_if_hard_refused():
    result = run("mine", sample_podgang(*REQUIREMENTS), registry=with_plugin(Rendering))
    expected = {name: "refused" if name in HARD else "ignored" for name in REQUIREMENTS}
    del expected["mixedPriorities"]  # The gang's own class stands for every pod.
    # Plug-ins from before claims were a requirement must go on running them.
    by_the_core = {"scheduleTimeoutSeconds": "approximated", "resourceClaims": "approximated"}
    assert grades(result) == expected | by_the_core
    assert (result.blocker.reason, result.usable) == ("RequirementRefused", True)
    assert all(name in result.blocker.message for name in HARD - by_the_core.keys())


def test_a_hard_requirement_cannot_be_ignored():
    registry = with_plugin(lambda: Rendering(verdicts={"topology.gang.required": ignored("meh")}))
    assert run("mine", podgang(required=RACK), registry=registry).blocker
    assert not run("mine", podgang(), registry=registry).blocker


def test_an_unknown_backend():
    result = run("kay")
    assert (result.blocker.reason, result.usable) == ("UnknownBackend", False)


@pytest.mark.parametrize("backend", sorted(set(BUILT_IN) - {"default", "yunikorn"}))
def test_a_missing_api_is_named(backend):
    result = run(backend, cluster=Cluster())
    assert (result.blocker.reason, result.usable) == ("SchedulerNotInstalled", False)
    assert str(built_in().get(backend).writes[0]) in result.blocker.message


@pytest.mark.parametrize(
    ("policy", "hint", "label", "queue"),
    [
        ("a", "b", "c", "a"),
        (None, "b", "c", "b"),
        (None, None, "c", "c"),
        (None, None, None, "default-queue"),
    ],
)
def test_the_policys_queue_wins(policy, hint, label, queue):
    hints, labels = ({"kai.scheduler/queue": value} if value else {} for value in (hint, label))
    gang = podgang(role("w", 2, hints=hints), policy={"queue": policy}, metadata={"labels": labels})
    assert spec_of(run("kai", gang))["queue"] == queue


def test_another_schedulers_queue_key_is_not_lost_in_silence():
    result = run("volcano", podgang(metadata={"labels": {"kai.scheduler/queue": "a"}}))
    assert (spec_of(result)["queue"], grades(result)["queue"]) == ("default", "ignored")


def change(gang, requirement):
    """`gang` with another value for the requirement, or None if the user's pod alone states it."""
    gang = deepcopy(gang)
    spec, policy = gang["spec"], gang["spec"]["schedulingPolicy"]
    others = {"queue": "other", "minResources": {"cpu": 9}, "scheduleTimeoutSeconds": 31}
    match requirement.split("."):
        case ["allOrNothing" | "roleMinimums"]:
            spec["podgroups"][0]["minReplicas"] += 1
        case ["priorityClassName"]:
            spec[requirement] = "low"
        case ["preemptible"]:
            policy[requirement] = not policy[requirement]
        case ["topology", level, mode]:
            holders = {"gang": [spec], "role": spec["podgroups"]}
            for holder in holders.get(level, spec["topologyConstraintGroupConfigs"]):
                holder["topologyConstraint"]["packConstraint"].pop(mode, None)
        case ["gpuFraction"]:
            return None
        case _:
            policy[requirement] = others[requirement]
    return gang


@pytest.mark.parametrize("backend", BUILT_IN)
def test_every_requirement_has_a_verdict_and_an_enforced_one_shapes_the_output(backend):
    for seed in range(200):
        gang = random_podgang(seed)
        result = run(backend, gang)
        assert list(grades(result)) == requirements(gang_view(gang)), seed
        assert bool(result.blocker) == ("refused" in grades(result).values()), seed
        for name, grade in grades(result).items():
            assert not (name in HARD and grade == "ignored"), seed
            if grade == "enforced" and (other := change(gang, name)):
                assert output(run(backend, other)) != output(result), (seed, name)
