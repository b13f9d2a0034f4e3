"""The same tests for every backend, against real schedulers and a running operator.

KUBECONFIG    the cluster, at its current context. There is no default.
E2E_INSTALL   backends whose charts to install on a new kind cluster, which is then used instead.
E2E_BACKENDS  the backends to test. By default those installed, else all.
E2E_FAULT     what is wrong with the cluster on purpose, for test_misconfigured.py.
"""

import functools
import json
import os
import re
from pathlib import Path

import pytest

from e2e.schedulers.charts import CHARTS, install
from e2e.schedulers.sites import Site
from e2e.support import builders
from e2e.support.cluster import EVENT, GANG, POD, SET, Cluster
from e2e.support.kind import ROOT, build_image, kind_cluster
from e2e.support.release import Release
from e2e.support.waits import eventually
from grove_backends.backends.core.capabilities import capabilities
from grove_backends.backends.core.registry import load_registry

DIAGNOSTICS = Path(os.environ.get("E2E_DIAGNOSTICS") or ROOT / "build" / "e2e")
IMAGE = "grove-backends:e2e"
REGISTRY = load_registry()
ANSWER_SECONDS = 60


def _names(variable, known):
    names = os.environ.get(variable, "").replace(",", " ").split()
    if unknown := [name for name in names if name not in known]:
        raise pytest.UsageError(f"{variable} names {unknown[0]!r}; choose from {', '.join(known)}")
    return names


INSTALL = _names("E2E_INSTALL", CHARTS)
BACKENDS = _names("E2E_BACKENDS", REGISTRY.names) or INSTALL or list(REGISTRY.names)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    if INSTALL:
        build_image(IMAGE)
        with kind_cluster(folder / "kubeconfig", IMAGE):
            cluster = Cluster(folder / "kubeconfig", None, folder / "apis")
            for backend in INSTALL:
                install(cluster, backend)
            home = cluster.create(builders.namespace("e2e-operator-"))["metadata"]["name"]
            Release(cluster, home, IMAGE).install()
            yield cluster
        return
    kubeconfig = Path(os.environ.get("KUBECONFIG", ""))
    if not kubeconfig.is_file():
        pytest.exit("set KUBECONFIG to one file that names a spare cluster, or E2E_INSTALL", 2)
    cluster = Cluster(kubeconfig, None, folder / "apis")
    if not cluster.serves(SET):
        pytest.exit("that cluster does not serve PodCliqueSets; install the operator first", 2)
    yield cluster


@pytest.fixture(scope="session")
def silence(cluster):
    """Why a backend's scheduler does not answer, or None if it binds a gang of one."""

    @functools.cache
    def ask(backend):
        for kind in REGISTRY.get(backend).writes[:1]:
            if not any(cluster.serves((f"{kind.group}/{v}", kind.kind)) for v in kind.versions):
                return f"{backend}: the cluster does not serve {kind}"
        with Site(cluster, backend) as site:
            site.add_nodes(1)
            site.create("probe", site.clique("a"))
            eventually(lambda: site.get(GANG, "probe-0"), "the operator makes a PodGang")
            try:
                eventually(site.bound, "a pod is bound", ANSWER_SECONDS)
            except AssertionError:
                why = site.waiting("probe-0").get("message")
                return f"{backend}: no scheduler bound a lone pod in {ANSWER_SECONDS} s: {why}"
        return None

    return ask


@pytest.fixture(scope="session", params=BACKENDS)
def backend(request, silence):
    if reason := silence(request.param):
        pytest.skip(reason)
    return request.param


@pytest.fixture
def other_backend(backend, silence):
    """The next one whose scheduler answers."""
    position = BACKENDS.index(backend)
    others = BACKENDS[position + 1 :] + BACKENDS[:position]
    found = next((other for other in others if not silence(other)), None)
    return found or pytest.skip("no second scheduler answers")


@pytest.fixture(scope="session")
def promises(backend):
    """The backend's row of the capability table."""
    return capabilities(REGISTRY)[backend]


@pytest.fixture
def site(cluster, backend):
    with Site(cluster, backend) as site:
        yield site
        events = (event for name in site.namespaces for event in cluster.list(EVENT, name))
        alarms = [event["message"] for event in events if event.get("reason") == "PromiseBroken"]
        assert site.breaks_promises or not alarms, "the scheduler, or else the audit, is wrong"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when == "call" and (site := item.funcargs.get("site")):
        kinds = [SET, GANG, POD, EVENT]
        for kind in REGISTRY.get(site.backend).writes:
            kinds += [(f"{kind.group}/{version}", kind.kind) for version in kind.versions]
        objects = {
            f"{kind[1]}.{kind[0]}": [o for n in site.namespaces for o in site.cluster.list(kind, n)]
            for kind in filter(site.cluster.serves, kinds)
        }
        DIAGNOSTICS.mkdir(parents=True, exist_ok=True)
        file = DIAGNOSTICS / (re.sub(r"\W+", "-", item.name) + "objects.json")
        file.write_text(json.dumps(objects, indent=1))
        report.sections.append(("diagnostics", str(file)))
    return report
