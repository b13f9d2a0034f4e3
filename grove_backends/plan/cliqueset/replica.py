"""Plans one replica of a set: observe, decide, write."""

from collections.abc import Mapping
from dataclasses import replace

from grove_backends.api.types import Obj
from grove_backends.backends.core.translation import Translation
from grove_backends.objects import kinds
from grove_backends.objects.writes import Plan
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.adoption import Orphans
from grove_backends.plan.cliqueset.builder import lay_out
from grove_backends.plan.cliqueset.children import plan_children
from grove_backends.plan.cliqueset.claims import plan_claims
from grove_backends.plan.cliqueset.decision import NO_ORDERS, Decision, decide_next
from grove_backends.plan.cliqueset.extras import stored_extras
from grove_backends.plan.cliqueset.foreground import block_owner_deletion
from grove_backends.plan.cliqueset.layout import Layout
from grove_backends.plan.cliqueset.observation import Observation, observe_replica
from grove_backends.plan.cliqueset.podgangs import podgang_manifest
from grove_backends.plan.cliqueset.pods import ReplicaWorkload
from grove_backends.plan.cliqueset.removal import remove_surplus_children
from grove_backends.plan.cliqueset.report import report
from grove_backends.plan.cliqueset.resting import Reported, Rest, RestingGangs, Written
from grove_backends.plan.cliqueset.room import ALONE, Neighbours
from grove_backends.plan.cliqueset.summary import Departure, Summary
from grove_backends.plan.gang.engine import plan_gang
from grove_backends.plan.gang.observed import Objects, Observed
from grove_backends.plan.gang.podgang import draft
from grove_backends.plan.gang.scheduler_objects import by_gang
from grove_backends.plan.policy.replica import Cover, Presence, is_available
from grove_backends.plan.world import World


def plan_replica(
    accepted: Accepted,
    owner: Obj,
    index: int,
    observed: Observed,
    world: World,
    now: float,
    *,
    has_turn: bool = False,
    pods_elsewhere: int = 0,
    neighbours: Neighbours = ALONE,
    cover: Cover = Cover.NONE,
    resting: RestingGangs | None = None,
) -> tuple[Plan, Summary | Departure | None]:
    """`pods_elsewhere` are those of the set's other replicas, for the limit on its size.

    `resting` are from its last plan. They save time, and change nothing else.

    The summary is None for a replica that the set no longer has, and while it adopts or
    awaits a read or a dry run.
    """
    plan = Plan(now)
    if (orphans := Orphans(observed)) and orphans.adopt(
        plan, lay_out(accepted, owner, index, observed, pods_elsewhere)
    ):
        return plan, None
    extra = stored_extras(owner, accepted.replicas).get(index)
    if index >= accepted.replicas and (extra is None or extra.leaving):
        layout = Layout(accepted, owner, index)
        plan_children(plan, layout, observed, {}, {})
        plan_claims(plan, layout, observed, (), world.cluster)
        remove_surplus_children(plan, layout, observed, base_is_lowered=True)
        return plan, _departure(plan, observed, world) if extra else None

    world.translations.trim()
    per_spare = world.registry.group_per_spare
    stuck_before, has_turn = now - world.settings.stuck_pod_seconds, has_turn or extra is not None
    layout = lay_out(
        accepted,
        owner,
        index,
        observed,
        pods_elsewhere,
        group_per_spare=per_spare,
        stuck_before=stuck_before,
    )
    if (standing := layout.standing) and standing.run.template != standing.newest:
        blockers = (found.blocker for found in translations(accepted, owner, world))
        refusal = None if standing.run.outcome else next(filter(None, blockers), None)
        layout = replace(layout, standing=standing._replace(refusal=refusal))
    objects = by_gang(observed.objects, world.registry.writes)
    gives_way, not_before = neighbours
    resting = RestingGangs() if resting is None else resting
    seen = observe_replica(
        layout,
        observed,
        objects,
        world,
        now,
        has_turn=has_turn,
        gives_way=gives_way,
        cover=cover,
        resting=resting,
    )

    decision = decide_next(
        plan, layout, seen, observed, world, has_turn=has_turn, not_before=not_before
    )

    _wake_affected(resting, seen, decision)

    joining = (part for part in seen.replica.parts() if part.presence is Presence.JOINING)
    joined = {part.name for part in joining if is_available(part)}
    plan_children(
        plan,
        layout,
        observed,
        seen.parents,
        decision.held,
        cliques=resting.awake(plan, layout.cliques(), lambda clique: clique.gang),
        joined=joined,
        removed=decision.removed,
    )
    plan_claims(plan, layout, observed, seen.replica.gangs, world.cluster)
    workload = ReplicaWorkload(layout, seen, decision.held, world)
    written = _write_gangs(plan, layout, seen, decision, objects, workload, resting, world)
    is_lowered = written[seen.replica.base.name].outcome.may_delete
    remove_surplus_children(plan, layout, observed, base_is_lowered=is_lowered)
    summary, reported = report(plan, layout, seen, decision, written, workload, resting, world)
    resting.end(lambda name: _rest(name, seen, decision, written[name], reported[name]))
    block_owner_deletion(plan, owner, observed)
    # Each pass asks anew, so a summary made before the answers would come and go.
    trials = (write.target for write in plan.writes if write.verb == "dry-run")
    asks = plan.reads or any(trial not in observed.refusals for trial in trials)
    return plan, None if asks else summary


