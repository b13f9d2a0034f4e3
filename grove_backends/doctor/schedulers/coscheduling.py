"""scheduler-plugins: whether the profile that takes our pods runs Coscheduling."""

from collections.abc import Iterator

from grove_backends.backends.schedulers.coscheduling import Coscheduling
from grove_backends.doctor import profiles
from grove_backends.doctor.case import Case, Examiner
from grove_backends.doctor.findings import Finding
from grove_backends.doctor.programs import Program


def find(case: Case) -> list[Program]:
    """It can run under any name, and inside the cluster's only scheduler."""
    return profiles.serving(case) or [
        program
        for program in case.survey.programs
        if program.name == "kube-scheduler" and "scheduler-plugins" in program.image
    ]


def plugins(case: Case, program: Program) -> Iterator[Finding]:
    profile = profiles.profile_of(case, program)
    yield profiles.coscheduling(profile) if profile else profiles.no_profile(case, program)


EXAMINER = Examiner(
    Coscheduling,
    find,
    sought="a scheduler with a profile of the backend's scheduler name",
    namespace="scheduler-plugins",
    program_checks=(plugins,),
)
