"""The pages hold no placeholder, and the output that they show is what the commands print."""

import re

import pytest
import yaml

from grove_backends.api import labels
from grove_backends.sandbox import BlockingSandbox, Options
from grove_backends.testing.cluster import Cluster
from tests.support.commands import run
from tests.support.moves import serving, start
from tests.support.pages import ROOT, block
from tests.support.steps import of_set, wait_at_rest

PLACEHOLDER = re.compile(r"@[A-Z][A-Z0-9_]*@|\b(?:TODO|TBD|FIXME|XXX|PLACEHOLDER)\b")


def test_no_page_holds_a_placeholder():
    pages = [*ROOT.glob("*.md")]
    pages += [p for top in ("docs", "charts", "examples") for p in (ROOT / top).rglob("*.md")]
    assert ROOT / "docs/backends/kai.md" in pages
    assert [
        f"{page.relative_to(ROOT)}: {found}"
        for page in pages
        for found in PLACEHOLDER.findall(page.read_text(encoding="utf-8"))
    ] == []


def timeless(text):
    return re.sub(r"\w{3} \d\d \d\d:\d\d:\d\d| \(\d+ times\)", "", text)


def prints_what_is_shown(cluster, page, command):
    """In a page, `...` stands for the rest of a line or, on a line of its own, for any lines."""
    session = block(f"docs/{page}", "console", f"$ grove-backends {command}")
    typed, *shown = timeless(session).splitlines()
    pattern = "".join(
        r"(.*\n)*" if line == "..." else re.sub(r"(\\\.){3}$", ".*", re.escape(line)) + "\n"
        for line in shown
    )
    result = run(cluster, *typed.split()[2:])
    assert (result.returncode, result.stderr) == (0, "")
    assert re.fullmatch(pattern, timeless(result.stdout)), f"{page} should show:\n{result.stdout}"
    return True


@pytest.fixture(scope="module")
def own_sandbox():
    with BlockingSandbox(Options(nodes=2)) as sandbox:
        yield sandbox


@pytest.fixture
def cluster(own_sandbox, start_operator):
    """In the namespace `default`, which is part of the names that the pages show."""
    start_operator(own_sandbox.operator_kubeconfig)
    with Cluster(own_sandbox.kubeconfig) as cluster:
        yield cluster


def on_kai(text):
    manifest = yaml.safe_load(text)
    manifest["metadata"]["labels"] = {labels.BACKEND: "kai"}
    return manifest


def test_the_scheduling_page_shows_what_explain_prints(cluster):
    cluster.apply(on_kai((ROOT / "examples/disaggregated.yaml").read_text()))
    cluster.wait_for_condition("pcs", "serving", "Available")

    cluster.eventually(lambda: prints_what_is_shown(cluster, "scheduling.md", "explain"))


def test_the_switching_page_shows_what_switch_prints(cluster):
    manifest = on_kai(block("docs/workloads.md", "yaml"))
    manifest["spec"]["replicas"] = 2
    cluster.apply(manifest)
    cluster.wait_for_pods(20, of_set("llm"))
    wait_at_rest(cluster, "llm")

    assert prints_what_is_shown(cluster, "switching.md", "switch")


def test_the_switching_page_shows_what_a_switch_of_many_sets_prints(cluster):
    for name, backend in {"embed": "kai", "query": "kai", "rerank": "volcano"}.items():
        manifest = serving(backend, replicas=2, name=name)
        manifest["metadata"]["labels"]["team"] = "search"
        start(cluster, manifest)

    assert prints_what_is_shown(cluster, "switching.md", "switch -l")
