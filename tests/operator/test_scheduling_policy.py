"""schedulingPolicy: queues, refusals, priority, placement and the timeout."""

import pytest

from grove_backends.sandbox.nodes import HOST
from grove_backends.testing.cluster import condition
from tests.support.invariants import label
from tests.support.moves import (
    event_reasons,
    of,
    queue,
    replaced,
    scheduler_objects,
    waiting,
)
from tests.support.sets import BACKENDS, clique, pcs, with_clique

pytestmark = pytest.mark.slow

QUOTA = "quota.scheduling.koordinator.sh/name"


def queue_in_use(cluster, name="s"):
    (pod_group,), pod = scheduler_objects(cluster, name), cluster.get("Pod", f"{name}-0-a-0")
    return pod_group["spec"].get("queue") or label(pod, QUOTA)


@pytest.mark.parametrize("backend", ["kai", "volcano", "koordinator"])
def test_a_missing_queue_is_named_and_recovers_by_itself(cluster, watch, backend):
    name = cluster.namespace
    cluster.apply(pcs(clique("a", 2), backend=backend, schedulingPolicy={"queue": name}))
    for kind, obj in (("pcs", "s"), ("PodGang", "s-0")):
        assert name in waiting(cluster, "QueueMissing", obj, kind)["message"]
        assert cluster.wait_for_condition(kind, obj, "Translated", "False")["reason"] == (
            "QueueMissing"
        )
    assert (cluster.list("Pod"), scheduler_objects(cluster)) == ([], [])
    cluster.apply(queue(backend, name))
    cluster.wait_for_pods(2)
    assert queue_in_use(cluster) == name
    cluster.wait_for_condition("pcs", "s", "Translated")
    cluster.wait_for("pcs", "s", lambda s: "waiting" not in s["status"])


def test_a_closed_queue_stops_new_gangs_only(cluster, watch):
    def set_state(state):
        cluster.apply(queue("volcano", cluster.namespace, status={"state": state}))

    set_state("Open")
    cluster.apply(
        pcs(clique("a", 2), backend="volcano", schedulingPolicy={"queue": cluster.namespace})
    )
    cluster.wait_for_pods(2)
    set_state("Closed")
    cluster.wait_for_condition("pcs", "s", "Translated", "False")
    cluster.scale("pcs", "s", 2)
    message = waiting(cluster, "QueueClosed")["message"]
    assert cluster.namespace in message and "Closed" in message
    replaced(cluster, "s-0-a-0")
    assert cluster.names("Pod") == ["s-0-a-0", "s-0-a-1"]
    set_state("Open")
    cluster.wait_for_pods(4)


@pytest.mark.parametrize(
    ("backend", "key", "default"),
    [
        ("kai", "kai.scheduler/queue", "default-queue"),
        ("volcano", "scheduling.grove.io/volcano-queue", "default"),
    ],
)
def test_groves_queue_keys_work_and_the_policy_wins(cluster, watch, backend, key, default):
    old, new = f"{cluster.namespace}-old", f"{cluster.namespace}-new"
    for name in (old, new):
        cluster.apply(queue(backend, name))
    expected = {"unnamed": default, "both": new}
    cluster.apply(pcs(clique("a"), name="unnamed", backend=backend))
    keyed = clique("a", labels={key: old})
    cluster.apply(pcs(keyed, name="both", backend=backend, schedulingPolicy={"queue": new}))
    for section in ("labels", "annotations"):
        on_clique = clique("a", **{section: {key: old}})
        cluster.apply(pcs(on_clique, name=f"clique-{section}", backend=backend))
        manifest = pcs(clique("a"), name=f"set-{section}", backend=backend)
        manifest["metadata"].setdefault(section, {})[key] = old
        cluster.apply(manifest)
        expected |= {f"clique-{section}": old, f"set-{section}": old}
    cluster.wait_for_pods(len(expected))
    assert {name: queue_in_use(cluster, name) for name in expected} == expected


