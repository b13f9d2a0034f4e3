from e2e.support.builders import clique, clique_set
from e2e.support.waits import eventually, throughout

SERVE_HOSTNAME = "cd /tmp && echo $HOSTNAME > index.html && exec python -m http.server 8000"


def fetch(host):
    """A shell line, so `host` may hold the pod's variables."""
    code = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1], None, 5).read().decode())"
    return f'python -c "{code}" "http://{host}:8000"'


def test_workers_start_after_the_leader_and_all_reach_each_other(workloads):
    probe = {"exec": {"command": ["cat", "/tmp/ready"]}, "periodSeconds": 1, "timeoutSeconds": 10}
    manifest = clique_set(
        "llm",
        clique("leader", workloads.pod(SERVE_HOSTNAME, container={"readinessProbe": probe})),
        clique("worker", workloads.pod(SERVE_HOSTNAME), replicas=2, startsAfter=["leader"]),
        cliqueStartupType="CliqueStartupTypeExplicit",
    )
    workloads.admit(manifest)

    def only_the_leader_has_started():
        running = {
            (pod["metadata"]["name"], container["name"])
            for pod in workloads.pods()
            for key in ("initContainerStatuses", "containerStatuses")
            for container in pod["status"].get(key, [])
            if "running" in container["state"]
        }
        assert running == {
            ("llm-0-leader-0", "main"),
            ("llm-0-worker-0", "grove-initc"),
            ("llm-0-worker-1", "grove-initc"),
        }
        return True

    eventually(only_the_leader_has_started, "the workers wait in their init container")
    throughout(only_the_leader_has_started, "the workers wait for an unready leader", seconds=3)

    workloads.inside("llm-0-leader-0", "touch /tmp/ready")
    workloads.ready_pods(3)

    peer = "$GROVE_PCS_NAME-$GROVE_PCS_INDEX-{}.$GROVE_HEADLESS_SERVICE".format
    for caller, host, answer in [
        ("llm-0-worker-0", peer("leader-0"), "llm-0-leader-0"),
        ("llm-0-leader-0", peer("worker-1"), "llm-0-worker-1"),
        ("llm-0-worker-1", "$GROVE_PCLQ_NAME-0.$GROVE_HEADLESS_SERVICE", "llm-0-worker-0"),
    ]:
        reply = eventually(
            lambda c=caller, h=host: workloads.inside(c, fetch(h)), f"{host} answers"
        )
        assert reply.strip() == answer
