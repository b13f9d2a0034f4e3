"""With one node too few nothing binds; with it, everything does."""

import pytest

from e2e.schedulers.sites import A_FEW_CYCLES, OF_CLIQUE, PART_OF
from e2e.support.cluster import GANG, GROUP, SET, kind_of
from e2e.support.waits import eventually, is_true, throughout


def create(site, *, full):
    """Ten pods: a clique of two, and two replicas of a group of one and three."""
    least = None if full else 1
    cliques = site.clique("a", 2, least), site.clique("b"), site.clique("c", 3, least)
    group = {"name": "x", "cliqueNames": ["b", "c"], "replicas": 2, "minAvailable": least or 2}
    site.create("s", *cliques, podCliqueScalingGroups=[group])


def check_all_or_nothing(site):
    site.none_binds("s-0")
    site.add_nodes(1)
    site.running(10)


def test_a_gang_waits_whole_for_its_last_node(site):
    site.add_nodes(9)
    create(site, full=True)
    check_all_or_nothing(site)


def test_control_without_the_pod_marks_that_check_fails(site):
    create(site, full=True)
    eventually(lambda: len(site.pods()) == 10, "the pods exist")
    pods = site.pods()
    site.delete(SET, "s")
    eventually(lambda: not site.pods(), "the marked pods go")
    site.add_nodes(9)
    for pod in pods:
        metadata = {"name": f"bare-{pod['metadata']['name']}", "labels": {PART_OF: "s"}}
        spec = pod["spec"] | {"schedulingGates": None, "schedulingGroup": None, "workloadRef": None}
        bare = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        site.cluster.create(bare, site.namespace)
    with pytest.raises(AssertionError, match="no pod is bound: stopped holding"):
        check_all_or_nothing(site)


def test_a_gang_that_outlasts_its_timeout_still_starts_whole(site):
    site.add_nodes(2)
    site.create("s", site.clique("a", 3), schedulingPolicy={"scheduleTimeoutSeconds": 5})
    site.none_binds("s-0")
    throughout(lambda: not site.bound(), "no pod is bound", 20)
    site.add_nodes(1)
    site.running(3)


def test_the_scheduler_and_the_operator_leave_each_others_work_alone(site):
    """A scheduler's own controllers may regroup pods, or fill in fields that we then take out."""
    site.add_nodes(10)
    create(site, full=True)
    site.running(10)
    eventually(lambda: is_true(site.get(GANG, "s-0"), "Ready"), "the gang is ready")
    ours = site.get(GANG, "s-0")["status"].get("schedulerObjects", [])

    def specs():
        kinds = set(map(kind_of, ours))
        found = [obj for kind in kinds for obj in site.cluster.list(kind, site.namespace)]
        return {obj["metadata"]["name"]: (obj["metadata"]["uid"], obj["spec"]) for obj in found}

    before = specs()
    assert before.keys() == {ref["name"] for ref in ours}
    throughout(lambda: specs() == before, "the objects stay as they are", A_FEW_CYCLES)


def test_what_is_scaled_out_waits_whole_too(site):
    site.add_nodes(10)
    create(site, full=True)
    site.running(10)
    for kind, name, replicas, before, after in (
        (GROUP, "s-0-x", 3, 10, 14),
        (SET, "s", 2, 14, 24),
        (GROUP, "s-1-x", 3, 24, 28),
    ):
        site.add_nodes(after - before - 1)
        site.scale(kind, name, replicas)
        assert site.at_rest(after) == before
        site.add_nodes(1)
        site.running(after)


# From here on spare pods compete with whole gangs. Which go first is the scheduler's choice, so
# a count is given only where every order leads to it; `at_rest` checks the rest.


def taken(site, pods):
    """A gang that reserves room as it comes may get a node before a spare does."""
    return site.at_rest(pods) + site.reserved().total()


def test_the_base_gang_goes_first_at_its_minimum(site):
    site.add_nodes(2)
    create(site, full=False)
    site.none_binds("s-0")
    site.add_nodes(1)
    cliques = [pod["metadata"]["labels"][OF_CLIQUE] for pod in site.running(3)]
    assert sorted(cliques) == ["s-0-a", "s-0-x-0-b", "s-0-x-0-c"]
    site.add_nodes(2)
    assert taken(site, 10) == 5
    site.add_nodes(5)
    site.running(10)


def test_scaled_out_gangs_start_at_their_minimum(site):
    site.add_nodes(10)
    create(site, full=False)
    site.running(10)
    site.add_nodes(1)
    site.scale(GROUP, "s-0-x", 3)
    assert site.at_rest(14) == 10
    site.add_nodes(1)
    assert site.at_rest(14) == 12
    site.add_nodes(2)
    site.running(14)
    site.add_nodes(2)
    site.scale(SET, "s", 2)
    assert site.at_rest(24) == 14
    site.add_nodes(1)
    assert site.at_rest(24) == 17
    site.add_nodes(7)
    site.running(24)


def test_scaled_gangs_wait_for_the_base_gang(site):
    site.add_nodes(2)
    create(site, full=False)
    site.scale(GROUP, "s-0-x", 3)
    assert site.at_rest(14) == 0
    site.add_nodes(1)
    assert site.at_rest(14) == 3
    site.add_nodes(4)
    assert taken(site, 14) in (6, 7)
    site.add_nodes(7)
    site.running(14)


def test_two_replicas_share_growing_room(site):
    site.add_nodes(2)
    create(site, full=False)
    site.scale(SET, "s", 2)
    assert site.at_rest(20) == 0
    site.add_nodes(4)
    assert site.at_rest(20) == 6
    site.add_nodes(4)
    assert taken(site, 20) in (9, 10)
    site.add_nodes(10)
    site.running(20)
