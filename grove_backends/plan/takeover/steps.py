"""The steps of a takeover. Each is planned only once those before it have nothing left to write.

The set is safe to leave after any write, for any time. No step deletes a pod that has a node.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from grove_backends.api import labels
from grove_backends.api.base import dump
from grove_backends.api.status import ScheduledOnce
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.diff import exact_patch, merged, object_patch
from grove_backends.objects.kinds import Kind
from grove_backends.objects.meta import annotations_of, child_labels, labels_of, status_of
from grove_backends.objects.writes import Plan, Write
from grove_backends.plan.cliqueset.accepted import revision_for
from grove_backends.plan.cliqueset.revisions import GROVE_FINALIZER
from grove_backends.plan.gang.model import incarnation
from grove_backends.plan.gang.records import read_record
from grove_backends.plan.gang.scheduler_objects import SchedulerObjects
from grove_backends.plan.policy.availability import BREACHED, group_run
from grove_backends.plan.policy.replica import roles_of
from grove_backends.plan.takeover.checks import MIGRATING, UPDATE_FIELDS
from grove_backends.plan.takeover.holdings import GANG_MAP, Holdings, name_of
from grove_backends.plan.takeover.survey import Survey, Target

_FINALIZERS = (
    *(GROVE_FINALIZER, "grove.io/podcliquescalinggroup.grove.io"),
    *("grove.io/podclique.grove.io", "grove.io/computedomain-finalizer"),
    # Despite its name, it is Grove that puts this one on PodGangs.
    "kai.scheduler/aggregate-podgroup",
)
# Grove's epoch is a time.
_GANG_LABELS = (labels.EPOCH, "grove.io/podgang-role")
_STALE_FIELDS = (
    *UPDATE_FIELDS,
    *("currentGenerationHash", "currentPodTemplateHash", "currentPodCliqueSetGenerationHash"),
    *("lastErrors", "scheduledOnce", "podTemplates"),
)
_STALE_CONDITIONS = (BREACHED, MIGRATING, "GangTerminationInProgress", "UpdateInProgress")

RELEASE = "remove Grove's finalizers"
HAND_OVER = "store the accepted spec, from which the operator runs the set"


class Step(NamedTuple):
    what: str
    writes: Sequence[Write]


def next_step(survey: Survey, now: float) -> Step:
    for what, write in _STEPS:
        write(plan := Plan(now), survey)
        if plan.writes:
            return Step(what, plan.writes)
    plan.create(kinds.REVISION, revision_for(survey.accepted, survey.holdings.owner, 1))
    return Step(HAND_OVER, plan.writes)


def remove_finalizers(plan: Plan, holdings: Holdings) -> None:
    for kind, obj in holdings.everything():
        present = obj["metadata"].get("finalizers", [])
        if (others := [name for name in present if name not in _FINALIZERS]) != present:
            plan.patch(kind, obj, {"metadata": {"finalizers": others or None}})


def _keep_scheduler_off(plan: Plan, survey: Survey) -> None:
    wanted = survey.scheduler.hands_off
    for kept in survey.kept():
        if not wanted.items() <= annotations_of(kept.stored).items():
            plan.patch_pod(kept.pod, {"annotations": dict(wanted)})


def _delete_revisions(plan: Plan, survey: Survey) -> None:
    for revision in survey.holdings.own(kinds.REVISION):
        plan.delete(kinds.REVISION, revision)


def _delete_unbound_pods(plan: Plan, survey: Survey) -> None:
    for pod in survey.unbound:
        plan.delete_pod(pod, if_unchanged=True)


def _hold_their_groups(plan: Plan, survey: Survey) -> None:
    for group in survey.their_groups().values():
        spec = group["spec"]
        held = merged(spec, survey.scheduler.hold_theirs(spec, survey.world.cluster))
        if survey.scheduler.kind and held != spec:
            plan.patch(survey.scheduler.kind, group, {"spec": exact_patch(held, spec)})


def _write_podgangs(plan: Plan, survey: Survey) -> None:
    for target in survey.targets:
        if (stored := survey.holdings.child(kinds.GANG, name_of(target.podgang))) is None:
            plan.create(kinds.GANG, target.podgang)
            continue
        patch = object_patch(target.podgang, stored, exact_spec=True)
        if theirs := {key: None for key in _GANG_LABELS if key in labels_of(stored)}:
            patch.setdefault("metadata", {}).setdefault("labels", {}).update(theirs)
        if patch:
            plan.patch(kinds.GANG, stored, patch)


def _create_our_groups(plan: Plan, survey: Survey) -> None:
    """They are held too. The operator gives them their true spec, once every pod is in."""
    scheduler, world, holdings = survey.scheduler, survey.world, survey.holdings
    theirs = survey.their_groups()
    for target in survey.targets if scheduler.kind else ():
        left = (theirs.get(scheduler.group_of(kept.stored)) for kept in target.pods)
        found = labels_of(next(filter(None, left), {"metadata": {}}))
        tags = child_labels(survey.accepted.name, target.replica, "scheduler-object")
        tags |= {key: found[key] for key in scheduler.kept_labels if key in found}
        held = tuple(
            (kind, merged(obj, {"spec": scheduler.hold_ours(obj["spec"], world.cluster)}))
            for kind, obj in target.translation.objects
        )
        podgang = holdings.all(kinds.GANG)[name_of(target.podgang)]
        objects = SchedulerObjects(plan, world.registry, podgang, holdings.objects, tags, {})
        epoch = read_record(podgang["spec"]).epoch
        objects.ensure(epoch, 0, replace(target.translation, objects=held))


def _move_pods(plan: Plan, survey: Survey) -> None:
    for target in survey.targets:
        for kept in target.pods:
            tags, notes = labels_of(kept.stored), annotations_of(kept.stored)
            marks = _marks(survey, target, kept.clique.name, notes)
            wanted = {"labels": {labels.BASE_PODGANG: None, **kept.tags, **marks["labels"]}}
            wanted["annotations"] = marks["annotations"]
            patch = {
                part: changed
                for part, found in (("labels", tags), ("annotations", notes))
                if (changed := {k: v for k, v in wanted[part].items() if found.get(k) != v})
            }
            if patch:
                plan.patch_pod(kept.pod, patch)


def _marks(survey: Survey, target: Target, role: str, notes: Obj) -> Obj:
    marks = target.translation.marks[role].published()
    if keys := survey.scheduler.group_keys:
        group = marks["annotations"][keys[0]]
        marks["annotations"].update((key, group) for key in keys if key in notes)
    return marks


def _delete_their_groups(plan: Plan, survey: Survey) -> None:
    if kind := survey.scheduler.kind:
        for group in survey.their_groups().values():
            plan.delete(kind, group)


def _label_children(plan: Plan, survey: Survey) -> None:
    """The operator finds a replica's objects by the index label, which Grove leaves off some."""
    indices: dict[str, str] = {}
    for layout, _ in survey.replicas:
        indices |= {group.name: str(layout.index) for group in layout.groups}
        for clique in layout.cliques():
            indices[clique.name] = str(layout.index)
            latest = survey.accepted.templates[clique.template.name].hash
            _label(plan, kinds.CLIQUE, clique.stored, labels.TEMPLATE_HASH, latest)
    for autoscaler in survey.holdings.own(kinds.HPA):
        _label(plan, kinds.HPA, autoscaler, labels.REPLICA_INDEX, indices.get(name_of(autoscaler)))
    for claim in survey.holdings.own(kinds.CLAIM):
        owners = (o["name"] for o in claim["metadata"]["ownerReferences"])
        index = next(filter(None, map(indices.get, owners)), None)
        _label(plan, kinds.CLAIM, claim, labels.REPLICA_INDEX, index)


