"""A PodGang that someone wrote by hand."""

from collections.abc import Iterator

import orjson

from grove_backends.api import limits
from grove_backends.api.base import dump
from grove_backends.api.builtin_types import QUANTITIES, check_type
from grove_backends.api.podgang import GangConstraint, GangSpec
from grove_backends.api.problems import Problem
from grove_backends.api.rules import paths, scheduling, syntax

_ROLES = "spec.podgroups"
_GROUPS = "spec.topologyConstraintGroupConfigs"


def check(spec: GangSpec) -> Iterator[Problem]:
    yield from _check_size(spec)
    yield from scheduling.check("spec", spec)
    yield from _check_constraint("spec", spec.topology_constraint)
    roles = [role.name for role in spec.podgroups]
    groups = spec.topology_constraint_group_configs
    names = [
        *paths.items(_ROLES, roles, "name"),
        *paths.items(_GROUPS, (g.name for g in groups), "name"),
    ]
    yield from syntax.unique(names)
    for path, name in names:
        yield from syntax.dns_label(path, name)

    shapes = dict.fromkeys(shape.name for shape in spec.pod_shapes)
    for index, role in enumerate(spec.podgroups):
        path = f"{_ROLES}[{index}]"
        yield from _check_constraint(path, role.topology_constraint)
        if role.shape:
            yield from syntax.known([(f"{path}.shape", role.shape)], shapes, "in podShapes")

    members: list[tuple[str, str]] = []
    for index, group in enumerate(groups):
        yield from _check_constraint(f"{_GROUPS}[{index}]", group.topology_constraint)
        members += paths.items(f"{_GROUPS}[{index}].podGroupNames", group.pod_group_names)
    yield from syntax.known(members, dict.fromkeys(roles), "in podgroups")
    yield from syntax.unique(members, "list a role once, in one group")
    yield from _check_shapes(spec)


def _check_size(spec: GangSpec) -> Iterator[Problem]:
    pods = sum(max(role.min_replicas, len(role.pod_references)) for role in spec.podgroups)
    if pods > limits.PODS_PER_GANG:
        cause = f"{pods:,} pods in one gang are over the limit of {limits.PODS_PER_GANG:,}"
        yield Problem(_ROLES, cause, "split the gang")
    elif (size := len(orjson.dumps(dump(spec)))) > limits.BYTES_PER_GANG:
        cause = f"{size:,} bytes are over the limit of {limits.BYTES_PER_GANG >> 20} MiB a PodGang"
        yield Problem("spec", cause, "split the gang")


def _check_constraint(path: str, constraint: GangConstraint | None) -> Iterator[Problem]:
    if constraint and constraint.pack_constraint:
        for strength, key in dump(constraint.pack_constraint).items():
            yield from syntax.label_key(f"{path}.topologyConstraint.packConstraint.{strength}", key)


def _check_shapes(spec: GangSpec) -> Iterator[Problem]:
    listed = "spec.podShapes"
    yield from syntax.unique(paths.items(listed, (s.name for s in spec.pod_shapes), "name"))
    for index, shape in enumerate(spec.pod_shapes):
        for field, value, type_name in (
            ("requests", shape.requests, QUANTITIES),
            ("limits", shape.limits, QUANTITIES),
            ("tolerations", shape.tolerations, "list[V1Toleration]"),
            ("affinity", shape.affinity, "V1Affinity"),
            (
                "topologySpreadConstraints",
                shape.topology_spread_constraints,
                "list[V1TopologySpreadConstraint]",
            ),
        ):
            yield from check_type(value, type_name, f"{listed}[{index}].{field}")
