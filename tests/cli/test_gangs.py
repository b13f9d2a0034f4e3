"""`gangs` and `explain --placement`."""

import json
import re
import subprocess

import pytest

from grove_backends.api import labels
from grove_backends.cli.gangs import duration
from grove_backends.objects.clock import seconds
from grove_backends.reports.fleet import GangPod, fleet
from grove_backends.reports.placement import placement
from grove_backends.sandbox import BlockingSandbox, Options
from grove_backends.testing.cluster import Cluster
from tests.support import commands
from tests.support.model import REGISTRY
from tests.support.pages import ROOT, block
from tests.support.sets import clique, pcs

RACK = "example.com/rack"
T0, T1, T2 = (f"2026-01-01T00:0{minute}:00Z" for minute in range(3))


def gang(backend="volcano", ready="False", status=None, **spec):
    role = {"name": "a", "minReplicas": 1, "shape": "a", "podReferences": [{}, {}]}
    shape = {"name": "a", "requests": {"amd.com/gpu": "4", "cpu": "1"}}
    conditions = [{"type": "Ready", "status": ready, "lastTransitionTime": T1}]
    return {
        "metadata": {"name": "s-0", "namespace": "ns", "creationTimestamp": T0},
        "spec": {"podgroups": [role], "podShapes": [shape], **spec},
        "status": {"backend": backend, "conditions": conditions, **(status or {})},
    }


def row_of(podgang, *pods):
    (row,) = fleet([podgang], {("ns", "s-0"): list(pods)}, REGISTRY, seconds(T2) + 5)["gangs"]
    return row


@pytest.mark.parametrize(
    ("backend", "policy", "queue"),
    [
        ("volcano", {}, "default"),
        ("kai", {"queue": "a", "queues": {"kai": "b"}}, "b"),
        ("volcano", {"queue": "a", "queues": {"kai": "b"}}, "a"),
        ("default", {"queue": "a"}, None),
        ("yunikorn", {}, None),
        ("not-installed-here", {"queue": "a"}, "a"),
    ],
)
def test_the_queue(backend, policy, queue):
    assert row_of(gang(backend, schedulingPolicy=policy))["queue"] == queue


RUNS, SPARE = GangPod("a", "node", True, T0), GangPod("a", None, False, T2)
WAITS = {"waiting": {"reason": "NoRoom"}}


@pytest.mark.parametrize(
    ("podgang", "pods", "expected"),
    [
        (gang(status=WAITS), [], (65, 0, 8)),
        (gang(status=WAITS), [SPARE], (5, 0, 8)),
        (gang(ready="True", status=WAITS), [RUNS, SPARE], (5, 4, 8)),
        (gang(ready="True"), [RUNS, RUNS], (None, 8, 8)),
        (gang(ready="True"), [RUNS, GangPod("a", "node", False, T0, True)], (None, 4, 4)),
        (gang(status={"phase": "Suspended"}), [], (None, 0, 0)),
    ],
    ids=["short of its minimum", "resumed", "a spare", "whole", "one has succeeded", "suspended"],
)
def test_the_wait_and_the_gpus(podgang, pods, expected):
    row = row_of(podgang, *pods)
    assert (row["waitedSeconds"], row["placedGpus"], row["gpus"]) == expected


def test_durations():
    found = map(duration, (None, 0, 59, 61, 3660, 90000))
    assert list(found) == ["-", "0s", "59s", "1m1s", "1h1m", "1d1h"]


def packed(mode):
    return {"topologyConstraint": {"packConstraint": {mode: RACK}}}


@pytest.mark.parametrize(
    ("spec", "racks", "expected"),
    [
        (packed("required"), "aaa", ("a", [])),
        (packed("required"), "abb", ("b", ["p0"])),
        (packed("preferred"), "aab", ("a", ["p2"])),
        (packed("required"), "a-a", ("a", ["p1"])),
        (packed("required"), "--", (None, ["p0", "p1"])),
        (packed("required"), "a?", ("a", [])),
        ({"pinnedDomain": {"key": RACK, "value": "b"}}, "aab", ("b", ["p0", "p1"])),
    ],
)
def test_which_pods_are_outside(spec, racks, expected):
    """A node in the rack `-` has no such label, and one in `?` has been deleted."""
    pods = [
        {"metadata": {"name": f"p{i}", "labels": {labels.CLIQUE: "a"}}, "spec": {"nodeName": rack}}
        for i, rack in enumerate(racks)
    ]
    nodes = {"a": {RACK: "a"}, "b": {RACK: "b"}, "-": {}}

    (found,) = placement([gang(**spec)], pods, nodes, [])["constraints"]

    assert (found["value"], found["podsOutside"]) == expected
    assert found["holds"] == (not expected[1])


