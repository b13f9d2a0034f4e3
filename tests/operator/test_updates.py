"""RollingRecreate and OnDelete."""

import pytest

from grove_backends.api import labels
from grove_backends.kube.client import ApiError
from grove_backends.sandbox import BEHAVIOR
from grove_backends.testing.cluster import condition, is_ready
from tests.support.invariants import label, name_of
from tests.support.sets import FULL, LAZY, clique, group, pcs, ten_pods, with_clique, with_image
from tests.support.steps import (
    image,
    images,
    is_unschedulable,
    named,
    pods,
    replace,
    settle,
    start,
    survivors,
    uids,
    wait_for_event,
    wait_for_status,
    wait_for_update,
)

ON_DELETE = {"type": "OnDelete"}


def down(before):
    """For `watch.series`: those of these pods that do not serve."""
    return lambda now: before.keys() - {name_of(pod) for pod in now if is_ready(pod)}


def freeze(cluster, names):
    """A deleted pod that never goes holds its rollout where it is."""
    for name in names:
        cluster.steer(name, stop_after="never")


def thaw(cluster):
    held = (
        p for p in cluster.list("Pod") if "never" in p["metadata"].get("annotations", {}).values()
    )
    for pod in held:
        try:
            cluster.steer(name_of(pod), stop_after=0)
        except ApiError as error:
            assert error.status == 404


def wait_for_terminating(cluster, prefix):
    def terminating():
        going = (name_of(p) for p in cluster.list("Pod") if "deletionTimestamp" in p["metadata"])
        return named(going, prefix)

    return cluster.eventually(terminating, f"a pod of {prefix} to be deleted")


@pytest.mark.parametrize(
    ("changed", "replaced", "backend"),
    [("a", "a", "volcano"), ("b", "x", "koordinator"), ("abc", "ax", "kai")],
)
def test_one_pod_and_one_group_replica_at_a_time(cluster, watch, changed, replaced, backend):
    manifest = ten_pods(FULL, replicas=2, backend=backend)
    before = start(cluster, manifest, 20, watch)
    old_hash = wait_for_status(cluster, "pcs", "s")["status"]["currentGenerationHash"]

    cluster.apply(with_image(manifest, "app:2", *changed))
    status = wait_for_update(cluster)

    assert images(cluster) == {
        n: "app:2" if n.split("-")[-2] in changed else "app:1" for n in before
    }
    assert sorted(watch.deleted()) == sorted(n for n in before if n.split("-")[2] in replaced)
    for missing in watch.series(down(before)):
        parts = [name.split("-") for name in missing]
        assert len({part[1] for part in parts}) <= 1, "two replicas of the set were down"
        assert len([part for part in parts if part[2] == "a"]) <= 1
        assert len({part[3] for part in parts if part[2] == "x"}) <= 1
    assert watch.deleted()[0].startswith("s-0-")
    assert status["currentGenerationHash"] != old_hash
    assert status["updatedReplicas"] == 2
    progress = status["updateProgress"]
    assert "currentlyUpdating" not in progress
    for kind in ("PodCliques", "PodCliqueScalingGroups"):
        assert progress[f"updated{kind}Count"] == progress[f"total{kind}Count"] == 2
    wait_for_event(cluster, "UpdateEnded")


def test_a_rollout_without_room_stops_after_one_pod(cluster, watch, room):
    manifest = ten_pods(FULL, pod=room.pod)
    before = start(cluster, manifest, 10, watch)
    room.close()

    cluster.apply(with_image(manifest, "app:2", "a"))

    cluster.wait_for("pcs", "s", lambda s: "no room" in s["status"]["updateProgress"]["waitingFor"])
    settle(cluster)
    (taken,) = watch.deleted()
    assert is_unschedulable(cluster.get("Pod", taken))
    progress = cluster.get("pcs", "s")["status"]["updateProgress"]
    assert [turn["replicaIndex"] for turn in progress["currentlyUpdating"]] == [0]
    child = cluster.get("pclq", "s-0-a")
    assert child["status"]["updateProgress"]["readyPodsSelectedToUpdate"]["current"] == taken
    assert condition(child, "MinAvailableBreached")["reason"] == "UpdateInProgress"
    room.open()
    wait_for_update(cluster)
    assert survivors(cluster, before) == named(before, "s-0-x")


def scale_each(kind, child, replicas):
    return lambda cluster: [cluster.scale(kind, f"s-{i}-{child}", replicas) for i in range(2)]


SOAK = pytest.mark.soak


def scale_set(replicas):
    return lambda cluster: cluster.scale("pcs", "s", replicas)


