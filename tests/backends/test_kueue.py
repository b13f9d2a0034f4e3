import pytest

from grove_backends.backends.core.translation import revise
from grove_backends.backends.schedulers.kueue import PRIORITY_CLASS, QUEUE
from tests.support.gangs import (
    BLOCK,
    RACK,
    built_in,
    configured,
    grades,
    live,
    new,
    podgang,
    role,
    run,
    spec_of,
)

DEFAULT = new(QUEUE, "default", namespace="ml")
HIGH = new(PRIORITY_CLASS, "high") | {"value": 1000}


def test_a_prebuilt_workload():
    gang = podgang(
        role("worker", 3, 4, nodeSelector={"a": "b"}), role("leader", 1), priorityClassName="high"
    )
    result = run("kueue", gang, live(DEFAULT, HIGH))
    ((_, workload),) = result.objects
    spec, name = workload["spec"], workload["metadata"]["name"]
    assert workload["metadata"]["ownerReferences"] == []
    assert workload["metadata"]["annotations"] == {"kueue.x-k8s.io/is-group-workload": "true"}
    assert [(one["name"], one["count"]) for one in spec["podSets"]] == [
        ("leader", 1),
        ("worker", 3),
    ]
    assert spec["podSets"][1]["template"]["spec"] == {
        "containers": [{"name": "pod", "resources": {"requests": {"cpu": "2", "memory": "4Gi"}}}],
        "nodeSelector": {"a": "b"},
    }
    assert (spec["priority"], spec["priorityClassRef"]["name"]) == (1000, "high")
    marks = result.marks["worker"]
    keys = {key.split("/")[1]: v for key, v in {**marks.labels, **marks.annotations}.items()}
    assert keys == {
        "managed": "true",
        "queue-name": "default",
        "pod-group-name": name,
        "prebuilt-workload-name": name,
        "pod-group-total-count": "4",
        "pod-group-serving": "true",
        "pod-suspending-parent": "grove-backends",
        "role-hash": "worker",
    }
    assert (result.spares, grades(result)["allOrNothing"]) == ("own_group", "approximated")


@pytest.mark.parametrize(
    ("gang", "objects", "reason"),
    [
        (podgang(), [new(QUEUE, "default", namespace="other")], "QueueMissing"),
        (podgang(), [new(QUEUE, "default", {"stopPolicy": "Hold"}, namespace="ml")], "QueueClosed"),
        (podgang(priorityClassName="high"), [DEFAULT], "PriorityClassMissing"),
        (podgang(*(role(f"r{i}", 1) for i in range(19))), [DEFAULT], "TooManyRoles"),
    ],
)
def test_blockers(gang, objects, reason):
    assert run("kueue", gang, live(*objects)).blocker.reason == reason


@pytest.mark.parametrize(
    "changed",
    [
        podgang(policy={"queue": "other"}),
        podgang(priorityClassName="high"),
        podgang(role("leader", 1), role("worker", 3, 4, requests={"cpu": "9"})),
    ],
)
def test_what_cannot_change_is_sealed_and_kept(changed):
    before, after = run("kueue"), run("kueue", changed)
    assert before.seal != after.seal
    old, new = before.objects[0][1], after.objects[0][1]
    assert revise(built_in(), "kueue", new, old) == old


@pytest.mark.parametrize(("members", "count"), [(4, 3), (2, 1)])
def test_a_count_is_lowered_only_after_the_pods_have_left(members, count):
    """Too many pods in a role would finish the Workload for good."""
    stored = run("kueue").objects[0][1] | {"status": {"admission": {"clusterQueue": "q"}}}
    stored["metadata"]["ownerReferences"] = [{"kind": "PodGang"}, *[{"kind": "Pod"}] * members]
    smaller = run("kueue", minimums={"leader": 1, "worker": 1}).objects[0][1]
    assert revise(built_in(), "kueue", smaller, stored)["spec"]["podSets"][1]["count"] == count


def test_topology_requests_are_opt_in_and_for_one_role():
    registry = configured("kueue", topologyAware=True)
    roles = role("a", 2, required=RACK), role("b", 2, preferred=RACK)
    assert "topologyRequest" not in str(spec_of(run("kueue", podgang(*roles))))
    result = run("kueue", podgang(*roles, required=BLOCK), registry=registry)
    requests = [one["topologyRequest"] for one in spec_of(result)["podSets"]]
    assert requests == [{"required": RACK}, {"preferred": RACK}]
    assert list(grades(result).values())[2:] == ["refused", "enforced", "enforced"]
