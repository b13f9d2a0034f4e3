"""Kueue: a prebuilt Workload, which admits the gang's quota before kube-scheduler binds it."""

from collections.abc import Sequence

from grove_backends.api.types import Obj
from grove_backends.backends import requirements as asks
from grove_backends.backends.base import Backend, Blocker, Options, Rendering, queue_missing
from grove_backends.backends.cluster import Cluster, present
from grove_backends.backends.diagnosis import Diagnosis, classify, conditions
from grove_backends.backends.gang import Gang, Role
from grove_backends.backends.marks import Marks
from grove_backends.backends.registration import register
from grove_backends.backends.requirements import Verdict, approximated, enforced, ignored
from grove_backends.objects.kinds import Kind

WORKLOAD = Kind("kueue.x-k8s.io", "workloads", "Workload", ("v1beta2",))
QUEUE = Kind("kueue.x-k8s.io", "localqueues", "LocalQueue", ("v1beta2",))
PRIORITY_CLASS = Kind(
    "scheduling.k8s.io", "priorityclasses", "PriorityClass", ("v1",), namespaced=False
)

_KEY = "kueue.x-k8s.io/"
_MAX_POD_SETS = 18
# Kueue's words for a pod set that it will not admit, however much quota there is.
_INVALID = ("satisfy LimitRange constraints", "resources validation failed")
_AS_ONE_CONTAINER = (
    "Kueue sees each pod as one container with no limits, so raise the LimitRange's maximum and "
    "default limit for containers to the whole pod's request"
)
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
    # A Workload that asks for topology is never admitted to a flavor that has none.
    topology_aware: bool = False


@register
class Kueue(Backend):
    """Kueue, in front of kube-scheduler."""

    name = "kueue"
    writes = (WORKLOAD,)
    reads = (QUEUE, PRIORITY_CLASS)
    pod_affinity = True
    group_per_spare = True
    queue_keys = (f"{_KEY}queue-name",)
    claim_label = f"{_KEY}queue-name"
    tested_with = "0.19.2"
    options: KueueOptions = KueueOptions()

    def render(self, gang: Gang, cluster: Cluster) -> Rendering:
        if len(gang.roles) > _MAX_POD_SETS:
            message = f"a Kueue Workload holds {_MAX_POD_SETS} roles, not {len(gang.roles)}"
            return Rendering(blocker=Blocker("TooManyRoles", message))
        queue = self.queue(gang) or ""
        # One pod too many in a role finishes the Workload for good.
        out = Rendering(verdicts=dict(_VERDICTS), spares="own_group")
        out.blocker = _queue_blocker(queue, gang.namespace, cluster)
        packs = _topology(gang, out.verdicts) if self.options.topology_aware else {}
        roles = sorted(gang.roles, key=lambda role: role.label)
        spec: Obj = {
            "queueName": queue,
            "podSets": [_pod_set(gang, role, packs.get(role.name)) for role in roles],
        }
        if name := gang.priority_class_name:
            found = cluster.get(PRIORITY_CLASS, name)
            if found is None and cluster.knows(PRIORITY_CLASS):
                message = f"PriorityClass {name!r} does not exist; create it, or name another"
                out.blocker = out.blocker or Blocker("PriorityClassMissing", message)
            reference = {"group": PRIORITY_CLASS.group, "kind": PRIORITY_CLASS.kind, "name": name}
            spec |= {"priorityClassRef": reference, "priority": (found or {}).get("value", 0)}
        # The counts too: Kueue stops a group whose pods disagree on the total.
        shapes = [[r.minimum, r.shape.requests, r.shape.constraints()] for r in roles]
        out.seal = [queue, gang.priority_class_name, shapes, packs]
        # Kueue leaves a Workload that has a controller to that controller's own integration.
        # Without the annotation, its admission does not wake the controller that ungates pods.
        of_pods = {f"{_KEY}is-group-workload": "true"}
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
            own = {f"{_KEY}podset-{k}-topology": v for k, v in packs.get(role.name, {}).items()}
            marks[role.name] = Marks(labels, annotations | own | {f"{_KEY}role-hash": role.label})
        out.marks = marks
        return out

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
                    return Diagnosis("PodRefused", f"{message}; {_AS_ONE_CONTAINER}")
                found = classify([message])
                specific = found and found.reason in ("QueueMissing", "Topology")
                return found if specific else Diagnosis("OverQuota", message)
        return classify(pod_messages)


def _pod_set(gang: Gang, role: Role, pack: dict[str, str] | None) -> Obj:
    """Quota is computed from the template, so one container carries the whole pod's request."""
    container = {"name": "pod", "resources": {"requests": role.shape.requests}}
    template = {"spec": {"containers": [container], **gang.constraints(role)}}
    return present(
        {"name": role.label, "count": role.minimum, "template": template, "topologyRequest": pack}
    )


def _topology(gang: Gang, verdicts: dict[str, Verdict]) -> dict[str, dict[str, str]]:
    """One request a role. Kueue then picks the nodes itself, so pod affinity is no fallback."""
    packs: dict[str, dict[str, str]] = {}
    for mode, requirement in (("required", asks.required), ("preferred", asks.preferred)):
        for scope in reversed(gang.scopes):
            if (key := getattr(scope, mode)) is None:
                continue
            name, pack = requirement(scope.level), {mode: key}
            if len(scope.roles) == 1 and packs.setdefault(scope.roles[0].name, pack) == pack:
                verdicts.setdefault(name, enforced("the pod set's topologyRequest"))
            else:
                verdicts[name] = ignored("Kueue takes one constraint a role, and none across roles")
    return packs


def _queue_blocker(name: str, namespace: str, cluster: Cluster) -> Blocker | None:
    if not cluster.knows(QUEUE):
        return None
    queue = cluster.get(QUEUE, name, namespace)
    if queue is None:
        return queue_missing(QUEUE, name)
    if (policy := (queue.get("spec") or {}).get("stopPolicy") or "None") != "None":
        return Blocker("QueueClosed", f"LocalQueue {name!r} is stopped: stopPolicy is {policy}")
    return None
