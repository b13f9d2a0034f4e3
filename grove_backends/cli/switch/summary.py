"""A migration's forecast and outcome, as text and as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from grove_backends.api.types import Obj
from grove_backends.cli.screen import count, line
from grove_backends.cli.switch.preview import describe
from grove_backends.reports.migration import FINISHED, HALTING, Entry, State

_WORDS = {State.ALREADY_THERE: "already there", State.PENDING: "not started"}


def forecast_rows(entries: Sequence[Entry], target: str, limit: int) -> Iterator[Text]:
    going = [entry for entry in entries if entry.state in (State.PENDING, State.MOVING)]
    for entry in going:
        yield from describe(entry.move)
        if entry.state is State.MOVING:
            note = _joined("it is in mid-move, and counts against the limit", entry)
            yield line(("  resumed   ", "yellow"), note)
    skipped = [entry for entry in entries if entry.state not in (State.PENDING, State.MOVING)]
    for entry in skipped:
        yield line((entry.title, "bold"), ": skipped, ", (_status(entry), _style(entry)))
    pods = count(sum(entry.move["restartedPods"] for entry in going), "pod")
    yield line(
        f"{count(len(going), 'set')} to move to {target}, {limit} at a time, "
        f"with {pods} to restart; {len(skipped)} skipped."
    )
    if down := [entry.title for entry in entries if entry.causes_downtime]:
        yield line(("Downtime", "bold red"), f" for {', '.join(down)}.")


def progress_row(entry: Entry) -> Text:
    return line((entry.title, "bold"), ": ", (_status(entry), _style(entry)))


def summary_rows(entries: Sequence[Entry]) -> Iterator[Text]:
    width = max(len(entry.title) for entry in entries)
    yield line(("Summary", "bold"), f": {tally(entries)}")
    for entry in entries:
        yield line(f"  {entry.title:<{width}}  ", (_status(entry), _style(entry)))


def tally(entries: Sequence[Entry]) -> str:
    return ", ".join(f"{number} {_word(state)}" for state, number in _counts(entries).items())


def as_json(entries: Sequence[Entry]) -> Obj:
    sets = [
        {
            **entry.move,
            "applied": entry.applied,
            **({"progress": entry.progress} if entry.progress else {}),
            "state": entry.state.value,
            "message": entry.standing.message,
        }
        for entry in entries
    ]
    return {"summary": {state.value: n for state, n in _counts(entries).items()}, "sets": sets}


def _counts(entries: Sequence[Entry]) -> dict[State, int]:
    counts = Counter(entry.state for entry in entries)
    return {state: counts[state] for state in State if counts[state]}


def _word(state: State) -> str:
    return _WORDS.get(state, state.lower())


def _status(entry: Entry) -> str:
    text = _word(entry.state)
    if entry.progress and entry.state in (State.MOVING, State.BLOCKED, State.STALLED):
        text += f" at {entry.progress['movedGangs']} of {entry.progress['totalGangs']} gangs"
    return _joined(text, entry)


def _joined(text: str, entry: Entry) -> str:
    return f"{text} - {entry.standing.message}" if entry.standing.message else text


def _style(entry: Entry) -> str:
    if entry.state in FINISHED:
        return "green"
    return "red" if entry.state in (*HALTING, State.REFUSED) else "yellow"
