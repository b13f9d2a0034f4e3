"""KAI Scheduler: one PodGroup, with a subgroup a role and a parent a topology group."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic.alias_generators import to_camel

from grove_backends.api.durations import parse_duration
from grove_backends.api.labels import HOSTNAME
from grove_backends.api.rules import syntax
from grove_backends.api.types import Obj
from grove_backends.backends import fractions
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
from grove_backends.backends.diagnosis import Diagnosis, Reason, classify, conditions
from grove_backends.backends.gang import Gang, Scope, dns_label
from grove_backends.backends.keys import one_value, scopes_with, values_of, verdict_name
from grove_backends.backends.marks import Marks
from grove_backends.backends.priorities import PRIORITY_CLASS, by_highest, group_class
from grove_backends.backends.registration import register
from grove_backends.backends.requirements import Verdict, enforced, ignored, refused
from grove_backends.objects.kinds import BINDING, Kind

POD_GROUP = Kind("scheduling.run.ai", "podgroups", "PodGroup", ("v2alpha2",))
QUEUE = Kind("scheduling.run.ai", "queues", "Queue", ("v2",), namespaced=False)
TOPOLOGY = Kind("kai.scheduler", "topologies", "Topology", ("v1alpha1",), namespaced=False)
CONFIG = Kind("kai.scheduler", "configs", "Config", ("v1",), namespaced=False)

_KEY = "kai.scheduler/"
_PRIORITY_LABEL = "priorityClassName"
_REQUIRED, _PREFERRED = f"{_KEY}topology-required-placement", f"{_KEY}topology-preferred-placement"
_SEGMENT = f"{_KEY}segment-topology-required-placement"
# Only KAI's pod grouper reads these, and it does not see our pods.
_GROUPER_ONLY = {
    f"{_KEY}batch-min-member": ignored("the minimum is the sum of minAvailable"),
    f"{_KEY}segment-size": ignored("make each segment a replica of a scaling group"),
    f"{_KEY}segment-topology-preferred-placement": ignored("put it on a scaling group"),
    _SEGMENT: refused("make each segment a replica of a scaling group, with a topologyConstraint"),
}
_MAX_LEVELS = 16
_NEVER = "-1s"
_PREEMPTIBILITY = {True: "preemptible", False: "non-preemptible", None: None}
_REASONS: dict[str, Reason] = {
    "QueueDoesNotExist": "QueueMissing",
    "NonPreemptibleOverQuota": "OverQuota",
    "OverLimit": "OverQuota",
}
_VERDICTS = {
    asks.ALL_OR_NOTHING: enforced("the PodGroup's minimums are placed together"),
    asks.ROLE_MINIMUMS: enforced("a subgroup a role"),
    asks.QUEUE: enforced("the PodGroup's queue"),
    asks.PRIORITY: enforced("set on the PodGroup and every pod"),
    asks.PREEMPTIBLE: enforced("the PodGroup's preemptibility"),
    asks.CLAIMS: enforced("KAI allocates them"),
    asks.MIN_RESOURCES: ignored("KAI takes a gang's demand from its pods"),
    asks.SPREAD: ignored("KAI does not read topologySpreadConstraints"),
}


class KaiOptions(Options):
    default_queue: str = "default-queue"
    # None reads it from KAI's Config object.
    gpu_sharing: bool | None = None


@register
class Kai(Backend):
    """KAI Scheduler 0.15 or later."""

    name = "kai"
    scheduler_names = ("kai-scheduler",)
    writes = (POD_GROUP,)
    reads = (QUEUE, CONFIG, BINDING, PRIORITY_CLASS)
    pod_affinity = True
    queue_keys = ("kai.scheduler/queue",)
    own_keys = (_KEY, _PRIORITY_LABEL)
    hard_keys = (_REQUIRED, _SEGMENT)
    topology_kind = TOPOLOGY
    tested_with = "0.17.0"
    options: KaiOptions = KaiOptions()

    def render(self, gang: Gang, cluster: Cluster) -> Rendering:
        if not cluster.has_field(POD_GROUP, "spec.minSubGroup"):
            message = "KAI before 0.15 moves pods into groups of its own; upgrade to 0.15 or later"
            return Rendering(blocker=Blocker("UnsuitableRelease", message))
        queue = self.queue(gang) or ""
        verdicts = _VERDICTS | {asks.GPU_FRACTION: self._sharing(gang, cluster)}
        verdicts[asks.MIXED_PRIORITIES] = by_highest(gang, cluster)
        verdicts |= {key: verdict for key, verdict in _GROUPER_ONLY.items() if values_of(gang, key)}
        gang = self._with_annotated_topology(gang, cluster, verdicts)
        constraints = self._constraints(gang, cluster, verdicts)
        pool = _node_pool(gang, cluster, verdicts)
        spec = {
            "minMember": max(1, gang.minimum),
            "queue": queue,
            "priorityClassName": _priority_class(gang, cluster, verdicts),
            "preemptibility": _preemptibility(gang, verdicts),
            "preemptionDelay": _duration(gang, cluster, "preemption-delay", verdicts),
            "topologyConstraint": constraints.get(("gang", gang.podgang)),
            "subGroups": _subgroups(gang, constraints),
        }
        if stale := _duration(gang, cluster, "staleness-grace-period", verdicts):
            spec["stalenessGracePeriod"] = stale
        elif gang.termination_delay and cluster.has_field(POD_GROUP, "spec.stalenessGracePeriod"):
            # KAI evicts the whole group, even where a set restarts a part of it, later or never.
            spec["stalenessGracePeriod"] = gang.termination_delay if gang.handwritten else _NEVER
        elif gang.termination_delay:
            verdicts["terminationDelay"] = ignored(
                "KAI before 0.17 evicts an incomplete gang after its own grace period, "
                "60 s by default"
            )
        annotations = {"pod-group-name": gang.name, "kai.scheduler/skip-podgrouper": "true"}
        return Rendering(
            objects=[cluster.new(POD_GROUP, gang.name, spec, **({"labels": pool} if pool else {}))],
            marks={
                role.name: Marks({"kai.scheduler/subgroup-name": role.label}, annotations)
                for role in gang.roles
            },
            verdicts=verdicts,
            blocker=_queue_blocker(queue, cluster),
            spares="at_once",
            defaults=default_queue_field(self, gang),
            scopes=gang.scopes,
        )

    def configured_keys(self, cluster: Cluster) -> tuple[str, ...]:
        return (_pool_key(cluster),)

    def _with_annotated_topology(
        self, gang: Gang, cluster: Cluster, verdicts: dict[str, Verdict]
    ) -> Gang:
        if name := one_value(gang, key := f"{_KEY}topology", verdicts):
            if gang.topology_name is None:
                gang = replace(gang, topology_name=name)
            used = self._topology_name(gang, cluster)
            verdicts[key] = enforced("the PodGroup's topology")
            if name not in (used, gang.topology_name):
                verdicts[key] = ignored(f"the set's topologyConstraint uses {used}")
        if not (values_of(gang, _REQUIRED) or values_of(gang, _PREFERRED)):
            return gang
        topology = cluster.get(TOPOLOGY, self._topology_name(gang, cluster) or "") or {}
        levels = (topology.get("spec") or {}).get("levels") or ()
        aliases = {level.get("alias"): level["nodeLabel"] for level in levels}
        scopes = scopes_with(gang, _REQUIRED, _PREFERRED, verdicts, lambda v: aliases.get(v, v))
        return replace(gang, scopes=scopes)

    def _sharing(self, gang: Gang, cluster: Cluster) -> Verdict:
        for role in gang.roles:
            if role.shape.hints:
                whole = "nvidia.com/gpu" in role.shape.limits
                for key, cause, remedy in fractions.faults(role.shape.hints, whole):
                    return refused(f"{key} of {role.name}: {cause}; {remedy}")
        sharing = self.options.gpu_sharing
        if sharing is None:
            admission = [(c.get("spec") or {}).get("admission") or {} for c in cluster.all(CONFIG)]
            sharing = all(section.get("gpuSharing") for section in admission)
        if not sharing:
            return refused("GPU sharing is off in KAI; set global.gpuSharing in its chart")
        return enforced("KAI reads the pods' annotations, and rejects them if sharing is off")

    def _constraints(
        self, gang: Gang, cluster: Cluster, verdicts: dict[str, Verdict]
    ) -> dict[tuple[str, str], Obj]:
        """By level and scope name. What is left unanswered falls to pod affinity."""
        if not gang.scopes or cluster.version(TOPOLOGY) is None:
            return {}
        name = self._topology_name(gang, cluster)
        if name is None:
            return {}
        topology = cluster.get(TOPOLOGY, name)
        levels = _levels(topology) if topology else []
        members = [role.name for scope in gang.at("group") for role in scope.roles]
        overlapping = len(set(members)) < len(members)  # A subgroup has one parent.

        found = {}
        for scope in gang.scopes:
            if scope.level == "group" and overlapping:
                continue
            constraint = {}
            for field, requirement, key in (
                ("requiredTopologyLevel", asks.required(scope.level), scope.required),
                ("preferredTopologyLevel", asks.preferred(scope.level), scope.preferred),
            ):
                if key is None:
                    continue
                assumed = cluster.offline and topology is None
                fault = None if assumed else _level_fault(name, levels, scope, key)
                if fault:
                    verdicts[requirement] = ignored(fault)
                verdicts.setdefault(requirement, enforced(f"{field} over Topology {name}"))
                # An unknown level blocks the gang, which is right only if it is required.
                if not fault or requirement in asks.HARD:
                    constraint[field] = key
            if constraint:
                found[str(scope.level), scope.name] = {"topology": name, **constraint}
        return found

    def _topology_name(self, gang: Gang, cluster: Cluster) -> str | None:
        if gang.topology_name is None:
            keys = {key for s in gang.scopes for key in (s.required, s.preferred) if key}
            fitting = [t for t in cluster.all(TOPOLOGY) if keys.issubset(_levels(t))]
            return min((str(t["metadata"]["name"]) for t in fitting), default=None)
        binding = cluster.get(BINDING, gang.topology_name) or {}
        for entry in (binding.get("spec") or {}).get("schedulerTopologyBindings") or ():
            if entry.get("schedulerName") in self.scheduler_names:
                return str(entry["topologyReference"])
        return gang.topology_name

    def topology_spec(self, keys: Sequence[str]) -> Obj:
        if HOSTNAME in keys:  # KAI allows no level below the node.
            keys = keys[: keys.index(HOSTNAME) + 1]
        return {"levels": [{"nodeLabel": key} for key in keys[:_MAX_LEVELS]]}

    def diagnose(
        self, objects: Sequence[Obj], pod_messages: Sequence[str], cluster: Cluster
    ) -> Diagnosis | None:
        history = conditions(objects, "schedulingConditions")
        latest = max(history, key=lambda c: int(c.get("transitionID") or 0), default={})
        reasons = latest.get("reasons") or [latest]
        for entry in reasons:
            if entry.get("reason") in _REASONS:
                return Diagnosis(_REASONS[entry["reason"]], entry.get("message", ""))
        return classify([*pod_messages, *(entry.get("message", "") for entry in reasons)])


def _pool_key(cluster: Cluster) -> str:
    sections = ((config.get("spec") or {}).get("global") or {} for config in cluster.all(CONFIG))
    return next(filter(None, (s.get("nodePoolLabelKey") for s in sections)), f"{_KEY}node-pool")


def _node_pool(gang: Gang, cluster: Cluster, verdicts: dict[str, Verdict]) -> dict[str, str]:
    """The label by which one of KAI's shards takes the PodGroup."""
    if not (pool := one_value(gang, key := _pool_key(cluster), verdicts, refused)):
        return {}
    if problem := next(syntax.label_value(key, pool), None):
        verdicts[key] = refused(f"{problem.cause}; {problem.remedy}")
        return {}
    verdicts[key] = enforced("the PodGroup's label")
    return {key: pool}


