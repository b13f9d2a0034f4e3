"""Keeps a gang's scheduler groups fillable as it scales, without ever raising a minimum.

Raising one would have KAI evict the gang, and native groups cannot change at all. So a
cohort's minimums only fall, and pods that must start together later get a new cohort.

On some backends a group has an exact size. There, each spare pod has a cohort of its own.
A step of a Coherent update has one too, whose minimums come on top of the earlier cohorts'.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from grove_backends.api.podgang import Cohort
from grove_backends.backends.core.translation import Translation
from grove_backends.objects.meta import is_deleted
from grove_backends.plan.gang.membership import cohorts_by_role, under
from grove_backends.plan.gang.model import Gang, Role, State
from grove_backends.plan.gang.observed import Objects
from grove_backends.plan.gang.rendering import Renderer


def settle_cohorts(gang: Gang, renderer: Renderer, objects: Objects, *, exact: bool) -> Gang:
    """The gang with the cohorts that it should have."""
    if gang.epoch.retired_pods:
        gang = _forget_deleted_pods(gang)
    while True:
        gang, closing = _seal(_resize(gang, exact), renderer, objects)
        if not closing:
            return gang
        gang = _close(gang, closing)


def open_cohorts(role: Role, cohorts: Sequence[Cohort]) -> list[Cohort]:
    """Those of the role's cohorts that its new pods may join."""
    return [cohort for cohort in cohorts if not cohort.closed and cohort.id >= role.first_cohort]


def claim_on_vacancies(cohort: Cohort) -> tuple[bool, int]:
    """Sorts the newest step first, as the vacancies were made for it, and spares last."""
    return cohort.spare, -cohort.id - 1 if cohort.step else 0


def occupancy(role: Role, *leaving: State) -> Counter[int | None]:
    """How many members the role has in each cohort, and pods that are in the given states."""
    held: Counter[int | None] = Counter()
    for member, count in role.tally():
        held[member.cohort] += count
    if leaving and role.others:
        held.update(other.cohort for other in role.others if other.state in leaving)
    return held


def unplaced_step(gang: Gang) -> Cohort | None:
    """The newest cohort of a Coherent update, until all its pods have nodes."""
    if (step := next((c for c in reversed(gang.epoch.cohorts) if c.step), None)) is None:
        return None
    bound = sum(n for m, n in gang.tally() if m.cohort == step.id and m.state is not State.PENDING)
    return step if bound < sum(step.minimums.values()) else None


def is_terminating(objects: Objects, translation: Translation) -> bool:
    found = (objects.get(k, {}).get(obj["metadata"]["name"]) for k, obj in translation.objects)
    return any(stored and is_deleted(stored) for stored in found)


def keeps_earlier_policy(gang: Gang, renderer: Renderer) -> bool:
    """Whether pods run in a group that was closed before the policy was last edited."""
    earlier = {
        cohort.id
        for cohort in gang.epoch.cohorts
        if cohort.closed and cohort.policy and cohort.policy != renderer.policy
    }
    return bool(earlier) and any(member.cohort in earlier for member, _ in gang.tally())


def _forget_deleted_pods(gang: Gang) -> Gang:
    staying = {pod.uid for pod in gang.other_pods() if pod.deleted_at is None}
    kept = [uid for uid in gang.epoch.retired_pods if uid in staying]
    return under(gang, gang.record.with_epoch(retired_pods=kept))


def _resize(gang: Gang, exact: bool) -> Gang:
    gang, short = _lower_minimums(gang, exact)
    while any(short.values()) and (idle := _unstarted(gang, short)):
        # Pods that have not started yet had better start together with the newcomers.
        gang, short = _lower_minimums(_close(gang, idle), exact)
    had_cohorts = bool(gang.epoch.cohorts)
    gang = _drop_unused(gang, exact)
    if had_cohorts and not gang.epoch.cohorts and not any(role.size for role in gang.roles):
        # An idle gang starts afresh when it is scaled up again.
        return under(gang, gang.record.next_epoch(gang.epoch.backend))
    cohorts = cohorts_by_role(gang.epoch)
    wanted: dict[str | None, dict[str, int]] = {}
    for role in gang.roles:
        lacks = not exact and role.filled < role.size
        if short[role.name] or (lacks and not open_cohorts(role, cohorts[role.name])):
            wanted.setdefault(_stage(role), {})[role.name] = short[role.name]
    if wanted:
        gang = _add(gang, [*wanted.values()], spare=False)
    if exact and gang.scheduled and (spares := _spares_without_cohort(gang)):
        gang = _add(gang, spares, spare=True)
    return gang


