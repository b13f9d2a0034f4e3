"""What cannot change once a set has been accepted."""

from collections.abc import Iterator, Mapping

from grove_backends.api.podcliqueset import SetSpec
from grove_backends.api.problems import Problem, show
from grove_backends.api.rules import claims, paths
from grove_backends.api.rules.topology import topology_name

_REMEDY = "put it back, or delete the set and create it again"


def check(
    spec: SetSpec, annotations: Mapping[str, str], old: SetSpec, old_annotations: Mapping[str, str]
) -> Iterator[Problem]:
    """Both specs have their defaults resolved."""
    now, before = spec.template, old.template
    path = paths.TEMPLATE
    yield from _fixed(
        f"{path}.cliqueStartupType", now.clique_startup_type, before.clique_startup_type
    )
    yield from _fixed(
        f"{path}.resourceClaimTemplates",
        now.resource_claim_templates,
        before.resource_claim_templates,
    )
    yield from _check_level(path, now, before)
    yield from _check_cliques(spec, old)
    yield from _check_groups(spec, old)
    # A set that relied on the cluster's only binding may name it, so that another can be added.
    if (binding := topology_name(old)) and topology_name(spec) != binding:
        constrained = (p for p, level in paths.levels(spec) if level.topology_constraint)
        if first := next(constrained, None):
            yield from _fixed(
                f"{first}.topologyConstraint.topologyName", topology_name(spec), binding
            )
    old_groups = claims.nvlink_groups(old, old_annotations)
    for holder, (field, group) in claims.nvlink_groups(spec, annotations).items():
        if holder in old_groups:
            yield from _fixed(field, group, old_groups[holder][1])


def _check_cliques(spec: SetSpec, old: SetSpec) -> Iterator[Problem]:
    before = {clique.name: clique for clique in old.template.cliques}
    names = [clique.name for clique in spec.template.cliques]
    yield from _same_names(paths.CLIQUES, "cliques", names, list(before))
    ordered = old.template.clique_startup_type != "CliqueStartupTypeAnyOrder"
    if ordered and names != list(before) and sorted(names) == sorted(before):
        cause = f"cliques cannot be reordered under {old.template.clique_startup_type}"
        yield Problem(paths.CLIQUES, cause, f"restore the order {', '.join(before)}")
    for path, clique in paths.cliques(spec):
        if clique.name not in before:
            continue
        now, was = clique.spec, before[clique.name].spec
        yield from _check_level(path, clique, before[clique.name])
        yield from _fixed(f"{path}.spec.roleName", now.role_name, was.role_name or clique.name)
        yield from _fixed(f"{path}.spec.startsAfter", now.starts_after, was.starts_after)
        if was.min_available:
            yield from _fixed(f"{path}.spec.minAvailable", now.min_available, was.min_available)


def _check_groups(spec: SetSpec, old: SetSpec) -> Iterator[Problem]:
    before = {group.name: group for _, group in paths.groups(old)}
    names = [group.name for _, group in paths.groups(spec)]
    yield from _same_names(paths.GROUPS, "scaling groups", names, list(before))
    for path, group in paths.groups(spec):
        if was := before.get(group.name):
            yield from _check_level(path, group, was)
            yield from _fixed(f"{path}.cliqueNames", group.clique_names, was.clique_names)
            yield from _fixed(f"{path}.minAvailable", group.min_available, was.min_available)


def _check_level(path: str, now: paths.Level, was: paths.Level) -> Iterator[Problem]:
    yield from _fixed(f"{path}.resourceSharing", now.resource_sharing, was.resource_sharing)
    for strength in ("required", "preferred"):
        yield from _fixed(
            f"{path}.topologyConstraint.pack.{strength}",
            getattr(now.topology_constraint, strength, None),
            getattr(was.topology_constraint, strength, None),
        )


def _same_names(path: str, what: str, now: list[str], was: list[str]) -> Iterator[Problem]:
    changes = [f"{show(name)} is new" for name in now if name not in was]
    changes += [f"{show(name)} is gone" for name in was if name not in now]
    if changes:
        cause = f"{what} cannot be added, removed or renamed ({', '.join(changes[:5])})"
        yield Problem(path, cause, _REMEDY)


def _fixed(path: str, now: object, was: object) -> Iterator[Problem]:
    if now != was:
        detail = "" if isinstance(was, list) else f" (it was {show(was) if was else 'absent'})"
        yield Problem(path, f"it cannot be changed{detail}", _REMEDY)