def _priority_class(gang: Gang, cluster: Cluster, verdicts: dict[str, Verdict]) -> str | None:
    """The label wins over the pods' class, as in KAI's pod grouper."""
    if not (name := one_value(gang, _PRIORITY_LABEL, verdicts)):
        return group_class(gang, cluster)
    label = verdict_name(_PRIORITY_LABEL)
    if cluster.knows(PRIORITY_CLASS) and cluster.get(PRIORITY_CLASS, name) is None:
        verdicts[label] = ignored(f"PriorityClass {name!r} does not exist; create it")
        return group_class(gang, cluster)
    verdicts[label] = enforced("the PodGroup's priorityClassName")
    verdicts[asks.MIXED_PRIORITIES] = enforced(f"the label gives the PodGroup {name}")
    return name


def _preemptibility(gang: Gang, verdicts: dict[str, Verdict]) -> str | None:
    by_policy = _PREEMPTIBILITY[gang.preemptible]
    if not (value := one_value(gang, key := f"{_KEY}preemptibility", verdicts)):
        return by_policy
    if value not in _PREEMPTIBILITY.values():
        verdicts[key] = ignored(f"{value!r} is neither preemptible nor non-preemptible")
    elif by_policy not in (None, value):
        verdicts[key] = ignored("schedulingPolicy.preemptible says otherwise")
    else:
        verdicts[key] = enforced("the PodGroup's preemptibility")
        return value
    return by_policy


