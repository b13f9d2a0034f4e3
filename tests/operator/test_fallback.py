"""`schedulingPolicy.queues` and `fallback`."""

from grove_backends.api import labels
from tests.support.invariants import label
from tests.support.moves import queue, scheduler_objects, waiting
from tests.support.pages import paste
from tests.support.sets import clique, pcs
from tests.support.steps import uids, wait_for_event


def falling_back(*cliques, backend="kai", **policy):
    policy["fallback"] = {"backends": ["volcano"], "afterSeconds": 1}
    return pcs(*cliques, backend=backend, schedulingPolicy=policy)


def test_a_gang_whose_queue_is_missing_runs_on_its_fallback(sandbox, cluster, watch, tmp_path):
    queues = {"kai": f"{cluster.namespace}-k", "volcano": f"{cluster.namespace}-v"}
    cluster.apply(queue("volcano", queues["volcano"]))
    cluster.apply(falling_back(clique("a", 2), queues=queues))

    pods = cluster.wait_for_pods(2)

    assert {label(pod, labels.BACKEND) for pod in pods} == {"volcano"}
    assert [group["spec"]["queue"] for group in scheduler_objects(cluster)] == [queues["volcano"]]
    wait_for_event(cluster, "GangFallingBack")
    cluster.wait_for_condition("pcs", "s", "Ready")
    shown = paste(sandbox, f"grove-backends explain s -n {cluster.namespace}", tmp_path)
    assert "Running on volcano, fell back from kai" in shown

    # Its first choice is there now, and takes new gangs only.
    before = uids(cluster)
    cluster.apply(queue("kai", queues["kai"]))
    cluster.patch("pcs", "s", {"spec": {"template": {"schedulingPolicy": {"fallback": None}}}})
    cluster.scale("pcs", "s", 2)
    cluster.wait_for_pods(2, f"{labels.BACKEND}=kai")
    assert before.items() <= uids(cluster).items()


def test_pods_that_wait_move_once_and_leave_nothing_behind(cluster, watch, room):
    room.close()
    cluster.apply(falling_back(clique("a", 2, pod=room.pod)))
    cluster.wait_for("PodGang", "s-0", lambda gang: gang["status"]["backend"] == "volcano")
    waiting(cluster, "NoRoom")

    room.open()

    cluster.wait_for_pods(2)
    gang = cluster.wait_for("PodGang", "s-0", lambda gang: gang["spec"]["fallback"]["placed"])
    assert (gang["spec"]["epoch"]["number"], gang["spec"]["fallback"]["left"]) == (1, "kai")
    cluster.eventually(lambda: len(scheduler_objects(cluster)) == 1, "KAI's group to go")
