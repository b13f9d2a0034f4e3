"""The client against a real API server and operator."""

import asyncio
import os
import subprocess
import sys
from itertools import islice

import pytest
import yaml

from grove_backends import client as grove
from grove_backends.api import labels
from grove_backends.sandbox import BEHAVIOR
from grove_backends.sandbox.pod_status import LOG
from tests.support.job_steps import end, wait_for_attempt
from tests.support.pages import block
from tests.support.sets import clique, group, pcs


@pytest.fixture
def client(operator, cluster):
    with grove.Client(cluster.namespace, kubeconfig=cluster.kubeconfig) as client:
        yield client


def job(*cliques, groups=(), **policy):
    manifest = pcs(*cliques, groups=groups)
    manifest["spec"]["runPolicy"] = policy
    return manifest


def say(cluster, pod, text):
    cluster.patch("Pod", pod, {"metadata": {"annotations": {LOG: text}}})


def test_the_guide_takes_a_job_to_its_result(operator, cluster, tmp_path):
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = cluster.namespace
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    command = [sys.executable, "-c", block("docs/python.md", "python")]
    environment = os.environ | {"KUBECONFIG": str(tmp_path / "config")}

    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            cluster.wait_for_pods(4)
            for rank in range(4):
                say(cluster, f"train-0-worker-{rank}", f"rank {rank} of 4")
                cluster.steer(f"train-0-worker-{rank}", "succeed")
            printed = process.communicate(timeout=60)[0].splitlines()
        finally:
            process.kill()

    first, _, *last = block("docs/python.md", "text").splitlines()
    assert (min(printed[:4]), printed[4:]) == (first, last)


def test_a_service_is_scaled_suspended_switched_and_deleted(client, cluster):
    seen = []
    assert client.submit(pcs(clique("a"), backend="kai")).metadata["uid"]
    client.scale("s", 2)
    assert client.wait("s").status.available_replicas == 2

    client.suspend("s")
    client.wait("s", progress=seen.append)
    assert (seen[-1].state, cluster.names("Pod")) == ("Suspended", [])
    client.resume("s")
    client.wait("s")

    client.switch("s", "volcano")
    client.wait("s")
    assert [p["metadata"]["labels"][labels.BACKEND] for p in cluster.list("Pod")] == ["volcano"] * 2

    client.delete("s")
    with pytest.raises(grove.NotFoundError):
        client.get("s")


def test_what_is_refused_changes_nothing(client, cluster):
    client.submit(pcs(clique("a"), backend="kai"))
    before = client.wait("s")
    elsewhere = pcs(clique("a")) | {"metadata": {"name": "t", "namespace": "other"}}
    attempts = {
        "metadata.name": lambda: client.submit(pcs(clique("b"))),
        "metadata.namespace": lambda: client.submit(elsewhere),
        "spec.template.cliques[0].spec.minAvailable": lambda: client.submit(
            pcs(clique("a", 1, 2), name="t")
        ),
        "spec.replicas": lambda: client.scale("s", -1),
        "spec.updateStrategy": lambda: client.switch("s", "volcano"),
        "": lambda: client.switch("s", "nowhere", allow_downtime=True),
    }

    for field, attempt in attempts.items():
        with pytest.raises((grove.InvalidError, grove.ExistsError)) as raised:
            attempt()
        assert raised.value.field == field
    client.submit(pcs(clique("a"), name="t"), dry_run=True)

    assert cluster.names("pcs") == ["s"]
    assert grove.manifest(client.get("s")) == grove.manifest(before)


def test_a_set_that_was_read_can_be_submitted_again(client):
    client.submit(job(clique("a", annotations={BEHAVIOR: "succeed"})))
    first = client.wait("s")
    client.delete("s")

    client.submit(first)

    assert client.wait("s").metadata["uid"] != first.metadata["uid"]


def test_a_failure_names_the_pod_even_if_the_job_is_deleted_at_once(client, cluster):
    client.submit(job(clique("a", 2), ttlSecondsAfterFinished=0))

    def fail(progress):
        if progress.state == "Running" and not failed:
            failed.append(end(cluster, 3, "s-0-a-1"))
            cluster.wait_gone("pcs", "s")

    failed = []
    with pytest.raises(grove.FailedError, match=r"s has failed: .*s-0-a-1.* 3"):
        client.wait("s", progress=fail)


