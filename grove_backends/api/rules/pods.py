"""Each clique's podSpec: what Kubernetes would refuse later, and what the operator needs."""

import re
from collections.abc import Iterator

from grove_backends.api import labels
from grove_backends.api.builtin_types import check_type
from grove_backends.api.podcliqueset import SetSpec
from grove_backends.api.problems import Problem, join_path, show
from grove_backends.api.quantity import parse_quantity
from grove_backends.api.rules import paths, syntax
from grove_backends.api.types import Obj

_VARIABLE = re.compile(r"(?!\.$|\.\.)[-._a-zA-Z][-._a-zA-Z0-9]*")
_RESTART_POLICIES = ("Always", "OnFailure", "Never")
_NOT_IN_A_TEMPLATE = {
    "nodeName": ("it would bypass the scheduler and the gang", "use a nodeSelector instead"),
    "ephemeralContainers": ("a pod cannot be created with these", "use kubectl debug instead"),
}


def check(spec: SetSpec) -> Iterator[Problem]:
    scheduler = None
    for clique_path, clique in paths.cliques(spec):
        path, pod = f"{clique_path}.spec.podSpec", clique.spec.pod_spec
        malformed = False
        for problem in check_type(pod, "V1PodSpec", path):
            malformed = True
            yield problem
        if not malformed:
            yield from _check_pod(path, pod)
        if name := pod.get("schedulerName"):
            scheduler = scheduler or name
            if name != scheduler:
                cause = f"{show(name)} differs from an earlier clique's {show(scheduler)}"
                yield Problem(f"{path}.schedulerName", cause, "use one scheduler for the whole set")


def warn(spec: SetSpec) -> Iterator[Problem]:
    for path, clique in paths.cliques(spec):
        for field in ("hostname", "subdomain"):
            if clique.spec.pod_spec.get(field):
                cause = "the operator replaces it, to give each pod its own address"
                yield Problem(f"{path}.spec.podSpec.{field}", cause, "remove it")


def _listed(path: str, holder: Obj, field: str) -> list[tuple[str, Obj]]:
    return [(f"{path}.{field}[{i}]", item) for i, item in enumerate(holder.get(field) or ())]


def _check_pod(path: str, pod: Obj) -> Iterator[Problem]:
    for field, (cause, remedy) in _NOT_IN_A_TEMPLATE.items():
        if pod.get(field):
            yield Problem(f"{path}.{field}", cause, remedy)
    if policy := pod.get("restartPolicy"):
        yield from syntax.known([(f"{path}.restartPolicy", policy)], _RESTART_POLICIES, "a policy")
    yield from syntax.labels(f"{path}.nodeSelector", pod.get("nodeSelector") or {})
    if not pod["containers"]:
        yield Problem(f"{path}.containers", "the pod has no container", "add at least one")
    containers = _listed(path, pod, "initContainers") + _listed(path, pod, "containers")
    yield from _check_names(containers, reserved=labels.WAITER_CONTAINER)
    yield from _check_names(_listed(path, pod, "volumes"), reserved=labels.WAITER_VOLUME)
    for container_path, container in containers:
        yield from _check_container(container_path, container)


def _check_names(entries: list[tuple[str, Obj]], reserved: str) -> Iterator[Problem]:
    names = [(f"{path}.name", entry["name"]) for path, entry in entries]
    yield from syntax.unique(names)
    for path, name in names:
        yield from syntax.dns_label(path, name)
        if name == reserved:
            yield Problem(path, f"{show(name)} is reserved for start-up ordering", "rename it")


def _check_container(path: str, container: Obj) -> Iterator[Problem]:
    if not container.get("image"):
        yield Problem(f"{path}.image", "the container has no image", "name one")
    variables = [(f"{at}.name", entry["name"]) for at, entry in _listed(path, container, "env")]
    yield from syntax.unique(variables, "set it once")
    for field, name in variables:
        if not _VARIABLE.fullmatch(name):
            remedy = 'use letters, digits, "_", "-" and ".", and do not start with a digit'
            yield Problem(field, f"{show(name)} is not a valid variable name", remedy)
    resources = container.get("resources") or {}
    for name, request in (resources.get("requests") or {}).items():
        limit = (resources.get("limits") or {}).get(name)
        if None not in (request, limit) and parse_quantity(request) > parse_quantity(limit):
            cause = f"the request {show(request)} is above the limit {show(limit)}"
            field = join_path(f"{path}.resources.requests", name)
            yield Problem(field, cause, "lower it, or raise the limit")
