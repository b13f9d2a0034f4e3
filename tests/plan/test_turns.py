from types import SimpleNamespace

import pytest

from grove_backends.plan.cliqueset.summaries import Summaries
from grove_backends.plan.cliqueset.turns import next_turns
from grove_backends.plan.gang.observed import Waiting

# Available, holds nodes, wants a turn, is in the middle of a step.
STATES = {
    "old": (True, True, True, False),
    "new": (True, True, False, False),
    "stepping": (True, True, False, True),
    "old-down": (False, True, True, False),
    "old-unplaced": (False, False, True, False),
    "new-down": (False, True, False, False),
    "old-crashing": (False, True, True, False),
    "new-no-room": (False, False, False, False),
}
REASONS = {"old-crashing": Waiting("PodFailing", ""), "new-no-room": Waiting("NoRoom", "")}


@pytest.mark.parametrize(
    ("states", "budget", "turns", "expected"),
    [
        pytest.param("old old old", 1, [], [0], id="lowest-index-first"),
        pytest.param("old old old", 2, [], [0, 1], id="budget-of-two"),
        pytest.param("new old old", 1, [0], [1], id="passed-on"),
        pytest.param("stepping old", 1, [0], [0], id="kept-mid-step"),
        pytest.param("new-down old", 1, [0], [0], id="kept-until-available"),
        pytest.param("old old-down old-unplaced", 1, [], [2], id="unplaced-first"),
        pytest.param("old old-down", 1, [], [1], id="down-before-serving"),
        pytest.param("old new-down", 1, [], [], id="any-outage-uses-the-budget"),
        pytest.param("old old new-down", 2, [], [0], id="rest-of-the-budget"),
        pytest.param("new-no-room old-crashing old", 1, [0], [1], id="lent-to-a-failing-one"),
        pytest.param("new-no-room old-down old", 1, [0], [0], id="not-to-a-starting-one"),
        pytest.param("new-down old-crashing", 1, [0], [0], id="not-while-it-has-nodes"),
        pytest.param("old", 1, [3], [0], id="scaled-away"),
        pytest.param("old ?", 1, [], [], id="none-until-all-are-seen"),
        pytest.param("old old!", 1, [], [], id="one-in-doubt-may-be-down"),
        pytest.param("old! old", 1, [], [0], id="but-not-in-its-own-way"),
        pytest.param("old! new-down", 1, [], [], id="and-may-be-up"),
        pytest.param("old old old!", 2, [], [0], id="doubt-takes-one-share"),
        pytest.param("old-down old!", 1, [], [0], id="doubt-spares-none-that-is-down"),
        pytest.param("stepping old!", 1, [0], [0], id="doubt-ends-no-turn"),
    ],
)
def test_next_turns(states, budget, turns, expected):
    fields = ("available", "scheduled", "wants_turn", "busy")
    dirty = {index for index, state in enumerate(states.split()) if state.endswith("!")}
    by_index = {
        index: SimpleNamespace(
            **dict(zip(fields, STATES[state], strict=True)),
            waiting=REASONS.get(state),
            steady=STATES[state][0],
        )
        for index, state in enumerate(states.replace("!", "").split())
        if state != "?"
    }
    spec = SimpleNamespace(update_strategy=SimpleNamespace(max_unavailable=budget))
    accepted = SimpleNamespace(
        replicas=len(states.split()), rolling=True, suspended=False, max_surge=0, spec=spec
    )

    assert next_turns(accepted, turns, Summaries(by_index.items()), dirty) == expected
