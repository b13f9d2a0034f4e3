"""What can be measured, and at which sizes."""

from collections.abc import Sequence
from enum import StrEnum


class Row(StrEnum):
    """Creating the workload gives time, writes, CPU and memory. The others add to that."""

    CREATE = "create"
    # Each of these creates the workload again, in a sandbox of its own.
    FLOOR = "floor"
    PEER = "peer"
    WEBHOOK = "webhook"
    # During the creation.
    BESIDE = "beside"
    # After the creation, in this order.
    REPLACE = "replace"
    RESTART = "restart"
    REPAIR = "repair"
    FAILURE = "failure"
    ROLLOUT = "rollout"
    SWITCH = "switch"
    DELETE = "delete"
    FOREIGN = "foreign"


# The floor and the peer go through these too.
CHANGES = (Row.FAILURE, Row.ROLLOUT, Row.SWITCH, Row.DELETE)
AFTER_CREATION = (Row.REPLACE, Row.RESTART, Row.REPAIR, *CHANGES, Row.FOREIGN)


def select(choices: Sequence[str], sizes: Sequence[int]) -> dict[int, set[Row]]:
    """The rows of each size. A choice is `ROW`, or `ROW@PODS` for a size other than its usual."""
    rows: dict[int, set[Row]] = {pods: set() for pods in sorted(sizes)}
    for choice in choices:
        name, at, size = choice.partition("@")
        if name not in list(Row):
            raise ValueError(f"there is no row {name!r}; use one of {', '.join(Row)}")
        if at and size not in map(str, sizes):
            raise ValueError(f"{choice} names a size that --pods does not")
        for pods in [int(size)] if at else _usual_sizes(Row(name), sizes):
            rows[pods].add(Row(name))
    return rows


def _usual_sizes(row: Row, sizes: Sequence[int]) -> Sequence[int]:
    if row in (Row.CREATE, Row.FLOOR):
        return sizes
    return [min(sizes) if row in (Row.PEER, Row.WEBHOOK, *CHANGES) else max(sizes)]
