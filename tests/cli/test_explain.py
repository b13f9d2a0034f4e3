import json
import signal
import subprocess

import pytest
from rich.console import Console

from grove_backends.cli.tree import draw
from grove_backends.sandbox import BEHAVIOR
from grove_backends.sandbox.pod_status import timestamp
from grove_backends.sandbox.processes import free_ports
from tests.support.commands import command_line, error_of, run
from tests.support.moves import scheduler_objects, serving, start, waiting
from tests.support.sets import clique, group, pcs

pytestmark = pytest.mark.slow

ODD = "[bold]x[/nope] :smile: \x1b[2J\x1b]0;title\x07 \x9b31m \u202e"


def test_a_waiting_set_with_the_schedulers_words_and_decisions(cluster, operator):
    cluster.apply(
        pcs(clique("a"), clique("b", gpus=99), groups=[group("g", "b", 2)], backend="kai")
    )
    waiting(cluster, "NoRoom")
    waiting(cluster, "NoRoom", "s-0", "PodGang")
    waiting(cluster, "HeldBack", "s-0-g-0", "PodGang")
    cluster.wait_for("pclq", "s-0-a", lambda c: c["status"]["readyReplicas"])
    cluster.eventually(lambda: "FailedScheduling" in {e["reason"] for e in cluster.list("Event")})
    pod_group = scheduler_objects(cluster)[0]["metadata"]["name"]
    for name, subject, message in (
        ("ours", {"kind": "PodGroup", "name": pod_group}, ODD),
        ("another-group", {"kind": "PodGroup", "name": "other"}, "unrelated"),
        ("an-earlier-pod", {"kind": "Pod", "name": "s-0-g-0-b-0", "uid": "gone"}, "unrelated"),
    ):
        cluster.create(
            {
                "apiVersion": "v1",
                "kind": "Event",
                "metadata": {"name": name},
                "involvedObject": {"namespace": cluster.namespace, **subject},
                "type": "Warning",
                "reason": "Unschedulable",
                "message": message,
                "lastTimestamp": timestamp(),
            }
        )

    result = run(cluster, "explain", "s")
    assert (result.returncode, result.stderr) == (0, "")
    for expected in (
        "s on kai: 0 of 1 replica available",
        "gang s-0: Pending on kai - there is no room for it on the nodes",
        "clique s-0-a: 1/1 ready",
        f"PodGroup.scheduling.run.ai {pod_group}",
        "gang s-0-g-0: Pending on kai - it waits for base gang s-0",
        "Waiting (NoRoom): gang s-0: there is no room for it on the nodes\n  0/",
        "kai-scheduler FailedScheduling",
        r"[bold]x[/nope] :smile: \x1b[2J\x1b]0;title\x07 \x9b31m \u202e",
    ):
        assert expected in result.stdout
    assert "unrelated" not in result.stdout and "\x1b" not in result.stdout

    report = json.loads(run(cluster, "explain", "s", "-o", "json").stdout)
    assert report["waiting"] == cluster.get("pcs", "s")["status"]["waiting"]
    assert [gang["name"] for gang in report["replicas"][0]["gangs"]] == ["s-0", "s-0-g-0"]
    assert ODD in [event["message"] for event in report["events"]]


def test_a_set_that_was_not_accepted(cluster, operator):
    cluster.apply(pcs(clique("a", 1, 2)))
    cluster.wait_for_condition("pcs", "s", "Accepted", "False")
    shown = run(cluster, "explain", "s").stdout
    assert "Accepted=False (InvalidSpec)\n  spec.template.cliques[0].spec.minAvailable" in shown


def test_watch_follows_until_ctrl_c(cluster, operator):
    cluster.apply(pcs(clique("a", annotations={BEHAVIOR: "image-pull-back-off"})))
    command = command_line(cluster, "explain", "s", "--watch")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            assert any("Waiting (ImageNotStarting)" in line for line in process.stdout)
            cluster.steer("s-0-a-0", "run")
            assert any("1 of 1 replica available" in line for line in process.stdout)
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.communicate()[1].strip(), process.returncode) == ("", 130)


def test_no_such_set(cluster):
    cluster.apply(pcs(clique("a"), name="llm", replicas=0))
    assert error_of(run(cluster, "explain", "lm")).endswith(
        f"no PodCliqueSet 'lm' in namespace {cluster.namespace!r}; it has llm"
    )
    assert "no PodCliqueSet '\\x1b[2J'" in error_of(run(cluster, "switch", "\x1b[2J", "kai"))


