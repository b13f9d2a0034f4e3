"""The stored PodGang and the cluster's facts are a backend's whole input."""

import asyncio

import pytest

from grove_backends.api import labels
from grove_backends.backends.core.registry import load_registry
from grove_backends.kube.client import Client
from grove_backends.objects.diff import content, covers
from grove_backends.operator.facts import read_facts
from grove_backends.plan.gang.rendering import render
from grove_backends.plan.world import World
from grove_backends.testing.cluster import condition
from tests.support.invariants import GANG, label, name_of
from tests.support.sets import MIX, ten_pods
from tests.support.steps import pods, start, wait_at_rest

pytestmark = pytest.mark.slow

REGISTRY = load_registry()


def facts(cluster):
    async def read():
        async with await Client.connect(cluster.kubeconfig) as client:
            return await read_facts(client, REGISTRY, REGISTRY.names)

    return asyncio.run(read())


@pytest.mark.parametrize("backend", REGISTRY.names)
def test_a_podgang_read_back_renders_the_live_objects_and_marks(sandbox, cluster, watch, backend):
    sandbox.add_local_queue(cluster.namespace)
    manifest = ten_pods(MIX, backend=backend, schedulingPolicy={"placement": "Pack"})
    manifest["metadata"]["annotations"] = {"example.com/team": "research"}
    start(cluster, manifest, 10)
    wait_at_rest(cluster)
    world = World(REGISTRY, facts(cluster))

    rendered = {
        (name_of(podgang), str(cohort)): translation
        for podgang in cluster.list(GANG)
        for cohort, translation in render(podgang, world).items()
    }

    objects = {(k, name_of(o)): o for t in rendered.values() for k, o in t.objects}
    served = [kind for kind in REGISTRY.get(backend).writes if world.cluster.version(kind)]
    live = {(kind, name_of(obj)): obj for kind in served for obj in cluster.list(str(kind))}
    assert objects.keys() == live.keys()
    assert bool(live) == bool(served)
    for key, obj in objects.items():
        assert covers(content(obj), live[key]), key
    for pod in pods(cluster).values():
        translation = rendered[label(pod, labels.PODGANG), label(pod, labels.COHORT)]
        marks = translation.marks[label(pod, labels.CLIQUE)]
        assert marks.labels.items() <= pod["metadata"]["labels"].items()
        assert marks.annotations.items() <= pod["metadata"].get("annotations", {}).items()
        assert marks.spec["schedulerName"] == pod["spec"]["schedulerName"]


def test_an_invalid_edit_of_a_hand_written_gang_is_refused_and_changes_nothing(cluster, watch):
    kind, role = "podgroups.scheduling.volcano.sh", {"name": "w", "minReplicas": 8}
    podgang = {
        "apiVersion": "scheduler.grove.io/v1alpha1",
        "kind": "PodGang",
        "metadata": {"name": "mine", "labels": {labels.BACKEND: "volcano"}},
        "spec": {"podgroups": [role]},
    }
    cluster.apply(podgang)
    cluster.wait_for(GANG, "mine", lambda gang: gang["status"]["schedulerObjects"])

    cluster.apply({**podgang, "spec": {"podgroups": [role, {**role, "minReplicas": 1}]}})

    cluster.wait_for_condition(GANG, "mine", "Translated", "False")
    refusal = condition(cluster.get(GANG, "mine"), "Translated")
    assert refusal["reason"] == "InvalidSpec"
    assert "spec.podgroups[1].name" in refusal["message"]
    assert [group["spec"]["minMember"] for group in cluster.list(kind)] == [8]
