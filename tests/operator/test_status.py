"""Status and Events say what runs, what waits and what was refused."""

from functools import partial

import pytest

from grove_backends.api import labels
from grove_backends.sandbox import START_AFTER
from grove_backends.testing.cluster import condition
from tests.support.invariants import GANG
from tests.support.sets import clique, group, pcs, regrouped, with_clique, with_image
from tests.support.steps import (
    GROUPS,
    image,
    pods,
    replace,
    start,
    wait_for_event,
    wait_for_reason,
    wait_for_status,
    wait_for_update,
)


def truths(obj):
    return {entry["type"] for entry in obj["status"]["conditions"] if entry["status"] == "True"}


def test_a_gang_says_why_it_waits_and_never_reads_pending_again(cluster, watch, room):
    room.close()
    workers = clique("a", 3, 2, pod=room.pod, annotations={START_AFTER: "never"})
    cluster.apply(pcs(workers, backend="koordinator"))

    for kind, name in ((GANG, "s-0"), ("pcs", "s")):
        assert "nodes are available" in wait_for_reason(cluster, kind, name, "NoRoom")["detail"]
    assert cluster.get(GANG, "s-0")["status"]["phase"] == "Pending"
    assert condition(cluster.get("pcs", "s"), "Available")["reason"] == "NoRoom"
    wait_for_status(cluster, "pclq", "s-0-a", replicas=3, scheduleGatedReplicas=1)
    assert len(pods(cluster)) == 2

    room.open()
    wait_for_status(cluster, "pclq", "s-0-a", scheduledReplicas=3, scheduleGatedReplicas=0)
    wait_for_status(cluster, GANG, "s-0", phase="Starting")
    for name in pods(cluster):
        cluster.steer(name, start_after=0)
    gang = wait_for_status(cluster, GANG, "s-0", phase="Running", waiting=0)
    assert truths(gang) == {"Initialized", "Translated", "FullyEnforced", "Scheduled", "Ready"}
    live = wait_for_status(cluster, "pcs", "s", availableReplicas=1, waiting=0)
    assert truths(live) == {"Accepted", "Translated", "FullyEnforced", "Available", "Ready"}
    assert live["status"]["podGangStatuses"] == [{"name": "s-0", "phase": "Running"}]

    watch.mark()
    room.close()
    for name in ("s-0-a-0", "s-0-a-1"):
        cluster.delete("Pod", name)
    wait_for_status(cluster, "pclq", "s-0-a", scheduledReplicas=1)
    cluster.wait_for_condition(GANG, "s-0", "Scheduled", "False")
    assert {change.obj["status"]["phase"] for change in watch.changes(GANG)} == {"Running"}


@pytest.mark.parametrize(
    ("backend", "queues", "key"),
    [
        ("kai", "queues.scheduling.run.ai", "kai.scheduler/queue"),
        ("volcano", "queues.scheduling.volcano.sh", "scheduling.grove.io/volcano-queue"),
    ],
)
def test_a_missing_queue_is_named_and_waited_for(cluster, watch, backend, queues, key):
    queue, manifest = cluster.namespace, pcs(clique("a", 2), backend=backend)
    manifest["metadata"]["annotations"] = {key: queue}
    cluster.apply(manifest)
    for kind, name in ((GANG, "s-0"), ("pcs", "s")):
        assert queue in wait_for_reason(cluster, kind, name, "QueueMissing")["message"]
    assert watch.created() == []

    kind = {"apiVersion": cluster.resource(queues).api_version(), "kind": "Queue"}
    cluster.create({**kind, "metadata": {"name": queue}, "spec": {}, "status": {"state": "Open"}})
    cluster.wait_for_pods(2)

    cluster.delete(queues, queue)
    cluster.wait_for_condition("pcs", "s", "Translated", "False")
    replace(cluster, "s-0-a-0")
    assert watch.deleted() == ["s-0-a-0"]


def test_without_a_workload_api_pods_run_and_status_says_what_is_lost(cluster, watch):
    start(cluster, pcs(clique("a", 2)), 2)

    for kind, name in ((GANG, "s-0"), ("pcs", "s")):
        lost = cluster.wait_for_condition(kind, name, "FullyEnforced", "False")
        assert "all-or-nothing" in lost["message"]
    assert wait_for_event(cluster, lost["reason"])["type"] == "Warning"


def test_each_clique_is_a_volcano_task_of_its_own(cluster, watch):
    start(cluster, pcs(clique("leader"), clique("worker", 2, gpus=1), backend="volcano"), 3)

    tasks = [p["metadata"]["annotations"]["volcano.sh/task-spec"] for p in pods(cluster).values()]
    (pod_group,) = cluster.list(GROUPS["volcano"])
    assert pod_group["spec"]["minTaskMember"] == {tasks[0]: 1, tasks[1]: 2}
    assert tasks[1] == tasks[2]


@pytest.mark.parametrize(
    ("edit", "field"),
    [
        (regrouped, "cliques[0].name"),
        (partial(with_clique, spec={"replcas": 5}), "replcas"),
        (
            partial(with_clique, spec={"podSpec": {"containers": [{"name": "m", "imag": "a"}]}}),
            "imag",
        ),
    ],
    ids=["forbidden", "misspelt", "misspelt-in-podspec"],
)
def test_invariant_7_a_refused_edit_leaves_the_last_accepted_spec(cluster, watch, edit, field):
    manifest = pcs(clique("a", 2, 1), backend="kai")
    start(cluster, manifest, 2, watch)

    cluster.apply(edit(with_image(manifest, "app:2"), "a"))

    refusal = cluster.wait_for_condition("pcs", "s", "Accepted", "False")
    assert field in refusal["message"]
    assert field in wait_for_event(cluster, refusal["reason"])["message"]
    assert image(replace(cluster, "s-0-a-1")) == "app:1"
    cluster.scale("pclq", "s-0-a", 3)
    cluster.wait_for_pods(3)
    assert watch.deleted() == ["s-0-a-1"]

    cluster.apply(with_image(manifest, "app:3"))
    assert condition({"status": wait_for_update(cluster)}, "Accepted")["status"] == "True"
    assert set(map(image, cluster.wait_for_pods(3))) == {"app:3"}


def test_invariant_7_bad_sets_stall_no_other(cluster, watch):
    cluster.apply(pcs(clique("a"), groups=[group("x", "z")], name="invalid"))
    cluster.apply(pcs(clique("a"), name="unknown", backend="nonesuch"))
    cluster.apply(pcs(clique("a", pod={"serviceAccountName": "absent"}), name="refused"))

    start(cluster, pcs(clique("a")), 1)

    refusal = cluster.wait_for_condition("pcs", "invalid", "Accepted", "False")
    assert "cliqueNames" in refusal["message"]
    assert cluster.names("pclq", f"{labels.PART_OF}=invalid") == []
    assert "nonesuch" in wait_for_reason(cluster, GANG, "unknown-0", "UnknownBackend")["message"]
    assert "absent" in wait_for_reason(cluster, "pcs", "refused", "PodRefused")["detail"]
    assert watch.created() == ["s-0-a-0"]

    cluster.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "absent"}})
    wait_for_status(cluster, "pcs", "refused", availableReplicas=1, lastErrors=0)
