"""The examples of docs/frameworks.md, with the real frameworks on CPU.

Their packages are large, so each runs only if E2E_FRAMEWORKS names it: see `make e2e-frameworks`.
"""

import os
import re
import sys
from pathlib import Path

import pytest
import yaml

from e2e.support.cluster import NAMESPACE, run
from e2e.support.kind import PACKAGES, PACKAGES_ON_NODE
from e2e.support.waits import condition, eventually, is_true, uids
from tests.support.pages import ROOT, block

PAGE = "docs/frameworks.md"
SOURCES = Path(__file__).parent / "frameworks"
CHOSEN = os.environ.get("E2E_FRAMEWORKS", "").split(",")
# Ten steps towards the mean of four ranks, each a tenth of the way.
WEIGHT = f"{1.5 * (1 - 0.9**10):.4f}"


def needs(name):
    if os.environ.get("E2E_KUBECONFIG"):
        return pytest.mark.skip(reason="only a new kind cluster has the packages")
    reason = f"E2E_FRAMEWORKS does not name {name}; run `make e2e-frameworks`"
    return pytest.mark.skipif(name not in CHOSEN, reason=reason)


@pytest.fixture(scope="module")
def trainer_image(cluster):
    tag = "grove-e2e-trainer:1"
    base = ["--build-arg", "BASE_IMAGE"] if os.environ.get("BASE_IMAGE") else []
    run("docker", "build", *base, "--tag", tag, SOURCES)
    context = cluster.kubectl("config", "current-context").stdout.strip()
    run("kind", "load", "docker-image", "--name", context.removeprefix("kind-"), tag)
    return tag


@pytest.fixture
def example(cluster, workloads, trainer_image):
    """The examples run as root, as most training images do."""
    level = {"pod-security.kubernetes.io/enforce": "baseline"}
    cluster.patch(NAMESPACE, workloads.namespace, {"metadata": {"labels": level}})

    def load(framework, packages):
        assert (PACKAGES / packages / ".fetched").exists(), "run `make framework-packages` first"
        text = block(PAGE, "yaml", f"framework: {framework}")
        manifest = yaml.safe_load(text.replace("registry.example.com/trainer:1", trainer_image))
        folder = f"{PACKAGES_ON_NODE}/{packages}/packages"
        mount(workloads, manifest, "packages", folder, at="/opt/framework")
        return manifest

    return load


def mount(workloads, manifest, name, folder, at):
    """Gives every pod a folder of the only node. At this level a pod cannot name one itself."""
    claim, size = f"{workloads.namespace}-{name}", {"storage": "1Gi"}
    specs = {
        "PersistentVolume": {
            "capacity": size,
            "hostPath": {"path": folder, "type": "DirectoryOrCreate"},
            "claimRef": {"namespace": workloads.namespace, "name": claim},
        },
        "PersistentVolumeClaim": {"resources": {"requests": size}, "volumeName": claim},
    }
    for kind, spec in specs.items():
        spec.update(accessModes=["ReadWriteMany"], storageClassName="")
        obj = {"apiVersion": "v1", "kind": kind, "metadata": {"name": claim}, "spec": spec}
        workloads.apply(obj)
    for clique in manifest["spec"]["template"]["cliques"]:
        pod = clique["spec"]["podSpec"]
        volume = {"name": name, "persistentVolumeClaim": {"claimName": claim}}
        pod.setdefault("volumes", []).append(volume)
        pod["containers"][0].setdefault("volumeMounts", []).append({"name": name, "mountPath": at})


def logs(workloads):
    names = (pod["metadata"]["name"] for pod in workloads.pods())
    return {name: workloads.kubectl("logs", name, check=False).stdout for name in names}


def completed(workloads, manifest):
    """Waits for the job's end, and returns what its last pods printed."""

    def ended():
        job = workloads.set(manifest["metadata"]["name"])
        return (is_true(job, "Complete") or is_true(job, "Failed")) and job

    job = eventually(ended, "the job ends", seconds=400)
    assert is_true(job, "Complete"), (condition(job, "Failed"), logs(workloads))
    return logs(workloads)


def attempts(workloads):
    variables = (v for pod in workloads.pods() for v in pod["spec"]["containers"][0]["env"])
    return {variable["value"] for variable in variables if variable["name"] == "GROVE_ATTEMPT"}


@needs("pytorch")
@pytest.mark.parametrize("program", ["torchrun", "python"])
def test_a_pytorch_job_does_an_all_reduce_and_completes(workloads, example, program):
    manifest = example("PyTorch", "pytorch")
    (worker,) = manifest["spec"]["template"]["cliques"]
    worker["spec"]["podSpec"]["containers"][0]["command"][0] = program

    workloads.admit(manifest)
    printed = completed(workloads, manifest)

    assert attempts(workloads) == {"1"}
    for rank in range(4):
        assert f"rank {rank} of 4: sum 10," in printed[f"train-0-worker-{rank}"]
        assert f"from step 0 to weight {WEIGHT}" in printed[f"train-0-worker-{rank}"]