def _duration(gang: Gang, cluster: Cluster, name: str, verdicts: dict[str, Verdict]) -> str | None:
    """From the annotation that is named after a field. Only a grace period can be negative."""
    if not (value := one_value(gang, key := f"{_KEY}{name}", verdicts)):
        return None
    field = to_camel(name.replace("-", "_"))
    if not cluster.has_field(POD_GROUP, f"spec.{field}"):
        verdicts[key] = ignored(f"this release of KAI has no {field}")
        return None
    with suppress(ValueError):
        if parse_duration(value) >= 0 or field == "stalenessGracePeriod":
            verdicts[key] = enforced(f"the PodGroup's {field}")
            return value
    verdicts[key] = ignored(f"{value!r} is not a duration such as 90s or 5m")
    return None


def _levels(topology: Obj) -> list[str]:
    return [level["nodeLabel"] for level in (topology.get("spec") or {}).get("levels") or ()]


def _level_fault(name: str, levels: list[str], scope: Scope, key: str) -> str | None:
    if not levels:
        return f"KAI's Topology {name!r} does not exist; create its ClusterTopologyBinding"
    if key not in levels:
        return f"KAI's Topology {name!r} has no level {key}"
    if scope.required in levels and levels.index(key) < levels.index(scope.required):
        return f"{key} is wider than the required {scope.required}, so it adds nothing"
    return None


