"""A labelled PodGang that someone else wrote. It is rendered like a set's; its pods are theirs.

We never write its spec, so the seal of its one cohort is a label on the scheduler's objects.
"""

from collections.abc import Sequence

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.backends.core.translation import Translation
from grove_backends.objects import kinds
from grove_backends.objects.conditions import condition, with_foreign
from grove_backends.objects.meta import annotations_of, labels_of, number, status_of
from grove_backends.objects.writes import Plan
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.preparation import plan_calls
from grove_backends.plan.gang.rendering import render, running_epoch
from grove_backends.plan.gang.scheduler_objects import SchedulerObjects
from grove_backends.plan.gang.status import enforced, object_references, translated
from grove_backends.plan.gang.waiting import as_status, foremost
from grove_backends.plan.world import World

_SEAL = "grove.io/seal"
_REPLACED = ("schedulerObjects", "waiting")
# Its pods are not watched, so their end has to be looked for.
_RECHECK_SECONDS = 5.0


def plan_handwritten(podgang: Obj, observed: Observed, world: World, now: float) -> Plan:
    plan, epoch = Plan(now), running_epoch(podgang)
    if not epoch.backend:
        return plan
    world.translations.trim()
    (translation,) = render(podgang, world, epoch).values()
    seal, refusals = {_SEAL: translation.seal} if translation.seal else {}, observed.refusals
    objects = SchedulerObjects(plan, world.registry, podgang, observed.objects, seal, refusals)
    refusal = foremost(refusals.values())
    verdict, waiting = translated(translation, refusal), refusal
    sealed = [
        (kind, obj)
        for kind, obj in objects.owned()
        if (tags := labels_of(obj)).get(labels.BACKEND) == epoch.backend
        and number(tags.get(labels.EPOCH)) == epoch.number
        and tags.get(_SEAL, "") != translation.seal
    ]

    def in_use(*_: object) -> bool:
        plan.reached(now + _RECHECK_SECONDS)
        pods = _named_pods(plan, podgang, observed)
        return pods is None or any(sealed or not _is_marked(pod, translation) for pod in pods)

    status = status_of(podgang)
    if translation.blocker is None and not sealed:
        in_place = objects.ensure(epoch, 0, translation)
        calls = plan_calls(plan, podgang, epoch, {0: translation}, [0] * in_place, in_use, world)
        waiting = waiting or (calls[0].why if calls else None)
        # Its author makes the pods once it has their marks.
        if in_place and not calls:
            marks = [{"podGroup": r, **m.published()} for r, m in translation.marks.items()]
            status = {**status, "backend": epoch.backend, "podMarks": marks}
        elif calls and status.get("observedGeneration") != podgang["metadata"]["generation"]:
            status = {key: value for key, value in status.items() if key != "podMarks"}
        objects.prune(in_use)
        if not (in_place or refusal):
            return plan  # Status would give the marks of an earlier spec as this one's.
    elif translation.blocker is None and in_use():
        remedy = "raise spec.epoch.number and make new pods, or delete the present ones"
        verdict = (False, "ImmutableChange", f"{epoch.backend} cannot change a group so; {remedy}")
    elif translation.blocker is None:
        for kind, obj in sealed:
            plan.delete(kind, obj)
        if not refusal:
            return plan
    conditions = [
        condition(podgang, now, "Translated", *verdict),
        condition(podgang, now, "FullyEnforced", *enforced(translation)),
    ]
    status = {
        **{key: value for key, value in status.items() if key not in _REPLACED},
        "observedGeneration": podgang["metadata"]["generation"],
        "conditions": with_foreign(podgang, conditions),
        **object_references([obj for _, obj in objects.owned()]),
        **as_status(waiting),
    }
    plan.status(kinds.GANG, podgang, status)
    return plan


def _named_pods(plan: Plan, podgang: Obj, observed: Observed) -> Sequence[Obj] | None:
    """Those that exist. None while they have yet to be read."""
    groups = podgang["spec"]["podgroups"]
    names = {ref["name"] for group in groups for ref in group.get("podReferences", ())}
    places = {(kinds.POD, name) for name in names if name}
    if unread := places - observed.fetched.keys():
        plan.reads |= unread
        return None
    return [pod for place in places if (pod := observed.fetched[place])]


def _is_marked(pod: Obj, translation: Translation) -> bool:
    """Whether the pod names the present objects, and so none of the earlier ones."""
    return any(
        marks.labels.items() <= labels_of(pod).items()
        and marks.annotations.items() <= annotations_of(pod).items()
        and all(pod["spec"].get(k) == v for k, v in marks.spec.items() if k != "affinity")
        for marks in translation.marks.values()
    )
