"""Child processes and a scratch folder that do not outlive their parent, even after kill -9."""

import random
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

# Waits for the parent's end of the pipe to close, then removes the folder and kills its group.
_JANITOR = 'trap "" HUP INT TERM; read -r _; rm -rf -- "$1"; kill -s KILL 0'


class ProcessGroup:
    """The children are in a process group of their own, so Ctrl-C reaches only the parent."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="grove-sandbox-"))
        self._children: list[subprocess.Popen[bytes]] = []
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, "janitor", self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def start(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        """Start a child, whose output is added to `log(name)`."""
        with self.log(name).open("ab") as log:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
                process_group=self._janitor.pid,
            )
        self._children.append(child)
        return child

    def log(self, name: str) -> Path:
        return self.directory / f"{name}.log"

    def tail(self, name: str, lines: int = 15) -> str:
        return "\n".join(self.log(name).read_text(errors="replace").splitlines()[-lines:])

    def close(self) -> None:
        for child in self._children:
            child.kill()
        for child in self._children:
            child.wait()
        if self._janitor.returncode is None:
            self._janitor.communicate()
        shutil.rmtree(self.directory, ignore_errors=True)


def free_ports(count: int = 1) -> list[int]:
    """Ports below the ephemeral range, where no outgoing connection can take them meanwhile."""
    ports: set[int] = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(15000, 30000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.add(port)
    return list(ports)
