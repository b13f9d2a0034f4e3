"""`restartTogether`: the loss of one pod restarts its peers, and so does an update of one."""

from collections.abc import Iterator, Sequence

from grove_backends.objects import kinds
from grove_backends.objects.clock import is_ahead, seconds
from grove_backends.objects.writes import Event, Witness
from grove_backends.plan.gang.attendance import has_crashed
from grove_backends.plan.policy import peers
from grove_backends.plan.policy.intents import Cost, Intent, Move, Restart, WakeAt
from grove_backends.plan.policy.progress import has_outdated_pods, moving_event
from grove_backends.plan.policy.replica import Clique, Cover, Replica, roles_of
from grove_backends.plan.policy.retries import next_retry, pause_after
from grove_backends.plan.policy.sparing import waits_for_extra
from grove_backends.plan.policy.updates import as_one


def intents(replica: Replica) -> Iterator[Intent]:
    if not (scopes := peers.peers_of(replica)) or any(map(replica.is_behind, replica.gangs)):
        return
    for name, cliques in scopes.items():
        if cause := _cause(cliques):
            yield from _restart(replica, name, cliques, *cause)
    if replica.rules.together:
        yield from _update(replica)


def _cause(cliques: Sequence[Clique]) -> tuple[str, list[Witness]] | None:
    for clique, loss in peers.losses_in(cliques):
        return peers.loss_in_words(loss), peers.grounds_of(clique, loss.witness)
    for clique in cliques:
        if has_crashed(clique.gang, clique.role):
            pod = peers.most_crashed(member.pod for member in clique.role.members.values())
            return peers.crash_in_words(pod), [Witness(kinds.POD, pod.name, pod.version)]
    return None


def _restart(
    replica: Replica, name: str, cliques: Sequence[Clique], why: str, grounds: Sequence[Witness]
) -> Iterator[Intent]:
    gang, roles = cliques[0].gang if name else replica.base, roles_of(cliques)
    if not replica.may_restart(gang):
        return
    last, retry = gang.record.retry, next_retry(gang, replica.now, replica.now)
    since = seconds(last.at) if last and not is_ahead(last.at, replica.now) else 0.0
    if replica.now < (due := since + pause_after(retry.count - 1)):
        yield WakeAt(due)
        return
    message = f"All pods of {name or f'replica {replica.index}'} restart: {why}"
    yield Restart(
        gang=gang,
        roles=roles if name else None,
        restarts=None if name else gang.record.restarts + 1,
        event=Event("RestartedTogether", message, warning=True, backends=(gang.epoch.backend,)),
        dry_run=roles,
        retry=retry,
        grounds=grounds,
    )


def _update(replica: Replica) -> Iterator[Intent]:
    """Pod by pod, each step would be a loss."""
    rules = replica.rules
    if rules.frozen or rules.on_delete or waits_for_extra(replica):
        return
    moves = any(replica.wants_move(gang) and gang.holds_nodes for gang in replica.gangs)
    outdated = has_outdated_pods(replica)
    if not ((moves or outdated) and all(map(replica.may_restart, replica.gangs))):
        return
    cost = Cost.STEP if replica.available and replica.cover is not Cover.FULL else Cost.TURN
    if not any(gang.holds_nodes for gang in replica.gangs):
        cost = Cost.FREE
    parts: list[Restart | Move] = []
    for gang in replica.gangs:
        if replica.wants_move(gang):
            parts.append(Move(gang=gang, cost=cost, event=moving_event(gang), dry_run=gang.roles))
        elif gang.started:
            event = Event("Updating", f"All pods of gang {gang.name} restart together")
            parts.append(
                Restart(gang=gang, cost=cost, event=event, dry_run=gang.roles, rerun=outdated)
            )
    yield as_one(parts)
