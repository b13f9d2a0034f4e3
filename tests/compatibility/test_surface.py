"""All that docs/compatibility.md calls stable in the release is still there."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from grove_backends.sandbox.processes import free_ports
from tests.support.moves import relabel, serving, start, wait_arrived
from tests.support.probes import fetch
from tests.support.release import ROOT, pip_install, working_tree_python

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).with_name("surface.py")
# A fact of each part, which shows that the script still finds what it looks for.
KNOWN = {
    "python": "backends.Backend.render takes cluster at position 2",
    "commands": "grove-backends render -o json",
    "crds": "podcliquesets.grove.io/v1alpha1.spec.template.cliques[].spec.minAvailable",
    "labels": "grove.io/scheduler-backend",
    "configuration": "options of kueue.defaultQueue defaults to 'default'",
    "chart": "values.webhook.certManager.enabled may be boolean",
}
# Defaults that gave a wrong result. docs/operations.md says what an upgrade does about each.
CORRECTED = {
    # Kueue picks the nodes itself for such a queue, and our pod affinity could contradict it.
    "options of kueue.topologyAware defaults to False",
}


@pytest.fixture(scope="module")
def surfaces(release):
    pages = (release.source / "docs" / page for page in ("sandbox.md", "writing-a-backend.md"))
    words = {word for page in pages for word in re.findall(r"\w+", page.read_text())}
    return (
        json.loads(release.python(SCRIPT, release.source, *words)),
        json.loads(working_tree_python(SCRIPT, ROOT, *words)),
    )


@pytest.mark.parametrize("part", KNOWN)
def test_nothing_is_taken_away_and_nothing_more_is_required(surfaces, part):
    released, ours = (surface[part] for surface in surfaces)
    assert KNOWN[part] in released["offers"]

    assert sorted(set(released["offers"]) - set(ours["offers"]) - CORRECTED) == []
    assert [
        f"{owner} requires {name}"
        for owner, before in released["demands"].items()
        for name in ours["demands"].get(owner, ())
        if name not in before
    ] == []


def test_the_routes_answer_and_the_metrics_keep_their_names_and_labels(
    release, bare_cluster, start_operator
):
    page = (release.source / "docs/operations.md").read_text()
    routes = set(re.findall(r"`(/\w+)`", page))
    rows = re.findall(r"^\| `(grove_backends_\w+)` \|([^|]*)\|", page, re.MULTILINE)
    documented = {name: set(re.findall(r"\w+", cell)) for name, cell in rows}
    assert (len(routes), len(documented)) == (3, 12)
    (port,) = free_ports()
    start_operator(http_port=port, namespaces=[bare_cluster.namespace])
    start(bare_cluster, serving("kai", replicas=1))
    relabel(bare_cluster, "volcano")
    wait_arrived(bare_cluster, "volcano")

    assert {route: fetch(port, route)[0] for route in routes} == dict.fromkeys(routes, 200)
    served = {
        family.name + "_total" * (family.type == "counter"): {
            label for sample in family.samples for label in sample.labels if label != "le"
        }
        for family in text_string_to_metric_families(fetch(port, "/metrics")[1])
    }
    # With no webhook this has no sample, and so shows no label.
    documented["grove_backends_admission_reviews_total"] = set()
    assert [n for n, labels in documented.items() if n not in served or labels - served[n]] == []


def test_the_releases_example_plugin_and_template_pass_the_pure_conformance_checks(
    release, tmp_path
):
    examples = release.source / "examples"
    pip_install(examples / "plugin", tmp_path / "site")
    template = examples / "template-backend/coscheduling.yaml"
    (tmp_path / "test_examples.py").write_text(f"""
from grove_backends.testing import conformance

class TestPlugin(conformance.PureConformance):
    backend = "example"

class TestTemplate(conformance.PureConformance):
    backend = "coscheduling-template"
    settings = {{"templates": [{str(template)!r}]}}
""")

    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_examples.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, tmp_path / "site")))},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout
