"""Runs two small gangs on a backend, and watches which pods get a node."""

import asyncio
import time
from collections.abc import Iterable

from grove_backends.api.types import Obj
from grove_backends.backends.core.registry import Registry
from grove_backends.backends.core.translation import diagnose
from grove_backends.backends.diagnosis import Diagnosis
from grove_backends.doctor.case import Case
from grove_backends.doctor.outcomes import PODS, Sighting
from grove_backends.doctor.probes import LABEL, Probe
from grove_backends.doctor.reading import as_written
from grove_backends.doctor.scratch import Scratch
from grove_backends.kube.client import Client
from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from grove_backends.objects.kinds import Kind
from grove_backends.objects.meta import labels_of

# No event marks a cycle that bound nothing. Volcano and KAI begin one each second.
_QUIET = 5.0
_POLL = 0.25
_REVIEW = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


async def lacking_right(client: Client, used: Iterable[Kind], namespace: str) -> str | None:
    """Asked first, so that nothing is created that the user could not delete."""
    for kind in dict.fromkeys(used):
        for verb in ("create", "get", "delete", *(["list"] if kind == kinds.POD else [])):
            asked = {"verb": verb, "group": kind.group, "resource": kind.plural}
            asked |= {"namespace": namespace} if kind.namespaced else {}
            body = {"spec": {"resourceAttributes": asked}}
            if not (await client.request("POST", _REVIEW, body=body))["status"].get("allowed"):
                return f"you may not {verb} {kind}"
    return None


async def fly(
    client: Client,
    scratch: Scratch,
    registry: Registry,
    case: Case,
    whole: Probe,
    partial: Probe,
    timeout: float,
) -> Sighting:
    # In this order, a scheduler that has bound the whole gang has seen the other too.
    for kind, obj in (*partial.manifests(), *whole.manifests()):
        await scratch.create(kind, obj)

    selector = f"{LABEL}={labels_of(whole.pods[0])[LABEL]}"
    started, whole_at = time.monotonic(), None
    bound: set[str] = set()
    while True:
        pods = await client.list(kinds.POD, case.survey.namespace, label_selector=selector)
        bound.update(pod["metadata"]["name"] for pod in pods if pod["spec"].get("nodeName"))
        counts, now = (len(bound & _names(whole)), len(bound & _names(partial))), time.monotonic()
        if counts[0] == PODS:
            whole_at = whole_at or now
            if counts[1] or now - whole_at >= _QUIET:
                return Sighting(*counts, now - started)
        elif now - started >= timeout:
            reason = await _reason(client, registry, case, whole, pods)
            return Sighting(*counts, now - started, reason)
        await asyncio.sleep(_POLL)


def _names(probe: Probe) -> set[str]:
    return {pod["metadata"]["name"] for pod in probe.pods}


async def _reason(
    client: Client, registry: Registry, case: Case, probe: Probe, pods: list[Obj]
) -> Diagnosis | None:
    stored = [
        await client.get(as_written(kind, obj), case.survey.namespace, obj["metadata"]["name"])
        for kind, obj in probe.objects
    ]
    ours = (pod for pod in pods if pod["metadata"]["name"] in _names(probe))
    messages = [text for pod in ours if (text := find(pod, "PodScheduled").get("message"))]
    objects = [obj for obj in stored if obj]
    return diagnose(registry, case.backend.name, objects, messages, case.survey.cluster)
