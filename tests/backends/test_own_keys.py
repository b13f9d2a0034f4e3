"""A scheduler's own labels and annotations are translated, passed on, or given a verdict."""

import pytest

from grove_backends.backends import Cluster
from grove_backends.backends.core.registry import load_registry
from grove_backends.backends.core.settings import BackendSettings
from grove_backends.backends.keys import is_among, verdict_name
from grove_backends.backends.priorities import PRIORITY_CLASS
from grove_backends.backends.schedulers import kai, kueue
from tests.support.gangs import (
    BLOCK,
    BUILT_IN,
    RACK,
    built_in,
    configured,
    grades,
    live,
    new,
    output,
    podgang,
    role,
    run,
    schema,
    spec_of,
)
from tests.support.replicas import table

KAI, KUEUE = "kai.scheduler/", "kueue.x-k8s.io/"
REQUIRED, POOL = f"{KAI}topology-required-placement", f"{KAI}node-pool"
TIER, MODE = "volcano.sh/network-topology-highest-tier", "volcano.sh/network-topology-mode"
PREFIXES = {
    "coscheduling": "scheduling.x-k8s.io/",
    "kai": KAI,
    "koordinator": "scheduling.koordinator.sh/",
    "kueue": KUEUE,
    "volcano": "volcano.sh/",
    "yunikorn": "yunikorn.apache.org/",
}
KAI_QUEUE = new(kai.QUEUE, "default-queue")
LEVELS = [{"nodeLabel": BLOCK}, {"nodeLabel": RACK, "alias": "rack"}]


def on_set(keys, **fields):
    return podgang(metadata={"annotations": keys}, **fields)


def on_cliques(*keys, **fields):
    return podgang(*(role(f"r{i}", 2, hints=hints) for i, hints in enumerate(keys)), **fields)


@pytest.mark.parametrize(
    ("key", "found"),
    [
        *[("volcano.sh/a", True), ("scheduling.volcano.sh/a", True), ("bare", True)],
        *[("notvolcano.sh/a", False), ("volcano.sh.evil/a", False), ("volcano.sh", False)],
        ("example.com/bare", False),
    ],
)
def test_a_prefix_covers_its_subdomains_and_nothing_else(key, found):
    assert is_among(key, ("volcano.sh/", "bare")) is found


@pytest.mark.parametrize("backend", BUILT_IN)
@pytest.mark.parametrize("owner", PREFIXES)
@pytest.mark.parametrize("place", [on_set, on_cliques])
def test_no_key_of_any_scheduler_is_dropped_in_silence(backend, owner, place):
    key = f"{PREFIXES[owner]}from-a-later-release"
    result = run(backend, place({key: "1"}))
    reaches_scheduler = place is on_cliques or key in str(output(result))
    passed_on = backend == owner != "kueue" and reaches_scheduler
    assert grades(result).get(key) == (None if passed_on else "ignored")


def test_a_key_is_known_even_if_its_backend_is_not_enabled():
    registry = load_registry(BackendSettings(enabled=["default"]))
    assert registry.hints({POOL: "a", "team": "x"}, {}) == {POOL: "a"}
    assert grades(run("default", on_set({POOL: "a"}), registry=registry))[POOL] == "ignored"


def test_kais_priority_label_is_not_taken_for_the_requirement():
    found = grades(run("volcano", on_set({"priorityClassName": "x"}, priorityClassName="y")))
    assert (found["priorityClassName"], found["label.priorityClassName"]) == ("enforced", "ignored")


def test_a_long_value_does_not_reach_the_podgang():
    assert built_in().hints({}, {"volcano.sh/x": "x" * 2000}) == {"volcano.sh/x": ""}


