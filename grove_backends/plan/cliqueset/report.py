"""Turns a planned replica into its children's statuses and a summary for the set."""

from collections.abc import Sequence
from typing import NamedTuple

from grove_backends.objects import kinds
from grove_backends.objects.writes import Plan
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.child_status import (
    clique_updated,
    group_updated,
    plan_clique_status,
    plan_group_status,
)
from grove_backends.plan.cliqueset.deadlines import read_clocks
from grove_backends.plan.cliqueset.decision import Decision
from grove_backends.plan.cliqueset.layout import Layout
from grove_backends.plan.cliqueset.pods import ReplicaWorkload
from grove_backends.plan.cliqueset.reported import bring_children_up_to_date, has_surplus_cliques
from grove_backends.plan.cliqueset.summary import GangSummary, Summary
from grove_backends.plan.gang import status
from grove_backends.plan.gang.engine import Outcome
from grove_backends.plan.gang.model import Gang
from grove_backends.plan.gang.observed import Objects, Observed, Waiting
from grove_backends.plan.gang.podgang import Review
from grove_backends.plan.gang.rendering import Renderer
from grove_backends.plan.gang.status import ENFORCED, TRANSLATED, Verdict
from grove_backends.plan.gang.waiting import OUTDATED, Reasons, foremost, foremost_errors, is_undone
from grove_backends.plan.policy.progress import has_pods_to_replace, is_moving, is_unit_outdated
from grove_backends.plan.policy.replica import Clique, Group, Replica, roles_of
from grove_backends.plan.world import World


class Written(NamedTuple):
    """What the engine did with one gang, and with what."""

    outcome: Outcome
    renderer: Renderer
    objects: Objects


class _Reported(NamedTuple):
    translated: Verdict
    enforced: Verdict
    waiting: Waiting | None
    # Why a move or an update that it is due for does not begin.
    blocked: Waiting | None
    reasons: dict[str, Waiting | None]


def report(
    plan: Plan,
    layout: Layout,
    replica: Replica,
    decision: Decision,
    written: Sequence[Written],
    workload: ReplicaWorkload,
    observed: Observed,
    world: World,
) -> Summary:
    """Status is of the replica as it was observed, and so never ahead of the facts."""
    accepted, gangs, results = layout.accepted, {}, {}
    for gang, result in zip(replica.gangs, written, strict=True):
        results[gang] = result.outcome
        blocked = _blocked(accepted, gang, replica.reviews[gang])
        gangs[gang] = _report_gang(
            plan, replica, gang, decision, result, blocked, workload, observed, world
        )
    clocks = read_clocks(plan, replica, decision, accepted.generation_hash)
    for clique in replica.cliques():
        laid_out, waiting = workload.cliques[clique.name], gangs[clique.gang].reasons[clique.name]
        outcome, clock = results[clique.gang], clocks.get(clique.name)
        plan_clique_status(
            plan, accepted, laid_out, clique, decision, outcome, waiting, observed, clock
        )
    for laid_out_group, group in zip(layout.groups, replica.groups, strict=True):
        clock = clocks.get(group.name)
        plan_group_status(plan, accepted, laid_out_group, group, replica.base, decision, clock)
    cliques = [clique_updated(clique, decision) for clique in replica.standalone]
    groups = [group_updated(group) for group in replica.groups]
    moving = {gang for gang in replica.gangs if is_moving(replica, gang)}
    parts: list[Clique | Group] = [*replica.standalone, *replica.groups]
    over_limit = [c.over_limit for c in layout.cliques()] + [g.over_limit for g in layout.groups]
    found = gangs.values()
    blocked = foremost(gang.blocked for gang in found)
    return Summary(
        available=replica.available,
        scheduled=any(gang.holds_nodes for gang in replica.gangs),
        complete=all(c.role.ready == c.role.size for c in replica.cliques()),
        updated=all(cliques) and all(groups),
        wants_turn=decision.wants_turn or has_pods_to_replace(replica),
        busy=decision.busy or any(map(_is_mid_step, parts)),
        cliques=(sum(cliques), len(cliques)),
        groups=(sum(groups), len(groups)),
        gangs=tuple(_summarise(gang, gang in moving) for gang in replica.gangs),
        templates=tuple(sorted(_earlier_templates(replica))),
        translated=next((g.translated for g in found if not g.translated[0]), TRANSLATED),
        enforced=next((g.enforced for g in found if not g.enforced[0]), ENFORCED),
        waiting=foremost(gang.waiting for gang in found) or blocked,
        over_limit=next(filter(None, over_limit), ""),
        errors=tuple(foremost_errors(observed.refusals.values())),
        left_outdated=blocked if blocked and blocked.reason == OUTDATED.reason else None,
        reported=bring_children_up_to_date(plan, layout.owner, observed)
        and not has_surplus_cliques(layout, observed),
        overdue=next((clock.overdue for clock in clocks.values() if clock.overdue), ""),
        scope=_scope(layout, replica, workload) if accepted.coherent else (),
    )


