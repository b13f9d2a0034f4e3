"""What a set asks of each PodGang. The gang engine adds the pods' names and the record."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.diff import metadata_keys, with_managed_keys
from grove_backends.objects.meta import annotations_of, child, child_labels, labels_of
from grove_backends.objects.selectors import selected_keys
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.children import clique_labels
from grove_backends.plan.cliqueset.claims import compute_domain, shared_claims
from grove_backends.plan.cliqueset.layout import CliqueLayout, GangLayout, Layout
from grove_backends.plan.cliqueset.parents import Parents
from grove_backends.plan.cliqueset.repacking import constraint_of
from grove_backends.plan.cliqueset.templates import pod_shape
from grove_backends.plan.cliqueset.waiter import FIXED_SIZE_WAITER, waiter
from grove_backends.plan.gang.rendering import inherited_metadata
from grove_backends.plan.gang.workload import PodTemplate
from grove_backends.plan.world import World

# What a running gang keeps when its backend refuses the newest template.
_KEPT_WHEN_REFUSED = ("schedulingPolicy", "terminationDelay")

_WaiterSize = Literal["none", "current", "fixed"]


def requested_backend(accepted: Accepted, stored: Obj | None) -> str:
    """A gang's own label stands until the set's choice changes."""
    if stored is None:
        return accepted.backend
    notes = annotations_of(stored)
    newly_labelled = accepted.backend_source == "label" != notes.get(labels.INHERITED_FROM)
    if newly_labelled or notes.get(labels.INHERITED_BACKEND) != accepted.backend:
        return accepted.backend
    return labels_of(stored).get(labels.BACKEND) or accepted.backend


def minimum(clique: CliqueLayout) -> int:
    return min(clique.min_available or 0, clique.size - clique.extra)


def podgang_manifest(
    layout: Layout,
    gang: GangLayout,
    parents: Parents,
    domain: Mapping[str, str],
    world: World,
    *,
    held: Mapping[str, PodTemplate] = {},
    keep_policy: bool = False,
    kept: Mapping[str, Obj] = {},
) -> Obj:
    """`held` are the templates, by clique, that are not the newest, and `kept` such constraints."""
    accepted = layout.accepted
    templates = [held.get(c.name) or accepted.pod_template(c.template.name) for c in gang.cliques]
    shapes: dict[str, Obj] = {}
    podgroups, versions = [], defaultdict(set)
    for clique, template in zip(gang.cliques, templates, strict=True) if layout.frozen else ():
        versions[clique.template.name].add(template.hash)
    fixed = _has_fixed_size_waiters(accepted, gang, templates, parents, world)
    priority = _priority_class(templates) or accepted.template.priority_class_name
    backends = _possible_backends(accepted, gang)
    detailed = not world.registry.needs_containers.isdisjoint(backends)
    for clique, template in zip(gang.cliques, templates, strict=True):
        name = clique.template.name
        size: _WaiterSize = ("fixed" if fixed else "current") if parents.waits(name) else "none"
        # A frozen replica's PodGang stays as it was, if the clique has one template in it.
        if clique.name in held and not (layout.frozen and len(versions[name]) == 1):
            name = f"{name}-{template.hash}"
        if name not in shapes:
            shapes[name] = _shape(accepted, name, template, size, world, containers=detailed)
            if not priority and (own := template.pod_spec.get("priorityClassName")):
                shapes[name] = {**shapes[name], "priorityClassName": own}
            if shared_claims(layout, clique, 0) or compute_domain(layout, clique):
                shapes[name] = {**shapes[name], "sharedClaims": True}
        podgroups.append(
            {
                "name": clique.name,
                "podReferences": range(clique.size),
                "minReplicas": minimum(clique),
                "shape": name,
                **(
                    kept[clique.name]
                    if clique.name in kept
                    else accepted.pack(clique.template.topology_constraint)
                ),
            }
        )
    is_base = gang is layout.gangs[0]
    pinned = ({"key": key, "value": value} for key, value in domain.items())
    optional = {
        "topologyConstraintGroupConfigs": _group_configs(layout, kept) if is_base else None,
        "podLabels": None
        if world.registry.needs_labels.isdisjoint(backends)
        else _selected_labels(layout, gang, templates),
        "priorityClassName": priority,
        "schedulingPolicy": accepted.scheduling_policy,
        "pinnedDomain": None if is_base else next(pinned, None),
    }
    spec: Obj = {
        "podgroups": podgroups,
        "podShapes": list(shapes.values()),
        "terminationDelay": accepted.template.termination_delay,
        **_gang_constraint(accepted, gang, kept, is_base=is_base),
        **{key: value for key, value in optional.items() if value},
    }
    inherited = accepted.gang_metadata
    if keep_policy and gang.stored:
        spec = {key: value for key, value in spec.items() if key not in _KEPT_WHEN_REFUSED}
        spec.update({k: v for k, v in gang.stored["spec"].items() if k in _KEPT_WHEN_REFUSED})
        inherited = inherited_metadata(gang.stored)
    tags = {**inherited["labels"], **child_labels(accepted.name, layout.index, "podgang")}
    notes = {
        **inherited["annotations"],
        labels.INHERITED_BACKEND: accepted.backend,
        labels.INHERITED_FROM: accepted.backend_source,
    }
    podgang = child(kinds.GANG, gang.name, layout.owner, spec, tags, notes)
    return with_managed_keys(podgang, metadata_keys(inherited["labels"], inherited["annotations"]))


def _gang_constraint(
    accepted: Accepted, gang: GangLayout, kept: Mapping[str, Obj], *, is_base: bool
) -> Obj:
    if kept and gang.stored:
        of_set = is_base or gang.constraint is accepted.template.topology_constraint
        if ("" if of_set else gang.cliques[0].unit) in kept:
            return constraint_of(gang.stored["spec"])
    return accepted.pack(gang.constraint)


def _priority_class(templates: Sequence[PodTemplate]) -> str | None:
    """That of the gang's pods, if they agree. The set's is in every template."""
    classes: set[str | None] = {t.pod_spec.get("priorityClassName") for t in templates}
    return classes.pop() if len(classes) == 1 else None


def _selected_labels(layout: Layout, gang: GangLayout, templates: Sequence[PodTemplate]) -> Obj:
    specs = {template.hash: template.pod_spec for template in templates}
    keys = {key for spec in specs.values() for key in selected_keys(spec)}
    found = {}
    for clique, template in zip(gang.cliques, templates, strict=True) if keys else ():
        tags = {**template.labels, **clique_labels(layout, clique)}
        if selected := {key: value for key, value in tags.items() if key in keys}:
            found[clique.name] = selected
    return found


def _possible_backends(accepted: Accepted, gang: GangLayout) -> list[str]:
    """Those that may be asked about the gang."""
    running = gang.stored["spec"].get("epoch", {}).get("backend", "") if gang.stored else ""
    return [running, requested_backend(accepted, gang.stored), *accepted.fallback_backends]


def _shape(
    accepted: Accepted,
    name: str,
    template: PodTemplate,
    size: _WaiterSize,
    world: World,
    *,
    containers: bool = False,
) -> Obj:
    key = (name, template.hash, size, containers, world.hint_keys)
    if key not in accepted.shapes:
        container = waiter(world.settings, template.pod_spec) if size != "none" else None
        if container and size == "fixed":
            container |= FIXED_SIZE_WAITER
        accepted.shapes[key] = pod_shape(name, template, world, container, containers=containers)
    return accepted.shapes[key]


def _has_fixed_size_waiters(
    accepted: Accepted,
    gang: GangLayout,
    templates: Sequence[PodTemplate],
    parents: Parents,
    world: World,
) -> bool:
    """Whether release 0.1.0 stored the gang's shapes. They stay, as a seal may rest on them."""
    if not gang.stored or world.settings.waiter_resources is not None:
        return False
    spec = gang.stored["spec"]
    stored = {shape["name"]: _amounts(shape) for shape in spec.get("podShapes", ())}
    shape_names = {role["name"]: role.get("shape") for role in spec.get("podgroups", ())}
    for clique, template in zip(gang.cliques, templates, strict=True):
        if parents.waits(name := clique.template.name):
            fixed = _amounts(_shape(accepted, name, template, "fixed", world))
            current = _amounts(_shape(accepted, name, template, "current", world))
            if stored.get(shape_names.get(clique.name)) == fixed != current:
                return True
    return False


def _amounts(shape: Obj) -> tuple[Obj, Obj]:
    return shape.get("requests", {}), shape.get("limits", {})


def _group_configs(layout: Layout, kept: Mapping[str, Obj]) -> list[Obj]:
    """Each replica of a group that has a constraint and is in the base gang."""
    configs: dict[str, Obj] = {}
    for clique in layout.gangs[0].cliques:
        if clique.group and (constraint := clique.group.template.topology_constraint):
            if (name := clique.unit) not in configs:
                pack = kept[name] if name in kept else layout.accepted.pack(constraint)
                configs[name] = {"name": name, "podGroupNames": [], **pack}
            configs[name]["podGroupNames"].append(clique.name)
    return [config for config in configs.values() if constraint_of(config)]
