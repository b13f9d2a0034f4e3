"""The set's cliques and groups: their names, labels and membership."""

from collections.abc import Iterator

from grove_backends.api.podcliqueset import SetSpec
from grove_backends.api.problems import Problem
from grove_backends.api.rules import paths, syntax


def check(spec: SetSpec) -> Iterator[Problem]:
    cliques, groups = paths.cliques(spec), paths.groups(spec)
    if not cliques:
        yield Problem(paths.CLIQUES, "the set has no clique", "add at least one")
    for path, clique in cliques:
        yield from syntax.dns_label(f"{path}.name", clique.name)
        yield from syntax.labels(f"{path}.labels", clique.labels)
        yield from syntax.annotations(f"{path}.annotations", clique.annotations)
    names = dict.fromkeys(clique.name for _, clique in cliques)
    yield from syntax.unique((f"{path}.name", clique.name) for path, clique in cliques)
    if len(names) == len(cliques):
        yield from syntax.unique(
            (f"{path}.spec.roleName", clique.spec.role_name or clique.name)
            for path, clique in cliques
        )

    members: list[tuple[str, str]] = []
    for path, group in groups:
        yield from syntax.dns_label(f"{path}.name", group.name)
        yield from syntax.annotations(f"{path}.annotations", group.annotations)
        if not group.clique_names:
            yield Problem(f"{path}.cliqueNames", "the group has no clique", "name at least one")
        members += paths.items(f"{path}.cliqueNames", group.clique_names)
    yield from syntax.unique((f"{path}.name", group.name) for path, group in groups)
    yield from syntax.known(members, names, "a clique of this set")
    yield from syntax.unique(members, "list a clique once, in one group")
