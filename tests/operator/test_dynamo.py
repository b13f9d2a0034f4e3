"""What NVIDIA Dynamo reads and writes, done the way that it does it."""

import re

import pytest

from grove_backends.api import labels
from grove_backends.sandbox import START_AFTER
from grove_backends.sandbox.nodes import RACK
from grove_backends.testing.cluster import condition
from tests.support.dynamo import RESTART, has_cut_over, is_ready, restart_is_over, too_early
from tests.support.invariants import label, name_of
from tests.support.sets import clique, group, pcs, with_clique
from tests.support.steps import (
    GROUPS,
    controller_of,
    named,
    pods,
    settle,
    start,
    survivors,
    wait_for_status,
    wait_for_successor,
)

pytestmark = pytest.mark.slow

CHILDREN = {"s-0-frontend": "pclq", "s-0-decode": "pcsg"}
LEADER = "$(GROVE_PCSG_NAME)-$(GROVE_PCSG_INDEX)-ldr-0.$(GROVE_HEADLESS_SERVICE)"


def deployment(scheduler="kai-scheduler", pod=None, **template):
    """A single-node frontend, and a decode component of two replicas on three nodes each."""
    env = [
        {"name": "DYNAMO_RANK", "value": "$(GROVE_PCSG_POD_INDEX)"},
        {"name": "LEADER", "value": LEADER},
        {"name": "GROVE_PCS_NAME", "value": "mine"},
    ]
    container = {"name": "main", "image": "app:1", "env": env}
    pod = {"schedulerName": scheduler, "containers": [container], **(pod or {})}
    cliques = [
        clique("frontend", 1, 1, pod=pod),
        clique("ldr", 1, 1, pod=pod, labels={"nvidia.com/dynamo-component": "decode"}),
        clique("wkr", 2, 2, pod=pod, starts_after=["ldr"]),
    ]
    return pcs(
        *cliques,
        groups=[group("decode", ["ldr", "wkr"], 2)],
        cliqueStartupType="CliqueStartupTypeExplicit",
        headlessServiceConfig={"publishNotReadyAddresses": True},
        terminationDelay="15m",
        **template,
    )


def wait_until_ready(cluster):
    for name, kind in CHILDREN.items():
        cluster.wait_for(kind, name, is_ready)


def wait_until_restarted(cluster, name):
    def done():
        owner, child = cluster.get("pcs", "s"), cluster.get(CHILDREN[name], name)
        return restart_is_over(owner, child) and has_cut_over(owner, child)

    cluster.eventually(done, f"Dynamo to see the restart of {name} end")


def environment(pod):
    """As the kubelet works it out: a variable can refer only to those before it."""
    values = {}
    for variable in pod["spec"]["containers"][0]["env"]:
        assert variable["name"] not in values
        if "valueFrom" in variable:
            path = variable["valueFrom"]["fieldRef"]["fieldPath"]
            value = label(pod, re.fullmatch(r"metadata\.labels\['(.+)'\]", path)[1])
        else:
            value = re.sub(r"\$\((\w+)\)", lambda m: values.get(m[1], m[0]), variable["value"])
        values[variable["name"]] = value
    return values


def test_detection_names_owners_addresses_and_labels(cluster, watch):
    assert "grove.io" in {entry["name"] for entry in cluster.request("GET", "/apis")["groups"]}
    start(cluster, deployment(), 7)
    wait_until_ready(cluster)

    worker, leader = (pods(cluster)[f"s-0-decode-1-{name}"] for name in ("wkr-1", "ldr-0"))
    owners = [controller_of(worker)]
    while owners[-1][0] != "PodCliqueSet":
        owners.append(controller_of(cluster.get(*owners[-1])))
    assert [name for _, name in owners] == ["s-0-decode-1-wkr", "s-0-decode", "s"]
    # It follows an owner reference only in this version.
    children = (cluster.get(*owner)["metadata"] for owner in owners[:-1])
    assert {c["ownerReferences"][0]["apiVersion"] for c in children} == {"grove.io/v1alpha1"}
    domain = f"{cluster.namespace}.svc.cluster.local"
    assert list(environment(worker).items()) == [
        ("GROVE_PCS_NAME", "s"),
        ("GROVE_PCS_INDEX", "0"),
        ("GROVE_PCLQ_NAME", "s-0-decode-1-wkr"),
        ("GROVE_HEADLESS_SERVICE", f"s-0.{domain}"),
        ("GROVE_PCLQ_POD_INDEX", "1"),
        ("GROVE_PCLQ_NUM_PODS", "2"),
        ("GROVE_PCSG_NAME", "s-0-decode"),
        ("GROVE_PCSG_TEMPLATE_NUM_PODS", "3"),
        ("GROVE_PCSG_INDEX", "1"),
        ("GROVE_PCSG_POD_INDEX", "2"),
        ("DYNAMO_RANK", "2"),
        ("LEADER", f"{leader['spec']['hostname']}.{leader['spec']['subdomain']}.{domain}"),
    ]
    service = cluster.get("Service", leader["spec"]["subdomain"])["spec"]
    assert (service["clusterIP"], service["publishNotReadyAddresses"]) == ("None", True)
    assert service["selector"].items() <= leader["metadata"]["labels"].items()
    assert label(leader, "nvidia.com/dynamo-component") == "decode"


def test_the_probe_of_the_crd_passes(cluster):
    versions = cluster.get("crd", "podcliquesets.grove.io")["spec"]["versions"]
    (node,) = (v["schema"]["openAPIV3Schema"] for v in versions if v["name"] == "v1alpha1")
    for field in ("spec", "template", "cliques"):
        node = node["properties"][field]
    assert "rollingUpdate" in node["items"]["properties"]


