"""The limits on a set's bytes, PodCliques and cohorts: at admission, and under /scale."""

import pytest
import yaml

from grove_backends.api import labels, limits
from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from grove_backends.operator.packed import pack_clique
from grove_backends.plan.cliqueset.acceptance import References, decide
from tests.support.model import Model, world
from tests.support.sets import clique, group, pcs

WORLD = world()
GROUP = "spec.template.podCliqueScalingGroups[0]"
LONG = {"example.com/note": "x" * 100_000}


def fat(copies=1, size=100_000, image="app:1", replicas=1, **scaling):
    member = clique("w", image=image)
    member["spec"]["podSpec"]["containers"][0]["args"] = ["x" * size]
    return pcs(member, groups=[group("g", "w", copies, **scaling)], replicas=replicas)


def spares(pods, backend):
    return pcs(clique("w", pods, 1), backend=backend)


def annotated(manifest):
    return {**manifest, "metadata": {**manifest["metadata"], "annotations": LONG}}


def decision(manifest, previous=None, **scaled):
    return decide(manifest, previous, WORLD, References(group_replicas=scaled))


def accepted_without_limits(manifest, monkeypatch):
    with monkeypatch.context() as patched:
        for limit in ("BYTES_PER_SET", "PODCLIQUES_PER_SET", "BYTES_PER_GANG"):
            patched.setattr(limits, limit, 1 << 40)
        return decision(manifest).accepted


# The largest that is accepted, one that is refused, and the field and words of the refusal.
BOUNDS = {
    "group": (fat(335), fat(336), f"{GROUP}.replicas", "32 MiB"),
    "set": (fat(replicas=335), fat(replicas=336), "spec.replicas", "32 MiB"),
    "autoscaler": (
        fat(scaleConfig={"maxReplicas": 335}),
        fat(scaleConfig={"maxReplicas": 336}),
        f"{GROUP}.scaleConfig.maxReplicas",
        "32 MiB",
    ),
    "clique-annotations": (
        *(pcs(clique("w", annotations=LONG), replicas=n) for n in (335, 336)),
        "spec.replicas",
        "32 MiB",
    ),
    "set-annotations": (
        *(annotated(pcs(clique("w"), replicas=n)) for n in (335, 336)),
        "spec.replicas",
        "32 MiB",
    ),
    "podcliques": (
        *(pcs(clique("w"), replicas=n) for n in (50_000, 50_001)),
        "spec.replicas",
        "50,000 PodCliques",
    ),
    **{
        f"cohorts-on-{backend}": (
            spares(10_000, "kai"),
            spares(8_000, backend),
            "spec.template.cliques[0].spec.replicas",
            "cohorts",
        )
        for backend in ("kueue", "koordinator")
    },
}


@pytest.mark.parametrize(("inside", "beyond", "field", "words"), BOUNDS.values(), ids=BOUNDS)
def test_a_set_beyond_a_limit_is_refused(inside, beyond, field, words):
    assert decision(inside).problems == []
    (problem,) = decision(beyond).problems
    assert (problem.field, words in problem.cause) == (field, True)


@pytest.mark.parametrize(
    ("before", "after", "accepted"),
    [
        pytest.param(fat(400), fat(400), True, id="unchanged"),
        pytest.param(fat(400), fat(400, image="app:1.0.1"), True, id="longer-tag"),
        pytest.param(fat(400), fat(399), True, id="fewer"),
        pytest.param(fat(400), fat(401), False, id="more"),
        pytest.param(fat(400), fat(400, 102_000), False, id="fatter"),
        pytest.param(fat(400), fat(400, replicas=2), False, id="more-replicas"),
        pytest.param(fat(335), fat(335, 100_200), False, id="newly-beyond"),
        pytest.param(spares(8000, "kueue"), spares(7999, "kueue"), True, id="fewer-spares"),
        pytest.param(spares(8000, "kueue"), spares(8001, "kueue"), False, id="more-spares"),
        pytest.param(spares(8000, "kai"), spares(8000, "kueue"), False, id="switch"),
    ],
)
def test_a_set_that_was_accepted_beyond_a_limit_may_not_grow(before, after, accepted, monkeypatch):
    found = decision(after, accepted_without_limits(before, monkeypatch))
    assert (found.accepted is not None) == accepted
    assert any("over the limit" in warning.cause for warning in found.warnings) == accepted


