"""Grouped or not, the summaries of a set give the same answers."""

from dataclasses import replace

import pytest

from grove_backends.plan.cliqueset import summaries as module
from grove_backends.plan.cliqueset.summaries import Summaries
from tests.support.model import Model, world
from tests.support.sets import clique, pcs


@pytest.fixture(scope="module")
def replica():
    """Makes the summary of a replica, whose gang has a name of its own."""
    model = Model(pcs(clique("a", 1)), world())
    model.settle()
    (summary,) = model.memory.summaries.values()

    def made(index, state):
        gangs = (summary.gangs[0]._replace(name=f"s-{index}"),)
        return replace(summary, gangs=gangs, available=state == "up")

    return made


@pytest.mark.parametrize(
    ("states", "start", "samples", "up"),
    [
        pytest.param("", 0, [], 0, id="none"),
        pytest.param("up up up", 0, [0], 3, id="all-alike"),
        pytest.param("up down up down", 0, [0, 1], 2, id="two-groups"),
        pytest.param("up down up down", 1, [1, 2], 1, id="from-a-partition"),
        pytest.param("up down down", 1, [1], 0, id="a-group-below-it"),
        pytest.param("up up", 5, [], 0, id="beyond-the-last"),
    ],
)
def test_replicas_that_are_alike_count_as_one(replica, monkeypatch, states, start, samples, up):
    monkeypatch.setattr(module, "_FEW_REPLICAS", 1)
    wanted = list(enumerate(states.split()))
    summaries = Summaries((index, replica(index, "down")) for index, _ in reversed(wanted))
    for index, state in wanted:
        summaries.put(index, replica(index, state))

    assert list(summaries.samples(start)) == samples
    assert summaries.total(lambda summary: summary.available, start) == up
    assert list(summaries.where(lambda s: s.available)) == [i for i, s in wanted if s == "up"]
    assert [summaries[i].gangs[0].name for i, _ in wanted] == [f"s-{i}" for i, _ in wanted]


def test_a_large_set_is_summed_in_a_step_for_each_group(replica):
    summaries = Summaries((index, replica(index, "up")) for index in range(1000))
    summaries.put(500, replica(500, "down"))
    asked = []

    assert summaries.total(lambda summary: asked.append(summary) or summary.available) == 999
    assert len(asked) == 2
