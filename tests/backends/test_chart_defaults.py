"""Verdicts hold for a scheduler as its own chart installs it, and for its older releases."""

from dataclasses import replace

import pytest

from grove_backends.backends.core.translation import diagnose
from grove_backends.backends.schedulers import kueue, volcano
from tests.support.gangs import (
    BLOCK,
    RACK,
    built_in,
    configured,
    grades,
    group,
    live,
    new,
    podgang,
    role,
    run,
    schema,
    spec_of,
)
from tests.support.replicas import table

NESTED = podgang(role("a", 2), role("b", 2), required=BLOCK, groups=[group("x", "a", RACK)])


@pytest.mark.parametrize(("rule", "grade"), [(False, "approximated"), (True, "enforced")])
def test_yunikorn_takes_a_queue_only_by_a_provided_rule(rule, grade):
    registry = configured("yunikorn", providedRule=rule)
    result = run("yunikorn", podgang(policy={"queue": "root.a"}), registry=registry)
    assert grades(result)["queue"] == grade


@pytest.mark.parametrize(("plugin", "grade"), [(False, "refused"), (True, "enforced")])
def test_volcano_nests_domains_only_with_its_plugin(plugin, grade):
    found = grades(run("volcano", NESTED, registry=configured("volcano", topologyPlugin=plugin)))
    assert (found["topology.gang.required"], found["topology.group.required"]) == (
        "enforced",
        grade,
    )


def test_volcano_1_12_holds_a_tier_without_the_plugin():
    older = {volcano.POD_GROUP: schema("networkTopology")}
    objects = new(volcano.QUEUE, "default"), new(volcano.HYPER_NODE, "b", {"tier": 2})
    registry = configured("volcano", tiers={BLOCK: 2})
    assert run("volcano", NESTED, live(*objects, schemas=older), registry).blocker is None


def test_a_native_domain_that_nothing_guards_is_not_called_enforced():
    result = run("default", NESTED, registry=configured("default", topologyAware=True))
    assert grades(result)["topology.gang.required"] == "approximated"


@table(
    "pack, soft, mode",
    {
        "preferred": ({"preferred": RACK}, False, None),
        "preferred-by-option": ({"preferred": RACK}, True, "soft"),
        "required": ({"required": RACK}, False, "hard"),
    },
)
def test_a_network_topology_costs_volcano_its_preemption(pack, soft, mode):
    gang = podgang(priorityClassName="high", **pack)
    result = run("volcano", gang, registry=configured("volcano", softTopology=soft))
    assert spec_of(result).get("networkTopology", {}).get("mode") == mode
    assert grades(result)["priorityClassName"] == ("approximated" if mode else "enforced")


def test_volcano_does_not_keep_min_resources_free():
    result = run("volcano", podgang(policy={"minResources": {"cpu": "8"}}))
    assert grades(result)["minResources"] == "approximated"


def kueue_with(*topologies):
    flavors = [{"name": f"f{i}"} for i in range(len(topologies))]
    return live(
        new(kueue.QUEUE, "default", {"clusterQueue": "all"}, namespace="ml"),
        new(kueue.CLUSTER_QUEUE, "all", {"resourceGroups": [{"flavors": flavors}]}),
        new(kueue.TOPOLOGY, "hall", {"levels": [{"nodeLabel": RACK}]}),
        *(new(kueue.FLAVOR, f"f{i}", {"topologyName": t}) for i, t in enumerate(topologies)),
    )


@table(
    "topologies, options, native",
    {
        "every-flavor-has-one": (["hall", "hall"], {}, True),
        "one-has-none": (["hall", None], {}, False),
        "no-flavor-is-known": ([], {}, False),
        "turned-off": (["hall"], {"topologyAware": False}, False),
    },
)
def test_kueues_mode_follows_the_queues_flavors(topologies, options, native):
    gang, registry = podgang(role("a", 2, required=RACK)), configured("kueue", **options)
    result = run("kueue", gang, kueue_with(*topologies), registry)
    assert ("topologyRequest" in spec_of(result)["podSets"][0]) is native
    assert ("affinity" in result.marks["a"].spec) is not native


@table(
    "minimums, pack, grade",
    {
        "a-leader-and-workers": ((1, 3), {"required": RACK}, "enforced"),
        "two-larger-roles": ((2, 3), {"required": RACK}, "refused"),
        "three-roles": ((1, 1, 3), {"required": RACK}, "refused"),
        "a-level-that-it-lacks": ((1, 3), {"preferred": BLOCK}, "ignored"),
    },
)
def test_kueue_holds_a_domain_across_a_leader_and_its_workers(minimums, pack, grade):
    gang = podgang(*(role(f"r{i}", n) for i, n in enumerate(minimums)), **pack)
    result = run("kueue", gang, kueue_with("hall"))
    requests = [pod_set.get("topologyRequest") for pod_set in spec_of(result)["podSets"]]
    assert grades(result)[f"topology.gang.{next(iter(pack))}"] == grade
    wanted = {"required": RACK, "podSetGroupName": "llm-0"} if grade == "enforced" else None
    assert requests == [wanted] * len(minimums)


@pytest.mark.parametrize(("roles", "fits"), [(8, True), (9, False)])
def test_kueues_limit_on_roles_is_its_crds(roles, fits):
    older = {"properties": {"spec": {"properties": {"podSets": {"maxItems": 8}}}}}
    cluster = replace(kueue_with(), schemas={kueue.WORKLOAD: older})
    result = run("kueue", podgang(*(role(f"r{i}", 1) for i in range(roles))), cluster)
    assert (result.blocker and result.blocker.reason) == (None if fits else "TooManyRoles")


def test_a_koordinator_quota_may_be_in_a_namespace_that_is_not_watched():
    gang = podgang(policy={"queue": "central"})
    assert run("koordinator", gang, live()).blocker.reason == "QueueMissing"
    result = run("koordinator", gang, replace(live(), namespaces=("ml",)))
    assert (result.blocker, grades(result)["queue"]) == (None, "approximated")


@table(
    "backend, message, reason",
    {
        "elastic-quota": (
            "coscheduling",
            "0/2 nodes are available: Pod ml/a is rejected in PreFilter because ElasticQuota ml "
            "is more than Max.",
            "OverQuota",
        ),
        "all-elastic-quotas": (
            "coscheduling",
            "0/2 nodes are available: Pod ml/a is rejected in PreFilter because total "
            "ElasticQuota used is more than min.",
            "OverQuota",
        ),
        "config-map": (
            "kai",
            "no nodes with enough resources were found: Missing required configmaps: [weights]",
            "PodRefused",
        ),
    },
)
def test_what_is_not_about_room_is_not_called_no_room(backend, message, reason):
    assert diagnose(built_in(), backend, [], [message], live()).reason == reason


@table(
    "backend, policy, queue, grade",
    {
        "its-own": (
            "kai",
            {"queue": "all", "queues": {"kai": "k", "volcano": "v"}},
            "k",
            "enforced",
        ),
        "the-common-one": ("volcano", {"queue": "all", "queues": {"kai": "k"}}, "all", "enforced"),
        "none-for-it": ("volcano", {"queues": {"kai": "k"}}, "default", "ignored"),
    },
)
def test_each_backend_has_its_queue(backend, policy, queue, grade):
    result = run(backend, podgang(policy=policy))
    assert (spec_of(result)["queue"], grades(result)["queue"]) == (queue, grade)
