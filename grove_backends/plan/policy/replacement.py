"""Replaces single pods that will never serve: failed ones, and those tied to the wrong domains."""

from collections.abc import Iterator

from grove_backends.api.podclique import Failures
from grove_backends.objects.clock import STREAK_SECONDS, backoff, is_ahead, seconds, stamp
from grove_backends.objects.writes import Event
from grove_backends.plan.gang.model import Gang, State
from grove_backends.plan.gang.pods import pin_text
from grove_backends.plan.policy.intents import Intent, Replace, WakeAt
from grove_backends.plan.policy.replica import Clique, Replica

_AVOIDANCE_SECONDS = 60.0


def intents(replica: Replica) -> Iterator[Intent]:
    for clique in replica.cliques():
        role = clique.role
        if role.others and not replica.job:
            yield from _failed(replica, clique)
        if role.bound < role.filled:
            yield from _stranded(replica, clique)


def avoids_small_domains_until(gang: Gang, now: float) -> float:
    """After that, a minimum in a small domain is better than nothing in a large one."""
    if gang.stored is None:
        return 0.0
    retry = gang.record.retry
    began = (retry and retry.at) or gang.stored["metadata"].get("creationTimestamp")
    return 0.0 if is_ahead(began, now) else seconds(began) + _AVOIDANCE_SECONDS


def _failed(replica: Replica, clique: Clique) -> Iterator[Intent]:
    """A Failed pod stays a while, to be looked at, and longer if its predecessor failed too."""
    role, failures, now = clique.role, clique.failures, stamp(replica.now)
    for other in role.others:
        if other.state is not State.FAILED:
            continue
        pod, streak = other.pod, failures
        if streak and pod.ended_at > seconds(streak.last_at) + STREAK_SECONDS:
            streak = None
        same_template = other.template_hash == role.template_hash
        again = streak and same_template and pod.created_at >= seconds(streak.since)
        repeats = streak.count if streak and again else 0
        if replica.now < (due := pod.ended_at + backoff(replica.rules.failed_pod_seconds, repeats)):
            yield WakeAt(due)
            continue
        if streak is None:
            failures = Failures(count=1, since=now, last_at=now)
        elif pod.created_at >= seconds(streak.last_at):
            failures = Failures(count=streak.count + 1, since=streak.since, last_at=now)
        cause = f": {pod.trouble[1]}" if pod.trouble and pod.trouble[1] else ""
        event = Event("PodReplaced", f"Pod {pod.name} failed and is replaced{cause}", warning=True)
        yield Replace(gang=clique.gang, role=role, pods=[pod], event=event, failures=failures)


def _stranded(replica: Replica, clique: Clique) -> Iterator[Intent]:
    """The peers that a pod was to join are gone, or the domains that it may use are full."""
    holding = set(pin_text(clique.pins).split(","))
    pending = [m.pod for m in clique.role.unsettled() if m.state is State.PENDING]
    pods = {p.name: p for p in pending if p.pinned_to and not holding >= {*p.pinned_to.split(",")}}
    # One that waits at a gate would only lose its place in a queue.
    refused = (p for p in pending if p.trouble and p.trouble[0] == "Unschedulable")
    if choosy := {pod.name: pod for pod in refused if pod.avoids_domains}:
        if replica.now < (until := avoids_small_domains_until(clique.gang, replica.now)):
            yield WakeAt(until)
        else:
            pods |= choosy
    if pods:
        yield Replace(gang=clique.gang, role=clique.role, pods=[*pods.values()])