def _label(plan: Plan, kind: Kind, obj: Obj | None, key: str, value: str | None) -> None:
    if obj and value and labels_of(obj).get(key) != value:
        plan.patch(kind, obj, {"metadata": {"labels": {key: value}}})


def _reset_statuses(plan: Plan, survey: Survey) -> None:
    """What has a pod on a node counts as scheduled once, and no breach as having begun."""
    _reset(plan, kinds.SET, survey.holdings.owner, {})
    earlier: dict[str, set[str]] = {}
    for kept in survey.kept():
        found = earlier.setdefault(kept.clique.name, set())
        found.update(() if kept.is_current else [kept.pod.labels.template_hash])
    for _, replica in survey.replicas:
        for clique in replica.cliques():
            role = clique.role
            hashes = [*sorted(earlier.get(role.name, ())), role.request.latest]
            run = ScheduledOnce(incarnation=incarnation(0, 0), min_available=role.minimum)
            status: Obj = {"podTemplates": [{"hash": found} for found in hashes]}
            _reset(plan, kinds.CLIQUE, clique.stored, status | _once(run, role.name in earlier))
        for group in replica.groups:
            units = [roles_of(unit) for unit in group.units]
            placed = any(role.name in earlier for unit in units for role in unit)
            run = group_run(units, group.minimum, replica.base)
            _reset(plan, kinds.GROUP, group.stored, _once(run, placed))


def _once(run: ScheduledOnce, placed: bool) -> Obj:
    return {"scheduledOnce": dump(run)} if placed and run.min_available else {}


def _reset(plan: Plan, kind: Kind, obj: Obj | None, ours: Obj) -> None:
    if obj is None:
        return
    status = {key: value for key, value in status_of(obj).items() if key not in _STALE_FIELDS}
    if conditions := status.get("conditions"):
        status["conditions"] = [c for c in conditions if c["type"] not in _STALE_CONDITIONS]
    plan.status(kind, obj, status | ours)


def _delete_emptied_gangs(plan: Plan, survey: Survey) -> None:
    wanted = {name_of(target.podgang) for target in survey.targets}
    for gang in survey.holdings.own(kinds.GANG):
        if name_of(gang) not in wanted:
            plan.delete(kinds.GANG, gang)
    for gang_map in survey.holdings.own(GANG_MAP):
        plan.delete(GANG_MAP, gang_map)


_STEPS: Sequence[tuple[str, Callable[[Plan, Survey], None]]] = (
    ("keep the scheduler from regrouping the pods", _keep_scheduler_off),
    ("delete the revisions from before Grove took the set back", _delete_revisions),
    ("delete the pods that have no node, for the operator to replace", _delete_unbound_pods),
    ("keep the scheduler from evicting Grove's groups as they empty", _hold_their_groups),
    ("write the PodGangs", _write_podgangs),
    ("create the scheduler groups", _create_our_groups),
    ("label the pods as members of their gangs", _move_pods),
    ("delete Grove's scheduler groups", _delete_their_groups),
    ("label the cliques, autoscalers and claims", _label_children),
    ("clear Grove's hashes and timers from each status", _reset_statuses),
    (RELEASE, lambda plan, survey: remove_finalizers(plan, survey.holdings)),
    ("delete the PodGangs that hold no pod, and the PodGangMaps", _delete_emptied_gangs),
)
