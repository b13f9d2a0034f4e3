"""Operators whose namespaces overlap, each under the roles that `rbac` prints for it."""

import json
from contextlib import ExitStack

import pytest

from grove_backends.backends.core.registry import load_registry
from grove_backends.objects import kinds
from grove_backends.operator.lease_name import NAMESPACE_LEASE, lease_name
from grove_backends.operator.rbac import manifests
from grove_backends.sandbox.processes import free_ports
from tests.support.manifests import workload
from tests.support.probes import metric, said


@pytest.fixture
def new_namespace(bare_cluster):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(bare_cluster.fresh_namespace())


@pytest.fixture
def install(bare_sandbox, bare_cluster, new_namespace, start_operator):
    """Each has its own namespace, and so its own Lease. Returns what starts a replica."""
    cluster_wide = []

    def install(*watched, keep=lambda rule: True):
        home, namespaces = new_namespace().namespace, [one.namespace for one in watched]
        for obj in manifests(load_registry(), name="grove", home=home, namespaces=namespaces):
            if "rules" in obj:
                obj["rules"] = list(filter(keep, obj["rules"]))
            bare_cluster.create(obj)
            if "namespace" not in obj["metadata"]:
                cluster_wide.append(obj)

        def start(until="leading"):
            [port] = free_ports(1)
            operator = start_operator(
                bare_sandbox.service_account_kubeconfig(home, "grove"),
                config={"leaseNamespace": home},
                namespaces=namespaces,
                leader_elect=True,
                http_port=port,
            )
            operator.port, operator.lease = port, f"{home}/{lease_name(namespaces)}"
            bare_cluster.eventually(lambda: said(operator, until), f"the operator to say {until}")
            return operator

        return start

    yield install
    for obj in cluster_wide:
        bare_cluster.delete(obj["kind"], obj["metadata"]["name"])


def is_of_earlier_release(rule):
    return rule.get("resourceNames") != [NAMESPACE_LEASE] and rule["resources"] != ["namespaces"]


def warnings(operator):
    lines = (json.loads(line) for line in operator.log().splitlines() if line.endswith("}"))
    return [line["message"] for line in lines if line["level"] == "warning"]


def pods_created(operator):
    return metric(operator.port, "api_requests_total", verb="create", resource="pods")


def uids(pods):
    return [pod["metadata"]["uid"] for pod in pods]


def wait_for_overlap(cluster, waiter, holder):
    [event] = cluster.eventually(
        lambda: [e for e in cluster.list(kinds.EVENT) if e["reason"] == "OperatorsOverlap"]
    )
    assert warnings(waiter) == [event["message"]]
    assert all(
        word in event["message"] for word in (cluster.namespace, holder.lease, "--namespace")
    )
    assert metric(waiter.port, "contested_namespaces") == 1


def test_the_first_keeps_a_namespace_through_a_roll_and_the_other_follows_it(
    bare_cluster, new_namespace, install
):
    shared, apart = bare_cluster, new_namespace()
    start_first = install(shared)
    first = start_first()
    shared.create(workload())
    before = shared.wait_for_pods(1)
    second = install(shared, apart)()
    wait_for_overlap(shared, second, first)
    apart.create(workload())
    apart.wait_for_pods(1)

    standby = start_first("ready")
    assert first.stop() == 0
    shared.scale("PodCliqueSet", "demo", 2)
    shared.wait_for_pods(2)
    assert (pods_created(standby), pods_created(second)) == (1, 1)
    assert (metric(second.port, "gangs"), metric(second.port, "reconcile_errors_total")) == (1, 0)
    assert (len(warnings(second)), warnings(standby)) == (1, [])

    assert standby.stop() == 0
    shared.scale("PodCliqueSet", "demo", 3)
    # Sooner than a whole term.
    assert uids(shared.wait_for_pods(3, timeout=20))[:1] == uids(before)
    assert (pods_created(second), metric(second.port, "contested_namespaces")) == (2, 0)


def test_a_list_and_all_namespaces_each_keep_what_they_had_first(
    bare_cluster, new_namespace, install
):
    early, late = bare_cluster, new_namespace()
    everywhere = install()()
    early.create(workload())
    before = early.wait_for_pods(1)
    listed = install(early, late)()
    late.wait_for("Lease", NAMESPACE_LEASE)
    late.create(workload())
    late.wait_for_pods(1)

    wait_for_overlap(early, listed, everywhere)
    wait_for_overlap(late, everywhere, listed)
    assert (pods_created(everywhere), pods_created(listed)) == (1, 1)

    everywhere.kill()
    early.patch("Lease", NAMESPACE_LEASE, {"spec": {"leaseDurationSeconds": 1}})  # to save time
    early.scale("PodCliqueSet", "demo", 2)
    assert uids(early.wait_for_pods(2))[:1] == uids(before)
    assert pods_created(listed) == 2


def test_a_namespace_that_went_with_its_role_stops_no_other(bare_cluster, install):
    with bare_cluster.fresh_namespace() as doomed:
        start = install(doomed, bare_cluster)
    # As the namespace controller would, five seconds later.
    for name in doomed.names("RoleBinding"):
        doomed.delete("RoleBinding", name)
    operator = start()
    bare_cluster.create(workload())
    bare_cluster.wait_for_pods(1)
    assert warnings(operator) == []


def test_with_an_earlier_releases_roles_it_works_and_warns_once(
    bare_cluster, new_namespace, install
):
    clusters = bare_cluster, new_namespace()
    operator = install(*clusters, keep=is_of_earlier_release)()
    for cluster in clusters:
        cluster.create(workload())
    for cluster in clusters:
        cluster.wait_for_pods(1)
    [warning] = warnings(operator)
    assert "`grove-backends rbac`" in warning
