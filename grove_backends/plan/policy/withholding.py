"""Pods that restart together come back together: none alone, and none beside the old ones."""

from collections.abc import Iterable, Iterator, Sequence

from grove_backends.plan.gang.model import Gang, Role, State
from grove_backends.plan.gang.observed import Waiting
from grove_backends.plan.policy.intents import Intent, Withhold
from grove_backends.plan.policy.peers import peers_of
from grove_backends.plan.policy.replica import Clique, Replica, roles_of

_RESTART = Waiting("HeldBack", "a pod was lost, and all of its peers are to restart with it")
_OLD_PODS = Waiting("Terminating", "new pods wait until all of their predecessors have gone")
_DOMAIN = Waiting("HeldBack", "it waits until another stage has chosen the required domain")


def intents(replica: Replica) -> Iterator[Intent]:
    scopes = peers_of(replica)
    chooser = _chooser_of_domain(replica, scopes.values())
    for cliques in scopes.values():
        lacking = [clique for clique in cliques if clique.role.filled < clique.role.size]
        follows = chooser is not None and chooser is not cliques
        if lacking and (why := _obstacle(replica, cliques) or (_DOMAIN if follows else None)):
            restarting = roles_of(cliques) if why is _RESTART and not replica.job else ()
            by_gang: dict[Gang, list[Role]] = {}
            for clique in lacking:
                by_gang.setdefault(clique.gang, []).append(clique.role)
            yield from (Withhold(g, roles, why, restarting) for g, roles in by_gang.items())


def _chooser_of_domain(
    replica: Replica, stages: Iterable[Sequence[Clique]]
) -> Sequence[Clique] | None:
    """Stages that started side by side would each choose their own."""
    if not (replica.job and replica.lacks_domain):
        return None
    unplaced = (s for s in stages if any(c.gang is replica.base and c.role.unfinished for c in s))
    return max(unplaced, key=lambda stage: any(c.role.members for c in stage), default=None)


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