@table(
    "backend, key, fields, grade",
    {
        "kai-s-domain": ("volcano", REQUIRED, {}, "refused"),
        "volcano-s-tier": ("kai", TIER, {}, "refused"),
        "kueue-s-domain": ("default", f"{KUEUE}podset-required-topology", {}, "refused"),
        "stated-portably-too": ("volcano", REQUIRED, {"required": RACK}, "ignored"),
        "kai-s-segments": ("kai", f"{KAI}segment-topology-required-placement", {}, "refused"),
        "kueue-s-slices": ("kueue", f"{KUEUE}podset-slice-required-topology", {}, "refused"),
        "koordinator-s-gather": (
            *("koordinator", "gang.scheduling.koordinator.sh/network-topology-spec"),
            *({}, "refused"),
        ),
    },
)
def test_a_required_domain_that_would_be_lost_is_refused(backend, key, fields, grade):
    result = run(backend, on_set({key: RACK}, **fields))
    assert (grades(result)[key], bool(result.blocker)) == (grade, grade == "refused")


@table(
    "backend, key",
    {
        "overwritten": ("yunikorn", "yunikorn.apache.org/app-id"),
        "for-a-grouper": ("kai", f"{KAI}batch-min-member"),
        "for-a-controller": ("volcano", "scheduling.volcano.sh/group-min-member"),
        "beside-a-podgroup": ("koordinator", "gang.scheduling.koordinator.sh/min-available"),
    },
)
def test_a_key_that_the_pods_carry_in_vain_is_reported(backend, key):
    assert grades(run(backend, on_cliques({key: "3"})))[key] == "ignored"


@pytest.mark.parametrize("place", [on_set, on_cliques])
@table(
    "key, value, field, expected",
    {
        "class": ("priorityClassName", "inference", "priorityClassName", "inference"),
        "safe": (f"{KAI}preemptibility", "non-preemptible", "preemptibility", "non-preemptible"),
        "misspelt": (f"{KAI}preemptibility", "never", "preemptibility", None),
        "delay": (f"{KAI}preemption-delay", "5m", "preemptionDelay", "5m"),
        "negative-delay": (f"{KAI}preemption-delay", "-5m", "preemptionDelay", None),
        "stale": (f"{KAI}staleness-grace-period", "-10s", "stalenessGracePeriod", "-10s"),
        "no-duration": (f"{KAI}staleness-grace-period", "1d", "stalenessGracePeriod", None),
    },
)
def test_what_kais_pod_grouper_reads_reaches_the_podgroup(place, key, value, field, expected):
    result = run("kai", place({key: value}))
    assert spec_of(result).get(field) == expected
    assert grades(result)[verdict_name(key)] == ("enforced" if expected else "ignored")


@table(
    "gang, cluster, key",
    {
        "the-policy-wins": (
            on_set({f"{KAI}preemptibility": "preemptible"}, policy={"preemptible": False}),
            *(None, f"{KAI}preemptibility"),
        ),
        "no-such-class": (on_set({"priorityClassName": "x"}), live(KAI_QUEUE), "priorityClassName"),
        "older-release": (
            on_set({f"{KAI}preemption-delay": "5m"}),
            live(KAI_QUEUE, schemas={kai.POD_GROUP: schema("minSubGroup")}),
            f"{KAI}preemption-delay",
        ),
    },
)
def test_a_key_that_kai_cannot_take_is_reported(gang, cluster, key):
    result = run("kai", gang, cluster)
    assert (grades(result)[verdict_name(key)], result.blocker) == ("ignored", None)


@pytest.mark.parametrize("level", [RACK, "rack"])
def test_kais_topology_annotations_are_a_required_domain(level):
    cluster = live(KAI_QUEUE, new(kai.TOPOLOGY, "hall", {"levels": LEVELS}))
    result = run("kai", on_set({f"{KAI}topology": "hall", REQUIRED: level}), cluster)
    wanted = {"topology": "hall", "requiredTopologyLevel": RACK}
    assert (spec_of(result)["topologyConstraint"], result.blocker) == (wanted, None)
    assert grades(result)["topology.gang.required"] == "enforced"
    assert [scope.required for scope in result.domains] == [RACK]


