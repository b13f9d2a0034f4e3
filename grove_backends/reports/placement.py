"""Where a set's pods are, by the levels of its topology, and whether its constraints hold."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.backends.gang import gang_view
from grove_backends.kube.client import ApiError, Client
from grove_backends.objects import kinds
from grove_backends.objects.meta import annotations_of, is_deleted, labels_of, status_of
from grove_backends.reports.snapshot import SetSnapshot, name_of, own_pods

_ZONE = {"domain": "zone", "key": "topology.kubernetes.io/zone"}


async def read_placement(client: Client, snapshot: SetSnapshot) -> Obj:
    pods = await own_pods(client, snapshot.manifest)
    nodes: dict[str, Mapping[str, str]] = {}
    try:
        async for page in client.pages(kinds.NODE, None, {}, metadata_only=True):
            nodes |= {name_of(node): labels_of(node) for node in page["items"]}
        bindings = await client.list(kinds.BINDING)
    except ApiError as error:
        if error.status != 403:
            raise
        return placement(snapshot.gangs, pods, nodes, []) | {"unavailable": error.message}
    return placement(snapshot.gangs, pods, nodes, bindings)


def placement(
    gangs: Sequence[Obj],
    pods: Sequence[Obj],
    nodes: Mapping[str, Mapping[str, str]],
    bindings: Sequence[Obj],
) -> Obj:
    """`nodes` are their labels, by name. Nothing is known of a pod whose node is not there."""
    live = [
        pod
        for pod in sorted(pods, key=lambda pod: (len(name_of(pod)), name_of(pod)))
        if not is_deleted(pod) and status_of(pod).get("phase") not in ("Succeeded", "Failed")
    ]
    levels = _levels(gangs, nodes, bindings)
    by_clique: dict[str, list[Obj]] = defaultdict(list)
    rows = []
    for pod in live:
        node, tags = pod["spec"].get("nodeName"), labels_of(pod)
        domains = {level["domain"]: nodes.get(node, {}).get(level["key"]) for level in levels}
        row = {"name": name_of(pod), "gang": tags.get(labels.PODGANG), "node": node}
        rows.append(row := row | {"clique": tags.get(labels.CLIQUE), "domains": domains})
        if node in nodes:
            by_clique[row["clique"]].append(row)
    names = {level["key"]: level["domain"] for b in bindings for level in b["spec"]["levels"]}
    names |= {level["key"]: level["domain"] for level in levels}
    constraints = [
        found | {"domain": names.get(found["key"], found["key"])}
        for gang in gangs
        for found in _constraints(gang, by_clique, nodes)
    ]
    return {"levels": levels, "pods": rows, "constraints": constraints}


def _levels(
    gangs: Sequence[Obj], nodes: Mapping[str, Mapping[str, str]], bindings: Sequence[Obj]
) -> list[Obj]:
    """Widest first, of the set's binding or the cluster's only one. Nodes come below them all."""
    named = {annotations_of(gang).get(labels.TOPOLOGY_NAME) for gang in gangs}
    chosen = [binding for binding in bindings if name_of(binding) in named] or bindings
    levels = chosen[0]["spec"]["levels"] if len(chosen) == 1 else [_ZONE]
    return [
        {"domain": level["domain"], "key": level["key"]}
        for level in levels
        if level["key"] != labels.HOSTNAME and any(level["key"] in tags for tags in nodes.values())
    ]


def _constraints(
    gang: Obj, by_clique: Mapping[str, list[Obj]], nodes: Mapping[str, Mapping[str, str]]
) -> Iterator[Obj]:
    view = gang_view(gang)

    def judged(scope: str, mode: str, key: str, roles: Sequence[str], pinned: str | None) -> Obj:
        found: dict[str | None, list[str]] = defaultdict(list)
        for row in (row for role in roles for row in by_clique.get(role, ())):
            found[nodes[row["node"]].get(key)].append(row["name"])
        # The domain that has the most of them is taken for the right one.
        sizes = {value: len(names) for value, names in found.items() if value is not None}
        home = pinned or max(sizes, key=lambda value: sizes[value], default=None)
        outside = [
            name for value, names in found.items() if value != home or not home for name in names
        ]
        return {
            "scope": scope,
            "mode": mode,
            "key": key,
            "value": home,
            "holds": not outside,
            "podsOutside": outside,
        }

    for scope in view.scopes:
        kind = "clique" if scope.level == "role" else scope.level
        roles = [role.name for role in scope.roles]
        for mode, key in (("required", scope.required), ("preferred", scope.preferred)):
            if key:
                yield judged(f"{kind} {scope.name}", mode, key, roles, None)
    if view.pinned_domain:
        key, value = view.pinned_domain
        roles = [role.name for role in view.roles]
        yield judged(f"gang {view.podgang} with its replica", "required", key, roles, value)
