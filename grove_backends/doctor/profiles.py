"""The profiles of a scheduler that is built on kube-scheduler's framework."""

from contextlib import suppress
from dataclasses import dataclass

from grove_backends.api.types import Obj
from grove_backends.doctor.case import Case
from grove_backends.doctor.documents import by_name, dig, entries
from grove_backends.doctor.findings import GANG, Finding, Unknown
from grove_backends.doctor.programs import Program

DEFAULT_SCHEDULER = "default-scheduler"


@dataclass(frozen=True, slots=True)
class Profile:
    field: str
    body: Obj

    def runs(self, plugin: str, point: str) -> bool:
        """For a plugin that kube-scheduler does not enable by default."""

        def listed(where: str, how: str) -> set[str]:
            return set(by_name(entries(self.body, "plugins", where, how)))

        if plugin in listed(point, "enabled"):
            return True
        everywhere = plugin in listed("multiPoint", "enabled")
        return everywhere and not listed(point, "disabled") & {plugin, "*"}

    def arguments(self, plugin: str) -> object:
        return dig(by_name(entries(self.body, "pluginConfig")), plugin, "args")


def profile_of(case: Case, program: Program) -> Profile | None:
    """The one that takes the backend's pods."""
    wanted = case.scheduler_names[0]
    where, config = case.survey.config_of(program) if program.config_path else (str(program), {})
    for body in entries(config, "profiles") or [{}]:
        if (body.get("schedulerName") or DEFAULT_SCHEDULER) == wanted:
            return Profile(f"{where}, profile {wanted}", body)
    return None


def serving(case: Case) -> list[Program]:
    """The programs that are known to have a profile for the backend's pods."""
    found = []
    for program in case.survey.programs:
        # Any program with no --config would pass for one with the default profile.
        if program.flag("config") or program.name == "kube-scheduler":
            with suppress(Unknown):
                if profile_of(case, program):
                    found.append(program)
    return found


def no_profile(case: Case, program: Program) -> Finding:
    name = case.scheduler_names[0]
    cause = f"it has no profile named {name}, so nothing schedules the pods"
    remedy = f"put its profile's name in backends.configure.{case.backend.name}.schedulerNames"
    return Finding("schedulerName", "broken", (), str(program), cause, remedy)


def coscheduling(profile: Profile) -> Finding:
    """Permit is where the plugin holds a pod until its gang is whole."""
    if profile.runs("Coscheduling", "permit"):
        return Finding("gang", "ok", GANG, profile.field, "the plugin Coscheduling is on")
    cause = "the plugin Coscheduling does not run at permit, so pods are bound one by one"
    remedy = "enable Coscheduling in the profile's plugins, and restart the scheduler"
    return Finding("gang", "broken", GANG, profile.field, cause, remedy)
