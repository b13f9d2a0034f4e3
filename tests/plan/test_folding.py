"""A set's memory can be folded between any two passes, and no plan notices."""

import weakref
from types import SimpleNamespace

import orjson
import pytest

from grove_backends.objects import kinds
from grove_backends.plan.cliqueset import accepted
from tests.support.model import Model, world
from tests.support.sets import clique, group, pcs, with_image

MANIFEST = pcs(clique("a", 2), clique("b", 1), groups=[group("g", ["b"], 2)], replicas=2)


class Logged(Model):
    def __init__(self, *, folding):
        super().__init__(MANIFEST, world())
        self.folding, self.log = folding, []

    def plan(self, index):
        if self.folding:
            self.memory.fold()
        writes = super().plan(index)
        self.log.append([(write.verb, write.kind, write.name) for write in writes])
        return writes


def test_a_rollout_and_a_refused_edit_go_the_same_way():
    models = Logged(folding=False), Logged(folding=True)
    refused = {**MANIFEST, "spec": {**MANIFEST["spec"], "replicas": -1}}

    for model in models:
        model.settle()
        for manifest in (with_image(MANIFEST, "app:2"), refused):
            metadata = {**model.owner["metadata"]}
            metadata["generation"] += 1
            model.put(kinds.SET, {**model.owner, "metadata": metadata, "spec": manifest["spec"]})
            model.settle()

    plain, folded = models
    assert {p["spec"]["containers"][0]["image"] for p in folded.pods.values()} == {"app:2"}
    assert folded.memory.decision.problems
    assert (folded.log, folded.owner["status"]) == (plain.log, plain.owner["status"])


def test_the_spec_is_let_go_until_it_is_asked_for():
    model = Logged(folding=False)
    model.settle()
    running = model.memory.running
    before, footprint = running.manifest, weakref.ref(running.footprint)

    model.memory.fold()

    assert (running.replicas, len(running.witnesses)) == (2, 1)
    assert footprint() is None
    assert vars(running) == {}
    assert running.manifest == before
    with pytest.raises(AttributeError, match="unknown"):
        _ = running.unknown


def test_a_thread_that_opens_the_spec_second_keeps_the_copy_of_the_first(monkeypatch):
    model = Logged(folding=False)
    model.settle()
    running, first = model.memory.running, []
    model.memory.fold()

    def overtaken(text):
        monkeypatch.undo()
        first.append(running.shapes)
        return orjson.loads(text)

    monkeypatch.setattr(accepted, "orjson", SimpleNamespace(loads=overtaken))

    assert running.shapes is first[0]
