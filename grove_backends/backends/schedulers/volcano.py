"""Volcano: one PodGroup, with a task minimum a role and, from 1.14, a subgroup policy too."""

import re
from collections.abc import Sequence

import orjson
from pydantic import Field

from grove_backends.api import labels
from grove_backends.api.requests import total_resources
from grove_backends.api.types import Obj
from grove_backends.backends import requirements as asks
from grove_backends.backends.base import (
    Backend,
    Blocker,
    Options,
    Rendering,
    default_queue_field,
    queue_missing,
)
from grove_backends.backends.cluster import Cluster, present
from grove_backends.backends.diagnosis import Diagnosis, classify, conditions
from grove_backends.backends.gang import Gang, Role, Scope, dns_label
from grove_backends.backends.keys import is_among, one_value, values_of
from grove_backends.backends.marks import Marks
from grove_backends.backends.priorities import PRIORITY_CLASS, by_highest, group_class
from grove_backends.backends.registration import register
from grove_backends.backends.requirements import Verdict, approximated, enforced, ignored, refused
from grove_backends.objects.kinds import Kind

POD_GROUP = Kind("scheduling.volcano.sh", "podgroups", "PodGroup", ("v1beta1",))
QUEUE = Kind("scheduling.volcano.sh", "queues", "Queue", ("v1beta1",), namespaced=False)
HYPER_NODE = Kind("topology.volcano.sh", "hypernodes", "HyperNode", ("v1alpha1",), namespaced=False)

GROUP_LABEL = "grove.io/topology-group"
_MODE, _TIER = "volcano.sh/network-topology-mode", "volcano.sh/network-topology-highest-tier"
_MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
# Volcano reads these from a PodGroup. Its controller copies them only to the groups that it makes.
_OF_GROUP = tuple(
    f"volcano.sh/{name}"
    for name in (
        *("cooldown-time", "jdb-max-unavailable", "jdb-min-available", "revocable-zone"),
        "sla-waiting-time",
    )
)
_SCORING = {"Pack": "MostAllocated", "Spread": "LeastAllocated"}
_PREAMBLE = re.compile(r"^.*Origin reason is[^:]*: ")
_VERDICTS = {
    asks.ALL_OR_NOTHING: enforced("the PodGroup's minMember"),
    asks.ROLE_MINIMUMS: enforced("the PodGroup's minTaskMember"),
    asks.QUEUE: enforced("the PodGroup's queue"),
    asks.MIN_RESOURCES: approximated(
        "the action enqueue checks them against the queue and 120% of the cluster, "
        "and reserves nothing"
    ),
    asks.PRIORITY: enforced(
        "set on the PodGroup and every pod; without the action preempt it only orders gangs"
    ),
    asks.PREEMPTIBLE: enforced(
        "the annotation volcano.sh/preemptable, which the actions preempt and reclaim read"
    ),
}
_CANNOT_PREEMPT = approximated(
    "it orders the gang, but Volcano's action preempt skips a gang that has a networkTopology"
)
_NEEDS_PLUGIN = refused(
    "only Volcano's plugin network-topology-aware can hold it, and that is off by default; "
    "turn it on, and set the backend's option topologyPlugin"
)
_DRA = "its scheduler's predicate.DynamicResourceAllocationEnable"


class VolcanoOptions(Options):
    default_queue: str = "default"
    # The HyperNode tier of each node label key, where HyperNodes do not carry it as tierName.
    tiers: dict[str, int] = Field(default_factory=dict)
    # Adds requests.* and limits.* to minResources, for the resourcequota plugin.
    resource_quota: bool = False
    # The scheduler has network-topology-aware, which the operator has no right to look up.
    topology_plugin: bool = False
    # Preferred domains also become a soft networkTopology, which turns off preemption.
    soft_topology: bool = False
    # Whether the scheduler allocates claims. None goes by its release, as far as that shows.
    resource_claims: bool | None = None


