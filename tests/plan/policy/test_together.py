from grove_backends.objects import kinds
from grove_backends.plan.policy import together
from tests.support.jobs import report, restarted
from tests.support.replicas import grouped, settled, table
from tests.support.sets import clique, group, pcs

UNIT = "restart x-1-b x-1-c"


def manifest(of_set=None, of_group=None):
    found = grouped(restartTogether=of_set) if of_set else grouped()
    if of_group:
        found["spec"]["template"]["podCliqueScalingGroups"][0]["restartTogether"] = of_group
    return found


@table(
    "of_set, of_group, states, expected",
    {
        "by default": (None, None, "x-1-c-0=gone", []),
        "OnBreach": ("OnBreach", "OnBreach", "x-1-c-0=gone", []),
        "gone": (None, "OnPodLoss", "x-1-c-0=gone", [UNIT]),
        "terminating": (None, "OnPodLoss", "x-1-c-0=terminating", [UNIT]),
        "failed": (None, "OnPodLoss", "x-1-c-0=failed", [UNIT]),
        "unready": (None, "OnPodLoss", "x-1-c-0=unready", []),
        "outside the group": (None, "OnPodLoss", "a-0=gone", []),
        "in the base gang": (None, "OnPodLoss", "x-0-b-0=gone", ["restart x-0-b x-0-c"]),
        "the set's": ("OnPodLoss", None, "x-1-c-0=gone", ["restart s-0"]),
        "the set's wins": ("OnPodLoss", "OnPodLoss", "x-1-c-0=gone", ["restart s-0"]),
    },
)
def test_what_a_loss_restarts(of_set, of_group, states, expected):
    assert settled(manifest(of_set, of_group)).with_pods(states).asked_by(together) == expected


@table("mode, expected", {"no": ("OnPodLoss", []), "yes": ("OnContainerRestart", [UNIT])})
def test_whether_a_container_restart_counts(mode, expected):
    scene = settled(manifest(of_group=mode))
    report(scene, "s-0-x-1-c-0", restarted(1))

    assert scene.asked_by(together) == expected


def test_a_pod_that_never_had_a_node_is_no_loss():
    scene = settled(manifest("OnPodLoss"), no_room="a-1")

    assert scene.with_pods("a-1=gone").asked_by(together) == []


def test_a_gang_that_was_bound_unseen_can_lose_a_pod():
    scene = settled(manifest(of_group="OnPodLoss"), no_room="x-1")

    assert scene.fork().with_pods("x-1-b-0=gone").asked_by(together) == []
    assert scene.with_pods("x-1-b-0=gone x-1-c-0=ready").asked_by(together) == [UNIT]


def test_restarts_back_off_and_no_pod_comes_back_alone():
    scene = settled(manifest(of_group="OnPodLoss")).with_pods("x-1-c-0=gone").run()

    for pause in (5, 10):
        before = scene.uids()
        assert scene.with_pods("x-1-c-0=gone").asked_by(together) == [f"wake in {pause}s"]
        assert "s-0-x-1-c-0" not in scene.run().pods
        assert scene.after(pause).run().replaced_since(before) == "x-1-b-0 x-1-c-0 x-1-c-1"


def test_a_role_that_is_joining_restarts_nothing():
    scene = settled(manifest("OnPodLoss"))
    cliques = scene.owner["spec"]["template"]["cliques"]
    added = {**cliques[0], "name": "new", "spec": {**cliques[0]["spec"], "roleName": "new"}}
    scene.patch(kinds.SET, "s", {"spec": {"template": {"cliques": [*cliques, added]}}})
    scene.run_until(lambda s: s.pods.get("s-0-new-0", {"spec": {}})["spec"].get("nodeName"))

    assert scene.with_pods("new-0=failed").asked_by(together) == []


def test_a_pod_comes_back_alone_if_the_restart_would_not_fit_the_quota():
    groups = [group("x", "w", restartTogether="OnPodLoss")]
    scene = settled(pcs(clique("w", 2), groups=groups))
    scene.pod_quota = 2
    bigger = pcs(clique("w", 4, 4, image="app:2"), groups=groups)
    scene.patch(kinds.SET, "s", {"spec": bigger["spec"]})
    before = scene.run().uids()

    scene.with_pods("x-0-w-0=gone").run()

    assert (scene.replaced_since(before), len(scene.pods)) == ("x-0-w-0", 2)


def test_a_replica_of_a_group_that_is_scaled_away_and_back_has_lost_nothing():
    scene = settled(manifest("OnPodLoss"))
    before = scene.uids()
    scene.patch(kinds.GROUP, "s-0-x", {"spec": {"replicas": 1}})
    scene.run_until(lambda found: "s-0-x-1-b" not in found.objects[kinds.CLIQUE])
    assert "s-0-x-0" in scene.objects[kinds.GANG]

    scene.patch(kinds.GROUP, "s-0-x", {"spec": {"replicas": 2}})

    assert scene.run().replaced_since(before) == "x-1-b-0 x-1-c-0 x-1-c-1"
