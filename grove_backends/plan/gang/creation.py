"""Which missing pods may be created now. A pod is created only when it may be scheduled."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from grove_backends.api.podgang import Cohort
from grove_backends.backends.core.translation import Translation
from grove_backends.objects import kinds
from grove_backends.objects.clock import is_ahead, seconds
from grove_backends.objects.writes import Plan
from grove_backends.plan.gang.cohorts import (
    claim_on_vacancies,
    occupancy,
    open_cohorts,
    unplaced_step,
)
from grove_backends.plan.gang.hashes import is_recorded
from grove_backends.plan.gang.membership import cohorts_by_role
from grove_backends.plan.gang.model import Gang, Role, State
from grove_backends.plan.gang.observed import Observed, Waiting
from grove_backends.plan.gang.workload import Orders, Workload

_SPARE = Waiting("HeldBack", "spare pods wait until the gang's minimum is placed")
OBJECTS = Waiting("HeldBack", "pods wait for the scheduler's objects")
_PREDECESSORS = Waiting("HeldBack", "new pods wait until the old ones have been deleted")
_GIVES_WAY = Waiting("HeldBack", "spares wait while needed pods move into the room that was freed")
PLANNED = Waiting("HeldBack", "it is planned")


class HeldBack(NamedTuple):
    pods: int
    reason: Waiting


class Place(NamedTuple):
    """Where a new pod goes."""

    role: Role
    pod_index: int
    cohort: int
    # No minimum lacks it.
    spare: bool


def gang_hold(
    plan: Plan,
    gang: Gang,
    orders: Orders,
    newest: Translation,
    translations: Mapping[int, Translation],
    workload: Workload,
) -> Waiting | None:
    """Why none of this gang's pods may be created. `newest` is of its newest templates."""
    if (blocker := newest.blocker) and not (
        gang.started and all(translation.usable for translation in translations.values())
    ):
        return Waiting(blocker.reason, blocker.message)
    retry = gang.record.retry
    if retry and not is_ahead(retry.at, plan.now) and not plan.reached(seconds(retry.not_before)):
        why = "backs off" if gang.record.run else "timed out"
        return Waiting("HeldBack", f"it {why}, and tries again at {retry.not_before}")
    if hold := workload.hold(gang):
        return hold
    if orders.deferred_whole:
        return _GIVES_WAY
    return next(filter(None, map(workload.missing_api, gang.roles)), None)


def hold_back(gang: Gang, observed: Observed, reason: Waiting) -> dict[str, HeldBack]:
    """What each role lacks, while no pod may be created."""
    return {r.name: HeldBack(len(v), reason) for r, v in _vacancies(gang, observed).items()}


def open_places(
    gang: Gang,
    orders: Orders,
    translations: Mapping[int, Translation],
    unready: Mapping[int, Waiting],
    workload: Workload,
    observed: Observed,
    *,
    exact: bool,
) -> tuple[list[Place], dict[str, HeldBack]]:
    """`unready` says why some cohorts may have no pod. Also returns what else each role lacks."""
    if not (vacancies := _vacancies(gang, observed)):
        return [], {}
    if _predecessors_run(gang):
        return [], hold_back(gang, observed, _PREDECESSORS)
    cohorts, found, held_back = cohorts_by_role(gang.epoch), [], {}
    takes_spares = set() if exact else _open_to_spares(gang, translations)
    step = unplaced_step(gang) if orders.deferred else None
    for role, vacant in vacancies.items():
        refused = (kinds.CLIQUE.kind, role.name) in observed.refusals
        recorded = refused or is_recorded(workload.template(role).hash, role.status.templates)
        if role.name in orders.rerun or role.name in orders.withheld or not recorded:
            held_back[role.name] = HeldBack(len(vacant), orders.withheld.get(role.name, PLANNED))
            continue
        homes = open_cohorts(role, cohorts[role.name])
        places, reason = list(_places(role, homes, len(vacant), takes_spares, exact)), _SPARE
        if role.name in orders.deferred:
            places, reason = [(id_, spare) for id_, spare in places if not spare], _GIVES_WAY
            if step and step.minimums.get(role.name):
                # An earlier cohort's minimum may have claimed the vacancy of a withdrawn spare.
                places = [place for place in places if place[0] == step.id]
        ready = [place for place in places if place[0] not in unready]
        if lacking := len(vacant) - len(ready):
            reason = next((unready[id_] for id_, _ in places if id_ in unready), reason)
            held_back[role.name] = HeldBack(lacking, reason)
        found += [Place(role, index, *place) for index, place in zip(vacant, ready, strict=False)]
    return found, held_back


def _vacancies(gang: Gang, observed: Observed) -> dict[Role, list[int]]:
    """The indices that have no pod, and whose name is free."""
    return {
        role: vacant
        for role in gang.roles
        if role.request.owner
        and not role.request.draining
        and (vacant := [i for i in role.vacant() if role.pod_names[i] not in observed.pods])
    }


def _predecessors_run(gang: Gang) -> bool:
    present = (None, gang.epoch.number)
    return any(role.is_retiring for role in gang.roles) or any(
        pod.live and pod.labels.epoch not in present for pod in gang.other_pods()
    )


def _open_to_spares(gang: Gang, translations: Mapping[int, Translation]) -> set[int]:
    bound: Counter[tuple[str, int | None]] = Counter()
    for role in gang.roles:
        for member, count in role.tally():
            bound[role.name, member.cohort] += count * (member.state is not State.PENDING)
    return {
        cohort.id
        for cohort in gang.epoch.cohorts
        if translations[cohort.id].spares == "at_once"
        or all(bound[role, cohort.id] >= minimum for role, minimum in cohort.minimums.items())
    }


def _places(
    role: Role, homes: Sequence[Cohort], vacant: int, takes_spares: Collection[int], exact: bool
) -> Iterator[tuple[int, bool]]:
    """The cohort of each pod that may be created, and whether it is a spare. Those come last."""
    held = occupancy(role, State.TERMINATING, State.STUCK) if exact else occupancy(role)
    for cohort in sorted(homes, key=claim_on_vacancies):
        for _ in range(min(vacant, cohort.minimums[role.name] - held[cohort.id])):
            vacant -= 1
            yield cohort.id, cohort.spare
    if homes and homes[-1].id in takes_spares:
        yield from [(homes[-1].id, True)] * vacant
