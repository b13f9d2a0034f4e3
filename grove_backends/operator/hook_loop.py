"""Runs one backend's hooks on an event loop of their own, which they may even block."""

import asyncio
import re
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from grove_backends.backends.base import Backend, BackendError
from grove_backends.backends.core.translation import failure
from grove_backends.backends.hooks import GangState

T = TypeVar("T")

# They go into paths and selectors.
_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")
_LONGEST_MESSAGE = 1000


class HookFailed(Exception):
    """The message is for the user. `outcome` is for the metric."""

    def __init__(self, message: str, outcome: str) -> None:
        super().__init__(message)
        self.outcome = outcome


class HookLoop:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._loop = asyncio.new_event_loop()
        # As a daemon, a hook that hangs does not keep the process alive.
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    async def call(self, hook: str, check: Callable[[Any], T], *arguments: object) -> T:
        """`check` makes the result ours, or raises. It runs beside the hook, as it may iterate."""

        async def attempt() -> T:
            try:
                return check(await getattr(self.backend, hook)(*arguments))
            except (Exception, SystemExit) as error:
                message = failure(self.backend.name, error)
            raise HookFailed(message.replace(" failed: ", f" failed in {hook}: ", 1), "error")

        return await self._within_limit(hook, attempt())

    async def _within_limit(self, hook: str, attempt: Coroutine[Any, Any, T]) -> T:
        limit, name = self.backend.hook_seconds, self.backend.name
        outcome = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(attempt, self._loop))
        try:
            # Unlike an await, this does not take a hook that cancels itself for our own end.
            await asyncio.wait([outcome], timeout=limit)
            if outcome.done() and not outcome.cancelled():
                return outcome.result()
        finally:
            outcome.cancel()
        raise HookFailed(f"backend {name} failed in {hook}: no answer in {limit:g} s", "timeout")


def has_gang_names(state: GangState) -> bool:
    names = state.namespace, state.podgang, state.name
    return all(isinstance(name, str) and _NAME.fullmatch(name) for name in names)


def checked_state(found: object) -> GangState:
    if not isinstance(found, GangState):
        raise BackendError(f"it returned {type(found).__name__}, not a GangState")
    names = found.namespace, found.podgang, found.name
    if not has_gang_names(found):
        raise BackendError(f"it returned a GangState of {names!r}, which are not a gang's names")
    return GangState(*names, bool(found.ready), str(found.message)[:_LONGEST_MESSAGE])
