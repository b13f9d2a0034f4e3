"""Backends that act, with the example's reservation service."""

import pytest

from grove_backends.api import labels
from grove_backends.backends import GangState
from grove_backends.operator.hooks import _checked_states
from grove_backends.sandbox.processes import free_ports
from tests.support.invariants import Invariants
from tests.support.moves import waiting
from tests.support.probes import metric
from tests.support.reservations import EXAMPLE, configuration, held, serving
from tests.support.sets import clique, pcs
from tests.support.steps import of_set, replace, uids


@pytest.fixture
def cluster(bare_cluster):
    return bare_cluster


@pytest.fixture
def service():
    with serving(slots=3) as service:
        yield service


@pytest.fixture
def port():
    return free_ports(1)[0]


@pytest.fixture
def acting(start_operator, cluster, service, port):
    backends = {
        "plugins": ["tests.support.reservations:Hasty"],
        "configure": configuration(service),
    }
    return start_operator(
        config={"backends": backends},
        namespaces=[cluster.namespace],
        http_port=port,
        env={"PYTHONPATH": str(EXAMPLE.parents[1])},
    )


def reserving(name="s", pods=2):
    return pcs(clique("a", pods), name=name, backend="reservations")


def test_gangs_take_turns_and_a_crash_loses_and_leaks_nothing(cluster, acting, service):
    cluster.apply(reserving("first"))
    cluster.wait_for_pods(2)
    cluster.apply(reserving("second"))
    assert "insufficient slots" in waiting(cluster, "NoRoom", "second")["detail"]
    assert cluster.names("Pod", of_set("second")) == []

    acting.kill()
    foreign = {"namespace": "elsewhere", "podgang": "g", "name": "g-0", "pods": 0, "granted": True}
    service.reservations["/reservations/g-0"] = foreign
    cluster.delete("pcs", "first")
    cluster.wait_for_pods(0)
    acting.start()

    cluster.wait_for_pods(2, of_set("second"))
    assert held(service) == {"second-0": True, "g": True}

    # A service that has forgotten a gang is told again.
    del service.reservations[next(path for path in service.reservations if "second" in path)]
    cluster.eventually(lambda: held(service).get("second-0"), "the gang to be prepared again")

    cluster.patch("pcs", "second", {"spec": {"suspend": True}})
    cluster.eventually(lambda: held(service) == {"g": True}, "the release")
    assert cluster.names("Pod") == []


def test_a_hook_that_hangs_delays_only_its_own_gang(cluster, acting, service, port):
    service.hangs_for.add("slow")
    for name in ("slow", "quick"):
        cluster.apply(reserving(name, pods=1))
    cluster.wait_for_pods(1, of_set("quick"))
    message = waiting(cluster, "BackendFailed", "slow")["message"]
    assert "failed in prepare_gang: no answer in 2 s" in message
    assert metric(port, "hook_calls_total", hook="prepare_gang", outcome="timeout") >= 1

    service.hangs_for.clear()
    cluster.wait_for_pods(2)
    cluster.wait_for_condition("pcs", "slow", "Translated")


def test_a_service_that_is_down_costs_no_pod(cluster, acting, service):
    with Invariants(cluster):
        cluster.apply(reserving("running"))
        cluster.apply(pcs(clique("a"), backend="volcano"))
        cluster.wait_for_pods(3)
        before, service.is_down = uids(cluster), True
        acting.restart()

        cluster.patch("pcs", "s", {"metadata": {"labels": {labels.BACKEND: "reservations"}}})
        assert "503" in waiting(cluster, "BackendFailed")["message"]
        replace(cluster, "running-0-a-0")
        cluster.wait_for("pcs", "running", lambda s: "preparation is broken" in str(s["status"]))
        assert uids(cluster) == before

        service.is_down = False
        cluster.wait_for_pods(3, f"{labels.BACKEND}=reservations")
        cluster.wait_for("pcs", "running", lambda s: "is broken" not in str(s["status"]))


def test_the_audit_notices_an_outage_although_nothing_calls_for_a_gang(cluster, acting, service):
    cluster.apply(reserving())
    cluster.wait_for_pods(2)
    before, service.is_down = uids(cluster), True

    cluster.wait_for("pcs", "s", lambda s: "preparation is broken" in str(s["status"]))

    service.is_down = False
    cluster.wait_for("pcs", "s", lambda s: "is broken" not in str(s["status"]))
    assert uids(cluster) == before


def test_a_report_may_hold_entries_of_other_people():
    ours, theirs = GangState("ml", "s-0", "s-0-0"), GangState("ml", "Manual_1", "Manual_1")
    assert _checked_states([theirs, ours]) == [ours]


def test_a_gang_is_released_only_after_its_last_pod(cluster, acting, service):
    cluster.apply(reserving())
    cluster.wait_for_pods(2)
    cluster.patch("Pod", "s-0-a-0", {"metadata": {"finalizers": ["example.com/keep"]}})
    cluster.delete("pcs", "s")
    cluster.wait_gone("PodGang", "s-0")
    reports = service.requests.count(("GET", ""))
    cluster.eventually(lambda: service.requests.count(("GET", "")) > reports + 3, "more reports")
    assert held(service) == {"s-0": True}

    cluster.patch("Pod", "s-0-a-0", {"metadata": {"finalizers": None}})
    cluster.eventually(lambda: not held(service), "the release")


def test_a_podgang_of_ones_own_gets_its_marks_once_the_service_is_ready(cluster, acting, service):
    spec = {"podgroups": [{"name": "a", "minReplicas": 4, "podReferences": []}]}
    metadata = {"name": "own", "labels": {labels.BACKEND: "reservations"}}
    identity = {"apiVersion": "scheduler.grove.io/v1alpha1", "kind": "PodGang"}
    cluster.create({**identity, "metadata": metadata, "spec": spec})
    waiting(cluster, "NoRoom", "own", "PodGang")
    assert "podMarks" not in cluster.get("PodGang", "own")["status"]

    service.slots = 4
    service.grant()
    cluster.wait_for("PodGang", "own", lambda gang: gang["status"]["podMarks"])
    cluster.delete("PodGang", "own")
    cluster.eventually(lambda: not held(service), "the release")
