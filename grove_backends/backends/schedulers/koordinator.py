"""Koordinator: a PodGroup a role, linked into one gang group."""

import re
from collections.abc import Sequence

import orjson

from grove_backends.api.labels import HOSTNAME
from grove_backends.api.types import Obj
from grove_backends.backends import requirements as asks
from grove_backends.backends.base import Backend, Blocker, Options, Rendering, queue_missing
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.diagnosis import Diagnosis, classify
from grove_backends.backends.gang import Gang
from grove_backends.backends.keys import on_set
from grove_backends.backends.marks import Marks
from grove_backends.backends.registration import register
from grove_backends.backends.requirements import approximated, enforced, ignored, refused
from grove_backends.objects.kinds import Kind

POD_GROUP = Kind("scheduling.sigs.k8s.io", "podgroups", "PodGroup", ("v1alpha1",))
QUOTA = Kind("scheduling.sigs.k8s.io", "elasticquotas", "ElasticQuota", ("v1alpha1",))
TOPOLOGY = Kind(
    "scheduling.koordinator.sh",
    "clusternetworktopologies",
    "ClusterNetworkTopology",
    ("v1alpha1",),
    namespaced=False,
)

_GANG = "gang.scheduling.koordinator.sh/"
_QUOTA = "quota.scheduling.koordinator.sh/"
_GATHER = f"{_GANG}network-topology-spec"
_MAX_ANNOTATION_BYTES = 250_000
# The rest of such a message lists every PodGroup of the gang.
_MEMBERS_REASON = re.compile(r'gets rejected due to member Pod .*? with reason "(.*)", already')
_VERDICTS = {
    asks.ALL_OR_NOTHING: enforced("the roles' PodGroups form one gang group"),
    asks.ROLE_MINIMUMS: enforced("a PodGroup a role"),
    asks.QUEUE: enforced("an ElasticQuota, which caps usage but does not order gangs"),
    asks.TIMEOUT: enforced("the PodGroups' scheduleTimeoutSeconds"),
    asks.PRIORITY: enforced("set on every pod"),
    asks.PREEMPTIBLE: approximated(
        "a label that quota and job preemption respect; false also confines the gang to its "
        "quota's min"
    ),
    asks.CLAIMS: enforced("allocated as by kube-scheduler"),
    asks.MIN_RESOURCES: ignored("Koordinator never reads a PodGroup's minResources"),
}


class KoordinatorOptions(Options):
    default_queue: str | None = None
    # Unless the scheduler is set up for it too, a gang that asks for it never schedules.
    network_topology: bool = False


