"""Kubernetes resource quantities, held exactly."""

import math
import re
from fractions import Fraction
from functools import lru_cache

_BINARY = {f"{unit}i": 1024 ** (i + 1) for i, unit in enumerate("KMGTPE")}
_DECIMAL = {unit: Fraction(1000) ** (i - 3) for i, unit in enumerate([*"num", "", *"kMGTPE"])}
# The bounds keep a value such as 1e999999999 from costing minutes.
_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))"
    r"(?:[eE]([+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]?))"
)


def parse_quantity(value: object) -> Fraction:
    """The value of `500m`, `4Gi`, `1e3` or a JSON number; ValueError for anything else."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"{value!r} is not a quantity such as 2, 500m or 4Gi")
    return _parse(str(value))


@lru_cache(maxsize=1024)
def _parse(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a quantity such as 2, 500m or 4Gi")
    number, exponent, suffix = match.groups()
    if exponent:
        return Fraction(number) * Fraction(10) ** int(exponent)
    return Fraction(number) * (_BINARY.get(suffix) or _DECIMAL[suffix])


def format_quantity(value: Fraction | int, resource: str = "") -> str:
    """Resources counted in bytes get a binary suffix where one is exact."""
    if value.denominator != 1:
        return f"{math.ceil(value * 1000)}m"
    whole = int(value)
    if whole and (resource.endswith(("memory", "storage")) or "hugepages-" in resource):
        for suffix, size in reversed(_BINARY.items()):
            if whole % size == 0:
                return f"{whole // size}{suffix}"
    return str(whole)
