"""kube-scheduler, through the Workload API of Kubernetes 1.35 and later."""

from collections.abc import Mapping, Sequence
from copy import deepcopy

from grove_backends.api.types import Obj
from grove_backends.backends import requirements as asks
from grove_backends.backends.base import Backend, Options, Rendering
from grove_backends.backends.cluster import Cluster, present
from grove_backends.backends.diagnosis import conditions
from grove_backends.backends.gang import Gang
from grove_backends.backends.marks import Marks
from grove_backends.backends.priorities import PRIORITY_CLASS, by_highest, group_class, in_words
from grove_backends.backends.registration import register
from grove_backends.backends.requirements import by_total, enforced, ignored, refused
from grove_backends.objects.kinds import GANG, Kind

V1_35, V1_36, V1_37 = "v1alpha1", "v1alpha2", ("v1beta1", "v1alpha3")
WORKLOAD = Kind("scheduling.k8s.io", "workloads", "Workload", (*V1_37, V1_36, V1_35))
POD_GROUP = Kind("scheduling.k8s.io", "podgroups", "PodGroup", (*V1_37, V1_36))

_TEMPLATE = "gang"
# A PodGroup's priority ends at a billion, and theirs is two.
_SYSTEM_CLASSES = ("system-cluster-critical", "system-node-critical")


def older_workload_api(minor: int) -> str | None:
    """The `apiVersion` that Kubernetes 1.`minor` has, with "none" for none. None from 1.37 on."""
    if minor >= 37:
        return None
    return WORKLOAD.api_version({35: V1_35, 36: V1_36}.get(minor, "none"))


class DefaultOptions(Options):
    # A server without the TopologyAwareWorkloadScheduling gate drops the field in silence.
    topology_aware: bool = False