@register
class Volcano(Backend):
    """Volcano, before and after 1.14."""

    name = "volcano"
    scheduler_names = ("volcano",)
    writes = (POD_GROUP,)
    reads = (QUEUE, HYPER_NODE, PRIORITY_CLASS)
    pod_affinity = True
    queue_keys = ("scheduling.grove.io/volcano-queue", "scheduling.volcano.sh/queue-name")
    own_keys = ("volcano.sh/",)
    hard_keys = (_TIER,)
    tested_with = "1.15.1"
    options: VolcanoOptions = VolcanoOptions()

    def render(self, gang: Gang, cluster: Cluster) -> Rendering:
        queue = self.queue(gang) or ""
        # A hard tier fails open when the network-topology-aware plugin is off.
        out = Rendering(verdicts=dict(_VERDICTS), backstop=True)
        out.blocker, out.defaults = _queue_blocker(queue, cluster), default_queue_field(self, gang)
        if any(r.minimum and r.shape.name and not r.shape.requests for r in gang.roles):
            out.verdicts[asks.ALL_OR_NOTHING] = out.verdicts[asks.ROLE_MINIMUMS] = approximated(
                "Volcano counts a pod that requests nothing as placed; give every pod a request"
            )

        has_policies = cluster.has_field(POD_GROUP, "spec.subGroupPolicy")
        # 1.12 and 1.13, which have no policies, hold a tier without the plugin.
        trusted = self.options.topology_plugin or not has_policies
        out.without_backstop = enforced("a hard networkTopology") if trusted else _NEEDS_PLUGIN
        out.verdicts[asks.CLAIMS] = self._claims(recent=has_policies)
        out.verdicts[asks.MIXED_PRIORITIES] = by_highest(gang, cluster)
        topologies: dict[tuple[str, str], Obj] = {}
        grouped: dict[str, Scope] = {}
        for scope in gang.scopes:
            # Policies do not nest, and a pod belongs to the first that matches it.
            free = has_policies and not any(role.name in grouped for role in scope.roles)
            if (scope.level == "gang" or free) and (found := self._topology(scope, cluster)):
                topologies[scope.level, scope.name] = found
                if scope.level == "group":
                    grouped.update((role.name, scope) for role in scope.roles)
        for level in asks.LEVELS if topologies else ():
            if all((level, s.name) in topologies for s in gang.at(level) if s.required):
                out.verdicts[asks.required(level)] = enforced(
                    "a hard networkTopology, given the network-topology-aware plugin"
                )

        if annotated := _annotated_topology(gang, cluster, out, trusted=trusted):
            topologies["gang", gang.podgang] = annotated
        if topologies:
            out.verdicts[asks.PRIORITY] = _CANNOT_PREEMPT

        spec = {
            "minMember": max(1, gang.minimum),
            "minTaskMember": {role.label: role.minimum for role in gang.roles},
            "minResources": self._min_resources(gang),
            "queue": queue,
            "priorityClassName": group_class(gang, cluster),
            "networkTopology": topologies.get(("gang", gang.podgang)),
            "subGroupPolicy": _policies(gang, topologies, grouped) if has_policies else None,
        }
        out.objects = [cluster.new(POD_GROUP, gang.name, spec, **self._passed_on(gang, out))]
        out.marks = {role.name: _marks(gang, role, grouped.get(role.name)) for role in gang.roles}
        # Otherwise spares can take another role's room, or must all fit in the domain.
        if has_policies and not topologies:
            out.spares = "at_once"
        return out

    def _claims(self, *, recent: bool) -> Verdict:
        """The CRDs of 1.14 and 1.15 are the same."""
        if self.options.resource_claims:
            return enforced("Volcano allocates them")
        if recent and self.options.resource_claims is None:
            return approximated(
                f"Volcano 1.15 allocates them, and 1.14 only with {_DRA}; "
                "confirm it with the backend's option resourceClaims"
            )
        return refused(
            f"Volcano would bind the pods with no devices; turn on {_DRA}, "
            "and set the backend's option resourceClaims"
        )

    def _passed_on(self, gang: Gang, out: Rendering) -> dict[str, dict[str, str]]:
        """The PodGroup's labels and annotations."""
        if values_of(gang, _MIN_MEMBER):
            out.verdicts[_MIN_MEMBER] = ignored("the minimum is the sum of minAvailable")
        translated = (*self.queue_keys, _MODE, _TIER, _MIN_MEMBER)
        tags, notes = (
            {k: v for k, v in held.items() if is_among(k, self.own_keys) and k not in translated}
            for held in (gang.labels, gang.annotations)
        )
        notes |= {k: value for k in _OF_GROUP if (value := one_value(gang, k, out.verdicts))}
        return {part: held for part, held in (("labels", tags), ("annotations", notes)) if held}

    def _topology(self, scope: Scope, cluster: Cluster) -> Obj | None:
        """None if no HyperNode has the tier, since Volcano would then place the pods anywhere."""
        if not cluster.has_field(POD_GROUP, "spec.networkTopology"):
            return None
        specs = [node.get("spec") or {} for node in cluster.all(HYPER_NODE)]
        assumed = cluster.offline and not specs
        if scope.required is None:
            return {"mode": "soft"} if self.options.soft_topology and (assumed or specs) else None
        if (tier := self.options.tiers.get(scope.required)) is not None:
            known = assumed or any(spec.get("tier") == tier for spec in specs)
            return {"mode": "hard", "highestTierAllowed": tier} if known else None
        known = assumed or any(spec.get("tierName") == scope.required for spec in specs)
        if known and cluster.has_field(POD_GROUP, "spec.networkTopology.highestTierName"):
            return {"mode": "hard", "highestTierName": scope.required}
        return None

    def _min_resources(self, gang: Gang) -> dict[str, str] | None:
        if not gang.minimum:
            return None
        plain = gang.min_resources
        if gang.given_resources:
            return plain
        found = plain | {"pods": str(gang.minimum)}
        if self.options.resource_quota:
            limits = total_resources((role.minimum, role.shape.limits) for role in gang.roles)
            found |= {f"requests.{name}": amount for name, amount in plain.items()}
            # Volcano would take limits.nvidia.com/gpu for a resource that no node has.
            found |= {f"limits.{name}": limits[name] for name in limits if "/" not in name}
        return found

    def revise(self, rendered: Obj, live: Obj) -> Obj:
        """Lets a gang that has been placed back into its queue.

        If it loses a pod while none of the others has started, Volcano admits it anew, and wants
        all of minResources on top of what the others hold. A large gang would wait for ever.
        """
        placed = any(condition.get("type") == "Scheduled" for condition in conditions([live]))
        if not (placed and _phase(live) == "Pending"):
            return rendered
        spec = {key: value for key, value in rendered["spec"].items() if key != "minResources"}
        return rendered | {"spec": spec}

    def diagnose(
        self, objects: Sequence[Obj], pod_messages: Sequence[str], cluster: Cluster
    ) -> Diagnosis | None:
        if found := classify(pod_messages):
            return found
        for group in objects:
            stuck = [c for c in conditions([group]) if c.get("type") == "Unschedulable"]
            # Volcano never takes the condition back, so a running group's is from before it ran.
            said = [c.get("message", "") for c in stuck if _phase(group) != "Running"]
            # What comes before the cause names a different pod in each cycle.
            if found := classify([_PREAMBLE.sub("", message) for message in said]):
                return found
            spec = group.get("spec") or {}
            cap = _cap(spec, cluster)
            if _phase(group) == "Pending" and said:
                return _not_admitted(cap)
            if any(map(_PREAMBLE.match, said)) or not any(map(_passed_over, pod_messages)):
                continue
            if _has_hard_topology(spec) and not (cap and _phase(group) == "Running"):
                return Diagnosis("Topology", "Volcano finds no HyperNode worth trying")
            if cap:
                return Diagnosis("OverQuota", f"Volcano tries no node for it, and {cap}")
            share = f"Queue {spec.get('queue')!r} has had its share of the cluster"
            return Diagnosis("NoRoom", f"Volcano tries no node for it, as it does once {share}")
        return None


