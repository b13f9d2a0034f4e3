"""What a check is given, and how a scheduler's module offers its checks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from grove_backends.api.types import Obj
from grove_backends.backends.base import Backend
from grove_backends.backends.requirements import Grade
from grove_backends.doctor.findings import Finding, State
from grove_backends.doctor.programs import Program
from grove_backends.doctor.survey import Survey
from grove_backends.objects.kinds import Kind


@dataclass(frozen=True, slots=True)
class DryRun:
    """An object as it was sent, and as the API server would store it or why it would not."""

    sent: Obj
    admitted: Obj | None
    refusal: str = ""


@dataclass(frozen=True)
class Case:
    """One backend in one cluster."""

    backend: Backend
    scheduler_names: tuple[str, ...]
    survey: Survey
    # What the backend claims in this cluster.
    verdicts: Mapping[str, Grade] = field(default_factory=dict)
    # The other backends that are being examined.
    others: tuple[str, ...] = ()
    pod: DryRun | None = None
    objects: Sequence[DryRun] = ()
    placeholder: DryRun | None = None

    def option(self, name: str) -> Any:
        return self.backend.options.model_dump(by_alias=True).get(name)

    def option_field(self, name: str) -> str:
        return f"backends.configure.{self.backend.name}.options.{name}"

    def shortfall(self, requirement: str) -> State:
        """Falling short breaks only a verdict that promised more."""
        return "broken" if self.verdicts.get(requirement) == "enforced" else "limited"


@dataclass(frozen=True)
class Examiner:
    """The checks of one scheduler. Each may raise `Unknown`."""

    backend: type[Backend]
    # The scheduler's own containers, among `case.survey.programs`.
    find: Callable[[Case], list[Program]]
    # What `find` looks for, in words.
    sought: str
    # Where its chart usually goes, for a user who may not list every Deployment.
    namespace: str
    program_checks: tuple[Callable[[Case, Program], Iterable[Finding]], ...] = ()
    cluster_checks: tuple[Callable[[Case], Iterable[Finding]], ...] = ()
    reads: tuple[Kind, ...] = ()
    # ConfigMaps that it reads by name from its own namespace.
    config_maps: tuple[str, ...] = ()
    # From one of our pods, a pod like those that the scheduler would create for it.
    placeholder: Callable[[Obj], Obj] | None = None
