"""Reads a source field by field, so that whatever nobody asked for can be refused."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from grove_backends.api.base import INT32_MAX
from grove_backends.api.parsing import missing_field, unknown_field, wrong_type
from grove_backends.api.problems import Problem, join_path, show, suggest
from grove_backends.api.types import Obj

Verdict = Literal["mapped", "approximated", "refused"]

_MOST_REFUSALS = 100
_TYPES = {str: "a string", int: "an integer", bool: "true or false", dict: "a map", list: "a list"}


@dataclass(frozen=True)
class Note:
    """For a mapped field, the problem's cause says what it became."""

    verdict: Verdict
    problem: Problem


class Hopeless(Exception):
    """The report has a refusal, after which there is no point in reading on."""


class Report:
    """What became of each field of one document."""

    def __init__(self) -> None:
        self.refusals = 0
        self._mapped: dict[str, str] = {}
        self._others: dict[Note, None] = {}
        self.opened: list[Fields] = []

    def map(self, path: str, into: str) -> None:
        self._mapped[path] = into

    def approximate(self, path: str, cause: str, remedy: str = "") -> None:
        self._others[Note("approximated", Problem(path, cause, remedy))] = None

    def refuse(self, *problems: Problem) -> None:
        for problem in problems:
            self._others[Note("refused", problem)] = None
            self.refusals += 1
            if self.refusals >= _MOST_REFUSALS:
                raise Hopeless

    def refuse_unread(self) -> None:
        for fields in self.opened:
            for problem in fields.unread():
                self.refuse(problem)

    def notes(self) -> list[Note]:
        others = {note.problem.field for note in self._others}
        mapped = (Problem(path, into, "") for path, into in self._mapped.items())
        return [*(Note("mapped", p) for p in mapped if p.field not in others), *self._others]


class Fields:
    """A map in the source. A value of the wrong type is refused, and then reads as absent.

    `into` says what a field becomes. It is reported unless the field gets another verdict.
    """

    def __init__(self, value: Obj, path: str, report: Report) -> None:
        self.path, self.report = path, report
        self._value = {key: item for key, item in value.items() if item is not None}
        self._asked: dict[str, None] = {}
        report.opened.append(self)

    def __contains__(self, name: str) -> bool:
        return name in self._value

    def __iter__(self) -> Iterator[str]:
        return iter(self._value)

    def at(self, name: str) -> str:
        return join_path(self.path, name)

    def take(self, name: str, into: str, *types: type) -> Any:
        self._asked[name] = None
        if (value := self._value.get(name)) is None:
            return None
        if types and type(value) not in types:
            self.report.refuse(wrong_type(self.at(name), _TYPES[types[0]], value))
            return None
        if into or value in ({}, []):
            self.report.map(self.at(name), into or "nothing, as it is empty")
        return value

    def text(self, name: str, into: str) -> str:
        return str(self.take(name, into, str) or "")

    def flag(self, name: str, into: str, default: bool = False) -> bool:
        return default if (value := self.take(name, into, bool)) is None else bool(value)

    def optional_number(self, name: str, into: str, least: int = 0) -> int | None:
        value: int | None = self.take(name, into, int)
        if value is not None and not least <= value <= INT32_MAX:
            self.refuse(name, f"{value} is out of range", f"use {least} to {INT32_MAX}")
            return None
        return value

    def number(self, name: str, into: str, default: int, least: int = 0) -> int:
        return default if (value := self.optional_number(name, into, least)) is None else value

    def choice(self, name: str, into: str, choices: Sequence[str]) -> str:
        """The first choice is the default."""
        if (value := self.text(name, into) or choices[0]) not in choices:
            self.refuse(name, f"{show(value)} is not known", suggest(value, filter(None, choices)))
            return choices[0]
        return value

    def texts(self, name: str, into: str) -> list[str]:
        return [item for _, item in self._items(name, into, str)]

    def strings(self, name: str) -> dict[str, str]:
        """Labels or annotations. Each gets its own verdict, from the caller."""
        inner = self.child(name)
        return {key: value for key in inner if (value := inner.take(key, "", str)) is not None}

    def child(self, name: str) -> "Fields":
        return Fields(self.take(name, "", dict) or {}, self.at(name), self.report)

    def children(self, name: str, most: int) -> list["Fields"]:
        if isinstance(found := self._value.get(name), list) and len(found) > most:
            self.refuse(name, f"it has {len(found):,} entries, and the limit is {most}", "split it")
            raise Hopeless
        return [Fields(item, path, self.report) for path, item in self._items(name, "", dict)]

    def require(self, *names: str) -> None:
        """Call it after the other fields are read: a misspelt one is one mistake, not two."""
        for name in names:
            if self._value.get(name) in (None, "", [], {}):
                self.report.refuse(missing_field(self.at(name)))

    def approximate(self, name: str, cause: str, remedy: str = "") -> None:
        self._asked[name] = None
        self.report.approximate(self.at(name), cause, remedy)

    def refuse(self, name: str, cause: str, remedy: str) -> None:
        self._asked[name] = None
        self.report.refuse(Problem(self.at(name), cause, remedy))

    def unsupported(self, name: str, cause: str, remedy: str) -> None:
        """Refuses the field if it asks for anything."""
        if self.take(name, "") not in (None, "", [], {}):
            self.refuse(name, cause, remedy)

    def unread(self) -> Iterable[Problem]:
        unread = (name for name in self._value if name not in self._asked)
        return (unknown_field(self.path, name, list(self._asked)) for name in unread)

    def _items(self, name: str, into: str, of: type) -> Iterator[tuple[str, Any]]:
        for index, item in enumerate(self.take(name, into, list) or ()):
            path = join_path(self.at(name), index)
            if type(item) is of:
                yield path, item
            else:
                self.report.refuse(wrong_type(path, _TYPES[of], item))
