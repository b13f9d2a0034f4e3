"""Grove's own sample manifests run unchanged."""

import pytest
import yaml

from grove_backends.api import labels
from grove_backends.testing.cluster import condition
from tests.support.sets import BACKENDS

pytestmark = pytest.mark.slow


def grove_names(manifest):
    """The hostnames of a sample's pods and its gangs' names, by Grove's naming rules."""
    name, template = manifest["metadata"]["name"], manifest["spec"]["template"]
    sizes = {c["name"]: c["spec"]["replicas"] for c in template["cliques"]}
    pods, gangs = set(), set()
    for i in range(manifest["spec"]["replicas"]):
        gangs.add(f"{name}-{i}")
        prefixes = {clique: [f"{name}-{i}"] for clique in sizes}
        for group in template.get("podCliqueScalingGroups", ()):
            full, count = f"{name}-{i}-{group['name']}", group.get("replicas", 1)
            gangs.update(f"{full}-{j}" for j in range(count - group.get("minAvailable", 1)))
            prefixes.update(
                {c: [f"{full}-{j}" for j in range(count)] for c in group["cliqueNames"]}
            )
        pods.update(f"{p}-{c}-{k}" for c in sizes for p in prefixes[c] for k in range(sizes[c]))
    return pods, gangs


@pytest.mark.parametrize(
    "backend", [b if b == "volcano" else pytest.param(b, marks=pytest.mark.soak) for b in BACKENDS]
)
def test_every_sample_reaches_ready(cluster, operator, upstream, backend):
    files = sorted((upstream / "grove-samples").glob("*.yaml"))
    samples = [yaml.safe_load(file.read_text()) for file in files]
    assert len(samples) == 11
    pods, gangs = set(), set()
    for sample in samples:
        sample["metadata"].setdefault("labels", {})[labels.BACKEND] = backend
        cluster.apply(sample)
        own_pods, own_gangs = grove_names(sample)
        pods |= own_pods
        gangs |= own_gangs

    running = cluster.wait_for_pods(len(pods))

    assert {pod["spec"]["hostname"] for pod in running} == pods
    assert {pod["metadata"]["labels"][labels.BACKEND] for pod in running} == {backend}
    assert set(cluster.names("podgangs.scheduler.grove.io")) == gangs
    for sample in samples:
        live = cluster.wait_for(
            "pcs",
            sample["metadata"]["name"],
            lambda s: condition(s, "Available")["status"] == "True",
        )
        assert live["status"]["availableReplicas"] == sample["spec"]["replicas"]
        assert condition(live, "Translated")["status"] == "True"
