"""The rules for moving many sets, with no server."""

import pytest

from grove_backends.api import labels
from grove_backends.cli.switch.summary import summary_rows
from grove_backends.objects.diff import merged
from grove_backends.reports.migration import (
    Entry,
    Standing,
    State,
    assess,
    in_order,
    next_turn,
    reassess,
)
from grove_backends.reports.progress import MoveTimer
from grove_backends.reports.selection import after_labelling
from grove_backends.reports.snapshot import SetSnapshot

PAUSED = {"updateStrategy": {"paused": True}}
NO_QUEUE = {"reason": "QueueMissing", "message": "no queue"}
ENDED = {"reason": "JobEnded", "message": "ended"}


def seen(asked="kai", on="kai", *, inherited=None, own=None, name="s", **changes):
    """A set of one gang, s-0, that runs `on` a backend. With no backend it has no gang."""
    inherited = inherited or asked or on
    gang = {
        "metadata": {
            "name": "s-0",
            "generation": 1,
            "labels": {labels.BACKEND: own or inherited},
            "annotations": {labels.INHERITED_BACKEND: inherited},
        },
        "spec": {"epoch": {"backend": on}},
        "status": {"observedGeneration": 1},
    }
    tags = {labels.BACKEND: asked} if asked else {}
    manifest = {
        "metadata": {"name": name, "namespace": "ns", "uid": "1", "labels": tags},
        "spec": {"replicas": 1},
        "status": {"backend": on},
    }
    return SetSnapshot(merged(manifest, changes), [gang] if on else [], {})


def move(**changes):
    counts = {"restartedGangs": 1, "unplacedGangs": 0, "nextAttemptGangs": 0, "heldGangs": 0}
    plain = {"refusal": None, "onDelete": False, "downtime": False, "stayingGangs": []}
    return {"to": "volcano", **counts, **plain, **changes}


OWN_LABEL = seen("volcano", own="kai")
STANDINGS = {
    "elsewhere": (seen(), move(), "Pending", True),
    "there": (seen("volcano", "volcano"), move(), "AlreadyThere", False),
    "there-by-default": (seen(None, "volcano"), move(), "AlreadyThere", False),
    "there-only-by-its-gangs-label": (
        seen(None, "volcano", inherited="kai", own="volcano"),
        move(),
        "Pending",
        True,
    ),
    "there-but-about-to-leave": (seen("kai", "volcano"), move(), "Pending", True),
    "scaled-to-zero": (seen(None, "", spec={"replicas": 0}), move(), "Pending", True),
    "in-mid-move": (seen("volcano"), move(), "Moving", False),
    "blocked-in-mid-move": (seen("volcano"), move(refusal=NO_QUEUE), "Moving", False),
    "paused-in-mid-move": (seen("volcano", spec=PAUSED), move(), "Moving", False),
    "never-accepted": (seen("volcano", ""), move(refusal=NO_QUEUE), "Refused", False),
    "refused": (seen(), move(refusal=NO_QUEUE), "Refused", False),
    "paused": (seen(spec=PAUSED), move(), "Refused", False),
    "ended": (seen("volcano"), move(refusal=ENDED), "Ended", False),
    "terminating": (seen(metadata={"deletionTimestamp": "now"}), move(), "Deleted", False),
    "on-delete": (seen(), move(onDelete=True), "Pending", True),
    "labelled-on-delete": (seen("volcano"), move(onDelete=True), "Deferred", False),
    "labelled-job": (seen("volcano"), move(nextAttemptGangs=1), "Deferred", False),
    "a-gang-stays": (OWN_LABEL, move(stayingGangs=["s-0"]), "AlreadyThere", False),
    "a-gang-is-reset": (OWN_LABEL, move(resetGangs=["s-0"]), "Pending", True),
    "a-reset-in-mid-move": (seen("volcano"), move(resetGangs=["s-1"]), "Moving", True),
    "no-reset-while-refused": (
        seen("volcano"),
        move(resetGangs=["s-1"], refusal=NO_QUEUE),
        "Moving",
        False,
    ),
}


@pytest.mark.parametrize(("snapshot", "cost", "state", "label"), STANDINGS.values(), ids=STANDINGS)
def test_what_the_forecast_makes_of_a_set(snapshot, cost, state, label):
    standing = assess(snapshot, cost)
    assert (standing.state, standing.needs_label) == (state, label)


