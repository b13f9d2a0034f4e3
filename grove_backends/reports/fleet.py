"""Every gang of a namespace or a cluster: where it runs, what it holds, and why it waits."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from grove_backends.api import labels
from grove_backends.api.errors import NotFoundError
from grove_backends.api.requests import gpus
from grove_backends.api.types import Obj
from grove_backends.backends import requirements as asks
from grove_backends.backends.core.capabilities import capabilities
from grove_backends.backends.core.registry import Registry
from grove_backends.backends.gang import Gang, gang_view
from grove_backends.kube.client import ApiError, Client
from grove_backends.objects import kinds
from grove_backends.objects.clock import seconds
from grove_backends.objects.conditions import find
from grove_backends.objects.meta import labels_of, status_of
from grove_backends.reports.snapshot import NO_CRDS, name_of

_NOT_FAILED = "status.phase!=Failed"
_AT_REST = ("Suspended", "Succeeded", "Failed")


@dataclass(frozen=True, slots=True)
class GangPod:
    clique: str
    node: str | None
    ready: bool
    created_at: str
    succeeded: bool = False


async def read_fleet(
    client: Client, namespace: str | None, selector: str | None, registry: Registry
) -> Obj:
    """Two lists, whatever the number of gangs. `namespace` is None for all of them."""
    pods: dict[tuple[str, str], list[GangPod]] = defaultdict(list)

    async def read_pods() -> None:
        ours = {
            "labelSelector": f"{labels.MANAGED_BY}={labels.MANAGER}",
            "fieldSelector": _NOT_FAILED,
        }
        async for page in client.pages(kinds.POD, namespace, ours):
            for pod in page["items"]:
                tags, metadata = labels_of(pod), pod["metadata"]
                ready = find(pod, "Ready").get("status") == "True"
                node, created_at = pod["spec"].get("nodeName"), metadata["creationTimestamp"]
                succeeded = status_of(pod).get("phase") == "Succeeded"
                found = GangPod(tags.get(labels.CLIQUE, ""), node, ready, created_at, succeeded)
                pods[metadata["namespace"], tags.get(labels.PODGANG, "")].append(found)

    listed = client.list(kinds.GANG, namespace, label_selector=selector)
    gangs, failure = await asyncio.gather(listed, read_pods(), return_exceptions=True)
    if isinstance(gangs, ApiError) and gangs.status == 404:
        raise NotFoundError(NO_CRDS)
    if isinstance(gangs, BaseException):
        raise gangs
    if failure:
        raise failure
    return fleet(gangs, pods, registry, client.clock.now())


def fleet(
    gangs: Sequence[Obj], pods: dict[tuple[str, str], list[GangPod]], registry: Registry, now: float
) -> Obj:
    @cache
    def has_queues(name: str) -> bool:
        return capabilities(registry)[name][asks.QUEUE].verdict in ("enforced", "approximated")

    def queue(name: str, view: Gang) -> str | None:
        view = replace(view, queue=view.queues[name]) if name in view.queues else view
        if not (backend := registry.get(name)):
            return view.queue
        found = backend.queue(view)
        return found if found and (backend.queue_keys or has_queues(name)) else None

    rows = []
    for gang in sorted(gangs, key=_order):
        view, status = gang_view(gang), status_of(gang)
        backend = status.get("backend") or labels_of(gang).get(labels.BACKEND)
        own = pods.get((view.namespace, view.podgang), [])
        row = _row(gang, view, own, now)
        rows.append(row | {"backend": backend, "queue": queue(backend or "", view)})
    return {"gangs": rows, "queues": _totals(rows)}


def _order(gang: Obj) -> tuple[str, str, int, str]:
    """s-2 comes before s-10."""
    name = name_of(gang)
    return gang["metadata"]["namespace"], labels_of(gang).get(labels.PART_OF, name), len(name), name


def _row(gang: Obj, view: Gang, pods: Sequence[GangPod], now: float) -> Obj:
    status, tags = status_of(gang), labels_of(gang)
    state = status.get("phase", "Pending")
    each = {role.name: gpus(role.shape.requests) for role in view.roles}
    sizes = {role.name: role.replicas for role in view.roles}
    for pod in (pod for pod in pods if pod.succeeded and sizes.get(pod.clique)):
        sizes[pod.clique] -= 1
    pods = [pod for pod in pods if not pod.succeeded]
    bound = [pod for pod in pods if pod.node]
    since = None if state in _AT_REST else _waiting_since(gang, pods)
    return {
        "namespace": view.namespace,
        "name": view.podgang,
        "set": tags.get(labels.PART_OF) if tags.get(labels.MANAGED_BY) == labels.MANAGER else None,
        "state": state,
        "requestedBackend": tags.get(labels.BACKEND),
        "priorityClassName": view.priority_class_name,
        "pods": sum(sizes.values()),
        "placedPods": len(bound),
        "readyPods": sum(pod.ready for pod in pods),
        "gpus": 0 if state in _AT_REST else sum(each[role] * size for role, size in sizes.items()),
        "placedGpus": sum(each.get(pod.clique, 0) for pod in bound),
        "nodes": sorted({pod.node for pod in bound if pod.node}),
        "createdAt": gang["metadata"]["creationTimestamp"],
        "waitingSince": since,
        "waitedSeconds": max(0, int(now - seconds(since))) if since else None,
        "waiting": status.get("waiting") if since else None,
    }


def _waiting_since(gang: Obj, pods: Sequence[GangPod]) -> str | None:
    """For a gang that is short of its minimum, since it fell short. Else for its oldest spare."""
    ready, created_at = find(gang, "Ready"), str(gang["metadata"]["creationTimestamp"])
    if ready.get("status") == "True":
        unready = (pod.created_at for pod in pods if not pod.ready)
        return min(unready, default=None) if status_of(gang).get("waiting") else None
    since = str(ready.get("lastTransitionTime") or created_at)
    # Ready stays False through a suspension or a retry, after which all pods are new.
    return max(since, min((pod.created_at for pod in pods), default=since))


def _totals(rows: Sequence[Obj]) -> list[Obj]:
    by_queue: dict[tuple[str, str], list[Obj]] = defaultdict(list)
    for row in rows:
        by_queue[row["backend"] or "", row["queue"] or ""].append(row)
    return [
        {
            "backend": backend or None,
            "queue": queue or None,
            "gangs": len(members),
            "waitingGangs": sum(row["waitingSince"] is not None for row in members),
            "placedGpus": sum(row["placedGpus"] for row in members),
            "waitingGpus": sum(
                max(0, row["gpus"] - row["placedGpus"]) for row in members if row["waitingSince"]
            ),
            "longestWaitSeconds": max(row["waitedSeconds"] or 0 for row in members),
        }
        for (backend, queue), members in sorted(by_queue.items())
    ]
