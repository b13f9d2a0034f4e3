import asyncio
import json
import math
import time

import pytest

from grove_backends.kube import client as client_module
from grove_backends.kube.client import ApiError, Client, WriteFenced
from grove_backends.kube.envelope import metadata_text
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from tests.support.asynchronous import asynchronous, until
from tests.support.proxy import Fault

MAPS = Kind("", "configmaps", "ConfigMap", ("v1",))


@asynchronous
async def test_reads_and_writes(bare_sandbox, namespace, config_map):
    async with await Client.connect(bare_sandbox.kubeconfig) as client:
        seen = []
        client.on_request = lambda *request: seen.append(request[:3])
        await client.create(MAPS, config_map("a"), dry_run=True)
        assert await client.get(MAPS, namespace, "a") is None
        created = await client.create(MAPS, config_map("a"))
        await client.patch(MAPS, namespace, "a", {"data": {"more": "2"}})
        patched = await client.patch(
            MAPS, namespace, "a", [{"op": "remove", "path": "/data/value"}]
        )
        assert patched["data"] == {"more": "2"}
        with pytest.raises(ApiError) as stale:
            await client.replace(MAPS, created)
        assert (stale.value.status, stale.value.reason) == (409, "Conflict")
        assert seen[:2] == [("create", "configmaps", 201), ("get", "configmaps", 404)]
        assert "pods" in await client.served("", "v1")
        assert await client.served("example.com", "v1") == set()
        with pytest.raises(ApiError, match='unknown field "dta"'):
            await client.create(MAPS, config_map("b") | {"dta": {}}, strict=True)


@asynchronous
async def test_a_name_stays_one_segment_of_the_path(bare_sandbox, namespace, config_map):
    async with await Client.connect(bare_sandbox.kubeconfig) as client:
        await client.create(MAPS, config_map("a"))
        assert await client.get(MAPS, namespace, "a?pretty=true") is None
        with pytest.raises(ValueError, match="empty"):
            await client.delete(MAPS, namespace, "", uid="any")


@asynchronous
async def test_lists_in_pages(proxy, namespace, config_map, monkeypatch):
    monkeypatch.setattr(client_module, "_PAGE_SIZE", 2)
    async with await Client.connect(proxy.kubeconfig) as client:
        for name in "abcde":
            await client.create(MAPS, config_map(name, labels={"ours": str(name != "c")}))
        items = await client.list(MAPS, namespace, label_selector="ours=True")
    assert [(item["kind"], item["metadata"]["name"]) for item in items] == [
        ("ConfigMap", name) for name in "abde"
    ]
    assert any("continue" in request.query for request in proxy.requests)


@pytest.mark.parametrize(("ahead", "asked"), [(False, 1), (True, 2)])
@asynchronous
async def test_the_next_page_is_asked_for_while_one_is_used(
    bare_sandbox, namespace, config_map, monkeypatch, ahead, asked
):
    monkeypatch.setattr(client_module, "_PAGE_SIZE", 1)
    async with await Client.connect(bare_sandbox.kubeconfig) as client:
        for name in "abcd":
            await client.create(MAPS, config_map(name, labels={"ours": "y"}))
        requests, tasks = [], asyncio.all_tasks()
        client.holder_of = requests.append
        pages = client.pages(MAPS, namespace, {"labelSelector": "ours=y"}, ahead=ahead)
        used = [await anext(pages)]
        assert len(requests) == asked
        used.append(await anext(pages))
        await pages.aclose()
        assert asyncio.all_tasks() <= tasks
    assert [item["metadata"]["name"] for page in used for item in page["items"]] == ["a", "b"]


@pytest.mark.parametrize("kind", [kinds.NAMESPACE, kinds.SET])
@asynchronous
async def test_a_real_pages_metadata_is_found_without_decoding_it(bare_sandbox, kind):
    async with await Client.connect(bare_sandbox.kubeconfig) as client:
        path, params = kind.path(), {"limit": "1"}
        text = (await client.request("GET", path, params=params, decode=lambda t: {"": t}))[""]
    assert json.loads(metadata_text(text)) == json.loads(text)["metadata"]


