"""What an edit would do to a set's pods, step by step."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache, partial
from itertools import pairwise

from grove_backends.api import labels
from grove_backends.api.problems import Problem
from grove_backends.api.quantity import format_quantity, parse_quantity
from grove_backends.api.requests import pod_requests
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from grove_backends.objects.meta import is_deleted, labels_of, status_of
from grove_backends.plan.cliqueset.acceptance import References, binding_levels
from grove_backends.plan.cliqueset.stored import last_accepted
from grove_backends.plan.edits.ideal import NEW_NODE, IdealCluster
from grove_backends.plan.edits.simulation import Simulation, TooLong
from grove_backends.plan.gang.observed import Objects
from grove_backends.plan.nodes import domains_of, parse_node
from grove_backends.plan.preview import preview
from grove_backends.plan.world import World

MOST_PODS = 2000
# In the order in which a step is told.
ACTIONS = ("removeExtra", "remove", "restart", "add", "addExtra")


@dataclass(frozen=True)
class Live:
    owner: Obj
    children: Objects
    references: References = field(default_factory=References)
    nodes: Sequence[Obj] = ()


@dataclass
class Outlook:
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    # The names of pods, by action.
    steps: list[dict[str, list[str]]] = field(default_factory=list)
    # Requests beyond the present ones: the most at any time, and those at the end.
    peak: dict[str, str] = field(default_factory=dict)
    lasting: dict[str, str] = field(default_factory=dict)
    available_now: int = 0
    least_available: int = 0
    # The ready pods of each clique, over all replicas.
    ready_now: dict[str, int] = field(default_factory=dict)
    least_ready: dict[str, int] = field(default_factory=dict)
    # The set's condition Ready, once nothing more happens.
    end: Obj = field(default_factory=dict)

    def pods(self, action: str) -> list[str]:
        return [*{name: None for step in self.steps for name in step.get(action, ())}]


class TooLarge(Exception):
    """The message states the limit."""


def outlook(live: Live, edited: Obj, world: World, now: float) -> Outlook:
    """`edited` is the whole set after the edit."""
    running = last_accepted(live.owner, live.children.get(kinds.REVISION, {}).values())
    checked = preview(
        edited,
        world.registry,
        world.cluster,
        settings=world.settings,
        others=list(live.references.bindings.values()),
        previous=running.manifest if running else None,
        pods=False,
    )
    result = Outlook(checked.problems, checked.warnings)
    if checked.blocker:
        result.problems.append(
            Problem("", f"{checked.blocker.reason}: {checked.blocker.message}", "")
        )
    if result.problems:
        return result
    check_size(max(_pods_asked_for(edited), len(live.children.get(kinds.POD, ()))))

    name = edited["metadata"]["name"]
    world, node_labels = _with_nodes(world, live)
    cluster = IdealCluster({**live.children, kinds.SET: {name: live.owner}}, node_labels, now)
    cluster.put(kinds.SET, edited)
    simulation = Simulation(cluster, world, live.references, live.nodes)
    result.available_now = status_of(live.owner).get("availableReplicas", 0)
    try:
        _watch(simulation, cluster, result)
    except TooLong:
        raise TooLarge(
            "the rollout has too many steps to preview; the limit is about 200 steps of single "
            "pods, or 30 of a group's replicas"
        ) from None
    if (accepted := find(simulation.owner, "Accepted")).get("status") == "False":
        return Outlook([Problem("", accepted["message"], "")], result.warnings)
    end = find(simulation.owner, "Ready")
    result.end = {"ready": end.get("status") == "True"} | {
        key: end.get(key, "") for key in ("reason", "message")
    }
    return result


def check_size(pods: int) -> None:
    if pods > MOST_PODS:
        raise TooLarge(f"a preview takes sets of up to {MOST_PODS:,} pods, and this has {pods:,}")


def _pods_asked_for(manifest: Obj) -> int:
    template = manifest["spec"]["template"]
    groups = template.get("podCliqueScalingGroups") or ()
    copies = {name: _replicas(group, 1) for group in groups for name in group["cliqueNames"]}
    each = sum(_replicas(c["spec"], 1) * copies.get(c["name"], 1) for c in template["cliques"])
    return each * _replicas(manifest["spec"], 0)


def _replicas(holder: Obj, default: int) -> int:
    return default if holder.get("replicas") is None else int(holder["replicas"])


def _with_nodes(world: World, live: Live) -> tuple[World, dict[str, Mapping[str, str]]]:
    nodes = {node["metadata"]["name"]: parse_node(node) for node in live.nodes}
    keys = (key for found in live.references.bindings.values() for _, key in binding_levels(found))
    tags = {name: node.labels for name, node in nodes.items()}
    tags[NEW_NODE] = dict.fromkeys(keys, "new")
    world = World(
        world.registry,
        world.cluster,
        world.settings,
        node_labels=lambda name: tags.get(name, {}),
        domains=cache(partial(domains_of, list(nodes.values()))),
    )
    return world, tags


def _watch(simulation: Simulation, cluster: IdealCluster, result: Outlook) -> None:
    gauge, first = _Gauge(cluster), _places(cluster)
    held, ready = gauge.read()
    present, peak = held, dict(held)
    result.ready_now, result.least_ready = dict(ready), dict(ready)
    result.least_available = result.available_now
    ends = [0]
    for waits in simulation.run():
        if waits:
            ends += [len(cluster.journal)] * (len(cluster.journal) > ends[-1])
            continue
        held, ready = gauge.read()
        peak |= {name: amount for name, amount in held.items() if amount > peak.get(name, 0)}
        result.least_ready = {role: min(n, ready[role]) for role, n in result.least_ready.items()}
        available = status_of(simulation.owner).get("availableReplicas", 0)
        result.least_available = min(result.least_available, available)
    result.peak, result.lasting = _beyond(peak, present), _beyond(held, present)
    last, seen = _places(cluster), set(first)
    steps = (_step(cluster.journal[a:b], first, last, seen) for a, b in pairwise(ends))
    result.steps = [step for step in steps if step]


def _step(
    entries: Sequence[tuple[str, Obj]], first: set[str], last: set[str], seen: set[str]
) -> dict[str, list[str]]:
    """A pod in a place that was `seen` before is the second half of a restart."""
    by_action: dict[str, dict[str, None]] = defaultdict(dict)
    for verb, pod in entries:
        was, will_be = _place(pod) in first, _place(pod) in last
        if verb == "delete":
            action = "restart" if will_be else "remove" if was else "removeExtra"
            if action == "remove":
                # An extra may take the place that a scale-in has freed.
                first.remove(_place(pod))
        elif _place(pod) in seen and (was or will_be):
            continue
        else:
            seen.add(_place(pod))
            action = "add" if will_be else "addExtra"
        by_action[action][pod["metadata"]["name"]] = None
    return {action: list(by_action[action]) for action in ACTIONS if action in by_action}


def _place(pod: Obj) -> str:
    """What a pod shares with its successor, which may have another name."""
    return str(pod["spec"].get("hostname") or pod["metadata"]["name"])


def _places(cluster: IdealCluster) -> set[str]:
    return {_place(pod) for pod in cluster.objects[kinds.POD].values() if not is_deleted(pod)}


def _beyond(amounts: dict[str, Fraction], present: dict[str, Fraction]) -> dict[str, str]:
    more = {name: amount - present.get(name, 0) for name, amount in sorted(amounts.items())}
    return {name: format_quantity(amount, name) for name, amount in more.items() if amount > 0}


class _Gauge:
    def __init__(self, cluster: IdealCluster) -> None:
        self._cluster = cluster
        # Each pod's clique and requests, by UID.
        self._known: dict[str, tuple[str, tuple[tuple[str, str], ...]]] = {}

    def read(self) -> tuple[dict[str, Fraction], Counter[str]]:
        """What the pods request, terminating ones too, and how many of each clique are ready."""
        sizes: Counter[tuple[tuple[str, str], ...]] = Counter()
        ready: Counter[str] = Counter()
        for pod in self._cluster.all_pods():
            if pod.uid not in self._known:
                obj = self._cluster.objects[kinds.POD][pod.name]
                self._known[pod.uid] = _role(obj), tuple(pod_requests(obj["spec"]).items())
            role, size = self._known[pod.uid]
            sizes[size] += pod.phase not in ("Failed", "Succeeded")
            ready[role] += pod.live and pod.ready
        held: dict[str, Fraction] = defaultdict(Fraction)
        for size, pods in sizes.items():
            for name, amount in size:
                held[name] += pods * parse_quantity(amount)
        return held, ready


def _role(pod: Obj) -> str:
    tags = labels_of(pod)
    keys = (labels.PART_OF, labels.REPLICA_INDEX)
    parent, index = (labels.GROUP, labels.GROUP_REPLICA_INDEX) if labels.GROUP in tags else keys
    return tags.get(labels.CLIQUE, "").removeprefix(f"{tags.get(parent)}-{tags.get(index)}-")
