"""The little that planning needs of nodes: their labels, and how large each domain is."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import orjson

from grove_backends.api.quantity import parse_quantity
from grove_backends.api.types import Obj
from grove_backends.backends.marks import REQUIRED
from grove_backends.objects.meta import labels_of
from grove_backends.objects.selectors import meets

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
    # The key, value and effect of those that keep pods away.
    taints: tuple[tuple[str, str, str], ...] = ()
    name: str = ""


def amounts(resources: Mapping[str, str]) -> Amounts:
    found = ((name, int(parse_quantity(text) * 1000)) for name, text in resources.items())
    return frozenset((name, amount) for name, amount in found if amount > 0)


def parse_node(obj: Obj) -> Node:
    cordoned = obj.get("spec", {}).get("unschedulable")
    allocatable = {} if cordoned else obj.get("status", {}).get("allocatable", {})
    taints = (
        (t["key"], t.get("value", ""), t["effect"]) for t in obj.get("spec", {}).get("taints", ())
    )
    keeping_away = tuple(taint for taint in taints if taint[2] != "PreferNoSchedule")
    name = obj["metadata"].get("name", "")
    return Node(labels_of(obj), amounts(allocatable), keeping_away, name)


def placement_of(pod_spec: Obj) -> bytes:
    """What says which nodes a pod may use, as text, by which answers can be remembered."""
    affinity = pod_spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {})
    fields = [
        pod_spec.get("nodeSelector", {}),
        affinity.get("nodeSelectorTerms", []),
        pod_spec.get("tolerations", []),
    ]
    return orjson.dumps(fields, option=orjson.OPT_SORT_KEYS)


def _admits(node: Node, selector: Obj, terms: Sequence[Obj], tolerations: Sequence[Obj]) -> bool:
    tests = (term.get("matchExpressions", ()) for term in terms or [{}])
    return (
        selector.items() <= node.labels.items()
        and any(all(meets(node.labels, test) for test in term) for term in tests)
        and all(any(_tolerates(t, *taint) for t in tolerations) for taint in node.taints)
    )


def _tolerates(toleration: Obj, key: str, value: str, effect: str) -> bool:
    named = toleration.get("key", "") in ("", key) and toleration.get("effect", "") in ("", effect)
    return named and (
        toleration.get("operator") == "Exists" or toleration.get("value", "") == value
    )


def domains_of(nodes: Iterable[Node], key: str, placements: Collection[bytes] = ()) -> Domains:
    """Of the nodes that any of the `placements` may use, or of all."""
    wishes = [orjson.loads(placement) for placement in placements]
    sizes: dict[str, Counter[Amounts]] = defaultdict(Counter)
    for node in nodes:
        value = node.labels.get(key)
        if node.allocatable and value and (not wishes or any(_admits(node, *w) for w in wishes)):
            sizes[value][node.allocatable] += 1
    alike = defaultdict(list)
    for value, counted in sizes.items():
        alike[frozenset(counted.items())].append(value)
    return alike
