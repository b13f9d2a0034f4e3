import asyncio

import pytest

from grove_backends.kube.limiter import Limiter
from grove_backends.kube.queue import WorkQueue
from tests.support.asynchronous import asynchronous


def by_first_letter():
    return WorkQueue(lane=lambda key: (key.isupper(), key[0]))


async def drain(queue):
    keys = []
    while len(queue):
        keys.append(await queue.get())
        queue.done(keys[-1])
    return keys


@asynchronous
async def test_repeats_merge_and_lanes_take_turns():
    queue = by_first_letter()
    for key in ("a1", "a2", "a1", "a3", "b1", "c1", "b2"):
        queue.add(key)
    assert await drain(queue) == ["a1", "b1", "c1", "a2", "b2", "a3"]


@asynchronous
async def test_a_group_of_many_lanes_does_not_delay_another():
    queue = by_first_letter()
    for key in ("a1", "a2", "b1", "c1", "X1", "X2"):
        queue.add(key)
    assert queue.busy_lanes == 4
    assert await drain(queue) == ["a1", "X1", "b1", "X2", "c1", "a2"]
    assert queue.busy_lanes == 0


@asynchronous
async def test_an_advanced_key_is_next_and_its_lane_gains_one_turn():
    queue = by_first_letter()
    for key in ("a1", "b1", "c1", "c2"):
        queue.add(key)
    queue.advance("c2")
    queue.advance("b-absent")
    assert await drain(queue) == ["c2", "a1", "b1", "c1"]


@asynchronous
async def test_a_key_added_while_it_is_worked_on_comes_again_afterwards():
    queue = by_first_letter()
    queue.add("a")
    assert await queue.get() == "a"
    queue.add("a")
    queue.add("b")
    assert await queue.get() == "b"
    queue.done("a")
    assert await drain(queue) == ["a"]


@asynchronous
async def test_normal_beats_low_and_promotes_it():
    queue = by_first_letter()
    queue.add("low", low=True)
    queue.add("promoted", low=True)
    queue.add("normal")
    queue.add("promoted")
    queue.add("normal", low=True)
    assert await drain(queue) == ["normal", "promoted", "low"]


@asynchronous
async def test_low_is_not_starved():
    queue = by_first_letter()
    queue.add("low", low=True)
    for i in range(100):
        queue.add(f"normal-{i}")
    assert 0 < (await drain(queue)).index("low") < 10


@asynchronous
async def test_a_delayed_add_keeps_the_earliest_time_and_survives_an_immediate_one():
    queue = by_first_letter()
    for delay in (3600, 0.01, 7200, 0):
        queue.add("a", delay=delay)
    assert await drain(queue) == ["a"]
    assert await asyncio.wait_for(queue.get(), 30) == "a"


@asynchronous
async def test_gathered_news_is_due_after_a_lull_or_at_the_latest():
    queue = by_first_letter()
    queue.debounce("waits", quiet=3600, at_most=3600)
    queue.debounce("lull", quiet=0.01, at_most=3600)
    queue.debounce("put off", quiet=0.01, at_most=3600)
    queue.debounce("put off", quiet=3600, at_most=3600)
    for _ in range(2):
        queue.debounce("latest", quiet=3600, at_most=0.05)
    assert {await asyncio.wait_for(queue.get(), 30) for _ in range(2)} == {"lull", "latest"}
    assert len(queue) == 0


@asynchronous
async def test_news_that_a_worker_has_caught_up_with_needs_no_other_pass():
    queue = by_first_letter()
    queue.add("a")
    await queue.get()
    queue.add("a")
    queue.debounce("a", quiet=0.01, at_most=0.01)
    queue.caught_up("a")
    queue.done("a")
    queue.add("b", delay=0.05)
    assert await asyncio.wait_for(queue.get(), 30) == "b"
    assert len(queue) == 0


@asynchronous
async def test_a_key_that_was_put_off_comes_back_unless_it_has_caught_up():
    queue = by_first_letter()
    queue.put_off("a", 0.01)
    queue.put_off("b", 0.05)
    queue.caught_up("a")
    assert await asyncio.wait_for(queue.get(), 30) == "b"
    assert len(queue) == 0


@asynchronous
async def test_a_group_that_advances_each_of_its_keys_takes_no_turn_from_another():
    queue = by_first_letter()
    for key in ("X1", "X2", "a1", "b1"):
        queue.add(key)
    queue.advance("b1")
    assert await drain(queue) == ["X1", "b1", "X2", "a1"]