@pytest.mark.parametrize(
    ("backend", "extra", "turn", "scale", "count"),
    [
        pytest.param("default", None, 0, scale_set(3), 30, id="set-out", marks=SOAK),
        pytest.param("kai", None, 1, scale_set(1), 10, id="set-in"),
        pytest.param(
            "volcano", None, 0, scale_each("pcsg", "x", 3), 28, id="group-out", marks=SOAK
        ),
        pytest.param(
            "koordinator", None, 0, scale_each("pclq", "a", 4), 24, id="clique-out", marks=SOAK
        ),
        pytest.param(
            "default", ("pcsg", "x", 28), 0, scale_each("pcsg", "x", 2), 20, id="group-in"
        ),
        pytest.param("kai", ("pclq", "a", 22), 0, scale_each("pclq", "a", 2), 20, id="clique-in"),
    ],
)
@pytest.mark.parametrize("when", ["during", pytest.param("before", marks=pytest.mark.soak)])
def test_scaling_beside_a_rollout(cluster, watch, backend, extra, turn, scale, count, when):
    manifest = ten_pods(FULL, replicas=2, backend=backend)
    start(cluster, manifest, 20)
    if extra:
        scale_each(*extra[:2], 3)(cluster)
        cluster.wait_for_pods(extra[2])
    watch.mark()
    change = {"spec": {"template": with_image(manifest, "app:2")["spec"]["template"]}}

    if when == "before":
        scale(cluster)
        cluster.patch("pcs", "s", change)
    else:
        freeze(cluster, named(pods(cluster), f"s-{turn}-a", f"s-{turn}-x-0-b"))
        cluster.patch("pcs", "s", change)
        wait_for_terminating(cluster, f"s-{turn}-")
        scale(cluster)
        settle(cluster)
        thaw(cluster)

    wait_for_update(cluster)
    at_its_end = images(cluster)
    # The garbage collector may not have reached what was scaled away.
    cluster.wait_for_pods(count)
    assert {at_its_end[name] for name in pods(cluster)} == {"app:2"}
    born_current = watch.deleted(lambda pod: image(pod) == "app:2")
    assert set(born_current) & pods(cluster).keys() == set()
    if when == "during":
        assert {image(c.obj) for c in watch.changes() if c.type == "ADDED"} == {"app:2"}


def test_max_unavailable_replicas_roll_at_once_and_no_more(cluster, watch):
    manifest = pcs(clique("a"), replicas=5, strategy={"maxUnavailable": 2})
    before = start(cluster, manifest, 5, watch)
    freeze(cluster, before)

    cluster.apply(with_image(manifest, "app:2"))

    for replica in ("s-0-", "s-1-"):
        wait_for_terminating(cluster, replica)
    settle(cluster)
    assert sorted(watch.deleted()) == ["s-0-a-0", "s-1-a-0"]
    thaw(cluster)
    assert wait_for_update(cluster)["updatedReplicas"] == 5
    assert watch.lowest_available(manifest) == 3


def test_a_replica_that_is_already_down_goes_first(cluster, watch):
    manifest = pcs(clique("a"), replicas=3)
    start(cluster, manifest, 3, watch)
    cluster.steer("s-2-a-0", "crash-loop")
    wait_for_status(cluster, "pcs", "s", availableReplicas=2)

    cluster.apply(with_image(manifest, "app:2"))

    wait_for_update(cluster)
    assert watch.deleted() == ["s-2-a-0", "s-0-a-0", "s-1-a-0"]
    assert watch.lowest_available(manifest) == 2


@pytest.mark.parametrize(
    ("behavior", "groups", "words"),
    [
        pytest.param("image-pull-back-off", [], "image", id="clique"),
        pytest.param("crash-loop", [group("x", "a", 2)], "not ready", id="group"),
    ],
)
def test_a_stalled_rollout_goes_no_further_and_the_old_template_recovers_it(
    cluster, watch, behavior, groups, words
):
    manifest = pcs(clique("a", 1 if groups else 2, 1), groups=groups, replicas=2, backend="volcano")
    before = start(cluster, manifest, 4, watch)

    cluster.apply(with_clique(manifest, "a", annotations={BEHAVIOR: behavior}))

    cluster.wait_for("pcs", "s", lambda s: words in s["status"]["updateProgress"]["waitingFor"])
    settle(cluster)
    (taken,) = watch.deleted()
    cluster.apply(manifest)
    wait_for_update(cluster)
    cluster.wait_for_pods(4)
    assert survivors(cluster, before) == before.keys() - {taken}


def test_two_groups_of_one_gang_take_one_step_between_them(cluster, watch):
    def manifest(behavior):
        cliques = (clique(name, annotations={BEHAVIOR: behavior}) for name in "pd")
        return pcs(*cliques, groups=[group("prefill", "p", 2), group("decode", "d", 2)])

    start(cluster, manifest("run"), 4, watch)

    cluster.apply(manifest("image-pull-back-off"))

    cluster.wait_for("pcs", "s", lambda s: s["status"]["waiting"]["reason"] == "ImageNotStarting")
    settle(cluster)
    assert watch.deleted() == ["s-0-prefill-0-p-0"]


