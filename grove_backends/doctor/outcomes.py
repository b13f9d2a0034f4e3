"""What a canary's bindings say about all-or-nothing."""

from dataclasses import dataclass

from grove_backends.backends import requirements as asks
from grove_backends.backends.diagnosis import Diagnosis
from grove_backends.doctor.case import Case
from grove_backends.doctor.findings import GANG, Finding, State

PODS = 2


@dataclass(frozen=True, slots=True)
class Sighting:
    """How many pods of each gang were ever seen with a node."""

    whole: int  # Of the gang that fits.
    partial: int  # Of the gang of which only one pod fits.
    seconds: float
    diagnosis: Diagnosis | None = None


def judge(case: Case, seen: Sighting, *, installed: bool | None) -> Finding:
    def finding(state: State, cause: str, remedy: str = "") -> Finding:
        return Finding("canary", state, GANG, "canary", cause, remedy)

    if seen.partial == PODS:
        cause = "a pod that selects no node was bound, so the scheduler was not put to the test"
        return finding(
            "unknown", cause, "see that node selectors reach it, and that it checks them"
        )
    if seen.partial:
        cause = f"1 of {PODS} pods was bound, in a gang whose other pod fits no node"
        if (state := case.shortfall(asks.ALL_OR_NOTHING)) == "broken":
            name = case.scheduler_names[0]
            remedy = f"turn gang scheduling on in {name}, and see that the pods reach it"
            return finding(state, cause, remedy)
        remedy = "set scheduleTimeoutSeconds to free such a gang, or use another backend"
        return finding(state, f"{cause}; the backend does not promise otherwise", remedy)
    if seen.whole == PODS:
        return finding("ok", "a gang that fits was bound whole, and one that does not, not at all")

    cause = f"{seen.whole} of {PODS} pods of a small gang were bound in {seen.seconds:.0f} s"
    if seen.whole:
        remedy = "see the scheduler's log, or raise --timeout if it is slow"
        return finding(case.shortfall(asks.ALL_OR_NOTHING), cause, remedy)
    if seen.diagnosis:
        remedy = "make room, or name a queue that has some with --queue"
        return finding("unknown", f"{cause}: {seen.diagnosis.detail}", remedy)
    remedy = f"see that {case.scheduler_names[0]} runs and has room, or raise --timeout"
    return finding("broken" if installed else "unknown", f"{cause}, and no reason given", remedy)


def not_run(cause: str, remedy: str) -> Finding:
    return Finding("canary", "unknown", GANG, "canary", f"it did not run: {cause}", remedy)
