"""Topology on the real kube-scheduler, and the life of a ClusterTopologyBinding."""

import pytest

from grove_backends.api import labels
from grove_backends.sandbox.nodes import BLOCK, RACK, ZONE
from grove_backends.testing.cluster import condition
from tests.support.invariants import label, name_of
from tests.support.moves import of, replaced, waiting
from tests.support.sets import clique, group, pcs
from tests.support.topology import binding, within

BINDING, KAI_TOPOLOGY = "ClusterTopologyBinding", "topologies.kai.scheduler"
SPREAD = {"placement": "Spread"}


@pytest.fixture
def fabric(cluster, operator):
    """The name for this test's binding, which is not namespaced."""
    yield cluster.namespace
    cluster.delete(BINDING, cluster.namespace)
    cluster.delete(KAI_TOPOLOGY, cluster.namespace)


def domains(cluster, pods, key=RACK):
    nodes = {name_of(node): node for node in cluster.list("Node")}
    return {label(nodes[pod["spec"]["nodeName"]], key) for pod in pods}


def levels(cluster, name):
    return [level["nodeLabel"] for level in cluster.get(KAI_TOPOLOGY, name)["spec"]["levels"]]


def three_gangs(name, **options):
    """Spread pulls its seven pods apart, so only a constraint can keep them together."""
    cliques, groups = (clique("f"), clique("w", 2)), [group("g", "w", 3)]
    return pcs(*cliques, name=name, groups=groups, schedulingPolicy=SPREAD, **options)


def test_a_required_rack_holds_every_pod_of_every_gang(cluster, watch, fabric):
    # KAI is left out: only the real one reads its PodGroup's constraints.
    backends = ("default", "volcano", "koordinator")
    cluster.apply(binding(fabric))
    cluster.apply(three_gangs("free"))
    for backend in backends:
        cluster.apply(three_gangs(backend, backend=backend, **within("rack", name=fabric)))
    assert len(domains(cluster, cluster.wait_for_pods(7, of("free")))) > 1
    for backend in backends:
        (rack,) = domains(cluster, cluster.wait_for_pods(7, of(backend)))
        for scaled in cluster.list("PodGang", of(backend))[1:]:
            assert scaled["spec"]["pinnedDomain"] == {"key": RACK, "value": rack}
        cluster.scale("pcsg", f"{backend}-0-g", 4)
        replaced(cluster, f"{backend}-0-f-0")
        assert domains(cluster, cluster.wait_for_pods(9, of(backend))) == {rack}


def test_scaled_gangs_follow_the_base_gang_on_kai(cluster, watch, fabric):
    cluster.apply(binding(fabric))
    manifest = pcs(
        clique("w"),
        groups=[group("g", "w", 5)],
        backend="kai",
        schedulingPolicy=SPREAD,
        **within("rack", name=fabric),
    )
    cluster.apply(manifest)
    assert len(domains(cluster, cluster.wait_for_pods(5))) == 1


def test_a_replica_starts_in_the_only_rack_that_can_hold_all_of_it(sandbox, cluster, watch, fabric):
    cluster.apply(binding(fabric))
    *others, rack = sorted(
        domains(cluster, [{"spec": {"nodeName": n}} for n in cluster.names("Node")])
    )
    spared = [cluster.names("Node", f"{RACK}={other}")[0] for other in others]
    try:
        for node in spared:
            sandbox.cordon(node)
        members = clique("w", gpus=8)
        cluster.apply(pcs(members, groups=[group("g", "w", 2)], **within("rack", name=fabric)))
        pods = cluster.wait_for_pods(2)
    finally:
        for node in spared:
            sandbox.uncordon(node)
    assert domains(cluster, pods) == {rack}
    assert pods[0]["metadata"]["annotations"][labels.AVOIDS] == RACK


def test_a_replacement_waits_for_its_rack_rather_than_leave_it(sandbox, cluster, watch, fabric):
    cluster.apply(binding(fabric))
    cluster.apply(pcs(clique("w"), groups=[group("g", "w", 2)], **within("rack", name=fabric)))
    (rack,) = domains(cluster, cluster.wait_for_pods(2))
    nodes = cluster.names("Node", f"{RACK}={rack}")
    try:
        for node in nodes:
            sandbox.cordon(node)
        cluster.delete("Pod", "s-0-g-1-w-0")  # All of its gang, so pod affinity holds nothing.
        cluster.wait_for(
            "Pod", "s-0-g-1-w-0", lambda pod: condition(pod, "PodScheduled")["status"] == "False"
        )
        waiting(cluster, "Topology")
    finally:
        for node in nodes:
            sandbox.uncordon(node)
    assert domains(cluster, cluster.wait_for_pods(2)) == {rack}


def test_a_gang_too_large_for_any_rack_stays_in_one_and_says_why(cluster, watch, fabric):
    """kube-scheduler 1.34 binds pods singly, so those that fit are bound."""
    cluster.apply(binding(fabric))
    cluster.apply(pcs(clique("w", 3, gpus=8), **within("rack", name=fabric)))
    cluster.wait_for("pclq", "s-0-w", lambda c: c["status"]["scheduledReplicas"] == 2)
    assert "pod affinity" in waiting(cluster, "Topology")["detail"]
    assert len(domains(cluster, [p for p in cluster.list("Pod") if "nodeName" in p["spec"]])) == 1
    assert cluster.get("PodGang", "s-0")["status"]["phase"] == "Pending"


