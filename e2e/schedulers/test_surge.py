"""Updates, edits of the shape and switches that keep a set serving."""

from e2e.schedulers.sites import A_FEW_CYCLES, OF_CLIQUE, TURNED_DOWN
from e2e.schedulers.test_lifecycle import kept, replace, start
from e2e.support.cluster import SET
from e2e.support.waits import eventually, is_true, throughout, uids
from grove_backends.testing.cluster import Cluster
from tests.support.invariants import Invariants

SURGE = {"maxSurge": 1, "maxUnavailable": 0}


def edit(site, *operations):
    site.cluster.patch(SET, "s", list(operations), site.namespace)


def add(path, value):
    return {"op": "add", "path": f"/spec/{path}", "value": value}


def wait_until_done(site):
    def done():
        found = site.get(SET, "s")
        current = found["status"]["observedGeneration"] == found["metadata"]["generation"]
        return current and is_true(found, "Ready")

    eventually(done, "the set is ready", seconds=240)


def test_an_extra_replica_of_a_group_waits_for_room_and_starts_whole(site, promises):
    site.add_nodes(3)
    group = {"name": "x", "cliqueNames": ["worker"], "rollingUpdate": SURGE}
    site.create("s", site.clique("worker", 2), podCliqueScalingGroups=[group])
    before = uids(site.running(2))

    edit(site, add("template/cliques/0/annotations", {"example.com/version": "2"}))

    if promises["allOrNothing"].verdict == "enforced":
        site.none_binds("s-0-x-0", f"{OF_CLIQUE}=s-0-x-1-worker")
    assert kept(site, before) == set(before)
    site.add_nodes(1)
    wait_until_done(site)
    assert (set(uids(site.running(2))), kept(site, before)) == (set(before), set())


def test_an_extra_pod_comes_and_goes_and_no_other_is_evicted(site):
    before = start(site)
    edit(
        site,
        add("template/cliques/0/rollingUpdate", SURGE),
        add("template/cliques/0/annotations", {"example.com/version": "2"}),
    )
    eventually(lambda: site.waiting("s-0").get("reason") in TURNED_DOWN, "the scheduler tries it")
    assert kept(site, before) == set(before)

    site.add_nodes(1)

    wait_until_done(site)
    workers = set(before) - {"s-0-leader-0"}
    throughout(lambda: kept(site, before) == workers, "the workers run", A_FEW_CYCLES)


def test_a_role_is_added_whole_and_another_removed_around_running_pods(site):
    before = start(site)
    site.add_nodes(1)
    gone = {"op": "remove", "path": "/spec/template/cliques/0"}

    edit(site, add("template/cliques/-", site.clique("router", 2)), gone)

    site.none_binds("s-0", f"{OF_CLIQUE}=s-0-router")
    assert kept(site, before) == set(before)
    site.add_nodes(1)
    wait_until_done(site)
    site.running(5)
    workers = set(before) - {"s-0-leader-0"}
    throughout(lambda: kept(site, before) == workers, "the workers run", A_FEW_CYCLES)
    replace(site, "s-0-worker-1")


def test_the_only_replica_moves_and_comes_back_with_a_whole_one_always_ready(site, other_backend):
    site.administer(other_backend)
    start(site)
    site.add_nodes(4)
    edit(site, add("updateStrategy", SURGE))
    wait_until_done(site)

    with Cluster(site.cluster.kubeconfig, site.namespace) as cluster, Invariants(cluster) as watch:
        for backend in (other_backend, site.backend):
            label = {"metadata": {"labels": {"grove.io/scheduler-backend": backend}}}
            site.cluster.patch(SET, "s", label, site.namespace)

            def arrived(backend=backend):
                status = site.get(SET, "s")["status"]
                return (status["backend"], status.get("switch", {}).get("state")) == (
                    backend,
                    "Done",
                )

            eventually(arrived, f"it is on {backend}", seconds=240)
        assert watch.lowest_available(site.get(SET, "s")) == 1
        # The others are YuniKorn's placeholders.
        assert sum(name.startswith("s-") for name in watch.ready_deleted()) == 16
