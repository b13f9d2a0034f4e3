"""Watches nodes for the planner."""

from collections.abc import Callable, Mapping, Set

from grove_backends.kube.client import Client
from grove_backends.kube.informer import Informer
from grove_backends.objects import kinds
from grove_backends.plan.nodes import Domains, Node, domains_of, parse_node

_REMEMBERED = 64


class Nodes:
    """`labels` and `domains` may be called from any thread."""

    def __init__(self, client: Client, on_relabel: Callable[[str, Set[str]], None]) -> None:
        self._on_relabel = on_relabel
        self.informer = Informer(client, kinds.NODE, parse=parse_node, on_change=self._changed)
        self._domains: dict[tuple[str, frozenset[bytes]], Domains] = {}

    def labels(self, name: str) -> Mapping[str, str]:
        node = self.informer.get("", name)
        return node.labels if node else {}

    def domains(self, key: str, placements: frozenset[bytes]) -> Domains:
        if len(self._domains) > _REMEMBERED:
            self._domains = {}
        # A change meanwhile replaces the dictionary, so an outdated answer is not kept.
        known = self._domains
        if (key, placements) not in known:
            known[key, placements] = domains_of(list(self.informer.values()), key, placements)
        return known[key, placements]

    def _changed(self, old: Node | None, new: Node | None) -> None:
        if old != new:
            self._domains = {}
        if old and new and old.labels != new.labels:
            self._on_relabel(new.name, {key for key, _ in old.labels.items() ^ new.labels.items()})
