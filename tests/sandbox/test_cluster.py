import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from grove_backends.backends.core.registry import load_registry
from grove_backends.kube.client import ApiError
from grove_backends.objects.kinds import Kind
from grove_backends.sandbox import BlockingSandbox, Options, SandboxError, stand_in_crd
from grove_backends.sandbox.binaries import find_binaries
from grove_backends.testing.cluster import Cluster

pytestmark = pytest.mark.slow

WIDGETS = Kind("example.com", "widgets", "Widget", ("v1",))


def manifest(kind, name, api_version="v1", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def pod(name, scheduler):
    spec = {"schedulerName": scheduler, "containers": [{"name": "main", "image": "app"}]}
    return manifest("Pod", name, spec=spec)


def test_every_backend_has_its_scheduler_and_kinds(bare_cluster):
    registry = load_registry()
    names = {name for backend in registry for name in backend.scheduler_names}
    for name in names:
        bare_cluster.create(pod(name, name))
    assert len(bare_cluster.wait_for_pods(len(names))) >= 6
    needed = {f"{kind.plural}.{kind.group}" for kind in (*registry.writes, *registry.reads)}
    missing = needed - set(bare_cluster.names("crd"))
    assert {name.partition(".")[2] for name in missing} == {"scheduling.k8s.io"}
    assert bare_cluster.get("queues.scheduling.volcano.sh", "default")["status"]["state"] == "Open"


def test_a_service_account_has_only_its_own_rights(bare_sandbox, bare_cluster):
    kubeconfig = bare_sandbox.service_account_kubeconfig(bare_cluster.namespace, "default")
    with (
        Cluster(kubeconfig, bare_cluster.namespace) as limited,
        pytest.raises(ApiError, match="403"),
    ):
        limited.list("Pod")


def test_every_namespace_has_the_certificate_that_verifies_the_server(bare_sandbox, bare_cluster):
    trusted = json.loads(bare_sandbox.kubeconfig.read_text())["clusters"][0]["cluster"]
    for cluster in (bare_cluster, bare_cluster.within("default")):
        published = cluster.wait_for("ConfigMap", "kube-root-ca.crt")["data"]["ca.crt"]
        assert published == Path(trusted["certificate-authority"]).read_text()


def test_a_failed_wait_shows_the_namespace(bare_cluster):
    bare_cluster.create(pod("stuck", "nobody"))
    with pytest.raises(AssertionError, match=r"(?s)exactly 1 pods.*Pod stuck Pending"):
        bare_cluster.wait_for_pods(1, timeout=0)
    with pytest.raises(ValueError, match=r"ambiguous.*podgroups\.scheduling\.run\.ai"):
        bare_cluster.list("PodGroup")


def test_options(tmp_path):
    (tmp_path / "widgets.json").write_text(json.dumps(stand_in_crd(WIDGETS)))
    options = Options(
        nodes=1,
        gpus=2,
        capacity={"pods": "5000"},
        stand_in_schedulers=False,
        scheduler_names=["custom"],
        stand_in_crds=False,
        crds=[tmp_path],
        workload_api="1.36",
    )
    with BlockingSandbox(options) as sandbox, Cluster(sandbox.kubeconfig) as cluster:
        (node,) = cluster.list("Node")
        assert {"nvidia.com/gpu": "2", "pods": "5k"}.items() <= node["status"]["capacity"].items()
        assert cluster.resource("PodGroup").api_version() == "scheduling.k8s.io/v1alpha2"

        owner = cluster.create(manifest("Widget", "owner", "example.com/v1"))
        reference = {"apiVersion": "example.com/v1", "kind": "Widget", "name": "owner"}
        owned = pod("owned", "custom")
        owned["metadata"]["ownerReferences"] = [reference | {"uid": owner["metadata"]["uid"]}]
        cluster.create(pod("unserved", "volcano"))
        cluster.create(owned)
        cluster.wait_for_condition("Pod", "owned", "Ready")
        assert "nodeName" not in cluster.get("Pod", "unserved")["spec"]
        cluster.delete("Widget", "owner")
        cluster.wait_gone("Pod", "owned")
    assert not sandbox.directory.exists()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_command_cleans_up_on_ctrl_c():
    command = [sys.executable, "-m", "grove_backends", "sandbox", "--no-operator", "--nodes=2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            script = process.stdout.readline() + process.stdout.readline()
            script += 'echo "$KUBECONFIG"\nkubectl get nodes -o name\n'
            shell = subprocess.run(["sh"], input=script, capture_output=True, text=True, check=True)
            kubeconfig, *nodes = shell.stdout.split()
            server = json.loads(Path(kubeconfig).read_text())["clusters"][0]["cluster"]["server"]
        finally:
            process.send_signal(signal.SIGINT)
    assert (process.returncode, nodes) == (0, ["node/node-0", "node/node-1"])
    assert not listening(urlsplit(server).port)
    assert not Path(kubeconfig).parent.exists()


def test_children_and_files_do_not_outlive_a_killed_parent(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    parent = f"""
from grove_backends.sandbox.processes import ProcessGroup
group = ProcessGroup()
group.start("child", ["sh", "-c", 'exec sleep 600 > "$0"', {str(pipe)!r}])
print(group.directory, flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", parent], text=True, **pipes) as process:
        directory = Path(process.stdout.readline().strip())
        with pipe.open() as held_by_the_child:
            process.kill()
            assert held_by_the_child.read() == ""
    assert not directory.exists()


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "cannot read"), ("{", "cannot read"), ("a: 1", "holds no")]
)
def test_a_bad_crd_file_is_named(tmp_path, content, cause):
    file = tmp_path / "crd.yaml"
    if content:
        file.write_text(content)
    with pytest.raises(SandboxError, match=cause), BlockingSandbox(Options(crds=[file])):
        pass


def test_an_empty_assets_folder_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    with pytest.raises(SandboxError, match="no Kubernetes programs"):
        asyncio.run(find_binaries())


def test_a_program_that_dies_is_reported_with_its_last_words(tmp_path, monkeypatch):
    etcd = tmp_path / "etcd"
    etcd.write_text("#!/bin/sh\necho no space left\nexit 3\n")
    etcd.chmod(0o755)
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    with (
        pytest.raises(SandboxError, match="etcd exited with status 3:\nno space"),
        BlockingSandbox(),
    ):
        pass