@table(
    "keys, fields",
    {
        "no-such-topology": ({f"{KAI}topology": "gone", REQUIRED: RACK}, {}),
        "no-such-level": ({f"{KAI}topology": "hall", REQUIRED: "row"}, {}),
        "contradicted": ({f"{KAI}topology": "hall", REQUIRED: RACK}, {"required": BLOCK}),
    },
)
def test_an_annotated_domain_that_kai_cannot_hold_is_refused(keys, fields):
    cluster = live(KAI_QUEUE, new(kai.TOPOLOGY, "hall", {"levels": LEVELS}))
    assert run("kai", on_set(keys, **fields), cluster).blocker.reason == "RequirementRefused"


@pytest.mark.parametrize("place", [on_set, on_cliques])
@pytest.mark.parametrize("key", [POOL, "example.com/pool"])
def test_kais_node_pool_is_a_label_of_the_podgroup(place, key):
    config = new(
        kai.CONFIG, "kai-config", {"global": {} if key == POOL else {"nodePoolLabelKey": key}}
    )
    cluster = live(KAI_QUEUE, config)
    result = run("kai", place({key: "h100"}), cluster)
    assert result.objects[0][1]["metadata"]["labels"] == {key: "h100"}
    assert built_in().get("kai").configured_keys(cluster) == (key,)


@pytest.mark.parametrize("pools", [("a", "b"), ("not a label",)])
def test_a_gang_has_one_valid_node_pool(pools):
    assert grades(run("kai", on_cliques(*({POOL: pool} for pool in pools))))[POOL] == "refused"


@pytest.mark.parametrize("place", [on_set, on_cliques])
def test_volcanos_group_annotations_reach_the_podgroup(place):
    keys = {"volcano.sh/sla-waiting-time": "5m", "scheduling.volcano.sh/queue-name": "tenant"}
    ((_, group),) = run("volcano", place(keys)).objects
    assert group["metadata"]["annotations"] == {"volcano.sh/sla-waiting-time": "5m"}
    assert group["spec"]["queue"] == "tenant"


@table(
    "keys, plugin, topology, grade",
    {
        "hard": ({TIER: "2"}, True, {"mode": "hard", "highestTierAllowed": 2}, "enforced"),
        "soft": (
            {TIER: "2", MODE: "soft"},
            True,
            {"mode": "soft", "highestTierAllowed": 2},
            "enforced",
        ),
        "hard-without-the-plugin": ({TIER: "2"}, False, None, "refused"),
        "soft-without-the-plugin": ({TIER: "2", MODE: "soft"}, False, None, "ignored"),
        "no-number": ({TIER: "rack"}, True, None, "refused"),
    },
)
def test_volcanos_topology_annotations(keys, plugin, topology, grade):
    result = run("volcano", on_cliques(keys), registry=configured("volcano", topologyPlugin=plugin))
    assert (spec_of(result).get("networkTopology"), grades(result)[TIER]) == (topology, grade)


def test_kueues_priority_class_wins_and_must_exist():
    gang = on_set({f"{KUEUE}priority-class": "urgent"}, priorityClassName="low")
    queue = new(kueue.QUEUE, "default", namespace="ml")
    classes = [
        new(PRIORITY_CLASS, "low") | {"value": 1},
        new(kueue.WORKLOAD_PRIORITY, "urgent") | {"value": 900},
    ]
    spec = spec_of(run("kueue", gang, live(queue, *classes)))
    assert (spec["priorityClassRef"]["kind"], spec["priority"]) == ("WorkloadPriorityClass", 900)
    assert run("kueue", gang, live(queue, classes[0])).blocker.reason == "PriorityClassMissing"


def test_kueues_topology_and_provisioning_annotations():
    keys = {f"{KUEUE}podset-required-topology": RACK, f"provreq.{KUEUE}maxRunDurationSeconds": "9"}
    registry = configured("kueue", topologyAware=True)
    result = run("kueue", on_cliques(keys), Cluster.assumed(), registry)
    ((_, workload),) = result.objects
    assert workload["spec"]["podSets"][0]["topologyRequest"] == {"required": RACK}
    assert workload["metadata"]["annotations"][f"provreq.{KUEUE}maxRunDurationSeconds"] == "9"
