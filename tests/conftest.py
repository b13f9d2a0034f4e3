"""Fixtures for every test. Those that start a sandbox do so on first use, once a session."""

import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from grove_backends.sandbox import BlockingSandbox, Options
from grove_backends.testing.cluster import Cluster
from grove_backends.testing.operator import Operator
from tests.support.steps import PATIENT

OPERATOR_LOGS = pytest.StashKey[list]()
# A test that takes one of these starts an operator or a control plane that others do not share.
SLOW_FIXTURES = {"start_operator", "bare_sandbox", "own_sandbox"}
SANDBOX_FIXTURES = {"sandbox", "bare_sandbox", "own_sandbox"}
# Each file goes to one worker, so a long one must not begin last.
RUN_FIRST = ("tests/faults", "tests/compatibility", "tests/operator", "tests/cli")


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="Run only tests that start no process.")


@pytest.hookimpl(tryfirst=True)  # Before `-m` reads the markers.
def pytest_collection_modifyitems(config, items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: not item.nodeid.startswith(RUN_FIRST))
    if not config.getoption("--fast"):
        return
    left_out = {
        item
        for item in items
        if SANDBOX_FIXTURES.intersection(item.fixturenames) or item.get_closest_marker("slow")
    }
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
    sys.addaudithook(_skip_at_a_new_process)


def _skip_at_a_new_process(event, _):
    if event == "subprocess.Popen" and "PYTEST_CURRENT_TEST" in os.environ:
        pytest.skip("it starts a process, which --fast leaves to `make test`")


def pytest_configure():
    # The control planes then spend far less CPU on collecting garbage, and more memory.
    os.environ.setdefault("GOGC", "400")
    # A shell's background job ignores SIGINT, and so would the commands that tests send it to.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def upstream():
    """The folder of other projects' published schemas and samples."""
    folder = os.environ.get("GROVE_UPSTREAM_DATA")
    if not folder:
        pytest.skip("GROVE_UPSTREAM_DATA does not name a folder of upstream schemas and samples")
    return Path(folder).resolve()


def _sandbox(tmp_path_factory):
    return BlockingSandbox(Options(audit_log=tmp_path_factory.mktemp("audit") / "audit.log"))


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    """The shared sandbox, which `operator` serves. Leave its nodes and CRDs as you found them."""
    with _sandbox(tmp_path_factory) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def sandbox_client(sandbox):
    with Cluster(sandbox.kubeconfig) as cluster:
        yield cluster


@pytest.fixture
def cluster(sandbox_client):
    """A client of `sandbox`, in a namespace of this test's own."""
    with sandbox_client.fresh_namespace() as cluster:
        yield cluster


@pytest.fixture
def namespace(cluster):
    return cluster.namespace


@pytest.fixture(scope="session")
def operator(sandbox):
    """The shared operator. A test that stops or configures one uses `start_operator`."""
    with Operator(sandbox.operator_kubeconfig, config=PATIENT) as operator:
        yield operator


@pytest.fixture(scope="session")
def bare_sandbox(tmp_path_factory):
    """A second sandbox, which no operator serves unless the test starts one."""
    with _sandbox(tmp_path_factory) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def bare_sandbox_client(bare_sandbox):
    with Cluster(bare_sandbox.kubeconfig) as cluster:
        yield cluster


@pytest.fixture
def bare_cluster(bare_sandbox_client):
    """A client of `bare_sandbox`, in a namespace of this test's own."""
    with bare_sandbox_client.fresh_namespace() as cluster:
        yield cluster


@pytest.fixture
def start_operator(request):
    """Starts operators that end with the test; on `bare_sandbox`, unless given a kubeconfig.

    The release knows no audit, so it is started with `patient=False`.
    """
    with ExitStack() as operators:

        def start(kubeconfig=None, *, patient=True, **options):
            kubeconfig = kubeconfig or request.getfixturevalue("bare_sandbox").operator_kubeconfig
            if patient and not isinstance(config := options.get("config") or {}, Path):
                options["config"] = PATIENT | config
            operator = operators.enter_context(Operator(kubeconfig, **options))
            request.node.stash.setdefault(OPERATOR_LOGS, []).append((operator, 0))
            return operator

        yield start


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Show what each operator logged during a test that fails."""
    logs = item.stash.setdefault(OPERATOR_LOGS, [])
    for value in getattr(item, "funcargs", {}).values():
        if isinstance(value, Operator) and all(value is not known for known, _ in logs):
            logs.append((value, value.log_file.stat().st_size if value.running else 0))
    try:
        return (yield)
    except BaseException:
        for operator, since in logs:
            state = "running" if operator.running else f"exited {operator.process.returncode}"
            item.add_report_section("call", f"operator ({state})", operator.log(since)[-12000:])
        raise
