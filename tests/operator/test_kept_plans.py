"""What the operator keeps from one plan of a replica to the next, and when it lets go."""

from types import SimpleNamespace

from grove_backends.objects import kinds
from grove_backends.operator.censuses import Censuses
from grove_backends.operator.controllers.rested import Kept, Rested
from grove_backends.operator.keys import Key
from grove_backends.operator.opener import Opener
from grove_backends.plan.gang.census import Census
from tests.support.model import Model, world
from tests.support.sets import clique, pcs

A, B, C = (Key("replica", "ns", "s", index) for index in range(3))


def running(size):
    model = Model(pcs(clique("w", size)), world())
    model.settle()
    return dict(model.observed(0).pods)


def test_a_snapshot_has_the_changes_before_it_and_none_after():
    pods = running(4)
    censuses = Censuses(lambda _: pods, large=2)
    censuses.snapshot(A)  # Never read, as when a plan is called off.
    del pods["s-0-w-0"]
    censuses.note(A, "s-0-w-0")
    read = censuses.snapshot(A)
    del pods["s-0-w-1"]
    censuses.note(A, "s-0-w-1")

    assert sorted(read()) == ["s-0-w-1", "s-0-w-2", "s-0-w-3"]
    assert censuses.unsettled(A) == 1
    assert censuses.snapshot(A)() is read()
    assert sorted(read()) == ["s-0-w-2", "s-0-w-3"]


def test_a_replica_that_has_shrunk_has_no_census_and_a_new_one_when_it_grows():
    pods = running(2)
    censuses = Censuses(lambda _: pods, large=2)
    first, lost = censuses.snapshot(A)(), pods.pop("s-0-w-0")
    censuses.note(A, lost.name)
    assert not isinstance(censuses.snapshot(A)(), Census)

    pods[lost.name] = lost
    censuses.note(A, lost.name)
    assert (second := censuses.snapshot(A)()) == pods
    assert isinstance(second, Census)
    assert second is not first


def test_the_replica_that_was_planned_longest_ago_makes_room():
    rested, kept = Rested(most_cliques=10), {key: Kept(["a gang"], None) for key in (A, B, C)}
    rested.keep(A, kept[A], 4)
    rested.keep(B, kept[B], 4)
    rested.keep(A, rested.take(A), 4)
    rested.keep(C, kept[C], 4)
    assert [rested.take(key) is kept[key] for key in (A, B, C)] == [True, False, True]


def test_a_replica_with_no_gang_at_rest_is_not_kept():
    rested = Rested()
    rested.keep(A, kept := rested.take(A), 1)
    assert rested.take(A) is not kept


def test_only_a_new_version_is_opened_again():
    opener, (same, old, new) = Opener(), (SimpleNamespace(open=object) for _ in range(3))
    first = opener.open({kinds.GANG: {"a": same, "b": old}})[kinds.GANG]
    second = opener.open({kinds.GANG: {"a": same, "b": new}})[kinds.GANG]
    assert [first[name] is second[name] for name in "ab"] == [True, False]
