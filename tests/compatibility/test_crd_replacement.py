"""Our CRDs take the place of Grove's, and give way to the last release's.

Grove's are stand-ins, with its names, versions and conversion, and a schema that takes anything.
"""

import json

import pytest

from grove_backends.api.crds import all_crds
from grove_backends.kube.client import ApiError
from grove_backends.objects import kinds
from grove_backends.sandbox import BlockingSandbox, Options
from grove_backends.sandbox.processes import free_ports
from grove_backends.testing.cluster import Cluster, condition
from tests.support.manifests import binding, clique, workload
from tests.support.pages import block, paste

BETA = {"apiVersion": "grove.io/v1beta1"}
SETS, BINDINGS = str(kinds.SET), str(kinds.BINDING)
OURS = {crd["metadata"]["name"]: crd for crd in all_crds()}


@pytest.fixture(scope="module")
def own_sandbox():
    with BlockingSandbox(Options(nodes=1)) as sandbox:
        yield sandbox


@pytest.fixture
def cluster(own_sandbox):
    with Cluster(own_sandbox.kubeconfig) as cluster:
        yield cluster


@pytest.fixture
def shell(own_sandbox, tmp_path):
    return lambda script: paste(own_sandbox, script, tmp_path, cwd=tmp_path)


def stand_in(name, *versions, **names):
    """The last version is the stored one."""
    spec = OURS.get(name, OURS[BINDINGS])["spec"]
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    common = {"served": True, "schema": schema, "subresources": {"status": {}}}
    listed = [{"name": v, "storage": v == versions[-1], **common} for v in versions]
    spec = {**spec, "names": spec["names"] | names, "versions": listed}
    return {**OURS[SETS], "metadata": {"name": name}, "spec": spec}


def succeeds(cluster, action):
    """The API server takes a moment to follow a change of a CRD."""

    def attempt():
        try:
            return action()
        except ApiError as error:
            raise AssertionError(error.message) from None

    return cluster.eventually(attempt)


def test_the_last_releases_crds_can_be_put_back(release, cluster, shell, tmp_path):
    manifest = workload(name="back")
    for name, written in (("beta", manifest | BETA), ("alpha", manifest)):
        (tmp_path / f"{name}.json").write_text(json.dumps(written))
    (tmp_path / "crds.yaml").write_text(release.python("-m", "grove_backends", "crds"))

    shell("kubectl apply --server-side -f beta.json; kubectl replace -f crds.yaml")

    assert cluster.get(kinds.CRD, SETS)["status"]["storedVersions"] == ["v1alpha1"]
    cluster.eventually(lambda: "v1beta1" not in str(cluster.request("GET", "/apis/grove.io")))
    shell(block("docs/compatibility.md", "sh", "managedFields"))
    shell("kubectl apply --server-side -f alpha.json")


def test_over_v0_2_whose_conversion_webhook_is_gone(cluster, shell, own_sandbox, start_operator):
    for name in map(str, (kinds.SET, kinds.CLIQUE, kinds.GROUP, kinds.BINDING)):
        cluster.patch(kinds.CRD, name, {"spec": stand_in(name, "v1alpha1", "v1beta1")["spec"]})
        versions = {"status": {"storedVersions": ["v1beta1"]}}
        cluster.patch(kinds.CRD, name, versions, subresource="status")
    stored = workload(clique(replicas=2, minAvailable=1), name="kept") | BETA
    status = {
        "observedGeneration": 1,
        "appliedSchedulingConfigurationHash": "a",
        "scalingProgress": {"scaleInReplicaIndices": [3]},
        "updateProgress": {"targetSchedulingConfigurationHash": "a"},
    }
    beta = kinds.SET.at("v1beta1")
    succeeds(cluster, lambda: cluster.request("POST", beta.path(cluster.namespace), body=stored))
    cluster.patch(beta, "kept", {"status": status}, subresource="status")
    client = {"url": f"https://127.0.0.1:{free_ports(1)[0]}/convert"}
    webhook = {"clientConfig": client, "conversionReviewVersions": ["v1"]}
    conversion = {"strategy": "Webhook", "webhook": webhook}
    cluster.patch(kinds.CRD, SETS, {"spec": {"conversion": conversion}})

    def is_broken():
        try:
            cluster.get(kinds.SET, "kept")
        except ApiError as error:
            return "conversion webhook" in error.message

    cluster.eventually(is_broken)
    with pytest.raises(AssertionError, match="should not be set when strategy is not"):
        shell("grove-backends crds | kubectl apply --server-side --force-conflicts -f -")

    shell(block("docs/installation.md", "sh", "kubectl replace"))

    live = succeeds(cluster, lambda: cluster.get(kinds.SET, "kept"))
    assert live["status"]["scalingProgress"] == status["scalingProgress"]
    assert cluster.get(kinds.CRD, SETS)["spec"]["conversion"] == {"strategy": "None"}
    start_operator(own_sandbox.operator_kubeconfig)
    cluster.wait_for_condition(beta, "kept", "Ready")


@pytest.mark.soak
def test_over_alpha_8_whose_cluster_topology_holds_our_short_name(cluster, shell, own_sandbox):
    cluster.delete(kinds.CRD, BINDINGS)
    cluster.eventually(lambda: BINDINGS not in cluster.names(kinds.CRD), "our CRD to go")
    names = {"kind": "ClusterTopology", "listKind": "ClusterTopologyList", "shortNames": ["ct"]}
    names |= {"plural": "clustertopologies", "singular": "clustertopology"}
    own_sandbox.install_crds([stand_in("clustertopologies.grove.io", "v1alpha1", **names)])
    cluster.create(binding("grove-topology") | {"kind": "ClusterTopology"})
    manifest = workload(name="packed", topologyConstraint={"packDomain": "rack"})
    cluster.create(manifest)

    shell(block("docs/installation.md", "sh", "clustertopologies"))
    shell(block("docs/installation.md", "sh", "kubectl replace"))

    assert condition(cluster.get(kinds.CRD, BINDINGS), "NamesAccepted")["status"] == "True"
    assert cluster.get(kinds.BINDING, "grove-topology")["spec"] == binding()["spec"]
    assert "is valid" in shell(
        "kubectl get pcs/packed ct/grove-topology -o yaml | grove-backends validate -"
    )
