from e2e.support.builders import clique, clique_set
from e2e.support.cluster import CLIQUE, POD
from e2e.support.waits import eventually, is_true, uids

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

    def worker():
        return cluster.get(CLIQUE, "llm-0-worker", workloads.namespace)

    eventually(lambda: is_true(worker(), "MinAvailableBreached"), "the breach is reported")
    leader = cluster.get(POD, "llm-0-leader-0", workloads.namespace)
    assert leader["metadata"]["uid"] == before["llm-0-leader-0"], "nothing goes before the delay"

    after = workloads.ready_pods(2, lambda pod: pod["metadata"]["uid"] not in before.values())
    assert uids(after).keys() == before.keys()
    eventually(lambda: is_true(workloads.set("llm"), "Available"), "the set recovers")
