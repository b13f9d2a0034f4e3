"""A first-come, first-served bound on requests in flight that gives way to a busy server."""

import asyncio
import time
from collections import deque


class Limiter:
    """Halves its limit when the server sheds load, and wins back one slot a round of successes."""

    def __init__(self, ceiling: int) -> None:
        if ceiling < 1:
            raise ValueError(f"at least one request must be allowed in flight, not {ceiling}")
        self.limit = float(ceiling)
        self._ceiling = ceiling
        self._in_flight = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._halved_at = float("-inf")

    async def acquire(self) -> None:
        if not self._waiting and self._in_flight < int(self.limit):
            self._in_flight += 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        self._in_flight -= 1
        while self._waiting and self._in_flight < int(self.limit):
            turn = self._waiting.popleft()
            if not turn.cancelled():
                self._in_flight += 1
                turn.set_result(None)

    def succeeded(self) -> None:
        if self.limit < self._ceiling:
            self.limit = min(self._ceiling, self.limit + 1 / self.limit)

    def throttled(self, sent_at: float) -> None:
        # Requests that were already under way tell of the same overload, and count once.
        if sent_at >= self._halved_at:
            self.limit = max(1.0, self.limit / 2)
            self._halved_at = time.monotonic()
