"""Whether a set's spec is accepted: one rule book for the CLI, the webhook and the operator."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from grove_backends.api import labels
from grove_backends.api.admission import check_topology, review, topology_name, uses_topology
from grove_backends.api.base import dump
from grove_backends.api.podcliqueset import SetSpec, Sharing
from grove_backends.api.problems import Problem
from grove_backends.api.rules.topology import topology_warnings, unknown_domains
from grove_backends.api.types import Obj
from grove_backends.objects.diff import without_nulls
from grove_backends.objects.meta import annotations_of, labels_of
from grove_backends.plan.cliqueset.accepted import FORMAT, Accepted
from grove_backends.plan.cliqueset.growth import excesses
from grove_backends.plan.world import World

# These change without the workload changing.
_PASSING_ANNOTATIONS = {
    "kubectl.kubernetes.io/last-applied-configuration",
    labels.RECONCILE_TRIGGER,
}


@dataclass
class References:
    """The objects outside a set that it may name."""

    bindings: Mapping[str, Obj] = field(default_factory=dict)
    # By namespace and name. None: they cannot be looked up, so they are taken to exist.
    claim_templates: Mapping[tuple[str, str], Obj] | None = None
    # What its scaling groups ask for, by template name and summed over its replicas.
    group_replicas: Mapping[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class Decision:
    accepted: Accepted | None
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    # The problems that another object mends, which may be applied in the same batch as the set.
    awaited: list[Problem] = field(default_factory=list)
    # The ResourceClaimTemplates that the decision depends on.
    claim_templates: set[tuple[str, str]] = field(default_factory=set)
    unknown_scheduler: bool = False
    binding_missing: bool = False


def decide(
    manifest: Obj, previous: Accepted | None, world: World, references: References
) -> Decision:
    reviewed = review(manifest, previous.manifest if previous else None)
    decision = Decision(None, list(reviewed.problems), list(reviewed.warnings))
    choice = world.registry.choose(manifest)
    decision.problems += choice.problems
    decision.unknown_scheduler = any(p.field.endswith("schedulerName") for p in choice.problems)
    if (spec := reviewed.spec) is None:
        return decision
    backend = {"name": choice.backend, "source": choice.source}
    if previous and previous.backend_source == choice.source == "default":
        backend["name"] = previous.backend  # a new default moves nothing
    notes = annotations_of(manifest)
    data = {
        "format": FORMAT,
        "metadata": {
            "name": manifest["metadata"]["name"],
            "labels": labels_of(manifest),
            "annotations": {k: v for k, v in notes.items() if k not in _PASSING_ANNOTATIONS},
        },
        "spec": {k: v for k, v in without_nulls(dump(spec)).items() if k != "replicas"},
        "backend": backend,
        "rolling": False,
    }
    if previous and previous.adopted:
        data["adopted"] = previous.adopted
    if uses_topology(spec):
        data["topology"] = _topology(spec, previous, references.bindings, decision)
    namespace = manifest["metadata"].get("namespace") or "default"
    if claims := _claims(spec, namespace, previous, world, references, decision):
        data["claimTemplates"] = claims
    if not decision.problems:
        accepted = decision.accepted = Accepted(data, spec.replicas)
        if previous and (repacked := _repacked(accepted, previous)):
            accepted.repacked, data["repacked"] = frozenset(repacked), sorted(repacked)
        accepted.rolling = data["rolling"] = not (accepted.on_delete or accepted.job) and (
            previous is None or previous.rolling or _pods_of(previous) != _pods_of(accepted)
        )
        scaled, per_spare = references.group_replicas, world.registry.group_per_spare
        for problem, grows in excesses(accepted, previous, namespace, scaled, per_spare):
            (decision.problems if grows else decision.warnings).append(problem)
        if decision.problems:
            decision.accepted = None
    return decision


def _pods_of(accepted: Accepted) -> object:
    """All that pods may have to be replaced for."""
    minimums = {name: group.min_available for name, group in accepted.groups.items()}
    return accepted.generation_hash, accepted.required_domains, minimums


def _repacked(accepted: Accepted, previous: Accepted) -> set[str]:
    """A change of the binding is not the user's, and must restart nothing."""
    before, same_levels = previous.required_domains, previous.levels == accepted.levels
    return {
        scope
        for scope, domain in accepted.required_domains.items()
        if domain != before.get(scope) or (same_levels and scope in previous.repacked)
    }


