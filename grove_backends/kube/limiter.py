"""Bounds on the number of requests in flight."""

import asyncio
import time
from collections import deque
from collections.abc import Hashable

from grove_backends.kube.shares import Shares

# A holder that is alone leaves one slot in this many to the next that comes.
_KEPT_FREE_OF = 8
# The server's work grows with an object's size, so a holder has about this many bytes in flight.
_BYTES_IN_FLIGHT = 512 << 10
_LIGHT_BYTES = 8 << 10


class Limiter:
    """Holders take turns and none gets every slot. Each is served in the order that it came.

    The holder None may take any free slot. Unlike a semaphore's, the limit can be changed by a
    subclass.
    """

    def __init__(self, limit: int) -> None:
        if limit < 1:
            raise ValueError(f"at least one request must be allowed in flight, not {limit}")
        self._limit = float(limit)
        self._shares = Shares()
        self._waiting: dict[Hashable, deque[asyncio.Future[None]]] = {}
        # The recent size of each holder's objects, if that is large.
        self._bytes: dict[Hashable, float] = {}

    def weigh(self, holder: Hashable, size: int) -> None:
        """Takes note of a reply's size."""
        mean = self._bytes.pop(holder, 0) * 0.75 + size * 0.25
        if holder is not None and mean > _LIGHT_BYTES:
            self._bytes[holder] = mean

    async def acquire(self, holder: Hashable = None, size: int = 0) -> None:
        """`size` is that of the request's body."""
        if holder is not None and size > self._bytes.get(holder, _LIGHT_BYTES):
            self._bytes[holder] = size
        if holder not in self._waiting and self._has_room(holder):
            self._shares.take(holder)
            return
        waiter = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(holder, deque()).append(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():
                self.release(holder)
            raise

    def release(self, holder: Hashable = None) -> None:
        self._shares.give_back(holder)
        while self._waiting and self._admit_one():
            pass

    def _has_room(self, holder: Hashable) -> bool:
        limit = int(self._limit)
        if holder is None:
            return self._shares.taken < limit
        if self._shares.held(holder) * self._bytes.get(holder, 0) >= _BYTES_IN_FLIGHT:
            return False
        return self._shares.allows(holder, limit, alone=limit - max(1, limit // _KEPT_FREE_OF))

    def _admit_one(self) -> bool:
        for holder in filter(self._has_room, self._waiting):
            waiters = self._waiting.pop(holder)
            if not (waiter := waiters.popleft()).cancelled():
                self._shares.take(holder)
                waiter.set_result(None)
            if waiters:
                self._waiting[holder] = waiters
            return True
        return False


class AdaptiveLimiter(Limiter):
    """Halves its limit when the server answers 429, and adds one for each round of successes."""

    def __init__(self, ceiling: int) -> None:
        super().__init__(ceiling)
        self._ceiling = ceiling
        self._halved_at = float("-inf")

    def succeeded(self) -> None:
        if self._limit < self._ceiling:
            self._limit = min(self._ceiling, self._limit + 1 / self._limit)

    def throttled(self, sent_at: float) -> None:
        # Requests that were already in flight report the same overload, and count once.
        if sent_at >= self._halved_at:
            self._limit = max(1.0, self._limit / 2)
            self._halved_at = time.monotonic()
