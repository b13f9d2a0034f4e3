from collections import Counter

import pytest

from grove_backends.api import labels
from grove_backends.objects import kinds
from grove_backends.objects.meta import labels_of
from grove_backends.plan.policy import coherent, rollout
from grove_backends.plan.policy.coherent import Counts, next_batch
from tests.support.crowded import Crowded
from tests.support.model import CRASHING, REGISTRY, image, is_live, is_serving
from tests.support.replicas import settled, short, table
from tests.support.sets import clique, group, pcs

COHERENT = {"type": "Coherent"}


def serving_set(backend=None):
    """Clique a has 4 pods and needs 2. Group x, of b, has 6 replicas and needs 1."""
    cliques, groups = (clique("a", 4, 2), clique("b")), [group("x", "b", 6)]
    return pcs(*cliques, groups=groups, strategy=COHERENT, backend=backend)


def batches(*scope):
    """Each of the scope is its size, minimum, maxUnavailable and perhaps how many are updated."""
    counts = [Counts(n, (*more, 0)[0], least, most) for n, least, most, *more in scope]
    while left := [c for c in counts if c.updated < c.serving]:
        batch = next_batch(left)
        slots = iter(batch.slots)
        taken = [next(slots) if c.updated < c.serving else 0 for c in counts]
        yield " ".join(map(str, taken)) + "!" * batch.opens_step
        counts = [c._replace(updated=c.updated + n) for c, n in zip(counts, taken, strict=True)]


@table(
    "scope, expected",
    {
        "groves-example": (
            [(10, 2, 2), (10, 3, 3), (20, 3, 4)],
            ["2 3 3!", "1 0 3"] * 3 + ["1 1 2"],
        ),
        "alone": ([(5, 2, 2)], ["2!", "2!", "1"]),
        "a-share-in-parts": (
            [(2, 1, 1), (8, 1, 2)],
            ["1 1!", "0 2", "0 1"] * 1 + ["1 1!"] + ["0 1!"] * 3,
        ),
        "no-spare-means-one-step": ([(3, 3, 3), (4, 2, 2)], ["3 2!", "0 2!"]),
        "one-behind-catches-up": ([(4, 1, 1, 2), (4, 1, 1)], ["0 1!", "0 1!", "1 1!", "1 1!"]),
        "one-pod-ahead": ([(4, 2, 2, 1), (4, 2, 2)], ["1 2!", "2 2!"]),
    },
)
def test_the_batches_of_an_update(scope, expected):
    assert list(batches(*scope)) == expected


@table(
    "changed, states, expected",
    {
        "both": ("ab", "", ["restart x-0-b (step) + replace a-0 a-1 (step)"]),
        "only-what-changed": ("b", "", ["restart x-0-b (step)"]),
        "not-while-one-is-down": ("ab", "x-3-b-0=crashed", ["restart x-3-b (turn)"]),
        "not-while-a-pod-is-missing": ("ab", "a-3=gone", []),
    },
)
def test_what_the_first_step_takes(changed, states, expected):
    scene = settled(serving_set()).with_image("app:2", *changed).with_pods(states)

    assert (scene.asked_by(coherent), scene.asked_by(rollout)) == (expected, [])


def cohorts_of_new_pods(scene):
    new = (pod for pod in scene.pods.values() if image(pod) == "app:2")
    places = {short(p["metadata"]["name"]): labels_of(p) for p in new}
    return {n: (t[labels.PODGANG], t[labels.COHORT]) for n, t in places.items()}


@pytest.mark.parametrize("backend", REGISTRY.names)
def test_a_step_starts_as_one_scheduler_group_and_the_earlier_ones_go(backend):
    scene = settled(serving_set(backend)).with_image("app:2")

    first = cohorts_of_new_pods(scene.run_until(lambda s: len(cohorts_of_new_pods(s)) >= 3))

    assert (sorted(first), len(set(first.values()))) == (["a-0", "a-1", "x-0-b-0"], 1)
    epoch = scene.run().spec()["epoch"]
    minimums = [{short(r): n for r, n in c["minimums"].items()} for c in epoch["cohorts"]]
    assert minimums == [{"x-0-b": 1, "a": 2}, {"a": 2}]
    assert "retiredPods" not in epoch
    assert Counter(map(image, filter(is_serving, scene.pods.values()))) == {"app:2": 10}


