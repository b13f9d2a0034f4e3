"""ResourceClaims that pods share, and ComputeDomains for multi-node NVLink."""

import copy

import pytest

from grove_backends.api import labels
from grove_backends.testing.cluster import condition
from tests.support.invariants import Invariants, name_of
from tests.support.moves import NOWHERE
from tests.support.sets import clique, group, pcs
from tests.support.steps import (
    controller_of,
    is_unschedulable,
    pods,
    replace,
    set_quota,
    start,
    uids,
    wait_for_reason,
)

pytestmark = pytest.mark.slow

ONE_GPU = {
    "spec": {
        "devices": {"requests": [{"name": "g", "exactly": {"deviceClassName": "gpu.nvidia.com"}}]}
    }
}
ALL, EACH = "AllReplicas", "PerReplica"


def shared(name, scope, **fields):
    return {"name": name, "scope": scope, **fields}


def inline(*names):
    return [{"name": name, "templateSpec": ONE_GPU} for name in names]


def claim_template(name):
    kind = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate"}
    return {**kind, "metadata": {"name": name}, "spec": ONE_GPU}


def wait_for_counts(cluster, claims, running):
    cluster.wait_for_pods(running)
    cluster.eventually(lambda: len(cluster.list("ResourceClaim")) == claims, f"{claims} claims")


def claims_of(pod):
    return [claim["name"] for claim in pod["spec"].get("resourceClaims", ())]


def used_by(container):
    return [claim["name"] for claim in container["resources"].get("claims", ())]


def test_claims_follow_their_owners(cluster, watch, room):
    cluster.create(claim_template("outside"))
    manifest = pcs(
        clique("a", pod=room.pod, resourceSharing=[shared("p", ALL), shared("q", EACH)]),
        clique("b", pod=room.pod, resourceSharing=[shared("p", ALL)]),
        groups=[
            group(
                "x", "b", 2, resourceSharing=[shared("p", ALL), shared("q", ALL), shared("r", EACH)]
            )
        ],
        backend="kai",
        resourceClaimTemplates=inline("p", "q", "r"),
        resourceSharing=[
            shared("p", ALL),
            shared("outside", ALL, filter={"childCliqueNames": ["a"]}),
            shared("q", EACH),
            shared("r", EACH, filter={"childScalingGroupNames": ["x"]}),
        ],
    )
    cluster.apply(manifest)

    wait_for_counts(cluster, 12, 3)
    expected = {
        "s-0-a-0": ["s-all-p", "s-all-outside", "s-0-q", "s-0-a-all-p", "s-0-a-0-q"],
        "s-0-x-1-b-0": [
            *("s-all-p", "s-0-q", "s-0-r"),
            *("s-0-x-all-p", "s-0-x-all-q", "s-0-x-1-r", "s-0-x-1-b-all-p"),
        ],
    }
    for name, claims in expected.items():
        pod = cluster.get("Pod", name)
        assert claims_of(pod) == used_by(pod["spec"]["containers"][0]) == claims
    for claim in cluster.list("ResourceClaim"):
        assert controller_of(claim)[1] == name_of(claim).rsplit("-", 2)[0]

    for kind, name, size, claims, running in [
        ("pcsg", "s-0-x", 1, 10, 2),
        ("pcsg", "s-0-x", 3, 14, 4),
        ("pclq", "s-0-a", 2, 15, 5),
        ("pclq", "s-0-a", 1, 14, 4),
        ("pcs", "s", 2, 24, 7),
        ("pcs", "s", 1, 14, 4),
    ]:
        cluster.scale(kind, name, size)
        wait_for_counts(cluster, claims, running)

    before, edited = uids(cluster), copy.deepcopy(manifest)
    edited["spec"]["template"]["resourceSharing"][0]["scope"] = EACH
    cluster.apply(edited)
    assert (
        "resourceSharing" in cluster.wait_for_condition("pcs", "s", "Accepted", "False")["message"]
    )
    assert uids(cluster) == before
    cluster.delete("pcs", "s")
    watch.nothing_left_behind()