def _subgroups(gang: Gang, constraints: dict[tuple[str, str], Obj]) -> list[Obj]:
    subgroups, parents = [], {}
    taken = {role.label for role in gang.roles}
    for scope in gang.at("group"):
        if constraint := constraints.get(("group", scope.name)):
            name = dns_label(scope.name)
            if name in taken:  # Parents and leaves share one namespace.
                name = dns_label(scope.name, ["group", len(taken)])
            taken.add(name)
            subgroups.append({"name": name, "topologyConstraint": constraint})
            parents.update({role.name: name for role in scope.roles})
    for role in gang.roles:
        leaf = {
            "name": role.label,
            "minMember": role.minimum,
            "parent": parents.get(role.name),
            "topologyConstraint": constraints.get(("role", role.name)),
        }
        subgroups.append(present(leaf))
    return subgroups


def _queue_blocker(name: str, cluster: Cluster) -> Blocker | None:
    if not cluster.knows(QUEUE):
        return None
    queue = cluster.get(QUEUE, name)
    if queue is None:
        return queue_missing(QUEUE, name)
    if (parent := _parent(queue)) and cluster.get(QUEUE, parent) is None:
        return Blocker("QueueMissing", f"{parent!r}, the parent of Queue {name!r}, does not exist")
    if any(_parent(other) == name for other in cluster.all(QUEUE)):
        return Blocker("QueueClosed", f"Queue {name!r} has child queues; name one of those")
    return None


def _parent(queue: Obj) -> str | None:
    return (queue.get("spec") or {}).get("parentQueue") or None
