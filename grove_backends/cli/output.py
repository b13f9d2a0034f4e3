"""Results on stdout: YAML, JSON and tables."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import orjson
import yaml

from grove_backends.api.problems import plain
from grove_backends.api.types import Obj
from grove_backends.cli.options import ObjectFormat

if TYPE_CHECKING:
    from grove_backends.backends.requirements import Finding

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
# What kubectl or another YAML reader would take for a boolean, a null, a number or a date.
_NOT_TEXT_IF_BARE = re.compile(
    r"|~|=|<<|null|true|false|y|yes|n|no|on|off|[-+]?\.(inf|nan)|[-+.]*[0-9_][-+.:_0-9a-fxotz \t]*",
    re.IGNORECASE,
)


def to_yaml(value: Obj) -> str:
    """Goes straight to the emitter, which for thousands of pods is several times faster."""
    events: list[yaml.Event] = [yaml.StreamStartEvent(), yaml.DocumentStartEvent(explicit=False)]
    _add_events(value, events)
    events += [yaml.DocumentEndEvent(explicit=False), yaml.StreamEndEvent()]
    text: str = yaml.emit(events, Dumper=_DUMPER, allow_unicode=True, width=100)
    return text


def _add_events(value: object, events: list[yaml.Event]) -> None:
    if isinstance(value, dict):
        events.append(yaml.MappingStartEvent(None, None, True, flow_style=False))
        for key, item in value.items():
            events.append(_scalar_event(key))
            _add_events(item, events)
        events.append(yaml.MappingEndEvent())
    elif isinstance(value, list | tuple):
        numbers = all(type(item) is int for item in value)
        events.append(yaml.SequenceStartEvent(None, None, True, flow_style=numbers))
        for item in value:
            _add_events(item, events)
        events.append(yaml.SequenceEndEvent())
    else:
        events.append(_scalar_event(value))


@lru_cache(maxsize=4096, typed=True)
def _scalar_event(value: object) -> yaml.ScalarEvent:
    if not isinstance(value, str):
        return yaml.ScalarEvent(None, None, (True, False), orjson.dumps(value).decode())
    style = "|" if "\n" in value else '"' if _NOT_TEXT_IF_BARE.fullmatch(value) else None
    return yaml.ScalarEvent(None, None, (True, True), str(value), style=style)


def print_json(value: object) -> None:
    sys.stdout.write(orjson.dumps(value, option=orjson.OPT_INDENT_2).decode() + "\n")


def print_objects(objects: Iterable[Obj], output: ObjectFormat) -> None:
    """In a form that `kubectl apply -f -` takes."""
    if output == ObjectFormat.JSON:
        print_json({"apiVersion": "v1", "kind": "List", "items": list(objects)})
        return
    for position, obj in enumerate(objects):
        sys.stdout.write(("---\n" if position else "") + to_yaml(obj))


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Never wrapped or cut, so that it reads the same in a pipe."""
    rows = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def print_table(rows: Sequence[Sequence[str]]) -> None:
    for row in table(rows):
        print(row)


def print_verdicts(by_backend: Mapping[str, Sequence["Finding"]]) -> None:
    rows: dict[str, dict[str, str]] = {}
    for backend, findings in by_backend.items():
        for finding in findings:
            rows.setdefault(finding.requirement, {}).setdefault(backend, finding.verdict)
    cells = [[name, *(row.get(b, "-") for b in by_backend)] for name, row in rows.items()]
    print_table([["REQUIREMENT", *by_backend], *cells])
