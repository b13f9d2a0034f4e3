"""The limits on a set's size, worked out by arithmetic so that a huge set is refused at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from grove_backends.api import limits
from grove_backends.api.podcliqueset import AutoScaling, SetSpec
from grove_backends.api.problems import Problem
from grove_backends.api.rolling_update import RollingUpdate
from grove_backends.api.rules import paths
from grove_backends.api.rules.scaling import largest, with_extras

_REFERENCE_BYTES = len('{"name":"","namespace":""},')
_ROLE_BYTES = len('{"name":"","minReplicas":1,"podReferences":[],"shape":""},')
_MINIMUM_BYTES = len('"":1000,')
_COHORT_BYTES = len('{"id":1000,"minimums":{"":1},"policy":"","seal":"","spare":true},') + 20
_SHAPE_FIELDS = ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints")


@dataclass(frozen=True, order=True)
class _Factor:
    """A number that multiplies the set's size. The largest one is blamed."""

    value: int
    field: str


def check_counts(spec: SetSpec) -> Iterator[Problem]:
    """Comes before every other rule, so that none has to cope with long lists."""
    template = spec.template
    for field, what, count in (
        (paths.CLIQUES, "cliques", len(template.cliques)),
        (paths.GROUPS, "scaling groups", len(template.pod_clique_scaling_groups)),
    ):
        if count > limits.CLIQUES_PER_SET:
            cause = f"{count:,} {what} are over the limit of {limits.CLIQUES_PER_SET} a set"
            yield Problem(field, cause, "split the workload into several sets")


def check(name: str, namespace: str, spec: SetSpec) -> Iterator[Problem]:
    """A scaled gang is never larger than the base gang, which holds a replica of every group."""
    gang_pods = replica_pods = replica_cliques = 0
    gang_factors, set_factors = [], [_Factor(spec.replicas, "spec.replicas")]
    groups = {
        member: (p, group) for p, group in paths.groups(spec) for member in group.clique_names
    }
    for path, clique in paths.cliques(spec):
        scaling = clique.spec.auto_scaling_config
        pods = _size(
            f"{path}.spec",
            clique.spec.replicas,
            "autoScalingConfig",
            scaling,
            clique.rolling_update,
        )
        gang_factors.append(pods)
        in_gang = in_replica = 1
        if clique.name in groups:
            group_path, group = groups[clique.name]
            copies = _size(
                group_path, group.replicas, "scaleConfig", group.scale_config, group.rolling_update
            )
            in_gang, in_replica = group.min_available, copies.value
            gang_factors.append(_Factor(in_gang, f"{group_path}.minAvailable"))
            set_factors.append(copies)
        gang_pods += in_gang * pods.value
        replica_pods += in_replica * pods.value
        replica_cliques += in_replica
    if not gang_factors:
        return

    gang_bytes = sum(role.bytes for role in _base_roles(name, namespace, spec))
    smaller_gangs = "use more replicas of the set, or a scaling group with a low minAvailable"
    if gang_pods > limits.PODS_PER_GANG:
        cause = f"{gang_pods:,} pods in one gang are over the limit of {limits.PODS_PER_GANG:,}"
        yield Problem(max(gang_factors).field, cause, smaller_gangs)
    elif gang_bytes > limits.BYTES_PER_GANG:
        cause = (
            f"a PodGang of about {gang_bytes:,} bytes is over the limit of "
            f"{limits.BYTES_PER_GANG >> 20} MiB"
        )
        yield Problem(max(gang_factors).field, cause, f"shorten the names, or {smaller_gangs}")
    # A set at zero replicas is measured at one, or it could never be scaled up.
    count, what = max((replica_pods, "pods"), (max(replica_cliques, 1), "PodCliques"))
    if (
        total := count * with_extras(max(spec.replicas, 1), spec.update_strategy)
    ) > limits.PODS_PER_SET:
        cause = f"{total:,} {what} in one set are over the limit of {limits.PODS_PER_SET:,}"
        blamed = max(set_factors + gang_factors).field
        yield Problem(blamed, cause, "split the workload into several sets")
    elif replica_cliques > limits.CLIQUES_PER_REPLICA:
        cause = (
            f"{replica_cliques:,} PodCliques in one replica are over the limit of "
            f"{limits.CLIQUES_PER_REPLICA:,}"
        )
        yield Problem(max(set_factors[1:]).field, cause, "use more replicas of the set")


def gang_with_cohorts(name: str, namespace: str, spec: SetSpec, *, spares: bool) -> tuple[int, str]:
    """The base gang's bytes, and the field to blame. With `spares`, each has its own cohort."""
    sized = [
        (role.bytes + role.copies * cohort_bytes(role.name, role.spares * spares), role.field)
        for role in _base_roles(name, namespace, spec)
    ]
    return sum(size for size, _ in sized), max(sized)[1]


def cohort_bytes(role: str, spare_cohorts: int) -> int:
    """What a role adds to its PodGang's record."""
    return _MINIMUM_BYTES + len(role) + spare_cohorts * (_COHORT_BYTES + len(role))


def role_bytes(role: str, namespace: str, pods: int) -> int:
    """Its entry in `podgroups`."""
    reference = _REFERENCE_BYTES + len(namespace) + len(f"{role}-{pods // 2}")
    return _ROLE_BYTES + len(role) + pods * reference


class _Role(NamedTuple):
    """A clique in the base gang. `bytes` are of all its `copies`, and `spares` of one."""

    name: str
    field: str
    copies: int
    spares: int
    bytes: int


def _base_roles(name: str, namespace: str, spec: SetSpec) -> Iterator[_Role]:
    groups = paths.group_of(spec)
    for path, clique in paths.cliques(spec):
        scaling, group = clique.spec.auto_scaling_config, groups.get(clique.name)
        pods = _size(
            f"{path}.spec",
            clique.spec.replicas,
            "autoScalingConfig",
            scaling,
            clique.rolling_update,
        )
        role = f"{name}-0-{group.name}-0-{clique.name}" if group else f"{name}-0-{clique.name}"
        copies = group.min_available if group else 1
        size = copies * role_bytes(role, namespace, pods.value)
        size += len(orjson.dumps([clique.spec.pod_spec.get(key) for key in _SHAPE_FIELDS]))
        spares = max(0, pods.value - (clique.spec.min_available or 1))
        yield _Role(role, pods.field, copies, spares, size)


def _size(
    path: str,
    replicas: int,
    config_field: str,
    config: AutoScaling | None,
    pace: RollingUpdate | None,
) -> _Factor:
    size = largest(replicas, config)
    field = "replicas" if size == replicas else f"{config_field}.maxReplicas"
    return _Factor(with_extras(size, pace), f"{path}.{field}")
