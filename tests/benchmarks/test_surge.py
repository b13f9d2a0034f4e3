import json

import pytest

from benchmarks.surge import table
from tests.benchmarks.test_instruments import benchmarks


def test_a_replaced_pod_is_held_against_one_of_the_smallest_whole_rollout_of_its_level():
    keys = ("level", "pods", "replaced", "writes", "cpu_seconds")
    rows = [
        ("set", 1000, 250, 1000, 4),
        ("set", 250, 250, 1000, 2),
        ("set", 1000, 1000, 6000, 10),
        ("clique", 500, 500, 1000, 1),
    ]
    runs = [dict(zip(keys, row, strict=True), extra_pods=2, seconds=1) for row in rows]
    cells = [line.strip("| ").split(" | ") for line in list(table(runs))[2:]]
    assert [(row[7], row[10]) for row in cells] == [
        ("1.00", "**2.00**"),
        ("1.00", "1.00"),
        ("**1.50**", "1.25"),
        ("1.00", "1.00"),
    ]


@pytest.mark.soak
@pytest.mark.parametrize("level", ["set", "group", "clique"])
def test_each_level_rolls_a_quarter_and_then_all_with_extras(level, tmp_path):
    options = ("--level", level, "--pods", 16, "--max-surge", 2, "--patience", 120)
    done = benchmarks("surge", *options, "--output", tmp_path / "surge.json")
    assert done.returncode == 0, done.stderr
    runs = json.loads((tmp_path / "surge.json").read_text())["surge"]
    assert [run["replaced"] for run in runs] == [4, 16]
    for run in runs:
        assert run["extra_pods"] >= 2
        assert run["writes"] > 2 * run["replaced"]
    assert f"| {level} | 16 | 4 |" in done.stdout