@register
class Default(Backend):
    """kube-scheduler, with the Workload API where the cluster has it."""

    name = "default"
    scheduler_names = ("default-scheduler",)
    writes = (WORKLOAD, POD_GROUP)
    reads = (PRIORITY_CLASS,)
    runs_without_api = True
    pod_affinity = True
    options: DefaultOptions = DefaultOptions()

    def render(self, gang: Gang, cluster: Cluster) -> Rendering:
        out = Rendering()
        out.verdicts = {
            asks.PRIORITY: enforced("set on every pod"),
            asks.CLAIMS: enforced("kube-scheduler allocates them"),
            asks.QUEUE: ignored("kube-scheduler has no queues"),
            asks.PREEMPTIBLE: ignored("kube-scheduler preempts by priority alone"),
        }
        version = cluster.version(WORKLOAD)
        if version is None or (version != V1_35 and cluster.version(POD_GROUP) is None):
            out.verdicts[asks.ALL_OR_NOTHING] = out.verdicts[asks.ROLE_MINIMUMS] = ignored(
                "all-or-nothing is not guaranteed: the cluster serves no Workload API "
                "(Kubernetes 1.35 or later), so pods are bound one by one"
            )
            out.verdicts[asks.MIXED_PRIORITIES] = enforced("each pod is scheduled by its own")
            out.seal = "no API"  # These pods cannot join a group once the API appears.
            return out

        # One flat group: groups that merely share a Workload are scheduled independently.
        count = max(1, gang.minimum)
        policy = {"gang": {"minCount": count}}
        owner = {"apiGroup": GANG.group, "kind": GANG.kind, "name": gang.podgang}
        gate = "GenericWorkload" if version in V1_37 else "GangScheduling"
        out.verdicts[asks.ALL_OR_NOTHING] = enforced(
            f"the group's minCount, given kube-scheduler's {gate} gate"
        )
        out.verdicts[asks.ROLE_MINIMUMS] = by_total(gang)
        if version == V1_35:
            spec = {"controllerRef": owner, "podGroups": [{"name": _TEMPLATE, "policy": policy}]}
            out.objects = [cluster.new(WORKLOAD, gang.name, spec)]
            out.marks = Marks(spec={"workloadRef": {"name": gang.name, "podGroup": _TEMPLATE}})
            out.seal = [version, count]
            return out

        priority = _priority(gang, cluster, out, alike=version in V1_37)
        group = present({"schedulingPolicy": policy, "priorityClassName": priority})
        key = next((scope.required for scope in gang.at("gang")), None)
        if key and self.options.topology_aware:
            group["schedulingConstraints"] = {"topology": [{"key": key}]}
            out.verdicts[asks.required("gang")] = enforced("the group's schedulingConstraints")
            out.backstop = True
        link: Obj = {"workloadRef": {"workloadName": gang.name, "templateName": _TEMPLATE}}
        if version == V1_36:
            template = {"workloadName": gang.name, "podGroupTemplateName": _TEMPLATE}
            link = {"podGroupTemplateRef": {"workload": template}}
        spec = {"controllerRef": owner, "podGroupTemplates": [{"name": _TEMPLATE, **group}]}
        out.objects = [
            cluster.new(WORKLOAD, gang.name, spec),
            cluster.new(POD_GROUP, gang.name, group | link),
        ]
        out.marks = Marks(spec={"schedulingGroup": {"podGroupName": gang.name}})
        fixed_count = None if version in V1_37 else count
        out.seal = [fixed_count, gang.priority_class_name, group.get("schedulingConstraints")]
        return out

    def revise(self, rendered: Obj, live: Obj) -> Obj:
        """The server drops and adds fields, and lets only the count change, from 1.37."""
        mutable = rendered["apiVersion"].endswith(V1_37)
        if live["metadata"].get("generation", 1) > 1 and not mutable:
            return rendered  # It was edited, so this server does not hold it immutable.
        spec = deepcopy(live["spec"])
        if mutable:
            _gang_policy(spec).update(_gang_policy(rendered["spec"]))
        return rendered | {"spec": spec}

    def audit_objects(self, rendered: Sequence[Obj], stored: Sequence[Obj]) -> Mapping[str, str]:
        broken = {}
        for ours, group in zip(rendered, stored, strict=True):
            if group["kind"] != POD_GROUP.kind:
                continue
            name = group["metadata"]["name"]
            said = {condition.get("type") for condition in conditions([group])}
            if group["apiVersion"].endswith(V1_37) and "PodGroupInitiallyScheduled" not in said:
                broken[asks.ALL_OR_NOTHING] = (
                    f"kube-scheduler has not looked at PodGroup {name}; "
                    "turn on its gate GenericWorkload"
                )
            if "schedulingConstraints" in ours["spec"].keys() - group["spec"].keys():
                broken[asks.required("gang")] = (
                    f"the API server dropped the schedulingConstraints of PodGroup {name}; turn "
                    "on the gate TopologyAwareWorkloadScheduling, or turn off topologyAware"
                )
        return broken


def _priority(gang: Gang, cluster: Cluster, out: Rendering, *, alike: bool) -> str | None:
    """If pods must be `alike`, kube-scheduler fails a group in which one has another priority."""
    name = group_class(gang, cluster)
    out.verdicts[asks.MIXED_PRIORITIES] = by_highest(gang, cluster)
    if alike:
        out.verdicts[asks.MIXED_PRIORITIES] = refused(
            f"kube-scheduler places a group only if all its pods have one priority, but "
            f"{in_words(gang)}; set priorityClassName on the set's template"
        )
    if name in _SYSTEM_CLASSES:
        out.verdicts[asks.PRIORITY] = refused(
            f"a PodGroup cannot have {name}; use a class of at most 1,000,000,000"
        )
    return name


def _gang_policy(spec: Obj) -> Obj:
    """Of a PodGroup, or of a Workload's one template."""
    policy: Obj = spec.get("podGroupTemplates", [spec])[0]["schedulingPolicy"]["gang"]
    return policy
