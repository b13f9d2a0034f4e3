"""The status of PodCliques and scaling groups."""

from collections.abc import Sequence

from grove_backends.api import labels
from grove_backends.api.base import Model, dump_changed
from grove_backends.api.podclique import SelectedPods
from grove_backends.api.scalinggroup import SelectedReplicas
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.clock import stamp
from grove_backends.objects.conditions import condition, find, with_foreign
from grove_backends.objects.meta import status_of
from grove_backends.objects.writes import Event, Plan
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.deadlines import PROGRESSED_AT, UPDATING, Clock, in_progress
from grove_backends.plan.cliqueset.decision import Decision
from grove_backends.plan.cliqueset.layout import CliqueLayout, GroupLayout
from grove_backends.plan.gang.copies import copy_for, is_copied
from grove_backends.plan.gang.engine import Outcome
from grove_backends.plan.gang.finished import still_finished, write_finished
from grove_backends.plan.gang.hashes import is_recorded, templates_in_use, write_templates
from grove_backends.plan.gang.model import Gang, State, incarnation
from grove_backends.plan.gang.observed import Observed, Waiting
from grove_backends.plan.gang.waiting import as_status
from grove_backends.plan.policy.availability import (
    BREACHED,
    available_units,
    placed_units,
    serving_units,
)
from grove_backends.plan.policy.progress import (
    POD_SELECTION,
    UNIT_SELECTION,
    is_stored,
    is_unit_outdated,
)
from grove_backends.plan.policy.replica import Breach, Clique, Group, Presence, roles_of

_GENERATION = "currentPodCliqueSetGenerationHash"
_SINCE = "lastTransitionTime"
_TERMINATING = "GangTerminationInProgress"


def selector(set_name: str, more: str = "") -> str:
    return f"{labels.MANAGED_BY}={labels.MANAGER},{labels.PART_OF}={set_name}{more}"


def clique_updated(clique: Clique, decision: Decision) -> bool:
    outdated = clique.updating or clique.role.is_outdated or clique.name in decision.held
    return not outdated and clique.presence is Presence.STAYING


