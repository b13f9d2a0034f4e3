"""The commands of the guides to quotas, backups, updates and jobs."""

import re

import pytest

from grove_backends.api import labels
from grove_backends.testing.cluster import is_ready
from tests.support import backups
from tests.support.job_steps import attempt_of, end
from tests.support.pages import ROOT, block, paste
from tests.support.sets import clique, pcs
from tests.support.steps import image, pods, settle, uids

pytestmark = pytest.mark.slow


@pytest.fixture
def shell(sandbox, cluster, operator, tmp_path):
    in_namespace = f'kubectl() {{ command kubectl --namespace {cluster.namespace} "$@"; }}\n'
    return lambda script: paste(sandbox, in_namespace + script, tmp_path)


def test_the_quota_guide(shell, cluster):
    printed = shell(block("docs/quotas.md", "sh", "create quota"))

    assert printed.splitlines()[-1] == block("docs/quotas.md", "text").strip()
    shell(block("docs/quotas.md", "sh", "patch quota"))
    assert len(uids(cluster, "pairs")) == 4


def test_kubectl_finds_the_events_of_a_set(shell, cluster):
    cluster.apply(pcs(clique("a")))

    cluster.eventually(lambda: "NotFullyEnforced" in shell("kubectl events --for pcs/s"))


def test_the_backup_guide(shell, cluster):
    cluster.apply((ROOT / "examples/disaggregated.yaml").read_text())
    cluster.wait_for_condition("pcs", "serving", "Ready")
    before = uids(cluster, "serving")

    shell(block("docs/backup.md", "sh"))

    assert backups.unowned(cluster, "serving") == []
    assert uids(cluster, "serving") == before


def test_the_guide_to_updates(sandbox, cluster, operator, tmp_path):
    page, example = "docs/no-downtime.md", "examples/no-downtime.yaml"
    text = (ROOT / example).read_text()
    assert all(line.strip() in text for line in block(page, "yaml").splitlines())
    (tmp_path / "examples").mkdir()
    (tmp_path / example).write_text(text.replace("minReadySeconds: 5", "minReadySeconds: 0"))
    in_namespace = "".join(
        f'{name}() {{ command {name} "$@" --namespace {cluster.namespace}; }}\n'
        for name in ("kubectl", "grove-backends")
    )
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)

    def follow(holding):
        assert holding in blocks[0]
        return paste(sandbox, in_namespace + blocks.pop(0), tmp_path, cwd=tmp_path)

    def each(read):
        return [read(pod) for _, pod in sorted(pods(cluster, "chat").items())]

    def version(pod):
        env = pod["spec"]["containers"][0]["env"]
        return next(entry["value"] for entry in env if entry["name"] == "VERSION")

    follow("apply -f examples")
    preview = follow("rollout preview").replace(f"{cluster.namespace}/", "default/")
    assert preview.startswith(block(page, "text"))
    assert "downtime" not in preview
    assert each(image) == ["python:3.11-slim"] * 3

    follow("apply -f chat.yaml")
    assert each(image) == ["python:3.12-slim"] * 3

    follow("switch")
    assert each(lambda pod: pod["metadata"]["labels"][labels.BACKEND]) == ["volcano"] * 3

    before = uids(cluster, "chat")
    follow('"add"')
    assert uids(cluster, "chat").keys() - before.keys() == {"chat-0-cache-0"}
    follow('"remove"')
    assert uids(cluster, "chat") == before

    follow('"partition": 1')
    assert each(version) == [*"111222"]
    follow("pause")
    settle(cluster, "chat")
    assert each(version) == [*"111222"]
    assert before.items() < uids(cluster, "chat").items()
    follow("resume")
    assert each(version) == [*"222222"]

    follow("undo")
    assert each(version) == [*"111111"]
    assert blocks == []


def test_the_guide_to_jobs(sandbox, cluster, operator, tmp_path):
    page, example = "docs/jobs.md", (ROOT / "examples/training.yaml").read_text()
    assert all(line in example.splitlines() for line in block(page, "yaml").splitlines())
    in_namespace = "".join(
        f'{name}() {{ command {name} "$@" --namespace {cluster.namespace}; }}\n'
        for name in ("kubectl", "grove-backends")
    )
    start, harm, suspend, wait = re.findall(
        r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL
    )

    def follow(script):
        return paste(sandbox, in_namespace + script, tmp_path)

    def running(count):
        found = pods(cluster, "training")
        return len(found) == count and all(map(is_ready, found.values())) and found

    follow(start)
    cluster.eventually(lambda: running(4))
    cluster.steer("training-0-train-2", stop_after=1)
    follow(harm)
    shown = block(page, "text").replace("default/", f"{cluster.namespace}/").splitlines()
    cluster.eventually(lambda: {*shown} - {*follow(harm.splitlines()[-1]).splitlines()} == {"..."})
    follow(suspend)
    for count in (4, 1):
        # The sandbox runs no container, so none ends by itself.
        found = cluster.eventually(lambda count=count: running(count))
        assert {*map(attempt_of, found.values())} == {2}
        end(cluster, 0, *found)

    header, row = follow(wait).splitlines()[-2:]
    assert row[header.index("JOB") :].split()[:2] == ["Complete", "2"]
