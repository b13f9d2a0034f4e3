"""What each release of Grove leaves in a cluster, written from its source. No Grove runs here."""

import copy
import hashlib
from typing import NamedTuple

from grove_backends.api import labels
from grove_backends.backends.schedulers import kai, volcano
from grove_backends.objects import kinds
from grove_backends.objects.meta import child_labels, owner_reference
from grove_backends.plan.takeover.holdings import GANG_MAP
from tests.support.sets import clique, group, pcs

SCHEDULER_NAMES = {"default": "default-scheduler", "kai": "kai-scheduler", "volcano": "volcano"}
EPOCH = 1_790_000_000_123_456_789
LONG_AGO = "2020-01-01T00:00:00Z"
GATE = {"name": "grove.io/podgang-pending-creation"}
ONE_GPU = {"requests": [{"name": "g", "exactly": {"deviceClassName": "gpu.nvidia.com"}}]}
_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"


class Shape(NamedTuple):
    backend: str
    # Who makes the scheduler's groups: "grove", KAI's "grouper", or Grove as one "aggregate".
    groups: str = "grove"
    # Gangs are named by a time, and listed in a PodGangMap.
    epochs: bool = False
    # A Coherent rollout has left a standalone clique's pods in two gangs.
    coherent: bool = False
    # The set names no scheduler, and runs on Grove's default.
    unnamed: bool = False
    secret: str = "ic-sat"
    version: str = "v1alpha1"


SHAPES = {
    "default": Shape("default"),
    "kai": Shape("kai"),
    "kai-by-default": Shape("kai", unnamed=True),
    "kai-pod-grouper": Shape("kai", "grouper", secret="initc-sa-token-secret"),
    "kai-aggregate": Shape("kai", "aggregate"),
    "volcano": Shape("volcano"),
    "epochs": Shape("volcano", epochs=True),
    "coherent": Shape("kai", epochs=True, coherent=True),
    "v1beta1": Shape("default", epochs=True, version="v1beta1"),
}


def small(**options):
    """Clique a (2 pods) starts after b, which is in group x (2 replicas, 1 needed)."""
    cliques = clique("a", 2, 2, starts_after=["b"]), clique("b", 1, 1)
    order = {"cliqueStartupType": "CliqueStartupTypeExplicit"}
    return pcs(*cliques, groups=[group("x", "b", 2)], **order, **options)


def rich(**options):
    """With an autoscaler, claims at each level, MNNVL and a priority class besides."""

    def shared(scope):
        return {"resourceSharing": [{"name": "gpu", "scope": scope}]}

    mnnvl = {"annotations": {labels.MNNVL_GROUP: "fabric"}}
    return pcs(
        clique("a", 3, 2, autoscaling={"minReplicas": 2, "maxReplicas": 9}, **shared("PerReplica")),
        clique("b", 1, 1, gpus=1, **mnnvl),
        clique("c", 2, 2, starts_after=["b"], labels={"team": "ml"}),
        groups=[group("x", "bc", 2, **shared("AllReplicas"))],
        cliqueStartupType="CliqueStartupTypeExplicit",
        resourceClaimTemplates=[{"name": "gpu", "templateSpec": {"spec": {"devices": ONE_GPU}}}],
        **shared("AllReplicas"),
        **options,
    )


def as_authored(manifest, shape):
    manifest = copy.deepcopy(manifest)
    manifest["apiVersion"] = f"grove.io/{shape.version}"
    if shape.backend == "kai":
        manifest["metadata"].setdefault("labels", {})["kai.scheduler/queue"] = "default-queue"
    for entry in manifest["spec"]["template"]["cliques"]:
        entry["spec"]["podSpec"]["containers"][0]["ports"] = [{"containerPort": 80}]
        if not shape.unnamed:
            entry["spec"]["podSpec"]["schedulerName"] = SCHEDULER_NAMES[shape.backend]
    if shape.coherent:
        manifest["spec"].setdefault("updateStrategy", {"type": "Coherent"})
    return manifest


