"""One run of `doctor`: read, check, and on request run the canaries."""

import asyncio
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from grove_backends.api.types import Obj
from grove_backends.backends.core.capabilities import capabilities
from grove_backends.backends.core.registry import Registry
from grove_backends.backends.priorities import PRIORITY_CLASS
from grove_backends.doctor import canary, outcomes, probes
from grove_backends.doctor.case import Case
from grove_backends.doctor.examination import Presence, examine, presence, worst_first
from grove_backends.doctor.findings import Finding
from grove_backends.doctor.probes import Probe, Recipe
from grove_backends.doctor.reading import read_survey, with_dry_runs
from grove_backends.doctor.scratch import Scratch
from grove_backends.doctor.survey import ASK, Survey
from grove_backends.kube.client import ApiError, Client

_NAME_A_CLASS = "name a PriorityClass that preempts nothing with --priority-class"


@dataclass(frozen=True)
class Request:
    namespace: str
    # These are examined even if they do not seem to be installed. Empty: all that do.
    backends: tuple[str, ...] = ()
    queues: Mapping[str, str] = field(default_factory=dict)
    image: str = probes.IMAGE
    canary: bool = False
    dry_run: bool = False
    priority_class: str | None = None
    timeout: float = 60


@dataclass
class BackendReport:
    name: str
    presence: Presence
    findings: list[Finding] = field(default_factory=list)


@dataclass
class Report:
    kubernetes: str
    namespace: str
    backends: list[BackendReport]
    # What the canaries created or, in a dry run, would have.
    canary_objects: list[str] = field(default_factory=list)


class Visit:
    def __init__(self, client: Client, registry: Registry, request: Request) -> None:
        self._client, self._registry, self._request = client, registry, request
        self.run = f"doctor-{secrets.token_hex(4)}"

    async def report(self, on_left: Callable[[str], None]) -> Report:
        """`on_left` is told of each canary object that could not be removed."""
        registry, named = self._registry, self._request.backends
        backends = [backend for backend in registry if not named or backend.name in named]
        survey = await read_survey(self._client, backends, self._request.namespace)
        cases = {b.name: Case(b, registry.scheduler_names(b), survey) for b in backends}
        reports = {name: BackendReport(name, presence(case)) for name, case in cases.items()}
        examined = [
            name
            for name, one in reports.items()
            if named or name == registry.default or one.presence.installed is not False
        ]
        claimed = capabilities(registry, survey.cluster)

        async def check(name: str) -> Case:
            probe = probes.probe(registry, name, survey, self._recipe(name))
            verdicts = {asked: found.verdict for asked, found in claimed[name].items()}
            others = tuple(other for other in examined if other != name)
            case = replace(cases[name], verdicts=verdicts, others=others)
            case = await with_dry_runs(self._client, case, probe)
            reports[name].findings = examine(case, probe)
            return case

        checked = await asyncio.gather(*map(check, examined))
        report = Report(survey.kubernetes, survey.namespace, list(reports.values()))
        if self._request.canary:
            async with Scratch(self._client, self.run, on_left) as scratch:
                await self._canaries(scratch, survey, checked, report)
        return report

    def _recipe(self, backend: str, priority_class: Obj | None = None) -> Recipe:
        request = self._request
        return Recipe(self.run, request.image, request.queues.get(backend), priority_class)

    async def _canaries(
        self, scratch: Scratch, survey: Survey, cases: list[Case], report: Report
    ) -> None:
        reports = {one.name: one for one in report.backends}
        priority = await self._priority_class(scratch, survey, report)

        async def run(case: Case) -> None:
            own = reports[case.backend.name]
            found = (
                priority
                if isinstance(priority, Finding)
                else await self._canary(scratch, case, priority, own.presence, report)
            )
            own.findings = worst_first([*own.findings, *filter(None, [found])])

        # A task group, so that none still creates objects while they are being removed.
        try:
            async with asyncio.TaskGroup() as tasks:
                for case in cases:
                    tasks.create_task(run(case))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        report.canary_objects.sort()

    async def _priority_class(
        self, scratch: Scratch, survey: Survey, report: Report
    ) -> Obj | Finding | None:
        """A pod can promise not to preempt only through its class. A finding if there is none."""
        if name := self._request.priority_class:
            found = survey.named(PRIORITY_CLASS, name)
            if found is None and PRIORITY_CLASS in survey.unread:
                return {"metadata": {"name": name}}
            if found is None or found.get("preemptionPolicy") != "Never":
                fault = "lacks preemptionPolicy: Never" if found else "does not exist"
                return outcomes.not_run(f"PriorityClass {name} {fault}", _NAME_A_CLASS)
            return found
        if PRIORITY_CLASS not in survey.objects and PRIORITY_CLASS not in survey.unread:
            return None  # The cluster has no priorities.
        made = probes.priority_class(self.run)
        try:
            if lacking := await canary.lacking_right(self._client, [PRIORITY_CLASS], ""):
                return outcomes.not_run(lacking, _NAME_A_CLASS)
            if not self._request.dry_run:
                await scratch.create(PRIORITY_CLASS, made)
        except ApiError as error:
            return _refusal(error, _NAME_A_CLASS)
        report.canary_objects.append(f"{PRIORITY_CLASS}/{self.run}")
        return made

    async def _canary(
        self, scratch: Scratch, case: Case, priority: Obj | None, found: Presence, report: Report
    ) -> Finding | None:
        name, survey = case.backend.name, case.survey

        def gang(*, fits: bool) -> Probe:
            recipe = self._recipe(name, priority)
            return probes.probe(self._registry, name, survey, recipe, fits=fits)

        whole, partial = gang(fits=True), gang(fits=False)
        if blocker := whole.blocker or partial.blocker:
            cause, _, remedy = blocker.message.partition("; ")
            if blocker.reason.startswith("Queue"):
                remedy = f"name a queue with --queue {name}=NAME"
            return outcomes.not_run(cause, remedy)
        if whole.translation.to_prepare:
            cause = "only the operator calls the backend's hooks"
            return outcomes.not_run(cause, "apply a small set, and read its FullyEnforced")
        manifests = [*partial.manifests(), *whole.manifests()]
        try:
            used = [kind for kind, _ in manifests]
            if lacking := await canary.lacking_right(self._client, used, survey.namespace):
                return outcomes.not_run(lacking, ASK)
            report.canary_objects += [f"{k}/{obj['metadata']['name']}" for k, obj in manifests]
            if self._request.dry_run:
                return None
            seen = await canary.fly(
                self._client, scratch, self._registry, case, whole, partial, self._request.timeout
            )
        except ApiError as error:
            return _refusal(error, "use a -n, --queue or --image with which it is admitted")
        return outcomes.judge(case, seen, installed=found.installed)


def _refusal(error: ApiError, remedy: str) -> Finding:
    if error.status in (0, 401):
        raise error
    return outcomes.not_run(error.message, remedy)
