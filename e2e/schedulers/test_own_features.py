"""What a scheduler reads of a pod beyond its requests, and its own labels and objects."""

import pytest

from e2e.schedulers.nodes import BLOCK, HOST, POD_CPUS, POOL, RACK
from e2e.schedulers.test_topology import within
from e2e.support.cluster import NAMESPACE, SET
from e2e.support.waits import condition, eventually

KUEUE = "kueue.x-k8s.io/v1beta2"
VOLCANO_GROUP = ("scheduling.volcano.sh/v1beta1", "PodGroup")
WEBHOOKS = ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration")


@pytest.fixture
def kueue(backend):
    if backend != "kueue":
        pytest.skip("it is about Kueue")


def test_a_limit_range_applies_to_each_container_and_not_to_their_sum(site, kueue):
    most = {"type": "Container", "max": {"cpu": str(POD_CPUS - 1)}}
    site.administrator.make("v1", "LimitRange", "small", {"limits": [most]}, site.namespace)
    site.add_nodes(2)
    clique = site.clique("a", 2)
    (first,) = containers = clique["spec"]["podSpec"]["containers"]
    first["resources"]["requests"]["cpu"] = str(POD_CPUS - 2)
    containers.append(first | {"name": "second", "resources": {"requests": {"cpu": "2"}}})

    site.create("s", clique)

    site.running(2)


def test_kueues_own_priority_class_orders_the_gangs_that_wait(site, kueue):
    urgent = {"apiVersion": KUEUE, "kind": "WorkloadPriorityClass", "value": 100}
    site.administrator.keep(urgent | {"metadata": {"name": site.pool.name}})
    site.create("early", site.clique("a"))
    site.none_binds("early-0")
    site.create("late", site.clique("a", labels={"kueue.x-k8s.io/priority-class": site.pool.name}))
    site.none_binds("late-0")

    site.add_nodes(1)

    assert [pod["metadata"]["name"] for pod in site.running(1)] == ["late-0-a-0"]


def test_a_flavor_with_a_topology_makes_kueue_pick_the_rack_with_room(site, kueue):
    for rack, count in {"a": 1, "b": 2, "c": 1}.items():
        site.add_nodes(count, rack=rack)
    name, make = f"{site.pool.name}-racked", site.administrator.make
    make(KUEUE, "Topology", name, {"levels": [{"nodeLabel": key} for key in (BLOCK, RACK, HOST)]})
    make(
        KUEUE, "ResourceFlavor", name, {"nodeLabels": {POOL: site.pool.name}, "topologyName": name}
    )
    queue = site.administrator.limit(site.namespace, pods=4, flavor=name)
    clique = site.clique("a", 2, **within("rack", topologyName=site.draw_topology()))

    site.create("s", clique, schedulingPolicy={"queue": queue})

    site.running(2)
    assert len(site.domains(RACK)) == 1
    assert "topology" not in condition(site.get(SET, "s"), "FullyEnforced")["message"]


def test_kueue_sees_a_claim_and_the_gang_says_that_its_class_is_not_mapped(site, kueue):
    request = {"name": "gpu", "exactly": {"deviceClassName": site.pool.name}}
    spec = {"spec": {"devices": {"requests": [request]}}}
    site.administrator.make(
        "resource.k8s.io/v1", "ResourceClaimTemplate", "gpu", spec, site.namespace
    )
    site.add_nodes(1)
    pod = (clique := site.clique("a"))["spec"]["podSpec"]
    pod["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    pod["containers"][0]["resources"]["claims"] = [{"name": "gpu"}]

    site.create("s", clique)

    eventually(lambda: site.waiting("s-0").get("reason") == "PodRefused", "Kueue refuses it")
    assert site.pool.name in site.waiting("s-0")["detail"]


def test_the_queue_that_volcanos_webhook_gives_a_namespace_is_kept(site, backend):
    hooks = (hook for found in site.cluster.list(WEBHOOKS) for hook in found.get("webhooks", ()))
    if backend != "volcano" or "mutatepodgroup.volcano.sh" not in (hook["name"] for hook in hooks):
        pytest.skip("it needs Volcano, with /podgroups/mutate among its enabled_admissions")
    queue = site.administrator.limit(site.namespace, pods=1)
    notes = {"annotations": {"scheduling.volcano.sh/queue-name": queue}}
    site.cluster.patch(NAMESPACE, site.namespace, {"metadata": notes})
    site.add_nodes(2)

    site.create("s", site.clique("a", 2))

    assert site.none_binds("s-0")["reason"] == "OverQuota"
    assert [g["spec"]["queue"] for g in site.cluster.list(VOLCANO_GROUP, site.namespace)] == [queue]
