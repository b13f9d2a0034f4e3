"""Keys waiting to be reconciled: merged, delayed, backed off and shared fairly."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from grove_backends.kube.lanes import Lanes
from grove_backends.kube.shares import Shares

K = TypeVar("K", bound=Hashable)

_FIRST_RETRY = 0.1
_LAST_RETRY = 30.0
_LOW_EVERY = 8
_TIMER_RESOLUTION = 0.002


# A key can have one timer of each.
_Purpose = Literal["delay", "debounce", "put off"]
# A pool, and a group in it.
_Group = tuple[Hashable, Hashable]


@dataclass(slots=True)
class _Timer:
    # May move later while `handle` is pending, up to `deadline`.
    due: float
    deadline: float
    low: bool
    handle: asyncio.TimerHandle


class WorkQueue(Generic[K]):
    """No key is given to two workers at once, and a long lane does not delay a short one.

    With `workers`, a group is given that many keys at once at most, and fewer beside others.
    As many again are kept for other groups, so one whose work hangs stops none of them.
    Each `pool` of keys has workers of its own.
    """

    def __init__(
        self,
        lane: Callable[[K], tuple[Hashable, Hashable]] = lambda _: (0, 0),
        *,
        workers: int | None = None,
        pool: Callable[[K], Hashable] = lambda _: None,
    ) -> None:
        self._lane, self._workers, self._pool = lane, workers, pool
        self._normal: Lanes[K, _Group] = Lanes()
        self._low: Lanes[K, _Group] = Lanes()
        self._shares: defaultdict[Hashable, Shares] = defaultdict(Shares)
        self._getting = asyncio.Lock()
        self._changed = asyncio.Event()
        self._wanted: dict[K, bool] = {}  # Queued, or to be queued once done; True if low.
        self._active: dict[K, _Group] = {}
        self._timers: dict[tuple[K, _Purpose], _Timer] = {}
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
        place = self._place(key)
        return self._normal.waiting(*place) + self._low.waiting(*place)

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
                self._push(key)

    def advance(self, key: K) -> None:
        """Make it the next of its group, if it waits at normal priority."""
        self._normal.advance(key)

    def debounce(self, key: K, *, quiet: float, at_most: float) -> None:
        """Add the key once these calls pause for `quiet` seconds, or `at_most` after the first."""
        now = asyncio.get_running_loop().time()
        if timer := self._timers.get((key, "debounce")):
            timer.due = min(now + quiet, timer.deadline)
        else:
            self._start_timer(key, "debounce", now + min(quiet, at_most), now + at_most)

    def put_off(self, key: K, delay: float) -> None:
        """Add the key at low priority after the delay, unless it has `caught_up` by then."""
        if (key, "put off") not in self._timers:
            due = asyncio.get_running_loop().time() + delay
            self._start_timer(key, "put off", due, due, low=True)

    def caught_up(self, key: K) -> None:
        """Drop the adds so far, as the key's worker sees the present state. Delayed adds stay."""
        self._wanted.pop(key, None)
        for purpose in ("debounce", "put off"):
            if timer := self._timers.pop((key, purpose), None):
                timer.handle.cancel()

    def retry(self, key: K) -> None:
        """Add the key after a wait that doubles until it has `succeeded`."""
        delay = self._backoff.get(key, _FIRST_RETRY)
        self._backoff[key] = min(delay * 2, _LAST_RETRY)
        self.add(key, delay=delay)

    def succeeded(self, key: K) -> None:
        self._backoff.pop(key, None)

    async def get(self) -> K:
        """The next key. Hand it back with `done`."""
        async with self._getting:
            while (found := self._pop()) is None:
                self._changed.clear()
                await self._changed.wait()
        key, (pool, group) = found
        del self._wanted[key]
        self._active[key] = pool, group
        self._shares[pool].take(group)
        return key

    def done(self, key: K) -> None:
        pool, group = self._active.pop(key)
        self._shares[pool].give_back(group)
        self._changed.set()
        if key in self._wanted:
            self._push(key)

    def _pop(self) -> tuple[K, _Group] | None:
        if self._since_low + 1 < _LOW_EVERY and (found := self._normal.pop(self._has_worker)):
            self._since_low = self._since_low + 1 if self._low else 0
            return found
        if found := self._low.pop(self._has_worker):
            self._since_low = 0
        return found or self._normal.pop(self._has_worker)

    def _has_worker(self, place: _Group) -> bool:
        pool, group = place
        return self._workers is None or self._shares[pool].allows(group, 2 * self._workers)

    def _place(self, key: K) -> tuple[_Group, Hashable]:
        group, lane = self._lane(key)
        return (self._pool(key), group), lane

    def _push(self, key: K) -> None:
        (self._low if self._wanted[key] else self._normal).push(key, self._place(key))
        self._changed.set()

    def _add_later(self, key: K, delay: float, low: bool) -> None:
        """The earliest time and the highest priority win."""
        due = asyncio.get_running_loop().time() + delay
        if timer := self._timers.get((key, "delay")):
            low = timer.low = low and timer.low
            if timer.due <= due:
                return
            timer.handle.cancel()
        self._start_timer(key, "delay", due, due, low)

    def _start_timer(
        self, key: K, purpose: _Purpose, due: float, deadline: float, low: bool = False
    ) -> None:
        handle = asyncio.get_running_loop().call_at(due, self._fire, key, purpose)
        self._timers[key, purpose] = _Timer(due, deadline, low, handle)

    def _fire(self, key: K, purpose: _Purpose) -> None:
        timer = self._timers.pop((key, purpose))
        if timer.due > asyncio.get_running_loop().time() + _TIMER_RESOLUTION:
            self._start_timer(key, purpose, timer.due, timer.deadline, timer.low)
        else:
            self.add(key, low=timer.low)
