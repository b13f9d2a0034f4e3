"""The state machine, begun with pods that Grove made, from the moment that they are handed over."""

import random

import pytest

from grove_backends.objects.meta import labels_of
from tests.plan.test_state_machine import STEPS, Run
from tests.support.grove import SHAPES
from tests.support.model import Model, uid
from tests.support.takeover import Left


class Adopted(Left):
    true_labels = Model.true_labels

    def adopt(self):
        super().adopt()
        self._first_labels = {uid(pod): labels_of(pod) for pod in self.pods.values()}
        return self


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(s, marks=pytest.mark.soak) for s in range(6, 300))]
)
def test_every_run_keeps_the_invariants_and_converges(seed):
    run, shape = Run(seed), random.Random(seed).choice(list(SHAPES))
    manifest = {**run.model.owner, "metadata": {"name": "s"}}
    run.model = Adopted(manifest, shape, within=run.model.world).adopt()
    run.model.before_write = run.check_write
    if seed % 3:
        run.model.settle()
    for _ in range(STEPS):
        run.step()
    run.converge()
