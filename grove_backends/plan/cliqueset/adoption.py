"""Adopts a replica's children that have lost their owner, to a backup or to `--cascade=orphan`.

Owners come before what they own. Nothing else is planned meanwhile, as a replica that is half
adopted looks like one that has lost its pods.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.objects.meta import (
    annotations_of,
    is_orphan,
    labels_of,
    owner_reference,
)
from grove_backends.objects.writes import Plan, witness
from grove_backends.plan.cliqueset.children import clique_manifest, group_manifest
from grove_backends.plan.cliqueset.layout import CliqueLayout, GroupLayout, Layout
from grove_backends.plan.gang.census import unsettled
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.pod import Pod
from grove_backends.plan.gang.pod_names import index_of_pod, stored_extras, stored_names
from grove_backends.plan.gang.records import read_record

_PODS_PER_PLAN = 500
# What the set owns itself, whatever its spec says today.
_OF_THE_SET = (kinds.GANG, kinds.SERVICE, kinds.HPA, kinds.COMPUTE_DOMAIN, kinds.CLAIM)
# Grove's operator uses the same labels. Its objects lack these annotations.
_SIGNATURES = {
    kinds.CLIQUE: labels.TEMPLATE_REPLICAS,
    kinds.GROUP: labels.TEMPLATE_REPLICAS,
    kinds.GANG: labels.INHERITED_BACKEND,
}


class Orphans:
    """Those of one replica. It is false if there are none."""

    def __init__(self, observed: Observed) -> None:
        self._observed = observed
        self._objects = {
            kind: found
            for kind in (kinds.GROUP, kinds.CLIQUE, *_OF_THE_SET)
            if (found := [obj for obj in observed.of(kind).values() if _is_ours(kind, obj)])
        }
        self._pods: dict[str, list[Pod]] = defaultdict(list)
        for pod in unsettled(observed.pods):
            if not pod.owner_uid and _is_our_pod(pod):
                self._pods[pod.labels.clique].append(pod)

    def __bool__(self) -> bool:
        return bool(self._objects or self._pods)

    def adopt(self, plan: Plan, layout: Layout) -> bool:
        """Returns whether adoption goes on. What the cluster refuses does not hold up the rest."""
        for group in layout.groups:
            self._adopt_group(plan, layout, group)
        for clique in layout.cliques():
            self._adopt_clique(plan, layout, clique)
        for kind in _OF_THE_SET:
            for obj in self._objects.get(kind, ()):
                if owner := _owner_by_labels(layout, kind, obj):
                    plan.adopt(kind, obj, owner_reference(owner[1]), witness(*owner))
        return any(write.target not in self._observed.refusals for write in plan.writes)

    def _adopt_group(self, plan: Plan, layout: Layout, group: GroupLayout) -> None:
        if orphan := self._find(kinds.GROUP, group.name):
            plan.adopt(kinds.GROUP, orphan, owner_reference(layout.owner), layout.witness())
        elif needed := max(self._units_of(group), default=-1) + 1:
            if group.stored is None:
                sized = group._replace(replicas=max(needed, group.replicas))
                plan.create(kinds.GROUP, group_manifest(layout, sized), [layout.witness()])
            elif needed > group.replicas + group.extra:
                plan.patch(kinds.GROUP, group.stored, {"spec": {"replicas": needed}})

    def _units_of(self, group: GroupLayout) -> Iterator[int]:
        """The indices of the group's replicas that orphans belong to."""
        members = "|".join(map(re.escape, group.template.clique_names))
        pattern = re.compile(rf"{re.escape(group.name)}-(\d{{1,5}})-(?:{members})")
        cliques = (obj["metadata"]["name"] for obj in self._objects.get(kinds.CLIQUE, ()))
        matches = map(pattern.fullmatch, (*cliques, *self._pods))
        return (int(match[1]) for match in matches if match)

    def _adopt_clique(self, plan: Plan, layout: Layout, clique: CliqueLayout) -> None:
        if (owner := clique.group.stored if clique.group else layout.owner) is None:
            return
        by_owner = witness(kinds.GROUP, owner) if clique.group else layout.witness()
        if orphan := self._find(kinds.CLIQUE, clique.name):
            plan.adopt(kinds.CLIQUE, orphan, owner_reference(owner), by_owner)
        elif pods := self._pods.get(clique.name):
            needed = 0 if clique.has_framework else self._size_for(clique, pods)
            if clique.stored is None:
                sized = clique._replace(replicas=max(needed, clique.size))
                template = layout.accepted.pod_template(clique.template.name)
                manifest = clique_manifest(layout, sized, owner, template, [])
                plan.create(kinds.CLIQUE, manifest, [by_owner])
            elif needed > clique.replicas:
                plan.patch(kinds.CLIQUE, clique.stored, {"spec": {"replicas": needed}})
            else:
                self._adopt_pods(plan, clique, clique.stored, pods)

    def _size_for(self, clique: CliqueLayout, pods: Sequence[Pod]) -> int:
        """A backup may hold a clique that was scaled up, and bring its pods before it."""
        own = (pod for pod in self._observed.pods.values() if pod.owner_name == clique.name)
        present = [pod for pod in (*own, *pods) if pod.deleted_at is None]
        indices = {i for pod in present if (i := index_of_pod(clique.name, pod)) is not None}
        # Grove's pods can have gaps between their indices.
        has_gaps = not clique.group or any(pod.adopted_index is not None for pod in present)
        gang = self._observed.of(kinds.GANG).get(clique.gang)
        for role in gang["spec"].get("podgroups", ()) if gang else ():
            if role["name"] == clique.name:
                listed = role.get("podReferences", ())
                indices.update(stored_names(clique.name, listed))
                indices.difference_update(stored_extras(clique.name, listed))
                has_gaps |= any("index" in reference for reference in listed)
        return len(indices) if has_gaps else max(indices) + 1

    def _adopt_pods(self, plan: Plan, clique: CliqueLayout, owner: Obj, pods: list[Pod]) -> None:
        gang = self._observed.of(kinds.GANG).get(clique.gang)
        epoch = read_record(gang["spec"]).epoch if gang else None
        cohorts = {(epoch.number, cohort.id) for cohort in epoch.cohorts} if epoch else set()
        by_owner = (witness(kinds.CLIQUE, owner),)
        for pod in pods[:_PODS_PER_PLAN]:
            if gang and not pod.node and (pod.labels.epoch, pod.labels.cohort) not in cohorts:
                # It names a scheduler group that does not exist, so it would never be placed.
                plan.delete_pod(pod, (*by_owner, witness(kinds.GANG, gang)), if_unchanged=True)
            else:
                owners = [*pod.other_owners, owner_reference(owner)]
                patch = {"ownerReferences": owners, "resourceVersion": pod.version}
                plan.patch_pod(pod, patch, by_owner)

    def _find(self, kind: Kind, name: str) -> Obj | None:
        found = self._observed.of(kind).get(name)
        return found if found and _is_ours(kind, found) else None


