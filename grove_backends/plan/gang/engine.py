"""Writes one gang, in order: the PodGang, the scheduler's objects, then pods.

Each stage waits until the one before it is observed, so a crash at any point resumes.
"""

from collections.abc import Mapping
from typing import NamedTuple

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.backends.core.translation import Translation
from grove_backends.objects import kinds
from grove_backends.objects.diff import object_patch
from grove_backends.objects.writes import Plan, Witness
from grove_backends.plan.gang import creation
from grove_backends.plan.gang.admission import NewPods
from grove_backends.plan.gang.attendance import only_grows, take_attendance
from grove_backends.plan.gang.cohorts import is_terminating, settle_cohorts
from grove_backends.plan.gang.copies import awaits_copy
from grove_backends.plan.gang.dry_run import DryRuns
from grove_backends.plan.gang.model import Gang, State
from grove_backends.plan.gang.observed import Objects, Observed, Waiting
from grove_backends.plan.gang.podgang import Draft, podgang_of
from grove_backends.plan.gang.pods import renumber, repair_labels, reveal_hidden
from grove_backends.plan.gang.preparation import HOOK_FAILED, plan_calls
from grove_backends.plan.gang.records import read_record
from grove_backends.plan.gang.rendering import render
from grove_backends.plan.gang.scheduler_objects import SchedulerObjects
from grove_backends.plan.gang.witnesses import Witnesses, departed_pods, stuck_pods
from grove_backends.plan.gang.workload import Orders, Workload
from grove_backends.plan.world import World

# The fields of a PodGang's spec that pods follow.
_DECISIONS = frozenset(("podgroups", "epoch", "restarts", "retry", "suspended", "run"))


class Outcome(NamedTuple):
    # Of the stored PodGang, by cohort. Empty while that is not as it should be.
    translations: Mapping[int, Translation]
    # The PodGang and the scheduler's minimums are up to date, so pods may go.
    may_delete: bool
    held_back: Mapping[str, creation.HeldBack]
    hook_failure: Waiting | None = None


def plan_gang(
    plan: Plan,
    gang: Gang,
    orders: Orders,
    draft: Draft,
    newest: Translation,
    objects: Objects,
    workload: Workload,
    observed: Observed,
    world: World,
    dry_runs: DryRuns,
) -> Outcome:
    """`gang` is seen under the record of `orders`. `newest` is its backend's review of it."""
    exact = newest.spares == "own_group"
    witnesses = Witnesses(gang, workload, observed)
    settled = gang
    if not gang.halted:
        settled = settle_cohorts(gang, draft.renderer, objects, exact=exact)
        settled = take_attendance(settled, {deletion.pod.uid for deletion in orders.delete})
    _rerun_finished(plan, gang, orders, witnesses)
    _wake_when_stuck(plan, gang, world)
    desired = podgang_of(settled, draft.manifest, world.registry)
    podgang = _store(plan, gang, desired, orders, witnesses, workload, observed)
    if podgang and awaits_copy(gang, observed):
        podgang = None
    if gang.halted:
        if podgang:
            _halt(plan, gang, podgang, objects, witnesses, workload, observed, world)
        return Outcome({}, podgang is not None, {})
    if podgang is None:
        hold = creation.gang_hold(plan, settled, orders, newest, {}, workload)
        reason = hold or observed.refusals.get((kinds.GANG.kind, gang.name)) or creation.PLANNED
        return Outcome({}, False, creation.hold_back(settled, observed, reason))

    translations = render(podgang, world, gang.epoch)
    hold = creation.gang_hold(plan, gang, orders, newest, translations, workload)
    # A gang that may not start reserves nothing in its scheduler.
    idle = hold and not gang.started and not gang.holds_nodes
    wanted = {} if idle else {id_: t for id_, t in translations.items() if t.usable}
    tags = workload.object_labels()
    theirs = SchedulerObjects(plan, world.registry, podgang, objects, tags, observed.refusals)
    in_place = {id_ for id_, found in wanted.items() if theirs.ensure(gang.epoch, id_, found)}
    # That it may not start is read from pods, so a stale cache must not cost it its objects.
    grounds = witnesses.objects_and_pods if idle and objects else ()
    theirs.prune(gang.uses, grounds)

    calls = plan_calls(plan, podgang, gang.epoch, wanted, in_place, gang.uses, world)
    # A cohort that has pods was prepared, so it goes on while the service is away.
    awaited = {i: a for i, a in calls.items() if (gang.epoch.number, i) not in gang.in_use}
    failure = next((a.why for a in awaited.values() if a.why.reason == HOOK_FAILED), None)

    may_delete = all(id_ in in_place or is_terminating(objects, t) for id_, t in wanted.items())
    # The service may have room only once the old pods have gone, so it need only have answered.
    may_delete &= all(found.answered for found in awaited.values())
    if may_delete:
        _delete_pods(plan, gang, orders, witnesses, hold if newest.blocker else None)
    for role in gang.roles:
        for found in (*role.unsettled(), *role.others):
            if found.mislabelled:
                seen = witnesses.objects
                repair_labels(plan, role, found, gang.epoch, translations, workload, seen)
        renumber(plan, role, witnesses)
    for pod in orders.start:
        plan.patch_pod(pod, {"annotations": {labels.MAY_START: "true"}})
    if hold:
        return Outcome(translations, may_delete, creation.hold_back(gang, observed, hold), failure)
    unready = {i: creation.OBJECTS for i in translations if i not in in_place}
    unready |= {i: found.why for i, found in awaited.items()}
    places, held_back = creation.open_places(
        gang, orders, translations, unready, workload, observed, exact=exact
    )
    if places:
        new = NewPods(plan, gang, podgang, translations, workload, observed, dry_runs, held_back)
        new.create(places)
        _look_for_hidden_pods(plan, gang, held_back, witnesses, observed)
    return Outcome(translations, may_delete, held_back, failure)


