import pytest

from grove_backends.backends.core.translation import revise
from grove_backends.backends.schedulers.volcano import HYPER_NODE, POD_GROUP, QUEUE
from tests.support.gangs import (
    BLOCK,
    HOST,
    RACK,
    built_in,
    configured,
    grades,
    group,
    live,
    new,
    podgang,
    random_podgang,
    role,
    run,
    schema,
    spec_of,
)

OPEN = new(QUEUE, "default", status={"state": "Open"})
RACKS = new(HYPER_NODE, "rack-0", {"tier": 1, "tierName": RACK})
V1_11, V1_13 = {POD_GROUP: schema("minMember")}, {POD_GROUP: schema("networkTopology.mode")}


def matching(spec, marks):
    """The policy that Volcano would put the pod under."""
    for policy in spec["subGroupPolicy"]:
        if policy["labelSelector"]["matchLabels"].items() <= marks.labels.items():
            assert policy["matchLabelKeys"] and set(policy["matchLabelKeys"]) <= marks.labels.keys()
            return policy
    raise AssertionError("no policy matches")


def test_a_cpu_leader_and_gpu_workers_are_different_tasks():
    roles = (
        role("leader", 1),
        role("worker", 3, 4, requests={"nvidia.com/gpu": "8"}),
        role("z", 0, 1),
    )
    result = run("volcano", podgang(*roles, policy={"preemptible": False}))
    spec = spec_of(result)
    assert (spec["minMember"], spec["minTaskMember"]) == (4, {"leader": 1, "worker": 3, "z": 0})
    assert spec["minResources"] == {
        "cpu": "2",
        "memory": "4Gi",
        "nvidia.com/gpu": "24",
        "pods": "4",
    }
    policies = [matching(spec, marks) for marks in result.marks.values()]
    assert [(p["subGroupSize"], p["minSubGroups"]) for p in policies] == [(1, 1), (3, 1), (1, 0)]
    for name, marks in result.marks.items():
        assert marks.annotations == {
            "scheduling.k8s.io/group-name": result.objects[0][1]["metadata"]["name"],
            "volcano.sh/task-spec": name,
            "volcano.sh/preemptable": "false",
        }
    assert result.spares == "at_once"


def test_before_1_14_spares_wait():
    result = run("volcano", cluster=live(OPEN, schemas=V1_11))
    assert set(spec_of(result)) == {"minMember", "minTaskMember", "minResources", "queue"}
    assert (result.spares, grades(result)["roleMinimums"]) == ("after_minimum", "enforced")


def test_an_idle_gang_reserves_nothing():
    assert "minResources" not in spec_of(run("volcano", minimums={"worker": 0}))


@pytest.mark.parametrize(
    ("phase", "condition", "kept"),
    [
        ("Pending", "Scheduled", False),
        ("Pending", "Unschedulable", True),
        ("Inqueue", "Scheduled", True),
        ("Running", "Scheduled", True),
    ],
)
def test_a_gang_that_was_placed_is_readmitted_without_min_resources(phase, condition, kept):
    rendered = run("volcano").objects[0][1]
    stored = rendered | {"status": {"phase": phase, "conditions": [{"type": condition}]}}
    spec = revise(built_in(), "volcano", rendered, stored)["spec"]
    assert rendered["spec"].keys() - spec.keys() == (set() if kept else {"minResources"})


def test_keys_for_the_resourcequota_plugin():
    gpu = {"cpu": "1", "nvidia.com/gpu": "1"}
    gang = podgang(role("w", 2, requests=gpu, limits=gpu))
    spec = spec_of(run("volcano", gang, registry=configured("volcano", resourceQuota=True)))
    added = {"pods", "requests.cpu", "requests.nvidia.com/gpu", "limits.cpu"}
    assert spec["minResources"] == dict.fromkeys({*gpu, *added}, "2")


def test_pods_that_request_nothing_weaken_the_gang():
    result = run("volcano", podgang(role("a", 1, requests={}), role("b", 2)))
    assert grades(result)["allOrNothing"] == "approximated"


@pytest.mark.parametrize(
    ("queues", "reason"),
    [
        ([OPEN], None),
        ([], "QueueMissing"),
        ([new(QUEUE, "default", status={"state": "Closing"})], "QueueClosed"),
        ([OPEN, new(QUEUE, "child", {"parent": "default"})], "QueueClosed"),
    ],
)
def test_no_group_is_offered_to_a_queue_that_is_missing_or_closed(queues, reason):
    result = run("volcano", cluster=live(*queues))
    assert (result.blocker and result.blocker.reason, result.usable) == (reason, True)


@pytest.mark.parametrize("tiers", [{}, {RACK: 1, BLOCK: 2}])
def test_only_a_hard_topology_has_a_tier_and_the_minimums_add_up(tiers):
    registry = configured("volcano", tiers=tiers)
    for seed in range(200):
        result = run("volcano", random_podgang(seed), registry=registry)
        spec = spec_of(result)
        policies = spec["subGroupPolicy"]
        for topology in (
            one["networkTopology"] for one in (spec, *policies) if "networkTopology" in one
        ):
            tier_fields = topology.keys() & {"highestTierName", "highestTierAllowed"}
            assert len(tier_fields) == (topology["mode"] == "hard")
        assert len({policy["name"] for policy in policies}) == len(policies)
        assert sum(spec["minTaskMember"].values()) == spec["minMember"]
        members = dict.fromkeys((policy["name"] for policy in policies), 0)
        for marks in result.marks.values():
            task = marks.annotations["volcano.sh/task-spec"]
            members[matching(spec, marks)["name"]] += spec["minTaskMember"][task]
        assert members == {p["name"]: p["subGroupSize"] * p["minSubGroups"] for p in policies}


@pytest.mark.parametrize(
    ("cluster", "tiers", "topology"),
    [
        (live(OPEN, RACKS), {}, {"mode": "hard", "highestTierName": RACK}),
        (live(OPEN, RACKS, schemas=V1_13), {RACK: 1}, {"mode": "hard", "highestTierAllowed": 1}),
        (live(OPEN, RACKS, schemas=V1_13), {RACK: 2}, None),
        (live(OPEN, RACKS, schemas=V1_13), {}, None),
        (live(OPEN, RACKS, schemas=V1_11), {RACK: 1}, None),
        (live(OPEN, new(HYPER_NODE, "b", {"tier": 1, "tierName": BLOCK})), {}, None),
    ],
)
def test_a_tier_is_used_only_if_it_exists_and_affinity_backs_it(cluster, tiers, topology):
    result = run("volcano", podgang(required=RACK), cluster, configured("volcano", tiers=tiers))
    assert spec_of(result).get("networkTopology") == topology
    assert grades(result)["topology.gang.required"] == ("enforced" if topology else "approximated")
    assert "podAffinity" in result.marks["worker"].spec["affinity"]
    assert result.spares == "after_minimum"


def test_a_role_inside_a_constrained_group_falls_to_affinity():
    roles = role("a", 2, required=HOST), role("b", 3)
    gang = podgang(*roles, required=BLOCK, groups=[group("x", "ab", RACK)])
    result = run("volcano", gang, registry=configured("volcano", topologyPlugin=True))
    (policy,) = spec_of(result)["subGroupPolicy"]
    assert (policy["subGroupSize"], policy["networkTopology"]["highestTierName"]) == (5, RACK)
    assert list(grades(result).values())[2:] == ["enforced", "enforced", "approximated"]
    assert HOST in str(result.marks["a"].spec["affinity"]["podAffinity"])
