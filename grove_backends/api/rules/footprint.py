"""What a whole set has the cluster store, and the operator hold: its PodCliques and their bytes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import orjson

from grove_backends.api import limits
from grove_backends.api.base import dump
from grove_backends.api.podcliqueset import CliqueTemplate, SetSpec
from grove_backends.api.problems import Problem
from grove_backends.api.rules import paths
from grove_backends.api.rules.scaling import largest, with_extras
from grove_backends.api.types import Obj

STANDALONE = ""


class Part(NamedTuple):
    """One replica of a scaling group, or the standalone cliques of one replica of the set."""

    # In a replica of the set: as written, and as far as its autoscaler and extras may go.
    copies: int
    most: int
    cliques: int
    pods: int
    bytes: int
    field: str


class Total(NamedTuple):
    cliques: int
    bytes: int
    # With each part rounded up, so that a longer image tag is seldom growth.
    kib: int

    @property
    def limit_passed(self) -> str:
        if self.cliques > limits.PODCLIQUES_PER_SET:
            return f"{limits.PODCLIQUES_PER_SET:,} PodCliques a set"
        if self.bytes > limits.BYTES_PER_SET:
            return f"{limits.BYTES_PER_SET >> 20} MiB of templates a set"
        return ""


class Footprint:
    def __init__(self, spec: SetSpec, metadata: Obj, claims: Mapping[str, Obj]) -> None:
        """`metadata` is what its PodGangs inherit, and `claims` its claim templates."""
        template, groups = spec.template, paths.group_of(spec)
        self._strategy = spec.update_strategy
        claim_bytes = {name.rpartition("/")[2]: _bytes(found) for name, found in claims.items()}
        gang = _bytes(metadata["labels"], metadata["annotations"], dump(template.scheduling_policy))

        def part(
            level: paths.Level, members: Sequence[CliqueTemplate], copies: int, most: int, path: str
        ) -> Part:
            shared = (s.name for holder in (level, *members) for s in holder.resource_sharing)
            size = gang + sum(claim_bytes.get(name, 0) for name in shared)
            size += sum(map(_clique_bytes, members))
            pods = sum(member.spec.replicas for member in members)
            return Part(copies, most, len(members), pods, size, path)

        standalone = [clique for clique in template.cliques if clique.name not in groups]
        self.parts = {STANDALONE: part(template, standalone, 1, 1, "spec.replicas")}
        for path, group in paths.groups(spec):
            members = [clique for clique in template.cliques if groups.get(clique.name) is group]
            most = largest(group.replicas, group.scale_config)
            field = "replicas" if most == group.replicas else "scaleConfig.maxReplicas"
            most = with_extras(most, group.rolling_update)
            found = part(group, members, group.replicas, most, f"{path}.{field}")
            self.parts[group.name] = found._replace(bytes=found.bytes + _bytes(group.annotations))

    def total(self, replicas: int, scaled: Mapping[str, int] = {}) -> Total:
        """`scaled` has each group's replicas in the whole set. A set at zero is measured at one."""
        replicas = with_extras(max(replicas, 1), self._strategy)
        counted = [
            (max(replicas * part.most, scaled.get(name, 0)), part)
            for name, part in self.parts.items()
        ]
        return Total(
            sum(copies * part.cliques for copies, part in counted),
            sum(copies * part.bytes for copies, part in counted),
            sum(copies * -(-part.bytes // 1024) for copies, part in counted),
        )

    def problem(self, replicas: int, total: Total) -> Problem:
        """For a total that is over a limit. The largest count is blamed."""
        factors = [(part.most, part.field) for part in self.parts.values()]
        count, field = max((replicas, "spec.replicas"), *factors)
        remedy = "split the workload into several sets"
        if total.cliques > limits.PODCLIQUES_PER_SET:
            cause = f"{total.cliques:,} PodCliques are over the limit of {total.limit_passed}"
        else:
            cause = (
                f"{total.cliques:,} PodCliques, each with its podSpec, come to {total.bytes:,} "
                f"bytes, over the limit of {total.limit_passed}"
            )
            remedy = f"move long scripts and values into a ConfigMap, or {remedy}"
        return Problem(field if count > 1 else paths.CLIQUES, cause, remedy)


def _clique_bytes(clique: CliqueTemplate) -> int:
    scaling = clique.spec.auto_scaling_config
    metrics = scaling.metrics if scaling else None
    return _bytes(clique.spec.pod_spec, clique.labels, clique.annotations, metrics)


def _bytes(*values: object) -> int:
    return sum(len(orjson.dumps(value)) for value in values if value)