@asynchronous
async def test_a_failed_key_comes_back_with_no_new_event():
    queue = by_first_letter()
    queue.retry("a")
    assert len(queue) == 0
    assert await asyncio.wait_for(queue.get(), 30) == "a"


def test_retries_back_off_until_a_success(monkeypatch):
    queue, delays = by_first_letter(), []
    monkeypatch.setattr(queue, "add", lambda key, delay: delays.append(delay))
    for _ in range(11):
        queue.retry("a")
    queue.succeeded("a")
    queue.retry("a")
    assert delays == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30, 0.1]


@asynchronous
async def test_a_cancelled_worker_takes_no_key_with_it():
    queue = by_first_letter()
    cancelled, other = asyncio.create_task(queue.get()), asyncio.create_task(queue.get())
    await asyncio.sleep(0)
    queue.add("a")
    cancelled.cancel()
    assert await asyncio.wait_for(other, 30) == "a"


@asynchronous
async def test_a_cancelled_request_takes_no_slot_with_it():
    limiter = Limiter(1)
    await limiter.acquire()
    waiting, admitted, last = (asyncio.create_task(limiter.acquire()) for _ in range(3))
    await asyncio.sleep(0)
    waiting.cancel()
    limiter.release()
    admitted.cancel()
    await asyncio.wait_for(last, 30)
    extra = asyncio.create_task(limiter.acquire())
    await asyncio.sleep(0)
    assert not extra.done()


async def settled(*work):
    tasks = [asyncio.ensure_future(one) for one in work]
    for _ in range(len(tasks) + 5):
        await asyncio.sleep(0)
    return tasks


async def taken(queue, keys):
    """Those that are given out while none is handed back."""
    for key in keys:
        queue.add(key)
    getters = await settled(*(queue.get() for _ in keys))
    return [getter.result() for getter in getters if not getter.cancel()]


@asynchronous
async def test_a_group_has_every_worker_when_alone_and_stops_no_other():
    queue = WorkQueue(lambda key: (key[0], None), workers=4)
    shares = [await taken(queue, [f"{group}{i}" for i in range(9)]) for group in "abcde"]
    assert list(map(len, shares)) == [4, 2, 1, 1, 0]

    queue.done("a0")
    assert await queue.get() == "e0"


@asynchronous
async def test_a_full_pool_takes_no_worker_from_another():
    queue = WorkQueue(lambda key: (key[0].lower(), None), workers=1, pool=str.isupper)
    assert await taken(queue, ["A1", "A2", "B1", "C1"]) == ["A1", "B1"]
    assert await taken(queue, ["a1"]) == ["a1"]


@pytest.mark.parametrize(
    ("limit", "holders", "admitted"),
    [
        pytest.param(32, "abcd", [28, 2, 1, 1], id="each-leaves-some"),
        pytest.param(2, "ab", [1, 1], id="two-slots"),
        pytest.param(1, "ab", [1, 0], id="one-slot"),
        pytest.param(32, [None], [32], id="nobody's-requests"),
    ],
)
@asynchronous
async def test_no_holder_gets_every_request_slot(limit, holders, admitted):
    limiter = Limiter(limit)
    asked = [await settled(*(limiter.acquire(holder) for _ in range(40))) for holder in holders]
    assert [sum(task.done() for task in tasks) for tasks in asked] == admitted


@asynchronous
async def test_freed_request_slots_go_to_the_holder_that_has_fewer():
    limiter = Limiter(32)
    first, second = [await settled(*(limiter.acquire(h) for _ in range(40))) for h in "ab"]
    for _ in range(10):
        limiter.release("a")
    await settled()
    assert [sum(task.done() for task in tasks) for tasks in (first, second)] == [28, 7]


@pytest.mark.parametrize(("size", "admitted"), [(5_000, 28), (100_000, 6), (600_000, 1)])
@asynchronous
async def test_a_holder_of_large_objects_has_fewer_requests_in_flight(size, admitted):
    limiter = Limiter(32)
    waiters = [asyncio.create_task(limiter.acquire("large", size)) for _ in range(40)]
    await asyncio.sleep(0)
    assert sum(waiter.done() for waiter in waiters) == admitted
    await asyncio.wait_for(limiter.acquire("neighbour"), 5)

    for _ in range(20):
        limiter.weigh("large", 100)
    limiter.release("large")
    await asyncio.sleep(0)
    assert sum(waiter.done() for waiter in waiters) > 15
    for waiter in waiters:
        waiter.cancel()
