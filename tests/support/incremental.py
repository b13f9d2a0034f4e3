"""Has the model plan each set and replica twice: as the operator does, and from scratch."""

import math
from collections import Counter
from copy import copy
from dataclasses import replace

from grove_backends.objects import kinds
from grove_backends.operator import packed
from grove_backends.operator.censuses import Censuses
from grove_backends.operator.keys import Key
from grove_backends.plan.cliqueset import summaries
from grove_backends.plan.cliqueset.resting import RestingGangs
from grove_backends.plan.cliqueset.set import plan_set
from grove_backends.plan.gang.classification import Classifier
from grove_backends.plan.gang.model import Members
from tests.support.model import Model


class Kept:
    """What an operator keeps of one replica. It is told of each pod that has changed."""

    def __init__(self, index):
        self._key, self._pods, self._gangs = Key("replica", "ns", "s", index), {}, {}
        self._censuses = Censuses(lambda _: self._pods, large=0)
        self.resting = RestingGangs()

    def observe(self, observed):
        before, self._pods = self._pods, observed.pods
        for name in sorted(before.keys() | self._pods.keys()):
            if before.get(name) != self._pods.get(name):
                self._censuses.note(self._key, name)
        self._gangs = {n: packed.pack_gang(gang) for n, gang in observed.of(kinds.GANG).items()}
        gangs = {name: gang.open() for name, gang in self._gangs.items()}
        objects = {**observed.objects, kinds.GANG: gangs}
        return replace(observed, objects=objects, pods=self._censuses.snapshot(self._key)())


def compare_every_plan(monkeypatch):
    """Returns counts of the plans, and of the pods, gangs and replicas that they skipped."""
    counts, kept = Counter(), {}
    plan_replica, classify, end = Model._plan_replica, Classifier.role, RestingGangs.end

    def both(model, owner, index, observed):
        operator = kept.setdefault((model, index), Kept(index))
        seen = operator.observe(observed)
        incremental = plan_replica(model, owner, index, seen, operator.resting)
        # The order of a mapping is no part of what is observed.
        order = [*getattr(seen.pods, "unsettled", ()), *observed.pods]
        plain = replace(observed, pods={name: observed.pods[name] for name in order})
        assert incremental == plan_replica(model, owner, index, plain)
        counts["plans"] += 1
        return incremental

    def both_for_set(memory, *rest):
        mutable = {name: copy(getattr(memory, name)) for name in ("room", "history", "extras")}
        with monkeypatch.context() as ungrouped:
            ungrouped.setattr(summaries, "_FEW_REPLICAS", math.inf)
            plain = summaries.Summaries(memory.summaries.items())
            from_scratch = plan_set(replace(memory, summaries=plain, **mutable), *rest)
        incremental = plan_set(memory, *rest)
        assert incremental == from_scratch
        counts["alike"] += len(memory.summaries) - len(memory.summaries.samples())
        return incremental

    def counted(*args):
        if isinstance((role := classify(*args)).members, Members):
            counts["settled"] += sum(count for _, count in role.members.samples)
        return role

    def ended(resting, rest_of):
        counts["resting"] += len(resting.asleep)
        end(resting, rest_of)

    monkeypatch.setattr(summaries, "_FEW_REPLICAS", 0)
    monkeypatch.setattr("tests.support.model.plan_set", both_for_set)
    monkeypatch.setattr(RestingGangs, "end", ended)
    monkeypatch.setattr(packed, "_LARGE_ROLE", 1)
    monkeypatch.setattr(Model, "_plan_replica", both)
    monkeypatch.setattr(Classifier, "role", counted)
    return counts
