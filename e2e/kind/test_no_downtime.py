"""The example of the guide to updates, under a client that never stops calling."""

import copy
import json
import sys

import yaml

from e2e.support.cluster import POD, SET, run
from e2e.support.kind import ROOT
from e2e.support.waits import eventually, is_ready, uids

# One request after another, each on a new connection, and none is tried twice.
CLIENT = """
import collections, json, socket, time, urllib.request

url = f"http://{socket.gethostbyname('chat')}/"
answers, failures, printed = collections.Counter(), collections.Counter(), 0
while True:
    try:
        with urllib.request.urlopen(url, timeout=10) as reply:
            answers[reply.read().decode().strip()] += 1
    except Exception as error:
        if answers:  # Before the first answer, the new Service may not be routed yet.
            failures[repr(error)] += 1
    if time.monotonic() - printed > 0.5:
        print(json.dumps({"answers": answers, "failures": failures}), flush=True)
        printed = time.monotonic()
"""
FIRST = "leader=1 worker=1 worker=1"
SECOND = "leader=2 worker=2 worker=2"
WITH_DRAFT = f"draft=2 {SECOND}"


def containers(manifest):
    return [c["spec"]["podSpec"]["containers"][0] for c in manifest["spec"]["template"]["cliques"]]


def example(workloads):
    """With an image that the node has, and what the `restricted` level asks for."""
    manifest, *others = yaml.safe_load_all((ROOT / "examples/no-downtime.yaml").read_text())
    allowed = workloads.pod()
    for clique in manifest["spec"]["template"]["cliques"]:
        clique["spec"]["podSpec"]["securityContext"] = allowed["securityContext"]
    for container in containers(manifest):
        container["image"] = workloads.image
        container["securityContext"] = allowed["containers"][0]["securityContext"]
    return manifest, others


def test_no_request_fails_through_a_new_image_a_new_role_and_undo(
    cluster, workloads, image, upgraded_image
):
    def tally():
        return json.loads(workloads.kubectl("logs", "client", "--tail=1").stdout or "null")

    def served_by(answer, pods, their_image):
        """Waits until only replica 0 is left and has given 100 such answers. Returns its pods."""

        def settled():
            live = cluster.get(SET, "chat", workloads.namespace)
            assert live["status"]["observedGeneration"] == live["metadata"]["generation"]
            assert not live["status"].get("extraReplicas")
            found = cluster.list(POD, workloads.namespace, "app.kubernetes.io/part-of=chat")
            assert sorted(uids(found)) == [f"chat-0-{pod}" for pod in sorted(pods)]
            assert {pod["spec"]["containers"][0]["image"] for pod in found} == {their_image}
            return all(map(is_ready, found)) and uids(found)

        running = eventually(settled, f"the set settles on {answer}", seconds=240)
        before = eventually(tally, "the client reports")["answers"].get(answer, 0)
        eventually(lambda: tally()["answers"].get(answer, 0) >= before + 100, f"{answer} answers")
        assert tally()["failures"] == {}
        return running

    manifest, others = example(workloads)
    for other in others:
        workloads.apply(other)
    workloads.start(manifest, pods=3)
    client = workloads.pod(container={"command": ["python", "-c", CLIENT]}, restartPolicy="Never")
    client["containers"][0]["resources"]["requests"]["cpu"] = "50m"
    metadata = {"name": "client"}
    workloads.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": client})
    workloads.ready_pods(4)
    three = ["leader-0", "worker-0", "worker-1"]
    first = served_by(FIRST, three, image)

    for container in containers(manifest):
        container |= {"image": upgraded_image, "env": [{"name": "VERSION", "value": "2"}]}
    workloads.apply(manifest)
    second = served_by(SECOND, three, upgraded_image)
    assert not set(first.values()) & set(second.values())

    cliques = manifest["spec"]["template"]["cliques"]
    cliques.append(copy.deepcopy(cliques[1]) | {"name": "draft"})
    cliques[-1]["spec"]["replicas"] = 1
    containers(manifest)[-1]["command"][-1] = "draft"
    workloads.apply(manifest)
    third = served_by(WITH_DRAFT, [*three, "draft-0"], upgraded_image)
    assert second.items() < third.items(), "a new role restarts no other"

    where = ["--kubeconfig", cluster.kubeconfig, "--namespace", workloads.namespace]
    where += ["--context", cluster.context] if cluster.context else []
    undo = ["rollout", "undo", "chat", "--to-revision=1", *where]
    run(sys.executable, "-m", "grove_backends", *undo)
    served_by(FIRST, three, image)

    answers = tally()["answers"]
    print(f"{sum(answers.values())} requests, none failed: {answers}")
    assert sum(answers.values()) >= 1000
    # A removed role goes last, so it may meet the pods that the undo brought back.
    seen = answers.keys() - {f"draft=2 {FIRST}"}
    assert seen == {FIRST, SECOND, WITH_DRAFT}, "a leader and its workers always match"

    # The control: this client does notice a gap.
    cluster.delete(POD, "chat-0-leader-0", workloads.namespace, gracePeriodSeconds=0)
    eventually(lambda: tally()["failures"], "requests fail without a leader")
