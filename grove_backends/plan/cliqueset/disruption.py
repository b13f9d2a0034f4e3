"""A set's `disruptionBudget`, which counts replicas, as a PodDisruptionBudget, which counts pods.

It selects the pods of the replicas that serve, and lets as many of those go as replicas may still
break, since one pod breaks one replica at most. A replica that has broken leaves the selector in
the write that lowers that allowance, and a drain may then take the rest of it.

`minAvailable` is a number of pods. So a loss that no summary shows yet lowers the allowance by
itself, even while the operator is down.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.backends.cluster import Cluster
from grove_backends.objects import kinds
from grove_backends.objects.clock import seconds
from grove_backends.objects.meta import (
    child,
    child_labels,
    is_orphan,
    owner_reference,
    owns,
    status_of,
)
from grove_backends.objects.writes import Plan, witness
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.extras import Extras, stored_extras
from grove_backends.plan.cliqueset.layout import Layout
from grove_backends.plan.cliqueset.summary import BudgetStanding, Summary
from grove_backends.plan.gang.attendance import has_crashed
from grove_backends.plan.gang.census import count_serving
from grove_backends.plan.gang.model import Role, State
from grove_backends.plan.gang.observed import Observed, Waiting
from grove_backends.plan.policy.replica import Clique, Group, Replica

# How long a pod that does not start, or an update that does not advance, may hold up a drain.
PATIENCE_SECONDS = 300.0
# A selector's list of values cannot be empty.
_NO_REPLICA = "none"
_UNLISTED = Waiting(
    "ApiMissing",
    "disruptionBudget is not enforced, as the operator cannot list PodDisruptionBudgets",
    "give it the roles of this release, from the chart or from `grove-backends rbac`",
)


def with_budget_standing(
    plan: Plan, summary: Summary, layout: Layout, replica: Replica, observed: Observed
) -> Summary:
    """Call it once the replica's writes are planned."""
    if not (layout.accepted.template.disruption_budget and summary.serving):
        return summary
    # As the disruption controller counts: by labels, whoever owns the pod.
    healthy = count_serving(observed.pods)
    filling = not observed.refusals and any(write.verb != "status" for write in plan.writes)
    coming = sum(_coming(plan, clique.role, filling=filling) for clique in replica.cliques())
    intact = replica.available and _outlasts_restarts(replica)
    standing = BudgetStanding(healthy + coming, intact, _has_stalled(plan, layout.owner, replica))
    return replace(summary, budget=standing)


def _coming(plan: Plan, role: Role, *, filling: bool) -> int:
    """The pods that are about to be Ready. Uncounted, each would then admit one more eviction."""
    if role.ready == role.size:
        return 0
    unready = (member.pod for member in role.unsettled() if not member.pod.ready)
    starting = sum(
        not plan.reached(max(pod.created_at, pod.bound_at) + PATIENCE_SECONDS)
        for pod in unready
        if not pod.trouble
    )
    leaving = {other.pod_index for other in role.others if other.state is State.TERMINATING}
    # A retired pod that still serves has been counted, and its successor takes its place.
    counted = {other.pod_index for other in role.others if other.pod.ready and other.pod.live}
    return starting + sum(filling or index in leaving for index in set(role.vacant()) - counted)


def _outlasts_restarts(replica: Replica) -> bool:
    """Under `restartTogether`, the peers of a lost spare serve only until their back-off ends."""
    struck = (c for c in replica.cliques() if c.losses or has_crashed(c.gang, c.role))
    due = {clique.role.request.peers for clique in struck}

    def lasts(clique: Clique) -> bool:
        return clique.role.available and clique.role.request.peers not in due

    return all(
        sum(all(map(lasts, unit)) for unit in part.units) >= part.minimum
        if isinstance(part, Group)
        else lasts(part)
        for part in replica.needed()
    )


def _has_stalled(plan: Plan, owner: Obj, replica: Replica) -> bool:
    turns = status_of(owner).get("updateProgress", {}).get("currentlyUpdating", ())
    turn = next((turn for turn in turns if turn["replicaIndex"] == replica.index), None)
    if turn is None or any(clique.young for clique in replica.cliques()):
        return False
    pods = (member.pod for gang in replica.gangs for member in gang.members())
    progress = (max(pod.created_at, pod.bound_at, pod.ready_at) for pod in pods)
    return plan.reached(max([seconds(turn.get("updateStartedAt")), *progress]) + PATIENCE_SECONDS)


def plan_budget(
    plan: Plan,
    accepted: Accepted,
    owner: Obj,
    observed: Observed,
    cluster: Cluster,
    summaries: Mapping[int, Summary],
    extras: Extras,
    turns: Sequence[int],
) -> list[Waiting]:
    """Returns why the budget cannot be kept, unless a refused write says so."""
    budget, stored = accepted.template.disruption_budget, observed.of(kinds.PDB).get(accepted.name)
    if not cluster.version(kinds.PDB):
        return [_UNLISTED] if budget else []
    if stored and is_orphan(stored):
        plan.adopt(kinds.PDB, stored, owner_reference(owner), witness(kinds.SET, owner))
    elif budget:
        present = stored_extras(owner, accepted.replicas).keys() & extras.staying
        if len(summaries) == accepted.replicas and present <= extras.summaries.keys():
            seen = {**summaries, **{index: extras.summaries[index] for index in present}}
            serving = {index: summary.budget for index, summary in seen.items() if summary.budget}
            # A replica that has the turn to update may go down at any moment.
            up = sum(s.intact and (s.stalled or i not in turns) for i, s in serving.items())
            pods = sum(standing.pods for standing in serving.values())
            desired = budget_manifest(accepted, owner, serving, pods, accepted.replicas - up)
            plan.ensure(kinds.PDB, desired, stored, witness(kinds.SET, owner), exact_spec=True)
    elif stored and owns(owner, stored):
        plan.delete(kinds.PDB, stored, [witness(kinds.SET, owner)])
    return []


def budget_manifest(
    accepted: Accepted, owner: Obj, serving: Iterable[int], pods: int, down: int = 0
) -> Obj:
    """The replicas that are `serving` have that many `pods`."""
    assert accepted.template.disruption_budget
    # Extras make up for replicas that are down, but add no allowance: they are about to go.
    allowance = max(0, accepted.template.disruption_budget.max_unavailable - max(0, down))
    indices = [str(index) for index in sorted(serving)] or [_NO_REPLICA]
    spec = {
        "selector": {
            "matchLabels": {labels.MANAGED_BY: labels.MANAGER, labels.PART_OF: accepted.name},
            "matchExpressions": [
                {"key": labels.REPLICA_INDEX, "operator": "In", "values": indices}
            ],
        },
        "minAvailable": max(0, pods - allowance),
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    tags = child_labels(accepted.name, None, "pcs-disruption-budget")
    return child(kinds.PDB, accepted.name, owner, spec, tags)
