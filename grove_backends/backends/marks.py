"""What a backend adds to a role's pods, and how that merges with the user's own pod."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from grove_backends.api.types import Obj

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


@dataclass(frozen=True, slots=True)
class Marks:
    """Labels, annotations and pod spec fields. In `spec`, maps merge and lists are appended to."""

    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    spec: Obj = field(default_factory=dict)
    # The core fills these in: names a pod may keep, and labels that other backends act on.
    scheduler_names: tuple[str, ...] = ()
    foreign_labels: tuple[str, ...] = ()

    def plus(self, labels: Mapping[str, str], spec: Obj) -> "Marks":
        return replace(self, labels={**self.labels, **labels}, spec=_merge(self.spec, spec))

    def apply(self, pod: Obj) -> Obj:
        """A marked copy of `pod`, which shares the parts that did not change."""
        metadata, own = dict(pod.get("metadata") or {}), pod.get("spec") or {}
        kept = metadata.get("labels") or {}
        metadata["labels"] = {k: v for k, v in kept.items() if k not in self.foreign_labels}
        metadata["labels"].update(self.labels)
        if self.annotations:
            metadata["annotations"] = {**(metadata.get("annotations") or {}), **self.annotations}
        spec = _merge(own, self.spec)
        if own.get("schedulerName") in self.scheduler_names:
            spec["schedulerName"] = own["schedulerName"]
        return {**pod, "metadata": metadata, "spec": spec}

    def published(self) -> Obj:
        return {
            "labels": dict(self.labels),
            "annotations": dict(self.annotations),
            "spec": self.spec,
        }


def require_node_label(pod_spec: Obj, key: str, value: str | None) -> Obj:
    """A copy of `pod_spec` confined to nodes where `key` is `value`, or is set at all if None."""
    test: Obj = {"key": key, "operator": "Exists"}
    if value is not None:
        test = {"key": key, "operator": "In", "values": [value]}
    return require_nodes(pod_spec, test)


def require_nodes(pod_spec: Obj, test: Obj) -> Obj:
    """A copy of `pod_spec` confined to nodes that meet a NodeSelectorRequirement."""
    selector = {"nodeSelectorTerms": [{"matchExpressions": [test]}]}
    merged: Obj = _merge(pod_spec, {"affinity": {"nodeAffinity": {REQUIRED: selector}}})
    return merged


def _merge(own: Any, added: Any, name: str = "") -> Any:
    if isinstance(own, dict) and isinstance(added, dict):
        return own | {key: _merge(own.get(key), value, key) for key, value in added.items()}
    if isinstance(own, list) and isinstance(added, list):
        if name == "nodeSelectorTerms" and own:
            # Terms are alternatives, so each must gain ours. An empty one matches no node.
            return [_merge(a, b) if any(a.values()) else a for a in own for b in added]
        return own + [item for item in added if item not in own]
    return added
