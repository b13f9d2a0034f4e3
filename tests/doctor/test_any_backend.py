"""The checks that need no knowledge of a scheduler."""

from dataclasses import replace

import pytest

from grove_backends.backends.diagnosis import Diagnosis
from grove_backends.doctor import admission
from grove_backends.doctor.case import DryRun
from grove_backends.doctor.examination import presence
from grove_backends.doctor.outcomes import Sighting, judge
from grove_backends.doctor.survey import DEPLOYMENT
from grove_backends.objects import kinds
from tests.support.installs import (
    FORBIDDEN,
    NAMESPACE,
    admitted,
    case_of,
    deployment,
    probe_of,
    thing,
)

PROMISED = {"allOrNothing": "enforced"}


def spec(**fields):
    return lambda pod: pod["spec"].update(fields)


def gate(name):
    return spec(schedulingGates=[{"name": name}])


@pytest.mark.parametrize(
    ("edit", "state", "words"),
    [
        (spec(), "ok", "keeps"),
        (lambda pod: pod["metadata"]["labels"].update(team="a"), "ok", "keeps"),
        (spec(schedulerName="other"), "broken", "from volcano to other"),
        (spec(schedulerName="yunikorn"), "broken", "bypassNamespaces"),
        (spec(nodeName="node-0"), "broken", "spec.nodeName"),
        (lambda pod: pod["metadata"].pop("annotations"), "broken", "scheduling.k8s.io/group-name"),
        (gate("kueue.x-k8s.io/admission"), "broken", "manageJobsWithoutQueueName"),
        (gate("example.com/budget"), "limited", "example.com/budget"),
    ],
)
def test_what_admission_does_to_a_pod(edit, state, words):
    (found,) = admission.check_pod(admitted(case_of("volcano", verdicts=PROMISED), edit))
    assert found.state == state and words in found.cause + found.remedy


@pytest.mark.parametrize(
    ("stored", "lost"),
    [
        ({"queue": "team", "sets": [{"count": 2, "added": 1}], "more": 1}, None),
        ({"sets": [{"count": 1}]}, "spec.sets"),
        ({}, "spec.sets"),
    ],
)
def test_an_object_may_gain_fields_and_lose_only_its_defaults(stored, lost):
    sent = {"kind": "PodGroup", "spec": {"queue": "default", "sets": [{"count": 2}], "zero": 0}}
    case = replace(case_of("volcano"), objects=[DryRun(sent, {"spec": stored})])
    found = [one.cause.split()[-1] for one in admission.check_objects(case, ["queue"])]
    assert found == ([lost] if lost else [])


@pytest.mark.parametrize(
    ("backend", "given", "installed"),
    [
        ("volcano", {}, True),
        ("volcano", {"served": {}}, False),
        ("volcano", {"served": {}, "objects": {DEPLOYMENT: [deployment("vc-scheduler")]}}, True),
        ("default", {"served": {}}, True),
        ("yunikorn", {}, False),
        ("yunikorn", {"unread": {DEPLOYMENT: FORBIDDEN}}, None),
    ],
)
def test_whether_a_scheduler_is_installed(backend, given, installed):
    assert presence(case_of(backend, **given)).installed is installed


def test_a_probe_is_as_small_as_the_namespace_allows():
    floor = thing("floor", NAMESPACE, spec={"limits": [{"min": {"cpu": "0.25", "memory": "1Mi"}}]})
    for pod in probe_of(case_of("volcano", {kinds.LIMIT_RANGE: [floor]})).pods:
        (container,) = pod["spec"]["containers"]
        assert container["resources"]["requests"] == {"cpu": "250m", "memory": "16Mi"}


@pytest.mark.parametrize(
    ("whole", "partial", "more", "state"),
    [
        pytest.param(2, 0, {}, "ok", id="all-or-nothing"),
        pytest.param(2, 1, {}, "broken", id="pod-by-pod"),
        pytest.param(0, 1, {}, "broken", id="only-the-part"),
        pytest.param(2, 1, {"verdicts": {}}, "limited", id="as-admitted"),
        pytest.param(1, 0, {}, "broken", id="half-of-what-fits"),
        pytest.param(2, 2, {}, "unknown", id="selector-ignored"),
        pytest.param(0, 0, {"reason": Diagnosis("NoRoom", "full")}, "unknown", id="no-room"),
        pytest.param(0, 0, {}, "broken", id="silence"),
        pytest.param(0, 0, {"installed": None}, "unknown", id="perhaps-not-installed"),
    ],
)
def test_what_a_canary_shows(whole, partial, more, state):
    case = case_of("volcano", verdicts=more.get("verdicts", PROMISED))
    seen = Sighting(whole, partial, 1, more.get("reason"))
    assert judge(case, seen, installed=more.get("installed", True)).state == state
