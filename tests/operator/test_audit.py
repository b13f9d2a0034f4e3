"""The audit, on stand-in schedulers that really do break their promises."""

import pytest

from grove_backends.sandbox.nodes import RACK
from grove_backends.sandbox.processes import free_ports
from grove_backends.testing.cluster import condition
from tests.support.invariants import Invariants
from tests.support.pages import paste
from tests.support.policy_engine import mutating, sets
from tests.support.probes import metric
from tests.support.sets import clique, pcs
from tests.support.steps import uids, wait_for_event
from tests.support.topology import binding


@pytest.fixture
def cluster(bare_cluster):
    with Invariants(bare_cluster):
        yield bare_cluster


@pytest.fixture
def port(start_operator, cluster):
    (port,) = free_ports(1)
    start_operator(config={"auditGraceSeconds": 1}, namespaces=[cluster.namespace], http_port=port)
    return port


def evidence(cluster, promise):
    def found(obj):
        return f"{promise} is broken" in condition(obj, "FullyEnforced")["message"]

    said = condition(cluster.wait_for("pcs", "s", found), "FullyEnforced")
    assert (said["status"], said["reason"]) == ("False", "PromiseBroken")
    return said["message"]


def test_a_webhook_that_takes_the_pods_is_reported_everywhere(
    bare_sandbox, cluster, port, tmp_path
):
    rewrite = sets("spec.schedulerName", "yunikorn")
    with mutating(bare_sandbox, cluster, ["pods"], rewrite, ["CREATE"]):
        cluster.apply(pcs(clique("a", 2), backend="volcano"))
        cluster.wait_for_pods(2)

    assert "pod s-0-a-0 has yunikorn, not volcano" in evidence(cluster, "schedulerName")
    wait_for_event(cluster, "PromiseBroken")
    series = {"backend": "volcano", "promise": "schedulerName"}
    cluster.eventually(lambda: metric(port, "broken_promises", **series) == 1, "the metric")
    shown = paste(bare_sandbox, f"grove-backends explain s -n {cluster.namespace}", tmp_path)
    assert "schedulerName is broken" in shown

    for name in cluster.names("Pod"):
        cluster.delete("Pod", name)
    cluster.wait_for_condition("pcs", "s", "FullyEnforced")
    cluster.eventually(lambda: metric(port, "broken_promises") == 0, "the metric to clear")


def test_a_gang_that_stays_bound_in_part_is_reported_and_left_alone(cluster, port):
    nowhere = {"nodeSelector": {"example.com/absent": "true"}}
    cluster.apply(pcs(clique("a"), clique("b", pod=nowhere), backend="kai"))
    cluster.wait_for("Pod", "s-0-a-0", lambda pod: pod["spec"]["nodeName"])
    before = cluster.get("Pod", "s-0-a-0")["metadata"]["uid"]

    assert "pod s-0-a-0 has a node, while s-0-b-0" in evidence(cluster, "allOrNothing")
    assert uids(cluster)["s-0-a-0"] == before


def test_pods_that_kueue_never_held_are_reported(cluster, port):
    queue = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "LocalQueue"}
    cluster.apply({**queue, "metadata": {"name": "default"}, "spec": {"clusterQueue": "default"}})
    cluster.apply(pcs(clique("a"), backend="kueue"))
    assert "Kueue has not admitted Workload" in evidence(cluster, "queue")


def test_a_node_that_leaves_its_rack_is_noticed(cluster, port):
    cluster.apply(binding(cluster.namespace))
    packed = {"topologyName": cluster.namespace, "pack": {"required": "rack"}}
    cluster.apply(pcs(clique("a"), backend="volcano", topologyConstraint=packed))
    (pod,) = cluster.wait_for_pods(1)
    cluster.wait_for_condition("pcs", "s", "Ready")
    node = pod["spec"]["nodeName"]
    rack = cluster.get("Node", node)["metadata"]["labels"][RACK]
    try:
        cluster.patch("Node", node, {"metadata": {"labels": {RACK: None}}})
        assert f"on {node}, which has no {RACK}" in evidence(cluster, "topology.gang.required")
    finally:
        cluster.patch("Node", node, {"metadata": {"labels": {RACK: rack}}})
        cluster.delete("ClusterTopologyBinding", cluster.namespace)
    cluster.wait_for_condition("pcs", "s", "FullyEnforced")
