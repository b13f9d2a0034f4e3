"""Results on stdout: YAML, JSON and tables."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import orjson
import yaml

from grove_backends.api.types import Obj
from grove_backends.cli.options import ObjectFormat

if TYPE_CHECKING:
    from grove_backends.backends.requirements import Finding

# Strings that PyYAML would leave bare but kubectl would read as a boolean or a number.
_NEEDS_QUOTES = re.compile(r"[yYnN]|[-+.0-9][-+._0-9a-fA-FxXoO]*")


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        style = "|" if "\n" in text else '"' if _NEEDS_QUOTES.fullmatch(text) else None
        return yaml.ScalarNode("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(tuple, _Dumper.represent_list)


def to_yaml(value: Obj) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def print_json(value: object) -> None:
    sys.stdout.write(orjson.dumps(value, option=orjson.OPT_INDENT_2).decode() + "\n")


def print_objects(objects: Iterable[Obj], output: ObjectFormat) -> None:
    """In a form that `kubectl apply -f -` takes."""
    if output == ObjectFormat.JSON:
        print_json({"apiVersion": "v1", "kind": "List", "items": list(objects)})
        return
    for position, obj in enumerate(objects):
        sys.stdout.write(("---\n" if position else "") + to_yaml(obj))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Never wrapped or cut, so that it reads the same in a pipe."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def print_verdicts(by_backend: Mapping[str, Sequence["Finding"]]) -> None:
    rows: dict[str, dict[str, str]] = {}
    for backend, findings in by_backend.items():
        for finding in findings:
            rows.setdefault(finding.requirement, {}).setdefault(backend, finding.verdict)
    cells = [[name, *(row.get(b, "-") for b in by_backend)] for name, row in rows.items()]
    print_table([["REQUIREMENT", *by_backend], *cells])
