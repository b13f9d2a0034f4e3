"""How fast one standalone clique or scaling group is updated."""

import re
from typing import Annotated

from pydantic import Field, PlainValidator, WithJsonSchema
from pydantic_core import PydanticCustomError

from grove_backends.api.base import Written
from grove_backends.api.durations import parse_duration

_PERCENTAGE = re.compile(r"([0-9]{1,3})%")


def _int_or_string(value: object) -> object:
    """A union would report one mistake twice, once for each of its types."""
    if type(value) not in (int, str):
        raise PydanticCustomError("int_or_string_type", "neither an integer nor a string")
    return value


IntOrPercentage = Annotated[
    int | str, PlainValidator(_int_or_string), WithJsonSchema({"x-kubernetes-int-or-string": True})
]


class RollingUpdate(Written):
    max_unavailable: IntOrPercentage | None = Field(
        default=None,
        description="How many pods of the clique, or replicas of the group, an update may have "
        "down at once: a number, or a percentage such as 25% that is rounded down. Absent: 1, and "
        "under Coherent minAvailable. It is never less, except that maxSurge allows 0.",
    )
    max_surge: IntOrPercentage | None = Field(
        default=None,
        description="How many extra pods of the clique, or replicas of the group, an update may "
        "start: a number, or a percentage that is rounded up. Absent: 0.",
    )
    progress_deadline: str | None = Field(
        default=None,
        description="How long its update may make no progress, such as 30m, before the condition "
        "UpdateInProgress turns Unknown. It only reports.",
    )

    def unavailable_of(self, replicas: int) -> int | None:
        if isinstance(self.max_unavailable, str):
            return replicas * (percentage(self.max_unavailable) or 0) // 100
        return self.max_unavailable

    @property
    def deadline_seconds(self) -> float | None:
        return parse_duration(self.progress_deadline) if self.progress_deadline else None


def surge_of(most: int | str | None, replicas: int) -> int:
    """No more extras are of use than there are replicas to stand in for."""
    if isinstance(most, str):
        most = -(-replicas * (percentage(most) or 0) // 100)
    return max(0, min(most or 0, replicas))


def percentage(text: str) -> int | None:
    match = _PERCENTAGE.fullmatch(text)
    return int(match[1]) if match else None
