"""What cannot change once a set has been accepted, and why."""

from collections.abc import Iterator, Mapping, Set

from grove_backends.api.base import dump
from grove_backends.api.podcliqueset import SetSpec, Sharing
from grove_backends.api.problems import Problem, show
from grove_backends.api.rules import claims, paths
from grove_backends.api.rules.topology import topology_name
from grove_backends.api.types import Obj

_RECREATE = "put it back, or delete the set and create it again"
_RENAME = "put it back, or add a copy under a new name and remove this one"
_CLAIMS = "running pods hold its claims, whose spec Kubernetes does not let change"


def check(
    spec: SetSpec, annotations: Mapping[str, str], old: SetSpec, old_annotations: Mapping[str, str]
) -> Iterator[Problem]:
    """Both specs have their defaults resolved."""
    if (spec.run_policy is None) != (old.run_policy is None):
        cause = f"it cannot be {'added to a service' if spec.run_policy else 'taken from a job'}"
        yield Problem("spec.runPolicy", f"{cause}, whose pods run already", _RECREATE)
    yield from _check_claims(spec, old)
    yield from _check_membership(spec, old)
    # A set that relied on the cluster's only binding may name it, so that another can be added.
    if (binding := topology_name(old)) and topology_name(spec) != binding:
        constrained = (p for p, level in paths.levels(spec) if level.topology_constraint)
        if first := next(constrained, None):
            why = f"running gangs are placed by the scheduler's topology for {show(binding)}"
            yield _fixed(f"{first}.topologyConstraint.topologyName", why, _RECREATE)
    old_groups = claims.nvlink_groups(old, old_annotations)
    for holder, (field, group) in claims.nvlink_groups(spec, annotations).items():
        if holder in old_groups and group != (was := old_groups[holder][1]):
            before = show(was) if was else "absent"
            why = f"old and new pods would share no ComputeDomain (it was {before})"
            yield _fixed(field, why, _RECREATE if holder[0] == "set" else _RENAME)


def _check_claims(spec: SetSpec, old: SetSpec) -> Iterator[Problem]:
    templates = {template.name: template for template in old.template.resource_claim_templates}
    for index, template in enumerate(spec.template.resource_claim_templates):
        if templates.get(template.name, template) != template:
            yield _fixed(f"{paths.TEMPLATE}.resourceClaimTemplates[{index}]", _CLAIMS, _RECREATE)
    before = {_identity(level): level for _, level in paths.levels(old)}
    levels = paths.levels(spec)
    lasting = {name for kind, name in before.keys() & {_identity(level) for _, level in levels}}
    for path, level in levels:
        was = before.get(_identity(level), level)
        shared = ([_among(lasting, s) for s in found.resource_sharing] for found in (level, was))
        if next(shared) != next(shared):
            remedy = _RECREATE if level is spec.template else _RENAME
            yield _fixed(
                f"{path}.resourceSharing", "running pods cannot be given other claims", remedy
            )


def _identity(level: paths.Level) -> tuple[type, str]:
    return type(level), getattr(level, "name", "")


def _among(lasting: Set[str], sharing: Sharing) -> Obj:
    """A filter may gain and lose the names of roles that come and go."""
    found = dump(sharing)
    if sharing.filter:
        found["filter"] = {key: lasting & set(names) for key, names in found["filter"].items()}
    return found


def _check_membership(spec: SetSpec, old: SetSpec) -> Iterator[Problem]:
    now, before = ({c: g.name for c, g in paths.group_of(found).items()} for found in (spec, old))
    known = {clique.name for clique in old.template.cliques}
    for path, clique in paths.cliques(spec):
        if clique.name in known and now.get(clique.name) != (was := before.get(clique.name)):
            where = f"in group {show(was)}" if was else "standalone"
            cause = f"{show(clique.name)} must stay {where}, as its pods' hostnames say so"
            yield Problem(f"{path}.name", cause, _RENAME)
    groups = {group.name: group.clique_names for _, group in paths.groups(old)}
    for path, group in paths.groups(spec):
        order = [name for name in groups.get(group.name, ()) if name in group.clique_names]
        if [name for name in group.clique_names if name in order] != order:
            cause = "members cannot be reordered, as that would change the ranks of running pods"
            yield Problem(f"{path}.cliqueNames", cause, f"restore the order {', '.join(order)}")


def _fixed(path: str, why: str, remedy: str) -> Problem:
    return Problem(path, f"it cannot be changed: {why}", remedy)