def test_a_refused_requirement_starts_nothing_and_running_gangs_carry_on(cluster, watch):
    manifest = pcs(clique("a", 2), backend="volcano")
    cluster.apply(manifest)
    cluster.wait_for_pods(2)
    watch.mark()
    shared = with_clique(manifest, "a", annotations={"gpu-fraction": "0.5"})
    shared["spec"]["replicas"] = 2
    cluster.apply(shared)
    refusal = cluster.wait_for_condition("pcs", "s", "Translated", "False")
    assert refusal["reason"] == "RequirementRefused" and "gpuFraction" in refusal["message"]
    waiting(cluster, "RequirementRefused", "s-1", "PodGang")
    successor = replaced(cluster, "s-0-a-0")
    assert "gpu-fraction" not in successor["metadata"].get("annotations", {})
    assert watch.deleted() == watch.created() == ["s-0-a-0"]

    # KAI can honour it.
    shared["metadata"]["labels"] = pcs(backend="kai")["metadata"]["labels"]
    cluster.apply(shared)

    def fractions():
        return [pod["metadata"]["annotations"]["gpu-fraction"] for pod in cluster.wait_for_pods(4)]

    assert cluster.eventually(fractions) == ["0.5"] * 4


def test_priority_and_preemptible_reach_groups_and_pods(cluster, watch):
    name = cluster.namespace
    identity = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    cluster.apply({**identity, "metadata": {"name": name}, "value": 77})
    asked = {"priorityClassName": name, "schedulingPolicy": {"preemptible": False}}
    for backend in BACKENDS:
        cluster.apply(pcs(clique("a"), clique("b"), name=backend, backend=backend, **asked))
    pods = cluster.wait_for_pods(8)
    assert {(pod["spec"]["priorityClassName"], pod["spec"]["priority"]) for pod in pods} == {
        (name, 77)
    }
    (kai,), (volcano,) = scheduler_objects(cluster, "kai"), scheduler_objects(cluster, "volcano")
    assert kai["spec"]["priorityClassName"] == volcano["spec"]["priorityClassName"] == name
    assert kai["spec"]["preemptibility"] == "non-preemptible"
    notes = cluster.get("Pod", "volcano-0-a-0")["metadata"]["annotations"]
    assert notes["volcano.sh/preemptable"] == "false"
    cluster.wait_for_condition("pcs", "kai", "FullyEnforced")
    lost = cluster.wait_for_condition("pcs", "default", "FullyEnforced", "False")
    assert "preemptible is ignored" in lost["message"]


def test_pack_uses_fewer_nodes_than_spread_and_keeps_the_users_affinity(cluster, watch):
    term = {"matchExpressions": [{"key": HOST, "operator": "NotIn", "values": ["node-0"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    workers, nodes = clique("a", 7, gpus=1, pod={"affinity": {"nodeAffinity": required}}), {}
    for placement in ("Pack", "Spread"):
        name = placement.lower()
        cluster.apply(pcs(workers, name=name, schedulingPolicy={"placement": placement}))
        nodes[name] = {pod["spec"]["nodeName"] for pod in cluster.wait_for_pods(7, of(name))}
    assert len(nodes["pack"]) <= 2 < 6 <= len(nodes["spread"])
    assert "node-0" not in nodes["pack"] | nodes["spread"]


def test_two_gangs_that_each_need_most_of_the_room_run_in_turn(cluster, watch, room):
    # Each needs 24 of 32 GPUs. Their second halves come late, so that each gets hold of 12.
    late = {**room.pod, "nodeSelector": {**room.pod["nodeSelector"], "example.com/late": "true"}}
    halves = clique("a", gpus=12, pod=room.pod), clique("b", gpus=12, pod=late)
    rivals = ["one", "two"]
    for name in rivals:
        cluster.apply(pcs(*halves, name=name))
        cluster.wait_for("pclq", f"{name}-0-a", lambda c: c["status"]["readyReplicas"])
    cluster.patch("Node", room.name, {"metadata": {"labels": {"example.com/late": "true"}}})
    for name in rivals:
        waiting(cluster, "NoRoom", name)
    assert watch.deleted() == [], "there is no timeout by default"

    for name in rivals:
        cluster.patch(
            "pcs", name, {"spec": {"template": {"schedulingPolicy": {"scheduleTimeoutSeconds": 1}}}}
        )

    def running():
        sets = cluster.list("pcs")
        return [
            s["metadata"]["name"] for s in sets if condition(s, "Available")["status"] == "True"
        ]

    (first,) = cluster.eventually(running, "one of them to run", 150)
    assert "ScheduleTimeout" in event_reasons(cluster, "one") + event_reasons(cluster, "two")
    cluster.delete("pcs", first)
    rivals.remove(first)
    cluster.eventually(lambda: running() == rivals, "the other to run", 150)