def as_stored(manifest, shape):
    """With the defaults of Grove's webhook and CRD, and as Go spells it."""
    manifest = as_authored(manifest, shape)
    manifest["metadata"]["finalizers"] = ["grove.io/podcliqueset.grove.io"]
    template = manifest["spec"]["template"]
    template.setdefault("terminationDelay", "4h0m0s")
    template["headlessServiceConfig"] = {"publishNotReadyAddresses": True}
    groups = template.get("podCliqueScalingGroups", [])
    for entry in template["cliques"]:
        spec = entry["spec"]["podSpec"]
        spec.update(restartPolicy="Always", terminationGracePeriodSeconds=30)
        main = spec["containers"][0]
        main["ports"][0]["protocol"] = "TCP"
        for amounts in main["resources"].values():
            amounts.update({name: str(amount) for name, amount in amounts.items()})
    if shape.coherent and manifest["spec"]["updateStrategy"]["type"] != "OnDelete":
        grouped = {name for entry in groups for name in entry["cliqueNames"]}
        for entry in (*groups, *(c for c in template["cliques"] if c["name"] not in grouped)):
            entry["rollingUpdate"] = {"maxUnavailable": entry.get("spec", entry)["minAvailable"]}
    return manifest


def _random(seed, length):
    return "".join(_ALPHABET[byte % 27] for byte in hashlib.sha256(seed.encode()).digest()[:length])


def _name(obj):
    return obj["metadata"]["name"]


