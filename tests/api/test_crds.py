import subprocess
from pathlib import Path

import pytest
import yaml

from grove_backends.api.admission import review
from grove_backends.api.builtin_types import check_type
from grove_backends.api.crds import all_crds
from grove_backends.kube.client import ApiError
from tests.support.manifests import clique, pod, workload

CRDS = {crd["spec"]["names"]["kind"]: crd for crd in all_crds()}
BUILT_IN = {
    "podSpec": "V1PodSpec",
    "templateSpec": "V1ResourceClaimTemplateSpec",
    "metrics": "list[V2MetricSpec]",
}


def version(crd):
    return crd["spec"]["versions"][0]


def schema(crd):
    return version(crd)["schema"]["openAPIV3Schema"]


@pytest.fixture(scope="module")
def groves(upstream):
    files = (upstream / "crds" / "grove-fcc3b3bb").glob("*.yaml")
    crds = (yaml.load(file.read_bytes(), yaml.CSafeLoader) for file in files)
    return {crd["spec"]["names"]["kind"]: crd for crd in crds}


def example(node):
    """A value with every field of a schema filled in."""
    if "properties" in node:
        return {name: example(field) for name, field in node["properties"].items()}
    if "items" in node:
        return [example(node["items"])]
    if "additionalProperties" in node:
        return {"key": example(node["additionalProperties"])}
    if node.get("format") == "date-time":
        return "2026-01-01T00:00:00Z"
    plain = {"string": "a", "boolean": True, "object": {}, "number": 0.5}.get(node.get("type"), 1)
    return node.get("enum", [plain])[-1]


def differences(theirs, ours, path):
    name = path.rpartition(".")[2]
    if name in BUILT_IN:
        yield from map(str, check_type(example(theirs), BUILT_IN[name], path))
        return
    if theirs["type"] != ours.get("type"):
        yield f"{path} is missing or has another type"
    if set(ours.get("required", ())) - set(theirs.get("required", ())):
        yield f"{path} requires more"
    if "enum" in ours and set(theirs["enum"]) - set(ours["enum"]):
        yield f"{path} allows fewer values"
    if "items" in theirs:
        yield from differences(theirs["items"], ours.get("items", {}), f"{path}[]")
    for field, node in theirs.get("properties", {}).items():
        yield from differences(node, ours.get("properties", {}).get(field, {}), f"{path}.{field}")


@pytest.mark.parametrize("kind", CRDS)
def test_every_field_name_and_column_of_groves_is_ours(groves, kind):
    theirs, ours = groves[kind], CRDS[kind]
    assert list(differences(schema(theirs), schema(ours), kind)) == []
    for key in ("group", "scope"):
        assert ours["spec"][key] == theirs["spec"][key]
    names = [dict(crd["spec"]["names"]) for crd in (theirs, ours)]
    assert set(names[0].pop("shortNames")) <= set(names[1].pop("shortNames"))
    assert names[0] == names[1]
    assert version(ours)["subresources"] == version(theirs)["subresources"]
    for column in version(theirs)["additionalPrinterColumns"]:
        assert column in version(ours)["additionalPrinterColumns"]


@pytest.mark.parametrize("kind", CRDS)
def test_what_grove_stored_is_kept_whole(groves, bare_cluster, kind):
    stored = example(schema(groves[kind]))
    group, plural = CRDS[kind]["spec"]["group"], CRDS[kind]["spec"]["names"]["plural"]
    name = f"stored-{bare_cluster.namespace}"
    stored |= {"apiVersion": f"{group}/v1alpha1", "kind": kind, "metadata": {"name": name}}
    bare_cluster.create(stored)
    try:
        patch = {"status": stored["status"]}
        live = bare_cluster.patch(f"{plural}.{group}", name, patch, subresource="status")
    finally:
        bare_cluster.delete(f"{plural}.{group}", name)
    live["spec"].get("updateStrategy", {}).pop("maxUnavailable", None)
    assert (live["spec"], live["status"]) == (stored["spec"], stored["status"])


@pytest.mark.parametrize("kind", CRDS)
def test_the_versions_differ_only_in_which_is_stored(kind):
    first, *others = CRDS[kind]["spec"]["versions"]
    beta = first | {"name": "v1beta1", "storage": False}
    assert (first["name"], first["storage"]) == ("v1alpha1", True)
    assert others == ([] if kind == "PodGang" else [beta])


def undescribed(node, path):
    for name, field in node.get("items", node).get("properties", {}).items():
        if "description" not in field and name != "metadata":
            yield f"{path}.{name}"
        yield from undescribed(field, f"{path}.{name}")


@pytest.mark.parametrize("kind", CRDS)
def test_every_field_is_described(kind):
    assert list(undescribed(schema(CRDS[kind]), kind)) == []


def test_plain_kubectl_applies_the_folder(bare_sandbox):
    folder = Path(__file__).parents[2] / "crds"
    command = [bare_sandbox.kubectl, "--kubeconfig", bare_sandbox.kubeconfig, "apply", "-f", folder]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, len(result.stdout.splitlines())) == (0, 5), result.stderr


def test_a_misspelt_field_survives_the_api_server_to_be_named(bare_cluster):
    manifest = workload(clique(replica=2, podSpec=pod(nodeSelecter={})), terminationDeley="1m")
    live = bare_cluster.create(manifest | {"replicas": 2}, dry_run=True)
    assert live["spec"]["template"]["cliques"][0]["spec"]["podSpec"] == pod(nodeSelecter={})
    assert {problem.field for problem in review(live).problems} == {
        "replicas",
        "spec.template.cliques[0].spec.replica",
        "spec.template.terminationDeley",
    }


def test_the_api_servers_defaults_are_the_models(bare_cluster):
    live = bare_cluster.create(workload(), dry_run=True)
    assert live["spec"]["template"]["cliques"][0]["spec"] == {"podSpec": pod(), "replicas": 1}
    assert review(live).spec == review(workload()).spec


def test_a_set_that_no_operator_has_seen_is_not_observed(bare_cluster):
    assert bare_cluster.create(workload())["status"] == {"observedGeneration": -1}


def test_scale_refuses_a_size_over_the_limit_by_name(bare_cluster):
    bare_cluster.create(workload())
    with pytest.raises(ApiError, match="the limit is 100,000 pods a set"):
        bare_cluster.scale("pcs", "demo", 100_001)
