"""Turns the intents that were granted for a gang into one new record, and the pods to touch."""

from collections.abc import Collection, Sequence

from grove_backends.api.podgang import FallbackRecord
from grove_backends.objects.writes import Witness
from grove_backends.plan.gang.model import Gang
from grove_backends.plan.gang.pod import Pod
from grove_backends.plan.gang.records import Record
from grove_backends.plan.gang.workload import Deletion, Orders
from grove_backends.plan.policy.arbiter import Granted
from grove_backends.plan.policy.intents import (
    Cost,
    Defer,
    EndMove,
    Move,
    Replace,
    Restart,
    Start,
    Store,
    Track,
    Withhold,
)


def orders_for(gang: Gang, granted: Sequence[Granted]) -> Orders:
    record, events, moves = gang.record, [], False
    retiring: set[str] = set()
    rerun: dict[str, Collection[int]] = {}
    delete: list[Deletion] = []
    start: list[Pod] = []
    stepping: list[Replace] = []
    deferrals = [intent for intent in granted if isinstance(intent, Defer)]
    withheld = {r.name: i.why for i in granted if isinstance(i, Withhold) for r in i.roles}
    grounds: list[Witness] = []
    stores = False
    fallback = next((intent.fallback for intent in granted if isinstance(intent, Move)), "")
    for track in (intent for intent in granted if isinstance(intent, Track)):
        record = record._replace(fallback=track.fallback)
    for intent in granted:
        if isinstance(intent, Start):
            start += intent.pods
        if isinstance(intent, Start | Track | Defer | Withhold):
            continue
        if isinstance(intent, Restart | Store):
            grounds += intent.grounds
        if isinstance(intent, Replace) and intent.new_cohort:
            stepping.append(intent)
            events += [intent.event] if intent.event else []
            continue
        if isinstance(intent, Replace):
            serving = intent.cost is Cost.STEP
            delete += [
                Deletion(p, intent.event, serving, p.live and not serving) for p in intent.pods
            ]
            if intent.rerun:
                rerun[intent.role.name] = set(intent.rerun)
            continue
        if isinstance(intent, Restart) and intent.rerun:
            # The record cannot say that finished pods are to go, so they go before it is stored.
            roles = intent.roles or gang.roles
            if any(role.finished for role in roles):
                rerun.update((role.name, role.finished.keys()) for role in roles)
                continue
        if intent.event:
            events.append(intent.event)
        if isinstance(intent, EndMove):
            record = record.with_epoch(moved_from=None)
        elif isinstance(intent, Move):
            moves = True
        elif isinstance(intent, Store):
            suspended, stores = record.suspended or intent.suspends, True
            record = record._replace(run=intent.run or record.run, suspended=suspended)
        else:
            record = _counted(record, intent)
            retiring.update(role.name for role in intent.roles or gang.roles)
    if moves or retiring:
        record = _moved(gang, record, fallback) if moves else _restarted(gang, record, retiring)
    if stepping and record.epoch.number == gang.epoch.number:
        record = _with_step(gang, record, stepping, retiring)
    changed = None if record is gang.record else record
    deferred = {role.name for deferral in deferrals for role in deferral.roles}
    whole = any(deferral.whole for deferral in deferrals)
    restarts = moves or stores or bool(retiring or stepping)
    return Orders(
        changed,
        restarts,
        events,
        delete,
        rerun,
        start,
        deferred,
        whole,
        withheld,
        grounds,
        fallback,
    )


def _counted(record: Record, restart: Restart) -> Record:
    restarts = record.restarts if restart.restarts is None else restart.restarts
    record = record.waiting_anew() if restart.resumes else record
    return record._replace(
        restarts=restarts,
        retry=None if restart.resumes else restart.retry or record.retry,
        run=restart.run or record.run,
        suspended=record.suspended and not restart.resumes,
    )


def _restarted(gang: Gang, record: Record, roles: Collection[str]) -> Record:
    if all(role.name in roles or not role.size for role in gang.roles):
        return record.next_epoch(gang.epoch.backend, _unfinished_move(gang))
    return record.retiring(roles)


def _with_step(
    gang: Gang, record: Record, parts: Sequence[Replace], retiring: Collection[str]
) -> Record:
    minimums = {role.name: role.minimum for role in gang.roles if role.name in retiring}
    minimums.update((part.role.name, len(part.pods)) for part in parts)
    return record.with_step(minimums, (pod.uid for part in parts for pod in part.pods))


def _moved(gang: Gang, record: Record, fallback: str) -> Record:
    was_running = gang.holds_nodes and gang.was_scheduled
    moved_from = gang.epoch.backend if was_running else _unfinished_move(gang)
    known = record.fallback or FallbackRecord()
    left = (known.left or gang.epoch.backend) if fallback else None
    tracked = FallbackRecord(left=left, placed=known.placed) if left or known.placed else None
    moved = record.next_epoch(fallback or gang.request.backend, moved_from)
    return moved._replace(retry=None, fallback=tracked)


def _unfinished_move(gang: Gang) -> str | None:
    return None if gang.serving else gang.epoch.moved_from
