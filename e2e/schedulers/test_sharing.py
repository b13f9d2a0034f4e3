"""Roles, gangs and namespaces that want the same room."""

import pytest

from e2e.schedulers.nodes import HOST, SLOW
from e2e.schedulers.sites import A_FEW_CYCLES, PART_OF
from e2e.support.cluster import CLIQUE, POD, SET
from e2e.support.waits import eventually, throughout, uids


def test_spare_workers_never_take_the_leaders_place(site):
    site.add_nodes(3)
    # Schedulers go by name or by age, and the workers come first in both.
    site.create("s", site.clique("a-worker", 5, minimum=2), site.clique("z-leader"))
    assert site.at_rest(6) == 3
    assert site.bound_by_clique() == {"s-0-a-worker": 2, "s-0-z-leader": 1}


def test_workers_alone_do_not_make_a_gang(site, promises):
    if promises["allOrNothing"].verdict != "enforced":
        pytest.skip(str(promises["allOrNothing"]))
    site.add_nodes(5)
    leader = site.clique("leader")
    leader["spec"]["podSpec"]["nodeSelector"]["e2e.grove.io/rack"] = f"{site.pool.name}-rack-z"
    site.create("s", site.clique("a-worker", 5, minimum=2), leader)
    site.none_binds("s-0")
    site.add_nodes(1, rack="z")
    site.running(6)


def test_two_gangs_with_room_for_one_do_not_deadlock(site):
    for name in ("one", "two"):
        site.create(name, site.clique("leader"), site.clique("worker", 3))
    eventually(lambda: len(site.pods()) == 8, "both gangs' pods exist")
    site.add_nodes(6)
    assert site.at_rest(8) == 4
    (winner,) = {pod["metadata"]["labels"][PART_OF] for pod in site.bound()}
    site.delete(SET, winner)
    site.running(4, f"{PART_OF},{PART_OF}!={winner}")


def test_equal_names_in_two_namespaces_stay_apart(site):
    other = site.add_namespace()
    site.add_nodes(5)
    site.create("s", site.clique("worker", 3))
    site.running(3)
    # Counted with the first gang's three, two of these would bind.
    site.create("s", site.clique("worker", 3), namespace=other)
    site.none_binds("s-0", namespace=other)
    site.add_nodes(1)
    site.running(3, namespace=other)
    site.running(3)


def test_a_queues_quota_holds_a_gang_back_and_explain_says_so(site, promises):
    if promises["queue"].verdict == "ignored":
        pytest.skip(str(promises["queue"]))
    site.add_nodes(6)
    queue = site.administrator.limit(site.namespace, pods=5)
    policy = {"queue": queue} if queue else {}
    site.create("one", site.clique("worker", 3), schedulingPolicy=policy)
    site.running(3)
    site.create("two", site.clique("worker", 3), schedulingPolicy=policy)
    second = f"{PART_OF}=two"
    site.none_binds("two-0", second)
    eventually(lambda: site.waiting("two-0")["reason"] == "OverQuota", "the reason is the quota")
    throughout(lambda: not site.bound(second), "no pod is bound", A_FEW_CYCLES)
    told_elsewhere = site.administrator.turned_down(site.namespace, "two-0")
    words = "has not placed its pods yet" if told_elsewhere else "its queue is over quota"
    assert words in " ".join(site.cli("explain", "two").split())
    site.delete(SET, "one")
    site.running(3, second)


def test_a_role_at_zero_gives_its_quota_back(site, promises):
    if promises["queue"].verdict == "ignored":
        pytest.skip(str(promises["queue"]))
    site.add_nodes(7)
    queue = site.administrator.limit(site.namespace, pods=5)
    policy = {"queue": queue} if queue else {}
    site.create("one", site.clique("leader"), site.clique("worker", 3), schedulingPolicy=policy)
    before = uids(site.running(4))
    site.create("two", site.clique("worker", 3), schedulingPolicy=policy)
    site.none_binds("two-0", f"{PART_OF}=two")
    site.scale(CLIQUE, "one-0-worker", 0)
    site.running(3, f"{PART_OF}=two")
    assert uids(site.running(1, f"{PART_OF}=one")).items() <= before.items()


@pytest.mark.parametrize("started", [True, False], ids=["running", "starting"])
def test_a_gang_that_fills_its_quota_can_replace_a_pod(site, promises, started):
    if promises["queue"].verdict == "ignored":
        pytest.skip(str(promises["queue"]))
    site.add_nodes(3)
    queue = site.administrator.limit(site.namespace, pods=3)
    workers = site.clique("worker", 3)
    if not started:
        workers["annotations"][SLOW] = "true"
    site.create("s", workers, schedulingPolicy={"queue": queue} if queue else {})
    eventually(lambda: len(site.bound()) == 3, "the gang is bound")
    throughout(lambda: len(site.bound()) == 3, "it stays bound", A_FEW_CYCLES)
    before = uids(site.bound())
    site.remove_node(site.get(POD, "s-0-worker-1")["spec"]["nodeName"])
    throughout(lambda: len(site.bound()) == 2, "the others stay", A_FEW_CYCLES)
    site.add_nodes(2)
    eventually(lambda: uids(site.bound()).items() - before.items(), "a new pod is bound")
    assert len(uids(site.bound()).items() & before.items()) == 2

    site.scale(CLIQUE, "s-0-worker", 4)
    eventually(lambda: site.waiting("s-0").get("reason") == "OverQuota", "a spare is over quota")
    assert len(site.bound()) == 3


def test_pods_that_repel_each_other_start_on_just_enough_nodes(site):
    """A placeholder with their anti-affinity would keep them from its node."""
    site.add_nodes(3)
    clique = site.clique("a", 3, labels={"app": "one-a-node"})
    term = {"labelSelector": {"matchLabels": clique["labels"]}, "topologyKey": HOST}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    clique["spec"]["podSpec"]["affinity"] = {"podAntiAffinity": required}
    site.create("s", clique)
    site.running(3)
