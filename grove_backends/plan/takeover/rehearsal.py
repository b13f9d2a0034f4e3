"""Asks the operator's own planner what it would take down, once it is handed the set."""

from collections.abc import Iterator

from grove_backends.api.problems import Problem
from grove_backends.objects import kinds
from grove_backends.objects.memory import MemoryStore
from grove_backends.objects.meta import status_of
from grove_backends.objects.quota import Usage
from grove_backends.objects.writes import Write
from grove_backends.plan.cliqueset.replica import plan_replica
from grove_backends.plan.gang.observed import Objects, Observed
from grove_backends.plan.gang.pod import Pod, parse_pod
from grove_backends.plan.takeover.survey import Survey, by_replica

_ROUNDS = 10


def in_memory(objects: Objects) -> MemoryStore:
    store = MemoryStore()
    for kind, found in objects.items():
        store.objects[kind].update(found)
    return store


def losses(survey: Survey, now: float) -> Iterator[Problem]:
    """`survey` is of a set that lacks only the last step."""
    holdings = survey.holdings
    filed = {kind: by_replica(holdings.own(kind)) for kind in holdings.objects}
    indices = {index for found in filed.values() for index in found if index is not None}
    for index in sorted(indices):
        store = in_memory({kind: found[index] for kind, found in filed.items()})
        pods = {name: parse_pod(pod) for name, pod in store.objects.pop(kinds.POD, {}).items()}
        for write in _deletions(survey, index, store, pods, now):
            cause = "the operator would delete it"
            remedy = "delete it yourself if it is of no use, or else leave the set to Grove"
            yield Problem(f"{write.kind.kind} {write.name}", cause, remedy)


def _deletions(
    survey: Survey, index: int, store: MemoryStore, pods: dict[str, Pod], now: float
) -> list[Write]:
    passed: dict[str, Usage] = {}
    accepted, owner, world = survey.accepted, survey.holdings.owner, survey.world
    for _ in range(_ROUNDS):
        observed = Observed(store.objects, pods, passed_dry_runs=passed)
        plan, _ = plan_replica(accepted, owner, index, observed, world, now, has_turn=True)
        if lost := [write for write in plan.writes if _is_loss(write, store, pods)]:
            return lost
        passed |= {write.name: {} for write in plan.writes if write.verb == "dry-run"}
        writes = [write for write in plan.writes if write.kind is not kinds.POD]
        for write in writes:
            if store.allows(write):
                store.apply(write)
        if not writes:
            break
    return []


def _is_loss(write: Write, store: MemoryStore, pods: dict[str, Pod]) -> bool:
    if write.verb != "delete":
        return False
    if write.kind is kinds.POD:
        return pods[write.name].phase != "Failed"
    if write.kind is kinds.CLAIM:
        # Grove keeps a claim for every index below a clique's size, even one that no pod has.
        return bool(status_of(store.objects[kinds.CLAIM][write.name]).get("reservedFor"))
    return write.kind in (kinds.GROUP, kinds.CLIQUE, kinds.SERVICE, kinds.COMPUTE_DOMAIN)
