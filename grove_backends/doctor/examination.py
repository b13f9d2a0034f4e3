"""Runs every check of one backend: those for any backend, and its scheduler's own."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import get_args

from grove_backends.backends.base import Backend
from grove_backends.doctor import admission
from grove_backends.doctor.case import Case, Examiner
from grove_backends.doctor.findings import Finding, State, Unknown
from grove_backends.doctor.probes import Probe
from grove_backends.doctor.programs import Program
from grove_backends.doctor.schedulers import (
    coscheduling,
    default,
    kai,
    koordinator,
    kueue,
    volcano,
    yunikorn,
)
from grove_backends.doctor.survey import ASK, DEPLOYMENT, USE_CANARY
from grove_backends.objects import kinds

EXAMINERS = tuple(
    module.EXAMINER
    for module in (coscheduling, default, kai, koordinator, kueue, volcano, yunikorn)
)


@dataclass(frozen=True, slots=True)
class Presence:
    installed: bool | None  # None if nothing that can be read would show it.
    evidence: str
    version: str | None = None


def examiner_of(backend: Backend) -> Examiner | None:
    """A plug-in that extends a built-in backend gets that one's checks."""
    return next((one for one in EXAMINERS if isinstance(backend, one.backend)), None)


def programs(case: Case) -> list[Program]:
    examiner = examiner_of(case.backend)
    return examiner.find(case) if examiner else []


def presence(case: Case) -> Presence:
    backend, survey, examiner = case.backend, case.survey, examiner_of(case.backend)
    if found := programs(case):
        return Presence(True, ", ".join(dict.fromkeys(map(str, found))), found[0].version)
    if examiner and not examiner.sought:
        return Presence(True, "part of Kubernetes", survey.kubernetes.removeprefix("v"))
    unserved = [kind for kind in backend.writes if survey.cluster.version(kind) is None]
    if unserved and not backend.runs_without_api:
        return Presence(False, f"{unserved[0]} is not served")
    if backend.writes and not unserved:
        return Presence(True, f"{backend.writes[0]} is served")
    if examiner and DEPLOYMENT not in survey.unread:
        return Presence(False, f"no Deployment runs {examiner.sought}")
    return Presence(None, "it has no API to show whether it is installed")


def examine(case: Case, probe: Probe) -> list[Finding]:
    checks: list[Callable[[], Iterable[Finding]]] = [
        partial(_blocker, case, probe),
        partial(_unread, case),
        partial(_running, case),
        partial(admission.check_pod, case),
        partial(admission.check_objects, case, probe.translation.defaults),
    ]
    if examiner := examiner_of(case.backend):
        checks += [partial(c, case, one) for one in programs(case) for c in examiner.program_checks]
        checks += [partial(check, case) for check in examiner.cluster_checks]
    return worst_first(finding for check in checks for finding in _attempt(check))


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(dict.fromkeys(findings), key=lambda found: get_args(State).index(found.state))


def _attempt(check: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    try:
        yield from check()
    except Unknown as unknown:
        yield unknown.finding


def _blocker(case: Case, probe: Probe) -> Iterator[Finding]:
    if blocker := probe.blocker:
        # Sets may well name queues of their own.
        state: State = "limited" if probe.translation.usable else "broken"
        cause, _, remedy = blocker.message.partition("; ")
        field = f"a gang in namespace {case.survey.namespace}"
        yield Finding("start", state, (), field, f"it would not start: {cause}", remedy)


def _unread(case: Case) -> Iterator[Finding]:
    backend, examiner = case.backend, examiner_of(case.backend)
    needed = [*backend.reads, *(examiner.reads if examiner else ())]
    if any(map(case.survey.cluster.version, backend.writes)):
        needed.append(kinds.CRD)
    by_cause: dict[str, list[str]] = {}
    for kind in dict.fromkeys(needed):
        if kind in case.survey.unread:
            by_cause.setdefault(case.survey.unread[kind], []).append(str(kind))
    for cause, names in by_cause.items():
        yield Finding("access", "unknown", (), ", ".join(names), cause, ASK)


def _running(case: Case) -> Iterator[Finding]:
    examiner, found = examiner_of(case.backend), programs(case)
    if examiner is None:
        field, cause = f"backend {case.backend.name}", "doctor cannot read a plug-in's scheduler"
        raise Unknown(field, cause, USE_CANARY)
    if found and all(program.is_down for program in found):
        cause, remedy = "it has no ready replica", "scale it up, or see why its pods fail"
        yield Finding("running", "broken", (), str(found[0]), cause, remedy)
    if not found and examiner.sought:
        if cause := case.survey.unread.get(DEPLOYMENT, ""):
            raise Unknown(str(DEPLOYMENT), f"{cause}, so its configuration is not known", ASK)
        cause = f"none is seen to run {examiner.sought}, so its configuration is not known"
        raise Unknown(str(DEPLOYMENT), cause, USE_CANARY)
