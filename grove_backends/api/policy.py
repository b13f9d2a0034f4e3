"""The scheduler-neutral policy that a set states and its gangs carry."""

from typing import Literal

from pydantic import Field

from grove_backends.api.base import Positive, Written
from grove_backends.api.types import Obj


class Fallback(Written):
    backends: list[str] = Field(
        description="The backends to try after the set's own, in order. The last one keeps the "
        "gang."
    )
    after_seconds: Positive = Field(
        description="How long a gang that has never been placed waits on each backend."
    )


class SchedulingPolicy(Written):
    queue: str | None = Field(
        default=None,
        description="The queue or quota to charge. It wins over a scheduler's own queue label or "
        "annotation. Absent: that label, else the backend's default queue.",
    )
    queues: dict[str, str] | None = Field(
        default=None,
        description="The queue on each backend, by the backend's name. It wins over queue.",
    )
    fallback: Fallback | None = Field(
        default=None, description="Moves a gang that has never been placed to other backends."
    )
    min_resources: Obj = Field(
        default={},
        description="Resource names and quantities that must be free before a gang starts. "
        "Absent: the sum of the requests of its minimum pods.",
    )
    schedule_timeout_seconds: Positive | None = Field(
        default=None,
        description="A gang that has never been whole and is still partly bound after this long "
        "frees its nodes and tries again. Absent: it waits for ever.",
    )
    preemptible: bool | None = Field(
        default=None,
        description="Whether the scheduler may evict the gang for other work. Absent: the "
        "scheduler decides, usually from the priority.",
    )
    placement: Literal["Pack", "Spread", "Balanced"] | None = Field(
        default=None,
        description="Prefer few nodes (Pack), many nodes (Spread), or leave it to the scheduler "
        "(Balanced, the same as absent).",
    )
