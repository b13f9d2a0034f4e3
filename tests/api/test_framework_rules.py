# ruff: noqa: E501 - the tables read best at one case a line
"""What is refused, or warned of, beside a framework."""

import re

import pytest
import yaml

from grove_backends.api import labels
from grove_backends.api.admission import review
from tests.support.manifests import clique, container, group, pod, workload
from tests.support.pages import block

FIRST, GROUP = "spec.template.cliques[0]", "spec.template.podCliqueScalingGroups[0]"
POD = f"{FIRST}.spec.podSpec"
SECRET = {"secret": {"secretName": "keys"}}


def mounting(source=SECRET, name="keys", at="/root/.ssh"):
    mounts = [{"name": name, "mountPath": at}]
    return container(volumeMounts=mounts) | {"volumes": [{"name": name, **source}]}


def alone(framework="PyTorch", outer=None, **spec):
    return workload(clique(outer={"framework": framework, **(outer or {})}, **spec))


def mpi(launchers=1, workers=2, outer=None, **fields):
    launcher = clique("launcher", outer=outer, replicas=launchers, podSpec=mounting())
    worker = clique(replicas=workers, podSpec=mounting())
    return workload(launcher, worker, groups=[group(members=["launcher", "worker"], framework="MPI", **fields)])  # fmt: skip


# fmt: off
REFUSED = {
    "unknown": (alone("Torch"), f"{FIRST}.framework", "PyTorch"),
    "on-a-member": (workload(clique(outer={"framework": "JAX"}), groups=[group()]), f"{FIRST}.framework", "move it to that group"),
    "autoscaler": (alone(autoScalingConfig={"maxReplicas": 4}), f"{FIRST}.spec.autoScalingConfig", "scaleConfig"),
    "surge": (alone(outer={"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}), f"{FIRST}.rollingUpdate.maxSurge", "no rank"),
    "pod-by-pod": (alone(outer={"rollingUpdate": {"maxUnavailable": 1}}), f"{FIRST}.rollingUpdate.maxUnavailable", "together"),
    "hidden-names": (workload(groups=[group(framework="JAX")], headlessServiceConfig={"publishNotReadyAddresses": False}), "spec.template.headlessServiceConfig.publishNotReadyAddresses", "before they are Ready"),
    "our-annotation": (workload(clique(outer={"annotations": {labels.RANKS: "a=1"}})), f'{FIRST}.annotations["{labels.RANKS}"]', "set framework"),
    "our-volume": (alone("MPI", podSpec=mounting(name="grove-mpi")), f"{POD}.volumes[0].name", "rename it"),
    "our-folder": (alone("MPI", podSpec=mounting(at="/etc/mpi/")), f"{POD}.containers[0].volumeMounts[0].mountPath", "elsewhere"),
    "in-our-folder": (alone("MPI", podSpec=mounting(at="/etc/mpi/keys")), f"{POD}.containers[0].volumeMounts[0].mountPath", "elsewhere"),
    "many-hosts": (mpi(workers=5000), f"{GROUP}.framework", "5,000 pods"),
    "many-hosts-in-one-clique": (alone("MPI", replicas=5000), f"{FIRST}.framework", "shorter names"),
    "no-room-for-hosts": (mpi(workers=1000, outer={"annotations": {"a": "x" * 200_000}}), f"{GROUP}.framework", "room for 45,759"),
    "malformed-gpus": (alone("MPI", podSpec=container(resources={"limits": {"nvidia.com/gpu": "x"}})), f'{POD}.containers[0].resources.limits["nvidia.com/gpu"]', "not a quantity"),
    "malformed-volumes": (alone("MPI", podSpec=pod(volumes=["keys"])), f"{POD}.volumes[0]", "a map"),
    "no-container": (alone("MPI", podSpec={"containers": []}), f"{POD}.containers", "add at least one"),
    "unknown-member": (workload(groups=[group(members=["worker", "nobody"], framework="MPI")]), f"{GROUP}.cliqueNames[1]", "nobody"),
}
WARNED = {
    "part-of-the-pods": (alone(replicas=4, minAvailable=2), f"{FIRST}.spec.minAvailable", "set it to 4"),
    "host-network": (alone(podSpec=pod(hostNetwork=True)), f"{POD}.dnsPolicy", "ClusterFirstWithHostNet"),
    "nodes-dns": (alone(podSpec=pod(dnsPolicy="Default")), f"{POD}.dnsPolicy", "ClusterFirstWithHostNet"),
    "no-keys": (alone("MPI"), f"{POD}.volumes", "key pair"),
    "keys-not-mounted": (alone("MPI", podSpec=pod(volumes=[{"name": "keys", **SECRET}])), f"{POD}.volumes", "key pair"),
    "two-launchers": (mpi(launchers=2), f"{FIRST}.spec.replicas", "launcher first"),
}
FINE = {
    "group-that-scales-and-surges": mpi(scaleConfig={"maxReplicas": 4}, rollingUpdate={"maxSurge": 1, "maxUnavailable": 0}),
    "whole-pace": alone(outer={"rollingUpdate": {"maxUnavailable": "100%", "maxSurge": 0, "progressDeadline": "5m"}}),
    "host-network": alone(podSpec=pod(hostNetwork=True, dnsPolicy="ClusterFirstWithHostNet")),
    "projected-keys": alone("MPI", podSpec=mounting({"projected": {"sources": [{"secret": {"name": "keys"}}]}})),
    "similar-folder": alone("MPI", podSpec=mounting(at="/etc/mpich")),
    "mpis-names-elsewhere": alone(podSpec=mounting(name="grove-mpi", at="/etc/mpi")),
    "no-pods": alone("MPI", replicas=0, podSpec=mounting()),
}
# fmt: on


@pytest.mark.parametrize(("manifest", "field", "text"), REFUSED.values(), ids=REFUSED)
def test_refused(manifest, field, text):
    (problem,) = review(manifest).problems
    assert problem.field == field
    assert text in str(problem)


@pytest.mark.parametrize(("manifest", "field", "text"), WARNED.values(), ids=WARNED)
def test_accepted_with_a_warning(manifest, field, text):
    found = review(manifest)
    assert (found.problems, [warning.field for warning in found.warnings]) == ([], [field])
    assert text in str(found.warnings[0])


@pytest.mark.parametrize("manifest", FINE.values(), ids=FINE)
def test_accepted(manifest):
    found = review(manifest)
    assert (found.problems, found.warnings) == ([], [])


def test_the_number_of_hosts_that_a_refusal_offers_is_accepted():
    (problem,) = review(mpi(workers=5000)).problems
    most = int(re.search(r"at most ([\d,]+)", problem.remedy)[1].replace(",", ""))
    assert review(mpi(workers=most)).problems == []
    assert review(mpi(workers=most + 1)).problems != []


def test_the_pages_example_can_have_the_workers_that_it_says():
    manifest = yaml.safe_load(block("docs/frameworks.md", "yaml", "framework: MPI"))
    manifest["spec"]["template"]["cliques"][1]["spec"]["replicas"] = 2000
    assert review(manifest).problems == []
