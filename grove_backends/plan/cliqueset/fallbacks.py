"""The backends that a set's `schedulingPolicy.fallback` leaves to one of its gangs."""

from grove_backends.objects.meta import status_of
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.layout import Layout
from grove_backends.plan.gang.model import Gang, asking_for


def remaining_fallbacks(layout: Layout, gang: Gang) -> list[str]:
    """Only those after the present one, so a gang never returns to a backend that it has left."""
    accepted, known = layout.accepted, gang.record.fallback
    # An extra replica is what shows that the target of a switch can run the set.
    if layout.is_extra and status_of(layout.owner).get("switch", {}).get("state", "Done") != "Done":
        return []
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
