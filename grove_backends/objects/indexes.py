"""Sets of indexes as text, such as "0-2,5", the way a batch Job writes them."""

from collections.abc import Iterable
from itertools import groupby

from grove_backends.api import limits
from grove_backends.objects.meta import number


def write_indexes(indexes: Iterable[int]) -> str:
    runs = ([i for _, i in run] for _, run in groupby(enumerate(sorted(indexes)), _distance))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def _distance(entry: tuple[int, int]) -> int:
    return entry[1] - entry[0]


def read_indexes(text: str) -> set[int]:
    """What is malformed, out of order or beyond every limit is left out."""
    found: set[int] = set()
    lowest = 0
    for part in text.split(",") if text else ():
        first, _, last = part.partition("-")
        start, end = number(first), number(last or first)
        if start is not None and end is not None and lowest <= start <= end < limits.PODS_PER_SET:
            found.update(range(start, lowest := end + 1))
    return found
