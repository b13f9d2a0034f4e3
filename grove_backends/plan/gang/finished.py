"""Finished work stays finished, even once its pod has gone, unless a user deleted that pod.

Kubernetes also deletes finished pods, when their node is drained, unreachable or removed.
So a deletion counts as a user's only if the node is still in service, and never in a job.
"""

from collections.abc import Container, Mapping

from grove_backends.api.base import dump, load
from grove_backends.api.podclique import FinishedPods
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.meta import is_deleted, number
from grove_backends.objects.writes import Plan
from grove_backends.plan.gang.model import Finished, Role
from grove_backends.plan.gang.observed import Observed

# Kubernetes' own taints on a node that is cordoned, not ready or unreachable.
_NODE_TAINTS = "node.kubernetes.io/"


def read_finished(status: Obj) -> dict[int, Finished]:
    return {
        index: Finished(entry.pod_template_hash, node)
        for stored in status.get("finished", ())
        if (entry := load(FinishedPods, stored))
        for key, node in entry.nodes.items()
        if (index := number(key)) is not None
    }


def read_finished_in(status: Obj) -> str | None:
    return next((entry.get("incarnation") for entry in status.get("finished", ())), None)


def write_finished(finished: Mapping[int, Finished], incarnation: str | None = None) -> Obj:
    by_template: dict[str, dict[str, str]] = {}
    for index, (template_hash, node) in finished.items():
        by_template.setdefault(template_hash, {})[str(index)] = node
    entries = [
        FinishedPods(pod_template_hash=h, nodes=n, incarnation=incarnation)
        for h, n in sorted(by_template.items())
    ]
    return {"finished": [dump(entry) for entry in entries]} if entries else {}


def still_finished(
    plan: Plan, role: Role, rerun: Container[int], observed: Observed
) -> dict[int, Finished]:
    """What to record. An index runs again only after it has left the stored record."""
    if role.request.in_job:
        return dict(role.finished)
    kept = {}
    for index, finished in role.finished.items():
        node = (kinds.NODE, finished.node)
        if index in rerun:
            continue
        if not finished.node or role.pod_names[index] in observed.pods:
            kept[index] = finished
        elif node not in observed.fetched:
            plan.reads.add(node)
            kept[index] = finished
        elif not _in_service(observed.fetched[node]):
            kept[index] = finished._replace(node="")
    return kept


def _in_service(node: Obj | None) -> bool:
    if node is None or is_deleted(node) or node["spec"].get("unschedulable"):
        return False
    return not any(t["key"].startswith(_NODE_TAINTS) for t in node["spec"].get("taints") or ())