def test_an_update_has_not_ended_while_a_new_pod_crashes(cluster, watch):
    manifest = pcs(clique("a", 2, 1))
    start(cluster, manifest, 2)
    cluster.apply(with_clique(manifest, "a", annotations={BEHAVIOR: "ignore"}))

    def newcomer():
        notes = {name: p["metadata"].get("annotations", {}) for name, p in pods(cluster).items()}
        return next((name for name in notes if notes[name].get(BEHAVIOR) == "ignore"), None)

    cluster.steer(cluster.eventually(newcomer), "run")
    cluster.steer(second := cluster.eventually(newcomer), "crash-loop")

    cluster.wait_for("pcs", "s", lambda s: second in s["status"]["updateProgress"]["waitingFor"])
    for kind, name in (("pcs", "s"), ("pclq", "s-0-a")):
        assert "updateEndedAt" not in cluster.get(kind, name)["status"]["updateProgress"]
    cluster.steer(second, "run")
    wait_for_update(cluster)


def test_counts_and_the_order_of_cliques_replace_no_pod(cluster, watch):
    def shaped(a, b, x, order):
        cliques = {"a": clique("a", a), "b": clique("b", b)}
        return pcs(*map(cliques.get, order), groups=[group("x", "b", x)], backend="kai")

    start(cluster, shaped(1, 1, 1, "ab"), 2, watch)
    first = wait_for_status(cluster, "pcs", "s")["status"]

    start(cluster, shaped(2, 2, 2, "ba"), 6)

    last = wait_for_status(cluster, "pcs", "s", availableReplicas=1)["status"]
    assert last["currentGenerationHash"] == first["currentGenerationHash"]
    assert watch.deleted() == []


@pytest.mark.parametrize(("replicas", "backend"), [(1, "koordinator"), (2, "default")])
def test_on_delete_only_successors_are_new(cluster, watch, replicas, backend):
    manifest = ten_pods(LAZY, replicas=replicas, backend=backend, strategy=ON_DELETE)
    before = start(cluster, manifest, 10 * replicas, watch)

    cluster.apply(with_image(manifest, "app:2"))
    wait_for_update(cluster)
    settle(cluster)
    assert watch.deleted() == []

    fresh = {"s-0-a-1", "s-0-x-1-c-0"}
    for name in fresh:
        replace(cluster, name)
    assert images(cluster) == {name: "app:2" if name in fresh else "app:1" for name in before}
    wait_for_status(cluster, "pclq", "s-0-a", updatedReplicas=1, readyReplicas=2)

    cluster.scale("pclq", "s-0-a", 1)
    cluster.wait_for_pods(10 * replicas - 1)
    assert set(watch.deleted()) == {*fresh, "s-0-a-0"}
    assert "s-0-a-1" in pods(cluster)


def test_on_delete_a_successor_obeys_the_new_affinity(cluster, watch):
    manifest = ten_pods(LAZY, backend="volcano", strategy=ON_DELETE)
    before = start(cluster, manifest, 10)
    node = cluster.get("Pod", "s-0-a-0")["spec"]["nodeName"]
    test = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [node]}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [test]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    spec = clique("a", pod={"affinity": affinity})["spec"]["podSpec"]
    cluster.apply(with_clique(manifest, "a", spec={"podSpec": spec}))
    wait_for_update(cluster)

    successor = replace(cluster, "s-0-a-0")

    assert successor["spec"]["affinity"] == affinity
    assert successor["spec"]["nodeName"] != node
    assert survivors(cluster, before) == before.keys() - {"s-0-a-0"}


def test_a_change_of_strategy_acts_with_the_next_change_of_template(cluster, watch):
    manifest = ten_pods(LAZY, backend="kai", strategy=ON_DELETE)
    before = start(cluster, manifest, 10)
    cluster.apply(manifest := with_image(manifest, "app:2", "a"))
    wait_for_update(cluster)

    manifest["spec"]["updateStrategy"] = {"type": "RollingRecreate"}
    cluster.apply(manifest)
    assert cluster.wait_for_condition("pcs", "s", "Stalled")["reason"] == "OutdatedPods"
    settle(cluster)
    assert uids(cluster) == before

    cluster.apply(manifest := with_image(manifest, "app:2", "b"))
    wait_for_update(cluster)
    assert survivors(cluster, before) == set()

    watch.mark()
    manifest["spec"]["updateStrategy"] = ON_DELETE
    cluster.apply(with_image(manifest, "app:2", "c"))
    wait_for_update(cluster)
    settle(cluster)
    assert watch.deleted() == []
    hashes = {label(p, labels.TEMPLATE_HASH) for n, p in pods(cluster).items() if "-c-" in n}
    assert label(cluster.get("pclq", "s-0-x-0-c"), labels.TEMPLATE_HASH) not in hashes