def test_a_wait_ends_with_the_time_a_refusal_or_a_deletion(client, cluster):
    client.submit(job(clique("a", gpus=9)))
    cluster.wait_for("pcs", "s", lambda live: live["status"]["waiting"]["reason"] == "NoRoom")
    with pytest.raises(grove.TimedOutError, match=r"s is Pending, attempt 1: .*no room"):
        client.wait("s", timeout=2)
    with pytest.raises(grove.NotFoundError, match="has been deleted"):
        client.wait("s", progress=lambda _: cluster.get("pcs", "s") and client.delete("s"))

    for name, manifest in {"j": job(clique("a")), "v": pcs(clique("a"))}.items():
        client.submit(
            manifest | {"metadata": {"name": name, "labels": {labels.BACKEND: "nowhere"}}}
        )
        with pytest.raises(grove.FailedError, match=r"has stalled: .*nowhere"):
            client.wait(name)
        assert list(client.logs(name)) == []


def test_logs_follow_all_ranks_through_a_retry_to_the_end(client, cluster):
    client.submit(job(clique("a", 2, annotations={LOG: "begun"}), backoffLimit=1))
    lines, both = client.logs("s"), {("s-0-a-0", "begun"), ("s-0-a-1", "begun")}
    assert {(line.pod, line.text) for line in islice(lines, 2)} == both

    say(cluster, "s-0-a-1", "begun\n\x1b[2Jboom")
    assert str(next(lines)) == r"[s-0-a-1] \x1b[2Jboom"
    end(cluster, 1, "s-0-a-1")
    wait_for_attempt(cluster, 2, 2)
    end(cluster, 0, "s-0-a-0", "s-0-a-1")

    assert sorted((line.pod, line.text) for line in lines) == sorted(both)


def test_logs_of_one_clique_as_they_stand(client):
    cliques = (clique(name, annotations={LOG: f"{name}1\n{name}2"}) for name in "ab")
    client.submit(pcs(*cliques, groups=[group("g", "b")]))
    client.wait("s")

    assert [line.text for line in client.logs("s", clique="b", follow=False)] == ["b1", "b2"]
    with pytest.raises(grove.InvalidError, match='did you mean "main"'):
        next(client.logs("s", container="mian"))


def test_the_asynchronous_client_and_the_blocking_one_inside_its_loop(client, cluster):
    async def run():
        async with grove.AsyncClient(cluster.namespace, kubeconfig=cluster.kubeconfig) as own:
            notes = {BEHAVIOR: "succeed", LOG: "done"}
            await own.submit(job(clique("a", annotations=notes)))
            states = []
            await own.wait("s", progress=lambda progress: states.append(progress.state))
            return states[-1], [line.text async for line in own.logs("s")], client.get("s").kind

    assert asyncio.run(run()) == ("Complete", ["done"], "PodCliqueSet")


def test_a_cluster_that_is_not_there(tmp_path):
    with grove.Client(kubeconfig=tmp_path / "absent") as client, pytest.raises(grove.ClusterError):
        client.get("s")


def test_a_job_with_no_replica_says_why_it_waits(client):
    client.submit(job(clique("a")) | {"spec": {**job(clique("a"))["spec"], "replicas": 0}})
    with pytest.raises(grove.TimedOutError, match=r"spec\.replicas is 0"):
        client.wait("s", timeout=0)


def test_logs_go_on_after_an_outage_with_no_line_twice(bare_sandbox, bare_cluster, start_operator):
    start_operator()
    with grove.Client(bare_cluster.namespace, kubeconfig=bare_cluster.kubeconfig) as client:
        client.submit(job(clique("a", annotations={LOG: "one\ntwo"})))
        lines = (line.text for line in client.logs("s"))
        assert list(islice(lines, 2)) == ["one", "two"]

        bare_sandbox.restart_api_server()
        say(bare_cluster, "s-0-a-0", "one\ntwo\nthree")

        assert next(lines) == "three"
