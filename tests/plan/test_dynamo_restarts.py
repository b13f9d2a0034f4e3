"""Dynamo never takes a restart to be over too early, whichever write it looks after."""

import random

import pytest

from grove_backends.objects import kinds
from tests.support.dynamo import RESTART, has_cut_over, restart_is_over, too_early
from tests.support.model import Model, world
from tests.support.sets import clique, group, pcs

COMPONENTS = {
    "s-0-frontend": (kinds.CLIQUE, ["frontend"]),
    "s-0-decode": (kinds.GROUP, ["ldr", "wkr"]),
}


def restart(model, name, stamp):
    spec = model.owner["spec"]
    cliques = [
        {**entry, "annotations": {RESTART: stamp}}
        if entry["name"] in COMPONENTS[name][1]
        else entry
        for entry in spec["template"]["cliques"]
    ]
    model.patch(kinds.SET, "s", {"spec": {"template": {"cliques": cliques}}})


def step(model, rng):
    """Caches lag, and some of a plan's writes are lost, as when the operator is killed."""
    choice = rng.random()
    if choice < 0.02:
        model.restart_operator()
    elif choice < 0.3:
        model.catch_up(rng.choice(list(model.objects)))
    elif choice < 0.5 and model.pods:
        model.advance_pod(rng.choice(list(model.pods)))
    else:
        model.carry_out([w for w in model.plan(rng.choice([None, 0])) if rng.random() < 0.8])


@pytest.mark.parametrize("strategy", ["RollingRecreate", "Coherent"])
@pytest.mark.parametrize("seed", range(3))
def test_through_a_second_restart_lagging_caches_and_crashes(seed, strategy):
    rng = random.Random(seed)
    cliques = clique("frontend", 3, 1), clique("ldr", 1, 1), clique("wkr", 2, 2)
    groups = [group("decode", ["ldr", "wkr"], 2)]
    model = Model(pcs(*cliques, groups=groups, backend="kai", strategy={"type": strategy}), world())
    model.settle()

    def children():
        return [model.objects[kind][name] for name, (kind, _) in COMPONENTS.items()]

    def check(_=None):
        for child in children():
            assert not too_early(model.owner, child, model.pods.values()), child

    model.before_write = check
    for stamp in "123":
        restart(model, rng.choice(list(COMPONENTS)), stamp)
        for _ in range(rng.choice([10, 60, 200])):
            step(model, rng)
            check()
    model.settle(wait=3600)

    for child in children():
        assert restart_is_over(model.owner, child) and has_cut_over(model.owner, child)
