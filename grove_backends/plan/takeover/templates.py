"""Whether Grove wrote a PodClique from the template that its set has now."""

from grove_backends.api.podcliqueset import CliqueTemplate
from grove_backends.api.types import Obj
from grove_backends.objects.meta import annotations_of, labels_of
from grove_backends.plan.cliqueset.claims import MNNVL_CLAIM
from grove_backends.plan.cliqueset.spelling import respelt
from grove_backends.plan.cliqueset.templates import pod_template

# Grove writes its own values over the template's.
_GROVES_KEYS = ("grove.io/", "app.kubernetes.io/")


def has_template(clique: Obj, template: CliqueTemplate) -> bool:
    """The set may have been edited since Grove stopped, which no hash of Grove's would show."""
    wanted = pod_template(template, None)
    pod_spec = clique["spec"].get("podSpec") or {}
    found = template.model_copy(
        update={"spec": template.spec.model_copy(update={"pod_spec": pod_spec})}
    )
    pairs = ((wanted.labels, labels_of(clique)), (wanted.annotations, annotations_of(clique)))
    return _authored(wanted.pod_spec) == _authored(pod_template(found, None).pod_spec) and all(
        stored.get(key) == value or key.startswith(_GROVES_KEYS)
        for asked, stored in pairs
        for key, value in asked.items()
    )


def _authored(pod_spec: Obj) -> object:
    """Without what Grove adds, and without the scheduler, which the pods themselves tell."""
    spec: Obj = {**pod_spec, "schedulerName": None}
    spec["resourceClaims"] = _without_mnnvl(spec.get("resourceClaims", []))
    for field in ("containers", "initContainers"):
        spec[field] = [_authored_container(container) for container in spec.get(field, ())]
    return respelt(spec)


def _authored_container(container: Obj) -> Obj:
    resources = container.get("resources", {})
    return {
        **container,
        "env": [v for v in container.get("env", ()) if not v["name"].startswith("GROVE_")],
        "resources": {**resources, "claims": _without_mnnvl(resources.get("claims", []))},
    }


def _without_mnnvl(claims: list[Obj]) -> list[Obj]:
    return [claim for claim in claims if claim["name"] != MNNVL_CLAIM]
