"""What each scheduler's administrator would set up: queues, quotas and topology."""

import json

from e2e.schedulers.nodes import BLOCK, POD_CPUS, RACK
from e2e.support.cluster import EVENT, NAMESPACE, POD, kind_of
from e2e.support.waits import condition, uids


class Administrator:
    """For a scheduler that needs nothing. `close` removes whatever was made."""

    def __init__(self, cluster, pool):
        self.cluster, self.pool = cluster, pool
        self._made = []

    def labels(self):
        """For every set."""
        return {}

    def prepare(self, namespace):
        """Before the namespace gets its first set."""

    def nodes_changed(self):
        """After nodes have come or gone."""

    def draw_topology(self):
        """Once all the nodes are there."""

    def limit(self, namespace, pods):
        """Returns a queue with quota for that many pods, or None if the namespace has it."""
        raise NotImplementedError

    def turned_down(self, namespace, gang):
        """The reason, where the scheduler tells it to someone other than the operator."""

    def close(self):
        for obj in reversed(self._made):
            metadata = obj["metadata"]
            self.cluster.delete(kind_of(obj), metadata["name"], metadata.get("namespace"))

    def make(self, api_version, kind, name, spec, namespace=None):
        obj = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}
        self.keep(obj, namespace)
        return name

    def keep(self, obj, namespace=None):
        self._made.append(self.cluster.create(obj, namespace))


class Volcano(Administrator):
    def limit(self, namespace, pods):
        spec = {"weight": 1, "capability": {"cpu": str(pods * POD_CPUS)}}
        return self.make("scheduling.volcano.sh/v1beta1", "Queue", namespace, spec)

    def draw_topology(self):
        blocks = {node[RACK]: node[BLOCK] for node in self.pool.labels.values()}
        for rack in blocks:
            selector = {"labelMatch": {"matchLabels": {RACK: rack}}}
            self._domain(rack, 1, RACK, [{"type": "Node", "selector": selector}])
        for block in set(blocks.values()):
            members = [
                {"type": "HyperNode", "selector": {"exactMatch": {"name": rack}}}
                for rack in blocks
                if blocks[rack] == block
            ]
            self._domain(block, 2, BLOCK, members)

    def _domain(self, name, tier, key, members):
        spec = {"tier": tier, "tierName": key, "members": members}
        self.make("topology.volcano.sh/v1alpha1", "HyperNode", name, spec)


class Kai(Administrator):
    def limit(self, namespace, pods):
        unlimited = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
        cpu = {"quota": 0, "limit": pods * POD_CPUS * 1000, "overQuotaWeight": 1}
        spec = {"resources": {"cpu": cpu, "gpu": unlimited, "memory": unlimited}}
        return self.make("scheduling.run.ai/v2", "Queue", namespace, spec)


class Koordinator(Administrator):
    def draw_topology(self):
        """For an operator with the option networkTopology. A cluster has only one of these."""
        kind = ("scheduling.koordinator.sh/v1alpha1", "ClusterNetworkTopology")
        layers = [
            {"topologyLayer": "Block", "labelKey": [BLOCK]},
            {"topologyLayer": "Rack", "parentTopologyLayer": "Block", "labelKey": [RACK]},
            {"topologyLayer": "NodeTopologyLayer", "parentTopologyLayer": "Rack"},
        ]
        if not self.cluster.get(kind, "default"):
            self.make(*kind, "default", {"networkTopologySpec": layers})

    def limit(self, namespace, pods):
        most = {"cpu": str(pods * POD_CPUS), "memory": "64Gi"}
        spec = {"min": most, "max": most}
        api = "scheduling.sigs.k8s.io/v1alpha1"
        return self.make(api, "ElasticQuota", f"{namespace}-team", spec, namespace)


class Kueue(Administrator):
    """Kueue promises all-or-nothing by quota alone, so the main queue's follows the nodes."""

    _API = "kueue.x-k8s.io/v1beta2"

    def labels(self):
        """A LocalQueue named `default` would take the other backends' pods too."""
        return {"kueue.x-k8s.io/queue-name": "main"}

    def prepare(self, namespace):
        if not self._made:
            self.make(self._API, "ResourceFlavor", self.pool.name, {})
            self.make(self._API, "ClusterQueue", self.pool.name, self._quota(len(self.pool)))
        self.make(self._API, "LocalQueue", "main", {"clusterQueue": self.pool.name}, namespace)

    def nodes_changed(self):
        patch = {"spec": self._quota(len(self.pool))}
        self.cluster.patch((self._API, "ClusterQueue"), self.pool.name, patch)

    def limit(self, namespace, pods, flavor=None):
        name = self.make(self._API, "ClusterQueue", f"{namespace}-team", self._quota(pods, flavor))
        return self.make(self._API, "LocalQueue", "team", {"clusterQueue": name}, namespace)

    def _quota(self, pods, flavor=None):
        quotas = {"cpu": str(pods * POD_CPUS), "memory": "64Gi"}
        resources = [{"name": name, "nominalQuota": amount} for name, amount in quotas.items()]
        flavors = [{"name": flavor or self.pool.name, "resources": resources}]
        group = {"coveredResources": list(quotas), "flavors": flavors}
        return {"namespaceSelector": {}, "resourceGroups": [group]}


class YuniKorn(Administrator):
    def prepare(self, namespace):
        """Its placeholders do not pass `restricted`, and without them it binds pods one by one."""
        level = {"pod-security.kubernetes.io/enforce": "baseline"}
        self.cluster.patch(NAMESPACE, namespace, {"metadata": {"labels": level}})

    def turned_down(self, namespace, gang):
        key = "yunikorn.apache.org/app-id"
        ours = self.cluster.list(POD, namespace, f"grove.io/podgang={gang}")
        applications = {pod["metadata"]["labels"][key] for pod in ours}
        pods = [
            pod
            for pod in self.cluster.list(POD, namespace, key)
            if pod["metadata"]["labels"][key] in applications and not pod["spec"].get("nodeName")
        ]
        if any(condition(pod, "PodScheduled").get("reason") == "Unschedulable" for pod in pods):
            return "NoRoom"
        waiting = set(uids(pods).values())
        for event in self.cluster.list(EVENT, namespace):
            about = event["involvedObject"].get("uid")
            if about in waiting and "does not fit in queue" in event.get("message", ""):
                return "OverQuota"
        return None

    def limit(self, namespace, pods):
        """Its default placement rule makes a queue a namespace."""
        quota = {"yunikorn.apache.org/namespace.quota": json.dumps({"cpu": str(pods * POD_CPUS)})}
        self.cluster.patch(NAMESPACE, namespace, {"metadata": {"annotations": quota}})


ADMINISTRATORS = {
    "volcano": Volcano,
    "kai": Kai,
    "koordinator": Koordinator,
    "kueue": Kueue,
    "yunikorn": YuniKorn,
}
