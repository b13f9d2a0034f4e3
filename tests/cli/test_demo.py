import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

pytestmark = pytest.mark.slow


@contextmanager
def demo(folder):
    """Runs away from the checkout, with all its scratch files in `folder`."""
    with subprocess.Popen(
        [sys.executable, "-m", "grove_backends", "demo"],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()
    assert list(folder.iterdir()) == []
    processes = subprocess.run(["ps", "-Aww", "-o", "args"], capture_output=True, text=True)
    assert str(folder / "grove-") not in processes.stdout


def test_the_tour_ends_with_a_switch_without_a_gap_and_leaves_nothing(tmp_path):
    with demo(tmp_path) as process:
        shown, errors = process.communicate()
    assert (process.returncode, errors) == (0, "")
    assert shown.count("15/15 pods ready") == 4
    for expected in (
        "Stand-ins:",
        "6 Workloads in scheduling.k8s.io/",
        "6 PodGroups in scheduling.run.ai/",
        "6 PodGroups in scheduling.volcano.sh/",
        "15 PodGroups in scheduling.sigs.k8s.io/",
        "Waiting (NoRoom)",
    ):
        assert expected in shown
    plain, surge = shown.split("\nwithout-surge\n")[1].split("\nwith-surge\n")
    assert re.findall("Ready: (.*)", plain) == [
        "replica 0 on kai",
        "nothing",
        "replica 0 on volcano",
    ]
    assert float(re.search(r"Down for (\S+) s", plain)[1]) > 0
    assert re.findall("Ready: (.*)", surge) == [
        "replica 0 on kai",
        "replica 0 on kai, replica 1 on volcano",
        "replica 1 on volcano",
        "replica 0 on volcano, replica 1 on volcano",
        "replica 0 on volcano",
    ]
    assert "No gap" in surge


def test_ctrl_c_leaves_nothing(tmp_path):
    with demo(tmp_path) as process:
        assert any(line.startswith("2. ") for line in process.stdout)
        assert list(tmp_path.iterdir())
        process.send_signal(signal.SIGINT)
        shown, errors = process.communicate()
    assert (process.returncode, errors) == (130, "")
    assert shown.endswith("Stopped. The cluster and its files are gone.\n")
