"""What becomes of a job when its pods end."""

from dataclasses import replace

from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from grove_backends.plan.edits.undo import undone
from grove_backends.plan.world import World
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
from tests.support.manifests import binding
from tests.support.model import is_live
from tests.support.replicas import BASE, PREFIX, WORLD, Scene, settled, short, table
from tests.support.sets import clique, group

ONE_RETRY = {"backoffLimit": 1}


def with_exits(scene, exits, wait=301):
    """For example "w-0=1 w-1=gone". A "!" after the code marks a disruption."""
    for name, how in (word.split("=") for word in exits.split()):
        if how == "gone":
            del scene.pods[PREFIX + name]
        elif how == "evicted":
            evict(scene, PREFIX + name)
        else:
            report(scene, PREFIX + name, exited(int(how.rstrip("!")), disrupted="!" in how))
    scene.settle(wait=wait)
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


TRAINED = "train-0=0 train-1=0"
TIMEOUT = {"scheduleTimeoutSeconds": 60}


def edited(scene, **spec):
    scene.patch(kinds.SET, "s", {"spec": spec})
    return scene.run()


@table("no_room, freed", {"one has no node": ("export", ""), "one is split": ("eval-1", "eval")})
def test_a_timeout_frees_only_the_stage_that_is_partly_placed(no_room, freed):
    scene = with_exits(settled(pipeline(schedulingPolicy=TIMEOUT), no_room), TRAINED, 0)
    before = scene.uids()

    replaced = scene.after(62).run().replaced_since(before).split()

    assert {name.partition("-")[0] for name in replaced} == {*freed.split()}


def test_a_stages_scaled_gangs_do_not_wait_for_another_stage():
    scene = settled(pipeline(groups=[group("g", ["eval"], 2)]), no_room="export")

    assert "g-1-eval-0" in live(with_exits(scene, TRAINED))


@table("between", {"a resume": "suspend", "a finished pod goes": "finish"})
def test_container_restarts_outlast_their_pods(between):
    scene = settled(job(clique("w", 2, pod=ON_FAILURE), policy={"backoffLimit": 2}))
    report(scene, "s-0-w-0", restarted(2))
    if between == "suspend":
        edited(edited(scene.run(), suspend=True), suspend=False)
    else:
        with_exits(with_exits(scene.run(), "w-0=0"), "w-0=gone")

    report(scene, "s-0-w-1", restarted(1))

    assert standing(scene.run().owner) == ("Failed", 1, 3)


def test_a_member_that_is_added_to_a_finished_group_runs():
    cliques = [clique("a"), clique("e", dependsOn=["a"])]
    scene = settled(job(*cliques, groups=[group("g", "a", 2)]))
    edited(scene, **job(*cliques, clique("n"), groups=[group("g", "an", 2)])["spec"])

    assert live(with_exits(scene, "g-0-a-0=0 g-1-a-0=0")) == "e-0 g-0-n-0 g-1-n-0"
    assert ending(with_exits(scene, "e-0=0 g-0-n-0=0 g-1-n-0=0").owner) == "Succeeded"


def test_a_last_pod_that_succeeds_as_the_job_is_suspended_completes_it():
    scene = settled(job(clique("w")))
    scene.patch(kinds.SET, "s", {"spec": {"suspend": True}})
    scene.run_until(lambda found: found.spec().get("suspended"))

    assert ending(with_exits(scene, "w-0=0").owner) == "Succeeded"
    assert live(edited(scene, suspend=False)) == ""


def test_an_attempt_keeps_its_size_without_its_revision():
    scene = settled(job())
    before = scene.uids()
    edited(scene, **job(clique("w", 2))["spec"]).objects[kinds.REVISION].clear()
    scene.restart_operator()

    assert scene.run().uids() == before
    assert ending(with_exits(scene, "w-0=0 w-1=0").owner) is None


def test_an_undo_takes_back_a_jobs_counts_too():
    scene = settled(job())
    first = scene.run().memory.running
    edited(scene, **job(clique("w", 2, image="app:2"))["spec"])

    template, _ = undone(first, scene.owner["spec"], scene.memory.running)

    assert "pendingChange" not in edited(scene, template=template).owner["status"]["job"]


def test_a_retry_does_not_take_an_edit_that_the_backend_refuses():
    scene = settled(job(clique("w"), backend="kueue", policy=ONE_RETRY))
    too_many = [clique(f"c{index}") for index in range(19)]

    edited(scene, template={"cliques": too_many})

    assert find(scene.owner, "Translated")["reason"] == "TooManyRoles"
    assert live(with_exits(scene, "w-0=1")) == "w-0"


def test_one_stage_chooses_the_required_domain_for_all():
    scene = Scene(pipeline(topologyConstraint={"pack": {"required": "rack"}}), racked_world())
    scene.bindings = {"b": binding("b")}
    scene.no_room = "eval"
    assert live(with_exits(scene.run(), TRAINED, 0)) == "eval-0 eval-1"

    scene.no_room = ""

    assert (
        "=r1" in scene.run().pods["s-0-export-0"]["metadata"]["annotations"]["grove.io/pinned-to"]
    )


def racked_world():
    keys = {level["key"]: "r1" for level in binding("b")["spec"]["levels"]}
    return World(WORLD.registry, replace(WORLD.cluster, offline=False), node_labels=lambda _: keys)


def test_a_replica_that_has_succeeded_is_not_waited_for():
    scene = settled(job(clique("a"), clique("w"), replicas=2, policy={"successCliques": ["a"]}))

    assert find(with_exits(scene, "a-0=0").owner, "Ready")["status"] == "True"


def test_the_last_failure_is_of_any_replica():
    scene = settled(job(clique("a"), replicas=2, policy={"backoffLimit": 3}))
    with_exits(with_exits(scene, "a-0=1"), "a-0=2")
    report(scene, "s-1-a-0", exited(3))

    assert scene.run().owner["status"]["job"]["lastFailure"].endswith("code 3")


def test_claims_go_with_their_stage_and_with_a_suspension():
    def sharing(scope):
        return {"resourceSharing": [{"name": "gpu", "scope": scope}]}

    requests = [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]
    template = {"name": "gpu", "templateSpec": {"spec": {"devices": {"requests": requests}}}}
    cliques = clique("a", **sharing("PerReplica")), clique("b", dependsOn=["a"])
    scene = settled(
        job(
            *cliques,
            groups=[group("g", "b", **sharing("AllReplicas"))],
            resourceClaimTemplates=[template],
            **sharing("AllReplicas"),
        )
    )
    claims = scene.objects[kinds.CLAIM]
    assert sorted(claims) == ["s-0-a-0-gpu", "s-all-gpu"]

    with_exits(scene, "a-0=0")
    assert sorted(claims) == ["s-0-g-all-gpu", "s-all-gpu"]
    edited(scene, suspend=True)
    assert not claims
    edited(scene, suspend=False)
    assert sorted(claims) == ["s-0-g-all-gpu", "s-all-gpu"]
    with_exits(scene, "g-0-b-0=1")
    assert not claims


def test_a_failure_that_is_seen_first_keeps_the_other_replicas_counts():
    scene = settled(job(clique("w"), replicas=2, rules=[FAIL_ON_42], policy=ONE_RETRY))
    report(with_exits(scene, "w-0=1"), "s-1-w-0", exited(42))
    scene.restart_operator()

    for key in (None, 1, 1, None):
        scene.carry_out(scene.plan(key))

    assert standing(scene.owner) == ("Failed", 2, 1)
