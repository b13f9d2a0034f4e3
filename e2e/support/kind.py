"""The image, and a kind cluster that holds it."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from e2e.support.cluster import run

ROOT = Path(__file__).parents[2]
# What `make framework-packages` fetches, and where the node has it.
PACKAGES, PACKAGES_ON_NODE = ROOT / "build" / "frameworks", "/frameworks"
# The label and the taint of a worker, which only a test that drains it puts pods on.
WORKER = "e2e.grove.io/worker"


def build_image(*tags: str) -> None:
    assert list(ROOT.glob("wheels/grove_backends-*.whl")), "no wheels yet: run `make wheels`"
    base = ["--build-arg", "BASE_IMAGE"] if os.environ.get("BASE_IMAGE") else []
    run("docker", "build", *base, *(f"--tag={tag}" for tag in tags), ROOT)


@contextmanager
def kind_cluster(kubeconfig: Path, *images: str, workers: int = 0) -> Iterator[str]:
    """Yields the name of a new cluster. No kubeconfig but the given one is touched."""
    name = f"grove-e2e-{secrets.token_hex(3)}"
    ours = ["--name", name, "--kubeconfig", kubeconfig]
    node = ["--image", image] if (image := os.environ.get("KIND_NODE_IMAGE")) else []
    # On a busy machine a lone controller manager or scheduler would only lose its lease.
    no_election = {"extraArgs": {"leader-elect": "false"}}
    patch = {
        "kind": "ClusterConfiguration",
        "controllerManager": no_election,
        "scheduler": no_election,
    }
    tainted = {"taints": [{"key": WORKER, "effect": "NoSchedule"}]}
    patches = [
        patch,
        {"kind": "InitConfiguration", "nodeRegistration": {"taints": []}},
        {"kind": "JoinConfiguration", "nodeRegistration": tainted},
    ]
    first: dict[str, object] = {"role": "control-plane"}
    if os.environ.get("E2E_FRAMEWORKS") and PACKAGES.exists():
        mount = {"hostPath": str(PACKAGES), "containerPath": PACKAGES_ON_NODE, "readOnly": True}
        first["extraMounts"] = [mount]
    worker = {"role": "worker", "labels": {WORKER: "true"}}
    config = {
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "kind": "Cluster",
        "nodes": [first, *[worker] * workers],
        "kubeadmConfigPatches": [*map(json.dumps, patches if workers else [patch])],
    }
    try:
        create = ["kind", "create", "cluster", *ours, *node, "--wait=5m", "--config=-"]
        run(*create, stdin=json.dumps(config), timeout=900)
        run("kind", "load", "docker-image", "--name", name, *images)
        yield name
    finally:
        run("kind", "delete", "cluster", *ours, check=False)
