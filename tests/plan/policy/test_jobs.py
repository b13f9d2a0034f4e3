"""What becomes of a job when its pods end."""

from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from tests.support.jobs import (
    FAIL_ON_42,
    IGNORE_DISRUPTION,
    ON_FAILURE,
    ending,
    evict,
    exited,
    job,
    pipeline,
    report,
    restarted,
    standing,
)
from tests.support.model import is_live
from tests.support.replicas import BASE, PREFIX, settled, short, table
from tests.support.sets import clique, group

ONE_RETRY = {"backoffLimit": 1}


def with_exits(scene, exits):
    """For example "w-0=1 w-1=gone". A "!" after the code marks a disruption."""
    for name, how in (word.split("=") for word in exits.split()):
        if how == "gone":
            del scene.pods[PREFIX + name]
        elif how == "evicted":
            evict(scene, PREFIX + name)
        else:
            report(scene, PREFIX + name, exited(int(how.rstrip("!")), disrupted="!" in how))
    scene.settle(wait=301)
    return scene


def live(scene):
    return " ".join(sorted(short(name) for name, pod in scene.pods.items() if is_live(pod)))


def on_codes(action, operator, *values, **more):
    return {"action": action, "onExitCodes": {"operator": operator, "values": [*values], **more}}


FREE, COUNTED, FATAL = ("Running", 2, 0), ("Running", 2, 1), ("Failed", 1, 0)


@table(
    "rules, exits, expected",
    {
        "no rule": ([], "w-0=1", COUNTED),
        "a loss": ([IGNORE_DISRUPTION], "w-0=gone", COUNTED),
        "an eviction": ([], "w-0=evicted", COUNTED),
        "an ignored eviction": ([IGNORE_DISRUPTION], "w-0=evicted", FREE),
        "peers fail with it": ([IGNORE_DISRUPTION], "w-0=1 w-1=evicted w-2=1", FREE),
        "exit 0 in a shutdown": ([IGNORE_DISRUPTION], "w-0=0!", FREE),
        "a fatal code": ([FAIL_ON_42], "w-0=1 w-1=42", FATAL),
        "another code": ([FAIL_ON_42], "w-0=41", COUNTED),
        "fatal beside ignored": ([IGNORE_DISRUPTION, FAIL_ON_42], "w-0=evicted w-1=42", FATAL),
        "the first rule wins": ([IGNORE_DISRUPTION, FAIL_ON_42], "w-0=42!", FREE),
        "in either order": ([FAIL_ON_42, IGNORE_DISRUPTION], "w-0=42!", FATAL),
        "Count hides a later rule": ([on_codes("Count", "In", 42), FAIL_ON_42], "w-0=42", COUNTED),
        "not in the list": ([on_codes("FailJob", "NotIn", 1)], "w-0=2", FATAL),
        "in the list": ([on_codes("FailJob", "NotIn", 1)], "w-0=1", COUNTED),
        "0 never matches": ([on_codes("FailJob", "NotIn", 1)], "w-0=0!", COUNTED),
        "its container": ([on_codes("Ignore", "In", 3, containerName="main")], "w-0=3", FREE),
        "another container": (
            [on_codes("Ignore", "In", 3, containerName="init")],
            "w-0=3",
            COUNTED,
        ),
    },
)
def test_the_price_of_a_failure(rules, exits, expected):
    workers = clique("w", 4, pod={"initContainers": [{"name": "init", "image": "app:1"}]})
    scene = with_exits(settled(job(workers, rules=rules, policy=ONE_RETRY)), exits)

    assert standing(scene.owner) == expected


@table(
    "deciding, exits, outcome, left",
    {
        "some": ([], "a-0=0 w-0=0", None, "w-1"),
        "all": ([], "a-0=0 w-0=0 w-1=0", "Succeeded", ""),
        "the deciding one": (["a"], "a-0=0", "Succeeded", ""),
        "the others": (["a"], "w-0=0 w-1=0", None, "a-0"),
        "success is judged first": (["a"], "a-0=0 w-0=1", "Succeeded", ""),
        "another fails first": (["a"], "w-0=1", "BackoffLimitExceeded", ""),
    },
)
def test_which_cliques_decide(deciding, exits, outcome, left):
    manifest = job(clique("a"), clique("w", 2), policy={"successCliques": deciding})
    scene = with_exits(settled(manifest), exits)

    assert (ending(scene.owner), live(scene)) == (outcome, left)


def test_every_replica_of_a_group_must_succeed():
    scene = settled(job(clique("w"), groups=[group("g", "w", 2)]))

    assert ending(with_exits(scene, "g-0-w-0=0").owner) is None
    assert ending(with_exits(scene, "g-1-w-0=0").owner) == "Succeeded"


@table(
    "steps, rerun, left",
    {
        "train fails late": (["train-0=0", "train-1=1"], "train-0 train-1", "train-0 train-1"),
        "eval fails": (
            ["train-0=0 train-1=0", "eval-0=1"],
            "eval-0 eval-1",
            "eval-0 eval-1 export-0 export-1",
        ),
        "after export": (
            ["train-0=0 train-1=0", "export-0=0 export-1=0 eval-1=0", "eval-0=gone"],
            "eval-0 eval-1",
            "eval-0 eval-1",
        ),
        "both fail at once": (
            ["train-0=0 train-1=0", "eval-0=1 export-0=1"],
            "eval-0 eval-1 export-0 export-1",
            "eval-0 eval-1 export-0 export-1",
        ),
    },
)
def test_only_the_failed_stage_runs_again(steps, rerun, left):
    scene = settled(pipeline(policy=ONE_RETRY))
    for exits in steps:
        before = scene.uids()
        with_exits(scene, exits)

    assert (scene.replaced_since(before), live(scene)) == (rerun, left)
    assert standing(scene.owner) == COUNTED


