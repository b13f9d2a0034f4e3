"""Carries out plans: a pass plans, writes, and plans again until nothing is left to do."""

import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import TypeVar

from grove_backends.kube.client import Client
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.objects.writes import Event, Plan, Witness, Write
from grove_backends.operator.cache import Cache
from grove_backends.operator.history import History, Trouble
from grove_backends.operator.keys import Key
from grove_backends.operator.opener import Opener
from grove_backends.operator.pacing import MAX_ROUNDS, SharedRead, Traffic
from grove_backends.operator.reader import Reader
from grove_backends.operator.writer import WriteId, Writer, write_id
from grove_backends.plan.gang.observed import Observed

T = TypeVar("T")
Planner = Callable[[], Awaitable[Plan | None]]

# No watch reports on an object that has lost our labels.
_HIDDEN_POLL_SECONDS = 10.0


class Executor:
    """Makes one pass for one key."""

    def __init__(
        self,
        client: Client,
        cache: Cache,
        key: Key,
        history: History,
        announce: Callable[[Event], Awaitable[None]],
        traffic: Traffic,
        *,
        one_of_many: bool,
    ) -> None:
        self._cache, self._key, self._history = cache, key, history
        self._traffic, self._one_of_many = traffic, one_of_many
        self._reader = Reader(client, cache, key)
        self._writer = Writer(client, cache, key, self._reader, history.repeats, announce)
        # The writes of the last plan that are backing off.
        self._undone: list[Write] = []
        self.unfinished = False
        self.status_deferred = False

    @property
    def failed(self) -> Collection[WriteId]:
        return self._writer.failed

    def snapshot(self, opener: Opener | None = None) -> Callable[[], Observed]:
        """The key's objects as they are now, to be opened in any thread."""
        writer = self._writer
        learnt = Observed(refusals=writer.refusals, passed_dry_runs=writer.passed_dry_runs)
        return self._reader.snapshot(learnt, opener or Opener())

    def share_read(self, kind: Kind, name: str, read: SharedRead, *, reuse: bool = False) -> None:
        """Records this pass's reads of an object. With `reuse`, another's recent read will do."""
        self._reader.share((kind, name), read, reuse=reuse)

    async def run(
        self, planner: Planner, status_is_due: Callable[[], bool] = lambda: True
    ) -> Plan | None:
        """Returns the last plan. Status that is not urgent is written last, and only when due."""
        if trouble := self._history.trouble.get(self._key):
            self._writer.refusals.update(trouble.refusals)
            await self._each(trouble.hidden, self._reader.find_hidden)
        try:
            plan = await self._run(planner, status_is_due)
        finally:
            self._reader.unlock_quotas()
        self._history.trouble.pop(self._key, None)
        if plan and (self._writer.refusals or self._undone):
            self._remember_trouble(plan)
        return plan

    async def _run(self, planner: Planner, status_is_due: Callable[[], bool]) -> Plan | None:
        for _ in range(MAX_ROUNDS):
            if (plan := await self._reader.plan(planner)) is None:
                self._cache.quotas.record(self._key, {}, waits=False)
                return None
            self._cache.quotas.record(self._key, plan.reserved, waits=plan.awaits_quota)
            writes = self._sendable(plan)
            changed = {write.target for write in writes if write.verb != "status"}
            due = [
                write
                for write in writes
                if write.verb != "status" or (write.urgent and write.target not in changed)
            ]
            if due:
                self._reader.spend_quotas()
                done = await self._confirm(due) and await self._send_all(due)
                self._reader.unlock_quotas()
                if done and self._awaits_scheduler(plan, due) and not status_is_due():
                    self.status_deferred = True
                    return plan
            elif plan.reads:
                if any(kind is kinds.QUOTA for kind, _ in plan.reads):
                    await self._reader.lock_quotas()
                await self._each(plan.reads, self._reader.fetch)
            elif not await self._update_refusals():
                self._reader.unlock_quotas()
                self.status_deferred = bool(writes) and plan.status_can_wait and not status_is_due()
                if self.status_deferred or await self._send_all(writes):
                    return plan
        self.unfinished = True
        return plan

    def _sendable(self, plan: Plan) -> list[Write]:
        sendable, self._undone, now = [], [], time.monotonic()
        for write in plan.writes:
            if wait := self._history.repeats.wait(write, now):
                self._undone.append(write)
                plan.reached(plan.now + wait)
            elif write_id(write) not in self.failed:
                sendable.append(write)
        return sendable

    async def _update_refusals(self) -> bool:
        """Returns whether any has begun or ended, which the next plan has to report."""
        refusals = self._writer.refusals
        standing = {failed[:2] for failed in self.failed} | {w.target for w in self._undone}
        ended = [target for target in refusals if target not in standing]
        for target in ended:
            del refusals[target]
        unexplained = [write for write in self._undone if write.target not in refusals]
        return any(await self._each(unexplained, self._writer.report_undone)) or bool(ended)

    def _remember_trouble(self, plan: Plan) -> None:
        patches = (
            w for w in plan.writes if w.verb == "patch" and w.target in self._writer.refusals
        )
        hidden = [write.place for write in patches if self._reader.is_hidden(write.place)]
        self._history.trouble[self._key] = Trouble(self._writer.refusals, hidden)
        if hidden:
            plan.reached(plan.now + _HIDDEN_POLL_SECONDS)

    def _awaits_scheduler(self, plan: Plan, written: Sequence[Write]) -> bool:
        """Whether another plan could only change status: new pods enable nothing until bound."""
        if plan.cut_short or plan.reads or plan.reserved or self.failed or self._writer.refusals:
            return False
        return all(
            w.kind is kinds.POD and w.verb == "create" and not self._reader.is_hidden(w.place)
            for w in written
        )

    async def _confirm(self, writes: Sequence[Write]) -> bool:
        """Whether the writes' witnesses are unchanged in the API server. The cache may be stale."""
        # Many writes share one tuple, which can be long.
        shared = {(id(w.witnesses), w.verb == "create"): w.witnesses for w in writes}
        unconfirmed = {
            witness
            for (_, creates), witnesses in shared.items()
            for witness in witnesses
            if not creates or witness[:2] not in self._reader.confirmed
        }
        for_creates = all(creates or not witnesses for (_, creates), witnesses in shared.items())
        holds = partial(self._reader.still_holds, for_creates=for_creates)
        return all(await self._each(unconfirmed, holds))

    async def _send_all(self, writes: Sequence[Write]) -> bool:
        """Returns whether none of them found the cache stale."""
        writer = self._writer
        refused_owners: set[tuple[Witness, ...]] = set()

        async def send(write: Write) -> bool:
            new_pod = write.kind is kinds.POD and write.verb == "create"
            if new_pod and write.witnesses in refused_owners:
                writer.failed.add(write_id(write))  # its siblings would be refused as well
                return True
            current = await writer.send(write)
            refusal = (
                new_pod and write_id(write) in self.failed and writer.refusals.get(write.target)
            )
            if refusal and refusal.reason == "PodRefused":
                refused_owners.add(write.witnesses)
            return current

        # Creates go last, so that a delete follows the read of its witnesses closely.
        return all(await self._each(sorted(writes, key=lambda w: w.verb == "create"), send))

    async def _each(self, items: Collection[T], job: Callable[[T], Awaitable[bool]]) -> list[bool]:
        return await self._traffic.each(items, job, one_of_many=self._one_of_many)
