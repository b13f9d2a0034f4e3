"""Finds the topology domains that have room for a minimum, but never for all that must join it.

A scheduler sees only the minimum, and may well prefer the domain that fits it most tightly.
Sizes here are upper bounds: they leave out the pods that run there already.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from grove_backends.api.labels import HOSTNAME
from grove_backends.api.podcliqueset import TopologyConstraint
from grove_backends.api.requests import pod_requests
from grove_backends.plan.cliqueset.layout import CliqueLayout, Layout
from grove_backends.plan.cliqueset.podgangs import minimum
from grove_backends.plan.nodes import Amounts, Capacity, amounts, placement_of
from grove_backends.plan.world import World

# Each one is written into every pod.
_MOST_AVOIDED = 100

# How many pieces there are of each size. A piece is a pod, or pods that must share a node.
_Demand = frozenset[tuple[Amounts, int]]


class _Scope(NamedTuple):
    name: str
    constraint: TopologyConstraint | None
    # The cliques whose minimums choose the domain, and all that it is to hold.
    first: Iterable[CliqueLayout]
    everyone: Iterable[CliqueLayout]


class SmallDomains:
    """Those of one replica, in one plan."""

    def __init__(self, layout: Layout, world: World) -> None:
        self._layout, self._accepted, self._world = layout, layout.accepted, world
        self._found: dict[str, list[str]] = {}
        self._requests: dict[str, Amounts] = {}

    def avoided(self, clique: CliqueLayout, chosen: Container[str]) -> dict[str, list[str]]:
        """The values to avoid, for each required node label whose value is not `chosen` yet."""
        avoided: dict[str, set[str]] = defaultdict(set)
        for scope, constraint, first, everyone in self._scopes(clique):
            if (key := self._accepted.required_key(constraint)) and key not in chosen:
                if scope not in self._found:
                    least = self._demand((c, minimum(c)) for c in first)
                    self._found[scope] = self._too_small(key, least, [*everyone])
                avoided[key].update(self._found[scope])
        return {key: sorted(values) for key, values in avoided.items() if values}

    def _scopes(self, clique: CliqueLayout) -> Iterator[_Scope]:
        layout, constraint = self._layout, self._accepted.template.topology_constraint
        yield _Scope("", constraint, layout.gangs[0].cliques, layout.cliques())
        if clique.group and (constraint := clique.group.template.topology_constraint):
            unit = self._units[clique.unit]
            yield _Scope(clique.unit, constraint, unit, unit)
        yield _Scope(clique.name, clique.template.topology_constraint, [clique], [clique])

    @cached_property
    def _units(self) -> Mapping[str, Sequence[CliqueLayout]]:
        units = defaultdict(list)
        for clique in self._layout.cliques():
            units[clique.unit].append(clique)
        return units

    def _too_small(self, key: str, least: _Demand, everyone: Sequence[CliqueLayout]) -> list[str]:
        if (whole := self._demand((clique, clique.size) for clique in everyone)) == least:
            return []
        templates = map(self._accepted.pod_template, {clique.template.name for clique in everyone})
        domains = self._world.domains(key, frozenset(placement_of(t.pod_spec) for t in templates))
        lacking = [capacity for capacity in domains if not _holds(capacity, whole)]
        if len(lacking) == len(domains):
            return []
        values = [value for c in lacking if _holds(c, least) for value in domains[c]]
        return values if len(values) <= _MOST_AVOIDED else []

    def _demand(self, counts: Iterable[tuple[CliqueLayout, int]]) -> _Demand:
        pieces: Counter[Amounts] = Counter()
        together: dict[str, Counter[str]] = defaultdict(Counter)
        for clique, count in counts:
            pod = self._pod(clique)
            if (sharing := self._shares_a_node(clique)) is None:
                pieces[pod] += count
            else:
                together[sharing].update({name: amount * count for name, amount in pod})
        pieces.update(frozenset((+piece).items()) for piece in together.values() if +piece)
        return frozenset((+pieces).items())

    def _pod(self, clique: CliqueLayout) -> Amounts:
        if (name := clique.template.name) not in self._requests:
            requests = pod_requests(self._accepted.pod_template(name).pod_spec)
            self._requests[name] = amounts({**requests, "pods": "1"})
        return self._requests[name]

    def _shares_a_node(self, clique: CliqueLayout) -> str | None:
        required = self._accepted.required_key
        if clique.group and required(clique.group.template.topology_constraint) == HOSTNAME:
            return clique.unit
        return clique.name if required(clique.template.topology_constraint) == HOSTNAME else None


@lru_cache(maxsize=4096)
def _holds(capacity: Capacity, demand: _Demand) -> bool:
    """Whether the resources add up, and the pieces of each size fit on the nodes."""
    nodes = [(dict(size), count) for size, count in capacity]
    return _total(demand) <= _total(capacity) and all(
        sum(count * _times(piece, node) for node, count in nodes) >= wanted
        for piece, wanted in demand
    )


def _times(piece: Amounts, node: Mapping[str, int]) -> int:
    return min(node.get(name, 0) // amount for name, amount in piece)


def _total(counted: Iterable[tuple[Amounts, int]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for size, count in counted:
        total.update({name: amount * count for name, amount in size})
    return total
