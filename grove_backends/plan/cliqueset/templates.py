"""What a clique's pods are made from, and the hashes that say when that has changed."""

from collections.abc import Mapping

from grove_backends.api import labels, names
from grove_backends.api.podcliqueset import CliqueTemplate
from grove_backends.api.requests import pod_limits, pod_requests
from grove_backends.api.types import Obj
from grove_backends.objects.diff import without_nulls
from grove_backends.plan.cliqueset.spelling import respelt
from grove_backends.plan.gang.rendering import inherited_metadata
from grove_backends.plan.gang.workload import PodTemplate
from grove_backends.plan.world import World

_POD_DEFAULTS = {"restartPolicy": "Always", "terminationGracePeriodSeconds": 30}
_PLACEMENT_FIELDS = ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints")
_CHARGED_FIELDS = ("runtimeClassName", "overhead", "resources")
_CONTAINER_FIELDS = ("name", "image", "resources", "restartPolicy")


def pod_template(template: CliqueTemplate, priority_class: str | None) -> PodTemplate:
    pod_spec = {**_POD_DEFAULTS, **without_nulls(template.spec.pod_spec)}
    if priority_class:
        pod_spec["priorityClassName"] = priority_class
    annotations = {k: v for k, v in template.annotations.items() if k != labels.TOPOLOGY_NAME}
    # A change of scheduler is a switch, not a rollout.
    hashed = {key: value for key, value in pod_spec.items() if key != "schedulerName"}
    digest = names.digest([template.labels, annotations, hashed])
    return PodTemplate(template.labels, annotations, pod_spec, digest)


def as_adopted(template: PodTemplate, hashes: Mapping[str, str]) -> PodTemplate:
    """A template that Grove stored keeps its hash when it is applied again as its author spells it.

    `hashes` are by `meaning_of`.
    """
    known = hashes.get(meaning_of(template)) if hashes else None
    return template._replace(hash=known) if known else template


def meaning_of(template: PodTemplate) -> str:
    spec = {key: value for key, value in template.pod_spec.items() if key != "schedulerName"}
    return names.digest([template.labels, template.annotations, respelt(spec)], 20)


def template_from_clique(clique: Obj, template_hash: str) -> PodTemplate:
    """For a template whose revision is gone, as stored format 1 keeps only the newest."""
    inherited = inherited_metadata(clique)
    pod_spec = clique["spec"]["podSpec"]
    return PodTemplate(inherited["labels"], inherited["annotations"], pod_spec, template_hash)


def generation_hash(templates: Mapping[str, PodTemplate]) -> str:
    return names.digest({name: template.hash for name, template in templates.items()})


def pod_shape(
    name: str, template: PodTemplate, world: World, waiter: Obj | None, *, containers: bool
) -> Obj:
    """All that a scheduler may need to know of these pods before they exist."""
    spec = template.pod_spec
    if waiter:
        spec = {**spec, "initContainers": [*spec.get("initContainers", ()), waiter]}
    shape = {
        "name": name,
        "requests": pod_requests(spec),
        "limits": pod_limits(spec),
        **{field: spec.get(field) for field in _PLACEMENT_FIELDS},
        "hints": world.registry.hints(template.labels, template.annotations, world.hint_keys),
        "resourceClaims": spec.get("resourceClaims"),
        "podSpec": _containers(spec) if containers else None,
    }
    return {key: value for key, value in shape.items() if value}


def _containers(spec: Obj) -> Obj:
    """A pod spec that is valid, and is charged the same."""
    found = {field: spec[field] for field in _CHARGED_FIELDS if field in spec}
    for field in ("initContainers", "containers"):
        if field in spec:
            found[field] = [{k: c[k] for k in _CONTAINER_FIELDS if k in c} for c in spec[field]]
    return found
