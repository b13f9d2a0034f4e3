"""The backends that a set's `schedulingPolicy.fallback` leaves to one of its gangs."""

from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.gang.model import Gang, asking_for


def remaining_fallbacks(accepted: Accepted, gang: Gang) -> list[str]:
    """Only those after the present one, so a gang never returns to a backend that it has left."""
    known = gang.record.fallback
    if not accepted.fallback or gang.was_scheduled or (known and known.placed):
        return []
    order = [*dict.fromkeys([accepted.backend, *accepted.fallback_backends])]
    present = gang.epoch.backend
    # A gang that its user has labelled stays where it was put.
    follows = present == accepted.backend or (known and known.left and present in order)
    return order[order.index(present) + 1 :] if follows else []


def kept_on_fallback(accepted: Accepted, gang: Gang) -> Gang:
    """A PodGang that was lost has lost its label, but its pods must not move for that."""
    lost = gang.stored is None and gang.epoch.backend in accepted.fallback_backends
    return asking_for(gang, gang.epoch.backend) if lost else gang
