"""No tenant stops another. What is slow here stays stuck until the test lets it go."""

import base64
import json
import math
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPSConnection
from pathlib import Path
from types import SimpleNamespace

import pytest

from grove_backends.api import labels
from grove_backends.operator.lease_name import lease_name
from grove_backends.sandbox.processes import free_ports
from grove_backends.testing.cluster import condition
from grove_backends.testing.operator import Operator
from tests.support.helm import one, render
from tests.support.probes import fetch, metric, said
from tests.support.proxy import Fault, FaultProxy
from tests.support.sets import clique, group, pcs
from tests.support.steps import of_set, set_quota, wait_for_reason

WORKERS, IN_FLIGHT = 4, 8


@pytest.fixture(scope="module")
def site(bare_sandbox, bare_sandbox_client, tmp_path_factory):
    """One operator for two namespaces. The neighbour's has a set of one pod."""
    folder, (port, hook_port) = tmp_path_factory.mktemp("isolation"), free_ports(2)
    secret, pem = one(render("any"), "Secret")["data"], folder / "tls.pem"
    pem.write_bytes(base64.b64decode(secret["tls.crt"]) + base64.b64decode(secret["tls.key"]))
    with (
        bare_sandbox_client.fresh_namespace() as tenant,
        bare_sandbox_client.fresh_namespace() as neighbour,
        FaultProxy(bare_sandbox.kubeconfig) as proxy,
        Operator(
            proxy.kubeconfig,
            config={
                "workers": WORKERS,
                "maxInFlight": IN_FLIGHT,
                "leaseNamespace": neighbour.namespace,
                "backends": {"plugins": ["tests.support.stalling"]},
                "webhook": {"certFile": str(pem), "keyFile": str(pem), "port": hook_port},
            },
            namespaces=[tenant.namespace, neighbour.namespace],
            leader_elect=True,
            http_port=port,
            env={"PYTHONPATH": str(Path(__file__).parents[2]), "STALLING_GATES": str(folder)},
        ) as operator,
    ):
        neighbour.create(pcs(clique("w"), name="small"))
        neighbour.wait_for_pods(1)
        assert said(operator, "leading")
        yield SimpleNamespace(
            tenant=tenant,
            neighbour=neighbour,
            proxy=proxy,
            port=port,
            hook_port=hook_port,
            gates=folder,
            operator=operator,
        )
        operator.kill()


@contextmanager
def closed(site, name):
    """Yields a function that waits until the operator is stuck at that gate."""
    gate = site.gates / name
    gate.touch()
    try:
        yield lambda: site.tenant.eventually(gate.with_suffix(".reached").exists, name)
    finally:
        gate.unlink()


def uid(obj):
    return obj["metadata"]["uid"]


def assert_the_neighbour_is_served(site):
    lost = uid(site.neighbour.get("Pod", "small-0-w-0"))
    site.neighbour.delete("Pod", "small-0-w-0", grace_seconds=0)
    site.neighbour.wait_for("Pod", "small-0-w-0", lambda pod: uid(pod) != lost)
    assert fetch(site.port, "/healthz") == fetch(site.port, "/readyz") == (200, "ok\n")


def review(site, manifest):
    manifest["metadata"]["namespace"] = site.tenant.namespace
    resource = {"group": "grove.io", "version": "v1alpha1", "resource": "podcliquesets"}
    request = {"uid": "1", "operation": "CREATE", "resource": resource, "userInfo": {}}
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    with closing(HTTPSConnection("127.0.0.1", site.hook_port, timeout=60, context=tls)) as https:
        https.request("POST", "/validate", json.dumps({"request": request | {"object": manifest}}))
        return json.load(https.getresponse())["response"]


def test_a_stuck_plug_in_neither_keeps_a_quota_nor_spends_it_twice(site):
    tenant = site.tenant
    set_quota(tenant, {"pods": str(len(tenant.list("Pod")) + 3)})
    try:
        with closed(site, "revise") as reached:
            tenant.create(pcs(clique("w", 2), name="late", backend="revising"))
            reached()

            tenant.create(pcs(clique("w", 2), name="early"))
            tenant.wait_for_pods(2, of_set("early"))
        wait_for_reason(tenant, "pcs", "late", "PodRefused")
        creates = (r for r in site.proxy.requests if r.write and r.path.endswith("/pods"))
        assert not any(b"late-0-w" in request.body for request in creates)
    finally:
        tenant.delete("ResourceQuota", "team")


def test_a_stuck_plug_in_delays_only_its_own_gangs(site):
    tenant, replicas = site.tenant, 2 * WORKERS + 1
    with closed(site, "render-slow") as reached:
        tenant.create(pcs(clique("w"), name="slow", backend="stalling", replicas=replicas))
        reached()
        lease = site.neighbour.get(
            "Lease", lease_name([tenant.namespace, site.neighbour.namespace])
        )

        tenant.create(pcs(clique("w"), name="quick"))
        tenant.wait_for_pods(1, of_set("quick"))
        assert_the_neighbour_is_served(site)
        site.neighbour.wait_for("Lease", lease["metadata"]["name"], lambda now: now != lease)
        assert tenant.names("Pod", of_set("slow")) == []
    tenant.wait_for_pods(replicas, of_set("slow"))


