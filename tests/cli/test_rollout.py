import json
import signal
import subprocess

import pytest
import yaml

from grove_backends.reports.history import CHANGE_CAUSE
from grove_backends.testing.cluster import condition
from tests.support.commands import command_line, error_of, run
from tests.support.moves import NOWHERE, serving, start, uids
from tests.support.proxy import FaultProxy
from tests.support.sets import clique, group, pcs, with_clique, with_image
from tests.support.surges import with_group, with_role, with_strategy, without_role
from tests.support.topology import binding, within

pytestmark = pytest.mark.usefixtures("operator")

SURGE = {"maxSurge": 1, "maxUnavailable": 0}
BASE = pcs(clique("f"), clique("w", gpus=1), groups=[group("g", "w", 2)], backend="kai", replicas=1)


def rollout(cluster, command, *arguments):
    result = run(cluster, f"rollout {command}", *arguments)
    assert result.returncode == 0, result.stderr
    return result


def settled(cluster, reason="Ready"):
    def check(found):
        observed = found["status"]["observedGeneration"] == found["metadata"]["generation"]
        return observed and condition(found, "Ready")["reason"] == reason

    return cluster.wait_for("pcs", "s", check)


def saved(folder, manifest):
    (path := folder / "set.yaml").write_text(yaml.safe_dump(manifest))
    return str(path)


def soak(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.soak)


@pytest.mark.parametrize(
    ("edited", "gpus"),
    [
        pytest.param(
            with_role(
                with_group(with_image(BASE, "app:2", "w"), "g", rollingUpdate=SURGE), clique("r")
            ),
            "1",
            id="group-surge-and-a-new-role",
        ),
        soak(
            with_strategy(BASE | {"metadata": serving("volcano")["metadata"]}, **SURGE),
            "2",
            id="switch",
        ),
        soak(without_role(with_group(BASE, "g", minAvailable=2), "f"), None, id="shape"),
        soak(with_group(BASE, "g", **within("rack", name="previewed")), None, id="topology"),
    ],
)
def test_the_preview_is_what_the_operator_then_does(cluster, tmp_path, request, edited, gpus):
    if "topologyConstraint" in str(edited):
        cluster.apply(binding("previewed"))
        request.addfinalizer(lambda: cluster.delete("ClusterTopologyBinding", "previewed"))
    before = start(cluster, BASE)
    generation = settled(cluster)["metadata"]["generation"]
    shown = rollout(cluster, "preview", saved(tmp_path, edited), "-o", "json")
    (foreseen,) = json.loads(shown.stdout)["sets"]
    assert (cluster.get("pcs", "s")["metadata"]["generation"], uids(cluster)) == (
        generation,
        before,
    )
    assert foreseen["peakExtraRequests"].get("nvidia.com/gpu") == gpus
    assert foreseen["end"]["ready"]

    cluster.apply(edited)
    lines = rollout(cluster, "status", "pcs/s", "--timeout", "60s").stdout.splitlines()
    assert lines[-1] == "s is rolled out: 1 of 1 replica updated, 1 available"
    expected = {*before, *foreseen["added"]} - {*foreseen["removed"]}
    cluster.eventually(lambda: set(uids(cluster)) == expected)
    after = uids(cluster)
    assert {*foreseen["restarted"]} == {
        pod for pod in after if before.get(pod, after[pod]) != after[pod]
    }


@pytest.mark.parametrize(
    ("meanwhile", "undone"),
    [
        pytest.param({"metadata": {"labels": {"team": "x"}}}, True, id="metadata"),
        soak({"spec": {"replicas": 2}}, False, id="spec"),
    ],
)
def test_undo_gives_way_only_to_an_edit_of_the_spec(sandbox, cluster, meanwhile, undone):
    for image in ("app:1", "app:2"):
        cluster.apply(pcs(clique("a", image=image)))
        settled(cluster)
    with FaultProxy(sandbox.kubeconfig) as proxy:
        proxy.hold_replies(lambda request: "controllerrevisions" in request.path)
        command = command_line(cluster, "rollout undo", "s", "--kubeconfig", str(proxy.kubeconfig))
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as undo:
            cluster.eventually(lambda: any("revisions" in r.path for r in proxy.requests))
            cluster.patch("pcs", "s", meanwhile)
            proxy.release_replies()
            assert (b"changed meanwhile" in undo.communicate()[1]) != undone
    assert ("app:1" in str(cluster.get("pcs", "s")["spec"])) == undone


@pytest.mark.soak
def test_adopt_with_no_match_and_with_ctrl_c(sandbox, cluster):
    assert run(cluster, "adopt", "-l", "no=match").returncode == 0
    with FaultProxy(sandbox.kubeconfig) as proxy:
        proxy.hold_replies()
        command = command_line(cluster, "adopt", "s", "--kubeconfig", str(proxy.kubeconfig))
        with subprocess.Popen(command, stderr=subprocess.PIPE) as adopt:
            cluster.eventually(lambda: proxy.requests)
            adopt.send_signal(signal.SIGINT)
            assert b"safe to run the command again" in adopt.communicate()[1]
        proxy.release_replies()
    assert adopt.returncode == 130


