"""All state is in the API server, and the operator asks no more of it than it must."""

import json

import pytest

from grove_backends.api import labels
from grove_backends.plan.cliqueset.turns import stored_turns
from grove_backends.testing.cluster import condition, is_ready
from tests.support.invariants import (
    CHILD_KINDS,
    label,
    leftovers,
    served,
    uid_of,
)
from tests.support.proxy import Fault, FaultProxy
from tests.support.sets import FULL, MIN, clique, pcs, regrouped, ten_pods, with_clique, with_image
from tests.support.steps import (
    assert_groups_can_fill,
    image,
    images,
    replace,
    run_another_set,
    settle,
    start,
    uids,
    wait_at_rest,
    wait_for_status,
    wait_for_successor,
    wait_for_update,
)

IN_ORDER = "CliqueStartupTypeInOrder"


@pytest.fixture
def cluster(bare_cluster):
    return bare_cluster


@pytest.fixture
def proxy(bare_sandbox):
    with FaultProxy(bare_sandbox.operator_kubeconfig) as proxy:
        yield proxy


@pytest.fixture
def operator(start_operator, proxy):
    return start_operator(proxy.kubeconfig)


def writes(proxy, cluster, since=0):
    """What the operator asked to change in the test's namespace, whether or not it could."""
    return [r for r in proxy.requests[since:] if r.write and f"/{cluster.namespace}/" in r.path]


def target(request):
    parts = request.path.split("/namespaces/")[1].split("/")
    return parts[2] if len(parts) > 2 else json.loads(request.body)["metadata"]["name"]


def test_invariant_5_a_restart_or_an_upgrade_writes_nothing(
    cluster, watch, proxy, operator, start_operator
):
    manifest = ten_pods(MIN, backend="kai", cliqueStartupType=IN_ORDER)
    before = start(cluster, manifest, 10)
    wait_at_rest(cluster)
    # It is stored in clusters. If it changes, an upgrade restarts every pod.
    assert label(cluster.get("Pod", "s-0-a-0"), labels.TEMPLATE_HASH) == "356b9f0d7b"
    rest = len(proxy.requests)

    operator.stop()
    start_operator(proxy.kubeconfig, config={"waiterImage": "busybox:99"})
    other = run_another_set(cluster)
    wait_at_rest(cluster, other)

    assert [r for r in writes(proxy, cluster, rest) if not target(r).startswith(other)] == []
    assert uids(cluster) == before


def test_invariant_4_killed_again_and_again_it_reaches_the_same_end(
    cluster, watch, proxy, start_operator
):
    manifest = ten_pods(MIN, backend="koordinator")
    operator = start_operator(proxy.kubeconfig)

    def kill_after(count, change=None):
        proxy.stop_after(count, then=operator.kill)
        if change:
            cluster.apply(change)
        cluster.eventually(lambda: not operator.running, f"{count} more writes")
        proxy.calm()
        operator.start()

    kill_after(14, manifest)
    cluster.wait_for_pods(10)
    wait_at_rest(cluster)
    before = uids(cluster)
    watch.mark()
    kill_after(16, with_image(manifest, "app:2"))

    wait_for_update(cluster)
    wait_at_rest(cluster)
    assert images(cluster) == dict.fromkeys(before, "app:2")
    assert sorted(watch.deleted()) == sorted(before)
    assert watch.lowest_available(manifest) == 1
    assert_groups_can_fill(cluster, "koordinator")
    deletes = [r for r in writes(proxy, cluster) if r.method == "DELETE"]
    assert len(deletes) >= 10
    for request in deletes:
        options = json.loads(request.body)
        assert options["preconditions"]["uid"], "invariant 3"
        assert options.get("gracePeriodSeconds") is None


