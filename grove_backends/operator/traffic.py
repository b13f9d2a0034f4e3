"""Lets small jobs overtake large ones on their way through the API server."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from grove_backends.kube.limiter import Limiter

T = TypeVar("T")
R = TypeVar("R")

# Bridges the gap between one request of a small job and its next.
_LINGER_SECONDS = 0.1
# Large jobs never have every slot: their requests may hang, in a webhook say.
_SHARE_ALONE = 7 / 8
_SHARE_BESIDE_SMALL_JOBS = 1 / 4


class Traffic:
    """Going first would not be enough: a busy server serves all that is in flight at one pace."""

    def __init__(self, max_in_flight: int) -> None:
        self._width = max(1, int(max_in_flight * _SHARE_ALONE))
        self._narrow = max(1, int(max_in_flight * _SHARE_BESIDE_SMALL_JOBS))
        self._large = Limiter(self._width)
        self._small = 0
        self._narrow_until = -math.inf

    async def each(
        self, items: Collection[T], request: Callable[[T], Awaitable[R]], *, one_of_many: bool
    ) -> list[R]:
        """One job, its results in any order. A fault is raised once no request is under way."""
        large = one_of_many or len(items) > self._width
        send = self._send_large if large else self._send_small
        waiting, results = iter(items), []

        async def work() -> None:
            for item in waiting:
                results.append(await send(request, item))

        if len(items) <= 1:
            await work()
            return results
        workers = (work() for _ in range(min(self._width, len(items))))
        for outcome in await asyncio.gather(*workers, return_exceptions=True):
            if outcome is not None:
                raise outcome
        return results

    async def _send_small(self, request: Callable[[T], Awaitable[R]], item: T) -> R:
        self._small += 1
        try:
            return await request(item)
        finally:
            self._small -= 1
            self._narrow_until = time.monotonic() + _LINGER_SECONDS

    async def _send_large(self, request: Callable[[T], Awaitable[R]], item: T) -> R:
        await self._large.acquire()
        try:
            return await request(item)
        finally:
            narrow = self._small or time.monotonic() < self._narrow_until
            self._large.limit = self._narrow if narrow else self._width
            self._large.release()