DOWN = move(downtime=True)
TURNS = {
    "unchanged": (move(), seen(), move(), True, "Pending", ""),
    "accepted-downtime": (DOWN, seen(), DOWN, True, "Pending", ""),
    "new-downtime": (move(), seen(), DOWN, True, "Changed", "downtime"),
    "replaced": (move(), seen(metadata={"uid": "2"}), move(), True, "Changed", "new set"),
    "sent-elsewhere": (move(), seen("default"), move(), True, "Changed", "'default'"),
    "label-removed": (move(), seen(None), move(), True, "Changed", "removed"),
    "deselected": (move(), seen(), move(), False, "Changed", "selector"),
    "paused": (move(), seen(spec=PAUSED), move(), True, "Refused", "Paused"),
    "labelled-by-another": (move(), seen("volcano"), DOWN, False, "Moving", ""),
    "a-reset-with-new-downtime-keeps-its-place-in-the-limit": (
        move(),
        seen("volcano"),
        move(downtime=True, resetGangs=["s-1"]),
        True,
        "Moving",
        "downtime",
    ),
}


@pytest.mark.parametrize(
    ("shown", "snapshot", "cost", "selected", "state", "why"), TURNS.values(), ids=TURNS
)
def test_the_second_look(shown, snapshot, cost, selected, state, why):
    entry = Entry(seen(), shown, assess(seen(), shown))
    standing = reassess(entry, snapshot, cost, selected=selected)
    assert (standing.state, standing.needs_label) == (state, state == "Pending")
    assert why in standing.message


def entry(state, name="s", message="", **changes):
    state, _, progress = state.partition(":")
    found = Entry(seen(name=name, **changes), move(), Standing(State(state), message))
    found.progress = {"state": progress} if progress else None
    return found


@pytest.mark.parametrize(
    ("states", "limit", "turn"),
    [
        ("Pending Pending", 1, 0),
        ("Moving Pending", 1, None),
        ("Moving:Moving Pending", 2, 1),
        ("Moving Moving Moving Pending", 2, None),
        ("Moved Refused Changed Deferred Deleted Ended AlreadyThere Pending", 1, 7),
        ("Moving:Blocked Pending", 2, None),
        ("Blocked Pending", 2, None),
        ("Stalled Pending", 2, None),
        ("Failed Pending", 2, None),
        ("Moved", 1, None),
    ],
)
def test_whose_turn_it_is(states, limit, turn):
    entries = [entry(state, str(index)) for index, state in enumerate(states.split())]
    assert next_turn(entries, limit) is (None if turn is None else entries[turn])


def test_sets_in_mid_move_go_first():
    elsewhere = entry("Pending", "y", status={"switch": {"state": "Moving"}})
    entries = [entry("Pending", "b"), entry("Pending", "a"), elsewhere, entry("Moving", "z")]
    assert [found.snapshot.name for found in in_order(entries)] == [*"zyab"]


@pytest.mark.parametrize(
    ("selector", "others"),
    [
        (None, None),
        ("team=a", None),
        ("KEY-old=kai", None),
        ("KEY=kai", ""),
        ("!KEY", ""),
        ("team in (a,b), KEY in (kai,default),tier", "team in (a,b),tier,"),
    ],
)
def test_the_sets_that_a_selector_loses_by_the_switch(selector, others):
    found = after_labelling(selector and selector.replace("KEY", labels.BACKEND), "volcano")
    assert found == (None if others is None else f"{others}{labels.BACKEND}=volcano")


@pytest.mark.parametrize(
    ("looks", "ending"),
    [
        pytest.param([("Done", 0, 99)], "Done", id="done"),
        pytest.param([("Moving", 0, 0), ("Moving", 0, 61)], "Stalled", id="stalled"),
        pytest.param([("Moving", 0, 0), ("Moving", 1, 61)], None, id="advancing"),
        pytest.param(
            [("Moving", 0, 0), ("Moving", 1, 1), ("Moving", 0, 62)], "Stalled", id="flapping"
        ),
        pytest.param([("Blocked", 0, 0), ("Blocked", 0, 6)], "Blocked", id="blocked"),
        pytest.param(
            [("Blocked", 0, 0), ("Moving", 0, 3), ("Blocked", 0, 6)], None, id="briefly-blocked"
        ),
    ],
)
def test_when_following_ends(looks, ending):
    timer = MoveTimer(60, 0)
    endings = [timer.ending(state, (ready,), now) for state, ready, now in looks]
    assert endings == [None] * (len(looks) - 1) + [ending]


def test_the_clusters_text_stays_text():
    *_, row = summary_rows([entry("Refused", message="[/red]\x1b[2J\nnext")])
    assert row.plain == r"  ns/s  refused - [/red]\x1b[2J next"
