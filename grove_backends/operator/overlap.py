"""Says, in the log and in an Event, that another operator holds a namespace."""

import logging
import time

from grove_backends.kube.client import ApiError, Client
from grove_backends.kube.delegated_lease import DelegatedLease
from grove_backends.kube.lease import LEASE
from grove_backends.objects import kinds
from grove_backends.objects.clock import stamp
from grove_backends.operator import logs

log = logging.getLogger(__name__)

_TIMEOUT = 5.0


async def report_overlap(client: Client, namespace: str, lease: DelegatedLease) -> None:
    if lease.stored is None or (rival := lease.rival) is None:
        return
    # The names are cut, as whoever may write Leases in the namespace chooses them.
    message = (
        f"namespace {namespace} is held by another operator, {rival.identity:.100} with the Lease "
        f"{rival.group or 'unknown':.130}, so the operator with the Lease {lease.group} leaves it "
        "alone until that one stops. Give the namespace to only one of them, with watchNamespaces "
        "or --namespace; an empty list means all"
    )
    log.warning("%s", message, extra={"namespace": namespace})
    meta, now = lease.stored["metadata"], stamp(client.clock.now())
    event = {
        "metadata": {"name": f"{meta['name']}.{time.time_ns():x}"},
        "involvedObject": {
            "apiVersion": LEASE.api_version(),
            "kind": LEASE.kind,
            **{field: meta[field] for field in ("namespace", "name", "uid")},
        },
        "reason": "OperatorsOverlap",
        "message": message,
        "type": "Warning",
        "source": {"component": "grove-backends"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        # Direct, as every other write to this namespace is fenced.
        await client.request(
            "POST",
            kinds.EVENT.path(namespace),
            body=event,
            plural=kinds.EVENT.plural,
            timeout=_TIMEOUT,
            direct=True,
        )
    except ApiError as error:
        log.warning("cannot record the event OperatorsOverlap: %s", logs.describe(error))
