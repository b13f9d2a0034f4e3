"""Which rows run where, and what becomes of one that does not end."""

import asyncio
import json
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from benchmarks.changes import every_tenth
from benchmarks.report import report
from benchmarks.rows import CHANGES, Row, select
from benchmarks.shapes import Shape
from benchmarks.subject import OUR_COMMAND, BenchmarkError, TimedOut
from benchmarks.suite import measure_side
from benchmarks.workload import Workload
from tests.benchmarks.test_instruments import benchmarks


def test_a_row_has_a_usual_size_unless_it_names_one():
    assert select(["floor", "rollout", "repair", "delete@1000"], [1000, 100]) == {
        100: {Row.FLOOR, Row.ROLLOUT},
        1000: {Row.FLOOR, Row.REPAIR, Row.DELETE},
    }


@pytest.mark.parametrize(("choice", "words"), [("roll", "no row"), ("floor@50", "--pods")])
def test_a_bad_row_is_refused(choice, words):
    with pytest.raises(ValueError, match=words):
        select([choice], [100])


def test_the_nodes_that_fail_are_neither_the_fullest_nor_the_emptiest_tenth():
    assert every_tenth(Counter({f"n{i}": i for i in range(1, 31)})) == {"n30", "n20", "n10"}


def measure(rows, errors):
    """Returns the figures, and the rows of each sandbox with the image that they found."""
    sandboxes = []

    @asynccontextmanager
    async def side(_):
        async def one(row, old, _):
            sandboxes[-1].append(f"{row} {old.image}")
            if row in errors:
                raise errors[row]
            return {"seconds": 1}

        sandboxes.append([])
        if Row.CREATE in errors:
            raise errors[Row.CREATE]
        yield {"writes": len(sandboxes)}, one

    def after(row, workload):
        return replace(workload, image="app:2") if row is Row.ROLLOUT else workload

    workload = Workload(Shape.WIDE, 20, "default")
    return asyncio.run(measure_side(side, workload, rows, after)), sandboxes


def test_rows_share_a_sandbox_until_the_workload_is_deleted():
    _, sandboxes = measure([Row.ROLLOUT, Row.DELETE, Row.FOREIGN], {})
    assert sandboxes == [["rollout app:1", "delete app:2"], ["foreign app:1"]]


@pytest.mark.parametrize(
    ("error", "key"), [(TimedOut, "rollout_timed_out"), (BenchmarkError, "rollout_failed")]
)
def test_the_rows_after_one_that_does_not_end_get_a_fresh_sandbox(error, key):
    figures, sandboxes = measure([Row.ROLLOUT, Row.DELETE], {Row.ROLLOUT: error("why")})
    assert sandboxes == [["rollout app:1"], ["delete app:1"]]
    assert figures == {"writes": 1, key: "why", "delete_seconds": 1}


def test_a_creation_that_times_out_is_not_tried_again():
    assert measure([Row.DELETE], {Row.CREATE: TimedOut("why")}) == (
        {"create_timed_out": "why"},
        [[]],
    )


def test_a_change_is_shown_beside_the_floor_and_one_timeout_hides_the_other_repeats():
    def rollout(side, seconds):
        figures = {"pods": 20, "seconds": seconds, "writes": 40, "cpu_seconds": 1}
        return {f"{side}rollout_{key}": value for key, value in figures.items()}

    run = {"shape": "wide", "pods": 20} | rollout("", 3) | rollout("floor_", 2)
    runs = [run | rollout("peer_", 9), run | {"peer_rollout_timed_out": "5 of 20 pods"}]
    assert report([{"name": "ours", "peer": "theirs", "runs": runs}]).splitlines()[2:5] == [
        "| rollout | wide 20 | ours | 20 | 3 | 1.50 x | 40 | 1 |",
        "| rollout | wide 20 | theirs |  | timed out: 5 of 20 pods |  |  |  |",
        "| rollout | wide 20 | bare client | 20 | 2 |  | 40 | 1 |",
    ]


def run_once(folder, *options):
    output = folder / "results.json"
    done = benchmarks("run", "--pods=20", "--quiet=0.5", *options, "--output", output)
    assert done.returncode == 0, done.stderr
    (run,) = json.loads(output.read_text())["runs"]
    return run


@pytest.mark.parametrize(
    "shape",
    [pytest.param("tall", marks=pytest.mark.slow), pytest.param("wide", marks=pytest.mark.soak)],
)
def test_the_operator_and_the_floor_go_through_the_same_changes(shape, tmp_path):
    rows = [f"--row={row}" for row in (Row.FLOOR, *CHANGES)]
    run = run_once(tmp_path, "--shape", shape, "--at-once=10", *rows)
    for side in ("", "floor_"):
        failure, rollout, switch = (run[f"{side}{row}_writes_by_resource"] for row in CHANGES[:3])
        assert 0 < failure["create pods"] == run[f"{side}failure_pods"] < 20
        assert rollout["delete pods"] == switch["delete pods"] == run[f"{side}delete_pods"] == 20
        assert "create podgroups" in switch.keys() - rollout.keys()


@pytest.mark.soak
def test_a_peer_and_the_webhook_are_measured_in_the_same_run(tmp_path):
    rows = ("--row=webhook", "--row=switch", "--row=delete")
    run = run_once(tmp_path, "--shape=many", "--peer", OUR_COMMAND, *rows)
    for side in ("", "webhook_", "peer_"):
        assert run[f"{side}writes_by_resource"]["create pods"] == 20
    assert {"peer_delete_pods", "peer_switch_pods"} & run.keys() == {"peer_delete_pods"}
