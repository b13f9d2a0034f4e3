import json

import pytest

from benchmarks.jobs import table
from tests.benchmarks.test_instruments import benchmarks

STREAM = {"jobs": 10, "seconds": 1, "writes": 200, "cpu_seconds": 1}


@pytest.mark.parametrize(
    ("growth", "idle", "seconds", "misses"), [(1.0, 0, [3, 9, 1], 0), (1.1, 1, [3.1, 9, 1], 3)]
)
def test_each_miss_is_bold(growth, idle, seconds, misses):
    streamed = STREAM | {"growth_mib": growth, "writes_at_rest": idle}
    common = {"pods": 4, "floor_seconds": 2, "running_seconds": 9, "floor_running_seconds": 3}
    restarts = [common | {"seconds": took} for took in seconds]

    assert sum("**" in row for row in table(streamed, restarts)) == misses


@pytest.mark.soak
def test_a_small_run_gives_every_figure(tmp_path):
    options = ("--count", 30, "--pods", 10, "--repeats", 1, "--output", tmp_path / "jobs.json")
    done = benchmarks("jobs", *options)

    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "jobs.json").read_text())
    assert (results["stream"]["pods"], results["stream"]["writes_at_rest"]) == (60, 0)
    assert results["restarts"][0]["writes"] > 20
    assert results["restarts"][0]["floor_seconds"] > 0
