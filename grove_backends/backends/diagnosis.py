"""Sorts schedulers' own messages into a few reasons that read the same on every backend."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from grove_backends.api.types import Obj

Reason = Literal["QueueMissing", "OverQuota", "NoRoom", "Topology", "PodRefused"]


@dataclass(frozen=True, slots=True)
class Diagnosis:
    reason: Reason
    detail: str


# The first that matches any message wins, as a full rack also reads as a lack of room.
_PATTERNS: tuple[tuple[Reason, str], ...] = (
    ("QueueMissing", r"queue \S+ (does not|doesn't) exist|queue \S+ not found"),
    ("PodRefused", r"missing required configmaps"),
    (
        "OverQuota",
        r"(?<![-./\w])quotas?\b(?![-/]|\.\w)|does not fit in queue|ElasticQuota \S+ is more than",
    ),
    ("Topology", r"(?<![-./\w])topology\b(?![-/]|\.\w)|match pod affinity|in hypernode [^<]"),
    ("NoRoom", r"cannot allocate all (DRA )?claims"),
    (
        "NoRoom",
        r"insufficient|enough resources|resource gap|nodes are (un)?available|no nodes"
        r"|too many pods|waiting for cluster resources"
        r"|resources were not found|MaxNodePoolResources",
    ),
)
# kube-scheduler's account of why preemption does not help. It can name every node.
_PREEMPTION = re.compile(r",? (no new claims to deallocate, )?preemption: .*", re.DOTALL)


def classify(messages: Sequence[str]) -> Diagnosis | None:
    messages = [_PREEMPTION.sub("", message) for message in messages]
    for reason, pattern in _PATTERNS:
        for message in messages:
            if re.search(pattern, message, re.IGNORECASE):
                return Diagnosis(reason, message)
    return None


def conditions(objects: Iterable[Obj], field: str = "conditions") -> list[Obj]:
    return [c for obj in objects for c in (obj.get("status") or {}).get(field) or ()]