@table("parents, rerun", {"built on": (["a"], "b-0"), "not yet": (["a", "b"], "a-0 b-0")})
def test_a_clique_is_final_once_another_builds_on_it(parents, rerun):
    manifest = job(clique("a"), clique("b"), clique("c", dependsOn=parents), policy=ONE_RETRY)
    scene = with_exits(settled(manifest), "a-0=0")
    before = scene.uids()

    assert with_exits(scene, "b-0=1").replaced_since(before) == rerun


def test_a_later_stage_takes_an_edit_that_was_made_before_it():
    scene = settled(pipeline()).with_image("app:2", "eval").run()
    assert "edit of the template waits" in scene.owner["status"]["job"]["pendingChange"]

    with_exits(scene, "train-0=0 train-1=0")

    assert scene.pods["s-0-eval-0"]["spec"]["containers"][0]["image"] == "app:2"
    assert live(scene) == "eval-0 eval-1 export-0 export-1"


def test_an_attempt_keeps_its_revision_through_edits_and_a_restart():
    manifest = job(policy=ONE_RETRY)
    manifest["spec"]["revisionHistoryLimit"] = 0
    scene = settled(manifest)
    before = scene.uids()
    smaller = job(clique("v", 2), policy={**ONE_RETRY, "successCliques": ["v"]})["spec"]

    scene.with_image("app:2").run().patch(kinds.SET, "s", {"spec": smaller})
    scene.run().restart_operator()

    assert scene.run().uids() == before
    assert live(with_exits(scene, "w-0=1")) == "v-0 v-1"
    assert len(scene.objects[kinds.REVISION]) == 1


@table(
    "restarts, exits, expected",
    {
        "within the limit": ([1, 1], "", ("Running", 1, 2)),
        "beyond it": ([2, 1], "", ("Failed", 1, 3)),
        "kept through a retry": ([1], "w-0=gone", ("Running", 2, 2)),
        "none left for a retry": ([2], "w-0=gone", ("Failed", 1, 2)),
    },
)
def test_container_restarts_share_the_limit(restarts, exits, expected):
    scene = settled(job(clique("w", 2, pod=ON_FAILURE), policy={"backoffLimit": 2}))
    for index, times in enumerate(restarts):
        report(scene, f"s-0-w-{index}", restarted(times))

    assert standing(with_exits(scene.run(), exits).owner) == expected


def test_a_lowered_limit_fails_no_job_that_runs_well():
    scene = with_exits(settled(job(policy=ONE_RETRY)), "w-0=1")

    scene.patch(kinds.SET, "s", {"spec": {"runPolicy": {"backoffLimit": 0}}})

    assert standing(scene.run().owner) == COUNTED


def test_a_breach_is_a_failure():
    scene = settled(job(terminationDelay="1m")).with_pods("w-0=unready").run()

    assert ending(scene.after(59).run().owner) is None
    message = find(scene.after(2).run().owner, "Failed")["message"]
    assert message.endswith("s-0-w was below minAvailable for 1m")


def test_a_jobs_children_cannot_be_scaled():
    scene = settled(job())
    before = scene.uids()

    assert scene.scaled("w", 1).run().uids() == before
    assert scene.objects[kinds.CLIQUE]["s-0-w"]["spec"]["replicas"] == 4


@table("lost", {"podclique": kinds.CLIQUE, "podgang": kinds.GANG, "set": kinds.SET})
def test_orphaned_pods_are_not_lost(lost):
    scene = with_exits(settled(job(policy=ONE_RETRY)), "w-0=1")
    before = with_exits(scene, "w-1=0").uids()

    if lost is kinds.SET:
        scene.apply_again()
    else:
        scene.orphan(lost, "s-0-w" if lost is kinds.CLIQUE else BASE)

    assert (scene.run().uids(), standing(scene.owner)) == (before, COUNTED)


def test_the_deadline_counts_from_the_resume():
    scene = settled(job(policy={"activeDeadlineSeconds": 100})).after(90)
    for suspend, seconds in ((True, 500), (False, 100)):
        scene.patch(kinds.SET, "s", {"spec": {"suspend": suspend}})
        assert ending(scene.run().after(seconds).run().owner) is None

    assert ending(scene.after(1).run().owner) == "DeadlineExceeded"
    assert live(scene) == ""


def test_a_job_that_succeeded_unseen_beats_its_deadline():
    scene = settled(job(clique("w"), policy={"activeDeadlineSeconds": 100})).after(500)
    scene.restart_operator()

    assert ending(with_exits(scene, "w-0=0").owner) == "Succeeded"


def test_a_replica_that_has_succeeded_outlives_all_its_objects():
    scene = with_exits(settled(job(clique("w"), replicas=2)), "w-0=0")

    del scene.objects[kinds.GANG][BASE], scene.objects[kinds.CLIQUE]["s-0-w"]

    assert [*scene.run().pods] == ["s-1-w-0"]
