"""The input's other documents. They pass through, but for what points at a converted workload."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from grove_backends.api.builtin_types import check_type
from grove_backends.api.problems import join_path
from grove_backends.api.types import Obj
from grove_backends.convert.draft import Draft
from grove_backends.convert.fields import Report
from grove_backends.convert.hosts import names_old_pods
from grove_backends.convert.selectors import concerns, rewritten, selects
from grove_backends.objects import kinds

# A workload's API group, kind and name.
Identity = tuple[str, str, str]

# The field under which each kind selects pods, wherever in its spec.
_SELECTORS = {
    "Service": "selector",
    "PodDisruptionBudget": "selector",
    "PodMonitor": "selector",
    "InferencePool": "selector",
    "NetworkPolicy": "podSelector",
}
_UNREAD = ("metadata", "status")


def identity(reference: object) -> Identity | None:
    """Of an owner reference or an autoscaler's target."""
    if not isinstance(reference, dict):
        return None
    group = str(reference.get("apiVersion")).rpartition("/")[0]
    return group, str(reference.get("kind")), str(reference.get("name"))


def pass_through(obj: Obj, drafts: Mapping[Identity, Draft], report: Report) -> Obj:
    """`drafts` are those that may be in the object's namespace."""
    if not drafts:
        return obj
    obj = copy.deepcopy(obj)
    for holder, key, path in _walk(obj.get("spec"), "spec"):
        if key == _SELECTORS.get(obj["kind"]):
            _reselect(obj["kind"], holder, key, path, list(drafts.values()), report)
        elif key == "scaleTargetRef" and (target := identity(holder[key])) and target in drafts:
            holder[key] |= {"apiVersion": kinds.SET.api_version(), "kind": kinds.SET.kind}
            cause = "it now scales the set, whose metrics are of all its pods, not just the leaders"
            report.approximate(path, cause, "check its targets")
    own_keys = {key for draft in drafts.values() for key in draft.own_keys}
    for holder, key, path in _walk({k: v for k, v in obj.items() if k not in _UNREAD}, ""):
        text = f"{key} {holder[key]}" if isinstance(holder[key], str) else ""
        if any(prefix in text for prefix in own_keys):
            report.approximate(path, "it names a key that a set's pods lack", "check it")
        elif text and any(names_old_pods(draft, text) for draft in drafts.values()):
            report.approximate(path, "it has the old name of a pod", "change it")
    return obj


def _reselect(
    kind: str, holder: Any, key: str | int, path: str, drafts: Sequence[Draft], report: Report
) -> None:
    is_plain = not any(check_type(holder[key], "dict(str, str)", path))
    if not is_plain and any(check_type(holder[key], "V1LabelSelector", path)):
        return
    written = {name: value for name, value in holder[key].items() if value is not None}
    selector = {"matchLabels": written} if is_plain else written
    if concerned := [draft for draft in drafts if concerns(selector, draft)]:
        selector = rewritten(selector, concerned, path, report)
        holder[key] = selector["matchLabels"] if is_plain else selector
    if kind == "PodDisruptionBudget" and (concerned or any(selects(selector, d) for d in drafts)):
        cause = "it counts pods, so a drain may break every replica at once"
        report.approximate(path, cause, "give the set a disruptionBudget instead")


def _walk(value: object, path: str) -> Iterator[tuple[Any, str | int, str]]:
    """Each map or list, with each of its keys. The caller may replace the value there."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key, (inner := join_path(path, key))
            yield from _walk(value[key], inner)
