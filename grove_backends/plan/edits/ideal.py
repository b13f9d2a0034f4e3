"""A cluster in memory that has room for every new pod, and in which every new pod starts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain, count

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.clock import stamp
from grove_backends.objects.kinds import Kind
from grove_backends.objects.memory import MemoryStore
from grove_backends.objects.meta import is_deleted, labels_of, number
from grove_backends.plan.gang.observed import Objects
from grove_backends.plan.gang.pod import Pod, parse_pod

# For the pods of a replica that never had a node. No real node can have this name.
NEW_NODE = "(new)"


class IdealCluster(MemoryStore):
    """One set's objects. Those of the set as a whole are filed under the replica None."""

    def __init__(
        self, objects: Objects, node_labels: Mapping[str, Mapping[str, str]], now: float
    ) -> None:
        super().__init__()
        self._node_labels, self._uids = node_labels, count()
        self.now = now
        self.filed: dict[int | None, dict[Kind, dict[str, Obj]]] = defaultdict(dict)
        self.pods: dict[int | None, dict[str, Pod]] = defaultdict(dict)
        self.changed: set[int | None] = set()
        # Each pod that was created or deleted, as it then was.
        self.journal: list[tuple[str, Obj]] = []
        self._gone: set[str] = set()
        self._last_node: dict[int | None, str] = {}
        for kind, found in objects.items():
            for name, obj in found.items():
                self.objects[kind][name] = obj
                self._file(kind, obj)
        # Nothing says that these will recover, so they stay as they are until they are replaced.
        self._troubled = {pod.uid for pod in self.all_pods() if pod.failing or pod.trouble}

    def all_pods(self) -> Iterator[Pod]:
        return (pod for found in self.pods.values() for pod in found.values())

    def put(self, kind: Kind, obj: Obj) -> None:
        name = obj["metadata"]["name"]
        is_new = name not in self.objects[kind]
        if is_new:
            born = {"creationTimestamp": stamp(self.now), "uid": f"new-{next(self._uids)}"}
            obj = {**obj, "metadata": {**obj["metadata"], **born}}
        super().put(kind, obj)
        self._file(kind, self.objects[kind][name])
        if is_new and kind is kinds.POD:
            self.journal.append(("create", self.objects[kind][name]))

    def delete(self, kind: Kind, name: str) -> None:
        obj = self.objects[kind][name]
        if kind is not kinds.POD:
            self._remove(kind, name)
        elif not is_deleted(obj):
            self.journal.append(("delete", obj))
            self.patch(kind, name, {"metadata": {"deletionTimestamp": stamp(self.now)}})

    def stop_pods(self) -> bool:
        leaving = [pod.name for pod in self.all_pods() if pod.deleted_at is not None]
        for name in leaving:
            self._remove(kinds.POD, name)
        return bool(leaving)

    def start_pods(self) -> bool:
        """Binds the pods that have no node or, if there are none, makes the others ready."""
        waiting = [
            (index, pod)
            for index, found in self.pods.items()
            for pod in found.values()
            if pod.live and not pod.ready and pod.uid not in self._troubled
        ]
        unbound = [(index, pod) for index, pod in waiting if not pod.node]
        for index, pod in unbound:
            self.patch(kinds.POD, pod.name, {"spec": {"nodeName": self._node_for(index, pod)}})
        starting = [] if unbound else [pod for _, pod in waiting if not pod.awaits_start]
        for pod in starting:
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            written = [{"subresource": "status", "time": stamp(self.now)}]
            patch = {"metadata": {"managedFields": written}, "status": status}
            self.patch(kinds.POD, pod.name, patch)
        return bool(unbound or starting)

    def _node_for(self, index: int | None, pod: Pod) -> str:
        """That of its closest peer within its pins, which keeps together what must be packed."""

        def closeness(peer: Pod) -> tuple[bool, ...]:
            same_unit = peer.labels.of_clique[-2:] == pod.labels.of_clique[-2:]
            return peer.owner_name == pod.owner_name, same_unit, peer.labels.gang == pod.labels.gang

        peers = [peer for peer in self.pods[index].values() if peer.live and peer.node]
        near = [peer.node for peer in sorted(peers, key=closeness, reverse=True)]
        near.append(self._last_node.get(index, NEW_NODE))
        pins = dict(pin.split("=", 1) for pin in pod.pinned_to.split(",") if "=" in pin).items()
        known = self._node_labels
        return next((n for n in chain(near, known) if pins <= known.get(n, {}).items()), near[0])

    def _file(self, kind: Kind, obj: Obj) -> None:
        index, name = _replica_of(kind, obj), obj["metadata"]["name"]
        self.changed.add(index)
        if kind is kinds.POD:
            pod = self.pods[index][name] = parse_pod(obj)
            if pod.node:
                self._last_node[index] = pod.node
        else:
            self.filed[index].setdefault(kind, {})[name] = obj

    def _remove(self, kind: Kind, name: str) -> None:
        obj = self.objects[kind].pop(name)
        index = _replica_of(kind, obj)
        self.changed.add(index)
        if kind is kinds.POD:
            del self.pods[index][name]
        else:
            del self.filed[index][kind][name]
        self._gone.add(obj["metadata"]["uid"])
        places = [(k, n) for k, found in self.filed[index].items() for n in found]
        places += [] if kind is kinds.POD else [(kinds.POD, n) for n in self.pods[index]]
        for place in places:
            child = self.objects[place[0]].get(place[1])
            owners = child["metadata"].get("ownerReferences") if child else None
            if owners and all(owner["uid"] in self._gone for owner in owners):
                self.delete(*place)


def _replica_of(kind: Kind, obj: Obj) -> int | None:
    return None if kind is kinds.SET else number(labels_of(obj).get(labels.REPLICA_INDEX))