def _is_ours(kind: Kind, obj: Obj) -> bool:
    return is_orphan(obj) and (kind not in _SIGNATURES or _SIGNATURES[kind] in annotations_of(obj))


def _is_our_pod(pod: Pod) -> bool:
    """Not another controller's, not still Grove's, and not a copy under another name."""
    if pod.deleted_at is not None or pod.labels.epoch is None:
        return False
    adopted = pod.adopted_index is not None and pod.adopted_index == pod.index_label
    name = rf"{re.escape(pod.labels.clique)}-{pod.index_label}(-[0-9a-f]{{5}})?"
    controlled = any(owner.get("controller") for owner in pod.other_owners)
    return not controlled and (adopted or re.fullmatch(name, pod.name) is not None)


def _owner_by_labels(layout: Layout, kind: Kind, obj: Obj) -> tuple[Kind, Obj] | None:
    tags = labels_of(obj)
    if kind is kinds.CLAIM and (name := tags.get(labels.CLIQUE)):
        clique = next((clique.stored for clique in layout.cliques() if clique.name == name), None)
        return (kinds.CLIQUE, clique) if clique else None
    if kind is kinds.CLAIM and (name := tags.get(labels.GROUP)):
        group = next((group.stored for group in layout.groups if group.name == name), None)
        return (kinds.GROUP, group) if group else None
    return (kinds.SET, layout.owner) if layout.has_child_name(obj) else None
