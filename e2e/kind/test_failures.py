from datetime import datetime

from e2e.support.builders import clique, clique_set
from e2e.support.cluster import CLIQUE, EVENT
from e2e.support.waits import condition, eventually, is_true, uids

# The marker is in a volume, so the container crashes on every restart, but a new pod does not.
CRASH_WHEN_TOLD = "until [ -e /state/crash ]; do sleep 0.5; done; exit 1"


def test_a_crashing_container_restarts_its_whole_gang(cluster, workloads):
    fragile = workloads.pod(
        CRASH_WHEN_TOLD,
        container={"volumeMounts": [{"name": "state", "mountPath": "/state"}]},
        volumes=[{"name": "state", "emptyDir": {}}],
    )
    manifest = clique_set(
        "llm", clique("leader", workloads.pod()), clique("worker", fragile), terminationDelay="8s"
    )
    before = uids(workloads.start(manifest, pods=2))

    # The crash may cut this command short.
    workloads.inside("llm-0-worker-0", "touch /state/crash", check=False)

    def breached_at():
        worker = cluster.get(CLIQUE, "llm-0-worker", workloads.namespace)
        breach = condition(worker, "MinAvailableBreached")
        return breach.get("status") == "True" and breach["lastTransitionTime"]

    breach = datetime.fromisoformat(eventually(breached_at, "the breach is reported"))
    after = workloads.ready_pods(2, lambda pod: pod["metadata"]["uid"] not in before.values())
    assert uids(after).keys() == before.keys()
    for pod in after:
        replaced = datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
        assert (replaced - breach).total_seconds() >= 8
    assert "GangTerminated" in {e["reason"] for e in cluster.list(EVENT, workloads.namespace)}
    eventually(lambda: is_true(workloads.set("llm"), "Available"), "the set recovers")
