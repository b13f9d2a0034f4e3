"""What a check says about one backend."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from grove_backends.backends import requirements as asks

# Worst first. `limited` contradicts no verdict: the backend admits it, or makes no claim.
State = Literal["broken", "unknown", "limited", "ok"]

GANG = (asks.ALL_OR_NOTHING, asks.ROLE_MINIMUMS)
REQUIRED_DOMAINS = tuple(map(asks.required, asks.LEVELS))
TERMINATION_DELAY = "terminationDelay"

_NAMES_SHOWN = 5


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    state: State
    # The verdicts that it bears on. Empty if it bears on all of them, or on none in particular.
    requirements: tuple[str, ...]
    # The object or setting.
    field: str
    cause: str
    remedy: str = ""


class Unknown(Exception):
    """A check cannot go on, as what it needs cannot be read."""

    def __init__(self, field: str, cause: str, remedy: str) -> None:
        super().__init__(field, cause, remedy)
        self.finding = Finding("configuration", "unknown", (), field, cause, remedy)


def some(names: Iterable[str]) -> str:
    ordered = sorted(set(names))
    more = len(ordered[_NAMES_SHOWN:])
    return ", ".join(ordered[:_NAMES_SHOWN]) + (f" and {more} more" if more else "")