def test_an_idle_set_and_a_running_timer_survive_a_restart(cluster, watch, operator):
    start(cluster, ten_pods(FULL, backend="volcano"), 10)
    timed = pcs(clique("a", 2), name="timed", terminationDelay="1h")
    before = start(cluster, timed, 2)
    cluster.scale("pclq", "s-0-a", 0)
    cluster.scale("pcsg", "s-0-x", 0)
    cluster.wait_for_pods(2)
    cluster.steer("timed-0-a-0", "crash-loop")
    cluster.wait_for(
        "pclq",
        "timed-0-a",
        lambda c: condition(c, "MinAvailableBreached")["reason"] == "InsufficientReadyPods",
    )

    operator.kill()
    # As if the operator had been away for the whole delay.
    conditions = cluster.get("pclq", "timed-0-a")["status"]["conditions"]
    aged = [{**entry, "lastTransitionTime": "2020-01-01T00:00:00Z"} for entry in conditions]
    cluster.patch("pclq", "timed-0-a", {"status": {"conditions": aged}}, subresource="status")
    cluster.scale("pclq", "s-0-a", 2)
    operator.start()
    cluster.scale("pcsg", "s-0-x", 2)

    wait_for_successor(cluster, "timed-0-a-1", before["timed-0-a-1"])
    cluster.delete("pcs", "timed")
    cluster.wait_for_pods(10)
    assert_groups_can_fill(cluster, "volcano")


def test_a_new_default_or_a_dropped_backend_traps_no_set(cluster, watch, operator, start_operator):
    plain = pcs(clique("a"))
    dropped = pcs(clique("a", 2, 1, pod={"schedulerName": "volcano"}), name="dropped")
    start(cluster, plain, 1)
    start(cluster, dropped, 2, watch)

    operator.stop()
    start_operator(config={"backends": {"default": "kai", "enabled": ["default", "kai"]}})

    assert (
        "volcano" in cluster.wait_for_condition("pcs", "dropped", "Translated", "False")["message"]
    )
    settle(cluster)
    assert watch.deleted() == []
    cluster.apply(with_image(plain, "app:2"))
    wait_for_update(cluster)
    assert label(cluster.get("Pod", "s-0-a-0"), labels.BACKEND) == "default"

    cluster.apply(with_clique(dropped, "a", spec={"podSpec": clique("a")["spec"]["podSpec"]}))
    wait_for_status(cluster, "pcs", "dropped", backend="kai", availableReplicas=1)
    cluster.delete("pcs", "dropped")
    watch.nothing_left_behind("dropped")


def test_invariant_8_a_set_is_removed_while_the_operator_is_stopped(cluster, watch, operator):
    start(cluster, ten_pods(MIN, backend="kai"), 10)
    operator.stop()
    for kind in served(cluster, ("pcs", *CHILD_KINDS)).values():
        assert [obj for obj in cluster.list(kind) if obj["metadata"].get("finalizers")] == []
    assert len(leftovers(cluster)) > 20

    cluster.delete("pcs", "s")

    watch.nothing_left_behind()


