"""Each clique's podSpec: what Kubernetes would refuse later, and what the operator needs."""

from collections.abc import Collection, Iterator

from grove_backends.api import labels
from grove_backends.api.builtin_types import check_type, struct
from grove_backends.api.podcliqueset import SetSpec
from grove_backends.api.problems import Problem, join_path, show
from grove_backends.api.rules import containers, paths, placement, resources, syntax
from grove_backends.api.rules.fields import between, listed, one_of, single
from grove_backends.api.types import Obj

_RESTART_POLICIES = ("Always", "OnFailure", "Never")
_NOT_IN_A_TEMPLATE = {
    "nodeName": ("it would bypass the scheduler and the gang", "use a nodeSelector instead"),
    "ephemeralContainers": ("a pod cannot be created with these", "use kubectl debug instead"),
}
_DNS_POLICIES = ("ClusterFirst", "ClusterFirstWithHostNet", "Default", "None")
_OUR_LABELS = {
    labels.MANAGED_BY,
    labels.PART_OF,
    labels.NAME,
    labels.COMPONENT,
    labels.REPLICA_INDEX,
    labels.PODGANG,
    labels.CLIQUE,
    labels.POD_INDEX,
    labels.TEMPLATE_HASH,
    labels.BACKEND,
    labels.EPOCH,
    labels.COHORT,
}
_OUR_LABELS_IN_A_GROUP = {
    *_OUR_LABELS,
    labels.GROUP,
    labels.GROUP_REPLICA_INDEX,
    labels.GROUP_POD_INDEX,
}


def check(spec: SetSpec, newer: Collection[str]) -> Iterator[Problem]:
    scheduler = None
    for clique_path, clique in paths.cliques(spec):
        path, pod = f"{clique_path}.spec.podSpec", clique.spec.pod_spec
        malformed = False
        for problem in check_type(pod, "V1PodSpec", path, newer):
            malformed = True
            yield problem
        if not malformed:
            yield from _check_pod(path, pod)
        if name := pod.get("schedulerName"):
            scheduler = scheduler or name
            if name != scheduler:
                cause = f"{show(name)} differs from an earlier clique's {show(scheduler)}"
                yield Problem(f"{path}.schedulerName", cause, "use one scheduler for the whole set")


def warn(set_name: str, spec: SetSpec) -> Iterator[Problem]:
    grouped = paths.group_of(spec)
    same = {labels.MANAGED_BY: labels.MANAGER, labels.PART_OF: set_name}
    for path, clique in paths.cliques(spec):
        ours = _OUR_LABELS_IN_A_GROUP if clique.name in grouped else _OUR_LABELS
        for key, value in clique.labels.items():
            if key in ours and value != same.get(key):
                cause = f"the operator replaces it, so no selector finds the pods by {show(value)}"
                yield Problem(join_path(f"{path}.labels", key), cause, "use a key of your own")
        for field in ("hostname", "subdomain"):
            if clique.spec.pod_spec.get(field):
                cause = "the operator replaces it, to give each pod its own address"
                yield Problem(f"{path}.spec.podSpec.{field}", cause, "remove it")
        yield from _missing_volumes(f"{path}.spec.podSpec", clique.spec.pod_spec)


def _missing_volumes(path: str, pod: Obj) -> Iterator[Problem]:
    """Only a warning: secret and sidecar injectors add volumes that templates mount."""
    if next(check_type(pod, "V1PodSpec", path), None):
        return
    volumes = {labels.WAITER_VOLUME, *(volume["name"] for volume in pod.get("volumes") or ())}
    for at, container in listed(path, pod, "initContainers") + listed(path, pod, "containers"):
        for place, mount in listed(at, container, "volumeMounts"):
            if mount["name"] not in volumes:
                cause = f"the pod has no volume named {show(mount['name'])}"
                yield Problem(f"{place}.name", cause, "add it, unless an admission policy does")


def _check_pod(path: str, pod: Obj) -> Iterator[Problem]:
    for field, (cause, remedy) in _NOT_IN_A_TEMPLATE.items():
        if pod.get(field):
            yield Problem(f"{path}.{field}", cause, remedy)
    if policy := pod.get("restartPolicy"):
        yield from syntax.known([(f"{path}.restartPolicy", policy)], _RESTART_POLICIES, "a policy")
    yield from one_of(path, pod, "dnsPolicy", *_DNS_POLICIES)
    if pod.get("dnsPolicy") == "None" and not (pod.get("dnsConfig") or {}).get("nameservers"):
        remedy = "list one in dnsConfig.nameservers"
        yield Problem(f"{path}.dnsPolicy", "with None the pod has no name server", remedy)
    for field in ("serviceAccountName", "priorityClassName", "runtimeClassName"):
        if pod.get(field):
            yield from syntax.dns_subdomain(f"{path}.{field}", pod[field])
    yield from between(path, pod, "activeDeadlineSeconds", 1)
    yield from resources.check_pod(f"{path}.resources", pod.get("resources") or {})
    yield from placement.check(path, pod)
    if not pod["containers"]:
        yield Problem(f"{path}.containers", "the pod has no container", "add at least one")
    first, main = listed(path, pod, "initContainers"), listed(path, pod, "containers")
    volumes = listed(path, pod, "volumes")
    yield from _check_names(first + main, reserved=labels.WAITER_CONTAINER)
    yield from _check_names(volumes, reserved=labels.WAITER_VOLUME)
    sources = struct("V1Volume").fields.keys() - {"name"}
    for at, volume in volumes:
        yield from single(at, volume, "V1Volume", among=sources, optional=True)
    for at, container in first + main:
        yield from containers.check(at, container)
    for at, container in first:
        yield from containers.check_init(at, container)
    yield from _check_host_ports(main, host_network=bool(pod.get("hostNetwork")))


def _check_names(entries: list[tuple[str, Obj]], reserved: str) -> Iterator[Problem]:
    names = [(f"{path}.name", entry["name"]) for path, entry in entries]
    yield from syntax.unique(names)
    for path, name in names:
        yield from syntax.dns_label(path, name)
        if name == reserved:
            yield Problem(path, f"{show(name)} is reserved for start-up ordering", "rename it")


def _check_host_ports(main: list[tuple[str, Obj]], *, host_network: bool) -> Iterator[Problem]:
    taken = []
    for at, port in (entry for path, c in main for entry in listed(path, c, "ports")):
        inside, outside = port["containerPort"], port.get("hostPort")
        if host_network and outside and outside != inside:
            cause = f"on the host's network it must equal containerPort, which is {show(inside)}"
            yield Problem(f"{at}.hostPort", cause, "remove it")
        elif outside or host_network:
            address = f"{port.get('hostIP') or ''}:{outside or inside}"
            taken.append((at, f"{address}/{port.get('protocol') or 'TCP'}"))
    yield from syntax.unique(taken, "use each port of the host once")
