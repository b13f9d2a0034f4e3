"""Durations as Go writes them, which is how Kubernetes APIs hold them."""

import re

from grove_backends.api.problems import show

_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "\N{MICRO SIGN}s": 1e-6,
    "\N{GREEK SMALL LETTER MU}s": 1e-6,
    "ms": 1e-3,
    "s": 1.0,
    "m": 60.0,
    "h": 3600.0,
}
_TERM = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})")
_DURATION = re.compile(rf"[-+]?(?:0|(?:{_TERM.pattern})+)")
_LONGEST = 2**63 / 1e9


def parse_duration(text: str) -> float:
    """The seconds in a duration such as "1h30m". Raises ValueError if it is not one."""
    if not _DURATION.fullmatch(text):
        raise ValueError(f"{show(text)} is not a duration")
    seconds = sum((float(number) * _SECONDS[unit] for number, unit in _TERM.findall(text)), 0.0)
    if seconds >= _LONGEST:
        raise ValueError(f"{show(text)} is longer than the 292 years that a duration can hold")
    return -seconds if text.startswith("-") else seconds
