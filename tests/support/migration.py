"""What an upgrade changes in the objects of stored format 1, and nothing more."""

import json

from grove_backends.api import labels

_CHANGING = ("resourceVersion", "managedFields", "generation")


def as_migrated(obj):
    """The same before and after the migration. Status is left out."""
    metadata = {key: value for key, value in obj["metadata"].items() if key not in _CHANGING}
    if owners := metadata.get("ownerReferences"):
        metadata["ownerReferences"] = [{**owner, "blockOwnerDeletion": True} for owner in owners]
    if notes := metadata.get("annotations"):
        metadata["annotations"] = without_changed_keys(notes)
    if obj.get("kind") == "ControllerRevision":
        return {"data": obj["data"], **{k: metadata[k] for k in ("ownerReferences", "annotations")}}
    return {**never_stale(with_plain_shapes(obj)), "metadata": metadata, "status": None}


def is_migrated(obj):
    owners, data = obj["metadata"].get("ownerReferences", ()), list(obj.get("data", ()))
    blocks = all(owner["blockOwnerDeletion"] for owner in owners)
    return blocks and data == sorted(data) and obj == never_stale(obj)


def with_plain_shapes(obj):
    """Pod shapes have gained their claims and, for Kueue, their containers."""
    if "podShapes" not in obj.get("spec", ()):
        return obj
    gained = ("podSpec", "resourceClaims", "sharedClaims")
    shapes = [{k: v for k, v in s.items() if k not in gained} for s in obj["spec"]["podShapes"]]
    return {**obj, "spec": {**obj["spec"], "podShapes": shapes}}


def never_stale(obj):
    if "stalenessGracePeriod" not in obj.get("spec", ()):
        return obj
    return {**obj, "spec": {**obj["spec"], "stalenessGracePeriod": "-1s"}}


def without_changed_keys(annotations):
    """A default queue is no longer ours, and the digest of Kueue's pod sets follows the shapes."""
    if labels.MANAGED_KEYS not in annotations:
        return annotations
    managed = json.loads(annotations[labels.MANAGED_KEYS])
    for key in ("queue", "podSets"):
        managed.get("spec", {}).pop(key, None)
    return {**annotations, labels.MANAGED_KEYS: json.dumps(managed, separators=(",", ":"))}
