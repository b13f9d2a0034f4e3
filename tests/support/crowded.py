"""A scene with a limited number of GPUs, which records what happens to its pods."""

from grove_backends.api import labels
from grove_backends.objects import kinds
from tests.support.model import is_serving
from tests.support.replicas import WORLD, Scene

_REFUSED = {"type": "PodScheduled", "status": "False", "message": "Insufficient nvidia.com/gpu"}


def gpus_of(pod):
    return pod["spec"]["containers"][0]["resources"].get("limits", {}).get("nvidia.com/gpu", 0)


class Crowded(Scene):
    """`story` has "+name" for each pod that is created, and "-name" for each that is deleted."""

    def __init__(self, manifest, gpus=1000, world=WORLD, bindings=None):
        self.gpus, self.story, self.serving = gpus, [], []
        # Pods whose names begin so stay as they are.
        self.stalled = ()
        super().__init__(manifest, world)
        self.bindings = bindings or {}
        self.run().mark()

    def mark(self):
        self.story, self.serving = [], [self.ready()]
        return self

    def ready(self):
        return {name for name, pod in self.pods.items() if is_serving(pod)}

    def fewest(self, *prefixes):
        """The fewest such pods that have served at any moment since the mark."""
        return min(sum(name.startswith(prefixes) for name in seen) for seen in self.serving)

    def edit(self, manifest):
        metadata = {**self.owner["metadata"], "labels": manifest["metadata"].get("labels", {})}
        self.put(kinds.SET, {**self.owner, "metadata": metadata, "spec": manifest["spec"]})
        return self

    def put(self, kind, obj):
        if kind is kinds.POD and obj["metadata"]["name"] not in self.pods:
            self.story.append(f"+{obj['metadata']['name']}")
        super().put(kind, obj)

    def delete(self, kind, name):
        if kind is kinds.POD and "deletionTimestamp" not in self.pods[name]["metadata"]:
            self.story.append(f"-{name}")
        super().delete(kind, name)
        self.serving.append(self.ready())

    def advance_pod(self, name):
        pod = self.pods[name]
        if name.startswith(self.stalled):
            return
        if pod["spec"].get("nodeName") or self._fits(pod):
            super().advance_pod(name)
        elif "conditions" not in pod["status"]:
            self.patch(kinds.POD, name, {"status": {"conditions": [_REFUSED]}})

    def _fits(self, pod):
        """With as many of its cohort as that still lacks for its minimums."""
        tags = self.true_labels(pod)
        gang = self.objects[kinds.GANG].get(tags[labels.PODGANG], {"spec": {"epoch": {}}})
        cohorts = {str(c["id"]): c["minimums"] for c in gang["spec"]["epoch"].get("cohorts", ())}
        wanted = 0
        for role, minimum in cohorts.get(tags[labels.COHORT], {}).items():
            peers = [p for p in self.peers(pod) if self.true_labels(p)[labels.CLIQUE] == role]
            unbound = [peer for peer in peers if not peer["spec"].get("nodeName")]
            wanted += sum(map(gpus_of, unbound[: max(0, minimum - len(peers) + len(unbound))]))
        used = sum(gpus_of(other) for other in self.pods.values() if other["spec"].get("nodeName"))
        return used + max(wanted, gpus_of(pod)) <= self.gpus
