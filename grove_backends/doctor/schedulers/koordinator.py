"""Koordinator: the plugins of koord-scheduler's profile, and its flags."""

from collections.abc import Iterator

from grove_backends.backends import requirements as asks
from grove_backends.backends.schedulers.koordinator import TOPOLOGY, Koordinator
from grove_backends.doctor import profiles
from grove_backends.doctor.case import Case, Examiner
from grove_backends.doctor.documents import dig, is_true
from grove_backends.doctor.findings import Finding
from grove_backends.doctor.programs import Program

_MANAGER = "enable-network-topology-manager"
_FLUSH = "pod-max-in-unschedulable-pods-duration"
_DOMAIN = (asks.required("gang"),)


def find(case: Case) -> list[Program]:
    named = [program for program in case.survey.programs if program.name == "koord-scheduler"]
    return profiles.serving(case) or named


def plugins(case: Case, program: Program) -> Iterator[Finding]:
    profile = profiles.profile_of(case, program)
    if profile is None:
        yield profiles.no_profile(case, program)
        return
    yield profiles.coscheduling(profile)
    if not profile.runs("ElasticQuota", "preFilter"):
        cause = "the plugin ElasticQuota does not run at preFilter, so no quota is checked"
        remedy = "enable ElasticQuota in the profile's plugins, and restart the scheduler"
        yield Finding("queue", "broken", (asks.QUEUE,), profile.field, cause, remedy)
    yield from _topology(case, program, profile)


def _topology(case: Case, program: Program, profile: profiles.Profile) -> Iterator[Finding]:
    needed = {
        f"the flag --{_MANAGER}": is_true(program.flag(_MANAGER)),
        "Coscheduling's argument awareNetworkTopology": (
            dig(profile.arguments("Coscheduling"), "awareNetworkTopology") is True
        ),
    }
    missing = " and ".join(name for name, is_set in needed.items() if not is_set)
    option = case.option_field("networkTopology")
    if case.option("networkTopology") and missing:
        cause = f"without {missing}, a gang with a domain never schedules"
        remedy = f"turn that on, or {option} off"
        yield Finding("topology", "broken", _DOMAIN, str(program), cause, remedy)
    elif case.option("networkTopology"):
        yield Finding("topology", "ok", _DOMAIN, str(program), "network topology is on")
    elif missing:
        cause = f"without {missing}, pod affinity stands in for a gang's domain"
        remedy = f"turn that on, and then {option}"
        yield Finding("topology", "limited", _DOMAIN, str(program), cause, remedy)
    elif case.survey.named(TOPOLOGY, "default"):
        cause = "Koordinator could hold a gang's domain, but pod affinity stands in"
        yield Finding("topology", "limited", _DOMAIN, option, cause, "set it to true")


def retries(case: Case, program: Program) -> Iterator[Finding]:
    if program.flag(_FLUSH) is None:
        cause = "a waiting gang can miss new room for five minutes"
        yield Finding("retries", "limited", (), str(program), cause, f"add --{_FLUSH}=1s")


EXAMINER = Examiner(
    Koordinator,
    find,
    sought="the image koord-scheduler",
    namespace="koordinator-system",
    program_checks=(plugins, retries),
)