def plan_clique_status(
    plan: Plan,
    accepted: Accepted,
    laid_out: CliqueLayout,
    clique: Clique,
    decision: Decision,
    outcome: Outcome,
    waiting: Waiting | None,
    observed: Observed,
    clock: Clock | None,
) -> None:
    if (stored := clique.stored) is None:
        return
    role, before, now = clique.role, status_of(stored), plan.now
    latest, updated = role.request.latest, clique_updated(clique, decision)
    own = role.without_extras()
    held_back = found.pods if (found := outcome.held_back.get(role.name)) else 0
    held_back = (
        min(held_back, own.size - own.filled - len(own.outgoing)) if role.extras else held_back
    )
    # An extra counts only for the pod that it stands in for.
    replicas = max(
        own.filled + len(own.outgoing) + held_back, min(role.placed, own.size) if role.extras else 0
    )
    unbound = () if role.bound == role.filled else role.unsettled()
    gated = sum(bool(m.pod.trouble and m.pod.trouble[0] == "Gated") for m in unbound)
    has_nodes = role.placed >= role.minimum
    scheduled = "SufficientScheduledPods" if has_nodes else "InsufficientScheduledPods"
    conditions = [condition(stored, now, "PodCliqueScheduled", has_nodes, scheduled)]
    rolling = accepted.rolling and not updated
    updating = condition(stored, now, UPDATING, *in_progress(rolling, _overdue(clock)))
    hashes = {"currentPodTemplateHash": latest, _GENERATION: accepted.generation_hash}
    status = {
        **_common(stored, now, conditions, clique.breach, [updating], laid_out.over_limit),
        "replicas": replicas,
        "readyReplicas": min(role.serving - len(role.finished), replicas),
        "scheduledReplicas": min(role.placed, replicas),
        "scheduleGatedReplicas": held_back + gated,
        "updatedReplicas": own.filled - len(own.outdated) - len(own.outdated_finished),
        **_surge(decision.extras.get(role.name, laid_out.extra), laid_out.replicas),
        **(hashes if updated else {key: before[key] for key in hashes if key in before}),
        **as_status(waiting),
    }
    if not laid_out.group:
        status["hpaPodSelector"] = selector(accepted.name, f",{labels.CLIQUE}={role.name}")
    changed = not updated or before.get("currentPodTemplateHash") not in (None, latest)
    selection = decision.selections.get(role.name, clique.selection)
    if progress := _progress(accepted, before, now, changed, updated, POD_SELECTION, selection):
        status["updateProgress"] = {**progress, "podTemplateHash": latest, **_running(clock)}
        if rolling:
            placed = sum(member.state is not State.PENDING for member in own.outdated)
            placed += len(own.outdated_finished)
            status["updateProgress"]["updatedScheduledReplicas"] = own.bound - placed

    failures = (outcome.may_delete and decision.failures.get(role.name)) or clique.failures
    if failures:
        status["failures"] = dump_changed(failures)
    next_hash = held.hash if (held := decision.held.get(role.name)) else latest
    status.update(write_templates(templates_in_use(role, next_hash, now), status))
    rerun = decision.orders[laid_out.gang].rerun.get(role.name, ())
    finished = still_finished(plan, role, rerun, observed)
    run = incarnation(clique.gang.epoch.number, role.first_cohort) if role.request.in_job else None
    copy = copy_for(clique.gang, role)
    status.update(write_finished(finished, run), **copy)

    urgent = (
        _decides(stored, clique.breach, POD_SELECTION, selection)
        or status.get("surge") != before.get("surge")
        or failures != clique.failures
        or finished != role.status.finished
        or bool(finished and run != role.status.finished_in)
        or bool(copy and not is_copied(clique.gang))
        or not is_recorded(next_hash, role.status.templates)
    )
    events = []
    watched = role.request.peers is not None  # Its restart has an Event that says more.
    if before.get("scheduledReplicas") and not (role.bound or watched) and clique.breach.since:
        message = f"{role.name} has lost all of its scheduled pods"
        events.append(Event("AllScheduledReplicasLost", message, warning=True))
    plan.status(kinds.CLIQUE, stored, status, events, urgent=urgent)


def group_updated(group: Group, decision: Decision) -> bool:
    if group.updating or group.presence is not Presence.STAYING:
        return False
    return all(_is_current(unit, decision) for unit in group.units)


def _is_current(unit: Sequence[Clique], decision: Decision) -> bool:
    held = decision.held and any(clique.name in decision.held for clique in unit)
    return not (held or unit[0].role.request.misshapen or is_unit_outdated(roles_of(unit)))


def _surge(extra: int, replicas: int) -> Obj:
    return {"surge": {"extra": extra, "replicas": replicas}} if extra else {}


