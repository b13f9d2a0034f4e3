"""The scheduling policy, the priority class and the termination delay."""

from collections.abc import Iterator

from grove_backends.api.builtin_types import check_type
from grove_backends.api.podcliqueset import Template
from grove_backends.api.podgang import GangSpec
from grove_backends.api.problems import Problem, join_path
from grove_backends.api.rules import syntax


def check(path: str, holder: Template | GangSpec) -> Iterator[Problem]:
    if holder.termination_delay is not None:
        yield from syntax.positive_duration(f"{path}.terminationDelay", holder.termination_delay)
    if holder.priority_class_name:
        yield from syntax.dns_subdomain(f"{path}.priorityClassName", holder.priority_class_name)
    policy, path = holder.scheduling_policy, f"{path}.schedulingPolicy"
    if policy is None:
        return
    # Schedulers take it as a label. Some queues are paths with capitals, like root.Team.
    yield from syntax.label_value(f"{path}.queue", policy.queue or "")
    for backend, queue in (policy.queues or {}).items():
        field = join_path(f"{path}.queues", backend)
        yield from syntax.label_value(field, queue)
        if not queue:
            yield Problem(field, "the queue's name is empty", "name a queue, or remove the entry")
    if policy.fallback:
        field, backends = f"{path}.fallback.backends", policy.fallback.backends
        if not backends:
            yield Problem(field, "the list is empty", "name a backend, or remove fallback")
        entries = ((f"{field}[{i}]", name) for i, name in enumerate(backends))
        yield from syntax.unique(entries, "list each backend once")
    for name, quantity in policy.min_resources.items():
        field = join_path(f"{path}.minResources", name)
        yield from syntax.label_key(field, name)
        yield from check_type(quantity, "quantity", field)
