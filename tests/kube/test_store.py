"""Replies, watch events and lists of one history, arriving in every order."""

import random
import tracemalloc
from types import SimpleNamespace

import pytest

from grove_backends.kube.selectors import label_matcher
from grove_backends.kube.store import Store


def obj(name, uid, version):
    return {"metadata": {"name": name, "uid": str(uid), "resourceVersion": str(version)}}


def version_of(obj):
    return int(obj["metadata"]["resourceVersion"])


@pytest.mark.parametrize("seed", range(200))
def test_a_lagging_watch_and_relists_never_take_the_cache_back(seed):
    chance = random.Random(seed)
    store = Store(version_of, None, None)
    truth, undelivered, listing = {}, [], None
    for version in range(1, 120):
        name = chance.choice("abc")
        uid = truth[name]["metadata"]["uid"] if name in truth else version
        changed = obj(name, uid, version)
        if name in truth and chance.random() < 0.4:
            del truth[name]
            store.forget(("", name), uid)
            undelivered.append((store.deleted, changed["metadata"]))
        else:
            truth[name] = changed
            store.put(changed)
            undelivered.append((store.put, changed))
        if listing and chance.random() < 0.3:
            items, taken_at = listing
            for item in items:
                store.put(item)
            store.keep_only({item["metadata"]["uid"] for item in items}, None, taken_at)
            listing = None
        elif not listing and chance.random() < 0.1:
            listing, undelivered = (list(truth.values()), version), []
        while undelivered and not listing and chance.random() < 0.45:
            deliver, event = undelivered.pop(0)
            deliver(event)
            assert store.values == {("", name): version_of(o) for name, o in truth.items()}
        assert store.values == {("", name): version_of(o) for name, o in truth.items()}


@pytest.mark.parametrize("watch_first", [True, False])
def test_memory_is_flat_under_churn(watch_first):
    store = Store(version_of, lambda version: [version], None)

    def churn(numbers):
        for i in numbers:
            store.put(obj(f"pod-{i}", i, 2 * i))
            if not watch_first:
                store.forget(("", f"pod-{i}"), str(i))
            store.deleted(obj(f"pod-{i}", i, 2 * i + 1)["metadata"])
            if watch_first:
                store.forget(("", f"pod-{i}"), str(i))
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = churn(range(1, 3000)), churn(range(3000, 12000))
    finally:
        tracemalloc.stop()
    assert after - before < 100_000


@pytest.mark.parametrize(("seconds", "remembered"), [(60, True), (120, False)])
def test_a_deletion_that_no_event_confirms_is_remembered_for_a_while(
    monkeypatch, seconds, remembered
):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("grove_backends.kube.store.time", clock)
    store = Store(version_of, None, None)
    store.forget(("", "a"), "1")
    clock.monotonic = lambda: seconds
    store.forget(("", "b"), "2")
    store.put(obj("a", 1, 1))
    assert store.values == ({} if remembered else {("", "a"): 1})


def test_only_a_large_store_shrinks_its_values(monkeypatch):
    monkeypatch.setattr("grove_backends.kube.store._FEW_VALUES", 1)
    store = Store(version_of, lambda _: ["all"], None, shrink=lambda version: -version)
    for version, name in enumerate("abc", 1):
        store.put(obj(name, name, version))
    assert dict(store.indexed("all")) == {"a": 1, "b": 2, "c": -3}


def test_objects_of_one_namespace_share_its_name():
    store = Store(lambda found: found["metadata"]["namespace"], None, None)
    for name in "ab":
        metadata = obj(name, name, 1)["metadata"] | {"namespace": b"team".decode()}
        store.put({"metadata": metadata})
    first, second = store.values.values()
    assert first is second


def test_an_object_that_left_the_selection_stays_out_until_it_returns():
    store = Store(version_of, None, None)
    store.put(obj("a", 1, 1))
    store.left_selection(obj("a", 1, 3)["metadata"])
    store.put(obj("a", 1, 2))
    assert store.values == {}
    store.put(obj("a", 1, 4))
    assert store.values == {("", "a"): 4}


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        (None, True),
        ("example.com/app=web", True),
        ("example.com/app == web, tier", True),
        ("example.com/app=db", False),
        ("example.com/app!=web", False),
        ("absent!=web", True),
        ("absent", False),
        ("!absent", True),
        ("tier in (a, b),example.com/app", True),
        ("tier notin (a,b)", False),
        ("absent notin (a)", True),
        ("tier=", False),
    ],
)
def test_label_selectors(selector, matches):
    assert label_matcher(selector)({"example.com/app": "web", "tier": "b"}) is matches
