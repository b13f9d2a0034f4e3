"""YuniKorn: its two ConfigMaps, its webhook, and whether its placeholders can do their job."""

import base64
import re
import zlib
from collections.abc import Iterator

from grove_backends.api.quantity import parse_quantity
from grove_backends.api.requests import pod_requests
from grove_backends.api.types import Obj
from grove_backends.backends import requirements as asks
from grove_backends.backends.schedulers.yunikorn import YuniKorn
from grove_backends.doctor.case import Case, Examiner
from grove_backends.doctor.documents import dig, entries, is_true, parse
from grove_backends.doctor.findings import GANG, Finding, Unknown, some
from grove_backends.doctor.programs import Program
from grove_backends.doctor.survey import WEBHOOKS
from grove_backends.doctor.webhooks import pod_webhooks
from grove_backends.objects import kinds
from grove_backends.objects.meta import annotations_of, labels_of

# The second overrides the first.
_CONFIG_MAPS = ("yunikorn-defaults", "yunikorn-configs")
_WEBHOOK = "yunikorn-admission-controller-mutations"
_FILTERING = "admissionController.filtering."
_ENABLE = "yunikorn.apache.org/namespace.enableYuniKorn"
_LEVEL = "pod-security.kubernetes.io/enforce"
_NO_GANGS = "service.disableGangScheduling"
_ONE_BY_ONE = "YuniKorn then binds the pods one by one"
_MOST_BYTES = 16 << 20
_BUILT_IN_QUEUES = "partitions: [{placementrules: [{name: tag, value: namespace, create: true}]}]"


def find(case: Case) -> list[Program]:
    """Its scheduler, web page and webhook share an image name, and differ in the tag."""
    return [
        program
        for program in case.survey.programs
        if program.container["name"] == "yunikorn-scheduler-k8s"
        or "yunikorn:scheduler-" in program.image
    ]


def _settings(case: Case, program: Program) -> dict[str, tuple[str, str]]:
    """By key: where it is set, and its value."""
    settings = {}
    for name in _CONFIG_MAPS:
        held = case.survey.config_map(program.namespace, name) or {}
        where = f"ConfigMap {program.namespace}/{name}"
        for key, value in (held.get("data") or {}).items():
            settings[key] = f"{where}, {key}", value
        for key, packed in (held.get("binaryData") or {}).items():
            if key.lower().endswith(".gz"):
                settings[key[:-3]] = f"{where}, {key}", _unpack(packed, f"{where}, {key}")
    return settings


def _unpack(packed: str, field: str) -> str:
    try:
        return (
            zlib.decompressobj(wbits=31).decompress(base64.b64decode(packed), _MOST_BYTES).decode()
        )
    except (zlib.error, ValueError):
        raise Unknown(field, "it is not gzipped text", "correct it") from None


def gang(case: Case, program: Program) -> Iterator[Finding]:
    field, value = _settings(case, program).get(_NO_GANGS, (str(program), ""))
    if is_true(value):
        cause = "gang scheduling is off, so pods are bound one by one"
        yield Finding("gang", "broken", GANG, field, cause, "remove it, and restart YuniKorn")
    else:
        yield Finding("gang", "ok", GANG, field, "gang scheduling is on")


def queue(case: Case, program: Program) -> Iterator[Finding]:
    settings, asked = _settings(case, program), (asks.QUEUE,)
    key = f"{settings.get('service.policyGroup', ('', 'queues'))[1]}.yaml"
    unset = f"ConfigMap {program.namespace}/{_CONFIG_MAPS[1]}, {key}"
    field, text = settings.get(key, (unset, ""))
    partitions = entries(parse(text or _BUILT_IN_QUEUES, field), "partitions")
    ours = next((p for p in partitions if str(p.get("name", "default")).lower() == "default"), {})
    # With no rule at all, YuniKorn uses `provided`.
    rules = entries(ours, "placementrules") or [{"name": "provided"}]
    names = [str(rule.get("name")).lower() for rule in rules]
    earlier = rules[: names.index("provided")] if "provided" in names else rules
    remedy = "put the rule provided first in placementrules"
    if not earlier and case.verdicts.get(asks.QUEUE) == "approximated":
        cause = "the first placement rule is provided, but the backend cannot tell"
        yield Finding("queue", "limited", asked, case.option_field("providedRule"), cause, "set it")
    elif not earlier:
        yield Finding("queue", "ok", asked, field, "the first placement rule is provided")
    elif "provided" not in names or any(r.get("create") and not r.get("filter") for r in earlier):
        cause = f"the placement rule {some(names[: len(earlier)])} picks the queue, not the set"
        yield Finding("queue", case.shortfall(asks.QUEUE), asked, field, cause, remedy)
    else:
        cause = f"the placement rule {some(names[: len(earlier)])} can override a set's queue"
        yield Finding("queue", "limited", asked, field, cause, remedy)


