import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from grove_backends.api.crds import all_crds
from grove_backends.api.documents import read_documents
from grove_backends.cli.application import COMMANDS

MANUAL = (Path(__file__).parents[2] / "docs" / "cli.md").read_text()


def run(*arguments):
    command = [sys.executable, "-m", "grove_backends", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_help_lists_every_command():
    listed = {line.split()[0] for line in run("--help").stdout.splitlines() if line.strip()}
    assert listed >= set(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_exists_and_is_in_the_manual(name):
    assert importlib.import_module(f"grove_backends.cli.{name}").command.__doc__
    assert f"## {name}\n" in MANUAL


@pytest.mark.parametrize("arguments", [["rendr"], ["render"], ["crds", "-o", "xml"]])
def test_wrong_usage_exits_2(arguments):
    result = run(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert "Usage:" in result.stderr


def test_crds():
    printed = read_documents(run("crds").stdout.encode())
    assert [document.value for document in printed] == all_crds()
    assert json.loads(run("crds", "-o", "json").stdout)["items"] == all_crds()


def test_a_closed_pipe_is_not_reported():
    command = [sys.executable, "-m", "grove_backends", "crds"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
