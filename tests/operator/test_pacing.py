import asyncio
from types import SimpleNamespace

import pytest

from grove_backends.operator import pacing
from grove_backends.operator.pacing import Traffic
from tests.support.asynchronous import asynchronous


@pytest.mark.parametrize(
    ("debounce", "quiet", "at_most"),
    [
        pytest.param(pacing.replica_debounce(0), 0.021, 0.02, id="empty-replica"),
        pytest.param(pacing.replica_debounce(2000), 0.221, 4.02, id="large-replica"),
        pytest.param(pacing.set_debounce(500), 0.23, 1.05, id="large-set"),
        pytest.param(pacing.set_debounce(100_000), 2.02, 10, id="capped"),
    ],
)
def test_a_larger_key_collects_events_for_longer(debounce, quiet, at_most):
    assert debounce == pytest.approx((quiet, at_most))


@pytest.mark.parametrize(("starting", "seconds"), [(0, 1), (400, 11), (100_000, 120)])
def test_status_waits_longer_while_more_starts(starting, seconds):
    assert pacing.status_delay(starting) == seconds


def test_a_read_is_shared_for_a_second_after_it_was_sent(monkeypatch):
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: 100))
    read = pacing.SharedRead()
    assert not read.is_recent
    read.record(99)
    assert not read.is_recent
    read.record(99.5)
    read.record(50)  # A slower request, answered later.
    assert read.is_recent


class Job:
    """Requests that end when the test says so."""

    def __init__(self, traffic, requests, *, one_of_many=False):
        self.in_flight = []
        each = traffic.each(range(requests), self._request, one_of_many=one_of_many)
        self.task = asyncio.create_task(each)

    async def _request(self, item):
        self.in_flight.append(reply := asyncio.get_running_loop().create_future())
        await reply
        return item

    async def answer_all(self):
        answered, self.in_flight = self.in_flight, []
        for reply in answered:
            reply.set_result(None)
        await run_what_is_ready()


async def run_what_is_ready():
    for _ in range(10):
        await asyncio.sleep(0)


@asynchronous
async def test_a_large_job_has_most_slots_until_a_small_one_comes(monkeypatch):
    monkeypatch.setattr("grove_backends.operator.pacing.SMALL_JOB_LINGER", 0)
    traffic = Traffic(8)
    large = Job(traffic, 100)
    await run_what_is_ready()
    assert len(large.in_flight) == 7

    small = Job(traffic, 3)
    await run_what_is_ready()
    await large.answer_all()
    assert (len(large.in_flight), len(small.in_flight)) == (2, 3)

    await small.answer_all()
    await large.answer_all()
    assert len(large.in_flight) == 7
    while large.in_flight:
        await large.answer_all()
    assert sorted(await large.task) == list(range(100))


@asynchronous
async def test_the_many_small_passes_of_a_large_set_are_one_large_job():
    traffic = Traffic(4)
    jobs = [Job(traffic, 3, one_of_many=True) for _ in range(3)]
    await run_what_is_ready()
    assert sum(len(job.in_flight) for job in jobs) == 3


@asynchronous
async def test_a_fault_is_raised_only_when_no_request_is_under_way():
    job = Job(Traffic(4), 2)
    await run_what_is_ready()
    job.in_flight.pop().set_exception(OSError())
    await run_what_is_ready()
    assert not job.task.done()
    await job.answer_all()
    with pytest.raises(OSError):
        await job.task


@asynchronous
async def test_another_namespace_narrows_a_large_job_but_not_while_its_requests_hang(monkeypatch):
    monkeypatch.setattr(pacing, "BUSY_SERVER_LINGER", 0)
    clock = SimpleNamespace(monotonic=lambda: 100, sleep=id)
    monkeypatch.setattr(pacing, "time", clock)
    small = pacing.SmallJobs()
    large, _other = Job(Traffic(8, small), 100), Job(Traffic(8, small), 1)
    await run_what_is_ready()
    await large.answer_all()
    assert len(large.in_flight) == 2

    clock.monotonic = lambda: 100 + pacing.SMALL_REQUEST_PATIENCE
    await large.answer_all()
    assert len(large.in_flight) == 7


@pytest.mark.parametrize(
    ("first", "second", "in_flight"),
    [
        pytest.param(0.01, 0.05, 7, id="quick"),
        pytest.param(0.01, 0.2, 4, id="busy-server"),
        pytest.param(0.5, 0.6, 7, id="slow-webhook"),
    ],
)
@asynchronous
async def test_a_large_job_gives_way_when_its_requests_slow_down(
    monkeypatch, first, second, in_flight
):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=id))
    large = Job(Traffic(8), 100)
    await run_what_is_ready()

    for seconds in (first, second):
        clock.now += seconds
        await large.answer_all()

    assert len(large.in_flight) == in_flight
    large.task.cancel()


@pytest.mark.parametrize(
    ("latencies", "small_job", "naps"),
    [
        pytest.param([0.01], False, [], id="quick-server"),
        pytest.param([0.08, 0.1, 0.1], False, [0.02], id="one-for-a-batch"),
        pytest.param([5], False, [0.04], id="capped"),
        pytest.param([0.08], True, [], id="beside-a-small-job"),
    ],
)
@asynchronous
async def test_slow_replies_to_a_large_job_are_taken_in_batches(
    monkeypatch, latencies, small_job, naps
):
    slept = []
    monkeypatch.setattr(pacing, "time", SimpleNamespace(sleep=slept.append))
    monkeypatch.setattr(pacing, "NAP_AFTER", 0)
    batches = pacing.Naps(SimpleNamespace(are_sending=small_job))
    for latency in latencies:
        batches.after_reply(latency)
    await run_what_is_ready()
    assert slept == naps


@pytest.mark.parametrize(("unsettled_pods", "naps"), [(1000, []), (1001, [0.04])])
@asynchronous
async def test_so_is_the_progress_of_a_large_gang_that_starts(monkeypatch, unsettled_pods, naps):
    slept = []
    monkeypatch.setattr(pacing, "time", SimpleNamespace(sleep=slept.append))
    monkeypatch.setattr(pacing, "NAP_AFTER", 0)
    pacing.Naps(SimpleNamespace(are_sending=False)).after_progress(unsettled_pods)
    await run_what_is_ready()
    assert slept == naps