def test_no_cluster(cluster, tmp_path):
    path = tmp_path / "kubeconfig"
    assert str(path) in error_of(run(cluster, "explain", "s", "--kubeconfig", str(path)))
    server = f"http://127.0.0.1:{free_ports()[0]}"
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "c", "user": {"token": "none"}}],
    }
    path.write_text(json.dumps(config))
    message = error_of(run(cluster, "explain", "s", "--kubeconfig", str(path)))
    assert f"no answer from {server}" in message


def test_forbidden_and_without_the_right_to_read_events(sandbox, cluster, operator):
    start(cluster, serving("kai", replicas=1))
    account = (
        "--kubeconfig",
        str(sandbox.service_account_kubeconfig(cluster.namespace, "default")),
    )
    assert 'cannot get resource "podcliquesets"' in error_of(run(cluster, "explain", "s", *account))

    api, named = "rbac.authorization.k8s.io", {"metadata": {"name": "reader"}}
    rule = {"apiGroups": ["grove.io", "scheduler.grove.io"], "resources": ["*"]}
    rules = [{**rule, "verbs": ["get", "list"]}]
    cluster.apply({"apiVersion": f"{api}/v1", "kind": "Role", **named, "rules": rules})
    grant = {
        "roleRef": {"apiGroup": api, "kind": "Role", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": cluster.namespace}],
    }
    cluster.apply({"apiVersion": f"{api}/v1", "kind": "RoleBinding", **named, **grant})
    shown = cluster.eventually(lambda: run(cluster, "explain", "s", *account).stdout)
    assert "1 of 1 replica available" in shown and "Events are not shown" in shown


def gang(name, reason=None):
    wait = reason and {"reason": reason, "message": f"because of {reason}"}
    counts = {"pods": 2, "minimum": 2, "placed": 0, "ready": 0 if reason else 2, "heldBack": 0}
    counts |= {"extraPods": 0, "inExtraGroupReplica": False, "presence": "Staying", "finished": 0}
    return {
        "name": name,
        "phase": "Pending" if reason else "Running",
        "ready": not reason,
        "backend": "kai",
        "requestedBackend": "kai",
        "fellBackFrom": None,
        "waiting": wait,
        "schedulerObjects": [],
        "cliques": [
            {"name": f"{name}-{i}", "template": "w", "waiting": wait, **counts} for i in range(20)
        ],
    }


def drawn(reasons, gangs=10, **options):
    replicas = [
        {
            "index": i,
            "extra": False,
            "belowPartition": False,
            "attempt": None,
            "gangs": [gang(f"s-{i}-{j}", reason) for j in range(gangs)],
        }
        for i, reason in enumerate(reasons)
    ]
    report = dict.fromkeys(("waiting", "switch", "updateWaitsFor", "conditions", "events"), ())
    report |= {"paused": False, "partition": 0, "job": None, "laterStages": {}}
    report |= {"name": "s", "namespace": "n", "backend": "kai", "observed": True}
    report |= {"replicas": replicas, "desiredReplicas": len(reasons), "availableReplicas": 0}
    console = Console(width=200)
    with console.capture() as capture:
        console.print(draw(report, **options))
    return capture.get()


def test_500_replicas_fit_a_screen_and_the_odd_one_stands_out():
    shown = drawn([None] * 377 + ["ImageNotStarting"] + [None] * 22 + ["NoRoom"] * 100, gangs=4)
    assert len(shown.splitlines()) == 10
    assert "replica 0  (and 398 like it: 1-376, 378-399)" in shown
    assert "gang s-377-0: Pending on kai - because of ImageNotStarting  (and 3 like it)" in shown
    assert "replica 400  (and 99 like it: 401-499)" in shown


@pytest.mark.parametrize(("fold", "replicas"), [(True, 8), (False, 21)])
def test_of_too_many_kinds_those_that_wait_are_kept(fold, replicas):
    shown = drawn([None, *(f"Reason{i}" for i in range(20))], gangs=1, fold=fold)
    assert shown.count("── replica ") == replicas
    assert ("and 13 other replicas; --all shows them" in shown) == fold
    assert ("Running" in shown) != fold
