"""`kubectl grove`, and what a shell offers after Tab."""

import pytest

from grove_backends.cli.completion import candidates
from tests.support.pages import block, paste
from tests.support.sets import clique, pcs


@pytest.mark.parametrize(
    ("words", "typed", "offered", "absent"),
    [
        ("", "", "gangs", "--help"),
        ("rollout", "", "undo", "gangs"),
        ("rollout undo", "--", "--to-revision", "--watch"),
        ("gangs -o", "", "wide", "yaml"),
        ("gangs --output =", "", "wide", "yaml"),
        ("render x.yaml --backend", "", "volcano", "x.yaml"),
        ("switch s", "", "kai", "s"),
        ("switch -A", "", "kai", "s"),
        ("completion", "", "zsh", "gangs"),
    ],
)
def test_what_is_offered(words, typed, offered, absent):
    found = candidates(words.split(), typed)
    assert (offered in found, absent in found) == (True, False)


@pytest.mark.parametrize("words", ["convert", "convert a.yaml", "explain --kubeconfig"])
def test_files_are_left_to_the_shell(words):
    assert candidates(words.split(), "") is None


def test_a_cluster_that_cannot_be_reached_offers_nothing(tmp_path):
    assert candidates(["explain", "--kubeconfig", str(tmp_path / "absent")], "") == []


def test_kubectl_runs_the_plug_in_and_completes_its_sets(sandbox, cluster, tmp_path):
    cluster.create(pcs(clique("a"), name="llm", replicas=0))
    script = f"kubectl grove --help; kubectl __complete grove explain -n {cluster.namespace} l"

    printed = paste(sandbox, script, tmp_path).splitlines()

    assert printed[0].startswith("Usage: kubectl grove ")
    assert printed[-2:] == ["llm", ":4"]


def test_bash_completes(sandbox, tmp_path):
    typing = "COMP_WORDS=(grove-backends rollout re); COMP_CWORD=2; _grove_backends"
    script = f'{block("docs/cli.md", "sh", "completion")}{typing}; echo "${{COMPREPLY[@]}}"'

    assert paste(sandbox, script, tmp_path) == "restart resume\n"
