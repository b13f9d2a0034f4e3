"""kubectl and Helm wait for a set, by the commands of docs/gitops.md."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from grove_backends.sandbox import START_AFTER
from grove_backends.testing.cluster import condition, is_ready
from tests.support.helm import program
from tests.support.invariants import GANG
from tests.support.sets import clique, group, pcs, regrouped, with_clique, with_image
from tests.support.steps import images, pods, start, wait_for_reason, wait_for_status
from tests.support.true_status import is_current

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


@pytest.fixture
def shell(sandbox, cluster, tmp_path):
    """Runs the page's command that has these words. Of a repeated flag, the last counts."""
    commands = re.findall(r"```sh\n(.*?)\n```", (ROOT / "docs/gitops.md").read_text(), re.DOTALL)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = [str(Path(sandbox.kubectl).parent), str(program(4).parent), os.environ["PATH"]]
    env = {"PATH": os.pathsep.join(path), "KUBECONFIG": str(sandbox.kubeconfig), "HOME": tmp_path}

    def run(words, *flags):
        (command,) = (command for command in commands if words in command)
        arguments = [*command.split(), "-n", cluster.namespace, *flags]
        return subprocess.run(arguments, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


@pytest.fixture
def helm(shell, tmp_path):
    chart = tmp_path / "llm"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: llm, version: 1.0.0}")

    def release(manifest, timeout="60s"):
        (chart / "templates/set.yaml").write_text(json.dumps(manifest))
        return shell("helm upgrade", "--timeout", timeout)

    return release


def llm(**fields):
    slow = {"annotations": {START_AFTER: "0.2"}, **fields}
    cliques = clique("a", 2, 1, **slow), clique("b", **slow)
    return pcs(*cliques, name="llm", groups=[group("x", "b")], backend="kai")


def test_helm_waits_for_an_install_and_a_rollout_and_fails_on_what_cannot_run(cluster, watch, helm):
    done = helm(llm())
    assert done.returncode == 0, done.stderr
    assert sum(map(is_ready, pods(cluster, "llm").values())) == 3

    done = helm(with_image(llm(), "app:2"))
    assert done.returncode == 0, done.stderr
    assert list(images(cluster, "llm").values()) == ["app:2"] * 3
    assert all(map(is_ready, pods(cluster, "llm").values()))

    done = helm(regrouped(llm(), "a"), timeout="20s")
    assert done.returncode == 1
    assert "Failed" in done.stderr


def test_helm_and_kubectl_wait_in_vain_while_there_is_no_room(cluster, watch, room, helm, shell):
    room.close()

    done = helm(llm(pod=room.pod), timeout="2s")

    assert done.returncode == 1
    assert "deadline exceeded" in done.stderr
    wait_for_reason(cluster, "pcs", "llm", "NoRoom")
    assert shell("kubectl wait", "--timeout", "0").returncode == 1
    room.open()
    assert shell("kubectl wait", "--timeout", "60s").returncode == 0
    assert sum(map(is_ready, pods(cluster, "llm").values())) == 3


def test_invariant_14_a_scale_out_is_not_available_before_its_replicas(cluster, watch, room, shell):
    start(cluster, pcs(clique("a", pod=room.pod), name="llm"), 1)
    cluster.wait_for_condition("pcs", "llm", "Ready")
    room.close()

    cluster.scale("pcs", "llm", 10)

    assert shell("kubectl wait", "--timeout", "0").returncode == 1
    live = cluster.wait_for("pcs", "llm", is_current)
    assert condition(live, "Available")["message"].startswith("1 of 10")


def test_invariant_14_a_restart_shows_in_the_children_before_it_is_observed(cluster, watch, room):
    """Dynamo takes a restart to be over once the set is observed and the counts agree."""
    manifest = pcs(clique("a", 3, 1, pod=room.pod), clique("b"), groups=[group("x", "b")])
    start(cluster, manifest, 4)
    # While a pod is unready, status that records no decision is put off.
    cluster.steer("s-0-a-2", "unready")
    wait_for_status(cluster, "pclq", "s-0-a", readyReplicas=2)

    cluster.apply(with_clique(manifest, "b", annotations={START_AFTER: "never"}))

    cluster.wait_for("pcs", "s", is_current)
    assert cluster.get("pcsg", "s-0-x")["status"]["updatedReplicas"] == 0


def test_an_unreachable_node_is_named_and_its_gang_is_not_running(sandbox, cluster, watch, room):
    start(cluster, pcs(clique("a", 2, pod=room.pod)), 2)

    sandbox.fail_node(room.name)

    assert room.name in wait_for_reason(cluster, "pcs", "s", "NodeUnreachable")["message"]
    wait_for_status(cluster, GANG, "s-0", phase="Starting")
    sandbox.recover_node(room.name)
    cluster.wait_for_condition("pcs", "s", "Ready")


def test_the_health_check_is_added_to_argocds_configuration(cluster, shell):
    kind = {"apiVersion": "v1", "kind": "ConfigMap"}
    cluster.create({**kind, "metadata": {"name": "argocd-cm"}, "data": {"url": "kept"}})

    done = shell("argocd-cm")

    assert done.returncode == 0, done.stderr
    keys = {"url", "resource.customizations.health.grove.io_PodCliqueSet"}
    assert cluster.get("ConfigMap", "argocd-cm")["data"].keys() == keys