def _scope(layout: Layout, replica: Replica, workload: ReplicaWorkload) -> tuple[str, ...]:
    groups = zip(layout.groups, replica.groups, strict=True)
    return (
        *(workload.cliques[c.name].template.name for c in replica.standalone if c.updating),
        *(laid_out.template.name for laid_out, group in groups if group.updating),
    )


def _blocked(accepted: Accepted, gang: Gang, review: Review) -> Waiting | None:
    blocker, target = review.requested.blocker, gang.request.backend
    if blocker and target != gang.epoch.backend:
        return Waiting(blocker.reason, f"it cannot move to {target}: {blocker.message}")
    if accepted.on_delete or not any(role.is_outdated for role in gang.roles):
        return None
    if blocker:
        return Waiting(blocker.reason, f"it cannot be updated: {blocker.message}")
    return None if accepted.rolling else OUTDATED


def _is_mid_step(part: Clique | Group) -> bool:
    if not part.updating:
        return False
    if isinstance(part, Group):
        outdated = any(is_unit_outdated(roles_of(unit)) for unit in part.units)
    else:
        outdated = part.role.is_outdated
    return part.selection.current is not None or not outdated


def _earlier_templates(replica: Replica) -> set[str]:
    roles = (role for gang in replica.gangs for role in gang.roles)
    return {role.template_hash for role in roles if role.template_hash != role.request.latest}


def _summarise(gang: Gang, moving: bool) -> GangSummary:
    backend, requested = gang.epoch.backend, gang.request.backend
    arrived = backend == requested and not moving
    return GangSummary(gang.name, status.phase(gang), backend, requested, arrived)


def _report_gang(
    plan: Plan,
    replica: Replica,
    gang: Gang,
    decision: Decision,
    written: Written,
    blocked: Waiting | None,
    workload: ReplicaWorkload,
    observed: Observed,
    world: World,
) -> _Reported:
    objects = [obj for found in written.objects.values() for obj in found.values()]
    refusals, dry_runs, outcome = observed.refusals, decision.dry_runs, written.outcome
    targets = [(kinds.GANG.kind, gang.name)] + [
        (kind.kind, obj["metadata"]["name"])
        for translation in (outcome.translations.values() if refusals else ())
        for kind, obj in translation.objects
    ]
    refusal = foremost([*map(refusals.get, targets), dry_runs.objects_refused.get(gang.name)])
    explain, reasons = Reasons(gang, objects, workload, observed, world), {}
    for role in gang.roles:
        held_back = outcome.held_back.get(role.name)
        hold = held_back.reason if held_back else None
        reasons[role.name] = dry_runs.pods_refused.get(role.name) or explain.of(role, hold)
    # What keeps a minimum from running matters more than what keeps a spare.
    needed = [reasons[role.name] for role in gang.roles if not role.available]
    # A write that is undone is a reason only if pods wait for it.
    held_up = outcome.held_back or not is_undone(refusal)
    waiting = foremost([refusal if held_up else None, *needed]) or foremost(reasons.values())
    review = replica.reviews[gang]
    translated = status.translated(review.requested, refusal)
    enforced = status.gang_enforced(gang, review.present, written.renderer)
    status.plan_gang_status(plan, gang, translated, enforced, waiting or blocked, objects)
    return _Reported(translated, enforced, _of(gang, waiting), _of(gang, blocked), reasons)


def _of(gang: Gang, waiting: Waiting | None) -> Waiting | None:
    return waiting and waiting._replace(message=f"gang {gang.name}: {waiting.message}")