def _halt(
    plan: Plan,
    gang: Gang,
    podgang: Obj,
    objects: Objects,
    witnesses: Witnesses,
    workload: Workload,
    observed: Observed,
    world: World,
) -> None:
    """Live pods go, and the scheduler's objects after them. Ended pods stay for their logs."""
    for role in gang.roles:
        for found in role.pods():
            if found.pod.live:
                plan.delete_pod(found.pod, witnesses.objects, if_unchanged=True)
    tags = workload.object_labels()
    theirs = SchedulerObjects(plan, world.registry, podgang, objects, tags, observed.refusals)
    theirs.prune(gang.uses)
    plan_calls(plan, podgang, gang.epoch, {}, (), gang.uses, world)


def _look_for_hidden_pods(
    plan: Plan,
    gang: Gang,
    held_back: Mapping[str, creation.HeldBack],
    witnesses: Witnesses,
    observed: Observed,
) -> None:
    """A pod that lost its labels is found by creating it, unless that is refused or not tried."""
    stopped = any(held.reason is not creation.PLANNED for held in held_back.values())
    if gang.started and ((stopped and observed.quotas) or observed.refusals):
        missing = {(kind, name) for kind, name, _ in witnesses.missing_pods}
        plan.reads |= missing - observed.fetched.keys()


def _store(
    plan: Plan,
    gang: Gang,
    desired: Obj,
    orders: Orders,
    witnesses: Witnesses,
    workload: Workload,
    observed: Observed,
) -> Obj | None:
    """Returns the stored PodGang if it is as desired already: only then may pods follow it."""
    if (stored := gang.stored) is None:
        holder = observed.of(kinds.GANG).get(gang.name)
        plan.ensure(kinds.GANG, desired, holder, workload.witness(), *stuck_pods(gang))
        return None
    if not (patch := object_patch(desired, stored, exact_spec=True)):
        return stored
    seen: tuple[Witness, ...] = ()
    if orders.restarts or gang.shrinks:
        if reveal_hidden(plan, gang, observed):
            return None
        seen = (*witnesses.objects_and_pods, *orders.grounds)
    elif _gives_up_cohorts(stored, desired):
        seen = witnesses.missing_pods
    # A successor's cohort looks empty while the cache still holds its predecessor.
    if roles := _roles_of_dropped_cohorts(stored, desired):
        seen += witnesses.predecessors(roles)
    seen += departed_pods(gang, observed) + stuck_pods(gang)
    plan.patch(kinds.GANG, stored, patch, seen, [*gang.events, *orders.events])
    if _only_notes_attendance(patch, stored, desired):
        return stored
    # A label or a policy field that the cluster will not keep is reported, and stops nothing.
    given_up = (kinds.GANG.kind, gang.name) in observed.refusals
    return stored if given_up and _DECISIONS.isdisjoint(patch.get("spec", ())) else None


def _only_notes_attendance(patch: Obj, stored: Obj, desired: Obj) -> bool:
    """While pods are being bound that changes in every plan, and would hold up the rest."""
    spec = patch.get("spec", {})
    if "metadata" in patch or [*spec] != ["epoch"] or [*spec["epoch"]] != ["attendance"]:
        return False
    return only_grows(read_record(stored["spec"]).epoch, read_record(desired["spec"]).epoch)


def _gives_up_cohorts(stored: Obj, desired: Obj) -> bool:
    before = stored["spec"].get("epoch", {}).get("cohorts", [])
    return bool(before != desired["spec"]["epoch"].get("cohorts", [])[: len(before)])


def _roles_of_dropped_cohorts(stored: Obj, desired: Obj) -> set[str]:
    kept = {cohort.get("id") for cohort in desired["spec"]["epoch"].get("cohorts", ())}
    before = stored["spec"].get("epoch", {}).get("cohorts", ())
    dropped = (cohort for cohort in before if cohort.get("id") not in kept)
    return {role for cohort in dropped for role in cohort.get("minimums", ())}


def _delete_pods(
    plan: Plan, gang: Gang, orders: Orders, witnesses: Witnesses, blocked: Waiting | None
) -> None:
    """While the backend is `blocked`, retired pods stay: they could have no successors."""
    for role in gang.roles:
        for other in role.others:
            if other.state is State.SURPLUS:
                plan.delete_pod(other.pod, witnesses.objects)
            elif other.state is State.RETIRED and not blocked:
                # It may have finished meanwhile, and then stays.
                plan.delete_pod(other.pod, witnesses.objects, if_unchanged=True)
    for pod, event, serving, if_unchanged in orders.delete:
        seen = witnesses.objects_and_pods if serving else witnesses.objects if pod.live else ()
        plan.delete_pod(pod, seen, [event] if event else (), if_unchanged=if_unchanged)


def _rerun_finished(plan: Plan, gang: Gang, orders: Orders, witnesses: Witnesses) -> None:
    for role in gang.roles if orders.rerun else ():
        for other in role.others:
            if other.pod_index in orders.rerun.get(role.name, ()) and other.pod.deleted_at is None:
                plan.delete_pod(other.pod, witnesses.objects)


def _wake_when_stuck(plan: Plan, gang: Gang, world: World) -> None:
    for pod in gang.other_pods():
        if pod.deleted_at is not None:
            plan.reached(pod.deleted_at + world.settings.stuck_pod_seconds)
