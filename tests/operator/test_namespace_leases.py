"""The Lease in each namespace: its rule as tables, and short terms on a real API server."""

import asyncio
import contextlib
import logging
from types import SimpleNamespace

import pytest

from grove_backends.kube.client import ApiError, Client, WriteFenced
from grove_backends.kube.delegated_lease import Holder, may_take
from grove_backends.kube.lease import Lease
from grove_backends.objects import kinds
from grove_backends.operator.keys import namespace_in
from grove_backends.operator.lease_name import NAMESPACE_LEASE
from grove_backends.operator.namespace_leases import Failure, NamespaceLeases, classify
from tests.support.asynchronous import asynchronous, running, until
from tests.support.proxy import Fault, FaultProxy

RIVAL = Holder("b/lease", "pod-b")
TERMINATING = "unable to create new content in namespace a because it is being terminated"


@pytest.mark.parametrize(
    ("holder", "unchanged_for", "taken"),
    [
        pytest.param(None, 0, True, id="free"),
        pytest.param(Holder("a/lease", "earlier-pod"), 0, True, id="own-predecessor"),
        pytest.param(RIVAL, 30, False, id="rival-within-its-term"),
        pytest.param(RIVAL, 30.1, True, id="rival-gone"),
        pytest.param(Holder("", "someone"), 0, False, id="holder-of-no-operator"),
    ],
)
def test_who_may_take_a_namespace(holder, unchanged_for, taken):
    assert may_take(holder, "a/lease", unchanged_for=unchanged_for, duration=30) is taken


@pytest.mark.parametrize(
    ("status", "message", "rival", "failure"),
    [
        pytest.param(403, "cannot get", None, Failure.REFUSED, id="earlier-roles"),
        pytest.param(400, "denied the request", None, Failure.REFUSED, id="admission-webhook"),
        pytest.param(422, "denied request", None, Failure.REFUSED, id="admission-policy"),
        pytest.param(403, "cannot get", RIVAL, Failure.UNKNOWN, id="refused-beside-a-rival"),
        pytest.param(403, TERMINATING, None, Failure.NO_NAMESPACE, id="terminating"),
        pytest.param(404, "not found", None, Failure.NO_NAMESPACE, id="missing"),
        pytest.param(500, "", None, Failure.UNKNOWN, id="outage"),
        pytest.param(0, "", None, Failure.UNKNOWN, id="no-answer"),
    ],
)
def test_only_a_refusal_with_no_rival_in_sight_waives_the_lease(status, message, rival, failure):
    assert classify(ApiError(status, "", message), rival) is failure


@pytest.fixture
def lead(sandbox, namespace):
    """Makes `identity` the leader of the operator whose own Lease is `name`."""

    @contextlib.asynccontextmanager
    async def lead(name, needed, *, identity=None, kubeconfig=sandbox.kubeconfig, duration=3):
        async with await Client.connect(kubeconfig) as client:
            leader, resumed = Lease(client, namespace, name, identity or name), []
            await leader.acquire()
            leases = NamespaceLeases(
                client, leader, lambda: needed, resumed.append, duration=duration
            )

            async def work():
                async with asyncio.TaskGroup() as tasks:
                    leases.start(tasks)
                    started.set()
                    await leader.hold()

            started = asyncio.Event()
            async with running(work()):
                await started.wait()
                yield SimpleNamespace(leader=leader, leases=leases, resumed=resumed)

    return lead


def term(cluster):
    return cluster.get("Lease", NAMESPACE_LEASE)["spec"]["leaseDurationSeconds"]


@asynchronous
async def test_a_holder_that_cannot_renew_stops_before_the_other_starts(sandbox, lead, namespace):
    with FaultProxy(sandbox.kubeconfig) as proxy:
        async with lead("a", [namespace], kubeconfig=proxy.kubeconfig) as first:
            assert await first.leases.admit(namespace)
            async with lead("b", [namespace]) as second:
                assert not await second.leases.admit(namespace)
                proxy.inject(Fault.ERROR, times=1000, when=lambda r: NAMESPACE_LEASE in r.path)

                await until(lambda: not first.leases.may_write(namespace))
                assert not second.leases.may_write(namespace)
                await until(lambda: second.resumed == [namespace])
                assert second.leases.may_write(namespace)

                proxy.calm()
                await until(lambda: first.leases.contested() == {namespace})
                assert not first.leases.may_write(namespace)


