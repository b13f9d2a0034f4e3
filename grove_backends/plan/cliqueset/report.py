"""Turns a planned replica into its children's statuses and a summary for the set."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from grove_backends.objects import kinds
from grove_backends.objects.writes import Plan
from grove_backends.plan.cliqueset.accepted import Accepted, clique_scope, group_scope, job_scope
from grove_backends.plan.cliqueset.child_status import (
    clique_updated,
    group_updated,
    plan_clique_status,
    plan_group_status,
)
from grove_backends.plan.cliqueset.claims import has_claims
from grove_backends.plan.cliqueset.deadlines import read_clocks
from grove_backends.plan.cliqueset.decision import Decision
from grove_backends.plan.cliqueset.disruption import with_budget_standing
from grove_backends.plan.cliqueset.held import hashes_in_use
from grove_backends.plan.cliqueset.layout import CliqueLayout, Layout
from grove_backends.plan.cliqueset.observation import Observation
from grove_backends.plan.cliqueset.pods import ReplicaWorkload
from grove_backends.plan.cliqueset.reported import bring_children_up_to_date, has_surplus_children
from grove_backends.plan.cliqueset.resting import Reported, RestingGangs, Written
from grove_backends.plan.cliqueset.run_report import summarise_run
from grove_backends.plan.cliqueset.summary import GangSummary, Summary
from grove_backends.plan.gang import status
from grove_backends.plan.gang.audit import audit
from grove_backends.plan.gang.model import Gang, Role
from grove_backends.plan.gang.observed import Observed, Waiting
from grove_backends.plan.gang.podgang import Review
from grove_backends.plan.gang.status import PROMISE_BROKEN, TRANSLATED
from grove_backends.plan.gang.waiting import (
    OUTDATED,
    SUSPENDED,
    Reasons,
    foremost,
    foremost_errors,
    is_undone,
    lacks_room,
)
from grove_backends.plan.policy.availability import serving_units
from grove_backends.plan.policy.precedence import Spares, frees_room, spares_without_nodes
from grove_backends.plan.policy.progress import has_pods_to_replace, is_moving, is_unit_outdated
from grove_backends.plan.policy.replica import (
    Clique,
    Group,
    Presence,
    Replica,
    is_available,
    roles_of,
)
from grove_backends.plan.world import World


def report(
    plan: Plan,
    layout: Layout,
    seen: Observation,
    decision: Decision,
    written: Mapping[str, Written],
    workload: ReplicaWorkload,
    resting: RestingGangs,
    world: World,
) -> tuple[Summary, Mapping[str, Reported]]:
    """Status is of the replica as it was observed, and so never ahead of the facts."""
    accepted, replica, observed = layout.accepted, seen.replica, seen.observed
    gangs = {name: rest.reported for name, rest in resting.asleep.items()}
    for gang in resting.awake(plan, replica.gangs, lambda gang: gang.name):
        blocked = _blocked(accepted, gang, replica.reviews[gang])
        gangs[gang.name] = _report_gang(
            plan, replica, gang, decision, written[gang.name], blocked, workload, observed, world
        )
    clocks = read_clocks(plan, replica, decision, accepted.generation_hash)
    for clique in resting.awake(plan, replica.cliques(), lambda clique: clique.gang.name):
        laid_out, name = workload.cliques[clique.name], clique.gang.name
        waiting = gangs[name].reasons[clique.name]
        clock = clocks.get(clique.name)
        plan_clique_status(
            plan,
            accepted,
            laid_out,
            clique,
            decision,
            written[name].outcome,
            waiting,
            observed,
            clock,
        )
    for laid_out_group, group in zip(layout.groups, replica.groups, strict=True):
        clock = clocks.get(group.name)
        plan_group_status(plan, accepted, laid_out_group, group, replica.base, decision, clock)
    cliques = [clique_updated(clique, decision) for clique in replica.standalone]
    groups = [group_updated(group, decision) for group in replica.groups]
    moving = {gang for gang in replica.gangs if is_moving(replica, gang) and not gang.halted}
    over_limit = [c.over_limit for c in layout.cliques()] + [g.over_limit for g in layout.groups]
    found = [gangs[gang.name] for gang in replica.gangs]
    blocked = foremost(gang.blocked for gang in found) or _immovable(replica)
    waiting = foremost(gang.waiting for gang in found) or blocked
    young = any(clique.young for clique in replica.cliques())
    stepping = decision.busy or any(map(_is_mid_step, replica.parts()))
    halted, run = replica.base.halted, summarise_run(replica, decision, observed)
    complete = halted or all(c.role.ready == c.role.size for c in replica.cliques())
    # One that has done its work lacks nothing, although its helpers have gone.
    outcome = replica.outcome
    available = replica.available or bool(outcome and outcome.succeeded and outcome.at)
    translated = next((g.translated for g in found if not g.translated[0]), TRANSLATED)
    if refusal := replica.job and replica.job.refusal:
        translated = False, refusal.reason, refusal.message
    summary = Summary(
        available=available,
        serving=available or _is_serving(replica),
        scheduled=any(gang.holds_nodes for gang in replica.gangs),
        complete=complete,
        updated=all(cliques)
        and all(groups)
        and not (layout.withheld or (run and run.pending_change)),
        wants_turn=decision.wants_turn or has_pods_to_replace(replica),
        busy=(stepping and not layout.frozen) or (young and decision.has_turn),
        frees_room=decision.frees_room or (not complete and frees_room(replica)),
        spares=Spares.NONE if complete else spares_without_nodes(replica),
        cliques=(sum(cliques), len(cliques)),
        groups=(sum(groups), len(groups)),
        gangs=tuple(_summarise(replica, gang, gang in moving, decision) for gang in replica.gangs),
        templates=tuple(sorted(_needed_of_earlier(layout, replica, decision))),
        translated=translated,
        enforced=status.least_enforced(gang.enforced for gang in found),
        waiting=waiting,
        over_limit=next(filter(None, over_limit), ""),
        errors=tuple(foremost_errors(observed.refusals.values())),
        left_outdated=blocked if blocked and blocked.reason == OUTDATED.reason else None,
        reported=bring_children_up_to_date(plan, layout.owner, observed)
        and not has_surplus_children(layout, observed),
        overdue=next((clock.overdue for clock in clocks.values() if clock.overdue), ""),
        scope=_scope(layout, replica, workload) if accepted.coherent else (),
        settling=young and not all(part.steady for part in replica.needed()),
        run=run,
        stopped=halted
        and not (
            has_claims(observed) or any(_is_stopping(g, written[g.name]) for g in replica.gangs)
        ),
    )
    summary = with_budget_standing(plan, summary, layout, replica, observed)
    if not (accepted.max_surge or layout.is_extra):
        return summary, gangs
    started = all(clique.role.ready == clique.role.bound for clique in replica.cliques())
    all_there = all(map(is_available, replica.parts())) and (complete or lacks_room(waiting))
    summary = replace(
        summary,
        whole=started and all_there and not young,
        ready_pods=sum(clique.role.ready for clique in replica.cliques()),
        sizes=tuple(_scaled(layout)),
    )
    return summary, gangs


def _is_stopping(gang: Gang, written: Written) -> bool:
    return bool(gang.in_use) or any(written.objects.values())


def _scaled(layout: Layout) -> Iterator[tuple[str, int, int]]:
    sizes = [(g.name, g.replicas, g.template.replicas, g.presence) for g in layout.groups]
    sizes += [(c.name, c.replicas, c.template_replicas, c.presence) for c in layout.cliques()]
    for name, size, usual, presence in sizes:
        if size != usual and not presence.removed:
            yield name.removeprefix(f"{layout.gangs[0].name}-"), size, usual


def _immovable(replica: Replica) -> Waiting | None:
    for clique in replica.standalone:
        if clique.moves_whole and clique.pace.max_unavailable < clique.role.size - len(
            clique.role.extras
        ):
            message = (
                f"all pods of {clique.name} must move to the new domain together, which its "
                "rollingUpdate.maxUnavailable forbids; raise that, or set updateStrategy.maxSurge"
            )
            return Waiting("Topology", message)
    return None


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
    if (
        accepted.on_delete
        or accepted.job
        or gang.halted
        or not any(role.is_outdated for role in gang.roles)
    ):
        return None
    if blocker:
        return Waiting(blocker.reason, f"it cannot be updated: {blocker.message}")
    return None if accepted.rolling else OUTDATED


def _is_serving(replica: Replica) -> bool:
    return all(
        serving_units([*map(roles_of, part.units)]) >= part.minimum
        if isinstance(part, Group)
        else part.role.serving >= part.role.minimum
        for part in replica.needed()
    )


def _is_mid_step(part: Clique | Group) -> bool:
    if not part.updating:
        return part.presence is Presence.WITHDRAWN
    if isinstance(part, Group):
        outdated = any(is_unit_outdated(roles_of(unit)) for unit in part.units)
    else:
        outdated = part.role.is_outdated
    return part.selection.current is not None or not outdated


def _needed_of_earlier(layout: Layout, replica: Replica, decision: Decision) -> set[str]:
    accepted = layout.accepted
    # The template of this attempt is needed as soon as it is no longer the newest.
    attempt = {job_scope(layout.standing.run.template)} if layout.standing else set()
    if not accepted.earlier:
        return attempt
    needed = {found for clique in replica.cliques() for found in hashes_in_use(clique.role)}
    needed.update(template.hash for template in decision.held.values())
    needed.update(clique_scope(clique.template.name) for clique in layout.cliques())
    needed.update(group_scope(group.template.name) for group in layout.groups)
    return attempt | (needed - accepted.offers)


def _summarise(replica: Replica, gang: Gang, moving: bool, decision: Decision) -> GangSummary:
    backend = gang.epoch.backend
    requested = backend if replica.outcome else gang.request.backend
    arrived = backend == requested and not moving
    refused = (decision.dry_runs.pods_refused.get(role.name) for role in gang.roles)
    kept_back = _of(gang, foremost(refused)) if backend != requested else None
    return GangSummary(
        gang.name, status.phase(gang, replica.outcome), backend, requested, arrived, kept_back
    )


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
) -> Reported:
    objects = [obj for found in written.objects.values() for obj in found.values()]
    refusals, dry_runs, outcome = observed.refusals, decision.dry_runs, written.outcome
    targets = [(kinds.GANG.kind, gang.name)] + [
        (kind.kind, obj["metadata"]["name"])
        for translation in (outcome.translations.values() if refusals else ())
        for kind, obj in translation.objects
    ]
    tried = dry_runs.objects_refused.get(gang.name)
    refusal = foremost([*map(refusals.get, targets), tried, outcome.hook_failure])
    explain, reasons = Reasons(gang, objects, workload, observed, world), {}
    for role in gang.roles:
        held_back = outcome.held_back.get(role.name)
        hold = held_back.reason if held_back else None
        reasons[role.name] = dry_runs.pods_refused.get(role.name) or explain.of(role, hold)
        if (why := reasons[role.name]) and _waits_only_as_extra(workload.cliques[role.name], role):
            reasons[role.name] = _of_extra(why)
    # What keeps a minimum from running matters more than what keeps a spare.
    needed = [reasons[role.name] for role in gang.roles if not role.available]
    # A write that is undone is a reason only if pods wait for it.
    held_up = outcome.held_back or not is_undone(refusal)
    waiting = foremost([refusal if held_up else None, *needed]) or foremost(reasons.values())
    if gang.halted and not replica.outcome:
        waiting = waiting or SUSPENDED
    review = replica.reviews[gang]
    translated = status.translated(review.requested, refusal)
    enforced = status.gang_enforced(gang, review.present, written.renderer)
    broken = audit(plan, gang, outcome.translations, written.objects, workload, world)
    enforced, why = status.audited(gang, enforced, broken), waiting or blocked
    status.plan_gang_status(plan, gang, translated, enforced, why, objects, replica.outcome)
    if enforced[1] == PROMISE_BROKEN:
        enforced = False, PROMISE_BROKEN, f"gang {gang.name}: {enforced[2]}"
    return Reported(translated, enforced, _of(gang, waiting), _of(gang, blocked), reasons)


def _waits_only_as_extra(clique: CliqueLayout, role: Role) -> bool:
    if group := clique.group:
        return clique.group_index >= group.size - group.extra
    return bool(role.extras) and (own := role.without_extras()).ready == own.size


def _of_extra(why: Waiting) -> Waiting:
    message = f"the extra of its update does not serve yet: {why.message}"
    if why.reason == "Topology":
        message += "; an extra replica of the set (updateStrategy.maxSurge) could go elsewhere"
    return why._replace(message=message)


def _of(gang: Gang, waiting: Waiting | None) -> Waiting | None:
    return waiting and waiting._replace(message=f"gang {gang.name}: {waiting.message}")
