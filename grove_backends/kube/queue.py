"""Keys waiting to be reconciled: merged, delayed, backed off and shared fairly."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from grove_backends.kube.lanes import Lanes

K = TypeVar("K", bound=Hashable)

_FIRST_RETRY = 0.1
_LAST_RETRY = 30.0
_LOW_EVERY = 8
_TIMER_RESOLUTION = 0.002


class WorkQueue(Generic[K]):
    """A key is never with two workers. One big lane does not delay a small one."""

    def __init__(self, lane: Callable[[K], tuple[Hashable, Hashable]] = lambda _: (0, 0)) -> None:
        self._normal = Lanes(lane)
        self._low = Lanes(lane)
        self._ready = asyncio.Semaphore(0)
        self._wanted: dict[K, bool] = {}  # Queued, or to be queued once done; True if low.
        self._active: set[K] = set()
        self._delayed: dict[K, tuple[float, bool, asyncio.TimerHandle]] = {}
        # When a gathered key falls due if no more news comes, and when at the latest.
        self._gathering: dict[K, tuple[float, float, asyncio.TimerHandle]] = {}
        self._backoff: dict[K, float] = {}
        self._since_low = 0

    def __len__(self) -> int:
        """The keys that are due."""
        return len(self._wanted)

    @property
    def busy_lanes(self) -> int:
        return len(self._normal)

    def backlog(self, key: K) -> int:
        """How many keys of its lane wait for a worker."""
        return self._normal.beside(key) + self._low.beside(key)

    def add(self, key: K, *, delay: float = 0.0, low: bool = False) -> None:
        if delay > 0:
            self._add_later(key, delay, low)
        elif key not in self._wanted:
            self._wanted[key] = low
            if key not in self._active:
                self._push(key)
        elif self._wanted[key] and not low:
            self._wanted[key] = False
            if key not in self._active:
                self._low.remove(key)
                self._normal.push(key)

    def advance(self, key: K) -> None:
        """Make it the next, if it waits at normal priority."""
        self._normal.advance(key)

    def gather(self, key: K, *, lull: float, at_most: float) -> None:
        """Add the key once these calls pause for `lull` seconds, or `at_most` after the first."""
        loop = asyncio.get_running_loop()
        now = loop.time()
        if key in self._gathering:
            _, latest, timer = self._gathering[key]
        else:
            latest, timer = now + at_most, loop.call_later(min(lull, at_most), self._gathered, key)
        self._gathering[key] = min(now + lull, latest), latest, timer

    def caught_up(self, key: K) -> None:
        """Its worker is looking at the present state, so the news so far needs no other pass."""
        self._wanted.pop(key, None)
        if key in self._gathering:
            self._gathering.pop(key)[2].cancel()

    def retry(self, key: K) -> None:
        """Add the key after a wait that doubles until it has `succeeded`."""
        delay = self._backoff.get(key, _FIRST_RETRY)
        self._backoff[key] = min(delay * 2, _LAST_RETRY)
        self.add(key, delay=delay)

    def succeeded(self, key: K) -> None:
        self._backoff.pop(key, None)

    async def get(self) -> K:
        """The next key. Hand it back with `done`."""
        await self._ready.acquire()
        self._since_low = self._since_low + 1 if self._low else 0
        if self._normal and self._since_low < _LOW_EVERY:
            key = self._normal.pop()
        else:
            key, self._since_low = self._low.pop(), 0
        del self._wanted[key]
        self._active.add(key)
        return key

    def done(self, key: K) -> None:
        self._active.remove(key)
        if key in self._wanted:
            self._push(key)

    def _push(self, key: K) -> None:
        (self._low if self._wanted[key] else self._normal).push(key)
        self._ready.release()

    def _gathered(self, key: K) -> None:
        loop = asyncio.get_running_loop()
        due, latest, _ = self._gathering.pop(key)
        if due > loop.time() + _TIMER_RESOLUTION:
            self._gathering[key] = due, latest, loop.call_at(due, self._gathered, key)
        else:
            self.add(key)

    def _add_later(self, key: K, delay: float, low: bool) -> None:
        loop = asyncio.get_running_loop()
        due = loop.time() + delay
        if key in self._delayed:
            earlier, was_low, timer = self._delayed[key]
            low = low and was_low
            if earlier <= due:
                self._delayed[key] = earlier, low, timer
                return
            timer.cancel()
        self._delayed[key] = due, low, loop.call_at(due, self._fall_due, key)

    def _fall_due(self, key: K) -> None:
        _, low, _ = self._delayed.pop(key)
        self.add(key, low=low)
