import asyncio

import pytest

from grove_backends.operator.traffic import Traffic
from tests.support.asynchronous import asynchronous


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
    monkeypatch.setattr("grove_backends.operator.traffic._LINGER_SECONDS", 0)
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
