"""The operator under measurement, seen from outside as any process."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Self

import psutil

from grove_backends.sandbox.processes import ProcessGroup, free_ports

OUR_COMMAND = f"{shlex.quote(sys.executable)} -m grove_backends run --http-port {{port}}"
_MIB = 2**20


class BenchmarkError(Exception):
    """A run that gives no figure."""


class TimedOut(BenchmarkError):
    """Something took longer than it was given."""


class Subject:
    """In `command`, {kubeconfig} and {port} are filled in. KUBECONFIG is set too."""

    def __init__(self, command: str, kubeconfig: Path) -> None:
        (port,) = free_ports()
        self.health_url = f"http://127.0.0.1:{port}/healthz" if "{port}" in command else None
        self._command = [
            word.replace("{kubeconfig}", str(kubeconfig)).replace("{port}", str(port))
            for word in shlex.split(command)
        ]
        # Inside a pod, these would lead an operator to the surrounding cluster.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("KUBERNETES_")}
        self._env = inherited | {"KUBECONFIG": str(kubeconfig)}
        self._processes = ProcessGroup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._processes.close()

    def start(self) -> None:
        try:
            self._child = self._processes.start("operator", self._command, self._env)
        except (OSError, IndexError) as error:
            raise BenchmarkError(f"cannot start the operator: {error}; check --operator") from None
        self.pid = self._child.pid
        self._process = psutil.Process(self.pid)
        self._peak = 0.0

    def stop(self) -> None:
        self._child.terminate()
        try:
            self._child.wait(60)
        except subprocess.TimeoutExpired:
            raise BenchmarkError("the operator ignored SIGTERM for a minute") from None

    def check(self) -> None:
        if (status := self._child.poll()) is not None:
            raise BenchmarkError(f"the operator exited with status {status}:\n{self.last_words()}")

    def last_words(self) -> str:
        return self._processes.tail("operator", 5)

    def cpu_seconds(self) -> float:
        """Of all its threads, ended ones too. Only Linux counts finer than in ticks of 10 ms."""
        if sys.platform == "linux":
            # What clock_getcpuclockid(3) returns, which Python does not expose.
            return time.clock_gettime(~self.pid << 3 | 2)
        times = self._process.cpu_times()
        return times.user + times.system

    def resident_mib(self) -> float:
        resident: float = self._process.memory_info().rss / _MIB
        self._peak = max(self._peak, resident)
        return resident

    def heap_mib(self) -> float:
        """Without the pages of files, which the kernel may drop and so hide a leak."""
        memory = self._process.memory_info()
        return float(memory.rss - getattr(memory, "shared", 0)) / _MIB

    def peak_mib(self) -> float:
        """The kernel's high-water mark where there is one, else the largest sample."""
        self.resident_mib()
        with contextlib.suppress(OSError):
            if mark := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text()):
                return max(self._peak, int(mark[1]) / 1024)
        return self._peak
