"""Kueue: a prebuilt Workload, which admits the gang's quota before kube-scheduler binds it."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

from grove_backends.api.types import Obj
from grove_backends.backends import requirements as asks
from grove_backends.backends.base import Backend, Blocker, Options, Rendering, queue_missing
from grove_backends.backends.cluster import Cluster, present
from grove_backends.backends.diagnosis import Diagnosis, classify, conditions
from grove_backends.backends.gang import Gang, Role, Scope, dns_label
from grove_backends.backends.keys import on_set, one_value, scopes_with, values_of
from grove_backends.backends.marks import Marks
from grove_backends.backends.priorities import PRIORITY_CLASS, by_highest, group_class
from grove_backends.backends.registration import register
from grove_backends.backends.requirements import Verdict, approximated, enforced, ignored, refused
from grove_backends.objects.kinds import Kind

WORKLOAD = Kind("kueue.x-k8s.io", "workloads", "Workload", ("v1beta2",))
QUEUE = Kind("kueue.x-k8s.io", "localqueues", "LocalQueue", ("v1beta2",))
CLUSTER_QUEUE, FLAVOR, TOPOLOGY, WORKLOAD_PRIORITY = (
    Kind("kueue.x-k8s.io", plural, kind, ("v1beta2",), namespaced=False)
    for plural, kind in (
        ("clusterqueues", "ClusterQueue"),
        ("resourceflavors", "ResourceFlavor"),
        ("topologies", "Topology"),
        ("workloadpriorityclasses", "WorkloadPriorityClass"),
    )
)

_KEY = "kueue.x-k8s.io/"
_PRIORITY = f"{_KEY}priority-class"
_REQUIRED, _PREFERRED = f"{_KEY}podset-required-topology", f"{_KEY}podset-preferred-topology"
_SLICES = f"{_KEY}podset-slice-required-topology"
_READ = (f"{_KEY}queue-name", f"{_KEY}managed", _PRIORITY, _REQUIRED, _PREFERRED)
_POD_ANNOTATIONS = {
    "required": _REQUIRED,
    "preferred": _PREFERRED,
    "podSetGroupName": f"{_KEY}podset-group-name",
}
# Where the CRD does not say.
_MAX_POD_SETS = 18
# Kueue's words for a pod set that it will not admit, however much quota there is.
_INVALID = ("satisfy LimitRange constraints", "resources validation failed", "DRA configuration")
_QUOTA_ONLY = approximated("quota is admitted for the whole gang, but pods are bound one by one")
_VERDICTS = {
    asks.ALL_OR_NOTHING: _QUOTA_ONLY,
    asks.ROLE_MINIMUMS: _QUOTA_ONLY,
    asks.QUEUE: enforced("the Workload's LocalQueue"),
    asks.PRIORITY: enforced("set on the Workload and every pod"),
    asks.MIN_RESOURCES: ignored("Kueue takes a gang's demand from its pods"),
    asks.PREEMPTIBLE: ignored("Kueue sets preemption for a whole ClusterQueue"),
}


class KueueOptions(Options):
    default_queue: str = "default"
    # None: if every flavor of the queue has a Topology, as Kueue then picks the nodes anyway.
    topology_aware: bool | None = None
    # Kueue admits no Workload with a claim whose device class is not in its deviceClassMappings.
    charge_claims: bool = True


@register
class Kueue(Backend):
    """Kueue, in front of kube-scheduler."""

    name = "kueue"
    writes = (WORKLOAD,)
    reads = (QUEUE, PRIORITY_CLASS, CLUSTER_QUEUE, FLAVOR, TOPOLOGY, WORKLOAD_PRIORITY)
    pod_affinity = True
    group_per_spare = True
    queue_keys = (f"{_KEY}queue-name",)
    claim_label = f"{_KEY}queue-name"
    own_keys = (_KEY,)
    hard_keys = (_REQUIRED, _SLICES, f"{_SLICES}-constraints")
    scheduling_gate = f"{_KEY}admission"
    needs_containers = True
    tested_with = "0.19.2"
    options: KueueOptions = KueueOptions()

    def render(self, gang: Gang, cluster: Cluster) -> Rendering:
        if len(gang.roles) > (most := cluster.max_items(WORKLOAD, "spec.podSets") or _MAX_POD_SETS):
            message = f"a Kueue Workload holds {most} roles, not {len(gang.roles)}"
            return Rendering(blocker=Blocker("TooManyRoles", message))
        queue = self.queue(gang) or ""
        # One pod too many in a role finishes the Workload for good.
        out = Rendering(verdicts=_VERDICTS | dict(_unread_keys(gang)), spares="own_group")
        out.blocker = _queue_blocker(queue, gang.namespace, cluster)
        out.scopes = scopes_with(gang, _REQUIRED, _PREFERRED, out.verdicts)
        gang = replace(gang, scopes=out.scopes)
        topologies, aware = _topologies(queue, gang.namespace, cluster), self.options.topology_aware
        aware = bool(topologies and all(topologies)) if aware is None else aware
        packs = _packs(gang, _levels(topologies, cluster), out.verdicts) if aware else {}
        roles = sorted(gang.roles, key=lambda role: role.label)
        out.verdicts[asks.CLAIMS] = self._claims_verdict(roles)
        spec: Obj = {
            "queueName": queue,
            "podSets": [_pod_set(gang, r, packs.get(r.name), self._charged(r)) for r in roles],
            **_priority(gang, cluster, out),
        }
        # The counts too: Kueue stops a group whose pods disagree on the total.
        shapes = [[r.minimum, r.shape.requests, r.shape.constraints()] for r in roles]
        out.seal = [queue, gang.priority_class_name, shapes, packs, *values_of(gang, _PRIORITY)]
        # Kueue leaves a Workload that has a controller to that controller's own integration.
        # Without the annotation, its admission does not wake the controller that ungates pods.
        of_pods = {f"{_KEY}is-group-workload": "true", **_of_provisioning(gang, out.verdicts)}
        out.objects = [
            cluster.new(WORKLOAD, gang.name, spec, ownerReferences=[], annotations=of_pods)
        ]

        labels = {
            f"{_KEY}managed": "true",
            f"{_KEY}queue-name": queue,
            f"{_KEY}pod-group-name": gang.name,
            f"{_KEY}prebuilt-workload-name": gang.name,
        }
        annotations = {
            f"{_KEY}pod-group-total-count": str(max(1, gang.minimum)),
            f"{_KEY}pod-group-serving": "true",
            # With this Kueue adds no finalizer, so a dead pod's name is free for its replacement.
            f"{_KEY}pod-suspending-parent": "grove-backends",
        }
        marks = {}
        for role in roles:
            own = {_POD_ANNOTATIONS[k]: v for k, v in packs.get(role.name, {}).items()}
            marks[role.name] = Marks(labels, annotations | own | {f"{_KEY}role-hash": role.label})
        out.marks = marks
        return out

    def _charged(self, role: Role) -> list[Obj]:
        """Kueue counts only the claims that are made from a template, one for each pod."""
        claims = role.shape.resource_claims if self.options.charge_claims else ()
        return [claim for claim in claims if claim.get("resourceClaimTemplateName")]

    def _claims_verdict(self, roles: Sequence[Role]) -> Verdict:
        for role in roles:
            shape, charged = role.shape, self._charged(role) if role.shape.pod_spec else []
            if shape.shared_claims or charged != shape.resource_claims:
                return approximated(
                    f"kube-scheduler allocates them, but some of {role.name} are not charged to "
                    "the queue, which counts only a pod's own claim templates"
                )
        return enforced("charged to the queue, and allocated by kube-scheduler")

    def audit_objects(self, rendered: Sequence[Obj], stored: Sequence[Obj]) -> Mapping[str, str]:
        if all((workload.get("status") or {}).get("admission") for workload in stored):
            return {}
        return {
            asks.QUEUE: f"Kueue has not admitted Workload {stored[0]['metadata']['name']}; turn "
            "on its pod integration for this namespace"
        }

    def revise(self, rendered: Obj, live: Obj) -> Obj:
        """Once pods rely on it, the one change is to give back the quota of those that left."""
        owners = live["metadata"].get("ownerReferences") or ()
        pods = sum(owner.get("kind") == "Pod" for owner in owners)  # Kueue adds one a member.
        edited = live["metadata"].get("generation", 1) > 1
        if edited and not pods and not (live.get("status") or {}).get("admission"):
            return rendered
        counts = {pod_set["name"]: pod_set["count"] for pod_set in rendered["spec"]["podSets"]}
        spec = dict(live["spec"])
        if pods <= sum(counts.values()):
            spec["podSets"] = [
                held | {"count": min(held.get("count", 1), counts.get(held["name"], 0))}
                for held in spec["podSets"]
            ]
        return rendered | {"spec": spec}

    def diagnose(
        self, objects: Sequence[Obj], pod_messages: Sequence[str], cluster: Cluster
    ) -> Diagnosis | None:
        for condition in conditions(objects):
            if condition.get("type") == "QuotaReserved" and condition.get("status") == "False":
                message = condition.get("message", "")
                if any(words in message for words in _INVALID):
                    return Diagnosis("PodRefused", message)
                found = classify([message])
                specific = found and found.reason in ("QueueMissing", "Topology")
                return found if specific else Diagnosis("OverQuota", message)
        return classify(pod_messages)


def _pod_set(gang: Gang, role: Role, pack: dict[str, str] | None, claims: list[Obj]) -> Obj:
    """Kueue computes quota, checks LimitRanges and asks for nodes by the template."""
    whole = {"containers": [{"name": "pod", "resources": {"requests": role.shape.requests}}]}
    spec = {**(role.shape.pod_spec or whole), **gang.constraints(role)}
    if claims and role.shape.pod_spec:
        spec["resourceClaims"] = claims
    names = {claim.get("name") for claim in claims}
    for field in ("initContainers", "containers"):
        if field in spec:
            spec[field] = [_with_claims(container, names) for container in spec[field]]
    template = {"spec": spec}
    return present(
        {"name": role.label, "count": role.minimum, "template": template, "topologyRequest": pack}
    )


def _with_claims(container: Obj, names: Container[object]) -> Obj:
    resources = dict(container.get("resources") or {})
    if kept := [claim for claim in resources.pop("claims", ()) if claim.get("name") in names]:
        resources["claims"] = kept
    return {**container, "resources": resources} if "resources" in container else container


def _priority(gang: Gang, cluster: Cluster, out: Rendering) -> Obj:
    """The Workload's fields. Kueue's own class wins, as it does for a Job."""
    kind, name = PRIORITY_CLASS, group_class(gang, cluster)
    out.verdicts[asks.MIXED_PRIORITIES] = by_highest(gang, cluster)
    if own := one_value(gang, _PRIORITY, out.verdicts):
        kind, name = WORKLOAD_PRIORITY, own
        out.verdicts[_PRIORITY] = enforced("the Workload's priorityClassRef")
        out.verdicts[asks.MIXED_PRIORITIES] = enforced(f"the label gives the Workload {own}")
    if name is None:
        return {}
    found = cluster.get(kind, name)
    if found is None and cluster.knows(kind):
        message = f"{kind.kind} {name!r} does not exist; create it, or name another"
        out.blocker = out.blocker or Blocker("PriorityClassMissing", message)
    reference = {"group": kind.group, "kind": kind.kind, "name": name}
    return {"priorityClassRef": reference, "priority": (found or {}).get("value", 0)}


def _topologies(queue: str, namespace: str, cluster: Cluster) -> list[str | None]:
    """The Topology of each flavor that the queue may assign."""
    local = (cluster.get(QUEUE, queue, namespace) or {}).get("spec") or {}
    shared = (cluster.get(CLUSTER_QUEUE, local.get("clusterQueue", "")) or {}).get("spec") or {}
    flavors = (f for group in shared.get("resourceGroups") or () for f in group.get("flavors", ()))
    specs = ((cluster.get(FLAVOR, flavor["name"]) or {}).get("spec") or {} for flavor in flavors)
    return [spec.get("topologyName") for spec in specs]


def _levels(topologies: Sequence[str | None], cluster: Cluster) -> set[str]:
    found = (cluster.get(TOPOLOGY, name) or {} for name in topologies if name)
    return {level["nodeLabel"] for t in found for level in (t.get("spec") or {}).get("levels", ())}


def _packs(gang: Gang, levels: set[str], verdicts: dict[str, Verdict]) -> dict[str, dict[str, str]]:
    """One request a role. Kueue then picks the nodes itself, so pod affinity is no fallback."""
    packs: dict[str, dict[str, str]] = {}
    verdicts[asks.SPREAD] = approximated("Kueue picks the nodes without reading them")
    for mode, requirement in (("required", asks.required), ("preferred", asks.preferred)):
        for scope in reversed(gang.scopes):
            if (key := getattr(scope, mode)) is None:
                continue
            name, pack = requirement(scope.level), {mode: key}
            if paired := _is_leader_and_workers(scope):
                pack["podSetGroupName"] = dns_label(scope.name)
            if levels and key not in levels:
                verdicts[name] = ignored(f"no Topology of the queue's flavors has the level {key}")
            elif (paired or len(scope.roles) == 1) and all(
                packs.get(role.name, pack) == pack for role in scope.roles
            ):
                packs.update((role.name, pack) for role in scope.roles)
                verdicts.setdefault(name, enforced("the pod sets' topologyRequest"))
            else:
                verdicts[name] = ignored(
                    "Kueue takes one constraint a role, and across roles only for a single pod "
                    "and one other role"
                )
    return packs


def _is_leader_and_workers(scope: Scope) -> bool:
    return len(scope.roles) == 2 and min(role.minimum for role in scope.roles) == 1


def _unread_keys(gang: Gang) -> Iterator[tuple[str, Verdict]]:
    """Kueue reads most of its keys only while it builds a Workload itself."""
    for key in sorted({key for role in gang.roles for key in role.shape.hints} | {*on_set(gang)}):
        if key.startswith(_SLICES):
            yield key, refused("make each slice a replica of a scaling group, with a constraint")
        elif key.startswith(_KEY) and key not in _READ:
            yield key, ignored("Kueue does not read it for a prebuilt Workload")


def _of_provisioning(gang: Gang, verdicts: dict[str, Verdict]) -> dict[str, str]:
    """Kueue hands these annotations of a Workload to its ProvisioningRequests."""
    keys = {*gang.annotations, *(key for role in gang.roles for key in role.shape.hints)}
    own = sorted(key for key in keys if key.startswith(f"provreq.{_KEY}"))
    return {key: value for key in own if (value := one_value(gang, key, verdicts))}


def _queue_blocker(name: str, namespace: str, cluster: Cluster) -> Blocker | None:
    if not cluster.knows(QUEUE):
        return None
    queue = cluster.get(QUEUE, name, namespace)
    if queue is None:
        return queue_missing(QUEUE, name)
    if (policy := (queue.get("spec") or {}).get("stopPolicy") or "None") != "None":
        return Blocker("QueueClosed", f"LocalQueue {name!r} is stopped: stopPolicy is {policy}")
    return None
