"""A ClusterTopologyBinding."""

from collections.abc import Iterator

from grove_backends.api.binding import BindingSpec
from grove_backends.api.problems import Problem
from grove_backends.api.rules import paths, syntax


def check(spec: BindingSpec) -> Iterator[Problem]:
    domains = paths.items("spec.levels", (level.domain for level in spec.levels), "domain")
    keys = list(paths.items("spec.levels", (level.key for level in spec.levels), "key"))
    yield from syntax.unique(domains)
    yield from syntax.unique(keys, "give each level its own node label")
    for path, key in keys:
        yield from syntax.label_key(path, key)
    listed, entries = "spec.schedulerTopologyBindings", spec.scheduler_topology_bindings
    schedulers = paths.items(listed, (entry.scheduler_name for entry in entries), "schedulerName")
    yield from syntax.unique(schedulers, "list a scheduler once")
    for index, entry in enumerate(entries):
        yield from syntax.dns_subdomain(
            f"{listed}[{index}].topologyReference", entry.topology_reference
        )
