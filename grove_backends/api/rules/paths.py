"""The parts of a set, each with its field path."""

from collections.abc import Iterable, Iterator

from grove_backends.api.podcliqueset import CliqueTemplate, GroupTemplate, SetSpec, Template

TEMPLATE = "spec.template"
CLIQUES = f"{TEMPLATE}.cliques"
GROUPS = f"{TEMPLATE}.podCliqueScalingGroups"

Level = Template | GroupTemplate | CliqueTemplate


def cliques(spec: SetSpec) -> list[tuple[str, CliqueTemplate]]:
    return [(f"{CLIQUES}[{i}]", clique) for i, clique in enumerate(spec.template.cliques)]


def groups(spec: SetSpec) -> list[tuple[str, GroupTemplate]]:
    listed = spec.template.pod_clique_scaling_groups
    return [(f"{GROUPS}[{i}]", group) for i, group in enumerate(listed)]


def levels(spec: SetSpec) -> list[tuple[str, Level]]:
    """Everything that can have a topology constraint or share a claim, widest first."""
    return [(TEMPLATE, spec.template), *groups(spec), *cliques(spec)]


def group_of(spec: SetSpec) -> dict[str, GroupTemplate]:
    """The scaling group of each member clique."""
    return {name: group for _, group in groups(spec) for name in group.clique_names}


def items(path: str, values: Iterable[str], field: str = "") -> Iterator[tuple[str, str]]:
    """The values of a list, or of one field of its items."""
    suffix = f".{field}" if field else ""
    return ((f"{path}[{i}]{suffix}", value) for i, value in enumerate(values))
