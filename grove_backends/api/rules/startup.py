"""The order in which cliques start."""

import graphlib
from collections.abc import Iterator

from grove_backends.api.podcliqueset import SetSpec
from grove_backends.api.problems import Problem, show
from grove_backends.api.rules import paths, syntax

_EXPLICIT = "CliqueStartupTypeExplicit"


def check(spec: SetSpec) -> Iterator[Problem]:
    if spec.template.clique_startup_type != _EXPLICIT:
        return
    parents = {clique.name: clique.spec.starts_after for clique in spec.template.cliques}
    fields = {clique.name: f"{path}.spec.startsAfter" for path, clique in paths.cliques(spec)}
    for name, field in fields.items():
        yield from syntax.known(paths.items(field, parents[name]), parents, "a clique of this set")
        yield from syntax.unique(paths.items(field, parents[name]), "list it once")
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        cause = f"a cycle would wait for ever: {' starts after '.join(map(show, cycle))}"
        yield Problem(fields[cycle[0]], cause, "remove one of these entries")


def warn(spec: SetSpec) -> Iterator[Problem]:
    startup = spec.template.clique_startup_type
    for path, clique in paths.cliques(spec):
        if clique.spec.starts_after and startup != _EXPLICIT:
            remedy = f"set cliqueStartupType to {_EXPLICIT}, or remove it"
            yield Problem(f"{path}.spec.startsAfter", f"it has no effect under {startup}", remedy)
