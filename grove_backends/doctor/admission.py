"""What admission does to a backend's pod and objects, seen in a dry run. For any backend."""

from collections.abc import Collection, Iterator

from grove_backends.api.types import Obj
from grove_backends.backends import requirements as asks
from grove_backends.doctor.case import Case, DryRun
from grove_backends.doctor.documents import by_name, dig, entries
from grove_backends.doctor.findings import GANG, Finding, some
from grove_backends.doctor.probes import LABEL
from grove_backends.doctor.webhooks import pod_webhooks

_KUEUE = "kueue.x-k8s.io/"
_TAKEN = ("schedulerName", *GANG)
_SPARE_FROM_YUNIKORN = (
    "annotate the namespace with yunikorn.apache.org/namespace.enableYuniKorn=false, or add it to "
    "YuniKorn's admissionController.filtering.bypassNamespaces"
)
# The rest of a probe's pod spec is the backend's marks.
_NOT_MARKS = (
    "containers",
    "nodeSelector",
    "automountServiceAccountToken",
    "terminationGracePeriodSeconds",
    "securityContext",
    "schedulerName",
)


def check_pod(case: Case) -> Iterator[Finding]:
    if case.pod is None:
        return
    field = f"a pod in namespace {case.survey.namespace}"
    if case.pod.admitted is None:
        remedy = "use a --context, -n or --image with which the pod is admitted"
        yield Finding("admission", "unknown", (), field, _refused(case.pod), remedy)
        return
    yield from list(_changes(case, field, case.pod.sent, case.pod.admitted)) or [
        Finding("admission", "ok", (), field, "admission keeps its scheduler and marks")
    ]


def check_objects(case: Case, defaults: Collection[str]) -> Iterator[Finding]:
    """`defaults` are fields that the backend leaves to the cluster."""
    for tried in case.objects:
        field = f"a {tried.sent['kind']} in namespace {case.survey.namespace}"
        if tried.admitted is None:
            remedy = "use a --context, -n or --queue with which it is admitted"
            yield Finding("objects", "unknown", (), field, _refused(tried), remedy)
            continue
        spec = {k: v for k, v in (tried.sent.get("spec") or {}).items() if k not in defaults}
        if lost := list(_lost(spec, tried.admitted.get("spec"), "spec")):
            cause = f"the API server drops or changes {some(lost)}"
            remedy = "upgrade its CRD, or exempt the namespace from the webhook that edits it"
            yield Finding("objects", "broken", (), field, cause, remedy)


def _refused(tried: DryRun) -> str:
    return f"a dry run is refused: {tried.refusal}"


def _changes(case: Case, field: str, sent: Obj, admitted: Obj) -> Iterator[Finding]:
    suspects = some(pod_webhooks(case.survey))
    exempt = "exempt these pods from the webhook or policy that does it"
    exempt += f"; the webhooks on pods here are {suspects}" if suspects else ""

    asked, given = sent["spec"]["schedulerName"], admitted["spec"].get("schedulerName")
    if given not in case.scheduler_names:
        cause = f"admission changes spec.schedulerName from {asked} to {given}"
        remedy = _SPARE_FROM_YUNIKORN if given == "yunikorn" else exempt
        yield Finding(
            "schedulerName", "broken", _TAKEN, field, f"{cause}, so no verdict holds", remedy
        )
    if node := admitted["spec"].get("nodeName"):
        cause = f"admission sets spec.nodeName to {node}, so no scheduler sees the pod"
        yield Finding("schedulerName", "broken", _TAKEN, field, cause, exempt)

    labels = {key: value for key, value in sent["metadata"]["labels"].items() if key != LABEL}
    marks = {
        "metadata": {"labels": labels, "annotations": sent["metadata"].get("annotations")},
        "spec": {key: value for key, value in sent["spec"].items() if key not in _NOT_MARKS},
    }
    if lost := list(_lost(marks, admitted, "")):
        cause = f"admission drops or changes {some(lost)}, which the scheduler needs"
        yield Finding("marks", "broken", GANG, field, cause, exempt)

    gates = _gates(admitted) - _gates(sent)
    kueues = {gate for gate in gates if gate.startswith(_KUEUE)}
    if kueues and f"{_KUEUE}queue-name" not in labels:
        queue = dig(admitted, "metadata", "labels", f"{_KUEUE}queue-name")
        cause = "Kueue gates it, and admits a gang's pods one by one, which can stall the gang"
        remedy = f"give the LocalQueue {queue} another name, or use another namespace"
        remedy = remedy if queue else "turn off Kueue's manageJobsWithoutQueueName"
        yield Finding("gates", case.shortfall(asks.ALL_OR_NOTHING), GANG, field, cause, remedy)
    if gates := gates - kueues - {case.backend.scheduling_gate}:
        cause = (
            f"admission adds the scheduling gate {some(gates)}, and a gang waits for every pod's"
        )
        yield Finding("gates", "limited", GANG, field, cause, f"if gangs stall, {exempt}")


def _gates(pod: Obj) -> set[str]:
    return set(by_name(entries(pod, "spec", "schedulingGates")))


def _lost(sent: object, kept: object, path: str) -> Iterator[str]:
    """The paths at which `kept` lacks what was sent. It may hold more, and omit what is empty."""
    if isinstance(sent, dict):
        for key, value in sent.items():
            yield from _lost(value, dig(kept, key), f"{path}.{key}" if path else key)
    elif isinstance(sent, list):
        held = kept if isinstance(kept, list) else []
        if any(all(any(_lost(item, other, path)) for other in held) for item in sent):
            yield path
    elif sent != kept and (sent or kept) and sent is not None:
        yield path
