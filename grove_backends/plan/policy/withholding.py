"""Pods that restart together come back together: none alone, and none beside the old ones."""

from collections.abc import Iterator, Sequence

from grove_backends.plan.gang.model import Gang, Role, State
from grove_backends.plan.gang.observed import Waiting
from grove_backends.plan.policy.intents import Intent, Withhold
from grove_backends.plan.policy.peers import peers_of
from grove_backends.plan.policy.replica import Clique, Replica

_RESTART = Waiting("HeldBack", "a pod was lost, and all of its peers are to restart with it")
_OLD_PODS = Waiting("Terminating", "new pods wait until all of their predecessors have gone")


def intents(replica: Replica) -> Iterator[Intent]:
    for cliques in peers_of(replica).values():
        lacking = [clique for clique in cliques if clique.role.filled < clique.role.size]
        if lacking and (why := _obstacle(replica, cliques)):
            by_gang: dict[Gang, list[Role]] = {}
            for clique in lacking:
                by_gang.setdefault(clique.gang, []).append(clique.role)
            yield from (Withhold(gang, roles, why) for gang, roles in by_gang.items())


def _obstacle(replica: Replica, cliques: Sequence[Clique]) -> Waiting | None:
    # A service that may not restart is better off with the one pod than with none.
    if any(c.losses and (replica.job or replica.may_restart(c.gang)) for c in cliques):
        return _RESTART
    gangs = {clique.gang for clique in cliques}
    old = (other for clique in cliques for other in clique.role.others if other.cohort is None)
    if any(other.state in (State.RETIRED, State.TERMINATING) for other in old):
        return _OLD_PODS
    return _OLD_PODS if any(replica.is_behind(g) or _has_old_leftovers(g) for g in gangs) else None


def _has_old_leftovers(gang: Gang) -> bool:
    leaving = (p for p in gang.leftovers if p.deleted_at and p.deleted_at > gang.stuck_before)
    return any(pod.labels.epoch != gang.epoch.number for pod in leaving)