def test_scaling_stands_although_the_template_is_stale(cluster, watch):
    manifest = deployment("volcano")
    start(cluster, manifest, 7)

    for frontends, decoders in ((3, 0), (0, 3)):
        cluster.scale("pclq", "s-0-frontend", frontends)
        cluster.scale("pcsg", "s-0-decode", decoders)
        wait_until_ready(cluster)
        assert len(pods(cluster)) == frontends + 3 * decoders
        cluster.apply(manifest)
        settle(cluster)
        sizes = [cluster.get(kind, name)["spec"]["replicas"] for name, kind in CHILDREN.items()]
        assert sizes == [frontends, decoders]


def test_a_child_says_why_it_is_not_ready(cluster, watch, room):
    room.close()
    cluster.apply(deployment(pod=room.pod))

    for name, gated in (("s-0-frontend", 0), ("s-0-decode-1-wkr", 2)):
        fields = {"scheduledReplicas": 0, "scheduleGatedReplicas": gated}
        child = wait_for_status(cluster, "pclq", name, replicas=gated or 1, **fields)
        scheduled = condition(child, "PodCliqueScheduled")
        assert (scheduled["status"], scheduled["reason"]) == ("False", "InsufficientScheduledPods")
    wait_for_status(cluster, "pcsg", "s-0-decode", replicas=2, scheduledReplicas=0)


@pytest.mark.parametrize("constraint", [{"pack": {"required": "rack"}}, {"packDomain": "rack"}])
def test_topology_in_either_spelling(cluster, watch, constraint):
    name = cluster.namespace
    binding = {"apiVersion": "grove.io/v1alpha1", "kind": "ClusterTopologyBinding"}
    levels = [{"domain": "rack", "key": RACK}]
    cluster.create({**binding, "metadata": {"name": name}, "spec": {"levels": levels}})
    try:
        constraint = {"topologyName": name, **constraint}
        start(cluster, deployment("default-scheduler", topologyConstraint=constraint), 7)
        nodes = {pod["spec"]["nodeName"] for pod in pods(cluster).values()}
        assert len({label(cluster.get("Node", node), RACK) for node in nodes}) == 1
        cluster.wait_for_condition("pcs", "s", "TopologyLevelsUnavailable", "False")
    finally:
        cluster.delete("ClusterTopologyBinding", name)
    cluster.wait_for_condition("pcs", "s", "TopologyLevelsUnavailable", "Unknown")


def test_a_restart_annotation_rolls_pods_and_done_is_never_early(cluster, watch):
    """One component after the other, judged after every event that a watch delivers."""
    manifest = with_clique(deployment(), "frontend", spec={"replicas": 2})
    before = start(cluster, manifest, 8, watch)

    for name, cliques in (("s-0-decode", ["ldr", "wkr"]), ("s-0-frontend", ["frontend"])):
        kept = survivors(cluster, before) - named(before, name)
        for member in cliques:
            manifest = with_clique(manifest, member, annotations={RESTART: "1", START_AFTER: "0.1"})
        cluster.apply(manifest)
        wait_until_restarted(cluster, name)
        assert survivors(cluster, before) == kept

    early = (
        too_early(state["pcs"]["s"], state[kind][name], state["pods"].values())
        for state in watch.states()
        for name, kind in CHILDREN.items()
    )
    assert not any(early)
    assert pods(cluster).keys() == before.keys()


def test_failover_deletes_an_ended_pod_with_its_peers(cluster, watch):
    before = start(cluster, deployment("volcano", pod={"restartPolicy": "Never"}), 7)
    cluster.steer("s-0-decode-0-wkr-1", "fail")
    ended = cluster.wait_for(
        "Pod", "s-0-decode-0-wkr-1", lambda p: p["status"]["phase"] == "Failed"
    )
    assert ended["spec"]["restartPolicy"] == "Never"

    keys = (labels.GROUP, labels.GROUP_REPLICA_INDEX)
    peers = cluster.names("Pod", ",".join(f"{key}={label(ended, key)}" for key in keys))
    for name in peers:
        cluster.delete("Pod", name, grace_seconds=0)

    assert set(peers) == named(before, "s-0-decode-0")
    for name in peers:
        wait_for_successor(cluster, name, before[name])
    assert survivors(cluster, before) == before.keys() - set(peers)


@pytest.mark.parametrize(("scheduler", "backend"), [("kai-scheduler", "kai"), ("volcano",) * 2])
def test_the_scheduler_and_its_queue(cluster, watch, scheduler, backend):
    queue, manifest = cluster.namespace, deployment(scheduler)
    queues = cluster.resource(GROUPS[backend].replace("podgroups", "queues"))
    kind = {"apiVersion": queues.api_version(), "kind": "Queue"}
    cluster.create({**kind, "metadata": {"name": queue}, "spec": {}})
    if backend == "kai":
        for entry in manifest["spec"]["template"]["cliques"]:
            entry["labels"] = {"kai.scheduler/queue": queue}
    else:
        manifest["metadata"]["annotations"] = {"scheduling.grove.io/volcano-queue": queue}

    start(cluster, manifest, 7)

    assert {pod["spec"]["schedulerName"] for pod in pods(cluster).values()} == {scheduler}
    made = {name_of(obj): obj["spec"]["queue"] for obj in cluster.list(GROUPS[backend])}
    assert list(made.values()) == [queue, queue]
    cluster.delete(queues, queue)
