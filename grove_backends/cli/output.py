"""Results on stdout, as YAML or JSON."""

import re
import sys
from collections.abc import Iterable

import orjson
import yaml

from grove_backends.api.types import Obj
from grove_backends.cli.options import ObjectFormat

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
