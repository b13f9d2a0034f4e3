"""The two-pod gangs of the dry run and the canary, as a backend renders them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from grove_backends.api.quantity import format_quantity, parse_quantity
from grove_backends.api.types import Obj
from grove_backends.backends.core.registry import Registry
from grove_backends.backends.core.translation import Blocker, Translation, translate
from grove_backends.backends.gang import gang_view
from grove_backends.backends.priorities import PRIORITY_CLASS
from grove_backends.doctor.documents import dig, entries
from grove_backends.doctor.survey import Survey
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind

# Its value is the run's name. No node has it.
LABEL = "grove.io/doctor"
IMAGE = "registry.k8s.io/pause:3.10"

# Volcano counts a pod that requests nothing as placed.
_LEAST = {"cpu": "10m", "memory": "16Mi"}


@dataclass(frozen=True, slots=True)
class Recipe:
    run: str
    image: str = IMAGE
    queue: str | None = None
    priority_class: Obj | None = None


@dataclass(frozen=True, slots=True)
class Probe:
    translation: Translation
    blocker: Blocker | None
    objects: tuple[tuple[Kind, Obj], ...]
    pods: tuple[Obj, ...]

    def manifests(self) -> Iterator[tuple[Kind, Obj]]:
        """In the order of creation."""
        yield from self.objects
        yield from ((kinds.POD, pod) for pod in self.pods)


def priority_class(run: str) -> Obj:
    """Below any real work, and below the level at which cluster-autoscaler adds nodes."""
    return {
        "apiVersion": PRIORITY_CLASS.api_version(),
        "kind": PRIORITY_CLASS.kind,
        "metadata": {"name": run, "labels": {LABEL: run}},
        "value": -1_000_000_000,
        "preemptionPolicy": "Never",
    }


def probe(
    registry: Registry, backend: str, survey: Survey, recipe: Recipe, *, fits: bool = True
) -> Probe:
    """Unless it `fits`, its second pod selects no node. No preemption could make room for that."""
    name = f"{recipe.run}-{backend[:20]}-{registry.names.index(backend)}{'w' if fits else 'p'}"
    size = _size(survey)
    # A scheduler may give up at the first pod that fails, so the one that fits sorts first.
    selectors = {f"{name}-0": {}, f"{name}-1": {} if fits else {LABEL: recipe.run}}
    spec: Obj = {
        "podgroups": [
            {"name": role, "shape": role, "minReplicas": 1, "podReferences": [{"name": role}]}
            for role in selectors
        ],
        "podShapes": [
            {"name": role, "requests": size, "limits": size, "nodeSelector": selector}
            for role, selector in selectors.items()
        ],
        "schedulingPolicy": {"queue": recipe.queue},
    }
    cluster = survey.cluster
    if recipe.priority_class:
        spec["priorityClassName"] = class_name = recipe.priority_class["metadata"]["name"]
        classes = {PRIORITY_CLASS: {("", class_name): recipe.priority_class}}
        cluster = replace(cluster, objects={**cluster.objects, **classes})
    podgang = {"metadata": {"name": name, "namespace": survey.namespace}, "spec": spec}
    translation = translate(registry, backend, gang_view(podgang), cluster)

    blocker = translation.blocker
    reads = getattr(registry.get(backend), "reads", ())
    if blocker and blocker.reason == "QueueMissing" and not survey.unread.keys().isdisjoint(reads):
        blocker = None  # The queue may only be out of the user's sight.
    if not translation.usable:
        return Probe(translation, translation.blocker, (), ())
    objects = tuple((kind, _labelled(obj, recipe.run)) for kind, obj in translation.objects)
    pods = tuple(
        translation.marks[role].apply(_pod(role, survey.namespace, recipe, size, selector))
        for role, selector in selectors.items()
    )
    return Probe(translation, blocker, objects, pods)


def _size(survey: Survey) -> dict[str, str]:
    """The least that the namespace's LimitRanges allow."""
    limits = [
        limit
        for limit_range in survey.here(kinds.LIMIT_RANGE)
        for limit in entries(limit_range, "spec", "limits")
    ]
    size = {}
    for resource, least in _LEAST.items():
        floors = filter(None, (least, *(dig(limit, "min", resource) for limit in limits)))
        size[resource] = format_quantity(max(map(parse_quantity, floors)), resource)
    return size


def _labelled(obj: Obj, run: str) -> Obj:
    labels = {**(obj["metadata"].get("labels") or {}), LABEL: run}
    return {**obj, "metadata": {**obj["metadata"], "labels": labels}}


def _pod(name: str, namespace: str, recipe: Recipe, size: Obj, selector: Obj) -> Obj:
    """It passes Pod Security `restricted`. Only its binding matters, so nothing is pulled."""
    container = {
        "name": "canary",
        "image": recipe.image,
        "imagePullPolicy": "Never",
        "resources": {"requests": size, "limits": size},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": {LABEL: recipe.run}},
        "spec": {
            "containers": [container],
            "nodeSelector": selector,
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 0,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        },
    }
