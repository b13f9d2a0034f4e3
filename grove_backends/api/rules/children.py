"""The names that a set's children would get must be valid, and distinct at any size."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations_with_replacement

from grove_backends.api.podcliqueset import SetSpec, Sharing
from grove_backends.api.problems import Problem, show
from grove_backends.api.rules import claims, paths, syntax
from grove_backends.api.rules.scaling import largest, with_extras

# Grove's budget for the written parts of a pod's name. The rest of 63 is for indices and dashes.
NAME_BUDGET = 45
_NUMBER = re.compile(r"0|[1-9][0-9]*")

# A name as its dash-separated parts. An int stands for any index, and is the highest one expected.
_Parts = tuple[str | int, ...]


@dataclass(frozen=True)
class _Child:
    kind: str
    parts: _Parts
    field: str


def check_lengths(name: str, spec: SetSpec) -> Iterator[Problem]:
    yield from syntax.dns_label("metadata.name", name)
    if name[0].isdigit():
        cause = f"{show(name)} starts with a digit, which the set's Services cannot"
        yield Problem("metadata.name", cause, "start it with a letter")
    group_of = paths.group_of(spec)
    for path, clique in paths.cliques(spec):
        group = group_of.get(clique.name)
        written = [name, *([group.name] if group else []), clique.name]
        total = sum(map(len, written))
        if total > NAME_BUDGET:
            yield Problem(
                f"{path}.name",
                f"{' + '.join(map(show, written))} is {total} characters, and pod hostnames "
                f"leave room for {NAME_BUDGET}",
                f"shorten these names by {total - NAME_BUDGET} in all",
            )


def check(name: str, spec: SetSpec, set_annotations: Mapping[str, str]) -> Iterator[Problem]:
    """For a set whose written names are valid."""
    children = list(_children(name, spec))
    replica = (name, _highest(with_extras(spec.replicas, spec.update_strategy)))
    domains = [
        _Child("ComputeDomain", (*replica, group), field)
        for field, group in claims.nvlink_groups(spec, set_annotations).values()
        if group and group != "none"
    ]
    for child in children + domains:
        longest = "-".join(map(str, child.parts))
        if (excess := len(longest) - syntax.LABEL_LENGTH) > 0:
            cause = (
                f"the {child.kind} {show(longest)} would be over {syntax.LABEL_LENGTH} characters"
            )
            yield Problem(child.field, cause, f"shorten the names in it by {excess} in all")
    yield from _collisions(children)


def _highest(replicas: int) -> int:
    return max(replicas - 1, 0)


def _children(name: str, spec: SetSpec) -> Iterator[_Child]:
    whole, replicas = tuple(name.split("-")), with_extras(spec.replicas, spec.update_strategy)
    replica: _Parts = (*whole, _highest(replicas))
    yield from _claims(paths.TEMPLATE, spec.template.resource_sharing, whole, replicas)
    parents: dict[str, _Parts] = {}
    for path, group in paths.groups(spec):
        own: _Parts = (*replica, *group.name.split("-"))
        size = with_extras(largest(group.replicas, group.scale_config), group.rolling_update)
        parents |= dict.fromkeys(group.clique_names, (*own, _highest(size)))
        yield from _claims(path, group.resource_sharing, own, size)
        if group.scale_config:
            yield _Child("autoscaler", own, f"{path}.name")
        if group.topology_constraint:
            # A gang names its packed group replicas and its cliques side by side.
            yield _Child("gang member", (*own, _highest(size)), f"{path}.name")
    for path, clique in paths.cliques(spec):
        own = (*parents.get(clique.name, replica), *clique.name.split("-"))
        scaling = clique.spec.auto_scaling_config
        yield _Child("gang member", own, f"{path}.name")
        size = with_extras(largest(clique.spec.replicas, scaling), clique.rolling_update)
        yield from _claims(path, clique.resource_sharing, own, size)
        if scaling:
            yield _Child("autoscaler", own, f"{path}.name")


def _claims(path: str, shared: list[Sharing], owner: _Parts, replicas: int) -> Iterator[_Child]:
    for index, sharing in enumerate(shared):
        which = "all" if sharing.scope == "AllReplicas" else _highest(replicas)
        parts = (*owner, which, *sharing.name.split("-"))
        yield _Child("ResourceClaim", parts, f"{path}.resourceSharing[{index}].name")


def _collisions(children: list[_Child]) -> Iterator[Problem]:
    """Two names can meet if they are equal wherever neither has an index."""
    layouts: dict[tuple[str, int], dict[frozenset[int], list[_Child]]] = defaultdict(dict)
    for child in children:
        indices = frozenset(i for i, part in enumerate(child.parts) if isinstance(part, int))
        layouts[child.kind, len(child.parts)].setdefault(indices, []).append(child)
    for alike in layouts.values():
        for left, right in combinations_with_replacement(alike, 2):
            taken = {_without(child, left | right): child for child in reversed(alike[left])}
            for child in alike[right]:
                other = taken.get(_without(child, left | right))
                if other and other is not child:
                    shared = (
                        next((part for part in pair if isinstance(part, str)), "0")
                        for pair in zip(child.parts, other.parts, strict=True)
                    )
                    cause = f"this and {other.field} can both name the {child.kind} "
                    yield Problem(child.field, cause + show("-".join(shared)), "rename one")


def _without(child: _Child, indices: frozenset[int]) -> tuple[str | int | None, ...]:
    return tuple(
        None if i in indices and _NUMBER.fullmatch(str(part)) else part
        for i, part in enumerate(child.parts)
    )
