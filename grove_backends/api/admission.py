"""Whether a manifest may run. `validate`, the reconciler and the webhook all ask here."""

from collections.abc import Sequence
from dataclasses import dataclass

from grove_backends.api.binding import BindingSpec
from grove_backends.api.parsing import parse
from grove_backends.api.podcliqueset import SetSpec, TopologyConstraint
from grove_backends.api.problems import Problem
from grove_backends.api.types import Obj


@dataclass(frozen=True)
class Review:
    problems: list[Problem]
    warnings: list[Problem]
    spec: SetSpec | None


def review(manifest: Obj, previous: Obj | None = None) -> Review:
    spec, problems = parse(SetSpec, manifest.get("spec"), "spec")
    if spec is None:
        return Review(problems, [], None)
    before = SetSpec.model_validate(previous["spec"]).template.cliques if previous else []
    minimums = {clique.name: clique.spec.min_available for clique in before}
    cliques = []
    for clique in spec.template.cliques:
        minimum = clique.spec.min_available or minimums.get(clique.name) or clique.spec.replicas
        resolved = {
            "role_name": clique.spec.role_name or clique.name,
            "min_available": minimum or None,
        }
        cliques.append(clique.model_copy(update={"spec": clique.spec.model_copy(update=resolved)}))
    template = spec.template.model_copy(update={"cliques": cliques})
    return Review([], [], spec.model_copy(update={"template": template}))


def _constraints(spec: SetSpec) -> list[TopologyConstraint]:
    template = spec.template
    found = [
        template.topology_constraint,
        *(group.topology_constraint for group in template.pod_clique_scaling_groups),
        *(clique.topology_constraint for clique in template.cliques),
    ]
    return [constraint for constraint in found if constraint]


def uses_topology(spec: SetSpec) -> bool:
    return bool(_constraints(spec))


def topology_name(spec: SetSpec) -> str | None:
    return next((c.topology_name for c in _constraints(spec) if c.topology_name), None)


def check_topology(spec: SetSpec, levels: Sequence[tuple[str, str]], binding: str) -> list[Problem]:
    return [
        Problem("spec.template", f"{binding} has no domain {domain}", "add it")
        for constraint in _constraints(spec)
        for domain in (constraint.required, constraint.preferred)
        if domain and domain not in dict(levels)
    ]


def review_binding(manifest: Obj) -> list[Problem]:
    return parse(BindingSpec, manifest.get("spec"), "spec")[1]