def test_a_surviving_high_index_keeps_its_claim(cluster, watch, room):
    workers = clique("a", 2, 1, pod=room.pod, resourceSharing=[shared("p", EACH)])
    start(cluster, pcs(workers, resourceClaimTemplates=inline("p")), 2)
    room.close()
    replace(cluster, "s-0-a-0", is_unschedulable)

    cluster.scale("pclq", "s-0-a", 1)

    wait_for_counts(cluster, 1, 1)
    (claim,) = cluster.list("ResourceClaim")
    assert (name_of(claim), claim["metadata"].get("deletionTimestamp")) == ("s-0-a-1-p", None)


def test_a_template_that_comes_after_the_set_is_found(cluster, watch):
    cluster.apply(pcs(clique("a"), resourceSharing=[shared("late", ALL)]))
    assert "late" in cluster.wait_for_condition("pcs", "s", "Accepted", "False")["message"]

    cluster.create(claim_template("late"))

    wait_for_counts(cluster, 1, 1)


def test_a_refused_claim_is_why_its_pods_wait(cluster, watch):
    set_quota(cluster, {"count/resourceclaims.resource.k8s.io": "0"})
    for name, scope in (("all", ALL), ("each", EACH)):
        sharing = {"resourceClaimTemplates": inline("p"), "resourceSharing": [shared("p", scope)]}
        cluster.apply(pcs(clique("a", pod=NOWHERE), name=name, **sharing))

    for kind, name in (("pcs", "all"), ("pcs", "each"), ("pclq", "each-0-a")):
        waiting = wait_for_reason(cluster, kind, name, "WriteRefused")
        assert "ResourceClaim" in waiting["message"] and "quota" in waiting["detail"]
    for name in ("all", "each"):
        cluster.wait_for("pcs", name, lambda s: condition(s, "Ready")["reason"] == "WriteRefused")


def test_another_namespaces_template_needs_permission(bare_cluster, start_operator):
    cluster = bare_cluster
    with cluster.fresh_namespace() as allowed, cluster.fresh_namespace() as private:
        start_operator(config={"claimTemplateNamespaces": [allowed.namespace]})
        with Invariants(cluster):
            for name, source in (("s", allowed), ("nosy", private)):
                source.create(claim_template("t"))
                sharing = [shared("t", ALL, namespace=source.namespace)]
                cluster.apply(pcs(clique("a"), name=name, resourceSharing=sharing))

            refusal = cluster.wait_for_condition("pcs", "nosy", "Accepted", "False")
            assert "claimTemplateNamespaces" in refusal["message"]
            cluster.wait_for_pods(1)
            assert cluster.names("ResourceClaim") == ["s-all-t"]


@pytest.mark.parametrize("default", [None, "wide"])
def test_one_compute_domain_for_each_replica_and_group(cluster, watch, default):
    def joining(name):
        return {"annotations": {labels.MNNVL_GROUP: name}}

    gpu = clique("any", gpus=1)["spec"]["podSpec"]["containers"][0]
    two = {"containers": [gpu, {"name": "sidecar", "image": "app:1"}]}
    manifest = pcs(
        clique("own", pod=two, **joining("one")),
        clique("member", gpus=1),
        clique("cpu", **joining("unused")),
        clique("out", gpus=1, **joining("none")),
        clique("plain", gpus=1),
        groups=[group("x", ["member"], **joining("two"))],
        backend="volcano",
    )
    manifest["metadata"].update(joining(default) if default else {})
    groups = ["one", "two", *filter(None, [default])]
    cluster.apply(manifest)

    for replicas in (2, 1):
        cluster.scale("pcs", "s", replicas)
        cluster.wait_for_pods(5 * replicas)
        names = [f"s-{i}-{name}" for i in range(replicas) for name in groups]
        cluster.eventually(lambda names=names: cluster.names("ComputeDomain") == names)

    channel = {"resourceClaimTemplate": {"name": "s-0-one"}}
    assert cluster.get("ComputeDomain", "s-0-one")["spec"] == {"numNodes": 0, "channel": channel}
    joined = {
        name: claim["resourceClaimTemplateName"]
        for name, pod in pods(cluster).items()
        for claim in pod["spec"].get("resourceClaims", ())
    }
    inherited = {"s-0-plain-0": "s-0-wide"} if default else {}
    assert joined == {"s-0-own-0": "s-0-one", "s-0-x-0-member-0": "s-0-two", **inherited}
    containers = cluster.get("Pod", "s-0-own-0")["spec"]["containers"]
    assert list(map(used_by, containers)) == [["mnnvl-claim"], []]
    cluster.delete("pcs", "s")
    watch.nothing_left_behind()
