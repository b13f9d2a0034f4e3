"""The command `convert`, and its guide."""

import json

import pytest
import yaml

from grove_backends.api.documents import read_documents
from grove_backends.cli.output import to_yaml
from tests.support.pages import ROOT, block, paste
from tests.support.sources import job, lws, template, volcano

GUIDE = "docs/convert.md"


def test_the_guides_leaderworkerset_runs_behind_its_service(sandbox, operator, cluster, tmp_path):
    here = f'kubectl() {{ command kubectl -n {cluster.namespace} "$@"; }}\n'

    paste(sandbox, here + block(GUIDE, "sh", "convert"), tmp_path)

    selector = cluster.get("Service", "chat-leaders")["spec"]["selector"]
    selected = cluster.names("Pod", ",".join(map("=".join, selector.items())))
    assert sorted(selected) == ["chat-0-group-0-leader-0", "chat-1-group-0-leader-0"]


def test_the_guide_shows_what_is_printed(run, monkeypatch):
    monkeypatch.chdir(ROOT)
    typed, warning, *shown, _ = block(GUIDE, "console").splitlines()

    result = run(*typed.split()[2:])

    assert (result.code, result.err) == (0, f"{warning}\n")
    assert result.out.splitlines()[: len(shown)] == shown


def test_a_job_from_the_cluster_converts_as_it_was_written(run, cluster):
    probe = {"httpGet": {"port": 80}}
    pod = {"restartPolicy": "Never", "volumes": [{"name": "v", "configMap": {"name": "c"}}]}
    own = template(pod=pod, ports=[{"containerPort": 80}], readinessProbe=probe)
    written = job(template=own, completionMode="Indexed", metadata={"namespace": cluster.namespace})
    cluster.create(written)

    results = [
        run("convert", "-", "-o", "json", stdin=json.dumps(source))
        for source in (written, {"kind": "List", "items": cluster.list("jobs")})
    ]

    assert [(result.code, result.err) for result in results] == [(0, "")] * 2
    assert json.loads(results[1].out) == json.loads(results[0].out)


def test_a_folder_converts_to_what_validate_passes(run):
    converted = run("convert", ROOT / "examples/convert")
    assert run("validate", "-", stdin=converted.out).out.count("is valid") == 2


def test_a_refusal_has_its_line_and_prints_no_object(run):
    text = to_yaml(lws()) + "---\n" + to_yaml(job(completions=99, metadata={"name": "j"}))
    line = text.splitlines().index("  completions: 99") + 1

    result = run("convert", "-", stdin=text)

    assert (result.code, result.out) == (1, "")
    assert result.err.startswith(f"<stdin>:{line}: error: spec.completions: ")


def test_strict_fails_on_an_approximation(run):
    source = json.dumps(lws(startupPolicy="LeaderReady"))
    assert [run("convert", "-", *more, stdin=source).code for more in ([], ["--strict"])] == [0, 1]


def test_the_report_has_every_verdict(run):
    source = json.dumps(lws(startupPolicy="LeaderReady", replica=2))

    result = run("convert", "-", "--report", "-o", "json", stdin=source)

    fields = {row["field"]: row for row in json.loads(result.out)["fields"]}
    verdicts = [fields[path]["verdict"] for path in ("kind", "spec.startupPolicy", "spec.replica")]
    assert (result.code, verdicts) == (1, ["mapped", "approximated", "refused"])
    assert fields["spec.replica"]["remedy"] == 'did you mean "replicas"?'


def test_an_input_with_nothing_to_convert_is_an_error(run):
    result = run("convert", ROOT / "examples/quickstart.yaml")
    assert (result.code, result.out) == (1, "")
    assert "holds no LeaderWorkerSet" in result.err


@pytest.mark.parametrize(
    "text", ["no", "1e3", "a: b # c", " x\n\ty \n", "\x1b[31m", "é\u2028'\"", "0o7"]
)
def test_text_stays_text(run, text):
    source = job(template=template(args=[text]), metadata={"annotations": {"note": text}})

    printed = run("convert", "-", stdin=json.dumps(source)).out

    for converted in (yaml.safe_load(printed), read_documents(printed.encode())[0].value):
        (clique,) = converted["spec"]["template"]["cliques"]
        assert clique["spec"]["podSpec"]["containers"][0]["args"] == [text]
        assert converted["metadata"]["annotations"] == {"note": text}


def test_no_escape_reaches_the_terminal(run):
    source = volcano(metadata={"name": None, "generateName": "\x1b[2J"}, **{"\x1b]0;x\x07": 1})
    for more in ([], ["--report"]):
        result = run("convert", "-", *more, stdin=json.dumps(source))
        assert result.code == 1
        assert (result.out + result.err).replace("\n", "").isprintable()