@pytest.mark.parametrize("replicas", [10, pytest.param(500, marks=pytest.mark.soak)])
@pytest.mark.timeout(1200)
def test_invariant_9_work_is_in_proportion(bare_sandbox, cluster, proxy, operator, replicas):
    """With 10 pods a replica, the large form has 5,000."""
    nodes = [bare_sandbox.add_node() for _ in range(replicas // 30)]
    cluster.apply(pcs(clique("a", 10), replicas=replicas, backend="kai"))
    cluster.wait_for("pcs", "s", lambda s: s["status"]["availableReplicas"] == replicas, 600)
    wait_at_rest(cluster)

    def set_writes(since=0):
        return [r.path for r in writes(proxy, cluster, since) if "/podcliquesets/" in r.path]

    assert len(set_writes()) <= 3 * replicas

    rest = len(proxy.requests)
    replace(cluster, "s-7-a-3")
    wait_at_rest(cluster)
    touched = {target(request) for request in writes(proxy, cluster, rest)}
    assert {name for name in touched if not name.startswith("s-7")} <= {"s"}
    assert sum(not request.watch for request in proxy.requests[rest:]) < 20
    # At most one for each state of the pod: going, gone, unscheduled, starting and ready.
    assert len(set_writes(rest)) <= 5
    assert all(path.endswith("/s/status") for path in set_writes(rest))

    rest = len(proxy.requests)
    cluster.delete("pcs", "s")
    cluster.eventually(lambda: not cluster.list("pclq") and not leftovers(cluster), timeout=600)
    assert writes(proxy, cluster, rest) == []

    of_pods = [r for r in proxy.requests if r.method == "GET" and r.path.endswith("/pods")]
    assert {r.query.get("labelSelector") for r in of_pods} == {
        f"{labels.MANAGED_BY}={labels.MANAGER}"
    }
    for node in nodes:
        bare_sandbox.remove_node(node)


def test_after_a_restart_a_lost_pod_is_replaced_before_other_repairs(
    cluster, proxy, start_operator, operator
):
    start(cluster, pcs(clique("a", 1), replicas=24), 24)
    wait_at_rest(cluster)
    operator.stop()
    for index in range(23):
        cluster.delete("Service", f"s-{index}")
    cluster.delete("Pod", "s-23-a-0")
    cluster.eventually(lambda: cluster.get("Pod", "s-23-a-0") is None)

    rest = len(proxy.requests)
    start_operator(proxy.kubeconfig, config={"workers": 1}, namespaces=[cluster.namespace])
    cluster.wait_for_pods(24)
    assert target(writes(proxy, cluster, rest)[0]).startswith("s-23-a")


def test_of_many_new_sets_each_starts_before_the_next_is_accepted(cluster, proxy, start_operator):
    start_operator(proxy.kubeconfig, config={"workers": 1}, namespaces=[cluster.namespace])
    start(cluster, pcs(clique("a", 1)), 1)
    rest = len(proxy.requests)
    proxy.hold_watches()
    for name in "xyz":
        cluster.apply(pcs(clique("a", 1), name=name))
    proxy.release_watches()
    cluster.wait_for_pods(4)
    made = (r.path.rpartition("/")[2] for r in writes(proxy, cluster, rest))
    steps = [kind for kind in made if kind in ("controllerrevisions", "pods")]
    assert steps == ["controllerrevisions", "pods"] * 3


def test_a_lost_pod_is_replaced_ahead_of_sets_that_wait_to_start(cluster, proxy, start_operator):
    start_operator(proxy.kubeconfig, config={"workers": 1}, namespaces=[cluster.namespace])
    start(cluster, pcs(clique("a", 1)), 1)
    wait_at_rest(cluster)
    rest = len(proxy.requests)
    proxy.hold_replies()
    for index in range(12):
        cluster.apply(pcs(clique("a", 1), name=f"new{index}"))
    cluster.delete("Pod", "s-0-a-0")
    cluster.eventually(lambda: cluster.get("Pod", "s-0-a-0") is None)
    proxy.release_replies()
    cluster.wait_for_pods(13)
    made = [target(r) for r in writes(proxy, cluster, rest) if r.path.endswith("/pods")]
    assert "s-0-a-0" in made[:6]


def test_new_replicas_share_a_reading_of_their_set_for_a_second(cluster, proxy, start_operator):
    start_operator(proxy.kubeconfig, config={"workers": 1}, namespaces=[cluster.namespace])
    proxy.inject(
        Fault.THROTTLE, when=lambda r: b'"name":"s-5-a-0"' in r.body and r.path.endswith("/pods")
    )
    start(cluster, pcs(clique("a", 1), replicas=20), 20)
    asked = [
        target(r)
        for r in proxy.requests
        if f"/{cluster.namespace}/" in r.path and (r.write or r.path.endswith("sets/s"))
    ]
    assert asked.count("s") < 20
    assert "s" in asked[asked.index("s-5-a-0") : asked.index("s-6-a")]


@pytest.mark.parametrize("fails", [True, False])
def test_a_replica_with_unplanned_news_uses_up_max_unavailable(cluster, watch, proxy, fails):
    manifest = pcs(clique("a"), replicas=3)
    start(cluster, manifest, 3, watch)
    cluster.steer("s-0-a-0", stop_after="never")
    cluster.apply(with_image(manifest, "app:2"))
    cluster.wait_for("Pod", "s-0-a-0", lambda pod: "deletionTimestamp" in pod["metadata"])
    proxy.hold_replies(lambda request: request.path.endswith("/services"))
    cluster.delete("Service", "s-2")
    cluster.eventually(lambda: proxy.replies_held, "replica 2's pass to wait for its Service")
    if fails:
        cluster.steer("s-2-a-0", "crash-loop")
        cluster.wait_for("Pod", "s-2-a-0", lambda pod: not is_ready(pod))

    cluster.steer("s-0-a-0", stop_after=0)

    assert stored_turns(cluster.wait_for("pcs", "s", lambda s: 0 not in stored_turns(s))) == []
    proxy.release_replies()
    wait_for_update(cluster)
    assert watch.deleted()[1:] == sorted(["s-1-a-0", "s-2-a-0"], reverse=fails)


def test_a_pod_that_went_while_the_watch_was_silent_is_not_stuck(cluster, proxy, start_operator):
    start_operator(proxy.kubeconfig, config={"stuckPodSeconds": 6}, namespaces=[cluster.namespace])
    before = start(cluster, pcs(clique("a", 2, pod={"terminationGracePeriodSeconds": 1})), 2)
    cluster.steer("s-0-a-0", stop_after="never")
    cluster.delete("Pod", "s-0-a-0")
    wait_for_status(cluster, "pclq", "s-0-a", readyReplicas=1)

    proxy.hold_watches()
    cluster.steer("s-0-a-0", stop_after=0)

    def replaced():
        return [p for p in cluster.list("Pod") if p["metadata"]["uid"] not in before.values()]

    assert [pod["metadata"]["name"] for pod in cluster.eventually(replaced)] == ["s-0-a-0"]


def test_lost_events_and_failed_writes_are_made_good(cluster, watch, proxy, operator):
    before = start(cluster, pcs(clique("a", 2), backend="volcano"), 2)
    wait_at_rest(cluster)
    proxy.hold_watches()
    cluster.delete("Pod", "s-0-a-0", grace_seconds=0)
    # The client does not repeat a refused request, and no event follows it.
    proxy.inject(Fault.FORBIDDEN, 2, lambda r: r.method == "POST" and r.path.endswith("/pods"))

    proxy.break_watches(Fault.WATCH_EXPIRED)
    proxy.release_watches()

    wait_for_successor(cluster, "s-0-a-0", before["s-0-a-0"])
    assert proxy.faults[Fault.FORBIDDEN] == 2
    wait_for_status(cluster, "pcs", "s", availableReplicas=1, lastErrors=0)


def test_a_refused_set_keeps_its_accepted_spec_across_a_restart(cluster, watch, operator):
    manifest = pcs(clique("a", 2, 1))
    start(cluster, manifest, 2, watch)
    operator.kill()
    cluster.apply(regrouped(with_image(manifest, "app:2"), "a"))

    operator.start()

    cluster.wait_for_condition("pcs", "s", "Accepted", "False")
    assert image(replace(cluster, "s-0-a-0")) == "app:1"
    assert watch.deleted() == ["s-0-a-0"]


def test_a_set_whose_children_grove_made_is_left_alone(cluster, start_operator):
    owner = cluster.apply(pcs(clique("a")))
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    metadata = {
        "name": "s-0-a",
        "labels": {
            labels.MANAGED_BY: labels.MANAGER,
            labels.PART_OF: "s",
            labels.REPLICA_INDEX: "0",
        },
        "ownerReferences": [{**reference, "name": "s", "uid": uid_of(owner), "controller": True}],
        "finalizers": ["grove.io/podclique.grove.io"],
    }
    kind = {"apiVersion": "grove.io/v1alpha1", "kind": "PodClique"}
    theirs = cluster.create({**kind, "metadata": metadata, "spec": clique("a")["spec"]})

    start_operator()

    refusal = cluster.wait_for_condition("pcs", "s", "Accepted", "False")
    assert refusal["reason"] == "ManagedByGrove"
    run_another_set(cluster)
    assert cluster.get("pclq", "s-0-a") == theirs
    assert leftovers(cluster, "s") == ["pclq/s-0-a"]

    cluster.patch("pclq", "s-0-a", {"metadata": {"finalizers": None}})
    cluster.delete("pclq", "s-0-a")
    wait_for_status(cluster, "pcs", "s", availableReplicas=1)
