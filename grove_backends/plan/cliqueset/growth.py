"""Limits that a set may stay beyond if it was accepted so, as long as it does not grow."""

from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from grove_backends.api import limits
from grove_backends.api.problems import Problem
from grove_backends.api.rules import sizes
from grove_backends.plan.cliqueset.accepted import Accepted


class Excess(NamedTuple):
    problem: Problem
    grows: bool


def excesses(
    new: Accepted,
    old: Accepted | None,
    namespace: str,
    scaled: Mapping[str, int],
    group_per_spare: Container[str],
) -> Iterator[Excess]:
    """`scaled` has each group's replicas in the whole set, and `group_per_spare` names backends."""
    total = new.footprint.total(new.replicas, scaled)
    if total.limit_passed:
        # Also without `scaled`, where a huge and refused count would hide any growth.
        grows = old is None or _grows(new, old, scaled) or _grows(new, old, {})
        yield Excess(new.footprint.problem(new.replicas, total), grows)

    def gang(accepted: Accepted) -> tuple[int, str]:
        spares = accepted.backend in group_per_spare or accepted.coherent
        return sizes.gang_with_cohorts(accepted.name, namespace, accepted.spec, spares=spares)

    size, field = gang(new)
    if size > limits.BYTES_PER_GANG:
        cause = (
            f"with its cohorts on {new.backend}, a PodGang of about {size:,} bytes is over the "
            f"limit of {limits.BYTES_PER_GANG >> 20} MiB"
        )
        remedy = "raise minAvailable, or put the spare pods in a scaling group"
        yield Excess(Problem(field, cause, remedy), old is None or size > gang(old)[0])


def _grows(new: Accepted, old: Accepted, scaled: Mapping[str, int]) -> bool:
    after, before = (found.footprint.total(found.replicas, scaled) for found in (new, old))
    larger = after.cliques > before.cliques or after.kib > before.kib
    return bool(after.limit_passed) and (larger or not before.limit_passed)
