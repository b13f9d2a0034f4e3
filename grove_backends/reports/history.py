"""A set's earlier templates, and what changed from each to the next."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from grove_backends.api.types import Obj
from grove_backends.kube.client import Client
from grove_backends.objects import kinds
from grove_backends.objects.writes import Plan
from grove_backends.plan.cliqueset.accepted import Accepted, read_revision
from grove_backends.plan.cliqueset.history import (
    BUDGET,
    CLIQUE_SCALE,
    GROUP_SCALE,
    PACE,
    template_digest,
)
from grove_backends.plan.cliqueset.revisions import own_revisions
from grove_backends.plan.cliqueset.stored import usable_revisions
from grove_backends.plan.gang.observed import Observed
from grove_backends.reports.snapshot import children, name_of

CHANGE_CAUSE = "kubernetes.io/change-cause"
RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
_GROUPS = "podCliqueScalingGroups"


class Revision(NamedTuple):
    number: int
    created_at: str
    digest: str
    accepted: Accepted

    @property
    def template(self) -> Obj:
        template: Obj = self.accepted.data["spec"]["template"]
        return template

    @property
    def cause(self) -> str | None:
        return self.accepted.annotations.get(CHANGE_CAUSE)


async def read_revisions(client: Client, owner: Obj) -> list[Revision]:
    """Oldest first. The last is the one that runs."""
    stored = {name_of(found): found for found in await children(client, kinds.REVISION, owner)}
    usable, _ = usable_revisions(Plan(0), owner, Observed({kinds.REVISION: stored}), {})
    return [
        Revision(
            found["revision"],
            found["metadata"]["creationTimestamp"],
            template_digest(found["data"]["spec"]["template"]),
            read_revision(found, owner),
        )
        for found in own_revisions(owner, usable.of(kinds.REVISION).values())
    ]


def distinct(revisions: Sequence[Revision]) -> list[Revision]:
    """The newest revision of each template."""
    newest = {revision.digest: revision for revision in revisions}
    return sorted(newest.values(), key=lambda revision: revision.number)


def rows(revisions: Sequence[Revision]) -> list[Obj]:
    listed = distinct(revisions)
    return [
        {
            "revision": revision.number,
            "current": revision is listed[-1],
            "createdAt": revision.created_at,
            "changeCause": revision.cause,
            "changes": changes(before.template, revision.template) if before else [],
        }
        for before, revision in zip([None, *listed], listed, strict=False)
    ]


def changes(old: Obj, new: Obj) -> list[str]:
    """Between two stored templates. Sizes, pace and scheduler are not part of the history."""
    found = []
    for key, noun in (("cliques", "clique"), (_GROUPS, "group")):
        was, now = ({part["name"]: part for part in t.get(key, ())} for t in (old, new))
        found += [f"{noun} {name} added" for name in now if name not in was]
        found += [f"{noun} {name} removed" for name in was if name not in now]
        both = [name for name in now if name in was]
        if both != [name for name in was if name in now]:
            found.append(f"{noun}s reordered")
        for name in both:
            if key == _GROUPS:
                fields = _differing(was[name], now[name], PACE, *GROUP_SCALE)
            else:
                fields = list(_clique_changes(was[name], now[name]))
            found += [f"{name}: {', '.join(fields)}"] if fields else []
    return found + _differing(old, new, "cliques", _GROUPS, BUDGET)


def _clique_changes(old: Obj, new: Obj) -> Iterator[str]:
    was, now = old["spec"]["podSpec"], new["spec"]["podSpec"]
    before, after = ({c["name"]: c for c in pod["containers"]} for pod in (was, now))
    if list(before) != list(after):
        yield "containers"
    for name in (name for name in after if name in before):
        for key in _differing(before[name], after[name]):
            yield f"image {after[name].get(key)}" if key == "image" else key
    yield from _differing(was, now, "containers", "schedulerName")
    yield from _differing(old["spec"], new["spec"], "podSpec", *CLIQUE_SCALE)
    yield from _differing(old, new, "spec", "annotations", PACE)
    notes = _differing(old.get("annotations", {}), new.get("annotations", {}))
    if notes:
        restarted = notes == [RESTARTED_AT] and RESTARTED_AT in new.get("annotations", ())
        yield "restarted" if restarted else "annotations"


def _differing(old: Obj, new: Obj, *ignored: str) -> list[str]:
    return [key for key in {**old, **new} if key not in ignored and old.get(key) != new.get(key)]
