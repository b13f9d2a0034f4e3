"""`kubectl drain` of real nodes, under a disruption budget."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from kubernetes.watch import Watch

from e2e.support.builders import clique, clique_set
from e2e.support.cluster import NODE
from e2e.support.kind import WORKER
from e2e.support.waits import eventually, is_ready, is_true, uids

REPLICAS, PODS_EACH = 3, 3
INDEX = "grove.io/podcliqueset-replica-index"


@pytest.fixture
def workers(cluster):
    names = [node["metadata"]["name"] for node in cluster.list(NODE, labels=WORKER)]
    if not names:
        pytest.skip("only nodes of the suite's own cluster are drained")
    yield names
    cluster.kubectl("uncordon", *names)


def replicas_down(pods):
    ready = Counter(pod["metadata"]["labels"][INDEX] for pod in pods if is_ready(pod))
    return REPLICAS - sum(count == PODS_EACH for count in ready.values())


def on_node(pods, node):
    return [pod for pod in pods if pod["spec"].get("nodeName") == node]


def most_down_until_empty(workloads, before, node):
    """Looks at every change of a pod since `before`, until all are Ready on other nodes."""
    pods, most = {pod["metadata"]["uid"]: pod for pod in before}, 0
    events = Watch().stream(
        workloads.cluster.core.list_namespaced_pod,
        workloads.namespace,
        resource_version=max((pod["metadata"]["resourceVersion"] for pod in before), key=int),
        timeout_seconds=240,
    )
    for event in events:
        pod = event["raw_object"]
        pods[pod["metadata"]["uid"]] = pod
        if event["type"] == "DELETED":
            del pods[pod["metadata"]["uid"]]
        down = replicas_down(pods.values())
        most = max(most, down)
        if not down and not on_node(pods.values(), node):
            return most
    pytest.fail(f"{node} still has {sorted(uids(on_node(pods.values(), node)))}")


def test_a_drain_of_each_node_ends_and_breaks_one_replica_at_a_time(cluster, workers, workloads):
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {},
        "matchLabelKeys": [INDEX],
    }
    pod = workloads.pod(
        nodeSelector={WORKER: "true"},
        tolerations=[{"key": WORKER, "operator": "Exists"}],
        topologySpreadConstraints=[spread],
    )
    cliques = clique("leader", pod), clique("worker", pod, replicas=PODS_EACH - 1)
    manifest = clique_set(
        "llm", *cliques, replicas=REPLICAS, disruptionBudget={"maxUnavailable": 1}
    )
    workloads.start(manifest, pods=REPLICAS * PODS_EACH)
    eventually(lambda: is_true(workloads.set("llm"), "Ready"), "the set is Ready")

    for node in workers:
        before, began = workloads.pods(), time.monotonic()
        held = on_node(before, node)
        assert len({pod["metadata"]["labels"][INDEX] for pod in held}) > 1

        with ThreadPoolExecutor() as pool:
            drain = pool.submit(
                cluster.kubectl, "drain", node, "--ignore-daemonsets", "--timeout=240s"
            )
            most = most_down_until_empty(workloads, before, node)

        print(f"drained {len(held)} pods in {time.monotonic() - began:.0f} s")
        assert most == 1
        assert "would violate the pod's disruption budget" in drain.result().stderr
        kept = uids(before).items() - uids(held).items()
        assert kept <= uids(workloads.pods()).items(), "pods on other nodes run on"
        cluster.kubectl("uncordon", node)
