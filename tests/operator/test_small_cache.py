"""What a large operator keeps in less memory reads as it did before."""

import orjson
import pytest

from grove_backends.objects import kinds
from grove_backends.operator.controllers.idle import IdleSets
from grove_backends.operator.packed import PACKERS, shrinker
from tests.support.model import Model, world
from tests.support.sets import clique, pcs


@pytest.mark.parametrize("kind", [kinds.CLIQUE, kinds.GANG])
def test_objects_that_are_alike_shrink_and_open_as_they_were(kind):
    model = Model(pcs(clique("worker", 1), replicas=70), world())
    model.settle()
    objects, shrink = orjson.loads(orjson.dumps([*model.objects[kind].values()])), shrinker()

    plain = [PACKERS[kind](obj) for obj in objects]
    shrunk = [shrink(packed) for packed in plain]

    assert [packed.open() for packed in shrunk] == objects
    assert [packed.text for packed in shrunk] == [packed.text for packed in plain]
    samples = {id(packed.sample): packed.sample for packed in shrunk}
    assert len(samples) == 2
    held = sum(map(len, (*samples.values(), *(packed.body for packed in shrunk))))
    assert held < sum(len(packed.text) for packed in plain) / 5


def test_a_long_text_is_left_as_it_is():
    metadata = {"name": "a", "uid": "1", "annotations": {"long": "x" * 40_000}}
    packed = PACKERS[kinds.GROUP]({"metadata": metadata})

    assert shrinker()(packed) is packed


@pytest.mark.parametrize(
    ("steps", "idle"),
    [
        pytest.param("aAbB", "", id="recent-sets-stay"),
        pytest.param("aAbBcCdD", "ab", id="the-oldest-first"),
        pytest.param("aAbBaAcC", "b", id="a-pass-renews"),
        pytest.param("aAabBcCdD", "b", id="not-during-a-pass"),
        pytest.param("aaAbBcCdD", "b", id="nor-while-another-pass-goes-on"),
        pytest.param("aaAAbBcC", "a", id="after-the-last-pass"),
    ],
)
def test_which_sets_are_idle(steps, idle):
    """A small letter begins a pass over that set, and its capital ends one."""
    found = []
    sets = IdleSets(found.append, recent=2)

    for step in steps:
        (sets.begin if step.islower() else sets.end)(step.lower())

    assert "".join(found) == idle