def binding_levels(binding: Obj) -> list[tuple[str, str]]:
    return [(level["domain"], level["key"]) for level in binding["spec"]["levels"]]


def _topology(
    spec: SetSpec, previous: Accepted | None, bindings: Mapping[str, Obj], decision: Decision
) -> Obj:
    known = previous.data.get("topology") if previous else None
    name = topology_name(spec) or (known["name"] if known else None)
    if name is None and len(bindings) == 1:
        (name,) = bindings
    if name and name in bindings:
        levels = binding_levels(bindings[name])
        problems, awaited = check_topology(spec, levels, name), unknown_domains(spec, levels, name)
        if not problems:
            decision.warnings += topology_warnings(spec, levels)
            return {"name": name, "levels": [{"domain": d, "key": k} for d, k in levels]}
    else:
        decision.binding_missing = True
        found = ", ".join(sorted(bindings)) or "none"
        cause = (
            f"there is no ClusterTopologyBinding named {name!r} (found: {found})"
            if name
            else f"no topologyName is given, and there is not exactly one binding (found: {found})"
        )
        remedy = "apply the ClusterTopologyBinding, or set topologyName to one that exists"
        problems = [Problem("spec.template.topologyConstraint.topologyName", cause, remedy)]
        awaited = problems if name or not bindings else []
    if known and known["name"] == name:
        # A binding that vanishes or loses a level must not free the pods of their constraints.
        return dict(known)
    decision.problems += problems
    decision.awaited += awaited
    return {}


def claim_reference(sharing: Sharing) -> str:
    return f"{sharing.namespace}/{sharing.name}" if sharing.namespace else sharing.name


def _sharings(spec: SetSpec) -> Iterator[tuple[str, Sharing]]:
    template = spec.template
    lists = [("", template.resource_sharing)]
    lists += [(f".cliques[{i}]", c.resource_sharing) for i, c in enumerate(template.cliques)]
    lists += [
        (f".podCliqueScalingGroups[{i}]", group.resource_sharing)
        for i, group in enumerate(template.pod_clique_scaling_groups)
    ]
    for path, sharings in lists:
        for i, sharing in enumerate(sharings):
            yield f"spec.template{path}.resourceSharing[{i}]", sharing


def _claims(
    spec: SetSpec,
    namespace: str,
    previous: Accepted | None,
    world: World,
    references: References,
    decision: Decision,
) -> dict[str, Obj]:
    inline = {t.name: t.template_spec for t in spec.template.resource_claim_templates}
    allowed = (namespace, *world.settings.claim_template_namespaces)
    claims: dict[str, Obj] = {}
    for path, sharing in _sharings(spec):
        reference, key = claim_reference(sharing), (sharing.namespace or namespace, sharing.name)
        known = previous.claims.get(reference) if previous else None
        if reference in inline:
            claims[reference] = without_nulls(inline[reference])
        elif known is not None:
            claims[reference] = known
        elif key[0] not in allowed:
            cause = f"claim templates may not be read from namespace {key[0]!r}"
            remedy = "copy the template, or list its namespace in claimTemplateNamespaces"
            decision.problems.append(Problem(f"{path}.namespace", cause, remedy))
        elif references.claim_templates is None:
            claims[reference] = {"spec": {}}
        else:
            decision.claim_templates.add(key)
            if template := references.claim_templates.get(key):
                claims[reference] = without_nulls(template["spec"])
            else:
                cause = f"there is no ResourceClaimTemplate {key[1]!r} in namespace {key[0]!r}"
                remedy = "apply it, or add it to spec.template.resourceClaimTemplates"
                decision.problems.append(Problem(f"{path}.name", cause, remedy))
                decision.awaited.append(decision.problems[-1])
    return claims