def writes_lease(request):
    return request.write and NAMESPACE_LEASE in request.path


@asynchronous
async def test_a_dead_rival_does_not_stop_one_that_is_refused_the_lease(sandbox, lead, namespace):
    async with lead("dead", [namespace]) as dead:
        assert await dead.leases.admit(namespace)
    with FaultProxy(sandbox.kubeconfig) as proxy:
        proxy.inject(Fault.FORBIDDEN, times=1000, when=writes_lease)
        async with lead("a", [namespace], kubeconfig=proxy.kubeconfig) as refused:
            await until(lambda: refused.leases.may_write(namespace))
            assert refused.leases.contested() == set()


@asynchronous
async def test_a_holder_that_is_refused_its_renewal_gives_way(sandbox, lead, namespace):
    with FaultProxy(sandbox.kubeconfig) as proxy:
        async with lead("a", [namespace], kubeconfig=proxy.kubeconfig) as first:
            assert await first.leases.admit(namespace)
            proxy.inject(Fault.FORBIDDEN, times=1000, when=writes_lease)
            async with lead("b", [namespace]) as second:
                await until(lambda: second.leases.may_write(namespace))
                await until(lambda: not first.leases.may_write(namespace))
                assert first.leases.contested() == {namespace}


@asynchronous
async def test_the_next_leader_takes_over_at_once_and_for_good(lead, cluster, namespace):
    async with lead("a", [namespace], identity="old", duration=30) as old:
        assert await old.leases.admit(namespace)
        await old.leader.release()
        async with lead("a", [namespace], identity="new", duration=30) as new:
            assert await new.leases.admit(namespace)
            await old.leases.hand_over()
            assert term(cluster) == 30, "a late hand-over must not shorten the successor's term"
            assert new.leases.contested() == set()
    assert cluster.list(kinds.EVENT) == []


@asynchronous
async def test_the_client_fences_writes_by_their_path(sandbox, namespace):
    async with await Client.connect(sandbox.kubeconfig) as client:
        client.may_write_to = lambda path: namespace_in(path) != namespace
        account = await client.get(kinds.SERVICE_ACCOUNT, namespace, "default")
        uid = account["metadata"]["uid"]
        with pytest.raises(WriteFenced):
            await client.delete(kinds.SERVICE_ACCOUNT, namespace, "default", uid=uid)


@asynchronous
async def test_a_namespace_without_workloads_is_given_up(lead, cluster, namespace):
    needed = [namespace]
    async with lead("a", needed) as first:
        assert await first.leases.admit(namespace)
        needed.clear()
        await until(lambda: term(cluster) == 1)
        assert not first.leases.may_write(namespace)
        needed.append(namespace)
        await until(lambda: first.leases.may_write(namespace))


@asynchronous
async def test_missing_and_terminating_namespaces_stop_no_other(lead, cluster, namespace, caplog):
    with cluster.fresh_namespace() as doomed:
        pass
    late = f"{namespace}-late"
    async with lead("a", [late, doomed.namespace, namespace]) as operator:
        assert not await operator.leases.admit(late)
        assert not await operator.leases.admit(doomed.namespace)
        assert await operator.leases.admit(namespace)

        cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": late}})
        await until(lambda: operator.resumed == [late])
    cluster.delete("Namespace", late)
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


@asynchronous
async def test_a_namespace_that_went_with_its_role_is_not_contested(sandbox, lead, cluster):
    name = f"{cluster.namespace}-doomed"
    cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    with FaultProxy(sandbox.kubeconfig) as proxy:
        async with lead("a", [name], duration=30) as first:
            assert await first.leases.admit(name)
            async with lead("b", [name], kubeconfig=proxy.kubeconfig) as second:
                await until(lambda: second.leases.contested() == {name})

                proxy.inject(Fault.FORBIDDEN, times=1000, when=lambda r: NAMESPACE_LEASE in r.path)
                cluster.delete("Namespace", name)

                await until(lambda: not second.leases.contested())
                assert not second.leases.may_write(name)


@asynchronous
async def test_a_deposed_leader_records_no_overlap(lead, cluster, namespace):
    async with lead("a", [namespace], duration=30) as first, lead("b", []) as deposed:
        assert await first.leases.admit(namespace)
        await deposed.leader.release()

        assert not await deposed.leases.admit(namespace)
        await until(lambda: not deposed.leases.contested())  # Its turn is over by then.
    assert cluster.list(kinds.EVENT) == []
