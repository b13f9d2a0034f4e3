"""When the operator acts, and how fast: every tuning value, and the rules that use them.

None of it decides what is written, only when. Times are in seconds. The back-off of a failed
request, watch or key belongs to `kube/`, and the delays that a user sets belong to `plan/`.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple, TypeVar

from grove_backends.kube.limiter import Limiter

T = TypeVar("T")
R = TypeVar("R")

# A pass costs in proportion to what it covers, so a larger key collects events for longer.
REPLICA_DELAY = 0.02
PODS_PER_SECOND_OF_DELAY = 500
SET_DELAY = 0.05
REPLICAS_PER_SECOND_OF_DELAY = 500
MAX_DELAY = 10.0
# The key is queued sooner if its events pause for this long, plus that part of its delay.
MIN_QUIET_PERIOD = 0.02
QUIET_PERIODS_PER_SET_DELAY = 5
QUIET_PERIODS_PER_REPLICA_DELAY = 20

# Status that records no decision waits while pods start, and longer if many start at once.
STATUS_DELAY = 1.0
STARTS_PER_SECOND_OF_STATUS_DELAY = 40
MAX_STATUS_DELAY = 120.0

# For this long, one read of a set from the API server serves all of its new replicas.
SHARED_READ_LIFETIME = 1.0
# A PodGang of 10,000 pods takes 45 ms to read from etcd. For one of more pods than this, the API
# server's watch cache will do before a mere create: the set and the PodClique still come from etcd.
LARGE_GANG = 1000

# Large jobs never have all of `maxInFlight`: their requests may hang, in a webhook for example.
LARGE_JOB_SHARE = 7 / 8
LARGE_JOB_SHARE_BESIDE_SMALL = 1 / 4
# Bridges the gap between one request of a small job and its next.
SMALL_JOB_LINGER = 0.1
# A request that takes longer waits for something else than the large jobs.
SMALL_REQUEST_PATIENCE = 1.0
# The server is busy if a request takes this long, and that many times its job's fastest. A slow
# webhook or a distant server makes them all slow.
BUSY_SERVER_LATENCY = 0.1
BUSY_SERVER_SLOWDOWN = 3
# Large jobs then keep to this share for this long, or the server's watches would lag.
LARGE_JOB_SHARE_WHILE_BUSY = 1 / 2
BUSY_SERVER_LINGER = 5.0

# Replies to a large job that take this long are taken in batches: the process sleeps for that
# share of their time, up to the longest nap. Each waking costs more CPU than what it wakes for.
NAP_LATENCY = 0.04
NAP_SHARE = 1 / 4
LONGEST_NAP = 0.04
# So is the progress of a replica's pods, while more than this many have yet to settle.
NAP_PODS = 1000
# Time for the tasks that a batch has woken to send their next requests.
NAP_AFTER = 0.002

# A plan's cost is counted in pods. Above this, about 20 ms, it is made in a thread.
LARGE_PLAN = 1000
PLAN_COST_OF_OBJECT = 10
BYTES_PER_PLAN_COST = 200
# Checking a spec costs more for each byte than planning from it.
BYTES_PER_SET_PLAN_COST = 30
# How long the event loop waits for the interpreter while a thread plans.
THREAD_SWITCH_INTERVAL = 0.001
# How long a plan may keep the other sets of its namespace from their ResourceQuotas.
QUOTA_LOCK_PATIENCE = 1.0
# Less than the 10 s for which the chart has the API server wait.
REVIEW_TIMEOUT = 8.0

# A pass that has planned this many times gives up its worker, and is queued again.
MAX_ROUNDS = 32
UNFINISHED_PASS_DELAY = 0.05
# For a plan whose timer ran out during the pass.
MIN_REQUEUE_DELAY = 0.01
# ResourceClaimTemplates are not watched, so they are polled.
CLAIM_TEMPLATE_INTERVAL = 3.0

DISCOVERY_INTERVAL = 30.0
# The API server's discovery follows a change of a CRD about this much later.
DISCOVERY_LAG = 1.0
# Changes of CRDs, queues and topologies come in bursts.
FACTS_DELAY = 0.1
# A kind that cannot be listed, for want of a permission for example, then counts as not served.
CACHE_SYNC_TIMEOUT = 10.0
# At start-up, CRDs that were applied a moment ago may not be served yet.
CRD_TIMEOUT = 3.0
CRD_INTERVAL = 0.25

# A backend's hook that has failed is called again after this, and then twice as long each time.
HOOK_RETRY_DELAY = 0.5
MAX_HOOK_RETRY_DELAY = 30.0
HOOK_CALLS_PER_BACKEND = 64

CERTIFICATE_INTERVAL = 5.0
HEAP_TRIM_INTERVAL = 30.0


class Debounce(NamedTuple):
    """A key is queued once its events pause for `quiet`, or `at_most` after the first."""

    quiet: float
    at_most: float


def replica_debounce(pods: int) -> Debounce:
    delay = min(REPLICA_DELAY + pods / PODS_PER_SECOND_OF_DELAY, MAX_DELAY)
    return Debounce(MIN_QUIET_PERIOD + delay / QUIET_PERIODS_PER_REPLICA_DELAY, delay)


def set_debounce(replicas: int) -> Debounce:
    delay = min(SET_DELAY + replicas / REPLICAS_PER_SECOND_OF_DELAY, MAX_DELAY)
    return Debounce(MIN_QUIET_PERIOD + delay / QUIET_PERIODS_PER_SET_DELAY, delay)


def status_delay(starting: int) -> float:
    """How long status may wait while this many sets and replicas are starting."""
    return min(STATUS_DELAY + starting / STARTS_PER_SECOND_OF_STATUS_DELAY, MAX_STATUS_DELAY)


class SharedRead:
    """When the API server last confirmed the cached copy of an object that many passes need."""

    def __init__(self) -> None:
        self._sent_at = -math.inf

    def record(self, sent_at: float) -> None:
        self._sent_at = max(self._sent_at, sent_at)

    @property
    def is_recent(self) -> bool:
        return time.monotonic() < self._sent_at + SHARED_READ_LIFETIME


class SmallJobs:
    """Their requests never wait for those of large jobs."""

    def __init__(self) -> None:
        # When each request in flight was sent, the oldest first.
        self._sent_at: dict[object, float] = {}
        self._answered_at = -math.inf

    @property
    def are_sending(self) -> bool:
        now, newest = time.monotonic(), next(reversed(self._sent_at.values()), -math.inf)
        return now < max(newest + SMALL_REQUEST_PATIENCE, self._answered_at + SMALL_JOB_LINGER)

    async def send(self, request: Callable[[T], Awaitable[R]], item: T) -> R:
        self._sent_at[token := object()] = time.monotonic()
        try:
            return await request(item)
        finally:
            del self._sent_at[token]
            self._answered_at = time.monotonic()


class Naps:
    """Blocks the event loop for a moment, as a selector would wake for every single packet."""

    def __init__(self, small: SmallJobs) -> None:
        self._small, self._due = small, False

    def after_reply(self, latency: float) -> None:
        if latency > NAP_LATENCY:
            self._ask(min(latency * NAP_SHARE, LONGEST_NAP))

    def after_progress(self, unsettled_pods: int) -> None:
        if unsettled_pods > NAP_PODS:
            self._ask(LONGEST_NAP)

    def _ask(self, seconds: float) -> None:
        if not self._due:
            self._due = True
            asyncio.get_running_loop().call_later(NAP_AFTER, self._nap, seconds)

    def _nap(self, seconds: float) -> None:
        self._due = False
        if not self._small.are_sending:
            time.sleep(seconds)


class Traffic:
    """Lets small jobs overtake large ones, by keeping fewer requests of the large ones in flight.

    Sending first would not be enough: a busy server serves all that is in flight at one pace.
    Each namespace has its own, and all have the same `small` jobs and `naps`.
    """

    def __init__(
        self, max_in_flight: int, small: SmallJobs | None = None, naps: Naps | None = None
    ) -> None:
        self._small = small or SmallJobs()
        self._naps = naps or Naps(self._small)
        self._limiter = _LargeJobLimiter(max_in_flight, self._small)

    async def each(
        self, items: Collection[T], request: Callable[[T], Awaitable[R]], *, one_of_many: bool
    ) -> list[R]:
        """Runs one job. Results come in any order, and an error once no request is in flight.

        A job is large if it cannot be sent all at once, or is `one_of_many` for the same set.
        """
        width = self._limiter.widest
        large = one_of_many or len(items) > width
        send = self._limiter.send_large if large else self._small.send
        waiting, results, fastest = iter(items), [], math.inf

        async def timed(item: T) -> R:
            nonlocal fastest
            began = time.monotonic()
            result = await request(item)
            fastest = min(fastest, took := time.monotonic() - began)
            self._naps.after_reply(took)
            if took > max(BUSY_SERVER_LATENCY, BUSY_SERVER_SLOWDOWN * fastest):
                self._limiter.busy_until = time.monotonic() + BUSY_SERVER_LINGER
            return result

        async def work() -> None:
            for item in waiting:
                results.append(await send(timed if large else request, item))

        if len(items) <= 1:
            await work()
            return results
        workers = (work() for _ in range(min(width, len(items))))
        for outcome in await asyncio.gather(*workers, return_exceptions=True):
            if outcome is not None:
                raise outcome
        return results


class _LargeJobLimiter(Limiter):
    """Narrows while a small job is sending, or the server is busy."""

    def __init__(self, max_in_flight: int, small: SmallJobs) -> None:
        self.widest = max(1, int(max_in_flight * LARGE_JOB_SHARE))
        super().__init__(self.widest)
        self._narrowest = max(1, int(max_in_flight * LARGE_JOB_SHARE_BESIDE_SMALL))
        self._while_busy = max(1, int(max_in_flight * LARGE_JOB_SHARE_WHILE_BUSY))
        self._small = small
        self.busy_until = -math.inf

    async def send_large(self, request: Callable[[T], Awaitable[R]], item: T) -> R:
        await self.acquire()
        try:
            return await request(item)
        finally:
            alone = self._while_busy if time.monotonic() < self.busy_until else self.widest
            self._limit = self._narrowest if self._small.are_sending else alone
            self.release()
