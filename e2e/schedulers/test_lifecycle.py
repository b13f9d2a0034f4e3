"""A gang that has run: replacements, restarts, scaling to zero and a change of scheduler."""

from e2e.schedulers.sites import A_FEW_CYCLES, OF_CLIQUE, TURNED_DOWN
from e2e.support.cluster import CLIQUE, GANG, NODE, POD, SET
from e2e.support.waits import eventually, is_true, throughout, uids

WORKERS = f"{OF_CLIQUE}=s-0-worker"


def start(site, **template):
    site.add_nodes(4)
    site.create("s", site.clique("leader"), site.clique("worker", 3), **template)
    pods = site.running(4)
    eventually(lambda: "wholeEpoch" in site.get(GANG, "s-0").get("status", {}), "it has run")
    return uids(pods)


def replace(site, name):
    old = site.get(POD, name)["metadata"]["uid"]
    site.delete(POD, name)
    eventually(lambda: uids(site.bound()).get(name, old) != old, f"a new {name} is bound")


def lose_node_of(site, name):
    site.remove_node(site.get(POD, name)["spec"]["nodeName"])


def kept(site, before):
    return {name for name, uid in uids(site.bound()).items() if before.get(name) == uid}


def test_a_replaced_pod_rejoins(site):
    before = start(site)
    replace(site, "s-0-worker-1")
    site.running(4)
    assert kept(site, before) == set(before) - {"s-0-worker-1"}


def test_the_rest_keep_running_while_a_replacement_has_no_room(site):
    before = start(site)
    lose_node_of(site, "s-0-worker-1")
    survivors = set(before) - {"s-0-worker-1"}
    eventually(lambda: site.waiting("s-0").get("reason") in TURNED_DOWN, "the scheduler tries it")
    throughout(lambda: kept(site, before) == survivors, "the others run", 2 * A_FEW_CYCLES)
    site.add_nodes(1)
    site.running(4)
    assert kept(site, before) == survivors


def test_a_terminated_gang_is_all_or_nothing_again(site):
    before = start(site, terminationDelay="3s")
    lose_node_of(site, "s-0-worker-1")
    eventually(lambda: not kept(site, before), "the whole gang is terminated")
    site.none_binds("s-0")
    site.add_nodes(1)
    site.running(4)


def test_a_replica_of_a_group_restarts_and_the_rest_of_its_gang_runs_on(site):
    site.add_nodes(5)
    group = {"name": "x", "cliqueNames": ["worker"], "replicas": 2, "minAvailable": 1}
    cliques = site.clique("leader"), site.clique("worker", 2)
    site.create("s", *cliques, podCliqueScalingGroups=[group], terminationDelay="3s")
    before = uids(site.running(5))
    eventually(lambda: "wholeEpoch" in site.get(GANG, "s-0").get("status", {}), "it has run")
    lose_node_of(site, "s-0-x-0-worker-0")
    eventually(lambda: "s-0-x-0-worker-1" not in kept(site, before), "that replica is terminated")
    site.add_nodes(1)
    site.running(5)
    assert kept(site, before) == {"s-0-leader-0", "s-0-x-1-worker-0", "s-0-x-1-worker-1"}


def test_an_update_that_finds_no_room_outlasts_the_termination_delay(site):
    before = start(site, terminationDelay="1s")
    path = "/spec/template/cliques/1/spec/podSpec/containers/0/resources/requests/cpu"
    site.cluster.patch(SET, "s", [{"op": "add", "path": path, "value": "1000"}], site.namespace)
    eventually(lambda: site.waiting("s-0").get("reason") in TURNED_DOWN, "the scheduler tries it")
    throughout(lambda: len(kept(site, before)) == 3, "the others run", 2 * A_FEW_CYCLES)


