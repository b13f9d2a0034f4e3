"""The core's side of every call into a backend. A backend's fault fails only its own gangs."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import get_args

import orjson

from grove_backends.api.names import digest
from grove_backends.api.problems import Problem
from grove_backends.api.types import Obj
from grove_backends.backends import requirements as asks
from grove_backends.backends.base import Backend, BackendError, Blocker, Rendering, Spares, defines
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.core.affinity import approximate
from grove_backends.backends.core.own_keys import unanswered
from grove_backends.backends.core.registry import Registry
from grove_backends.backends.diagnosis import Diagnosis
from grove_backends.backends.gang import Gang, Scope
from grove_backends.backends.marks import Marks
from grove_backends.backends.priorities import in_words
from grove_backends.backends.requirements import Finding, Verdict
from grove_backends.objects.diff import covers
from grove_backends.objects.kinds import Kind

__all__ = [
    "BindingTranslation",
    "Blocker",
    "Diagnosis",
    "Finding",
    "Translation",
    "audit_objects",
    "configured_keys",
    "diagnose",
    "revise",
    "translate",
    "translate_binding",
]

_log = logging.getLogger(__name__)
_GRADES = get_args(asks.Grade)
_SPARES = get_args(Spares)
_FAULTS = (Exception, SystemExit)
_BY_RETRY = asks.approximated("the operator frees a partly bound gang after it, and retries")
_BY_PODS = asks.enforced("the scheduler reads them from the pods")


@dataclass(frozen=True, slots=True)
class Translation:
    objects: tuple[tuple[Kind, Obj], ...] = ()
    marks: Mapping[str, Marks] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    blocker: Blocker | None = None
    usable: bool = False  # Whether a running gang may still replace its pods.
    spares: Spares = "after_minimum"
    seal: str = ""
    single_use: bool = False
    defaults: tuple[str, ...] = ()
    # For the audit: the scopes that require a domain, and the most that a role's pods may request.
    domains: tuple[Scope, ...] = ()
    requests: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # The argument of the backend's `prepare_gang`, if it has one.
    to_prepare: Gang | None = None


def translate(registry: Registry, backend: str, gang: Gang, cluster: Cluster) -> Translation:
    """Never raises: whatever stands in the way becomes the blocker."""
    chosen = registry.get(backend)
    if chosen is None:
        message = f"no enabled backend is named {backend!r}; use one of {', '.join(registry.names)}"
        return Translation(blocker=Blocker("UnknownBackend", message))
    for kind in () if chosen.runs_without_api else chosen.writes:
        if cluster.version(kind) is None:
            message = (
                f"the cluster does not serve {kind} in {' or '.join(kind.versions)}; "
                f"install {backend}, or choose another backend"
            )
            return Translation(blocker=Blocker("SchedulerNotInstalled", message))
    if backend in gang.queues:
        gang = replace(gang, queue=gang.queues[backend])
    registry.before_call(chosen)
    try:
        return _complete(registry, chosen, gang, chosen.render(gang, cluster))
    except _FAULTS as error:
        _log.debug("backend %s failed on %s", backend, gang.podgang, exc_info=True)
        return Translation(blocker=Blocker("BackendFailed", failure(backend, error)))


def failure(backend: str, error: BaseException) -> str:
    cause = str(error) if isinstance(error, BackendError) else f"{type(error).__name__}: {error}"
    return f"backend {backend} failed: {cause[:1000]}"


def _complete(registry: Registry, backend: Backend, gang: Gang, out: Rendering) -> Translation:
    if not isinstance(out, Rendering):
        raise BackendError(f"render returned {type(out).__name__}, not a Rendering")
    if not isinstance(out.blocker, Blocker | None) or out.spares not in _SPARES:
        raise BackendError(f"blocker must be a Blocker, and spares one of {', '.join(_SPARES)}")
    if out.blocker and backend.writes and not out.objects:
        return Translation(blocker=out.blocker)

    to_prepare = gang if defines(backend, "prepare_gang") else None
    gang = gang if out.scopes is None else replace(gang, scopes=tuple(out.scopes))
    marks, verdicts = _marks(registry, backend, gang, out), _verdicts(backend, gang, out)
    objects = _objects(backend, gang, out)
    verdicts.update(unanswered(registry, backend, gang, out, marks))
    if backend.pod_affinity:
        approximate(gang, marks, verdicts, out)
    findings = _findings(backend, asks.requirements(gang, registry.queue_keys), verdicts)

    blocker, spares = out.blocker, out.spares
    if refusals := [str(finding) for finding in findings if finding.verdict == "refused"]:
        blocker = Blocker("RequirementRefused", "; ".join(refusals))
    if spares == "at_once" and any(scope.required for scope in gang.scopes):
        spares = "after_minimum"  # Only then is the domain known to which they must be pinned.
    sized = (role for role in gang.roles if out.exact_requests and role.minimum)
    return Translation(
        objects,
        marks,
        findings,
        blocker,
        usable=True,
        spares=spares,
        seal="" if out.seal is None else digest(out.seal),
        single_use=bool(out.single_use),
        defaults=tuple(map(str, out.defaults)),
        domains=tuple(scope for scope in gang.scopes if scope.required),
        requests={role.name: role.shape.requests for role in sized},
        to_prepare=to_prepare,
    )


def _verdicts(backend: Backend, gang: Gang, out: Rendering) -> dict[str, Verdict]:
    """The backend's, and the core's where it has none."""
    verdicts = {
        asks.TIMEOUT: _BY_RETRY,
        asks.CLAIMS: asks.approximated(
            f"the pods have them, but {backend.name} does not say that its scheduler allocates them"
        ),
        asks.MIXED_PRIORITIES: asks.approximated(
            f"each pod keeps its class, so a part can be preempted alone: {in_words(gang)}"
        ),
        **({asks.SPREAD: _BY_PODS} if backend.pod_affinity else {}),
        **out.verdicts,
    }
    has_queues = asks.QUEUE in verdicts and verdicts[asks.QUEUE][0] != "ignored"
    if has_queues and not backend.asked_queue(gang):
        verdicts[asks.QUEUE] = asks.ignored(
            f"schedulingPolicy.queues names none for {backend.name}; add one"
            if gang.queues
            else "it is named by another scheduler's key; name it in schedulingPolicy.queue"
        )
    if gang.handwritten and gang.has_fallback:
        verdicts["fallback"] = asks.ignored("the operator moves only the gangs of a set")
    return verdicts


def _objects(backend: Backend, gang: Gang, out: Rendering) -> tuple[tuple[Kind, Obj], ...]:
    found: dict[tuple[Kind, str], Obj] = {}
    # The round trip proves that they are JSON, and detaches them from the backend's own data.
    for obj in orjson.loads(orjson.dumps(out.objects)):
        what = f"{obj.get('kind')} in {obj.get('apiVersion')}"
        kind = next((kind for kind in backend.writes if kind.describes(obj)), None)
        if kind is None:
            raise BackendError(f"it returned a {what}, which is not among the kinds it writes")
        metadata = obj.get("metadata") or {}
        name = metadata.get("name")
        if not (name and isinstance(name, str)) or (kind, name) in found:
            raise BackendError(f"it returned a {what} whose name, {name!r}, is missing or repeated")
        if metadata.setdefault("namespace", gang.namespace) != gang.namespace:
            raise BackendError(
                f"it returned a {what} in namespace {metadata['namespace']!r}, "
                f"not the gang's {gang.namespace!r}"
            )
        _check_text(metadata.get("labels", {}), metadata.get("annotations", {}))
        found[kind, name] = obj
    return tuple((kind, obj) for (kind, _), obj in found.items())


def _marks(registry: Registry, backend: Backend, gang: Gang, out: Rendering) -> dict[str, Marks]:
    names, foreign = registry.scheduler_names(backend), registry.foreign_labels(backend)
    common = {"schedulerName": names[0]}
    if gang.priority_class_name:
        common["priorityClassName"] = gang.priority_class_name
    marks = {}
    for role in gang.roles:
        own = out.marks if isinstance(out.marks, Marks) else out.marks.get(role.name)
        if not isinstance(own, Marks):
            raise BackendError(f"it returned no Marks for role {role.name}")
        _check_text(own.labels, own.annotations)
        spec = common | orjson.loads(orjson.dumps(own.spec))
        marks[role.name] = Marks(own.labels, own.annotations, spec, names, foreign)
    return marks


def _check_text(*maps: Mapping[str, str]) -> None:
    for pairs in maps:
        for key, value in pairs.items():
            if not (isinstance(key, str) and isinstance(value, str)):
                raise BackendError(f"the label or annotation {key!r}: {value!r} is not text")


def _findings(
    backend: Backend, asked: list[str], verdicts: dict[str, Verdict]
) -> tuple[Finding, ...]:
    findings = []
    # A backend may also report on matters that the core has no name for.
    for name in (*asked, *(name for name in verdicts if name not in asks.REQUIREMENTS)):
        grade, detail = verdicts.get(name) or asks.ignored(f"{backend.name} has no means for it")
        if grade not in _GRADES:
            raise BackendError(f"the verdict on {name} is not one of {', '.join(_GRADES)}")
        if grade == "ignored" and name in asks.HARD:
            grade = "refused"
        findings.append(Finding(str(name), grade, str(detail)))
    return tuple(findings)


def revise(registry: Registry, backend: str, rendered: Obj, stored: Obj) -> Obj:
    """What a stored object should be changed to. If the backend fails, it stays as it is."""
    chosen = registry.get(backend)
    if chosen is None or not defines(chosen, "revise"):
        return rendered
    identity = {key: rendered["metadata"].get(key) for key in ("name", "namespace")}
    registry.before_call(chosen)
    try:
        revised: Obj = orjson.loads(orjson.dumps(chosen.revise(rendered, stored)))
        revised["metadata"].update(identity)
        return revised
    except _FAULTS:
        _log.warning("backend %s failed to revise %s", backend, identity, exc_info=True)
        return {key: rendered[key] if key == "metadata" else stored.get(key) for key in rendered}


def diagnose(
    registry: Registry,
    backend: str,
    objects: Sequence[Obj],
    pod_messages: Sequence[str],
    cluster: Cluster,
) -> Diagnosis | None:
    if (chosen := registry.get(backend)) is None:
        return None
    if defines(chosen, "diagnose"):
        registry.before_call(chosen)
    try:
        found = chosen.diagnose(objects, pod_messages, cluster)
    except _FAULTS:
        _log.debug("backend %s failed to diagnose", backend, exc_info=True)
        return None
    return found if isinstance(found, Diagnosis) else None


def configured_keys(registry: Registry, cluster: Cluster) -> frozenset[str]:
    keys: set[str] = set()
    for backend in registry:
        if defines(backend, "configured_keys"):
            registry.before_call(backend)
            with suppress(*_FAULTS):
                keys.update(map(str, backend.configured_keys(cluster)))
    return frozenset(keys)


def audit_objects(
    registry: Registry, backend: Backend, rendered: Sequence[Obj], stored: Sequence[Obj]
) -> dict[str, str]:
    registry.before_call(backend)
    try:
        return {str(k): str(why) for k, why in backend.audit_objects(rendered, stored).items()}
    except _FAULTS:
        _log.debug("backend %s failed to audit", backend.name, exc_info=True)
        return {}


@dataclass(slots=True)
class BindingTranslation:
    objects: tuple[tuple[Kind, Obj], ...] = ()
    statuses: list[Obj] = field(default_factory=list)
    drift: tuple[str, str, str] | None = None
    problems: list[Problem] = field(default_factory=list)


def translate_binding(registry: Registry, binding: Obj, cluster: Cluster) -> BindingTranslation:
    """A scheduler's topology is ours to manage, unless the binding names one to compare with."""
    out, spec = BindingTranslation(), binding.get("spec") or {}
    references = {}
    for i, entry in enumerate(spec.get("schedulerTopologyBindings") or ()):
        named = registry.for_scheduler(entry.get("schedulerName", ""))
        if named and named.topology_kind:
            references[named.name] = entry.get("topologyReference")
            continue
        aware = [name for b in registry if b.topology_kind for name in b.scheduler_names]
        out.problems.append(
            Problem(
                f"spec.schedulerTopologyBindings[{i}].schedulerName",
                f"{entry.get('schedulerName')!r} is not an enabled scheduler with topology objects",
                f"use {' or '.join(aware)}, or remove the entry" if aware else "remove the entry",
            )
        )

    for backend in registry:
        kind, reference = backend.topology_kind, references.get(backend.name)
        if kind is None or not (reference or cluster.version(kind)):
            continue
        name = reference or binding["metadata"]["name"]
        stored, fault = cluster.get(kind, name), ""
        registry.before_call(backend)
        try:
            wanted = backend.topology_spec([level["key"] for level in spec.get("levels") or ()])
            if not reference:
                out.objects += ((kind, cluster.new(kind, name, wanted)),)
            if stored is None and not cluster.offline:
                fault = f"{kind.kind} {name!r} does not exist"
            elif stored and not covers(wanted, stored.get("spec")):
                fault = f"the levels of {kind.kind} {name!r} differ from the binding's"
        except _FAULTS as error:
            fault = failure(backend.name, error)
        status = {
            "schedulerName": registry.scheduler_names(backend)[0],
            "topologyReference": name,
            "inSync": not fault,
        }
        if stored and (generation := stored["metadata"].get("generation")):
            status["schedulerBackendTopologyObservedGeneration"] = generation
        out.statuses.append(status | ({"message": fault} if fault else {}))

    if faults := [status["message"] for status in out.statuses if not status["inSync"]]:
        out.drift = ("True", "Drift", "; ".join(faults))
    elif out.statuses:
        out.drift = ("False", "InSync", "every scheduler's topology matches the binding")
    return out
