"""Why a gang waits. The messages in `SEEN` and in the tests below it come from real schedulers."""

import pytest

from grove_backends.backends.core.translation import diagnose
from grove_backends.backends.schedulers.volcano import QUEUE
from tests.support.gangs import built_in, live, new

NO_CPU = "0/2 nodes are available: 2 Insufficient cpu."
NO_VICTIMS = "preemption: 0/2 nodes are available: 2 No preemption victims found for incoming pod."
NO_CLAIMS = f"no new claims to deallocate, {NO_VICTIMS}"

SEEN = [
    ("volcano", "0/9 nodes are unavailable: 9 Insufficient cpu.", "NoRoom"),
    ("volcano", "In hyperNode rack-b: 0/2 nodes are unavailable: 2 Insufficient cpu.", "Topology"),
    (
        "volcano",
        "Pod ml/s-0-a-1 can possibly be assigned to n7, once minAvailable is satisfied",
        None,
    ),
    (
        "kai",
        "no nodes with enough resources were found: 9 node(s) didn't have enough resources: "
        "CPU cores.",
        "NoRoom",
    ),
    (
        "kai",
        "Scheduling conditions were not met for pod ml/s-0-a-1:\nMaxNodePoolResources: The pod "
        "ml/s-0-a-1 requires GPU: 0, CPU: 5 (cores), memory: 0.016 (GB), pods: 1. No node in the "
        "default node-pool has CPU resources.\n",
        "NoRoom",
    ),
    (
        "kai",
        "OverLimit: team quota has reached the allowable limit of CPU cores. Limit is 25 cores, "
        "currently 15 cores allocated and workload requested 15 cores.",
        "OverQuota",
    ),
    (
        "kai",
        "Unable to schedule podgroup: node-group block-a.rack-a can allocate only 2 of 3 required "
        "pods. \ntopology dc, requirement example.com/rack couldn't be satisfied for job <ml/s-0>.",
        "Topology",
    ),
    ("kai", "Unable to schedule pod", None),
    ("coscheduling", "0/1 nodes are available: 1 optimistic rejection in PostFilter.", None),
    (
        "coscheduling",
        "0/4 nodes are available: pre-filter pod s-0-worker-0 cannot find enough sibling pods, "
        f"current pods number: 1, minMember of group: 4. {NO_CLAIMS}",
        None,
    ),
    (
        "coscheduling",
        "0/1 nodes are available: resource gap: map[cpu:{{12000 -3} {<nil>}  DecimalSI}].",
        "NoRoom",
    ),
    (
        "coscheduling",
        "0/6 nodes are available: 2 Insufficient cpu, 4 node(s) didn't match pod affinity rules.",
        "Topology",
    ),
    (
        "koordinator",
        "0/6 nodes are available: Insufficient quotas, quotaName: team, "
        "runtime: cpu:25,memory:96Mi, used: cpu:25,memory:80Mi, pod's request: "
        "cpu:5,memory:16Mi, exceedDimensions: [cpu].",
        "OverQuota",
    ),
    ("koordinator", "0/6 nodes are available: no cluster network topology.", "Topology"),
    ("kueue", "no nodes available to schedule pods", "NoRoom"),
    ("kueue", "Scheduling is blocked due to non-empty scheduling gates", None),
    ("yunikorn", "request is waiting for cluster resources become available", "NoRoom"),
]


def ask(backend, *messages, objects=(), queues=()):
    return diagnose(built_in(), backend, objects, messages, live(*queues))


def reporting(kind, status, message, **fields):
    return [
        {"status": {"conditions": [{"type": kind, "status": status, "message": message}], **fields}}
    ]


@pytest.mark.parametrize(("backend", "message", "reason"), SEEN)
def test_a_pods_message(backend, message, reason):
    found = ask(backend, message)
    assert (found and found.reason) == reason


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        ("coscheduling", f"{NO_CPU} {NO_CLAIMS}"),
        ("koordinator", f"{NO_CPU} {NO_VICTIMS}"),
        (
            "koordinator",
            '0/1 nodes are available: 1 GangGroup "ml/s-0-a,ml/s-0-b" gets rejected due to member '
            f'Pod "ml/s-0-a-0" is unschedulable with reason "{NO_CPU}", alreadyWaitForBound: 1.',
        ),
    ],
)
def test_the_detail_is_the_cause_alone(backend, message):
    assert ask(backend, message).detail == NO_CPU


def test_kueue_holds_a_gang_on_its_workload():
    message = (
        "couldn't assign flavors to pod set s-0-x-2-c: insufficient unused quota for cpu in "
        "flavor default, 5 more needed"
    )
    found = ask("kueue", objects=reporting("QuotaReserved", "False", message))
    assert (found.reason, found.detail) == ("OverQuota", message)


@pytest.mark.parametrize(
    "message",
    [
        "resources didn't satisfy LimitRange constraints: spec.podSets[0].template.spec",
        "resources validation failed: spec.podSets[0].template.spec.containers[0]",
    ],
)
def test_a_pod_set_that_kueue_finds_invalid_does_not_wait_for_quota(message):
    found = ask("kueue", objects=reporting("QuotaReserved", "False", message))
    assert (found.reason, found.detail.startswith(message)) == ("PodRefused", True)


def volcano_group(phase, message, **spec):
    (group,) = reporting("Unschedulable", "True", message, phase=phase)
    return [group | {"spec": {"queue": "team", "minResources": {"cpu": "15"}, **spec}}]


