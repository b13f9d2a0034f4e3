"""Checks a ControllerRevision before it is believed. Others than the operator can write one."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from grove_backends.api.base import INT32_MAX
from grove_backends.api.requests import pod_limits, pod_requests
from grove_backends.api.rules import paths, sizes, structure, syntax
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.meta import owns
from grove_backends.objects.writes import Plan, witness
from grove_backends.plan.cliqueset.acceptance import claim_reference
from grove_backends.plan.cliqueset.accepted import Accepted, read_revision
from grove_backends.plan.gang.hashes import is_recorded
from grove_backends.plan.gang.observed import Observed


def usable_revisions(
    plan: Plan, owner: Obj, observed: Observed, checked: dict[str, bool]
) -> tuple[Observed, dict[str, bool]]:
    """Leaves out the others, and deletes those that the set owns, as they may hold a needed name.

    A revision's data cannot change, so `checked` keeps the verdict on each by UID.
    """
    usable, verdicts = {}, {}
    for name, revision in observed.of(kinds.REVISION).items():
        uid = revision["metadata"]["uid"]
        verdicts[uid] = checked[uid] if uid in checked else _holds_spec(revision, owner)
        if verdicts[uid] and _is_numbered(revision):
            usable[name] = revision
        elif owns(owner, revision):
            plan.delete(kinds.REVISION, revision, [witness(kinds.SET, owner)])
    return replace(observed, objects={**observed.objects, kinds.REVISION: usable}), verdicts


def last_accepted(owner: Obj, revisions: Iterable[Obj]) -> Accepted | None:
    own = [revision for revision in revisions if owns(owner, revision) and _is_numbered(revision)]
    own.sort(key=lambda revision: revision["revision"], reverse=True)
    return next((read_revision(r, owner) for r in own if _holds_spec(r, owner)), None)


def _is_numbered(revision: Obj) -> bool:
    return bool(0 < revision["revision"] <= INT32_MAX)


def _holds_spec(revision: Obj, owner: Obj) -> bool:
    """Only what planning rests on, as a rule that is newer than the revision must not void it."""
    try:
        accepted = Accepted(revision["data"], 0)
        if any(chain(sizes.check_counts(accepted.spec), structure.check(accepted.spec))):
            return False
        for _, level in paths.levels(accepted.spec):
            accepted.pack(level.topology_constraint)
            for sharing in level.resource_sharing:
                dict(accepted.claims[claim_reference(sharing)]["spec"])
        for template in accepted.templates.values():
            pod_requests(template.pod_spec)
            pod_limits(template.pod_spec)
        list(accepted.progress_deadlines)
        texts = (accepted.backend, accepted.backend_source, accepted.topology_name or "")
        return (
            accepted.name == owner["metadata"]["name"]
            and all(isinstance(text, str) for text in (*texts, *accepted.levels.values()))
            and all(is_recorded(found, None) for found in accepted.adopted.values())
            and all(isinstance(pairs, dict) for pairs in (accepted.labels, accepted.annotations))
            and not any(syntax.metadata(accepted.data["metadata"]))
            and not any(sizes.check(accepted.name, "", accepted.spec))
        )
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError):
        return False