@register
class Koordinator(Backend):
    """Koordinator's koord-scheduler."""

    name = "koordinator"
    scheduler_names = ("koord-scheduler",)
    writes = (POD_GROUP,)
    reads = (QUOTA, TOPOLOGY)
    pod_affinity = True
    group_per_spare = True
    queue_keys = (f"{_QUOTA}name",)
    own_keys = ("koordinator.sh/", "pod-group.scheduling.sigs.k8s.io")
    hard_keys = (_GATHER,)
    tested_with = "1.8.0"
    options: KoordinatorOptions = KoordinatorOptions()

    def render(self, gang: Gang, cluster: Cluster) -> Rendering:
        names = {role.name: gang.name_for(role.name) for role in gang.roles}
        members = orjson.dumps([f"{gang.namespace}/{name}" for name in names.values()]).decode()
        if len(members) > _MAX_ANNOTATION_BYTES:
            message = f"the names of {len(names)} roles do not fit in an annotation; use fewer"
            return Rendering(blocker=Blocker("TooManyRoles", message))
        annotations = {
            f"{_GANG}groups": members,
            f"{_GANG}mode": "Strict",
            # Under the default, pods are bound one by one once any of them has been.
            f"{_GANG}match-policy": "waiting-and-running",
        }
        queue = self.queue(gang)
        # A round queues one pod of a gang group, and ends as soon as the minimums hold. Any other
        # pending pod of the group is then forgotten for minutes, so a spare cannot be in it.
        out = Rendering(verdicts=dict(_VERDICTS), spares="own_group")
        _check_quota(queue, cluster, out)
        if self.options.network_topology and (strategy := _gather(gang, cluster, out)):
            spec = orjson.dumps({"gatherStrategy": strategy}).decode()
            annotations[_GATHER] = spec
        _answer_gang_keys(gang, out)

        shared = {f"{_QUOTA}name": queue} if queue else {}
        if gang.preemptible is not None:
            shared[f"{_QUOTA}preemptible"] = str(gang.preemptible).lower()
        out.seal = shared
        out.marks = {
            role: Marks({"pod-group.scheduling.sigs.k8s.io": name, **shared})
            for role, name in names.items()
        }
        out.objects = [
            cluster.new(
                POD_GROUP,
                names[role.name],
                {
                    "minMember": role.minimum,
                    "scheduleTimeoutSeconds": gang.schedule_timeout_seconds,
                },
                annotations=annotations,
            )
            for role in gang.roles
        ]
        return out

    def diagnose(
        self, objects: Sequence[Obj], pod_messages: Sequence[str], cluster: Cluster
    ) -> Diagnosis | None:
        quoted = ((_MEMBERS_REASON.search(message), message) for message in pod_messages)
        return classify([found[1] if found else message for found, message in quoted])


def _gather(gang: Gang, cluster: Cluster, out: Rendering) -> list[dict[str, str]]:
    """Koordinator takes layer names, for the whole gang only. The rest falls to pod affinity."""
    topology = cluster.get(TOPOLOGY, "default")
    if topology is None:
        return []
    layers = {HOSTNAME: "NodeTopologyLayer"}
    for layer in (topology.get("spec") or {}).get("networkTopologySpec") or ():
        layers.update(dict.fromkeys(layer.get("labelKey") or (), layer["topologyLayer"]))
    strategy = []
    for scope in gang.at("gang"):
        if scope.required in layers:
            strategy.append({"layer": layers[scope.required], "strategy": "MustGather"})
            out.verdicts[asks.required("gang")] = enforced("MustGather on the key's layer")
        if scope.preferred in layers:
            strategy.append({"layer": layers[scope.preferred], "strategy": "PreferGather"})
            out.verdicts[asks.preferred("gang")] = approximated(
                "PreferGather takes the narrowest domain that fits, whatever the layer"
            )
    return strategy


def _answer_gang_keys(gang: Gang, out: Rendering) -> None:
    """The PodGroups define the gang, so its annotations on a pod say nothing."""
    keys = {*on_set(gang), *(key for role in gang.roles for key in role.shape.hints)}
    for key in sorted(keys):
        if key == _GATHER and not any(scope.required for scope in gang.scopes):
            out.verdicts[key] = refused("it is not passed on; use a topologyConstraint")
        elif key.startswith(_GANG) and key != f"{_GANG}network-topology-index":
            out.verdicts[key] = ignored("the backend defines the gang, from the set's fields")


def _check_quota(name: str | None, cluster: Cluster, out: Rendering) -> None:
    """Koordinator would charge the default quota for an unknown name, without a word."""
    if name is None or cluster.offline:
        return
    found = next((q["metadata"] for q in cluster.all(QUOTA) if q["metadata"]["name"] == name), None)
    if found is None and cluster.namespaces:  # A quota's name holds in the whole cluster.
        out.verdicts[asks.QUEUE] = approximated(
            f"ElasticQuota {name!r} is in no namespace that the operator watches; if it is in no "
            "other either, Koordinator charges its default quota"
        )
    elif found is None:
        out.blocker = queue_missing(QUOTA, name)
    elif (found.get("labels") or {}).get(f"{_QUOTA}is-parent") == "true":
        message = f"ElasticQuota {name!r} is a parent; name a child of it"
        out.blocker = Blocker("QueueClosed", message)
