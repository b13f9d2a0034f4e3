"""The operator as a child process, which a test can stop, kill, pause and start again."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from grove_backends.api.types import Obj
from grove_backends.sandbox.processes import ProcessGroup


class Operator:
    """`with Operator(kubeconfig) as operator` starts it; leaving ends it for good.

    `config` is the configuration file, or its content. `start` does not wait for the caches.
    """

    process: subprocess.Popen[bytes]

    def __init__(
        self,
        kubeconfig: str | os.PathLike[str],
        *,
        config: Obj | Path | None = None,
        namespaces: Sequence[str] = (),
        leader_elect: bool = False,
        http_port: int = 0,
        args: Sequence[str] = (),
        env: dict[str, str] | None = None,
    ) -> None:
        self._processes = ProcessGroup()
        self._env = os.environ | (env or {})
        self._command = [sys.executable, "-m", "grove_backends", "run"]
        self._command += ["--kubeconfig", os.fspath(kubeconfig), "--http-port", str(http_port)]
        if not leader_elect:
            self._command.append("--no-leader-elect")
        if isinstance(config, dict):
            content, config = json.dumps(config), self._processes.directory / "config.json"
            config.write_text(content)
        if config:
            self._command += ["--config", os.fspath(config)]
        for namespace in namespaces:
            self._command += ["--namespace", namespace]
        self._command += args
        self.log_file = self._processes.log("operator")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._processes.close()

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def log(self, since: int = 0) -> str:
        """All its output, across restarts, from a byte offset."""
        with self.log_file.open("rb") as file:
            file.seek(since)
            return file.read().decode(errors="replace")

    def start(self) -> None:
        self.process = self._processes.start("operator", self._command, self._env)

    def stop(self) -> int:
        """Ask it to stop, and return its exit status."""
        self.process.terminate()
        self.resume()
        return self.process.wait(60)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def restart(self) -> None:
        self.kill()
        self.start()

    def pause(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)
