"""Keeps operators whose namespaces overlap from working in the same one.

An operator writes in a namespace only while it holds a Lease there. The first to take it keeps it,
and any other says so and waits.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

from grove_backends.kube.client import ApiError, Client
from grove_backends.kube.delegated_lease import DelegatedLease, Holder
from grove_backends.kube.lease import Lease
from grove_backends.kube.namespaces import explain
from grove_backends.operator import logs
from grove_backends.operator.lease_name import NAMESPACE_LEASE, OPERATOR_ANNOTATION
from grove_backends.operator.overlap import report_overlap

log = logging.getLogger(__name__)

# Renewed after a third of this, so it outlasts the 15 s in which a standby replaces a dead leader.
_DURATION = 30
_CONCURRENT_REQUESTS = 16
_LONGEST_PAUSE_AFTER_REFUSAL = 300.0
_HAND_OVER_TIMEOUT = 3.0


class Failure(Enum):
    # The namespace is missing or terminating, so there is nothing to do in it.
    NO_NAMESPACE = auto()
    # Roles or policies allow no such Lease. The operator works without one.
    REFUSED = auto()
    # Nothing is known, so the operator works only for what is left of its term.
    UNKNOWN = auto()


def classify(error: ApiError, rival: Holder | None) -> Failure:
    if error.status == 404 or (error.status == 403 and "being terminated" in error.message):
        return Failure.NO_NAMESPACE
    # Admission refuses with any of these. Losing a permission does not make a rival go away.
    if error.status in (400, 403, 422) and rival is None:
        return Failure.REFUSED
    return Failure.UNKNOWN


@dataclass
class _Namespace:
    lease: DelegatedLease
    tried: asyncio.Event = field(default_factory=asyncio.Event)
    failure: Failure | None = None
    # Whether the operator works here without the Lease.
    exempt: bool = False
    # Whether work was turned away, and has to be queued again.
    skipped: bool = False
    reported: Holder | None = None
    wanted: bool = True

    def writable(self) -> bool:
        return self.exempt or self.lease.held()


class NamespaceLeases:
    """`needed()` gives the namespaces to hold.

    `resume(namespace)` is called when one in which `admit` has said no may be worked in again.
    """

    def __init__(
        self,
        client: Client,
        leader: Lease,
        needed: Callable[[], Collection[str]],
        resume: Callable[[str], None],
        *,
        duration: int = _DURATION,
    ) -> None:
        self._client, self._leader, self._needed, self._resume = client, leader, needed, resume
        self._duration = duration
        self._renew_seconds, self._poll_seconds = duration / 3, duration / 15
        self._namespaces: dict[str, _Namespace] = {}
        self._requests = asyncio.Semaphore(_CONCURRENT_REQUESTS)
        self._warned_of_refusal = False

    def start(self, tasks: asyncio.TaskGroup, urgent: Iterable[str] = ()) -> None:
        self._tasks = tasks
        for name in urgent:
            self._want(name)
        tasks.create_task(self._sweep())

    async def admit(self, namespace: str) -> bool:
        """Whether to work there now. Only the first attempt at its Lease is waited for."""
        state = self._want(namespace)
        await state.tried.wait()
        state.skipped |= not (writable := state.writable())
        return writable

    def may_write(self, namespace: str) -> bool:
        state = self._namespaces.get(namespace)
        return state is not None and state.writable()

    def contested(self) -> set[str]:
        """The namespaces that are left to another operator. Any thread may ask."""
        return {
            name
            for name, state in list(self._namespaces.items())
            if state.lease.rival and state.failure is not Failure.NO_NAMESPACE
        }

    async def hand_over(self) -> None:
        """Call it once the tasks have ended. A Lease that this misses simply expires."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HAND_OVER_TIMEOUT):
                await self._hand_over(self._namespaces.values())

    def _want(self, name: str) -> _Namespace:
        if (state := self._namespaces.get(name)) is None:
            lease = DelegatedLease(
                self._leader,
                name,
                NAMESPACE_LEASE,
                OPERATOR_ANNOTATION,
                duration=self._duration,
                margin=max(1, self._duration // 6),
            )
            state = self._namespaces[name] = _Namespace(lease)
            self._tasks.create_task(self._keep(name, state))
        state.wanted = True
        return state

    async def _sweep(self) -> None:
        """An operator for all namespaces holds only those that have workloads."""
        while True:
            for state in self._namespaces.values():
                state.wanted = False
            for name in self._needed():
                self._want(name)
            await asyncio.sleep(self._renew_seconds)

    async def _keep(self, name: str, state: _Namespace) -> None:
        pause = self._poll_seconds
        while True:
            async with self._requests:
                await self._attempt(name, state)
            state.tried.set()
            if state.skipped and state.writable():
                state.skipped = False
                self._resume(name)
            await self._report(name, state)
            if state.failure is Failure.REFUSED:
                # One that it can read may be taken by another at any time.
                most = self._renew_seconds if state.lease.stored else _LONGEST_PAUSE_AFTER_REFUSAL
                pause = min(2 * pause, most)
            elif state.failure is None and state.lease.held():
                pause = self._renew_seconds
            else:
                pause = self._poll_seconds
            await asyncio.sleep(pause)
            if not state.wanted:
                await self._hand_over([state])
            if not state.wanted:  # Work may have come meanwhile.
                del self._namespaces[name]
                return

    async def _attempt(self, name: str, state: _Namespace) -> None:
        try:
            await state.lease.take_or_renew()
        except ApiError as error:
            failure = classify(await explain(self._client, name, error), state.lease.rival)
            if failure is not state.failure:
                self._warn(name, failure, error)
            state.failure = failure
            if failure is not Failure.UNKNOWN or state.lease.rival:
                state.exempt = failure is Failure.REFUSED
        else:
            state.failure, state.exempt = None, False

    def _warn(self, name: str, failure: Failure, error: ApiError) -> None:
        lease, cause = f"{name}/{NAMESPACE_LEASE}", logs.describe(error)
        if failure is Failure.NO_NAMESPACE:
            log.info("namespace %s is missing or terminating", name)
        elif failure is Failure.UNKNOWN:
            log.warning("cannot take or renew the Lease %s, and will try again: %s", lease, cause)
        elif not self._warned_of_refusal:
            self._warned_of_refusal = True
            log.warning(
                "may not hold the Lease %s (%s). Wherever that is so, this operator works without "
                "it and will not notice a second operator. Upgrade the chart, or apply what "
                "`grove-backends rbac` prints, and let quotas and admission policies allow it",
                lease,
                cause,
            )

    async def _report(self, name: str, state: _Namespace) -> None:
        if not self._leader.held():
            return  # The Event is not fenced, and a deposed leader must write nothing.
        before, rival = state.reported, state.lease.rival
        state.reported = rival
        if rival and (before is None or before.group != rival.group):
            async with self._requests:
                await report_overlap(self._client, name, state.lease)
        elif before and state.lease.held():
            log.info("took over namespace %s", name, extra={"namespace": name})

    async def _hand_over(self, states: Iterable[_Namespace]) -> None:
        async def one(lease: DelegatedLease) -> None:
            async with self._requests:
                with contextlib.suppress(ApiError):
                    await lease.hand_over()

        await asyncio.gather(*(one(state.lease) for state in states))
