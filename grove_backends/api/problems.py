"""How bad input is described to the person who wrote it."""

import difflib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

_PLAIN_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,62}")
_LONGEST_SHOWN = 80
_MOST_COMPARED = 200


@dataclass(frozen=True)
class Problem:
    field: str
    cause: str
    remedy: str

    def __str__(self) -> str:
        text = f"{self.cause}; {self.remedy}" if self.remedy else self.cause
        return " ".join((f"{self.field}: {text}" if self.field else text).splitlines())


def show(value: object) -> str:
    """A user's value, quoted, on one line and short enough for a status message."""
    if isinstance(value, dict | list):
        return "a map" if isinstance(value, dict) else "a list"
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    if isinstance(value, str) and len(value) > _LONGEST_SHOWN:
        value = value[:_LONGEST_SHOWN] + "..."
    # Escape what a terminal would obey or hide, but leave other scripts readable.
    return json.dumps(value, default=str, ensure_ascii=not str(value).isprintable())


def plain(text: str) -> str:
    """One line, with whatever a terminal would act on spelt out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.splitlines()))


def join_path(parent: str, step: str | int) -> str:
    """`a.b` for a field, `a[0]` for an item, `a["x/y"]` for any other key."""
    if isinstance(step, int):
        return f"{parent}[{step}]"
    if not _PLAIN_KEY.fullmatch(step):
        return f"{parent}[{show(step)}]"
    return f"{parent}.{step}" if parent else step


def nearest(word: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in islice(choices, _MOST_COMPARED)}
    matches = difflib.get_close_matches(word[:_LONGEST_SHOWN].lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """The remedy for a word that is not among the choices."""
    known = list(choices)
    if match := nearest(word, known):
        return f"did you mean {show(match)}?"
    if not known:
        return "remove it"
    more = ", ..." if len(known) > 12 else ""
    return f"use one of {', '.join(known[:12])}{more}"
