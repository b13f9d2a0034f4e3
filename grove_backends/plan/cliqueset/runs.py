"""Where a job's replica stands: its stored run, and the template that this attempt has."""

from typing import NamedTuple

from grove_backends.api import labels, names
from grove_backends.api.jobs import Outcome, Run
from grove_backends.api.types import Obj
from grove_backends.backends.base import Blocker
from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from grove_backends.objects.indexes import read_indexes
from grove_backends.objects.meta import is_orphan, labels_of, owns, status_of
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.gang.copies import find_copy
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.records import read_record

COMPLETE, FAILED = "Complete", "Failed"


class Standing(NamedTuple):
    run: Run
    # The digest of the newest template.
    newest: str
    # The revision with this attempt's template is gone, so the newest stands in for it.
    approximate: bool = False
    # Why the backend would not run the newest, while that waits.
    refusal: Blocker | None = None


def read_standing(
    accepted: Accepted, owner: Obj, index: int, observed: Observed
) -> tuple[Accepted, Standing | None]:
    """Also returns the spec to lay the replica out from. A service has no standing."""
    if not accepted.job:
        return accepted, None
    newest = accepted.job_template
    spec = _stored_spec(names.replica(accepted.name, index), owner, observed)
    run = (spec and read_record(spec).run) or Run(template=newest)
    if run.outcome is None and (outcome := _outcome_from_set(owner, index)):
        run = run.model_copy(update={"outcome": outcome})
    running = accepted.with_job_template(run.template)
    return running, Standing(run, newest, running is accepted and run.template != newest)


def ended_as(owner: Obj) -> Obj:
    """The set's condition Complete or Failed, if one is True."""
    found = (find(owner, type_) for type_ in (COMPLETE, FAILED))
    return next((condition for condition in found if condition.get("status") == "True"), {})


def succeeded_replicas(owner: Obj) -> set[int]:
    return read_indexes(status_of(owner).get("job", {}).get("succeededIndexes", ""))


def _stored_spec(base: str, owner: Obj, observed: Observed) -> Obj | None:
    gang = observed.of(kinds.GANG).get(base)
    if gang and (owns(owner, gang) or is_orphan(gang)):
        return dict(gang["spec"])
    parents = [owner, *(g for g in observed.of(kinds.GROUP).values() if owns(owner, g))]
    return find_copy(
        clique
        for clique in observed.of(kinds.CLIQUE).values()
        if labels_of(clique).get(labels.PODGANG) == base
        and (is_orphan(clique) or any(owns(parent, clique) for parent in parents))
    )


def _outcome_from_set(owner: Obj, index: int) -> Outcome | None:
    """A replica ends with its set, and the set remembers one that has lost all its objects."""
    ended = ended_as(owner)
    if ended.get("type") == COMPLETE or index in succeeded_replicas(owner):
        return Outcome(succeeded=True, reason="Succeeded")
    if not ended:
        return None
    reason, message = ended.get("reason", ""), ended.get("message", "")
    return Outcome(reason=reason, message=message, at=ended.get("lastTransitionTime"))
