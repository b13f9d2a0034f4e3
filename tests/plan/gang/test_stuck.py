"""A pod gives up its name only if the API server confirms that it is stuck."""

import pytest

from grove_backends.objects import kinds
from tests.support.model import Model, world
from tests.support.sets import clique, pcs


@pytest.mark.parametrize("has_podgang", [True, False])
@pytest.mark.parametrize("has_gone", [True, False])
def test_a_stale_cache_renames_no_pod(has_gone, has_podgang):
    model = Model(pcs(clique("a", 2)), world())
    model.settle()
    model.delete(kinds.POD, "s-0-a-0")
    if not has_podgang:
        del model.objects[kinds.GANG]["s-0"]
    model.catch_up()
    if has_gone:
        del model.pods["s-0-a-0"]
    model.now += 600

    for _ in range(3):
        model.carry_out(model.plan(0))

    (role,) = model.objects[kinds.GANG]["s-0"]["spec"]["podgroups"]
    assert (role["podReferences"][0]["name"] == "s-0-a-0") is has_gone
