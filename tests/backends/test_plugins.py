"""Plug-ins in a real operator: one installed as a package, one a template, and faulty ones."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from grove_backends.backends import Rendering
from grove_backends.backends.schedulers.coscheduling import Coscheduling
from grove_backends.testing.cluster import condition
from grove_backends.testing.conformance import workload

ROOT = Path(__file__).parents[2]
POD_GROUPS = "podgroups.scheduling.x-k8s.io"


class Faulty(Coscheduling):
    name = "faulty"
    scheduler_names = ("faulty",)

    def render(self, gang, cluster) -> Rendering:
        out = super().render(gang, cluster)
        match gang.podgang:
            case "raises-0":
                raise RuntimeError("out of cheese")
            case "kind-0":
                out.objects.append(
                    {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
                )
            case "namespace-0":
                out.objects[0]["metadata"]["namespace"] = "default"
        return out


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a Python that has examples/plugin installed."""
    target = tmp_path_factory.mktemp("site")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    install = [sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", target]
    subprocess.run([*install, ROOT / "examples/plugin"], check=True)
    return {"PYTHONPATH": os.pathsep.join(map(str, (target, ROOT)))}


def test_the_example_passes_the_pure_conformance_checks(installed):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "examples/plugin"]
    command += ["-k", "not (owns or repaired or switched)"]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | installed, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    "command", [["backends"], ["compare", "-"], ["render", "-"]], ids=lambda c: c[0]
)
def test_the_example_appears_in_the_commands(installed, command):
    done = subprocess.run(
        [sys.executable, "-m", "grove_backends", *command, "-o", "json"],
        input=json.dumps(workload("example")),
        env=os.environ | installed,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, '"example"' in done.stdout) == (0, True), done.stderr


def test_plugins_run_workloads_and_a_faulty_one_fails_only_its_own_gangs(
    installed, bare_cluster, start_operator
):
    settings = {
        "plugins": [f"tests.backends.{Path(__file__).stem}:Faulty"],
        "templates": [str(ROOT / "examples/template-backend/coscheduling.yaml")],
        # Names that the sandbox's scheduler answers to.
        "configure": {
            "example": {"schedulerNames": ["volcano"]},
            "faulty": {"schedulerNames": ["yunikorn"]},
        },
    }
    start_operator(
        config={"backends": settings}, env=installed, namespaces=[bare_cluster.namespace]
    )
    faults = {"raises": "out of cheese", "kind": "Secret", "namespace": "namespace 'default'"}
    healthy = {"package": "example", "template": "coscheduling-template", "spared": "faulty"}
    for name, backend in (dict.fromkeys(faults, "faulty") | healthy).items():
        bare_cluster.apply(workload(backend, name))

    for name, words in faults.items():
        found = bare_cluster.wait_for_condition("PodGang", f"{name}-0", "Translated", "False")
        assert (found["reason"], words in found["message"]) == ("BackendFailed", True)
    pods = bare_cluster.wait_for_pods(9)
    groups = {pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] for pod in pods}
    assert sorted(groups) == bare_cluster.names(POD_GROUPS)
    for name, backend in healthy.items():
        gang = bare_cluster.wait_for(
            "PodGang", f"{name}-0", lambda gang: condition(gang, "Ready")["status"] == "True"
        )
        assert gang["status"]["backend"] == backend
    assert bare_cluster.names("Secret") == bare_cluster.within("default").names(POD_GROUPS) == []
