import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.replay import recording
from benchmarks.replay.copies import Layout
from benchmarks.replay.table import table
from benchmarks.shapes import Shape
from benchmarks.subject import BenchmarkError

TIMES = dict.fromkeys(("ready_seconds", "ready_cpu", "pass_seconds", "pass_cpu"), 1)
RUN = {"shape": "many", "pods": 10, "lost_pod_seconds": 1, "lost_pod_cpu": 1, **TIMES}


@pytest.mark.parametrize(
    ("shape", "layout"),
    [(Shape.WIDE, (1, 50_000, 2)), (Shape.TALL, (1, 10, 10_000)), (Shape.MANY, (50_000, 1, 2))],
)
def test_each_shape_has_the_pods_asked_for(shape, layout):
    assert Layout.of(shape, 100_000) == layout


@pytest.mark.parametrize(
    ("peak", "writes", "misses"), [(1024, {}, 0), (1025, {}, 1), (1025, {"PATCH pods": 1}, 2)]
)
def test_each_miss_is_bold(peak, writes, misses):
    *_, row = table([RUN | {"peak_mib": peak, "writes_at_rest": writes}])

    assert row.count("**") == 2 * misses


@pytest.mark.slow
def test_the_operator_takes_the_copies_for_its_own_and_replaces_lost_pods(tmp_path):
    options = ["--shape", "wide", "--pods", "20", "--patience", "120"]
    command = [sys.executable, "-m", "benchmarks.replay", *options, "--output", tmp_path / "out"]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr
    (run,) = json.loads((tmp_path / "out").read_text())["runs"]
    assert (run["pods"], run["writes_at_rest"]) == (20, {})
    assert "| wide | 20 |" in done.stdout


@pytest.mark.parametrize(
    ("text", "cause"), [("", "is not JSON"), ('{"a": ', "is not JSON"), ("[]", "not a recording")]
)
def test_a_file_that_is_no_recording_is_refused_and_kept(tmp_path, text, cause):
    (path := tmp_path / "recording").write_text(text)

    with pytest.raises(BenchmarkError, match=f"--recording .* {cause}"):
        recording.load(path)
    assert path.read_text() == text
