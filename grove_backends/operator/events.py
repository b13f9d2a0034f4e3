"""Records what happened to a set as Kubernetes Events and in the metrics."""

import logging
import time

from grove_backends.api.types import Obj
from grove_backends.api.versions import BETA
from grove_backends.kube.client import ApiError, Client
from grove_backends.objects import kinds
from grove_backends.objects.clock import stamp
from grove_backends.objects.writes import Event
from grove_backends.operator.metrics import Metrics

log = logging.getLogger(__name__)

_LONGEST_MESSAGE = 1000


async def announce(client: Client, metrics: Metrics, subject: Obj, event: Event) -> None:
    if event.reason == "GangScheduled":
        metrics.gang_scheduled(event.backends[0], event.seconds)
    elif event.reason in ("GangTerminated", "RestartedTogether"):
        metrics.gang_terminated(*event.backends)
    elif event.reason in ("GangMoving", "GangFallingBack"):
        metrics.gang_switched(*event.backends)
    if not event.message:
        return
    meta, now = subject["metadata"], stamp(client.clock.now())
    # The message may quote a user's spec, so it stays out of the log.
    log.info(event.reason, extra={"namespace": meta.get("namespace"), "set": meta["name"]})
    body = {
        "metadata": {"name": f"{meta['name']}.{time.time_ns():x}", "namespace": meta["namespace"]},
        "involvedObject": {
            # `kubectl events --for` asks for the version that the API server prefers.
            "apiVersion": kinds.SET.api_version(BETA),
            "kind": subject["kind"],
            **{field: meta[field] for field in ("namespace", "name", "uid")},
        },
        "reason": event.reason,
        "message": event.message[:_LONGEST_MESSAGE],
        "type": "Warning" if event.warning else "Normal",
        "source": {"component": "grove-backends"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await client.create(kinds.EVENT, body)
    except ApiError as error:
        log.warning("cannot record the event %s: %s", event.reason, error)
