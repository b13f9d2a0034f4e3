from grove_backends.objects import kinds
from grove_backends.plan.policy import rollout
from tests.support.replicas import grouped, settled, short, table
from tests.support.sets import clique, pcs, with_clique

SET = pcs(clique("a", 3, 2), clique("b"))


@table(
    "states, expected",
    {
        "one-ready-pod": ("", ["replace a-0 (step)"]),
        "unbound-pods-need-no-turn": ("a-2=pending", ["replace a-2"]),
        "unready-pods-first": ("a-2=crashed", ["replace a-2 (turn)"]),
        "no-ready-pod-below-the-minimum": ("a-1=crashed a-2=starting", ["replace a-1 a-2 (turn)"]),
        "not-while-a-pod-is-missing": ("a-2=gone", []),
        "not-while-the-gang-lacks-nodes": ("b-0=pending", []),
    },
)
def test_what_a_standalone_clique_loses(states, expected):
    assert settled(SET).with_image("app:2", "a").with_pods(states).asked_by(rollout) == expected


@table(
    "states, expected",
    {
        "ready": ("a-0=ready", ["replace a-1 (step)"]),
        "missing": ("a-0=gone", ["hold s-0"]),
        "unbound": ("a-0=pending", ["hold s-0"]),
        "starting": ("a-0=starting", ["hold s-0"]),
        "crashed": ("a-0=crashed", ["hold s-0"]),
    },
)
def test_the_gang_is_held_until_the_new_pod_is_ready(states, expected):
    scene = settled(SET)
    old = scene.uids()["a-0"]
    scene.with_image("app:2", "a").run_until(lambda s: s.uids().get("a-0", old) != old)

    assert scene.with_pods(states).asked_by(rollout) == expected


@table(
    "changed, states, expected",
    {
        "whole-if-one-member-changed": ("b", "", ["restart x-0-b x-0-c (step)"]),
        "one-step-if-both-did": ("bc", "", ["restart x-0-b x-0-c (step)"]),
        "none-serving-below-the-minimum": (
            "b",
            "x-0-b-0=crashed x-1-b-0=crashed",
            ["restart x-0-b x-0-c (turn)", "restart x-1-b x-1-c (turn)"],
        ),
        "unbound-needs-no-turn": (
            "b",
            "x-1-b-0=pending x-1-c-0=pending x-1-c-1=pending",
            ["restart x-1-b x-1-c", "restart x-0-b x-0-c (step)"],
        ),
    },
)
def test_what_a_group_loses(changed, states, expected):
    scene = settled(grouped()).with_image("app:2", *changed).with_pods(states)

    assert scene.asked_by(rollout) == expected


@table(
    "manifest, changed, current, tried",
    {"clique": (SET, "a", "s-0-a-0", ["a"]), "group": (grouped(), "b", 0, ["x-0-b", "x-0-c"])},
)
def test_a_step_is_stored_and_then_tried(manifest, changed, current, tried):
    scene = settled(manifest).with_image("app:2", changed)
    (first,) = rollout.intents(scene.replica())
    assert first.unrecorded.step.current == current

    scene.run_until(lambda s: not next(rollout.intents(s.replica())).unrecorded)
    (second,) = rollout.intents(scene.replica())

    assert [short(role.name) for role in second.dry_run] == tried


@table(
    "strategy, edit, expected",
    {
        "labels": (None, {"labels": {"k": "v"}}, ["replace a-0 (step)"]),
        "annotations": (None, {"annotations": {"k": "v"}}, ["replace a-0 (step)"]),
        "counts": (None, {"spec": {"replicas": 2}}, []),
        "on-delete": ({"type": "OnDelete"}, {"labels": {"k": "v"}}, []),
        "refused-by-the-backend": (None, {"annotations": {"gpu-fraction": "0.5"}}, []),
    },
)
def test_which_edits_replace_pods(strategy, edit, expected):
    manifest = pcs(clique("a", 3, 2), strategy=strategy)
    scene = settled(manifest)
    scene.patch(kinds.SET, "s", {"spec": with_clique(manifest, "a", **edit)["spec"]})

    assert scene.asked_by(rollout) == expected


@table("states, expected", {"up": ("", ["replace b-0 (step)"]), "down": ("a-0=crashed", [])})
def test_a_pod_stays_while_a_clique_that_it_starts_after_is_down(states, expected):
    scene = settled(pcs(clique("a"), clique("b"), cliqueStartupType="CliqueStartupTypeInOrder"))

    assert scene.with_image("app:2", "b").with_pods(states).asked_by(rollout) == expected


@table(
    "changed, replaced",
    {"clique": ("a", "a-0"), "group": ("b", "x-0-b-0 x-0-c-0 x-0-c-1")},
)
def test_a_bad_template_takes_down_one_step_and_no_more(changed, replaced):
    scene = settled(grouped())
    before = scene.uids()

    assert scene.with_image("crashing", changed).run().replaced_since(before) == replaced


@table(
    "states, steps",
    {
        "at-its-minimum": ("x-2-b-0=crashed", ["restart x-0-b x-0-c (step)"]),
        "below-it": ("x-1-b-0=crashed x-2-b-0=crashed", []),
    },
)
def test_a_group_gives_up_a_serving_replica_only_while_it_has_its_minimum(states, steps):
    scene = settled(grouped(3, 2)).with_image("app:2", "b").with_pods(states)

    assert [text for text in scene.asked_by(rollout) if text.endswith("(step)")] == steps
