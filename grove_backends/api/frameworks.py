"""The pods that a framework runs as one program: a standalone clique, or a replica of a group.

They are noted in each clique's annotations. So they are part of its template's hash, and a pod
that is made from an earlier template gets that template's values.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, get_args

from grove_backends.api import labels, limits
from grove_backends.api.podcliqueset import CliqueTemplate, Framework, Template
from grove_backends.api.requests import gpus
from grove_backends.api.types import Obj

HOST_FILE_VOLUME, HOST_FILE_FOLDER = "grove-mpi", "/etc/mpi"

_PART = re.compile(r"([a-z0-9-]{1,63})=([0-9]{1,6})(?:x([0-9]{1,20}))?")


class Part(NamedTuple):
    clique: str
    pods: int
    # How many MPI processes each pod takes.
    slots: int = 1


class Ranks(NamedTuple):
    framework: str
    # In the order of their ranks. Each has pods.
    parts: Sequence[Part]

    @property
    def size(self) -> int:
        return sum(part.pods for part in self.parts)

    @property
    def hosts(self) -> Sequence[Part]:
        """Where MPI starts processes. The first of several cliques only launches them."""
        return self.parts[1:] or self.parts

    def annotations(self) -> dict[str, str]:
        parts = (f"{p.clique}={p.pods}{f'x{p.slots}' if p.slots > 1 else ''}" for p in self.parts)
        return {labels.FRAMEWORK: self.framework, labels.RANKS: ",".join(parts)}


def ranks_of(framework: str, members: Sequence[CliqueTemplate]) -> Ranks:
    """For cliques whose podSpecs are valid."""
    parts = [
        Part(member.name, member.spec.replicas, _slots(member) if framework == "MPI" else 1)
        for member in members
        if member.spec.replicas
    ]
    return Ranks(framework, parts)


def read_ranks(annotations: Mapping[str, str]) -> Ranks | None:
    """None also if they are damaged, as they may come from a PodClique that someone has edited."""
    if (framework := annotations.get(labels.FRAMEWORK, "")) not in get_args(Framework):
        return None
    found = [_PART.fullmatch(part) for part in annotations.get(labels.RANKS, "").split(",")]
    ranks = Ranks(framework, [Part(m[1], int(m[2]), int(m[3] or 1)) for m in found if m])
    return ranks if all(found) and 0 < ranks.size <= limits.PODS_PER_GANG else None


def with_ranks(template: Template) -> dict[str, CliqueTemplate]:
    """The cliques by name. Those under a framework have its annotations."""
    cliques = {clique.name: clique for clique in template.cliques}
    for framework, members in _programs(template):
        notes = ranks_of(framework, [cliques[name] for name in members]).annotations()
        for name in members:
            update = {"annotations": {**cliques[name].annotations, **notes}}
            cliques[name] = cliques[name].model_copy(update=update)
    return cliques


def processes(container: Obj) -> int:
    """One for each GPU, or else one. A GPU is always among the limits."""
    return max(1, gpus((container.get("resources") or {}).get("limits") or {}))


def _slots(clique: CliqueTemplate) -> int:
    return max(map(processes, clique.spec.pod_spec["containers"]), default=1)


def _programs(template: Template) -> Iterator[tuple[str, Sequence[str]]]:
    yield from ((c.framework, [c.name]) for c in template.cliques if c.framework)
    groups = template.pod_clique_scaling_groups
    yield from ((g.framework, g.clique_names) for g in groups if g.framework)
