"""Reads other people's configuration, in which any value may be missing or of another type."""

from typing import Any

import yaml

from grove_backends.api.types import Obj
from grove_backends.doctor.findings import Unknown


def parse(text: str, field: str) -> Obj:
    try:
        document = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        problem = getattr(error, "problem", None) or type(error).__name__
        raise Unknown(field, f"it is not YAML: {problem}", "correct it") from None
    if not isinstance(document, dict | None):
        raise Unknown(field, "it is not a YAML mapping", "correct it")
    return document or {}


def dig(value: object, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def entries(value: object, *keys: str) -> list[Obj]:
    """The mappings in the list at `keys`."""
    found = dig(value, *keys)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def words(value: object, *keys: str) -> list[str]:
    """The strings in the list at `keys`."""
    found = dig(value, *keys)
    return [item for item in found if isinstance(item, str)] if isinstance(found, list) else []


def by_name(items: list[Obj]) -> dict[str, Obj]:
    return {item["name"]: item for item in items if isinstance(item.get("name"), str)}


def is_true(text: str | None) -> bool:
    """As Go reads a flag or a setting."""
    return (text or "").strip().lower() in ("1", "t", "true")