def webhook(case: Case, program: Program) -> Iterator[Finding]:
    """A dry run shows this too, but takes the right to create pods."""
    survey = case.survey
    if _WEBHOOK not in pod_webhooks(survey):
        return
    settings, field = _settings(case, program), f"{WEBHOOKS.kind} {_WEBHOOK}"
    if case.others and _takes_namespace(case, settings):
        cause = f"it gives YuniKorn the pods of {some(case.others)} in namespace {survey.namespace}"
        remedy = (
            f"annotate the namespace with {_ENABLE}=false, or add it to "
            f"{_FILTERING}bypassNamespaces"
        )
        yield Finding("otherBackends", "broken", (), field, cause, remedy)
    if not is_true(settings.get("admissionController.accessControl.bypassAuth", ("", ""))[1]):
        cause = "it records the operator as each pod's user, so users' ACLs and limits miss"
        remedy = "give the operator's service account access to the queues, and limit by queue"
        yield Finding("user", "limited", (asks.QUEUE,), field, cause, remedy)


def _takes_namespace(case: Case, settings: dict[str, tuple[str, str]]) -> bool:
    name = case.survey.namespace
    namespace = case.survey.named(kinds.NAMESPACE, name)
    if namespace is None:
        return False  # Its annotation would decide, and the unread namespace is reported.
    if (choice := annotations_of(namespace).get(_ENABLE, "").lower()) in ("true", "false"):
        return choice == "true"

    def matches(key: str, default: str) -> list[bool]:
        field, text = settings.get(_FILTERING + key, ("", default))
        patterns = filter(None, map(str.strip, text.split(",")))
        try:
            return [bool(re.search(pattern, name)) for pattern in patterns]
        except re.error as error:
            raise Unknown(field, f"a pattern cannot be read: {error}", "correct it") from None

    processed = any(matches("processNamespaces", "") or [True])
    return processed and not any(matches("bypassNamespaces", "^kube-system$"))


def placeholder(pod: Obj) -> Obj:
    """YuniKorn sets a user and a group, and nothing else that Pod Security asks for."""
    container = {key: pod["spec"]["containers"][0][key] for key in ("name", "image", "resources")}
    return {
        **pod,
        "spec": {
            "schedulerName": pod["spec"]["schedulerName"],
            "securityContext": {"runAsUser": 1000, "runAsGroup": 3000},
            "containers": [container],
        },
    }


def placeholders_admitted(case: Case) -> Iterator[Finding]:
    own, tried = case.survey.namespace, case.placeholder
    restricted = {
        namespace["metadata"]["name"]
        for namespace in case.survey.all(kinds.NAMESPACE)
        if labels_of(namespace).get(_LEVEL) == "restricted"
    }
    cause = f"Pod Security's level restricted refuses placeholders; {_ONE_BY_ONE}"
    remedy = f"set the label {_LEVEL} to baseline, or use another backend there"
    if own in restricted:
        yield Finding("placeholders", "broken", GANG, f"Namespace {own}", cause, remedy)
    elif tried and not tried.admitted and case.pod and case.pod.admitted:
        refused = f"a pod like its placeholders is refused, and {_ONE_BY_ONE}: {tried.refusal}"
        exempt = "exempt the namespace from that rule, or use another backend there"
        yield Finding("placeholders", "broken", GANG, f"Namespace {own}", refused, exempt)
    if elsewhere := restricted - {own}:
        yield Finding(
            "placeholders", "limited", GANG, f"Namespace {some(elsewhere)}", cause, remedy
        )


def placeholders_sized(case: Case) -> Iterator[Finding]:
    effect = f"A pod that outgrows its placeholder cancels it, and {_ONE_BY_ONE}"
    if case.pod and case.pod.admitted:
        sent, admitted = (pod_requests(pod["spec"]) for pod in (case.pod.sent, case.pod.admitted))
        grown = [
            r for r in admitted if parse_quantity(admitted[r]) > parse_quantity(sent.get(r, 0))
        ]
        if grown:
            field = f"a pod in namespace {case.survey.namespace}"
            cause = f"admission adds to its request for {some(grown)}. {effect}"
            remedy = "write the sidecar or the request in the template, and turn its injection off"
            yield Finding("placeholderSize", "broken", GANG, field, cause, remedy)
    for limit_range in case.survey.here(kinds.LIMIT_RANGE):
        limits = entries(limit_range, "spec", "limits")
        if defaulted := some(name for one in limits for name in dig(one, "defaultRequest") or ()):
            field = f"LimitRange {case.survey.namespace}/{limit_range['metadata']['name']}"
            cause = f"it gives containers a default request for {defaulted}. {effect}"
            remedy = "state that request in every container"
            yield Finding("placeholderSize", "limited", GANG, field, cause, remedy)


EXAMINER = Examiner(
    YuniKorn,
    find,
    sought="YuniKorn's scheduler image",
    namespace="yunikorn",
    program_checks=(gang, queue, webhook),
    cluster_checks=(placeholders_admitted, placeholders_sized),
    reads=(kinds.NAMESPACE, kinds.LIMIT_RANGE, WEBHOOKS),
    config_maps=_CONFIG_MAPS,
    placeholder=placeholder,
)
