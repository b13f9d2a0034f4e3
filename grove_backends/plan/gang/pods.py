"""Builds a gang's pods, and puts back the labels that they have lost."""

from collections.abc import Mapping, Sequence

from grove_backends.api import labels, names
from grove_backends.api.podgang import Epoch
from grove_backends.api.types import Obj
from grove_backends.backends.core.translation import Translation
from grove_backends.backends.marks import Marks, require_node_label
from grove_backends.objects import kinds
from grove_backends.objects.meta import annotations_of
from grove_backends.objects.writes import Plan, Witness
from grove_backends.plan.gang.model import Classified, Gang, Role, State
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.pod import CLIQUE_LABELS
from grove_backends.plan.gang.witnesses import Witnesses
from grove_backends.plan.gang.workload import Workload

_WATCHED_BY = (labels.MANAGED_BY, labels.PART_OF, labels.REPLICA_INDEX)


def pin_text(pins: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(pins.items()))


def in_cohort(pod: Obj, epoch: Epoch, cohort: int, marks: Marks, pins: Mapping[str, str]) -> Obj:
    """`pod` with all that the pods of one cohort have in common."""
    tags = {**pod["metadata"]["labels"], **_place_labels(epoch, cohort)}
    pod = marks.apply({**pod, "metadata": {**pod["metadata"], "labels": tags}})
    if pins:
        notes = {**pod["metadata"].get("annotations", {}), labels.PINNED_TO: pin_text(pins)}
        pod["metadata"]["annotations"] = notes
        for key, value in pins.items():
            pod["spec"] = require_node_label(pod["spec"], key, value)
    return pod


def index_labels(index: int, offset: int | None) -> dict[str, str]:
    in_group = {} if offset is None else {labels.GROUP_POD_INDEX: str(offset + index)}
    return {labels.POD_INDEX: str(index), **in_group}


def at_index(pod: Obj, role: Role, index: int, workload: Workload) -> Obj:
    metadata = {
        **pod["metadata"],
        "name": role.pod_names[index],
        "labels": {**pod["metadata"]["labels"], **index_labels(index, role.request.offset)},
    }
    if own := workload.pod_annotations(role, common := annotations_of(pod), index):
        metadata["annotations"] = {**common, **own}
    spec = {**workload.pod_spec(role, pod["spec"], index), "hostname": names.pod(role.name, index)}
    return {**pod, "metadata": metadata, "spec": spec}


def repair_labels(
    plan: Plan,
    role: Role,
    found: Classified,
    epoch: Epoch,
    translations: Mapping[int, Translation],
    workload: Workload,
    witnesses: Sequence[Witness],
) -> None:
    """A pod that has lost one of our labels gets back its template's and its backend's too."""
    tags = {**role.request.labels, labels.POD_INDEX: str(found.pod_index)}
    if found.state not in (State.FINISHED, State.FAILED):
        template = workload.template(role)
        own = template.labels if template.hash == found.template_hash else {}
        tags = {**own, **tags, labels.TEMPLATE_HASH: found.template_hash}
        if found.cohort is not None:
            tags.update(_place_labels(epoch, found.cohort))
            translation = translations.get(found.cohort)
            if marks := translation and translation.marks.get(role.name):
                tags = marks.apply({"metadata": {"labels": tags}})["metadata"]["labels"]
    pod = found.pod
    patch = {"labels": tags, "resourceVersion": pod.version}
    plan.patch_pod(pod, patch, witnesses, cause=(pod.labels, pod.index_label))


def renumber(plan: Plan, role: Role, witnesses: Witnesses) -> None:
    """A change in an earlier role's size shifts these pods' indices in their scaling group.

    A container reads its index when it starts, so one that restarts then has the right one.
    """
    if (offset := role.request.offset) is None:
        return
    for found in role.unsettled():
        text, wanted = found.pod.group_index_label, str(offset + (found.pod_index or 0))
        if text not in (None, wanted) and not found.mislabelled:
            patch = {"labels": {labels.GROUP_POD_INDEX: wanted}}
            plan.patch_pod(found.pod, patch, witnesses.objects, cause=(text, wanted))


def reveal_hidden(plan: Plan, gang: Gang, observed: Observed) -> bool:
    """Returns whether it has labels to put back, by which the watch finds a pod.

    That comes before giving pods up: one that is hidden, and no longer named, is lost for good.
    """
    waits = False
    for role in gang.roles:
        wanted = {
            key: role.request.labels[key] for key in _WATCHED_BY if key in role.request.labels
        }
        for pod in (found.pod for found in role.pods() if found.pod.deleted_at is None):
            if (
                not wanted.items()
                <= dict(zip(CLIQUE_LABELS, pod.labels.of_clique, strict=True)).items()
            ):
                plan.patch_pod(pod, {"labels": wanted, "resourceVersion": pod.version})
                waits |= (kinds.POD.kind, pod.name) not in observed.refusals
    return waits


def _place_labels(epoch: Epoch, cohort: int) -> dict[str, str]:
    return {
        labels.BACKEND: epoch.backend,
        labels.EPOCH: str(epoch.number),
        labels.COHORT: str(cohort),
    }
