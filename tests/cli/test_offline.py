"""render, validate, compare and backends, through the real entry point."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from grove_backends.api.documents import read_documents
from grove_backends.cli.output import to_yaml
from tests.support.manifests import (
    binding,
    claim_template,
    clique,
    pack,
    pod,
    podgang,
    share,
    workload,
)

EXAMPLES = Path(__file__).parents[2] / "examples"
QUICKSTART = EXAMPLES / "quickstart.yaml"
FRACTION = workload(clique(outer={"annotations": {"gpu-fraction": "0.5"}}))
CONFIG_MAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "other"}}


def documents(*objects):
    return "---\n".join(map(to_yaml, objects))


@pytest.fixture
def render(run):
    def render(*arguments, **options):
        result = run("render", "-o", "json", *arguments, **options)
        assert result.code == 0, result.err
        listed = json.loads(result.out)
        assert (listed["apiVersion"], listed["kind"]) == ("v1", "List")
        return listed["items"]

    return render


def of_kind(objects, kind):
    return [obj for obj in objects if obj["kind"] == kind]


def test_render_prints_every_object(run, render):
    objects = render(QUICKSTART, "--backend", "kai", "-n", "ml")
    assert Counter(obj["kind"] for obj in objects) == {
        "ControllerRevision": 1,
        "Service": 1,
        "PodClique": 2,
        "PodGang": 1,
        "PodGroup": 1,
        "Pod": 4,
    }
    assert {obj["metadata"]["namespace"] for obj in objects} == {"ml"}
    assert {pod["spec"]["schedulerName"] for pod in of_kind(objects, "Pod")} == {"kai-scheduler"}
    as_yaml = run("render", QUICKSTART, "--backend", "kai", "-n", "ml").out
    assert [document.value for document in read_documents(as_yaml.encode())] == objects


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_examples_render(render, example):
    assert of_kind(render(example, "--backend", "kai"), "Pod")


def test_groves_samples_are_valid(run, upstream):
    result = run("validate", upstream / "grove-samples")
    assert result.code == 0, result.err
    assert result.out.count("is valid") == len(list((upstream / "grove-samples").iterdir()))


def test_a_preview_imports_no_client():
    command = [sys.executable, "-X", "importtime", "-m", "grove_backends", "render", QUICKSTART]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"kubernetes_asyncio", "kopf", "aiohttp", "jinja2", "rich"}


STORED = workload(
    metadata={"uid": "1", "resourceVersion": "7", "creationTimestamp": "2026-01-01T00:00:00Z"}
) | {"status": {"replicas": 1, "fieldOfAnotherRelease": 1}}
OWNED_GANG = podgang() | {
    "metadata": {"labels": {"app.kubernetes.io/managed-by": "grove-operator"}}
}
SAVED = {
    "mixed": documents(CONFIG_MAP, workload(), CONFIG_MAP),
    "kubectl-get": to_yaml({"apiVersion": "v1", "kind": "List", "items": [STORED, OWNED_GANG]}),
    "json": json.dumps(workload(), indent="\t"),
    "json-array": json.dumps([CONFIG_MAP, workload()]),
    "powershell": to_yaml(workload()).replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(render, saved):
    assert render("-", stdin=saved) == render("-", stdin=to_yaml(workload()))


def test_a_folder_is_searched_for_manifests(run, tmp_path):
    for name, text in {
        "app/a.yaml": to_yaml(workload(name="a")),
        "app/deeper/b.JSON": json.dumps(workload(name="b")),
        "app/values.yaml": "replicas: 1",
        "app/README.md": "a: b: c",
        "app/.git/c.yaml": "a: b: c",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert run("validate", "app", "./app/a.yaml").out.splitlines() == [
        "PodCliqueSet default/a is valid on default",
        "PodCliqueSet default/b is valid on default",
    ]


def test_every_problem_has_its_file_and_line(run, tmp_path):
    text = QUICKSTART.read_text().replace("  env:", "  envs:")
    line = text[: text.index("envs:")].count("\n") + 1
    (tmp_path / "a.yaml").write_text(text)
    (tmp_path / "b.yaml").write_text("a: 1\na: 2")
    result = run("validate", "a.yaml", "b.yaml", "c.yaml", "-o", "json")
    report = json.loads(result.out)
    field = "spec.template.cliques[1].spec.podSpec.containers[0].envs"
    assert (result.code, report["valid"], report["workloads"][0]["valid"]) == (1, False, False)
    assert {(p["file"], p["line"], p["field"]) for p in report["problems"]} == {
        ("a.yaml", line, field),
        ("b.yaml", 2, ""),
        ("c.yaml", None, ""),
    }
    assert f'a.yaml:{line}: error: {field}: unknown field; did you mean "env"?' in result.err


def test_a_refused_binding_is_not_also_reported_missing(run):
    text = documents(binding(name="Réseau"), workload(topologyConstraint=pack("rack")))
    (message,) = run("validate", "-", stdin=text).err.splitlines()
    assert 'metadata.name: "Réseau" is not a valid name' in message


BROKEN_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "podgroups.scheduling.volcano.sh"},
}
REFUSED = {
    "empty": ("", "no PodCliqueSet"),
    "other-kinds": (to_yaml(CONFIG_MAP), "no PodCliqueSet"),
    "prose": ("hello", "not a Kubernetes object"),
    "old-kind": (to_yaml(workload() | {"kind": "PodGangSet"}), "change it to PodCliqueSet"),
    "kind-typo": (to_yaml(workload() | {"kind": "PodcliqueSet"}), 'did you mean "PodCliqueSet"'),
    "version": (to_yaml(workload() | {"apiVersion": "grove.io/v1"}), "use grove.io/v1alpha1"),
    "metadata": (to_yaml(workload() | {"metadata": ["a"]}), "metadata: expected a map"),
    "too-large": (to_yaml(workload(replicas=10**9)), "limit of 100,000"),
    "no-binding": (to_yaml(workload(topologyConstraint=pack("rack"))), "pass its file too"),
    "binding": (documents(binding(domains=["Rack"]), workload()), "spec.levels[0].domain"),
    "domain": (documents(binding(), workload(topologyConstraint=pack("rak"))), '"rack"'),
    "podgang": (to_yaml(podgang(podgroups=[{"name": "a"}])), "minReplicas"),
    "crd": (documents(BROKEN_CRD, workload()), "malformed"),
}


@pytest.mark.parametrize("command", ["render", "validate", "compare"])
@pytest.mark.parametrize(("text", "words"), REFUSED.values(), ids=REFUSED)
def test_bad_input_exits_1_and_says_why(run, command, text, words):
    result = run(command, "-", stdin=text)
    assert (result.code, result.out) == (1, "")
    assert words in result.err


@pytest.mark.parametrize("command", ["render", "validate"])
def test_verdicts_go_to_stderr_and_strict_makes_them_errors(run, command):
    arguments = (command, QUICKSTART, "--kube-version", "1.34")
    lenient, strict = run(*arguments), run(*arguments, "--strict")
    assert (lenient.code, strict.code, strict.out) == (0, 1, "")
    assert "warning: PodCliqueSet default/quickstart on default: allOrNothing is" in lenient.err
    assert "error: PodCliqueSet default/quickstart on default: allOrNothing is" in strict.err
    assert run(command, QUICKSTART, "--backend", "kai", "--strict").code == 0


def test_what_cannot_start_is_not_rendered(run):
    refused = run("render", "-", "--backend", "volcano", stdin=to_yaml(FRACTION))
    assert (refused.code, refused.out) == (1, "")
    assert "gpuFraction is refused" in refused.err
    unknown = workload(metadata={"labels": {"grove.io/scheduler-backend": "nope"}})
    assert run("render", "-", stdin=to_yaml(unknown)).code == 1
    nobodys = workload(clique(podSpec=pod(schedulerName="nope")))
    assert "schedulerName: no enabled backend" in run("render", "-", stdin=to_yaml(nobodys)).err


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("--backend", "kai-scheduler", 'did you mean "kai"'),
        ("--kube-version", "new", "1.35"),
        ("--api-version", "scheduling.k8s.io/v9", "no backend uses"),
    ],
)
def test_a_wrong_option_exits_2(run, option, value, words):
    result = run("render", QUICKSTART, option, value)
    assert result.code == 2
    assert words in result.err


@pytest.mark.parametrize(
    ("option", "value", "versions"),
    [
        ("--kube-version", "1.34", []),
        ("--kube-version", "v1.35.2", ["scheduling.k8s.io/v1alpha1"]),
        ("--kube-version", "1.36", ["scheduling.k8s.io/v1alpha2"]),
        ("--api-version", "scheduling.k8s.io/v1alpha3", ["scheduling.k8s.io/v1alpha3"]),
    ],
)
def test_an_older_kubernetes(render, option, value, versions):
    workloads = of_kind(render(QUICKSTART, option, value), "Workload")
    assert [obj["apiVersion"] for obj in workloads] == versions


def test_a_crd_among_the_files_selects_its_release(render):
    schema = {"properties": {"spec": {"properties": {"minMember": {}, "minTaskMember": {}}}}}
    version = {"name": "v1beta1", "served": True, "schema": {"openAPIV3Schema": schema}}
    crd = to_yaml(BROKEN_CRD | {"spec": {"versions": [version]}})
    (new,) = of_kind(render(QUICKSTART, "--backend", "volcano"), "PodGroup")
    (old,) = of_kind(render(QUICKSTART, "-", "--backend", "volcano", stdin=crd), "PodGroup")
    assert "subGroupPolicy" in new["spec"]
    assert "subGroupPolicy" not in old["spec"]


def test_bindings_and_claim_templates_in_the_files_are_used(render):
    template = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": "gpu"},
        "spec": claim_template()["templateSpec"],
    }
    user = workload(topologyConstraint=pack("rack"), resourceSharing=[share()])
    objects = render("-", "--backend", "kai", stdin=documents(user, binding(), template))
    (gang,), (claim,) = of_kind(objects, "PodGang"), of_kind(objects, "ResourceClaim")
    assert gang["spec"]["topologyConstraint"]["packConstraint"] == {"required": "example.com/rack"}
    assert claim["spec"] == template["spec"]["spec"]
    assert [obj["metadata"]["name"] for obj in of_kind(objects, "Topology")] == ["network"]


def test_a_hand_written_podgang_is_translated(render):
    (group,) = render("-", stdin=to_yaml(podgang()))
    assert (group["apiVersion"], group["spec"]["minMember"]) == ("scheduling.volcano.sh/v1beta1", 2)


def test_compare(run):
    text = run("compare", "-", "--backend", "kai", "--backend", "volcano", stdin=to_yaml(FRACTION))
    rows = [line.split() for line in text.out.splitlines()]
    assert text.code == 0
    assert ["REQUIREMENT", "kai", "volcano"] in rows
    assert ["gpuFraction", "enforced", "refused"] in rows
    assert "volcano: gpuFraction is refused: " in text.out
    (report,) = json.loads(run("compare", "-", "-o", "json", stdin=to_yaml(FRACTION)).out)[
        "workloads"
    ]
    runs = {backend["name"]: backend["runs"] for backend in report["backends"]}
    assert (runs["kai"], runs["volcano"]) == (True, False)


def test_the_configuration_is_followed(run, render, tmp_path):
    (tmp_path / "c.yaml").write_text("backends: {default: kai, enabled: [kai, volcano]}")
    report = json.loads(run("backends", "--config", "c.yaml", "-o", "json").out)
    assert report["default"] == "kai"
    assert [backend["name"] for backend in report["backends"]] == ["kai", "volcano"]
    rows = [line.split() for line in run("backends", "--config", "c.yaml").out.splitlines()]
    assert ["gpuFraction", "enforced", "refused"] in rows
    first_pod = of_kind(render(QUICKSTART, "--config", "c.yaml"), "Pod")[0]
    assert first_pod["spec"]["schedulerName"] == "kai-scheduler"
