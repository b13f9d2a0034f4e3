"""Frees the nodes of a gang that is placed in part for too long. It may be starving another."""

from collections.abc import Iterator

from grove_backends.api import names
from grove_backends.objects.clock import stamp
from grove_backends.objects.writes import Event
from grove_backends.plan.policy.intents import Intent, Restart, WakeAt
from grove_backends.plan.policy.replica import Replica
from grove_backends.plan.policy.retries import next_retry, pause_after


def intents(replica: Replica) -> Iterator[Intent]:
    if not (timeout := replica.rules.schedule_timeout_seconds):
        return
    for gang in replica.gangs:
        if gang.was_scheduled or not replica.may_restart(gang):
            continue
        if any(r.finished and r.request.in_job and not r.request.done for r in gang.roles):
            continue  # A restart would run them again, and spend no retry.
        if not (bound_at := [m.pod.bound_at for m in gang.members() if m.pod.node]):
            continue
        if replica.now < (due := min(bound_at) + 1 + timeout):
            yield WakeAt(due)
            continue
        retry = next_retry(gang, min(bound_at), replica.now)
        # Rivals that time out together must not come back together.
        seed = names.digest([replica.set_uid, gang.name, gang.epoch.number], 4)
        pause = pause_after(retry.count) * (1 + int(seed, 16) / 0x10000)
        message = (
            f"Gang {gang.name} was only partly placed after {timeout}s; it frees its nodes and "
            f"tries again in {pause:.0f}s"
        )
        yield Restart(
            gang=gang,
            event=Event("ScheduleTimeout", message, warning=True),
            retry=retry.model_copy(update={"not_before": stamp(replica.now + pause)}),
        )