@needs("pytorch")
def test_a_pytorch_job_that_loses_a_rank_resumes_from_its_checkpoint(workloads, example):
    """Two cliques of a group, with one pod each and two processes a pod."""
    manifest = example("PyTorch", "pytorch")
    template = manifest["spec"]["template"]
    pod = template["cliques"][0]["spec"]["podSpec"]
    variables = {"PET_NPROC_PER_NODE": "2", "CHECKPOINT": "/data/last.pt", "STAY_AT_STEP": "4"}
    pod["containers"][0]["env"] = [{"name": k, "value": v} for k, v in variables.items()]
    mount(workloads, manifest, "data", f"/tmp/{workloads.namespace}", at="/data")
    template["cliques"] = [{"name": name, "spec": {"podSpec": pod}} for name in ("tail", "head")]
    group = {"name": "g", "cliqueNames": ["head", "tail"], "framework": "PyTorch"}
    template["podCliqueScalingGroups"] = [group]
    head, tail = "train-0-g-0-head-0", "train-0-g-0-tail-0"
    before = uids(workloads.start(manifest, pods=2))
    eventually(
        lambda: "".join(logs(workloads).values()).count("stays at step 4") == 4,
        "all ranks are past the checkpoint",
        seconds=300,
    )

    pid = re.search(r"rank 3 of 4: sum 10, pid (\d+)", logs(workloads)[tail])[1]
    workloads.inside(tail, f"kill -9 {pid}", check=False)
    printed = completed(workloads, manifest)

    after = uids(workloads.pods())
    assert after.keys() == before.keys()
    assert not {*after.values()} & {*before.values()}
    assert attempts(workloads) == {"2"}
    for rank, name in enumerate([head, head, tail, tail]):
        assert f"rank {rank} went from step 4 to weight {WEIGHT}" in printed[name]


@needs("pytorch")
@pytest.mark.usefixtures("example")
def test_a_converted_pytorchjob_completes(workloads, trainer_image):
    source = (ROOT / "examples/convert/pytorchjob.yaml").read_text()
    source = source.replace("registry.example.com/trainer:1", trainer_image)
    converted = run(sys.executable, "-m", "grove_backends", "convert", "-", stdin=source).stdout
    manifest = yaml.safe_load(converted)
    mount(workloads, manifest, "packages", f"{PACKAGES_ON_NODE}/pytorch/packages", "/opt/framework")

    workloads.admit(manifest)
    printed = completed(workloads, manifest)

    for rank in range(2):
        assert f"rank {rank} of 4: sum 10," in printed["tune-0-group-0-master-0"]


@needs("jax")
def test_a_jax_job_initialises_across_its_pods(workloads, example):
    assert block(PAGE, "python") in (SOURCES / "scripts" / "gather.py").read_text()
    manifest = example("JAX", "jax")

    workloads.admit(manifest)
    printed = completed(workloads, manifest)

    for rank in range(3):
        assert f"rank {rank} of 3: sum 6" in printed[f"gather-0-worker-{rank}"]


@pytest.fixture(params=[pytest.param(name, marks=needs(name)) for name in ("mpi", "mpi4")])
def mpi_job(request, cluster, workloads, example, tmp_path):
    """The example, once the page's commands have made its keys."""
    manifest = example("MPI", request.param)
    tools = PACKAGES / request.param / "packages" / "bin"
    set_up = f"""
        cd '{tmp_path}'
        PATH="$PATH:{tools}"
        kubectl() {{
            command kubectl --kubeconfig '{cluster.kubeconfig}' -n {workloads.namespace} "$@"
        }}
    """
    run("sh", "-ec", set_up + block(PAGE, "sh", "ssh-keygen"))
    return manifest


def test_an_mpi_launcher_runs_a_process_on_each_worker(workloads, mpi_job):
    workloads.admit(mpi_job)
    printed = completed(workloads, mpi_job)

    hosts = " ".join(f"reduce-0-mpi-0-worker-{index}" for index in range(3))
    assert f"sum 6 from {hosts}" in printed["reduce-0-mpi-0-launcher-0"]
    eventually(lambda: len(workloads.pods()) == 1, "the workers go")


def test_the_first_pod_of_one_mpi_clique_launches_and_is_a_host(workloads, mpi_job):
    launcher, worker = mpi_job["spec"]["template"]["cliques"]
    launch = launcher["spec"]["podSpec"]["containers"][0]["args"][0]
    container = worker["spec"]["podSpec"]["containers"][0]
    script = f"""
        {" ".join(container["command"])} &
        if [ "$GROVE_PCLQ_POD_INDEX" = 0 ]; then
            {launch}
            while read -r host slots; do ssh -n "$host" touch /tmp/done; done < /etc/mpi/hostfile
        fi
        until [ -e /tmp/done ]; do sleep 1; done
    """
    container["command"] = ["sh", "-c", script]
    mpi_job["spec"].update(runPolicy={}, template={"cliques": [{**worker, "framework": "MPI"}]})

    workloads.admit(mpi_job)
    printed = completed(workloads, mpi_job)

    hosts = " ".join(f"reduce-0-worker-{index}" for index in range(3))
    assert f"sum 6 from {hosts}" in printed["reduce-0-worker-0"]