def _wake_affected(resting: RestingGangs, seen: Observation, decision: Decision) -> None:
    dry_runs = decision.dry_runs
    refused = dry_runs.pods_refused or dry_runs.objects_refused
    for gang in seen.replica.gangs[1:]:
        if refused or decision.orders[gang.name] is not NO_ORDERS:
            resting.disturb(gang.name)
        elif (rest := resting.asleep.get(gang.name)) and not all(
            seen.cliques[clique.name] is clique and decision.held.get(clique.name) == held
            for clique, held in zip(rest.cliques, rest.held, strict=True)
        ):
            resting.wake(gang.name)


def _rest(
    name: str, seen: Observation, decision: Decision, written: Written, reported: Reported
) -> Rest:
    gang = decision.gangs[name]
    return Rest(
        gang,
        seen.domain,
        seen.parents[name],
        seen.newest[name],
        seen.replica.reviews[gang],
        [seen.cliques[role.name] for role in gang.roles],
        [decision.held.get(role.name) for role in gang.roles],
        written,
        reported,
    )


def _departure(plan: Plan, observed: Observed, world: World) -> Departure:
    patience = world.settings.stuck_pod_seconds
    deleted = [pod.deleted_at or 0.0 for pod in observed.pods.values() if pod.owner_uid]
    if deleted and not (all(deleted) and plan.reached(max(deleted) + patience)):
        return Departure.UNDER_WAY
    deletes = any(write.kind in (kinds.CLIQUE, kinds.GROUP) for write in plan.writes)
    return Departure.UNDER_WAY if deletes else Departure.OVER


def translations(accepted: Accepted, owner: Obj, world: World) -> list[Translation]:
    """What the backend makes of a new replica's base gang, and of a scaled gang of each group."""
    layout = lay_out(accepted, owner, 0, Observed(), 0, sample=True)
    seen = observe_replica(layout, Observed(), {}, world, 0, has_turn=False)
    return [review.present for review in seen.replica.reviews.values()]


def _write_gangs(
    plan: Plan,
    layout: Layout,
    seen: Observation,
    decision: Decision,
    objects: Mapping[str, Objects],
    workload: ReplicaWorkload,
    resting: RestingGangs,
    world: World,
) -> Mapping[str, Written]:
    written = {name: rest.written for name, rest in resting.asleep.items()}
    pairs, observed = zip(layout.gangs, seen.replica.gangs, strict=True), seen.observed
    for laid_out, before in resting.awake(plan, pairs, lambda pair: pair[0].name):
        name, review = before.name, seen.replica.reviews[before]
        gang, orders = decision.gangs[name], decision.orders[name]
        newest = review.present if gang.epoch.backend == before.epoch.backend else review.requested
        if orders.fallback and review.fallback:
            _, newest = review.fallback
        # The backend refuses the newest spec, so a running gang keeps what it has of the last.
        keep_policy = newest.blocker is not None and gang.started
        asked = seen.newest[name]
        if keep_policy or any(role.name in decision.held for role in gang.roles):
            order, held = seen.parents[name], decision.held
            manifest = podgang_manifest(
                layout,
                laid_out,
                order,
                seen.domain,
                world,
                held=held,
                keep_policy=keep_policy,
                kept=seen.kept_constraints,
            )
            asked = draft(manifest, world)
        theirs = objects.get(name, {})
        outcome = plan_gang(
            plan, gang, orders, asked, newest, theirs, workload, observed, world, decision.dry_runs
        )
        written[name] = Written(outcome, asked.renderer, theirs)
    return written