def test_a_review_that_is_stuck_in_a_plug_in_delays_no_other(site):
    with ThreadPoolExecutor() as pool:
        with closed(site, "render-asked") as reached:
            stuck = pool.submit(review, site, pcs(clique("w"), name="asked", backend="stalling"))
            reached()
            assert not review(site, pcs(clique("w", 1, 2)))["allowed"]
            assert fetch(site.port, "/readyz") == (200, "ok\n")
            assert not stuck.done()
        assert stuck.result()["allowed"]


def test_a_large_plan_is_off_the_path_of_the_probes_and_of_other_sets(site):
    names = [f"c{i}" for i in range(100)]
    large = pcs(
        *(clique(name, starts_after=names[:i]) for i, name in enumerate(names)),
        name="large",
        groups=[group("g", names, 4, 4)],
        cliqueStartupType="CliqueStartupTypeExplicit",
    )
    with closed(site, "plan-large") as reached:
        site.tenant.create(large)
        reached()
        assert_the_neighbour_is_served(site)
        site.tenant.delete("pcs", "large")


def test_a_namespace_whose_pod_creates_hang_delays_no_other(site):
    pods = f"/namespaces/{site.tenant.namespace}/pods"
    site.proxy.hold_replies(
        lambda request: request.method == "POST" and request.path.endswith(pods)
    )
    try:
        site.tenant.create(pcs(clique("w", 3), name="hung", replicas=WORKERS + 1))
        site.tenant.eventually(lambda: site.proxy.replies_held >= IN_FLIGHT - 1)
        assert_the_neighbour_is_served(site)
        assert metric(site.port, "api_requests_total", resource="pods", code="0") == 0
    finally:
        site.tenant.delete("pcs", "hung")
        site.proxy.release_replies()


def test_a_group_is_not_scaled_beyond_the_bytes_of_a_set(site):
    tenant, fat = site.tenant, clique("w", 0)
    fat["spec"]["podSpec"]["containers"][0]["args"] = ["x" * 100_000]
    tenant.create(pcs(fat, name="fat", groups=[group("g", ["w"])], replicas=2))
    for index in (0, 1):
        tenant.wait_for("PodClique", f"fat-{index}-g-0-w")

    tenant.scale("pcsg", "fat-0-g", 1000)
    refusal = tenant.wait_for_condition("pcsg", "fat-0-g", "Accepted", "False")
    assert "32 MiB" in refusal["message"]
    # The limit is the set's, so its other replicas count.
    tenant.scale("pcsg", "fat-1-g", 2)
    tenant.wait_for_condition("pcsg", "fat-1-g", "Accepted", "False")
    assert len(tenant.names("PodClique", of_set("fat"))) == 2

    tenant.scale("pcsg", "fat-0-g", 1)
    tenant.wait_for("PodClique", "fat-1-g-1-w")
    tenant.scale("pcs", "fat", 1000)
    tenant.wait_for("pcs", "fat", lambda s: "come to" in condition(s, "Accepted")["message"])


def test_revisions_that_were_tampered_with_cost_no_pod(site):
    tenant = site.tenant
    tenant.create(pcs(clique("w"), name="kept"))
    (pod,) = tenant.wait_for_pods(1, of_set("kept"))
    (revision,) = tenant.list("ControllerRevision", of_set("kept"))
    meta = revision["metadata"]
    for name, owners in (("orphan", []), ("owned", meta["ownerReferences"])):
        metadata = {"name": name, "labels": meta["labels"], "ownerReferences": owners}
        kind = {"apiVersion": "apps/v1", "kind": "ControllerRevision"}
        tenant.create({**kind, "metadata": metadata, "revision": 9, "data": {"spec": 1}})
    notes = {"annotations": {labels.ACCEPTED_REPLICAS: "999999999"}}
    tenant.patch("ControllerRevision", meta["name"], {"metadata": notes})

    tenant.wait_gone("ControllerRevision", "owned")
    tenant.wait_gone("ControllerRevision", meta["name"])
    tenant.scale("pcs", "kept", 2)
    assert uid(tenant.wait_for_pods(2, of_set("kept"))[0]) == uid(pod)
    assert "failed to reconcile" not in site.operator.log()


def test_a_dead_watch_of_a_scheduler_fails_no_probe(site):
    site.proxy.inject(Fault.ERROR, math.inf, lambda request: "volcano" in request.path)
    try:
        site.tenant.eventually(lambda: metric(site.port, "watches_healthy") == 0)
        assert_the_neighbour_is_served(site)
    finally:
        site.proxy.calm()
