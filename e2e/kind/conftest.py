"""Builds the image, creates a kind cluster, installs the chart, and removes it all afterwards.

E2E_KUBECONFIG (with E2E_IMAGE, and perhaps E2E_CONTEXT) names a cluster to use instead.
"""

import os
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from e2e.kind.stand_ins import stand_in_apis, stand_in_scheduler
from e2e.kind.workloads import Workloads
from e2e.support import builders
from e2e.support.cluster import CRD, NAMESPACE, SET, Cluster
from e2e.support.kind import ROOT, build_image, kind_cluster
from e2e.support.release import Release

DIAGNOSTICS = Path(os.environ.get("E2E_DIAGNOSTICS") or ROOT / "build" / "e2e")
EXISTING = os.environ.get("E2E_KUBECONFIG")
IMAGE, UPGRADED_IMAGE = "grove-backends:e2e", "grove-backends:e2e-next"
_CLUSTER = pytest.StashKey[Cluster]()


@pytest.fixture(scope="session")
def image():
    if not EXISTING:
        return IMAGE
    if not os.environ.get("E2E_IMAGE"):
        pytest.exit("E2E_KUBECONFIG needs E2E_IMAGE: a REPOSITORY:TAG that its nodes can pull", 2)
    return os.environ["E2E_IMAGE"]


@pytest.fixture(scope="session")
def upgraded_image(image):
    return image if EXISTING else UPGRADED_IMAGE


@pytest.fixture(scope="session")
def cluster(request, image, tmp_path_factory):
    tools = ["kubectl", "helm"] if EXISTING else ["kubectl", "helm", "docker", "kind"]
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        pytest.exit(f"the end-to-end tests need these on PATH: {', '.join(missing)}", 2)
    folder = tmp_path_factory.mktemp("cluster")
    with ExitStack() as stack:
        if EXISTING:
            cluster = Cluster(Path(EXISTING), os.environ.get("E2E_CONTEXT"), folder / "apis")
            if cluster.serves(SET) and (cluster.list(SET) or _has_operator(cluster)):
                pytest.exit("that cluster has PodCliqueSets or an operator; use a spare one", 2)
        else:
            build_image(IMAGE, UPGRADED_IMAGE)
            images = IMAGE, UPGRADED_IMAGE
            stack.enter_context(kind_cluster(folder / "kubeconfig", *images, workers=2))
            cluster = Cluster(folder / "kubeconfig", None, folder / "apis")
        request.config.stash[_CLUSTER] = cluster
        yield cluster
        del request.config.stash[_CLUSTER]


def _has_operator(cluster):
    names = "app.kubernetes.io/name in (grove-backends, grove-operator)"
    return cluster.list(("apps/v1", "Deployment"), labels=names)


@pytest.fixture(scope="session")
def release(cluster, image):
    home = cluster.create(builders.namespace("e2e-operator-"))["metadata"]["name"]
    release = Release(cluster, home, image)
    before = {crd["metadata"]["name"] for crd in cluster.list(CRD)}
    with stand_in_apis(cluster):
        try:
            release.install()
        except AssertionError:
            _save_diagnostics(cluster, "install")
            raise
        else:
            yield release
        finally:
            if EXISTING:
                release.uninstall()
                cluster.delete(NAMESPACE, home)
                for name in {crd["metadata"]["name"] for crd in cluster.list(CRD)} - before:
                    if name.endswith(".grove.io"):
                        cluster.delete(CRD, name)


@pytest.fixture
def workloads(cluster, release, image):
    """A new namespace at the `restricted` level."""
    namespace = cluster.create(builders.namespace())["metadata"]["name"]
    with stand_in_scheduler(cluster, namespace):
        yield Workloads(cluster, namespace, image)
    denied = re.findall(r"cannot \w+ resource .*", release.logs())
    cluster.delete(NAMESPACE, namespace)
    assert not denied, "the chart's service account lacks a permission"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (cluster := item.config.stash.get(_CLUSTER, None)):
        folder = _save_diagnostics(cluster, re.sub(r"\W+", "-", item.name))
        report.sections.append(("diagnostics", str(folder)))
    return report


def _save_diagnostics(cluster, name):
    """Only from the tests' own namespaces: an existing cluster may hold other people's data."""
    folder = DIAGNOSTICS / name
    folder.mkdir(parents=True, exist_ok=True)
    kinds = "podcliquesets,podcliques,podcliquescalinggroups,podgangs,pods"
    commands = {
        "objects.yaml": ["get", kinds, "--output=yaml"],
        "events.txt": ["events"],
        "logs.txt": ["logs", "-l=!none", "--all-containers", "--prefix", "--tail=2000"],
        "previous-logs.txt": ["logs", "-l=!none", "--previous", "--prefix", "--tail=200"],
    }
    namespaces = cluster.kubectl("get", "namespaces", "--output=name", check=False).stdout
    for namespace in re.findall(r"/(e2e-\S+)", namespaces):
        for file, command in commands.items():
            lenient = ["--ignore-errors"] if command[0] == "logs" else []
            done = cluster.kubectl("-n", namespace, *command, *lenient, check=False)
            (folder / f"{namespace}-{file}").write_text(done.stdout + done.stderr)
    return folder