def _annotated_topology(
    gang: Gang, cluster: Cluster, out: Rendering, *, trusted: bool
) -> Obj | None:
    """From Volcano's own two annotations. A tier names no node label, so nothing can guard it."""
    modes, tiers = values_of(gang, _MODE), values_of(gang, _TIER)
    if not (modes or tiers):
        return None
    hard = [mode.lower() for mode in modes] != ["soft"]
    tier = int(tiers[0]) if tiers and re.fullmatch(r"[0-9]{1,9}", tiers[0]) else None
    lost = refused if hard else ignored
    verdict = enforced("the PodGroup's networkTopology")
    if gang.at("gang"):
        verdict = lost("the set has a topologyConstraint too; remove one of them")
    elif modes[1:] or tiers[1:] or (tiers and tier is None):
        verdict = lost("give the whole set one mode, and one tier that is a whole number")
    elif not cluster.has_field(POD_GROUP, "spec.networkTopology"):
        verdict = lost("Volcano has no networkTopology before 1.12; upgrade it")
    elif not trusted:
        verdict = lost(_NEEDS_PLUGIN.detail)
    out.verdicts |= {key: verdict for key, values in ((_MODE, modes), (_TIER, tiers)) if values}
    if verdict.grade != "enforced":
        return None
    return {"mode": "hard" if hard else "soft", "highestTierAllowed": 1 if tier is None else tier}