UNTRIED = "pod group is not ready, 3 Pending, 3 minAvailable; Pending: 3 Unschedulable"
SPARE = "pod group is ready, 1 Pending, 3 Bound, 3 minAvailable; Pending: 1 Unschedulable"
INCOMPLETE = "pod group is not ready, 2 Pending, 3 minAvailable; Pending: 2 Unschedulable"
REPLACEMENT = (
    "pod group is not ready, 1 Pending, 3 Running, 4 minAvailable; Pending: 1 Unschedulable"
)
CAPPED = [new(QUEUE, "team", {"capability": {"cpu": "25"}})]
UNDER_CAPPED = [
    new(QUEUE, "team", {"parent": "org"}),
    new(QUEUE, "org", {"parent": "team", "capability": {"cpu": "25"}}),
]
UNCAPPED = [
    new(QUEUE, "team", {"parent": "root", "capability": {"nvidia.com/gpu": "8"}}),
    new(QUEUE, "root", {"capability": {"cpu": "64"}}),
]
HARD = {"networkTopology": {"mode": "hard"}}


@pytest.mark.parametrize(
    ("phase", "message", "queues", "spec", "reason"),
    [
        ("Pending", UNTRIED, CAPPED, {}, "OverQuota"),
        ("Pending", UNTRIED, UNDER_CAPPED, {}, "OverQuota"),
        ("Pending", UNTRIED, UNCAPPED, {}, "NoRoom"),
        ("Running", SPARE, CAPPED, {}, "OverQuota"),
        ("Running", SPARE, CAPPED, HARD, "OverQuota"),
        ("Running", SPARE, UNCAPPED, {}, "NoRoom"),
        ("Unknown", REPLACEMENT, UNCAPPED, {}, "NoRoom"),
        ("Inqueue", INCOMPLETE, CAPPED, HARD, None),
        ("Inqueue", UNTRIED, CAPPED, HARD, "Topology"),
        ("Inqueue", UNTRIED, UNCAPPED, {"subGroupPolicy": [HARD]}, "Topology"),
    ],
)
def test_volcano_names_no_cause_where_it_tries_no_node(phase, message, queues, spec, reason):
    group = volcano_group(phase, f"3/3 tasks in gang unschedulable: {message}", **spec)
    found = ask("volcano", message, objects=group, queues=queues)
    assert (found and found.reason) == reason


def test_volcanos_condition_counts_until_the_gang_runs():
    cause = "0/9 nodes are unavailable: 9 Insufficient cpu."
    message = (
        "1/10 tasks in gang unschedulable: pod group is not ready, 10 Pending, 10 minAvailable; "
        f"Pending: 1 Unschedulable, 9 Schedulable. Origin reason is s-0-x-1-c-2: {cause}"
    )
    found = ask("volcano", UNTRIED, objects=volcano_group("Inqueue", message), queues=CAPPED)
    assert (found.reason, found.detail) == ("NoRoom", cause)
    assert ask("volcano", objects=volcano_group("Running", message)) is None


# From here on, the messages were composed from the schedulers' sources.

KAI_GROUP = {
    "status": {
        "schedulingConditions": [
            {
                "transitionID": "10",
                "reasons": [{"reason": "OverLimit", "message": "Workload needs 4 GPUs"}],
            },
            {"transitionID": "9", "reasons": [{"reason": "QueueDoesNotExist", "message": "older"}]},
        ]
    }
}


@pytest.mark.parametrize(
    ("backend", "objects", "message", "reason"),
    [
        ("default", [], "0/8 nodes are available: 8 Insufficient nvidia.com/gpu.", "NoRoom"),
        (
            "default",
            [],
            "2 Insufficient cpu, 6 node(s) didn't match pod affinity rules",
            "Topology",
        ),
        ("default", [], "0/1 nodes are available: untolerated taint {topology.io/x: }", "NoRoom"),
        ("default", reporting("PodGroupScheduled", "False", "Insufficient cpu"), "", "NoRoom"),
        ("default", reporting("PodGroupScheduled", "True", "Insufficient cpu"), "", None),
        ("kai", [KAI_GROUP], "no nodes with enough resources were found", "OverQuota"),
        ("kai", [], "sub-group s-0-quota requires 3 pods; no nodes were found", "NoRoom"),
        ("kai", [], "Queue 'team-a' does not exist", "QueueMissing"),
        ("kai", [], "Requested topology dc does not exist", "Topology"),
        ("kai", [], "2 node(s) didn't have enough resources: GPUs.", "NoRoom"),
        ("volcano", [], "queue resource quota insufficient: insufficient cpu", "OverQuota"),
        ("volcano", [], "In hyperNode rack-1: 0/2 nodes are unavailable", "Topology"),
        ("volcano", [], "In hyperNode <cluster-top-hypernode>: 2 Insufficient cpu", "NoRoom"),
        ("volcano", reporting("Unschedulable", "True", "2 Insufficient cpu."), "", "NoRoom"),
        ("volcano", reporting("Unschedulable", "True", "4 Pending", phase="Pending"), "", "NoRoom"),
        ("koordinator", [], "Insufficient quotas, quotaName: team-a", "OverQuota"),
        ("coscheduling", [], "resource gap: map[cpu:4]", "NoRoom"),
        ("coscheduling", [], "pre-filter pod w-0 cannot find enough sibling pods", None),
        ("kueue", reporting("QuotaReserved", "False", "ClusterQueue is inactive"), "", "OverQuota"),
        (
            "kueue",
            reporting("QuotaReserved", "False", "LocalQueue a doesn't exist"),
            "",
            "QueueMissing",
        ),
        ("kueue", reporting("QuotaReserved", "True", ""), "2 Insufficient cpu", "NoRoom"),
        ("yunikorn", [], "Request 'x' does not fit in queue 'root.a' (requested 4)", "OverQuota"),
    ],
)
def test_other_messages(backend, objects, message, reason):
    found = ask(backend, *filter(None, [message]), objects=objects)
    assert (found and found.reason) == reason
    assert found is None or found.detail
