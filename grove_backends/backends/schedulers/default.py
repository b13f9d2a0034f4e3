"""kube-scheduler, through the Workload API of Kubernetes 1.35 and later."""

from grove_backends.api.types import Obj
from grove_backends.backends import requirements as asks
from grove_backends.backends.base import Backend, Options, Rendering
from grove_backends.backends.cluster import Cluster, Kind, present
from grove_backends.backends.discovery import register
from grove_backends.backends.gang import Gang
from grove_backends.backends.marks import Marks
from grove_backends.backends.requirements import by_total, enforced, ignored

V1_35, V1_36, V1_37 = "v1alpha1", "v1alpha2", ("v1beta1", "v1alpha3")
WORKLOAD = Kind("scheduling.k8s.io", "workloads", "Workload", (*V1_37, V1_36, V1_35))
POD_GROUP = Kind("scheduling.k8s.io", "podgroups", "PodGroup", (*V1_37, V1_36))

_TEMPLATE = "gang"
# Before 1.37 a group keeps the count it was created with, which this annotation records.
_FIXED_COUNT = "grove.io/min-count"


class DefaultOptions(Options):
    # A server without the TopologyAwareWorkloadScheduling gate drops the field in silence.
    topology_aware: bool = False


@register
class Default(Backend):
    """kube-scheduler, with the Workload API where the cluster has it."""

    name = "default"
    scheduler_names = ("default-scheduler",)
    writes = (WORKLOAD, POD_GROUP)
    runs_without_api = True
    pod_affinity = True
    options: DefaultOptions = DefaultOptions()

    def render(self, gang: Gang, cluster: Cluster) -> Rendering:
        out = Rendering()
        out.verdicts = {
            asks.PRIORITY: enforced("set on every pod"),
            asks.QUEUE: ignored("kube-scheduler has no queues"),
            asks.PREEMPTIBLE: ignored("kube-scheduler preempts by priority alone"),
        }
        version = cluster.version(WORKLOAD)
        if version is None or (version != V1_35 and cluster.version(POD_GROUP) is None):
            out.verdicts[asks.ALL_OR_NOTHING] = out.verdicts[asks.ROLE_MINIMUMS] = ignored(
                "all-or-nothing is not guaranteed: the cluster serves no Workload API "
                "(Kubernetes 1.35 or later), so pods are bound one by one"
            )
            return out

        # One flat group: groups that merely share a Workload are scheduled independently.
        count = max(1, gang.minimum)
        policy = {"gang": {"minCount": count}}
        fixed = {} if version in V1_37 else {"annotations": {_FIXED_COUNT: str(count)}}
        owner = {"apiGroup": "scheduler.grove.io", "kind": "PodGang", "name": gang.podgang}
        gate = "" if version in V1_37 else ", given kube-scheduler's GangScheduling gate"
        out.verdicts[asks.ALL_OR_NOTHING] = enforced(f"the group's minCount{gate}")
        out.verdicts[asks.ROLE_MINIMUMS] = by_total(gang)
        if version == V1_35:
            spec = {"controllerRef": owner, "podGroups": [{"name": _TEMPLATE, "policy": policy}]}
            out.objects = [cluster.new(WORKLOAD, gang.name, spec, **fixed)]
            out.marks = Marks(spec={"workloadRef": {"name": gang.name, "podGroup": _TEMPLATE}})
            out.seal = [version, count]
            return out

        group = present({"schedulingPolicy": policy, "priorityClassName": gang.priority_class_name})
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
            cluster.new(WORKLOAD, gang.name, spec, **fixed),
            cluster.new(POD_GROUP, gang.name, group | link, **fixed),
        ]
        out.marks = Marks(spec={"schedulingGroup": {"podGroupName": gang.name}})
        out.seal = [fixed, gang.priority_class_name, group.get("schedulingConstraints")]
        return out

    def revise(self, rendered: Obj, live: Obj) -> Obj:
        """Only the count may differ from the live spec, where the server drops and adds fields."""
        metadata, spec = rendered["metadata"], rendered["spec"]
        policy = next(iter(_groups(spec).values()))[0]
        field = "policy" if "policy" in policy else "schedulingPolicy"
        policy = policy[field]
        created = (live["metadata"].get("annotations") or {}).get(_FIXED_COUNT, "")
        if _FIXED_COUNT in metadata.get("annotations", ()) and created.isdecimal():
            policy = {"gang": {"minCount": int(created)}}
            annotations = metadata["annotations"] | {_FIXED_COUNT: created}
            metadata = metadata | {"annotations": annotations}
        held = live.get("spec") or {}
        if "schedulingPolicy" in spec:
            spec = {name: held[name] for name in spec if name in held} | {field: policy}
        else:
            ((name, groups),) = _groups(spec).items()
            spec = spec | {name: [(held.get(name) or groups)[0] | {field: policy}]}
        return rendered | {"metadata": metadata, "spec": spec}


def _groups(spec: Obj) -> dict[str, list[Obj]]:
    """A Workload's one list of groups, by field name. A PodGroup's spec is itself a group."""
    return {k: spec[k] for k in ("podGroups", "podGroupTemplates") if k in spec} or {"": [spec]}
