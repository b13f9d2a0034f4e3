"""A job's gang keeps a copy of its record in its first PodClique's status.

A service's lost PodGang is rebuilt from its running pods. A job's pods cannot tell how many
retries it has spent, and may all have ended.
"""

from collections.abc import Iterable

from pydantic import ValidationError

from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.meta import status_of
from grove_backends.plan.gang.model import Gang, Role
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.records import Record, read_record, write_record

FIELD = "gangRecord"


def find_copy(cliques: Iterable[Obj | None]) -> Obj | None:
    """It reads like a PodGang's spec."""
    copies = (status_of(clique).get(FIELD) for clique in cliques)
    return next((copy for copy in copies if _read(copy)), None)


def copy_for(gang: Gang, role: Role) -> Obj:
    """The field that the role's PodClique is to have in its status, if any."""
    if not (role.request.in_job and role is gang.roles[0]):
        return {}
    if gang.stored is None:
        return {FIELD: copy} if (copy := find_copy([role.request.owner])) else {}
    record = read_record(gang.stored["spec"])
    roles = [{"name": name, "firstCohort": first} for name, first in record.first_cohorts.items()]
    return {FIELD: {**write_record(record), **({"podgroups": roles} if roles else {})}}


def is_copied(gang: Gang) -> bool:
    """Whether the copy has every decision of the stored PodGang. The rest of it may lag."""
    first = gang.roles[0].request if gang.roles else None
    if not (first and first.in_job and first.owner and gang.stored):
        return True
    copy = _read(status_of(first.owner).get(FIELD))
    return copy is not None and _decisions(copy) == _decisions(read_record(gang.stored["spec"]))


def awaits_copy(gang: Gang, observed: Observed) -> bool:
    """A gang that has yet to start has nothing to lose."""
    if is_copied(gang) or (kinds.CLIQUE.kind, gang.roles[0].name) in observed.refusals:
        return False
    return gang.started or gang.epoch.number > 0 or bool(gang.record.first_cohorts)


def _decisions(record: Record) -> object:
    epoch = record.epoch
    return epoch.number, epoch.backend, epoch.next_cohort, record._replace(fallback=None)[1:]


def _read(copy: Obj | None) -> Record | None:
    """The field has no schema, so it may hold anything."""
    try:
        record = read_record(copy) if copy else None
    except (ValidationError, LookupError, TypeError, AttributeError):
        return None
    return record if record and type(record.restarts) is int else None
