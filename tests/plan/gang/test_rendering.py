import json

import pytest

from grove_backends.api import labels
from grove_backends.objects import kinds
from grove_backends.objects.diff import merged
from grove_backends.plan.gang.handwritten import plan_handwritten
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.rendering import render
from tests.support.gangs import BUILT_IN, RACK, group, output, podgang, role, spec_of
from tests.support.model import world
from tests.support.replicas import BASE, WORLD, grouped, settled, table


def handwritten(*roles, backend="kai", **fields):
    metadata = {"labels": {labels.BACKEND: backend}, "uid": "u", "resourceVersion": "1"}
    gang = podgang(*roles, metadata={**metadata, "generation": 1}, **fields)
    # The builder writes an empty constraint where there is none.
    for part in (gang["spec"], *gang["spec"]["podgroups"]):
        del part["topologyConstraint"]
    return {"apiVersion": "scheduler.grove.io/v1alpha1", "kind": "PodGang", **gang}


def stored(backend):
    scene = settled(grouped(backend=backend))
    return scene, scene.objects[kinds.GANG][BASE]


@pytest.mark.parametrize("backend", BUILT_IN)
def test_the_stored_podgang_alone_gives_the_live_objects_and_marks(backend):
    scene, gang = stored(backend)

    # A new world has no memo, and the API server sorts keys.
    translations = render(json.loads(json.dumps(gang, sort_keys=True)), world())

    for translation in translations.values():
        assert translation.usable
        for kind, obj in translation.objects:
            assert scene.objects[kind][obj["metadata"]["name"]].get("spec") == obj.get("spec")
    pod = scene.pods["s-0-x-0-b-0"]
    marks = translations[0].marks["s-0-x-0-b"]
    assert marks.labels.items() <= pod["metadata"]["labels"].items()
    assert marks.annotations.items() <= pod["metadata"].get("annotations", {}).items()


@table(
    "patch, changes",
    {
        "status": ({"status": {"phase": "Pending"}}, False),
        "counters": ({"spec": {"restarts": 3, "retry": {"count": 2}}}, False),
        "the-requested-backend": ({"metadata": {"labels": {labels.BACKEND: "volcano"}}}, False),
        "a-strangers-label": ({"metadata": {"labels": {"kai.scheduler/queue": "q"}}}, False),
        "unknown-fields": ({"spec": {"later": 1, "epoch": {"later": 1}}}, False),
        "the-epoch": ({"spec": {"epoch": {"number": 1}}}, True),
        "the-queue": ({"spec": {"schedulingPolicy": {"queue": "q"}}}, True),
        "the-priority-class": ({"spec": {"priorityClassName": "high"}}, True),
    },
)
def test_what_a_backend_sees_of_a_sets_podgang(patch, changes):
    _, gang = stored("kai")

    before, after = (output(render(one, WORLD)[0]) for one in (gang, merged(gang, patch)))

    assert (before != after) is changes


# These two reserve room with stand-ins for the pods.
@pytest.mark.parametrize("backend", ["kueue", "yunikorn"])
def test_the_pinned_domain_reaches_the_backend(backend):
    _, gang = stored(backend)
    pinned = merged(gang, {"spec": {"pinnedDomain": {"key": RACK, "value": "rack-7"}}})

    before, after = (repr(output(render(one, WORLD)[0])) for one in (gang, pinned))

    assert "rack-7" not in before
    assert "rack-7" in after and RACK in after


@table(
    "gang, field",
    {
        "over-the-limit": (handwritten(role("a", 10_001, 1)), "podgroups"),
        "negative-minimum": (handwritten(role("a", -1, 2)), "minReplicas"),
        "one-name-twice": (handwritten(role("a", 1), role("a", 1)), "podgroups"),
        "an-unknown-role": (handwritten(groups=[group("g", ["x"], RACK)]), "podGroupNames"),
        "an-unknown-placement": (handwritten(policy={"placement": "Tight"}), "placement"),
    },
)
def test_an_invalid_handwritten_podgang_is_blocked(gang, field):
    (write,) = plan_handwritten(gang, Observed(), WORLD, 0).writes

    (found,) = (c for c in write.body["status"]["conditions"] if c["type"] == "Translated")
    assert (found["status"], found["reason"]) == ("False", "InvalidSpec")
    assert field in found["message"]


@pytest.mark.parametrize("backend", BUILT_IN)
def test_a_valid_one_is_one_cohort_on_the_backend_of_its_label(backend):
    ((cohort, translation),) = render(handwritten(backend=backend), WORLD).items()

    assert (cohort, translation.blocker) == (0, None)
    assert translation.marks.keys() == {"leader", "worker"}


@table(
    "gang, period",
    {
        "of-a-set": (lambda: stored("kai")[1], "-1s"),
        "handwritten": (lambda: handwritten(terminationDelay="90s"), "90s"),
    },
)
def test_kai_evicts_only_a_gang_that_the_operator_does_not_restart(gang, period):
    (translation,) = render(gang(), WORLD).values()

    assert spec_of(translation)["stalenessGracePeriod"] == period


def test_only_the_translations_of_a_gang_that_has_gone_are_forgotten():
    known, gone, staying = world(), handwritten(), handwritten()
    staying["metadata"]["name"] = "other"
    before = [render(gang, known)[0] for gang in (gone, staying)]

    known.translations.forget(("ml", "llm-0"))

    after = [render(gang, known)[0] for gang in (gone, staying)]
    assert [new is old for new, old in zip(after, before, strict=True)] == [False, True]
