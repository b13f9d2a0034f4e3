import pytest

from grove_backends.api import labels
from grove_backends.api.podclique import SelectedPods
from grove_backends.plan.policy.arbiter import arbitrate
from grove_backends.plan.policy.intents import (
    Cost,
    Hold,
    Move,
    Replace,
    Restart,
    Selection,
    Start,
    WakeAt,
)
from tests.support.replicas import clique_of, grouped, settled, table

STEP = Selection("s-0-a", SelectedPods(current="s-0-a-0"))


@pytest.fixture(scope="module")
def replica():
    """Cliques a and x-0-* are in one gang, and x-1-* in another."""
    return settled(grouped()).replica()


def intent(replica, text):
    """A verb, a clique, and perhaps a cost and "unrecorded". Some act on the clique's gang."""
    verb, name, *more = text.split()
    found = clique_of(replica, name)
    gang, role = found.gang, found.role
    common = {
        "gang": gang,
        "cost": Cost[more[0].upper()] if more else Cost.FREE,
        "unrecorded": STEP if "unrecorded" in more else None,
    }
    return {
        "hold": Hold(gang),
        "start": Start(gang, ()),
        "move": Move(**common),
        "restart-gang": Restart(**common),
        "restart": Restart(roles=[role], **common),
        "replace": Replace(role=role, **common),
    }[verb]


def rule(replica, texts, *, has_turn=True, refused=()):
    """The positions of the intents that are granted and that are tried, and the steps to store."""
    intents, tried = [intent(replica, text) for text in texts.split(", ")], []
    position = {id(found): index for index, found in enumerate(intents)}

    def admitted(found):
        tried.append(position[id(found[0])])
        return tried[-1] not in refused

    ruling = arbitrate(intents, has_turn=has_turn, admitted=admitted)
    granted = sorted(position[id(one)] for found in ruling.granted.values() for one in found)
    return granted, tried, ruling.selections


@table(
    "intents, has_turn, granted",
    {
        "free-needs-none": ("replace a, restart x-1-b", False, [0, 1]),
        "starting-needs-none": ("start a", False, [0]),
        "unready-pods-wait": ("replace a turn", False, []),
        "unready-pods-go": ("replace a turn", True, [0]),
        "serving-pods-wait": ("replace a step, move x-1-b step", False, []),
        "serving-pods-go": ("replace a step", True, [0]),
    },
)
def test_pods_with_nodes_wait_for_the_replicas_turn(replica, intents, has_turn, granted):
    assert rule(replica, intents, has_turn=has_turn)[0] == granted


@table(
    "intents, granted",
    {
        "the-first-of-two": ("replace a step, restart x-0-b step", [0]),
        "one-in-each-gang": ("replace a step, restart x-1-b step", [0, 1]),
        "none-beside-unready-pods": ("replace a turn, restart x-0-b step", [0]),
        "none-beside-a-restart": ("restart x-0-b, replace a step", [0]),
        "a-free-replacement-is-no-step": ("replace x-0-b, replace a step", [0, 1]),
        "a-step-stops-only-steps": ("replace a step, replace x-0-b turn, restart x-0-c", [0, 1, 2]),
        "hold-stops-a-later-step": ("hold a, replace a step", []),
        "hold-spares-an-earlier-step": ("replace a step, hold a", [0]),
        "hold-spares-other-gangs": ("hold a, restart x-1-b step", [1]),
        "hold-spares-what-does-not-serve": ("hold a, replace a turn, restart x-0-b", [1, 2]),
    },
)
def test_a_gang_takes_one_step_at_a_time(replica, intents, granted):
    assert rule(replica, intents)[0] == granted


@table(
    "intents, granted",
    {
        "one-role-twice": ("restart x-0-b, restart x-0-b", [0]),
        "two-roles": ("restart x-0-b, restart x-0-c", [0, 1]),
        "one-gang-twice": ("restart-gang a, restart-gang a", [0]),
        "a-role-of-a-restarted-gang": ("restart-gang a, restart x-0-b", [0]),
        "a-pod-of-a-restarted-role": ("restart a, replace a", [0]),
        "no-move-after-a-restart": ("restart-gang a, move a", [0]),
        "nothing-after-a-move": ("move a, restart a, replace a, start a", [0]),
        "another-gang-goes-on": ("restart-gang a, restart x-1-b", [0, 1]),
    },
)
def test_no_pod_is_retired_twice(replica, intents, granted):
    assert rule(replica, intents)[0] == granted


@table(
    "intents, has_turn, granted, stored",
    {
        "stored-and-not-taken": ("replace a step unrecorded", True, [], [STEP]),
        "taken-once-stored": ("replace a step", True, [0], []),
        "not-stored-out-of-turn": ("replace a step unrecorded", False, [], []),
        "not-stored-while-held": ("hold a, replace a step unrecorded", True, [], []),
        "storing-is-the-step": ("replace a step unrecorded, restart x-0-b step", True, [], [STEP]),
    },
)
def test_a_step_is_recorded_before_it_is_taken(replica, intents, has_turn, granted, stored):
    assert rule(replica, intents, has_turn=has_turn) == (granted, granted, stored)


@table(
    "intents, granted, tried",
    {
        "refused": ("move a step", [], [0]),
        "no-other-step-in-its-place": ("replace a step, restart x-0-b step", [], [0]),
        "failed-pods-are-still-replaced": ("restart-gang a, replace a", [1], [0, 1]),
        "another-gang-goes-on": ("replace a step, restart x-1-b step", [1], [0, 1]),
        "not-tried-while-held": ("hold a, replace a step", [], []),
    },
)
def test_a_refused_dry_run_keeps_the_pods(replica, intents, granted, tried):
    assert rule(replica, intents, refused=[0])[:2] == (granted, tried)


@table(
    "label, intents, granted",
    {
        "no-epoch": (labels.EPOCH, "restart-gang a", []),
        "no-cohort": (labels.COHORT, "restart a", []),
        "no-move-either": (labels.EPOCH, "move a", []),
        "single-pods-go": (labels.EPOCH, "replace a", [0]),
        "another-gang-restarts": (labels.EPOCH, "restart-gang x-1-b", [0]),
        "other-labels-do-not-matter": (labels.POD_INDEX, "restart-gang a", [0]),
    },
)
def test_a_restart_waits_until_labels_are_repaired(label, intents, granted):
    replica = settled(grouped()).with_label("a-0", label, None).replica()

    assert rule(replica, intents)[0] == granted


def test_timers_are_kept_out_of_turn():
    ruling = arbitrate([WakeAt(9), WakeAt(5)], has_turn=False, admitted=lambda _: False)

    assert sorted(ruling.wake_at) == [5, 9]
