"""Stores a set's accepted spec, and says in conditions what became of the one it was given."""

from collections.abc import Iterable, Mapping

from grove_backends.api import labels
from grove_backends.api.admission import check_topology
from grove_backends.api.types import Obj
from grove_backends.backends.core.registry import Registry
from grove_backends.objects import kinds
from grove_backends.objects.meta import annotations_of, is_orphan, owner_reference, owns
from grove_backends.objects.writes import Plan, witness
from grove_backends.plan.cliqueset.acceptance import Decision, binding_levels
from grove_backends.plan.cliqueset.accepted import Accepted, revision_for
from grove_backends.plan.cliqueset.set_status import REFERENCE_MISSING, TOPOLOGY, plan_set_status
from grove_backends.plan.cliqueset.summaries import Summaries
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.status import Verdict

GROVE_FINALIZER = "grove.io/podcliqueset.grove.io"


def own_revisions(owner: Obj, revisions: Iterable[Obj]) -> list[Obj]:
    """Oldest first."""
    return sorted((r for r in revisions if owns(owner, r)), key=lambda r: r["revision"])


def made_by_grove(owner: Obj, children: Iterable[Obj], *, has_revision: bool) -> bool:
    """A revision proves nothing if Grove has run the set since, which its finalizer tells."""
    if has_revision and GROVE_FINALIZER not in owner["metadata"].get("finalizers", ()):
        return False
    return any(
        owns(owner, c) and labels.TEMPLATE_REPLICAS not in annotations_of(c) for c in children
    )


def plan_awaiting_adoption(plan: Plan, owner: Obj, registry: Registry) -> None:
    """The status of a set that Grove made. `adopt` reads from it what this operator would do."""
    name, namespace = owner["metadata"]["name"], owner["metadata"]["namespace"]
    message = (
        "Grove's operator made this set's children, so they are left alone; to take them over "
        f"with no restart, run: grove-backends adopt {name} -n {namespace}"
    )
    choice = registry.choose(owner)
    adoption = {} if choice.source == "default" else {"backend": choice.backend}
    verdicts: dict[str, Verdict] = {"Accepted": (False, "ManagedByGrove", message)}
    plan_set_status(plan, owner, None, verdicts, Summaries(), [], adoption=adoption)


def plan_revision(
    plan: Plan, owner: Obj, accepted: Accepted, revisions: list[Obj], lowest: int
) -> bool:
    """Returns whether the newest revision holds `accepted`: only then may replicas follow it.

    A new revision is numbered `lowest` or higher.
    """
    newest = revisions[-1] if revisions else None
    count = annotations_of(newest).get(labels.ACCEPTED_REPLICAS) if newest else None
    holds = newest and (newest["data"], count) == (accepted.data, str(accepted.replicas))
    if not (newest and holds and is_patchable(newest)):
        revision = revision_for(
            accepted, owner, max(lowest, newest["revision"] + 1 if newest else 1)
        )
        plan.create(kinds.REVISION, revision, [witness(kinds.SET, owner)])
    return bool(holds)


def is_patchable(revision: Obj) -> bool:
    """Stored format 1 left the data unsorted, and the API server refuses any patch of that."""
    data = revision.get("data")
    return not isinstance(data, dict) or list(data) == sorted(data)


def adopt_revisions(plan: Plan, owner: Obj, observed: Observed, *, is_new: bool) -> bool:
    """Returns whether the set waits for its newest. One that comes late must not take over."""
    stored = observed.of(kinds.REVISION).values()
    own, by_set = own_revisions(owner, stored), witness(kinds.SET, owner)
    orphans = sorted(filter(is_orphan, stored), key=lambda revision: revision["revision"])
    for orphan in orphans if own else orphans[-1:]:
        refused = (kinds.REVISION.kind, orphan["metadata"]["name"]) in observed.refusals
        fits = orphan["revision"] < own[-1]["revision"] if own else is_new
        if fits and is_patchable(orphan) and not refused:
            plan.adopt(kinds.REVISION, orphan, owner_reference(owner), by_set)
        elif own:
            plan.delete(kinds.REVISION, orphan, [by_set])
    return not own and bool(plan.adopting)


def plan_departure(owner: Obj, observed: Observed, now: float) -> Plan:
    """For a set that is being deleted. The garbage collector orphans a revision by a patch."""
    plan = Plan(now)
    if "orphan" in owner["metadata"].get("finalizers", ()):
        for revision in own_revisions(owner, observed.of(kinds.REVISION).values()):
            if not is_patchable(revision):
                plan.delete(kinds.REVISION, revision)
    return plan


def spec_verdicts(
    decision: Decision, running: Accepted | None, bindings: Mapping[str, Obj]
) -> dict[str, Verdict]:
    warnings = "\n".join(map(str, decision.warnings))
    verdicts: dict[str, Verdict] = {"Accepted": (True, "Accepted", warnings)}
    if decision.problems:
        message = "\n".join(map(str, decision.problems))
        reason = REFERENCE_MISSING if decision.problems == decision.awaited else "InvalidSpec"
        verdicts["Accepted"] = (False, reason, message)
        if decision.unknown_scheduler:
            verdicts["Translated"] = (False, "UnknownBackend", message)
    if running and (name := running.topology_name):
        if name not in bindings:
            message = f"ClusterTopologyBinding {name} is gone; its last levels stay in force"
            verdicts[TOPOLOGY] = (None, "ClusterTopologyNotFound", message)
        elif problems := check_topology(running.spec, binding_levels(bindings[name]), name):
            verdicts[TOPOLOGY] = (True, "ClusterTopologyLevelsUnavailable", str(problems[0]))
        else:
            verdicts[TOPOLOGY] = (False, "AllClusterTopologyLevelsAvailable", "")
    elif decision.binding_missing:
        verdicts[TOPOLOGY] = (None, "ClusterTopologyNotFound", "")
    return verdicts