class Grove:
    """`create(kind, obj)` stores an object with its status, and returns it.

    `sizes` are the live ones by full name, and `indices` those of a clique's pods if not the
    lowest. Pods whose hostname starts with one of `gated` have no node. `names` are by hostname.
    """

    def __init__(self, create, shape, *, node, sizes=(), indices=(), gated=(), names=()):
        self._create, self.shape, self._node = create, shape, node
        self._sizes, self._indices, self._names = dict(sizes), dict(indices), dict(names)
        self._gated = tuple(gated)

    def run(self, owner):
        self.owner, self.name, self._template = owner, _name(owner), owner["spec"]["template"]
        self._cliques = {entry["name"]: entry for entry in self._template["cliques"]}
        self._claims(owner, self._template, [], {})
        for index in range(owner["spec"]["replicas"]):
            self._index, self._replica = index, f"{self.name}-{index}"
            self._run_replica()
        return self

    def status(self, owner):
        replicas = owner["spec"]["replicas"]
        ended = {"updateStartedAt": LONG_AGO, "updateEndedAt": LONG_AGO}
        return {
            "observedGeneration": owner["metadata"]["generation"],
            **dict.fromkeys(("replicas", "availableReplicas", "updatedReplicas"), replicas),
            "currentGenerationHash": _random(self.name, 19),
            "updateProgress": ended,
        }

    def _child(self, kind, name, owner, component, spec, tags=(), status=None, **metadata):
        reference = owner_reference(owner)
        if reference["apiVersion"].startswith("grove.io/"):
            reference["apiVersion"] = f"grove.io/{self.shape.version}"
        metadata |= {"name": name, "namespace": owner["metadata"]["namespace"]}
        metadata["labels"] = {**child_labels(self.name, None, component), **dict(tags)}
        obj = {"apiVersion": kind.api_version(), "kind": kind.kind, "spec": spec}
        obj["metadata"] = {**metadata, "ownerReferences": [reference]}
        return self._create(kind, {**obj, **({"status": status} if status else {})})

    def _named(self, name, **more):
        return {labels.NAME: name, labels.REPLICA_INDEX: str(self._index), **more}

    def _run_replica(self):
        owner, replica, shape = self.owner, self._replica, self.shape
        self._base = f"{replica}-{EPOCH}" if shape.epochs else replica
        # By gang, and then by clique.
        self._members = {self._base: {}}
        groups = self._template.get("podCliqueScalingGroups", [])
        for name, entry in self._cliques.items():
            if not any(name in found["cliqueNames"] for found in groups):
                self._clique(owner, f"{replica}-{name}", entry, self._base, {})
        for entry in groups:
            self._group(entry)
        self._gangs()
        selector = {labels.MANAGED_BY: labels.MANAGER, labels.PART_OF: self.name}
        selector[labels.REPLICA_INDEX] = str(self._index)
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
        self._child(
            kinds.SERVICE, replica, owner, "pcs-headless-service", spec, self._named(replica)
        )
        if shape.epochs:
            spec = {"podCliqueSetReplicaIndex": self._index, "entries": [{"epoch": str(EPOCH)}]}
            self._child(GANG_MAP, replica, owner, "podgangmap", spec, self._named(replica))
        for fabric in {self._fabric(entry) for entry in self._cliques.values()} - {None}:
            spec = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": fabric}}}
            held = {"finalizers": ["grove.io/computedomain-finalizer"]}
            tags = self._named(fabric)
            self._child(
                kinds.COMPUTE_DOMAIN, fabric, owner, "pcs-computedomain", spec, tags, **held
            )

    def _fabric(self, entry):
        name = entry.get("annotations", {}).get(labels.MNNVL_GROUP)
        return name and f"{self._replica}-{name}"

    def _claims(self, owner, level, indices, tags):
        for sharing in level.get("resourceSharing", ()):
            for index in indices if sharing["scope"] == "PerReplica" else ["all"]:
                name = f"{_name(owner)}-{index}-{sharing['name']}"
                self._child(kinds.CLAIM, name, owner, "resource-claim", {"devices": ONE_GPU}, tags)

    def _child_status(self, replicas, **more):
        """With a breach that began long ago, as one does if Grove stops at the wrong moment."""
        breach = {"type": "MinAvailableBreached", "status": "True", "reason": "Insufficient"}
        return {
            "observedGeneration": 1,
            "replicas": replicas,
            "updatedReplicas": replicas,
            "currentPodCliqueSetGenerationHash": _random(self.name, 19),
            "conditions": [{**breach, "message": "", "lastTransitionTime": LONG_AGO}],
            **more,
        }

    def _group(self, entry):
        name, minimum = f"{self._replica}-{entry['name']}", entry["minAvailable"]
        size = self._sizes.get(name, entry["replicas"])
        spec = {"replicas": size, "minAvailable": minimum, "cliqueNames": entry["cliqueNames"]}
        stored = self._child(
            *(kinds.GROUP, name, self.owner, "pcs-podcliquescalinggroup", spec, self._named(name)),
            status=self._child_status(size),
            finalizers=["grove.io/podcliquescalinggroup.grove.io"],
        )
        self._claims(stored, entry, range(size), {labels.GROUP: name})
        for index in range(size):
            gang, tags = self._base, {labels.GROUP: name, labels.GROUP_REPLICA_INDEX: str(index)}
            if index >= minimum and self.shape.epochs:
                gang = f"{self._replica}-{EPOCH + 1}-{entry['name']}-{index}"
            elif index >= minimum:
                gang, tags[labels.BASE_PODGANG] = f"{name}-{index - minimum}", self._base
            for member in entry["cliqueNames"]:
                self._clique(stored, f"{name}-{index}-{member}", self._cliques[member], gang, tags)

    def _clique(self, owner, name, entry, gang, of_group):
        spec = copy.deepcopy(entry["spec"])
        spec["replicas"] = size = self._sizes.get(name, spec["replicas"])
        main, template_hash = spec["podSpec"]["containers"][0], _random(entry["name"], 19)
        if of_group:
            main["env"] = [{"name": "GROVE_PCSG_NAME", "value": _name(owner)}, *main.get("env", ())]
        if fabric := self._fabric(entry):
            main["resources"]["claims"] = [{"name": "mnnvl-claim"}]
            claim = {"name": "mnnvl-claim", "resourceClaimTemplateName": fabric}
            spec["podSpec"]["resourceClaims"] = [claim]
        if parents := spec.get("startsAfter"):
            unit = name.removesuffix(entry["name"]) if of_group else f"{self._replica}-x-0-"
            spec["startsAfter"] = [unit + parent for parent in parents]
        tags = {**entry.get("labels", {}), **self._named(name, **of_group), labels.PODGANG: gang}
        tags[labels.TEMPLATE_HASH] = template_hash
        stored = self._child(
            *(kinds.CLIQUE, name, owner, "pcsg-podclique" if of_group else "pcs-podclique"),
            *(spec, tags, self._child_status(size, currentPodTemplateHash=template_hash)),
            annotations=entry.get("annotations", {}),
            finalizers=["grove.io/podclique.grove.io"],
        )
        indices = self._indices.get(name, range(size))
        self._claims(stored, entry, range(size), {labels.CLIQUE: name})
        for index in indices:
            split = self.shape.coherent and not of_group and index == indices[-1]
            home = f"{self._replica}-{EPOCH + 2}" if split else gang
            self._members.setdefault(home, {}).setdefault(name, (stored, []))[1].append(index)
        if config := spec.get("autoScalingConfig"):
            target = {"apiVersion": stored["apiVersion"], "kind": stored["kind"], "name": name}
            spec = {"scaleTargetRef": target, **config}
            self._child(kinds.HPA, name, self.owner, "pcs-hpa", spec, {labels.NAME: name})

    def _pod_name(self, clique_name, index):
        hostname = f"{clique_name}-{index}"
        return f"{clique_name}-{self._names.get(hostname) or _random(hostname, 5)}"

    def _gangs(self):
        shape, namespace, leaves = self.shape, self.owner["metadata"]["namespace"], {}
        for name, members in self._members.items():
            leaves[name] = {
                role: min(len(indices), stored["spec"]["minAvailable"])
                for role, (stored, indices) in members.items()
            }
        if shape.groups == "aggregate":
            every = {f"leaf-r{self._index}-{r}": n for f in leaves.values() for r, n in f.items()}
            self._scheduler_group(f"grove-{self._replica}", self.owner, every, {})
        for name, members in self._members.items():
            roles = [
                {
                    "name": role,
                    "minReplicas": leaves[name][role],
                    "podReferences": [
                        {"namespace": namespace, "name": self._pod_name(role, i)} for i in indices
                    ],
                }
                for role, (_, indices) in members.items()
            ]
            tags = {labels.SCHEDULER_NAME: SCHEDULER_NAMES[shape.backend]}
            if shape.epochs:
                tags |= {labels.EPOCH: str(EPOCH), "grove.io/podgang-role": "Anchor"}
            held = ["kai.scheduler/aggregate-podgroup"] * (shape.groups == "aggregate")
            gang = self._child(
                kinds.GANG, name, self.owner, "podgang", {"podgroups": roles}, tags, finalizers=held
            )
            names = {"grouper": f"pg-{name}-{gang['metadata']['uid']}", "grove": name}
            group_name = names.get(shape.groups, f"grove-{self._replica}")
            if shape.groups != "aggregate":
                self._scheduler_group(group_name, gang, leaves[name], tags)
            for stored, indices in members.values():
                for index in indices:
                    self._pod(stored, index, name, group_name)

    def _scheduler_group(self, name, owner, minimums, tags):
        spec = {"minMember": sum(minimums.values())}
        priority = self._template.get("priorityClassName")
        if priority or self.shape.groups == "grouper":
            spec["priorityClassName"] = priority or "train"
        if self.shape.backend == "kai":
            leaves = [{"name": role, "minMember": n} for role, n in minimums.items()]
            spec |= {"queue": "default-queue", "subGroups": leaves}
            self._child(kai.POD_GROUP, name, owner, "podgang", spec, tags)
        elif self.shape.backend == "volcano":
            policies = [{"name": role, "subGroupSize": n} for role, n in minimums.items()]
            spec |= {"queue": "default", "subGroupPolicy": policies}
            self._child(volcano.POD_GROUP, name, owner, "podgang", spec, tags)

    def _pod(self, owner, index, gang, group_name):
        role, shape, hostname = _name(owner), self.shape, f"{_name(owner)}-{index}"
        tags = {**owner["metadata"]["labels"], labels.CLIQUE: role, labels.PODGANG: gang}
        tags[labels.POD_INDEX] = str(index)
        notes = dict(owner["metadata"].get("annotations", {}))
        if shape.backend == "kai":
            notes["pod-group-name"] = group_name
            prefix = f"leaf-r{self._index}-" * (shape.groups == "aggregate")
            tags["kai.scheduler/subgroup-name"] = prefix + role
            notes |= {} if shape.groups == "grouper" else {"kai.scheduler/skip-podgrouper": "true"}
        elif shape.backend == "volcano":
            notes["scheduling.k8s.io/group-name"] = group_name
            notes["scheduling.volcano.sh/group-name"] = group_name
        spec = {**owner["spec"]["podSpec"], "hostname": hostname, "subdomain": self._replica}
        spec["schedulerName"] = SCHEDULER_NAMES[shape.backend]
        gated = hostname.startswith(self._gated)
        spec |= {"schedulingGates": [GATE]} if gated else {"nodeName": self._node}
        if parents := owner["spec"].get("startsAfter"):
            flags = [f"--podcliques={parent}:1" for parent in parents]
            spec["initContainers"] = [{"name": "grove-initc", "image": "initc", "args": flags}]
            token = {"secretName": f"{self.name}-{shape.secret}"}
            spec["volumes"] = [{"name": "sa-token-secret-vol", "secret": token}]
        name, component = self._pod_name(role, index), tags[labels.COMPONENT]
        self._child(kinds.POD, name, owner, component, spec, tags, annotations=notes)
