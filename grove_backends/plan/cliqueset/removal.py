"""Deletes the children that the spec no longer has room for."""

from grove_backends.api import labels
from grove_backends.objects import kinds
from grove_backends.objects.meta import labels_of, owns
from grove_backends.objects.writes import Plan, witness
from grove_backends.plan.cliqueset.layout import Layout
from grove_backends.plan.gang.observed import Observed


def remove_surplus_children(
    plan: Plan, layout: Layout, observed: Observed, *, base_is_lowered: bool
) -> None:
    """Cliques go first and take their pods; a gang and its objects go after the last pod."""
    by_set, groups = layout.spec_witnesses(), [g.stored for g in layout.groups if g.stored]
    wanted = {clique.name for clique in layout.cliques()}
    for name, clique in observed.of(kinds.CLIQUE).items():
        if name in wanted:
            continue
        group = next((group for group in groups if owns(group, clique)), None)
        if group and (base_is_lowered or labels.BASE_PODGANG in labels_of(clique)):
            plan.delete(kinds.CLIQUE, clique, [*by_set, witness(kinds.GROUP, group)])
        elif base_is_lowered and layout.is_child(clique):
            plan.delete(kinds.CLIQUE, clique, by_set)
    wanted = {group.name for group in layout.groups}
    for name, surplus in observed.of(kinds.GROUP).items():
        if name not in wanted and base_is_lowered and layout.is_child(surplus):
            plan.delete(kinds.GROUP, surplus, by_set)
    wanted = {gang.name for gang in layout.gangs}
    unwanted = [gang for name, gang in observed.of(kinds.GANG).items() if name not in wanted]
    if unwanted and len(groups) == len(layout.groups):
        in_use = {pod.labels.gang for pod in observed.pods.values() if pod.owner_uid}
        witnesses = (*by_set, *(witness(kinds.GROUP, group) for group in groups))
        for gang in unwanted:
            if gang["metadata"]["name"] not in in_use and layout.is_child(gang):
                plan.delete(kinds.GANG, gang, witnesses)
