"""The little that planning needs of nodes: their labels, and how large each domain is."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from grove_backends.api.quantity import parse_quantity
from grove_backends.api.types import Obj
from grove_backends.objects.meta import labels_of

# Resources by name, in thousandths.
Amounts = frozenset[tuple[str, int]]
# How many nodes of each size a domain has.
Capacity = frozenset[tuple[Amounts, int]]
# The values of one node label, by the capacity of the domains that they name.
Domains = Mapping[Capacity, Sequence[str]]


class Node(NamedTuple):
    labels: Mapping[str, str]
    # Empty while it is cordoned.
    allocatable: Amounts


def amounts(resources: Mapping[str, str]) -> Amounts:
    found = ((name, int(parse_quantity(text) * 1000)) for name, text in resources.items())
    return frozenset((name, amount) for name, amount in found if amount > 0)


def parse_node(obj: Obj) -> Node:
    cordoned = obj.get("spec", {}).get("unschedulable")
    allocatable = {} if cordoned else obj.get("status", {}).get("allocatable", {})
    return Node(labels_of(obj), amounts(allocatable))


def domains_of(nodes: Iterable[Node], key: str) -> Domains:
    sizes: dict[str, Counter[Amounts]] = defaultdict(Counter)
    for node in nodes:
        if node.allocatable and (value := node.labels.get(key)):
            sizes[value][node.allocatable] += 1
    alike = defaultdict(list)
    for value, counted in sizes.items():
        alike[frozenset(counted.items())].append(value)
    return alike