def test_a_bad_template_in_one_role_takes_one_minimum_of_each_and_no_more():
    scene = settled(serving_set())
    before = scene.uids()

    scene.with_image("app:2", "a").with_image("crashing", "b").run()

    assert scene.replaced_since(before) == "a-0 a-1 x-0-b-0"
    progress = scene.owner["status"]["updateProgress"]
    assert progress["inScopeStandalonePodCliques"] == ["a"]
    assert progress["inScopePodCliqueScalingGroups"] == ["x"]
    progress = scene.with_image("app:2").run().owner["status"]["updateProgress"]
    assert "updateEndedAt" in progress
    assert not [key for key in progress if key.startswith("inScope")]


def test_no_role_loses_a_pod_if_the_successors_of_another_would_not_fit():
    scene = settled(serving_set())
    before, scene.pod_quota = scene.uids(), 9

    assert scene.with_image("app:2").run().replaced_since(before) == ""


def test_spares_with_no_room_count_for_nothing():
    scene = settled(serving_set()).scaled("a", 12)
    scene.no_room = ("a-4", "a-5", "a-6", "a-7", "a-8", "a-9", "a-10", "a-11")
    scene.run().after(31).with_image("app:2").settle(wait=31)

    assert Counter(map(image, filter(is_serving, scene.pods.values()))) == {"app:2": 10}


def test_a_second_edit_replaces_the_first_edits_pods_before_the_original_ones():
    scene = settled(pcs(clique("a", 6, 2), clique("b", 6, 2), strategy=COHERENT)).after(5)

    def images(scene):
        return Counter(image(pod) for pod in scene.pods.values() if is_serving(pod))

    scene.with_image("app:2").run_until(lambda s: images(s)["app:2"] == 4).after(5)
    scene.with_image("app:3", "a").run_until(lambda s: images(s)["app:3"] == 2)

    assert images(scene) == {"app:1": 8, "app:2": 2, "app:3": 2}


def test_a_step_that_a_crash_cut_in_two_is_finished():
    scene = settled(serving_set()).with_image("app:2")
    scene.run_until(
        lambda s: sum(map(is_serving, s.pods.values())) == 10 and len(cohorts_of_new_pods(s)) == 5
    )
    before = scene.uids()

    def restarts(scene):
        scene.catch_up()
        return [w for w in scene.plan(0) if w.kind is kinds.GANG and w.events]

    base, scaled = restarts(scene.run_until(restarts))
    scene.carry_out([scaled])
    scene.restart_operator()
    scene.no_room = "x-3"

    assert (base.name, scene.run().replaced_since(before)) == ("s-0", "a-2 a-3 x-3-b-0")
    assert sum(map(is_live, scene.pods.values())) == 10


def on_gpus(gpus=1, size=6, minimum=1, tag="app:1", **pace):
    return pcs(
        clique("f", 2, 1, gpus=1, image=tag),
        clique("p", size, minimum, gpus=gpus, image=tag, **pace),
        strategy=COHERENT,
    )


def test_an_undo_takes_back_the_room_that_the_abandoned_pods_hold():
    pace = {"rollingUpdate": {"maxUnavailable": 2}}
    scene = Crowded(on_gpus(**pace), gpus=9).after(1)
    scene.edit(on_gpus(2, tag="app:2", **pace)).run()
    assert len(scene.ready()) < 8

    scene.edit(on_gpus(**pace)).settle(wait=31)

    assert [image(pod) for pod in scene.pods.values() if is_serving(pod)] == ["app:1"] * 8


def test_a_spare_with_no_room_is_withdrawn_once_a_step():
    scene = Crowded(on_gpus(size=4, minimum=2), gpus=6).scaled("p", 5).run().mark()

    scene.with_image("app:2").settle(wait=31)

    assert [image(pod) for pod in scene.pods.values() if is_serving(pod)] == ["app:2"] * 6
    assert max(Counter(scene.story).values()) <= 4


def test_the_pods_of_a_mended_step_are_not_taken_for_spares():
    cliques = clique("p", 4, 2), clique("l"), clique("w")
    scene = Crowded(pcs(*cliques, groups=[group("d", "lw", 2)], strategy=COHERENT))
    scene.with_image(CRASHING).run().mark()
    scene.stalled = ("s-0-p",)

    scene.with_image("app:3").run()

    assert set(Counter(scene.story).values()) == {1}
