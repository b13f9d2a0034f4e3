import pytest

from grove_backends.api import labels
from grove_backends.objects import kinds
from grove_backends.objects.meta import labels_of
from grove_backends.plan.cliqueset.acceptance import References, decide
from grove_backends.plan.policy import fallback
from tests.support.replicas import BASE, JOB, SCALED, WORLD, grouped, settled, table
from tests.support.sets import clique, pcs

EVERYONE = ("a", "x")


def policy(*backends, **more):
    return {"schedulingPolicy": {"fallback": {"backends": [*backends], "afterSeconds": 60}, **more}}


SET = grouped(backend="kai", **policy("volcano", "koordinator"))


def where(scene, gang=BASE):
    stored = scene.objects[kinds.GANG][gang]
    assert labels_of(stored)[labels.BACKEND] == stored["spec"]["epoch"]["backend"]
    return stored["spec"]["epoch"]["backend"]


@table(
    "manifest, no_room, states, waited, expected",
    {
        "waiting": (SET, EVERYONE, "", 0, ["wake in 61s"]),
        "never-early": (SET, EVERYONE, "", 60, ["wake in 1s"]),
        "due-but-not-its-scaled-gang": (SET, EVERYONE, "", 61, ["move s-0 to volcano"]),
        "a-scaled-gang-alone": (SET, "x-1", "", 61, ["move s-0-x-0 to volcano"]),
        "it-holds-a-node": (SET, "a", "", 61, []),
        "it-runs": (SET, "", "", 61, []),
        "it-has-run": (SET, "", "x-1-b-0=pending x-1-c-0=pending x-1-c-1=pending", 61, []),
        "no-policy": (grouped(backend="kai"), EVERYONE, "", 9999, []),
        "not-to-where-it-is": (
            *(grouped(backend="kai", **policy("kai", "kueue")), EVERYONE, "", 61),
            ["move s-0 to kueue"],
        ),
        "past-one-that-refuses": (
            pcs(
                clique("a", annotations={"gpu-fraction": "0.5"}),
                backend="volcano",
                **policy("kueue", "kai"),
            ),
            *("a", "", 61, ["move s-0 to kai"]),
        ),
        "all-refuse": (
            pcs(clique("a", annotations={"gpu-fraction": "0.5"}), backend="kai", **policy("kueue")),
            *("a", "", 61, []),
        ),
    },
)
def test_only_a_gang_that_was_never_placed_falls_back(manifest, no_room, states, waited, expected):
    assert settled(manifest, no_room).with_pods(states).after(waited).asked_by(fallback) == expected


def test_each_backend_gets_its_time_and_the_last_keeps_the_gang():
    scene, visited = settled(SET, EVERYONE), []
    for _ in range(8):
        scene.restart_operator()
        visited.append(where(scene.after(31).run()))

    assert visited == ["kai", *["volcano"] * 2, *["koordinator"] * 5]
    assert scene.spec()["fallback"]["left"] == "kai"
    assert [e.backends for e in scene.events if e.reason == "GangFallingBack"] == [
        ("kai", "volcano"),
        ("volcano", "koordinator"),
    ]


def fallen_back(manifest=SET):
    scene = settled(manifest, EVERYONE).after(61).run()
    scene.no_room = ""
    return scene.run()


def test_a_scaled_gangs_time_begins_when_it_may_start():
    scene = settled(SET, EVERYONE).after(61).run()
    scene.no_room = "x-1"
    assert where(scene.run().after(60).run(), SCALED) == "kai"
    assert where(scene.after(1).run(), SCALED) == "volcano"


@table(
    "change",
    {
        "the-policy-is-removed": lambda scene: scene.patch(
            kinds.SET, "s", {"spec": {"template": {"schedulingPolicy": None}}}
        ),
        "the-podgang-is-lost": lambda scene: scene.delete(kinds.GANG, BASE),
        "the-operator-restarts": lambda scene: scene.restart_operator(),
    },
)
def test_a_gang_that_runs_on_its_fallback_stays(change):
    scene = fallen_back()
    before = scene.uids()

    change(scene)

    assert (where(scene.run().after(9999).run()), scene.uids()) == ("volcano", before)


def test_a_gang_that_has_been_placed_stays_through_a_restart():
    scene = fallen_back()
    scene.no_room = EVERYONE
    scene.with_next_epoch().run()
    assert not any(pod["spec"].get("nodeName") for name, pod in scene.pods.items() if "-a-" in name)
    assert where(scene.after(9999).run()) == "volcano"


def test_a_switch_takes_it_off_its_fallback():
    scene = fallen_back().with_backend("kueue").run()
    assert (where(scene), scene.spec()["fallback"]) == ("kueue", {"placed": True})


def test_the_extra_of_a_switch_does_not_fall_back_and_so_nothing_that_serves_is_moved():
    surge = {"maxSurge": 1, "maxUnavailable": 0}
    scene = settled(pcs(clique("a", 2), backend="kai", strategy=surge, **policy("kai")))
    before = scene.uids()
    scene.advance_pod = lambda name: None

    scene.with_backend("volcano").run().after(9999).run()

    assert where(scene, "s-1") == "volcano"
    assert before.items() <= scene.uids().items()


def test_a_gang_that_its_user_has_labelled_stays():
    scene = settled(SET, EVERYONE)
    scene.patch(kinds.GANG, BASE, {"metadata": {"labels": {labels.BACKEND: "volcano"}}})
    assert where(scene.run().after(9999).run()) == "volcano"


def test_the_time_of_a_suspension_does_not_count():
    scene = settled(SET, EVERYONE)
    for suspend in (True, False):
        scene.patch(kinds.SET, "s", {"spec": {"suspend": suspend}})
        scene.run().after(9999 * suspend)
    assert where(scene.run()) == "kai"


def test_a_job_spends_no_retry_on_it():
    manifest = pcs(clique("a", 2, pod=JOB), backend="kai", **policy("volcano"))
    manifest["spec"]["runPolicy"] = {}
    scene = fallen_back(manifest)
    assert (where(scene), scene.owner["status"]["job"]["state"]) == ("volcano", "Running")
    assert scene.owner["status"]["job"].get("attempt", 1) == 1


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        (policy(), "fallback.backends", "empty"),
        (policy("volcan"), "fallback.backends[0]", "volcano"),
        (policy("kai", "kai"), "fallback.backends[1]", "once"),
        (policy("kai", queues={"kia": "a"}), "queues.kia", "not a backend"),
        (policy("kai", queues={"kai": ""}), "queues.kai", "empty"),
        (policy("kai", queues={"kai": "a b"}), "queues.kai", "label value"),
    ],
)
def test_a_mistake_is_named(fields, field, words):
    (problem,) = decide(pcs(clique("a"), **fields), None, WORLD, References()).problems
    assert problem.field == f"spec.template.schedulingPolicy.{field}" and words in str(problem)
