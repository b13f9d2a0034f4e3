"""The benchmark's arithmetic, and that it still runs. Speed itself is never asserted."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks.audit import Audit, breakdown
from benchmarks.churn import growth_mib
from benchmarks.profiling import ranking
from benchmarks.targets import judge


def entry(user, verb, resource, code=201, second=0, **target):
    event = {
        "user": {"username": user},
        "verb": verb,
        "objectRef": {"resource": resource, "namespace": "bench", **target},
        "responseStatus": {"code": code},
        "requestReceivedTimestamp": f"1970-01-01T00:00:{second:02}.000000Z",
        "stageTimestamp": f"1970-01-01T00:00:{second:02}.500000Z",
    }
    return json.dumps(event) + "\n"


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])


def test_every_write_of_the_operator_counts_but_its_lease(tmp_path):
    lines = [
        entry("operator", "create", "pods", second=1),
        entry("operator", "create", "pods", 409),
        entry("operator", "create", "pods", namespace="warm-up"),
        entry("operator", "update", "leases", 200, second=2),
        entry("kube-scheduler", "create", "events"),
        entry("kubelet", "patch", "pods", 200, second=3, subresource="status"),
        entry("operator", "create", "events"),
    ]
    text, log = "".join(lines), tmp_path / "audit.log"
    audit = Audit(log)
    for written in (text[:-20], text):
        log.write_text(written)
        audit.read()
    assert breakdown(audit.writes) == {"create pods": 2, "create pods (409)": 1, "create events": 1}
    assert (audit.pods, audit.renewals, audit.reports) == ([1.5], [2.5], [3.5])


def test_the_garbage_collectors_deletions_are_timed_and_are_not_the_operators(tmp_path):
    (log := tmp_path / "audit.log").write_text(
        entry("kube-controller-manager", "delete", "pods", 200, second=1)
        + entry("kubelet", "delete", "pods", 200, second=2)
        + entry("kube-controller-manager", "delete", "pods", 404, second=3)
    )
    audit = Audit(log)
    audit.read()
    assert (audit.removals, audit.stops, audit.writes) == ([1.5, 2.5], [2.5], [])


@pytest.mark.parametrize(
    ("shape", "pods", "figures", "verdict"),
    [
        ("wide", 1000, {"writes": 3600}, "met"),
        ("wide", 1000, {"writes": 3601}, "missed"),
        ("tall", 1000, {"writes": 1051}, "missed"),
        ("many", 1000, {"writes": 9000}, ""),
        ("tall", 1000, {"cpu_seconds": 4.1}, "missed"),
        ("tall", 100, {"cpu_seconds": 0.1}, ""),
        ("many", 1000, {"exist_seconds": 3.1, "floor_seconds": 2}, "missed"),
        ("many", 1000, {"exist_seconds": 2.9, "floor_seconds": 2}, "met"),
        ("wide", 1000, {"exist_seconds": 2.7, "floor_seconds": 2}, "missed"),
        ("wide", 1000, {"exist_seconds": 2.3, "floor_seconds": 2}, "met"),
        ("tall", 1000, {"exist_seconds": 2.3, "floor_seconds": 2}, "missed"),
        ("tall", 10_000, {"exist_seconds": 2.3, "floor_seconds": 2}, "met"),
        ("tall", 10_000, {"repair_seconds": 3.1, "list_seconds": 2}, "missed"),
        ("tall", 10_000, {"repair_seconds": 3.1, "list_alone_seconds": 1}, ""),
        ("tall", 10_000, {"replace_cpu_seconds": 4, "small_gang_replace_cpu_seconds": 2}, "met"),
        ("tall", 10_000, {"replace_cpu_seconds": 5, "small_gang_replace_cpu_seconds": 2}, "missed"),
        ("wide", 10_000, {"replace_seconds": 0.21}, "missed"),
        ("wide", 10_000, {"foreign_growth": 0.03}, "missed"),
        ("wide", 10_000, {"restart_writes": 1}, "missed"),
        ("wide", 1000, {"peak_mib": 100}, ""),
    ],
)
def test_a_target_is_judged_at_its_own_size(shape, pods, figures, verdict):
    (line,) = judge({"runs": [{"shape": shape, "pods": pods, **figures}]})
    assert line.verdict == verdict


def test_ten_times_the_size_is_held_against_the_median_of_the_repeats():
    cases = [(1000, 1), (1000, 2), (1000, 9), (10_000, 25)]
    runs = [{"shape": "many", "pods": pods, "exist_seconds": took} for pods, took in cases]
    (line,) = judge({"runs": runs})
    assert (line.value, line.verdict) == (12.5, "missed")


@pytest.mark.parametrize(("peer", "verdict"), [([10, 11, 1], "met"), ([9, 30, 1], "missed")])
def test_cpu_is_held_against_the_median_of_the_peer(peer, verdict):
    runs = [{"shape": "wide", "pods": 1000, "cpu_seconds": 3, "peer_cpu_seconds": s} for s in peer]
    verdicts = {line.figure: line.verdict for line in judge({"runs": runs})}
    assert verdicts["CPU against the peer"] == verdict


def test_a_scheduler_backend_is_not_held_to_the_writes_of_the_default_one():
    runs = [{"shape": "wide", "pods": 1000, "writes": 4000}]
    (line,) = judge({"backend": "volcano", "runs": runs})
    assert (line.case, line.verdict) == ("wide 1,000 on volcano", "")


@pytest.mark.parametrize(("curve", "growth"), [(lambda t: min(t, 15), 0), (lambda t: t / 10, 6)])
def test_warming_up_is_not_growth_and_a_leak_is(curve, growth):
    assert growth_mib([{"seconds": t, "mib": curve(t)} for t in range(101)]) == growth


def test_a_recursive_function_is_ranked_once_a_sample():
    own, below = ranking("main;walk;walk 3\nmain 1\n").split("\n\n")
    assert own.splitlines()[1:] == [" 75.0% walk", " 25.0% main"]
    assert below.splitlines()[1:] == ["100.0% main", " 75.0% walk"]


def test_a_file_without_results_is_named(tmp_path):
    (file := tmp_path / "other.json").write_text("[]")
    done = benchmarks("table", file)
    assert done.returncode == 1
    assert done.stderr.startswith(f"error: {file} holds no results")


@pytest.mark.soak
@pytest.mark.parametrize(("shape", "backend"), [("wide", "kai"), ("tall", "default")])
def test_every_row_runs_and_the_floor_creates_what_the_operator_does(shape, backend, tmp_path):
    output, picture = tmp_path / "results.json", tmp_path / "plot.svg"
    options = ("--shape", shape, "--backend", backend, "--pods", 40, "--patience", 120)
    rows = [
        f"--row={row}" for row in ("floor", "beside", "replace", "restart", "repair", "foreign")
    ]
    done = benchmarks("run", *options, *rows, "--losses=2", "--restarts=1", "--output", output)
    assert done.returncode == 0, done.stderr
    (run,) = json.loads(output.read_text())["runs"]
    floor, made = run["floor_writes_by_resource"], run["writes_by_resource"]
    sets, gangs = floor.pop("create podcliquesets"), floor["create podgangs"]
    assert (sets, gangs, floor["create pods"]) == (1, 20 if shape == "wide" else 1, 40)
    # The operator also made four small sets, of one object a kind and two pods.
    small = dict.fromkeys(floor, 4) | {"create pods": 8}
    created = {k: n for k, n in made.items() if k.startswith("create") and "events" not in k}
    assert created == {kind: count + small[kind] for kind, count in floor.items()}
    assert run["restart_writes"] == 0
    assert len(run["replace_cpu_samples"]) == 2
    # The nodes and the pods that were not lost, at the least.
    assert run["listed_objects"] > 135
    assert benchmarks("plot", output, "--output", picture).returncode == 0
    assert "Writes a pod" in "".join(ElementTree.parse(picture).getroot().itertext())