def test_kais_topology_follows_the_binding(cluster, fabric):
    cluster.apply(binding(fabric, {"zone": ZONE, "block": BLOCK}))
    cluster.eventually(lambda: levels(cluster, fabric) == [ZONE, BLOCK])
    cluster.apply(binding(fabric, {"zone": ZONE, "block": BLOCK, "rack": RACK}))
    cluster.eventually(lambda: levels(cluster, fabric) == [ZONE, BLOCK, RACK])
    cluster.wait_for_condition(BINDING, fabric, "SchedulerTopologyDrift", "False")
    cluster.delete(KAI_TOPOLOGY, fabric)
    cluster.eventually(lambda: levels(cluster, fabric) == [ZONE, BLOCK, RACK], "its repair")
    cluster.delete(BINDING, fabric)
    cluster.wait_gone(KAI_TOPOLOGY, fabric)


def test_someone_elses_topology_is_compared_and_never_changed(cluster, fabric):
    def theirs(*keys):
        identity = {"apiVersion": "kai.scheduler/v1alpha1", "kind": "Topology"}
        spec = {"levels": [{"nodeLabel": key} for key in keys]}
        cluster.apply({**identity, "metadata": {"name": fabric}, "spec": spec})

    def drifts(status, words):
        def reported(found):
            (entry,) = found["status"]["schedulerTopologyStatuses"]
            drift = condition(found, "SchedulerTopologyDrift")
            assert (drift["status"], entry["inSync"]) == (status, status == "False")
            return words in drift["message"]

        cluster.wait_for(BINDING, fabric, reported)

    reference = {"schedulerName": "kai-scheduler", "topologyReference": fabric}
    cluster.apply(binding(fabric, {"rack": RACK}, schedulerTopologyBindings=[reference]))
    drifts("True", "does not exist")
    theirs(BLOCK)
    drifts("True", "differ")
    assert levels(cluster, fabric) == [BLOCK]
    theirs(RACK)
    drifts("False", "matches")


@pytest.mark.parametrize("backend", ["default", "kai"])
def test_a_binding_that_vanishes_frees_no_pod(cluster, watch, fabric, backend):
    unavailable = "TopologyLevelsUnavailable"
    cluster.apply(binding(fabric))
    cluster.apply(three_gangs("s", replicas=0, backend=backend, **within("rack", name=fabric)))
    cluster.wait_for_condition("pcs", "s", unavailable, "False")
    cluster.delete(BINDING, fabric)
    found = cluster.wait_for_condition("pcs", "s", unavailable, "Unknown")
    assert found["reason"] == "ClusterTopologyNotFound"
    cluster.wait_gone(KAI_TOPOLOGY, fabric)
    cluster.scale("pcs", "s", 1)
    if backend == "kai":
        # KAI's Topology went with the binding, so KAI could not hold the rack.
        assert fabric in waiting(cluster, "RequirementRefused")["message"]
    else:
        assert len(domains(cluster, cluster.wait_for_pods(7))) == 1

    cluster.apply(binding(fabric))
    cluster.wait_for_condition("pcs", "s", unavailable, "False")
    cluster.wait_for_pods(7)
    for change in watch.changes("podgroups.scheduling.run.ai"):
        assert change.obj["spec"]["topologyConstraint"]["requiredTopologyLevel"] == RACK


def test_a_set_waits_for_its_binding_and_reports_a_level_that_goes(cluster, watch, fabric):
    cluster.apply(three_gangs("s", **within("rack", name=fabric)))
    assert fabric in cluster.wait_for_condition("pcs", "s", "Accepted", "False")["message"]
    assert cluster.wait_for_condition("pcs", "s", "Reconciling")["reason"] == "ReferenceMissing"
    assert cluster.list("Pod") == []
    cluster.apply(binding(fabric))
    cluster.wait_for_pods(7)
    watch.mark()
    cluster.apply(binding(fabric, {"zone": ZONE}))
    assert "rack" in cluster.wait_for_condition("pcs", "s", "TopologyLevelsUnavailable")["message"]
    replaced(cluster, "s-0-f-0")
    assert len(domains(cluster, cluster.wait_for_pods(7))) == 1
    assert watch.deleted() == ["s-0-f-0"]
    assert cluster.get("PodGang", "s-0")["metadata"]["annotations"][labels.TOPOLOGY_NAME] == fabric


def test_a_binding_for_a_scheduler_without_topology_objects_is_refused(cluster, fabric):
    reference = {"schedulerName": "default-scheduler", "topologyReference": "any"}
    cluster.apply(binding(fabric, schedulerTopologyBindings=[reference]))
    refusal = cluster.wait_for_condition(BINDING, fabric, "Accepted", "False")
    assert "schedulerTopologyBindings[0].schedulerName" in refusal["message"]
    assert cluster.get(KAI_TOPOLOGY, fabric) is None
