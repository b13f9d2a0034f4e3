"""What a gang asks of a scheduler. The core lists it, so a backend cannot lose any by omission."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from grove_backends.backends.fractions import SHARING_KEYS
from grove_backends.backends.gang import Gang, Level

ALL_OR_NOTHING = "allOrNothing"
ROLE_MINIMUMS = "roleMinimums"
QUEUE = "queue"
MIN_RESOURCES = "minResources"
TIMEOUT = "scheduleTimeoutSeconds"
PRIORITY = "priorityClassName"
MIXED_PRIORITIES = "mixedPriorities"
PREEMPTIBLE = "preemptible"
PLACEMENT = "placement"
GPU_FRACTION = "gpuFraction"
SPREAD = "topologySpreadConstraints"
RESERVATION = "reuseReservationRef"
CLAIMS = "resourceClaims"

LEVELS: tuple[Level, ...] = ("gang", "group", "role")


def required(level: Level) -> str:
    return f"topology.{level}.required"


def preferred(level: Level) -> str:
    return f"topology.{level}.preferred"


HARD = frozenset({GPU_FRACTION, CLAIMS, *map(required, LEVELS)})
REQUIREMENTS = (
    *(ALL_OR_NOTHING, ROLE_MINIMUMS, QUEUE, MIN_RESOURCES, TIMEOUT, PRIORITY, MIXED_PRIORITIES),
    *(PREEMPTIBLE, PLACEMENT, GPU_FRACTION, CLAIMS, SPREAD, RESERVATION),
    *(strength(level) for level in LEVELS for strength in (required, preferred)),
)

Grade = Literal["enforced", "approximated", "ignored", "refused"]


class Verdict(NamedTuple):
    grade: Grade
    detail: str


def enforced(how: str) -> Verdict:
    """The scheduler guarantees it."""
    return Verdict("enforced", how)


def approximated(how: str) -> Verdict:
    """It is held by weaker means."""
    return Verdict("approximated", how)


def ignored(why: str) -> Verdict:
    """The gang runs without it. For a hard requirement this counts as a refusal."""
    return Verdict("ignored", why)


def refused(why: str) -> Verdict:
    """The gang must not start."""
    return Verdict("refused", why)


@dataclass(frozen=True, slots=True)
class Finding:
    requirement: str
    verdict: Grade
    detail: str

    def __str__(self) -> str:
        return f"{self.requirement} is {self.verdict}: {self.detail}"


def requirements(gang: Gang, queue_keys: Iterable[str] = ()) -> list[str]:
    """Those that `gang` makes. Any of the schedulers' own `queue_keys` also asks for a queue."""
    hints = {key for role in gang.roles for key in role.shape.hints}
    keys, classes = (hints, gang.labels, gang.annotations), gang.priority_classes
    asked = {
        ALL_OR_NOTHING: True,
        ROLE_MINIMUMS: True,
        QUEUE: gang.queue or gang.queues or any(key in held for key in queue_keys for held in keys),
        MIN_RESOURCES: gang.given_resources,
        TIMEOUT: gang.schedule_timeout_seconds,
        PRIORITY: any(classes),
        MIXED_PRIORITIES: len(classes) > 1,
        CLAIMS: any(role.shape.resource_claims or role.shape.shared_claims for role in gang.roles),
        PREEMPTIBLE: gang.preemptible is not None,
        PLACEMENT: gang.placement in ("Pack", "Spread"),
        GPU_FRACTION: not hints.isdisjoint(SHARING_KEYS),
        SPREAD: any(role.shape.topology_spread_constraints for role in gang.roles),
        RESERVATION: gang.reuses_reservation,
    }
    for scope in gang.scopes:
        if scope.required:
            asked[required(scope.level)] = True
        if scope.preferred:
            asked[preferred(scope.level)] = True
    return [name for name in REQUIREMENTS if asked.get(name)]


def by_total(gang: Gang) -> Verdict:
    """The verdict on role minimums, for a scheduler that counts a group's pods but not roles."""
    roles = [role for role in gang.roles if role.replicas or role.minimum]
    if len(roles) <= 1 or all(role.replicas <= role.minimum for role in roles):
        return enforced("the total can only be met by every role's minimum")
    return approximated(
        "the scheduler counts pods, not roles, so spare pods wait until every minimum is bound"
    )