def test_gangs_are_chosen_by_namespace_and_by_their_sets_labels(operator, cluster):
    for name in ("a", "b"):
        manifest = pcs(clique("w"), name=name, replicas=2)
        manifest["metadata"]["labels"] = {"team": f"{cluster.namespace}-{name}"}
        cluster.create(manifest)
    cluster.wait_for_pods(4)
    selector = f"team={cluster.namespace}-b"

    listed = commands.run(cluster, "gangs", "-n", "default", "-A", "-l", selector, "-o", "json")
    elsewhere = commands.run(cluster, "gangs", "-n", "kube-system")

    report = json.loads(listed.stdout)
    assert [(g["name"], len(g["nodes"])) for g in report["gangs"]] == [("b-0", 1), ("b-1", 1)]
    assert [queue["gangs"] for queue in report["queues"]] == [2]
    assert (elsewhere.returncode, elsewhere.stdout) == (0, "")
    assert "unable to parse" in commands.error_of(commands.run(cluster, "gangs", "-l", "a b c"))


def test_a_watch_prints_each_change(operator, cluster):
    command = commands.command_line(cluster, "gangs", "--watch", "-o", "json")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert json.loads(process.stdout.readline())["gangs"] == []
            cluster.create(pcs(clique("w", 2)))
            reports = (json.loads(line)["gangs"] for line in process.stdout)
            assert next(gangs for gangs in reports if gangs and gangs[0]["readyPods"] == 2)
        finally:
            process.kill()


def test_a_gangs_own_words_stay_text(cluster):
    written = {"apiVersion": "scheduler.grove.io/v1alpha1", "kind": "PodGang"}
    spec = {"podgroups": [], "schedulingPolicy": {"queue": "[red]\x1b[2J\nx"}}
    cluster.create(written | {"metadata": {"name": "mine"}, "spec": spec})

    printed = commands.run(cluster, "gangs", "-o", "wide").stdout

    assert r"[red]\x1b[2J x" in printed.splitlines()[1]


@pytest.fixture
def own_sandbox():
    with BlockingSandbox(Options(nodes=2)) as sandbox:
        yield sandbox


def test_the_guide_and_a_broken_rack(own_sandbox, start_operator):
    def alike(text):
        """Either replica may win, and its pods may be on either node."""
        text = re.sub(r"racked-\d-\w+-\d", "POD", re.sub(r"racked-\d ", "racked-N ", text))
        return sorted(re.sub(r"(\d+m)?\d+s\b", "T", line).split() for line in text.splitlines())

    def shows(command):
        typed, shown = block("docs/fleet.md", "console", f"$ grove-backends {command}").split(
            "\n", 1
        )
        assert alike(commands.run(cluster, *typed.split()[2:]).stdout) == alike(shown)
        return True

    start_operator(own_sandbox.operator_kubeconfig)
    with Cluster(own_sandbox.kubeconfig) as cluster:
        binding, workload = (ROOT / "examples/topology.yaml").read_text().split("---\n")
        cluster.apply(binding)
        on_volcano = f"name: racked\n  labels: {{{labels.BACKEND}: volcano}}"
        cluster.apply(
            workload.replace("name: racked", on_volcano).replace("replicas: 2", "replicas: 1", 1)
        )
        cluster.wait_for_condition("pcs", "racked", "Available")
        cluster.scale("pcs", "racked", 2)
        cluster.eventually(lambda: shows("gangs"))
        assert shows("explain")

        cluster.patch("Node", "node-1", {"metadata": {"labels": {RACK: "rack-9"}}})
        printed = commands.run(cluster, "explain", "racked", "--placement").stdout

    assert printed.count("(outside its required rack)") == 2
    assert "Broken: gang racked-0 must share one rack, and has 2 pods outside rack-" in printed