@pytest.mark.soak
def test_pause_restart_history_undo_and_resume(cluster):
    first = pcs(clique("a"), clique("b"))
    first["metadata"]["annotations"] = {CHANGE_CAUSE: "[red]first\x1b"}
    cluster.apply(first)
    spec, before = settled(cluster)["spec"], uids(cluster)
    assert rollout(cluster, "pause", "s").stdout.endswith("/s paused\n")
    assert "rollout resume s" in rollout(cluster, "restart", "s", "--clique", "b").stderr
    settled(cluster, "Paused")
    assert "rollout resume s" in rollout(cluster, "status", "s", "--watch=false").stdout
    _, old, current = rollout(cluster, "history", "s").stdout.splitlines()
    assert "[red]first\\x1b" in old and "(current)" in current and current.endswith("b: restarted")
    assert "will put the edit back" in rollout(cluster, "undo", "s").stderr
    rollout(cluster, "resume", "s")
    found = settled(cluster)["spec"]
    assert found["template"]["cliques"] == spec["template"]["cliques"]
    assert "paused" not in found["updateStrategy"] and uids(cluster) == before


@pytest.mark.soak
def test_refusals_dry_runs_and_the_ends_of_status(cluster, tmp_path):
    manifest = pcs(clique("a"))
    cluster.apply(manifest)
    settled(cluster)
    assert "nothing restarts" in rollout(cluster, "preview", saved(tmp_path, manifest)).stdout
    assert "(dry run)" in rollout(cluster, "restart", "s", "--dry-run").stdout
    assert "no earlier template" in error_of(run(cluster, "rollout undo", "s"))
    assert "no revision 7" in error_of(run(cluster, "rollout history", "s", "--revision", "7"))
    assert "no clique" in error_of(run(cluster, "rollout restart", "s", "--clique", "z"))
    assert run(cluster, "rollout status", "deployment/s").returncode == 2
    assert cluster.get("pcs", "s")["metadata"]["generation"] == 1

    refused = with_clique(manifest, "a", spec={"minAvailable": 2})
    previewed = run(cluster, "rollout preview", saved(tmp_path, refused))
    assert previewed.returncode == 1 and "minAvailable: the gang waits" in previewed.stderr
    cluster.apply(refused)
    assert "stalled: InvalidSpec" in error_of(run(cluster, "rollout status", "s"))
    rollout(cluster, "undo", "s")
    rollout(cluster, "status", "s")

    cluster.apply(pcs(clique("a", pod=NOWHERE)))
    assert "timed out after 2s" in error_of(run(cluster, "rollout status", "s", "--timeout", "2s"))
    command = command_line(cluster, "rollout status", "s", "--timeout", "60s")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watching:
        watching.stdout.readline()
        cluster.delete("pcs", "s")
        assert b"has been deleted" in watching.communicate()[1] and watching.returncode == 1


@pytest.mark.soak
def test_switch_knows_surge_pause_and_partition(cluster):
    manifest = serving("kai", replicas=1)
    start(cluster, manifest)
    remedy = "set maxSurge: 1 and maxUnavailable: 0"
    assert remedy in run(cluster, "switch", "s", "volcano", "--dry-run").stdout
    cluster.apply(with_strategy(manifest, **SURGE))
    settled(cluster)
    moved = run(cluster, "switch", "s", "volcano", "--wait")
    assert moved.returncode == 0 and "downtime" not in moved.stdout
    assert "each once an extra serves" in moved.stdout and "/4 gangs" not in moved.stdout

    cluster.apply(serving("volcano", replicas=2, strategy={"partition": 1, "paused": True}))
    settled(cluster)
    paused = run(cluster, "switch", "s", "kai", "--wait")
    assert "rollout resume s" in error_of(paused) and "3 pods in 2 gangs" in paused.stdout
    rollout(cluster, "resume", "s")
    done = run(cluster, "switch", "s", "kai", "--wait")
    assert done.stdout.endswith("s is on kai, but for the replicas below the partition, 1.\n")
    assert "below the partition" in rollout(cluster, "status", "s").stdout


STUCK = with_clique(BASE, "f", spec=clique("f", pod=NOWHERE)["spec"])
STUCK_GROUP = with_clique(BASE, "w", spec=clique("w", pod=NOWHERE)["spec"])


@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        pytest.param(
            with_clique(STUCK, "f", rollingUpdate=SURGE),
            ["clique s-0-f: 1/1 ready, with 1 extra pod"],
            id="extra-pod",
        ),
        soak(
            with_strategy(STUCK, **SURGE),
            ["1 of 1 replica available", "replica 1, extra"],
            id="extra-replica",
        ),
        soak(
            with_group(STUCK_GROUP, "g", rollingUpdate=SURGE),
            ["clique s-0-g-2-w: 0/1 ready, in an extra replica of its group"],
            id="extra-group-replica",
        ),
        soak(
            with_role(without_role(BASE, "f"), clique("r", pod=NOWHERE)),
            ["clique s-0-r: 0/1 ready, joining", "clique s-0-f: 1/1 ready, leaving"],
            id="roles",
        ),
        soak(
            with_strategy(STUCK, paused=True, partition=1),
            ["replica 0, below the partition", "Paused: ", "Partition: "],
            id="held",
        ),
    ],
)
def test_explain_shows_a_rollout(cluster, edited, expected):
    start(cluster, BASE)
    cluster.apply(edited)

    def is_shown():
        shown = run(cluster, "explain", "s").stdout
        assert [text for text in expected if text not in shown] == [], shown
        return True

    cluster.eventually(is_shown, timeout=20)