@pytest.mark.parametrize(
    "page",
    [
        {"metadata": {"continue": "own"}, "items": [{"a": 1, "metadata": {"continue": "item's"}}]},
        {"metadata": {"continue": "own"}, "more": {"a": 1, "metadata": {"continue": "other"}}},
    ],
)
def test_no_other_metadata_is_taken_for_the_pages(page):
    assert metadata_text(json.dumps(page, separators=(",", ":")).encode()) is None


@asynchronous
async def test_large_objects_make_for_shorter_pages(
    bare_sandbox, namespace, config_map, monkeypatch
):
    monkeypatch.setattr(client_module, "_PAGE_BYTES", 20_000)
    sizes = {"a": 30_000, "b": 15_000, "c": 15_000, **dict.fromkeys("defghij", 1)}
    async with await Client.connect(bare_sandbox.kubeconfig) as client:
        for name, size in sizes.items():
            await client.create(
                MAPS, {**config_map(name, labels={"ours": "y"}), "data": {"k": "v" * size}}
            )
        pages = [
            page["items"]
            async for page in client.pages(MAPS, namespace, {"labelSelector": "ours=y"})
        ]
    names = ["".join(item["metadata"]["name"] for item in page) for page in pages if page]
    assert names == ["a", "b", "c", "d", "ef", "ghij"]


@asynchronous
async def test_delete_tells_gone_from_lingering(bare_sandbox, namespace, config_map):
    async with await Client.connect(bare_sandbox.kubeconfig) as client:

        async def delete(resource, obj, **options):
            metadata = obj["metadata"]
            options.setdefault("uid", metadata["uid"])
            return await client.delete(resource, namespace, metadata["name"], **options)

        plain = await client.create(MAPS, config_map("plain"))
        assert await delete(MAPS, plain, uid="an-earlier-one") is None
        with pytest.raises(ApiError, match="409"):
            await delete(MAPS, plain, resource_version="1")
        assert await client.get(MAPS, namespace, "plain")
        assert await delete(MAPS, plain) is None
        assert await delete(MAPS, plain) is None

        held = await client.create(MAPS, config_map("held", finalizers=["example.com/hold"]))
        assert (await delete(MAPS, held))["metadata"]["deletionTimestamp"]
        await client.patch(MAPS, namespace, "held", {"metadata": {"finalizers": None}})

        spec = {"schedulerName": "nobody", "containers": [{"name": "main", "image": "app"}]}
        unbound = {"metadata": {"namespace": namespace, "name": "unbound"}, "spec": spec}
        bound = {"metadata": {"namespace": namespace, "name": "bound"}, "spec": dict(spec)}
        bound["spec"]["nodeName"] = "node-0"
        unbound, bound = (
            await client.create(kinds.POD, unbound),
            await client.create(kinds.POD, bound),
        )
        assert await delete(kinds.POD, unbound, uid="an-earlier-one") is None
        assert await delete(kinds.POD, unbound) is None
        assert (await delete(kinds.POD, bound))["metadata"]["deletionTimestamp"]


@pytest.mark.parametrize("fault", [Fault.ERROR, Fault.LOST_REQUEST, Fault.ROTATED_TOKEN])
@asynchronous
async def test_a_passing_fault_is_ridden_out(proxy, config_map, fault):
    proxy.inject(fault, times=2)
    async with await Client.connect(proxy.kubeconfig) as client:
        await client.create(MAPS, config_map("a"))
    assert (len(proxy.requests), len(proxy.writes)) == (3, 1)


@pytest.mark.parametrize(
    ("fault", "status", "attempts"),
    [(Fault.ERROR, 500, 4), (Fault.LOST_REQUEST, 0, 4), (Fault.FORBIDDEN, 403, 1)],
)
@asynchronous
async def test_a_lasting_fault_is_raised(proxy, config_map, fault, status, attempts):
    proxy.inject(fault, times=math.inf)
    async with await Client.connect(proxy.kubeconfig) as client:
        with pytest.raises(ApiError) as error:
            await client.create(MAPS, config_map("a"))
    assert (error.value.status, len(proxy.requests)) == (status, attempts)


