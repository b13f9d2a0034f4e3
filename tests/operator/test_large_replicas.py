"""What the operator skips in a large replica, it still notices when it changes."""

from grove_backends.api import labels
from tests.support.invariants import GANG, label
from tests.support.pages import ROOT
from tests.support.proxy import FaultProxy
from tests.support.sets import clique, group, pcs
from tests.support.steps import (
    of_set,
    replace,
    start,
    survivors,
    wait_at_rest,
    wait_for_status,
)


def test_one_pod_among_settled_ones_is_replaced_repaired_and_scaled_away(cluster, operator):
    before = start(cluster, pcs(clique("w", 12, 10)), 12)
    wait_at_rest(cluster)

    replace(cluster, "s-0-w-5")
    cluster.patch("Pod", "s-0-w-7", {"metadata": {"labels": {labels.EPOCH: "9"}}})
    cluster.wait_for("Pod", "s-0-w-7", lambda pod: label(pod, labels.EPOCH) == "0")
    assert survivors(cluster, before) == before.keys() - {"s-0-w-5"}

    cluster.patch("pclq", "s-0-w", {"spec": {"replicas": 11}})
    cluster.wait_for_pods(11, of_set())
    wait_for_status(cluster, "pclq", "s-0-w", readyReplicas=11)


def test_a_scaled_gang_at_rest_wakes_for_its_pods_and_its_objects(cluster, watch):
    manifest = pcs(clique("w", 2), groups=[group("x", "w", 5)], backend="volcano")
    before = start(cluster, manifest, 10, watch)
    wait_at_rest(cluster)

    replace(cluster, "s-0-x-2-w-1")
    wait_at_rest(cluster)
    cluster.patch("pclq", "s-0-x-4-w", {"spec": {"roleName": "other"}})
    cluster.wait_for("pclq", "s-0-x-4-w", lambda found: found["spec"]["roleName"] == "w")
    cluster.patch(GANG, "s-0-x-2", {"spec": {"terminationDelay": "1s"}})
    cluster.wait_for(GANG, "s-0-x-2", lambda found: found["spec"]["terminationDelay"] != "1s")

    assert survivors(cluster, before) == before.keys() - {"s-0-x-2-w-1"}


def test_only_a_create_in_a_large_gang_rests_on_the_api_servers_cache(
    bare_sandbox, bare_cluster, start_operator
):
    def reads(action):
        del proxy.requests[:]
        action()
        gets = (r for r in proxy.requests if r.method == "GET" and not r.watch)
        own = (r for r in gets if "grove.io/" in r.path and bare_cluster.namespace in r.path)
        return {(r.path.split("/")[-2], "resourceVersion" in r.query) for r in own}

    def scale_in():
        bare_cluster.patch("pclq", "s-0-w", {"spec": {"replicas": 3}})
        bare_cluster.wait_for_pods(3, of_set())

    with FaultProxy(bare_sandbox.operator_kubeconfig) as proxy:
        config = {"backends": {"plugins": ["tests.support.large_gangs"]}}
        env = {"PYTHONPATH": str(ROOT)}
        start_operator(
            proxy.kubeconfig, config=config, namespaces=[bare_cluster.namespace], env=env
        )
        start(bare_cluster, pcs(clique("w", 4, 2)), 4)
        wait_at_rest(bare_cluster)

        replacing = reads(lambda: replace(bare_cluster, "s-0-w-1"))
        wait_at_rest(bare_cluster)
        deleting = reads(scale_in)

    assert {("podgangs", True), ("podcliquesets", False)} <= replacing
    assert [read for read in replacing if read[1]] == [("podgangs", True)]
    assert ("podgangs", False) in deleting
    assert not any(from_cache for _, from_cache in deleting)