def test_an_edit_counts_the_replicas_that_groups_were_scaled_to():
    small = decision(fat(size=10)).accepted
    assert decision(fat(), small, g=335).accepted
    assert not decision(fat(), small, g=336).accepted


def test_a_refused_scale_of_a_group_makes_no_room_for_replicas_of_the_set():
    assert not decision(fat(replicas=400), decision(fat()).accepted, g=100_000).accepted


@pytest.mark.parametrize(
    ("manifest", "kind", "name", "replicas", "words"),
    [
        pytest.param(fat(2), kinds.GROUP, "s-0-g", 336, "32 MiB", id="bytes"),
        pytest.param(spares(2, "koordinator"), kinds.CLIQUE, "s-0-w", 9000, "1 MiB", id="cohorts"),
    ],
)
def test_a_child_that_is_scaled_beyond_a_limit_stays_as_it_is(
    manifest, kind, name, replicas, words
):
    model = Model(manifest, WORLD)
    model.settle()
    pods = dict(model.pods)
    model.patch(kind, name, {"spec": {"replicas": replicas}})
    model.settle()
    assert words in find(model.owner, "Accepted")["message"]
    assert len(pods) == 2
    assert model.pods == pods


def ask_for(model, kind, name, backend):
    model.patch(kind, name, {"metadata": {"labels": {labels.BACKEND: backend}}})
    model.settle()


@pytest.mark.parametrize(
    ("kind", "name", "written", "target", "moves"),
    [
        pytest.param(kinds.GANG, "s-0", 20, "kueue", False, id="by-its-own-label"),
        pytest.param(kinds.SET, "s", 2, "kueue", False, id="after-a-scale"),
        pytest.param(kinds.GANG, "s-0", 20, "volcano", True, id="to-one-cohort"),
    ],
)
def test_a_gang_does_not_move_beyond_the_limit(kind, name, written, target, moves, monkeypatch):
    monkeypatch.setattr(limits, "BYTES_PER_GANG", 2000)
    model = Model(spares(written, "kai"), WORLD)
    model.settle()
    model.patch(kinds.CLIQUE, "s-0-w", {"spec": {"replicas": 20}})
    model.settle()
    pods = dict(model.pods)

    ask_for(model, kind, name, target)

    assert (len(pods), model.pods != pods) == (20, moves)
    assert model.owner["status"]["switch"]["state"] == ("Done" if moves else "Blocked")
    assert find(model.owner, "Stalled")["reason"] == ("Ready" if moves else "LimitExceeded")


def test_an_edit_does_not_grow_a_gang_beyond_the_limit_of_its_own_backend(monkeypatch):
    monkeypatch.setattr(limits, "BYTES_PER_GANG", 2000)
    model = Model(spares(2, "kai"), WORLD)
    model.settle()
    ask_for(model, kinds.GANG, "s-0", "kueue")

    model.patch(kinds.SET, "s", {"spec": spares(20, "kai")["spec"]})
    model.settle()

    assert len(model.pods) == 2
    assert "1 MiB" in find(model.owner, "Accepted")["message"]


def test_a_group_that_was_scaled_beyond_the_limit_earlier_is_still_repaired(monkeypatch):
    model = Model(fat(), WORLD)
    model.settle()
    model.patch(kinds.GROUP, "s-0-g", {"spec": {"replicas": 3}})
    model.settle()
    monkeypatch.setattr(limits, "BYTES_PER_SET", 50_000)
    model.restart_operator()
    model.delete(kinds.CLIQUE, "s-0-g-2-w")
    model.settle()
    assert len(model.pods) == 3


def test_groves_samples_fit_a_thousand_times(upstream):
    files = sorted((upstream / "grove-samples").glob("*.yaml"))
    documents = [d for file in files for d in yaml.safe_load_all(file.read_text()) if d]
    sets = [decision(d).accepted for d in documents if d["kind"] == "PodCliqueSet"]
    assert sets
    assert [found.name for found in sets if found.footprint.total(1000).limit_passed] == []


def test_open_cliques_share_a_large_pod_spec():
    spec = fat()["spec"]["template"]["cliques"][0]["spec"]
    stored = [{"metadata": {"name": name, "uid": name}, "spec": spec} for name in "ab"]
    first, second = opened = [pack_clique(obj).open() for obj in stored]
    assert opened == stored
    assert first["spec"]["podSpec"] is second["spec"]["podSpec"]
