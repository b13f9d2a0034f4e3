"""Backends in the operator, on the sandbox's real kube-scheduler."""

import pytest

from grove_backends.sandbox.nodes import BLOCK, RACK
from grove_backends.testing.conformance import workload

pytestmark = pytest.mark.usefixtures("operator")


def with_template(manifest, **fields):
    manifest["spec"]["template"].update(fields)
    return manifest


def test_pack_uses_fewer_nodes_than_spread(cluster):
    for placement in ("Pack", "Spread"):
        manifest = workload("default", placement.lower())
        manifest["spec"]["template"]["cliques"][1]["spec"]["replicas"] = 5
        cluster.apply(with_template(manifest, schedulingPolicy={"placement": placement}))
    cluster.wait_for_pods(12)
    pack, spread = (
        {
            pod["spec"]["nodeName"]
            for pod in cluster.list("Pod", f"app.kubernetes.io/part-of={name}")
        }
        for name in ("pack", "spread")
    )
    assert len(pack) <= 2
    assert len(spread) == 6


def test_a_required_rack_holds_even_against_spread(cluster):
    levels = [{"domain": "block", "key": BLOCK}, {"domain": "rack", "key": RACK}]
    binding = {"apiVersion": "grove.io/v1alpha1", "kind": "ClusterTopologyBinding"}
    cluster.apply(binding | {"metadata": {"name": cluster.namespace}, "spec": {"levels": levels}})
    try:
        constraint = {"topologyName": cluster.namespace, "pack": {"required": "rack"}}
        fields = {"topologyConstraint": constraint, "schedulingPolicy": {"placement": "Spread"}}
        cluster.apply(with_template(workload("coscheduling"), **fields))
        nodes = {pod["spec"]["nodeName"] for pod in cluster.wait_for_pods(3)}
        racks = {cluster.get("Node", node)["metadata"]["labels"][RACK] for node in nodes}
        assert (len(nodes), len(racks)) == (2, 1)
    finally:
        cluster.delete("ClusterTopologyBinding", cluster.namespace)


def test_a_missing_queue_is_named_and_the_gang_starts_once_it_exists(cluster, sandbox):
    cluster.apply(with_template(workload("kueue"), schedulingPolicy={"queue": "team-a"}))
    found = cluster.wait_for_condition("PodGang", "check-0", "Translated", "False")
    assert (found["reason"], "team-a" in found["message"]) == ("QueueMissing", True)
    assert cluster.names("Pod") == []
    sandbox.add_local_queue(cluster.namespace, "team-a")
    pods = cluster.wait_for_pods(3)
    assert {pod["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] for pod in pods} == {"team-a"}


def test_kueue_gives_each_spare_its_own_workload_and_keeps_a_running_one_unchanged(
    cluster, sandbox
):
    workloads = "workloads.kueue.x-k8s.io"
    for queue in ("team-a", "team-b"):
        sandbox.add_local_queue(cluster.namespace, queue)
    cluster.apply(with_template(workload("kueue"), schedulingPolicy={"queue": "team-a"}))
    cluster.wait_for_pods(3)
    cluster.apply(with_template(workload("kueue"), schedulingPolicy={"queue": "team-b"}))
    cluster.wait_for(
        "PodGang", "check-0", lambda gang: gang["spec"]["epoch"]["cohorts"][0]["closed"]
    )
    cluster.scale("PodClique", "check-0-worker", 4)
    cluster.wait_for_pods(5)
    found = [
        (one["spec"]["queueName"], [pod_set["count"] for pod_set in one["spec"]["podSets"]])
        for one in cluster.list(workloads)
    ]
    assert sorted(found) == [("team-a", [1, 2]), ("team-b", [1]), ("team-b", [1])]