def test_a_gang_that_loses_every_pod_is_all_or_nothing_again(site, promises):
    before = start(site)
    nodes = list(site.pool.labels)
    for node in nodes:
        site.cluster.patch(NODE, node, {"spec": {"unschedulable": True}})
    for node in nodes:
        site.remove_node(node)
    eventually(lambda: len(uids(site.pods()).items() - before.items()) == 4, "new pods exist")
    site.add_nodes(3)
    if promises["allOrNothing"].verdict == "enforced":
        site.none_binds("s-0")
    site.add_nodes(1)
    site.running(4)


def test_a_lone_pod_is_replaced_again_and_again(site):
    """Each time, the scheduler's group is empty for a moment."""
    site.add_nodes(1)
    site.create("s", site.clique("a"))
    for _ in range(3):
        site.running(1)
        replace(site, "s-0-a-0")


def test_an_update_needs_no_spare_node(site):
    before = start(site)
    path = "/spec/template/cliques/1/spec/podSpec/containers/0/resources/requests/memory"
    site.cluster.patch(SET, "s", [{"op": "add", "path": path, "value": "32Mi"}], site.namespace)
    eventually(lambda: kept(site, before) == {"s-0-leader-0"}, "the workers are replaced")
    site.running(4)
    replace(site, "s-0-leader-0")
    site.running(4)


def test_scaling_a_role_to_zero_evicts_no_other(site):
    before = start(site)
    site.scale(CLIQUE, "s-0-worker", 0)
    site.running(1)
    throughout(lambda: kept(site, before) == {"s-0-leader-0"}, "the leader runs", 2 * A_FEW_CYCLES)
    replace(site, "s-0-leader-0")


def test_a_role_comes_back_from_zero_all_or_nothing(site):
    before = start(site)
    node = site.get(POD, "s-0-worker-0")["spec"]["nodeName"]
    site.scale(CLIQUE, "s-0-worker", 0)
    eventually(lambda: len(site.cluster.list(POD, site.namespace)) == 1, "the workers go")
    site.remove_node(node)
    site.scale(CLIQUE, "s-0-worker", 3)
    site.none_binds("s-0", WORKERS)
    site.add_nodes(1)
    site.running(4)
    assert kept(site, before) == {"s-0-leader-0"}


def test_a_role_grows_and_shrinks_around_running_pods(site):
    before = start(site)
    site.add_nodes(2)
    site.scale(CLIQUE, "s-0-worker", 5)
    site.running(6)
    site.scale(CLIQUE, "s-0-worker", 2)
    site.running(3)
    survivors = set(before) - {"s-0-worker-2"}
    throughout(lambda: kept(site, before) == survivors, "the others run", A_FEW_CYCLES)
    replace(site, "s-0-worker-1")
    assert kept(site, before) == survivors - {"s-0-worker-1"}


def test_a_live_switch_moves_one_replica_at_a_time(site, other_backend):
    site.administer(other_backend)
    site.add_nodes(6)
    site.create("s", site.clique("leader"), site.clique("worker", 2), replicas=2)
    before = uids(site.running(6))
    eventually(
        lambda: all(is_true(site.get(GANG, name), "Ready") for name in ("s-0", "s-1")),
        "the gangs are ready",
    )
    gangs = site.cluster.list(GANG, site.namespace)
    label = {"metadata": {"labels": {"grove.io/scheduler-backend": other_backend}}}
    site.cluster.patch(SET, "s", label, site.namespace)
    fewest = []

    def moved():
        fewest.append(len(site.bound()))
        return site.get(SET, "s").get("status", {}).get("switch", {}).get("state") == "Done"

    eventually(moved, "the switch is done", seconds=240)
    site.running(6)
    assert min(fewest) >= 3
    assert not kept(site, before)
    assert site.get(SET, "s")["status"]["backend"] == other_backend
    old = [ref for gang in gangs for ref in gang["status"].get("schedulerObjects", [])]
    eventually(
        lambda: not any(site.get((ref["apiVersion"], ref["kind"]), ref["name"]) for ref in old),
        "the first scheduler's objects go",
    )