def _phase(group: Obj) -> str | None:
    return (group.get("status") or {}).get("phase")


def _has_hard_topology(spec: Obj) -> bool:
    holders = (spec, *(spec.get("subGroupPolicy") or ()))
    return any((holder.get("networkTopology") or {}).get("mode") == "hard" for holder in holders)


def _not_admitted(cap: str | None) -> Diagnosis:
    """Only an Event tells a full queue from a full cluster."""
    hint = "the PodGroup's events name what is short"
    if cap is None:
        return Diagnosis("NoRoom", f"Volcano has not admitted it; {hint}")
    cause = f"{cap}, though the cluster may be full too"
    return Diagnosis("OverQuota", f"Volcano has not admitted it: {cause}; {hint}")


def _passed_over(message: str) -> bool:
    """Whether the gang's pods all exist, and some wait without a fault of any node's."""
    tally, _, waiting = message.rpartition("pod group is")[2].partition("; Pending: ")
    counts = {word: int(count) for count, word in re.findall(r"(\d+) (\w+)", tally)}
    minimum = counts.pop("minAvailable", 0)
    return "Unschedulable" in waiting and sum(counts.values()) >= minimum


def _cap(spec: Obj, cluster: Cluster) -> str | None:
    """How the group's queue, or the nearest one above it, limits what the group needs."""
    name, seen = spec.get("queue"), {"root"}  # Volcano may set the root's to the cluster's size.
    while name and name not in seen:
        seen.add(name)
        queue = (cluster.get(QUEUE, name) or {}).get("spec") or {}
        caps = queue.get("capability") or {}
        if capped := sorted(caps.keys() & (spec.get("minResources") or caps).keys()):
            limits = ", ".join(f"{resource} {caps[resource]}" for resource in capped)
            return f"Queue {name!r} is capped at {limits}"
        name = queue.get("parent")
    return None


def _policies(
    gang: Gang, topologies: dict[tuple[str, str], Obj], grouped: dict[str, Scope]
) -> list[Obj]:
    policies = []
    for scope in gang.at("group"):
        if topology := topologies.get(("group", scope.name)):
            size = sum(role.minimum for role in scope.roles)
            policies.append(_policy(GROUP_LABEL, _group_name(scope), size, topology))
    for role in gang.roles:
        if role.name not in grouped:
            topology = topologies.get(("role", role.name))
            policies.append(_policy(labels.CLIQUE, role.label, role.minimum, topology))
    return policies


def _group_name(scope: Scope) -> str:
    return dns_label(scope.name, ["group", scope.name])


def _policy(label: str, value: str, minimum: int, topology: Obj | None) -> Obj:
    return present(
        {
            "name": value,
            "labelSelector": {"matchLabels": {label: value}},
            "matchLabelKeys": [label],  # A selector alone matches no pod.
            "subGroupSize": max(1, minimum),
            "minSubGroups": min(1, minimum),
            "networkTopology": topology,
        }
    )


def _marks(gang: Gang, role: Role, group: Scope | None) -> Marks:
    pod_labels = {labels.CLIQUE: role.label}
    if group:
        pod_labels[GROUP_LABEL] = _group_name(group)
    annotations = {"scheduling.k8s.io/group-name": gang.name, "volcano.sh/task-spec": role.label}
    if gang.preemptible is not None:
        annotations["volcano.sh/preemptable"] = str(gang.preemptible).lower()
    if gang.placement in _SCORING:
        # Read only by the optional resource-strategy-fit plugin, so the core adds affinity too.
        weights = dict.fromkeys(sorted(role.shape.requests) or ["cpu"], 1)
        annotations["volcano.sh/resource-strategy-scoring-type"] = _SCORING[gang.placement]
        annotations["volcano.sh/resource-strategy-weight"] = orjson.dumps(weights).decode()
    return Marks(pod_labels, annotations)


def _queue_blocker(name: str, cluster: Cluster) -> Blocker | None:
    if not cluster.knows(QUEUE):
        return None
    queue = cluster.get(QUEUE, name)
    if queue is None:
        return queue_missing(QUEUE, name)
    if (state := (queue.get("status") or {}).get("state") or "Open") != "Open":
        return Blocker("QueueClosed", f"Queue {name!r} is {state}; open it, or name another")
    if any((other.get("spec") or {}).get("parent") == name for other in cluster.all(QUEUE)):
        return Blocker("QueueClosed", f"Queue {name!r} has child queues; name one of those")
    return None