@asynchronous
async def test_a_lost_reply_makes_no_duplicate(proxy, namespace, config_map):
    async with await Client.connect(proxy.kubeconfig) as client:
        proxy.inject(Fault.LOST_REPLY)
        with pytest.raises(ApiError, match="AlreadyExists"):
            await client.create(MAPS, config_map("named"))
        proxy.inject(Fault.LOST_REPLY)
        unnamed = {"namespace": namespace, "generateName": "x", "labels": {"test": "yes"}}
        with pytest.raises(ApiError, match="no answer"):
            await client.create(MAPS, {"metadata": unnamed})
        assert len(await client.list(MAPS, namespace, label_selector="test")) == 2


@asynchronous
async def test_throttling_waits_as_told_and_lowers_concurrency(proxy, namespace):
    async with await Client.connect(proxy.kubeconfig, max_in_flight=8) as client:

        async def burst(expected):
            proxy.most_in_flight = 0
            proxy.hold_replies()
            gets = asyncio.gather(*(client.get(MAPS, namespace, "a") for _ in range(60)))
            await until(lambda: proxy.most_in_flight >= expected, timeout=20)
            held = proxy.most_in_flight
            proxy.release_replies()
            await gets
            return held

        assert await burst(8) == proxy.most_in_flight == 8
        proxy.inject(Fault.THROTTLE)
        started = time.monotonic()
        await client.get(MAPS, namespace, "a")
        assert time.monotonic() - started >= 1
        assert await burst(4) == 4
        assert await burst(8) == 8


@asynchronous
async def test_the_connections_of_a_burst_are_given_up_again(proxy, namespace, monkeypatch):
    monkeypatch.setattr(client_module, "_REQUESTS_TO_RETIRE_A_CONNECTION", 10)
    async with await Client.connect(proxy.kubeconfig) as client:
        await asyncio.gather(*(client.get(MAPS, namespace, "a") for _ in range(8)))
        assert proxy.open_connections == 8
        for _ in range(75):
            await client.get(MAPS, namespace, "a")
        await until(lambda: proxy.open_connections == 1)


@asynchronous
async def test_a_queued_write_is_fenced_when_its_turn_comes(proxy, namespace, config_map):
    async with await Client.connect(proxy.kubeconfig, max_in_flight=1) as client:
        proxy.hold_replies()
        first = asyncio.create_task(client.create(MAPS, config_map("first")))
        second = asyncio.create_task(client.create(MAPS, config_map("second")))
        await until(lambda: proxy.writes)
        client.may_write = lambda: False
        proxy.release_replies()
        await first
        with pytest.raises(WriteFenced):
            await second
        assert await client.get(MAPS, namespace, "second") is None


@pytest.mark.parametrize("fault", [Fault.ERROR, Fault.LOST_REQUEST])
@asynchronous
async def test_a_retry_is_fenced_too(proxy, namespace, config_map, fault):
    async with await Client.connect(proxy.kubeconfig) as client:
        created = await client.create(MAPS, config_map("a"))
        proxy.inject(fault)
        client.may_write = lambda: not proxy.faults
        with pytest.raises(WriteFenced):
            await client.delete(MAPS, namespace, "a", uid=created["metadata"]["uid"])
        assert await client.get(MAPS, namespace, "a")


@asynchronous
async def test_the_proxy_can_stop_after_exactly_so_many_writes(proxy, namespace, config_map):
    proxy.stop_after(3)
    async with await Client.connect(proxy.kubeconfig) as client:
        creates = (client.create(MAPS, config_map(name)) for name in "abcdefgh")
        await asyncio.gather(*creates, return_exceptions=True)
        assert proxy.stopped
        assert len(await client.list(MAPS, namespace, label_selector="test")) == 3
