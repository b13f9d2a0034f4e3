import json

import jsonschema
import pytest

from grove_backends.api.documents import read_documents
from grove_backends.api.schema import KINDS, json_schema
from tests.support.pages import ROOT
from tests.support.sets import clique, pcs


def errors(manifest):
    found = jsonschema.Draft7Validator(json_schema(manifest["kind"])).iter_errors(manifest)
    return [".".join(map(str, error.absolute_path)) for error in found]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_has_a_schema(run, kind):
    printed = json.loads(run("schema", kind.lower()).out)
    jsonschema.Draft7Validator.check_schema(printed)
    assert printed["properties"]["kind"]["enum"] == [kind]


def test_an_unknown_kind_is_wrong_usage(run):
    result = run("schema", "PodCliqueSets")
    assert (result.code, 'did you mean "PodCliqueSet"' in result.err) == (2, True)


def test_the_examples_pass():
    files = sorted((ROOT / "examples").glob("*.yaml"))
    found = [d.value for file in files for d in read_documents(file.read_bytes())]
    ours = [obj for obj in found if obj["kind"] in KINDS]
    assert len(ours) > 5
    assert [errors(obj) for obj in ours] == [[]] * len(ours)


def test_a_set_from_the_cluster_passes(cluster):
    assert errors(cluster.create(pcs(clique("a"), replicas=0))) == []


def container(**fields):
    return clique("a", pod={"containers": [{"name": "c", "image": "i", **fields}]})


POD = "spec.template.cliques.0.spec.podSpec"


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (pcs(container(resources={"limits": {"cpu": 0.5, "memory": "1Gi"}}, env=None)), []),
        (pcs(clique("a"), strategy={"maxSurge": "25%", "type": None}, topologyConstraint=None), []),
        (pcs(container(imagePulPolicy="Always")), [f"{POD}.containers.0"]),
        (pcs(container(env=[{"name": "A", "value": 1}])), [f"{POD}.containers.0.env.0.value"]),
        (pcs(clique("a", pod={"containers": None})), [f"{POD}.containers"]),
        (pcs(clique("a", -1)), ["spec.template.cliques.0.spec.replicas"]),
        (pcs(clique("a", framework="Torch")), ["spec.template.cliques.0.framework"]),
        (pcs(clique("a"), clique=[]), ["spec.template"]),
    ],
)
def test_it_names_the_field(manifest, expected):
    assert errors(manifest) == expected
