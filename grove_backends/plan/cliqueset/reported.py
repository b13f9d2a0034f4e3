"""Whether a set's children show its spec, which its `observedGeneration` waits for."""

from collections.abc import Container, Iterable

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from grove_backends.objects.meta import is_deleted, labels_of, number, owns, status_of
from grove_backends.objects.writes import Plan, Write
from grove_backends.plan.cliqueset.layout import Layout
from grove_backends.plan.gang.observed import Observed

_CHILDREN = (kinds.CLIQUE, kinds.GROUP, kinds.GANG)
# The fields by which a child's status says which spec it is about.
_ABOUT_SPEC = frozenset(
    (
        *("observedGeneration", "updateProgress"),
        *("currentPodTemplateHash", "currentPodCliqueSetGenerationHash"),
    )
)


def is_observed(owner: Obj) -> bool:
    return bool(status_of(owner).get("observedGeneration") == owner["metadata"]["generation"])


def is_refused(owner: Obj) -> bool:
    return find(owner, "Accepted").get("status") == "False"


def bring_children_up_to_date(plan: Plan, owner: Obj, observed: Observed) -> bool:
    """Makes urgent the status writes that the set waits for. Returns whether it waits for none.

    It does not wait for a write that is refused: its own status reports that.
    """
    writes = [w for w in plan.writes if w.kind in _CHILDREN and w.target not in observed.refusals]
    changing = {write.target for write in writes if write.verb != "status"}
    if changing:
        # Status is of the spec that a child is about to get, so it must not be written before.
        plan.writes = [w for w in plan.writes if w.verb != "status" or w.target not in changing]
    # A refused spec can be accepted later, with no new generation.
    if is_observed(owner) and not is_refused(owner):
        return True
    outdated = [w for w in writes if w.verb == "status" and _replaces_old_status(w, observed)]
    for write in outdated:
        write.urgent = True
    return not (changing or outdated)


def _replaces_old_status(write: Write, observed: Observed) -> bool:
    """A child that has no status yet misleads nobody, so its first can wait for its pods."""
    stored = observed.of(write.kind).get(write.name)
    return bool(status_of(stored)) and not _ABOUT_SPEC.isdisjoint(write.body["status"])


def has_surplus_children(layout: Layout, observed: Observed) -> bool:
    """Those that were scaled in, or removed, get no status while they wait to be deleted."""
    if observed.refusals:
        return False
    groups = [group.stored for group in layout.groups if group.stored]
    wanted = {
        kinds.CLIQUE: {clique.name for clique in layout.cliques()},
        kinds.GROUP: {group.name for group in layout.groups},
    }
    return any(
        name not in names
        and not is_deleted(child)
        and (layout.is_child(child) or any(owns(group, child) for group in groups))
        for kind, names in wanted.items()
        for name, child in observed.of(kind).items()
    )


def has_surplus_replicas(
    owner: Obj, replicas: int, extras: Container[int], children: Iterable[Obj]
) -> bool:
    return any(
        (index := number(labels_of(child).get(labels.REPLICA_INDEX)) or 0) >= replicas
        and index not in extras
        and owns(owner, child)
        and not is_deleted(child)
        for child in children
    )
