"""Kubernetes' own Workload API, and schedulers that are absent or too old.

The Workload kinds are stand-ins, so this shows what is written and nothing of how it is placed.
"""

from contextlib import contextmanager

import pytest

from grove_backends.api import labels
from grove_backends.objects.kinds import Kind
from grove_backends.sandbox import BlockingSandbox, Options
from grove_backends.sandbox.stand_ins import stand_in_crd
from grove_backends.testing.cluster import Cluster
from grove_backends.testing.operator import Operator
from tests.support.invariants import GANG, NATIVE_KINDS, Invariants, label, name_of
from tests.support.sets import FULL, MIN, clique, pcs, ten_pods, with_image
from tests.support.steps import (
    GROUPS,
    named,
    pods,
    replace,
    start,
    survivors,
    wait_for_reason,
    wait_for_update,
)

pytestmark = pytest.mark.slow

WORKLOAD, POD_GROUP = NATIVE_KINDS


@contextmanager
def running(release):
    with (
        BlockingSandbox(Options(nodes=2, workload_api=release, stand_in_crds=False)) as sandbox,
        Cluster(sandbox.kubeconfig) as client,
        Operator(sandbox.operator_kubeconfig) as operator,
    ):
        yield sandbox, client, operator


@pytest.fixture(scope="module")
def release_1_36():
    with running("1.36") as parts:
        yield parts


@pytest.fixture
def sandbox(release_1_36):
    return release_1_36[0]


@pytest.fixture
def cluster(release_1_36):
    with release_1_36[1].fresh_namespace() as cluster:
        yield cluster


@pytest.fixture
def operator(release_1_36):
    return release_1_36[2]


def min_count(pod_group):
    return pod_group["spec"]["schedulingPolicy"]["gang"]["minCount"]


def group_of(cluster, pod):
    keys = (labels.PODGANG, labels.EPOCH, labels.COHORT)
    (found,) = cluster.list(POD_GROUP, ",".join(f"{key}={label(pod, key)}" for key in keys))
    return found


def assert_can_be_placed(cluster, pod):
    """The scheduler binds a pod only when its group has `minCount` members."""
    own = group_of(cluster, pod)
    members = [p for p in pods(cluster).values() if name_of(group_of(cluster, p)) == name_of(own)]
    assert len(members) >= min_count(own)


@pytest.mark.soak
def test_scaling_on_immutable_groups_restarts_no_pod_and_edits_no_group(cluster, watch):
    before = start(cluster, ten_pods(FULL), 10)
    assert list(map(min_count, cluster.list(POD_GROUP))) == [10]

    cluster.scale("pcsg", "s-0-x", 0)
    cluster.wait_for_pods(2)
    assert survivors(cluster, before) == named(before, "s-0-a")
    assert_can_be_placed(cluster, replace(cluster, "s-0-a-0"))

    watch.mark()
    cluster.scale("pcsg", "s-0-x", 3)
    cluster.scale("pclq", "s-0-a", 3)
    cluster.wait_for_pods(15)
    for name in watch.created():
        assert_can_be_placed(cluster, cluster.get("Pod", name))
    assert min_count(group_of(cluster, cluster.get("Pod", "s-0-x-0-b-0"))) >= 8
    assert watch.ready_deleted() == []
    for kind in NATIVE_KINDS:
        assert {obj["metadata"]["generation"] for obj in cluster.list(kind)} == {1}

    cluster.scale("pcsg", "s-0-x", 0)
    cluster.scale("pclq", "s-0-a", 0)
    cluster.eventually(lambda: not any(map(cluster.list, NATIVE_KINDS)), "every group to go")


def test_a_rollout_on_immutable_groups_leaves_no_unused_one(cluster, watch):
    manifest = ten_pods(MIN)
    before = start(cluster, manifest, 10, watch)

    cluster.apply(with_image(manifest, "app:2"))

    wait_for_update(cluster)
    assert sorted(watch.deleted()) == sorted(before)
    assert watch.lowest_available(manifest) == 1
    used = {name_of(group_of(cluster, pod)) for pod in cluster.wait_for_pods(10)}
    cluster.eventually(lambda: set(cluster.names(POD_GROUP)) == used, "unused groups to go")
    assert_can_be_placed(cluster, replace(cluster, "s-0-a-0"))


def test_an_absent_or_old_scheduler_is_reported_and_awaited(sandbox, cluster, watch):
    too_old = stand_in_crd(Kind("scheduling.run.ai", "podgroups", "PodGroup", ("v2alpha2",)))
    schema = too_old["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["properties"]["spec"] = {
        "type": "object",
        "properties": {"minMember": {"type": "integer"}},
    }
    sandbox.install_crds([too_old])
    for backend in ("kai", "koordinator"):
        cluster.apply(pcs(clique("a", 2), name=backend, backend=backend))

    start(cluster, pcs(clique("a")), 1)
    assert "0.15" in wait_for_reason(cluster, "pcs", "kai", "UnsuitableRelease")["message"]
    for kind, name in (("pcs", "koordinator"), (GANG, "koordinator-0")):
        refusal = cluster.wait_for_condition(kind, name, "Translated", "False")
        assert refusal["reason"] == "SchedulerNotInstalled"
    assert watch.created() == ["s-0-a-0"]

    kind = Kind("scheduling.sigs.k8s.io", "podgroups", "PodGroup", ("v1alpha1",))
    sandbox.install_crds([stand_in_crd(kind)])
    too_old["spec"]["versions"][0]["schema"] = stand_in_crd(kind)["spec"]["versions"][0]["schema"]
    cluster.apply(too_old)

    cluster.wait_for_pods(5)
    for backend in ("kai", "koordinator"):
        assert len(cluster.list(GROUPS[backend])) == 1
        cluster.wait_for_condition("pcs", backend, "Translated")


@pytest.mark.parametrize(("release", "kinds"), [("1.35", [WORKLOAD]), ("1.37", NATIVE_KINDS)])
def test_other_releases_reach_ready(release, kinds):
    with (
        running(release) as (_, client, _),
        client.fresh_namespace() as cluster,
        Invariants(cluster),
    ):
        start(cluster, ten_pods(FULL), 10)
        cluster.wait_for_condition("pcs", "s", "FullyEnforced")
        for kind in kinds:
            (made,) = cluster.list(kind)
            assert "'minCount': 10" in str(made["spec"])
