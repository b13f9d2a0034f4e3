"""A real API server, under strict field validation, against each scheduler's published CRDs."""

from dataclasses import replace

import pytest
import yaml

from grove_backends.backends import Cluster
from grove_backends.backends.core.registry import load_registry
from grove_backends.backends.core.settings import BackendSettings
from grove_backends.backends.core.translation import translate_binding
from grove_backends.sandbox import BlockingSandbox, Options
from grove_backends.testing.cluster import Cluster as Client
from tests.support.gangs import BUILT_IN, KEYS, RACK, built_in, random_podgang, run

pytestmark = pytest.mark.slow

RELEASES = {
    "kai-v0.17.0": "kai",
    "volcano-v1.11.0": "volcano",
    "volcano-v1.15.1": "volcano",
    "koordinator-v1.8.0": "koordinator",
    "scheduler-plugins-v0.34.7": "coscheduling",
}
OPTIONS = {"volcano": {"options": {"tiers": {RACK: 1}, "resourceQuota": True}}}


@pytest.fixture(scope="module")
def server(upstream):
    options = Options(nodes=0, stand_in_crds=False, stand_in_schedulers=False)
    with BlockingSandbox(options) as sandbox, Client(sandbox.kubeconfig) as client:
        yield sandbox, client


def published(folder):
    """The CRDs, and an offline cluster that serves them and nothing else."""
    crds = [yaml.safe_load(file.read_bytes()) for file in sorted(folder.glob("*.yaml"))]
    kinds = (*built_in().writes, *built_in().reads)
    cluster = Cluster.of(kinds, crds)
    served = dict.fromkeys(kinds, ()) | dict(cluster.served)
    return crds, replace(cluster, served=served, offline=True)


@pytest.mark.parametrize("release", RELEASES)
def test_every_rendered_object_is_accepted(server, upstream, release):
    sandbox, client = server
    crds, cluster = published(upstream / "crds" / release)
    for crd in crds:  # Another release's may be there.
        client.delete("CustomResourceDefinition", crd["metadata"]["name"])
        client.wait_gone("CustomResourceDefinition", crd["metadata"]["name"])
    sandbox.install_crds(crds)
    registry = load_registry(BackendSettings(configure=OPTIONS))
    binding = {"metadata": {"name": "dc"}, "spec": {"levels": [{"key": key} for key in KEYS]}}
    objects = list(translate_binding(registry, binding, cluster).objects)
    for seed in range(30):
        gang = random_podgang(seed)
        gang["metadata"]["namespace"] = "default"
        idle = {"minimums": {"gone": 0}} if seed == 0 else {}
        result = run(RELEASES[release], gang, cluster, registry, **idle)
        assert result.objects, result.blocker
        objects += result.objects
    for _, obj in objects:
        assert client.create(obj, dry_run=True)["spec"] == obj["spec"]


def test_kai_0_10_is_refused_with_a_reason(upstream):
    blocker = run("kai", cluster=published(upstream / "crds/kai-v0.10.0")[1]).blocker
    assert (blocker.reason, "0.15" in blocker.message) == ("UnsuitableRelease", True)


@pytest.mark.parametrize("backend", BUILT_IN)
def test_marked_pods_are_accepted(cluster, backend):
    for seed in range(8):
        # No API is assumed for `default`: the sandbox's release lacks the pod's group field.
        facts = Cluster() if backend == "default" else None
        gang = random_podgang(seed)
        gang["spec"]["priorityClassName"] = None
        for marks in run(backend, gang, facts).marks.values():
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}}
            pod = marks.apply(pod | {"spec": {"containers": [{"name": "c", "image": "busybox"}]}})
            stored = cluster.create(pod, dry_run=True)
            assert stored["spec"].get("affinity") == marks.spec.get("affinity")