def plan_group_status(
    plan: Plan,
    accepted: Accepted,
    laid_out: GroupLayout,
    group: Group,
    base: Gang,
    decision: Decision,
    clock: Clock | None,
) -> None:
    if (stored := group.stored) is None:
        return
    before, now, more = status_of(stored), plan.now, []
    breached = group.breach.condition["status"] == "True"
    if base.record.restarts and not base.was_scheduled and breached:
        more.append(condition(stored, now, _TERMINATING, True, "GangTerminationActive"))
    units = [roles_of(unit) for unit in group.units]
    size, updated = len(units) - group.extra, group_updated(group, decision)
    current = [roles_of(unit) for unit in group.units[:size] if _is_current(unit, decision)]
    rolling = accepted.rolling and not updated
    more.append(condition(stored, now, UPDATING, *in_progress(rolling, _overdue(clock))))
    status = {
        **_common(stored, now, [], group.breach, more, laid_out.over_limit),
        **_surge(decision.extras.get(group.name, group.extra), laid_out.replicas),
        "replicas": size,
        # An extra counts only for the replica that it stands in for.
        "scheduledReplicas": min(placed_units(units), size),
        "availableReplicas": min(serving_units(units), size),
        "updatedReplicas": available_units(current),
        "selector": selector(accepted.name, f",{labels.GROUP}={group.name}"),
    }
    if generation := (accepted.generation_hash if updated else before.get(_GENERATION)):
        status[_GENERATION] = generation
    selection = decision.selections.get(group.name, group.selection)
    if progress := _progress(
        accepted, before, now, not updated, updated, UNIT_SELECTION, selection
    ):
        status["updateProgress"] = {
            **progress,
            **_running(clock),
            "updatedPodCliquesCount": sum(map(len, current)),
            "totalPodCliquesCount": sum(map(len, units[:size])),
        }
    began = group.updating and "updateEndedAt" in before.get("updateProgress", {"updateEndedAt": 0})
    resized = status.get("surge") != before.get("surge")
    urgent = began or resized or _decides(stored, group.breach, UNIT_SELECTION, selection)
    events = []
    if (had := before.get("replicas", 0)) > size:
        events.append(Event("ScaledIn", f"{group.name} goes from {had} replicas to {size}"))
    if (unused := group.extra - decision.extras.get(group.name, group.extra)) > 0:
        events.append(Event("ExtraRemoved", f"{group.name} gives up {unused} extra replicas"))
    plan.status(kinds.GROUP, stored, status, events, urgent=urgent)


def _common(
    stored: Obj, now: float, first: list[Obj], breach: Breach, last: list[Obj], over_limit: str
) -> Obj:
    conditions = [*first, breach.condition, *last]
    if over_limit:
        conditions.append(condition(stored, now, "Accepted", False, "LimitExceeded", over_limit))
    status = {
        "observedGeneration": stored["metadata"]["generation"],
        "conditions": with_foreign(stored, conditions, ("Accepted", _TERMINATING)),
    }
    if once := _scheduled_once(breach):
        status["scheduledOnce"] = once
    return status


def _overdue(clock: Clock | None) -> str:
    return clock.overdue if clock else ""


def _running(clock: Clock | None) -> Obj:
    return {PROGRESSED_AT: stamp(clock.progressed_at)} if clock else {}


def _scheduled_once(breach: Breach) -> Obj:
    once = breach.scheduled_once
    return {"incarnation": once.incarnation, "minAvailable": once.min_available} if once else {}


def _progress(
    accepted: Accepted,
    before: Obj,
    now: float,
    changed: bool,
    updated: bool,
    field: str,
    selection: Model,
) -> Obj:
    stored = before.get("updateProgress", {})
    if not (stored or changed):
        return {}
    generation, time = accepted.generation_hash, stamp(now)
    same_update = stored.get("podCliqueSetGenerationHash") == generation or not changed
    progress = {
        "podCliqueSetGenerationHash": generation,
        "updateStartedAt": stored.get("updateStartedAt", time) if same_update else time,
    }
    if updated or not accepted.rolling:
        progress["updateEndedAt"] = stored.get("updateEndedAt", time) if same_update else time
    step = {k: v for k, v in dump_changed(selection).items() if same_update or k != "completed"}
    return {**progress, field: step} if step else progress


def _decides(
    stored: Obj, breach: Breach, field: str, selection: SelectedPods | SelectedReplicas
) -> bool:
    """Whether the new status holds something that a later decision will rest on."""
    status = status_of(stored)
    if not is_stored(selection, status.get("updateProgress", {}).get(field, {})):
        return True
    before, after = status.get("scheduledOnce", {}), _scheduled_once(breach)
    if before and (
        after.get("incarnation") != before.get("incarnation")
        or after.get("minAvailable", 0) < before.get("minAvailable", 0)
    ):
        return True
    was = find(stored, BREACHED)
    if breach.since is not None:
        return bool((before, was.get(_SINCE)) != (after, breach.condition[_SINCE]))
    # A breach that has ended must not be taken for the start of the next one.
    return bool(before) and was.get("status") == "True" != breach.condition["status"]