def _lower_minimums(gang: Gang, exact: bool) -> tuple[Gang, dict[str, int]]:
    """Also returns how many pods each role lacks for its minimum, beyond those awaited."""
    cohorts, short = cohorts_by_role(gang.epoch), {}
    lowered: dict[int, dict[str, int]] = {}
    for role in gang.roles:
        held = _held(role, exact)
        vacant, budget, awaited = role.size - role.filled, role.minimum, 0
        for cohort in sorted(cohorts.pop(role.name, ()), key=claim_on_vacancies):
            joinable = not cohort.closed and cohort.id >= role.first_cohort
            minimum = min(cohort.minimums[role.name], held[cohort.id] + vacant * joinable)
            if cohort.step:
                minimum = min(minimum, role.minimum)
            elif not cohort.spare:
                minimum = min(minimum, budget)
                budget -= minimum
            if minimum != cohort.minimums[role.name]:
                lowered.setdefault(cohort.id, {})[role.name] = minimum
            missing = max(0, minimum - held[cohort.id])
            vacant -= missing
            awaited += missing
        short[role.name] = max(0, role.minimum - role.filled - awaited)
    for gone, found in cohorts.items():
        for cohort in found:
            if cohort.minimums[gone]:
                lowered.setdefault(cohort.id, {})[gone] = 0
    changes = {
        c.id: {"minimums": c.minimums | lowered[c.id]}
        for c in gang.epoch.cohorts
        if c.id in lowered
    }
    return _change(gang, changes), short


def _held(role: Role, exact: bool) -> Counter[int | None]:
    """A group of exact size has no room beside a stuck pod."""
    return occupancy(role, State.STUCK) if exact else occupancy(role)


def _stage(role: Role) -> str | None:
    """The stages of a job start apart."""
    return role.request.peers if role.request.in_job else None


def _unstarted(gang: Gang, short: Mapping[str, int]) -> set[int]:
    stages = {_stage(role) for role in gang.roles if short[role.name]}
    apart = {role.name for role in gang.roles if _stage(role) not in stages}
    started = {
        found.cohort for role in gang.roles for found in role.pods() if _has_run(found.state)
    }
    idle = (c for c in gang.epoch.cohorts if not c.closed and c.id not in started)
    return {cohort.id for cohort in idle if apart.isdisjoint(cohort.minimums)}


def _has_run(state: State) -> bool:
    return state in (State.STARTING, State.READY, State.FAILING, State.FINISHED)


def _drop_unused(gang: Gang, exact: bool) -> Gang:
    number = gang.epoch.number
    unused = {
        cohort.id
        for cohort in gang.epoch.cohorts
        if (number, cohort.id) not in gang.in_use and not any(cohort.minimums.values())
    }
    if unused and not exact:
        cohorts = cohorts_by_role(gang.epoch)
        for role in gang.roles:
            if role.filled < role.size and (homes := open_cohorts(role, cohorts[role.name])):
                unused.discard(homes[-1].id)
    if not unused:
        return gang
    return _with_epoch(gang, cohorts=[c for c in gang.epoch.cohorts if c.id not in unused])


def _spares_without_cohort(gang: Gang) -> list[dict[str, int]]:
    cohorts, spares = cohorts_by_role(gang.epoch), []
    for role in gang.roles:
        if role.filled < role.size:
            held, homes = _held(role, exact=True), open_cohorts(role, cohorts[role.name])
            awaited = sum(max(0, c.minimums[role.name] - held[c.id]) for c in homes)
            spares += [{role.name: 1} for _ in range(role.size - role.filled - awaited)]
    return spares


def _seal(gang: Gang, renderer: Renderer, objects: Objects) -> tuple[Gang, set[int]]:
    """Records what each cohort cannot change. Also returns those that would have to."""
    epoch, closing = gang.epoch, set()
    changes: dict[int, dict[str, object]] = {}
    given_up = {(p.labels.epoch, p.labels.cohort) for p in gang.other_pods() if p.given_up}
    for cohort in epoch.cohorts:
        if cohort.closed or not (translation := renderer.cohort(epoch, cohort)).usable:
            continue
        place, seal = (epoch.number, cohort.id), translation.seal
        # A finalizer keeps a deleted group for as long as pods name it, and none may join.
        doomed = place in gang.in_use and is_terminating(objects, translation)
        spent = translation.single_use and place in given_up
        if doomed or spent or cohort.seal not in (None, seal):
            closing.add(cohort.id)
        elif cohort.seal is None or (seal and cohort.policy != renderer.policy):
            changes[cohort.id] = {"seal": seal, "policy": renderer.policy if seal else ""}
    return _change(gang, changes), closing


def _close(gang: Gang, ids: Collection[int]) -> Gang:
    """Their bound pods stay, and the others are retired."""
    return under(gang, _change(gang, {id_: {"closed": True} for id_ in ids}).record)


def _add(gang: Gang, minimums: Sequence[dict[str, int]], *, spare: bool) -> Gang:
    first = gang.epoch.next_cohort
    new = [Cohort(id=first + i, minimums=found, spare=spare) for i, found in enumerate(minimums)]
    return _with_epoch(gang, cohorts=[*gang.epoch.cohorts, *new], next_cohort=first + len(new))


def _change(gang: Gang, changes: Mapping[int, Mapping[str, object]]) -> Gang:
    if not changes:
        return gang
    cohorts = [
        c.model_copy(update=changes[c.id]) if c.id in changes else c for c in gang.epoch.cohorts
    ]
    return _with_epoch(gang, cohorts=cohorts)


def _with_epoch(gang: Gang, **changes: object) -> Gang:
    """For changes that leave every pod in the state that it is in."""
    record = gang.record.with_epoch(**changes)
    return replace(gang, record=record, epoch=record.epoch)
