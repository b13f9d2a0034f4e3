"""A converted LeaderWorkerSet, and the Python client, with real containers."""

import json
import os
import subprocess
import sys

import pytest

from e2e.support.cluster import NAMESPACE, run
from e2e.support.waits import eventually
from tests.support.pages import ROOT, block

PYTHON = "python:3.11-slim"


@pytest.fixture(autouse=True)
def baseline(cluster, workloads):
    """The examples set no securityContext."""
    level = {"pod-security.kubernetes.io/enforce": "baseline"}
    cluster.patch(NAMESPACE, workloads.namespace, {"metadata": {"labels": level}})


def test_a_converted_leaderworkerset_serves(workloads):
    source = (ROOT / "examples/convert/leaderworkerset.yaml").read_text()
    command = sys.executable, "-m", "grove_backends", "convert", "-", "-o", "json"
    converted = run(*command, stdin=source.replace(PYTHON, workloads.image)).stdout
    workloads.start(json.loads(converted), pods=6)

    def answer(host):
        ask = f"import urllib.request as r; print(r.urlopen('http://{host}:8080').read().decode())"
        return workloads.inside("chat-0-group-0-worker-0", f'python -c "{ask}"').strip()

    for host in (
        "chat-0-group-0-leader-0.chat-0",
        "chat-1-group-0-leader-0.chat-1",
        "chat-leaders",
    ):
        eventually(lambda host=host: answer(host) == "['0', '1', '2'] of 3", f"{host} answers")


def test_the_python_guide_prints_every_rank_and_the_result(cluster, workloads, tmp_path):
    config = json.loads(
        cluster.kubectl("config", "view", "--minify", "--flatten", "-o=json").stdout
    )
    config["contexts"][0]["context"]["namespace"] = workloads.namespace
    (tmp_path / "config").write_text(json.dumps(config))
    guide = block("docs/python.md", "python").replace(PYTHON, workloads.image)

    printed = subprocess.check_output(
        [sys.executable, "-c", guide],
        env=os.environ | {"KUBECONFIG": str(tmp_path / "config")},
        text=True,
        timeout=300,
    ).splitlines()

    assert sorted(printed[:4]) == [f"[train-0-worker-{i}] rank {i} of 4" for i in range(4)]
    assert printed[4:] == block("docs/python.md", "text").splitlines()[2:]
