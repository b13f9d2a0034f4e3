"""One kubelet for all simulated nodes. It runs nothing: it reports statuses and ends pods."""

import asyncio
import logging
import math
import time
from dataclasses import dataclass, field

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.kube.client import ApiError, Client
from grove_backends.kube.informer import Informer
from grove_backends.kube.queue import WorkQueue
from grove_backends.objects import kinds
from grove_backends.sandbox.pod_status import (
    BEHAVIOR,
    CREATING,
    MISCONFIGURED,
    NODE_LOST,
    START_AFTER,
    STOP_AFTER,
    WAITING_TO_START,
    Behavior,
    pod_status,
)

log = logging.getLogger(__name__)

_WORKERS = 8
_BEHAVIORS = frozenset(Behavior)
_Key = tuple[str, str]


@dataclass(slots=True)
class _Progress:
    bound_at: float = field(default_factory=time.monotonic)
    deleted_at: float | None = None
    # Status is written only when this changes, so what a test writes there stays.
    reported: str | None = None


class Kubelet:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._queue: WorkQueue[_Key] = WorkQueue(lane=lambda key: (key[0], None))
        self._progress: dict[str, _Progress] = {}
        self._lost_nodes: set[str] = set()
        self._pods: Informer[Obj] = Informer(
            client,
            kinds.POD,
            field_selector="spec.nodeName!=",
            parse=_essentials,
            on_change=self._changed,
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._pods.run())
            for _ in range(_WORKERS):
                tasks.create_task(self._work())

    def pod(self, namespace: str, name: str) -> Obj | None:
        return self._pods.get(namespace, name)

    def set_lost(self, node: str, lost: bool) -> None:
        """A lost node's pods turn unready, and then neither start nor finish terminating."""
        (self._lost_nodes.add if lost else self._lost_nodes.discard)(node)
        for pod in self._pods.values():
            if pod["spec"]["nodeName"] == node:
                self._changed(pod, pod)

    def _changed(self, old: Obj | None, new: Obj | None) -> None:
        if old and (not new or new["metadata"]["uid"] != old["metadata"]["uid"]):
            self._progress.pop(old["metadata"]["uid"], None)
        if new:
            self._queue.add((new["metadata"]["namespace"], new["metadata"]["name"]))

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            try:
                if pod := self._pods.get(*key):
                    await self._sync(key, pod)
                self._queue.succeeded(key)
            except ApiError as error:
                if error.status in (400, 422):
                    log.warning("The simulated kubelet cannot update %s/%s: %s", *key, error)
                else:
                    self._queue.retry(key)
            finally:
                self._queue.done(key)

    async def _sync(self, key: _Key, pod: Obj) -> None:
        metadata = pod["metadata"]
        progress = self._progress.setdefault(metadata["uid"], _Progress())
        if pod["spec"]["nodeName"] in self._lost_nodes:
            if pod["status"].get("phase") == "Running":
                await self._report(key, pod, progress, NODE_LOST)
        elif "deletionTimestamp" in metadata:
            progress.deleted_at = progress.deleted_at or time.monotonic()
            # With no grace period left, only a finalizer holds the pod.
            if metadata.get("deletionGracePeriodSeconds") and self._due(
                key, progress.deleted_at + (_seconds(pod, STOP_AFTER) or 0)
            ):
                await self._client.delete(kinds.POD, *key, uid=metadata["uid"], grace_seconds=0)
        elif pod["status"].get("phase") not in ("Succeeded", "Failed"):
            await self._report(key, pod, progress, self._state(key, pod, progress))

    def _state(self, key: _Key, pod: Obj, progress: _Progress) -> str:
        annotations = pod["metadata"].get("annotations", {})
        behavior: str = annotations.get(BEHAVIOR, Behavior.RUN)
        start_after = _seconds(pod, START_AFTER)
        if behavior not in _BEHAVIORS or start_after is None or _seconds(pod, STOP_AFTER) is None:
            return MISCONFIGURED
        if behavior in (Behavior.IGNORE, Behavior.EVICTED) or pod["status"]["phase"] == "Running":
            return behavior
        if not self._due(key, progress.bound_at + start_after):
            return CREATING
        # Grove's waiter has the same name, but takes its parents as arguments.
        inits = pod["spec"]["initContainers"]
        waits = any(c["name"] == labels.WAITER_CONTAINER and not c["args"] for c in inits)
        if waits and annotations.get(labels.MAY_START) != "true":
            return WAITING_TO_START
        return behavior

    def _due(self, key: _Key, moment: float) -> bool:
        """Whether the moment has come. If not, the pod is looked at again when it does."""
        remaining = moment - time.monotonic()
        if 0 < remaining < math.inf:
            self._queue.add(key, delay=remaining)
        return remaining <= 0

    async def _report(self, key: _Key, pod: Obj, progress: _Progress, state: str) -> None:
        if state not in (progress.reported, Behavior.IGNORE):
            patch = {
                "metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]},
                "status": pod_status(pod, state),
            }
            self._pods.record(
                await self._client.patch(kinds.POD, *key, patch, subresource="status")
            )
        progress.reported = state


def _seconds(pod: Obj, annotation: str) -> float | None:
    """None if the annotation is malformed."""
    text = pod["metadata"].get("annotations", {}).get(annotation, "0")
    try:
        seconds = math.inf if text == "never" else float(text)
    except ValueError:
        return None
    return seconds if seconds >= 0 else None


def _essentials(pod: Obj) -> Obj:
    """What the kubelet reads, so that tens of thousands of pods stay cheap to hold."""
    for unused in ("labels", "ownerReferences"):
        pod["metadata"].pop(unused, None)
    spec: Obj = {"nodeName": pod["spec"]["nodeName"]}
    for kind in ("initContainers", "containers"):
        spec[kind] = [
            {key: container.get(key) for key in ("name", "image", "restartPolicy")}
            | {"args": bool(container.get("args"))}
            for container in pod["spec"].get(kind, [])
        ]
    status = pod["status"]
    return {
        "metadata": pod["metadata"],
        "spec": spec,
        "status": {
            key: status[key] for key in ("phase", "startTime", "conditions") if key in status
        },
    }
