"""Runs the command line as a user's shell would."""

import os
import pty
import subprocess
import sys
from contextlib import contextmanager


def command_line(cluster, *arguments):
    where = ["--kubeconfig", str(cluster.kubeconfig), "-n", cluster.namespace]
    # Of a repeated option the last counts, so a test's own come after these.
    return [sys.executable, "-m", "grove_backends", *arguments[0].split(), *where, *arguments[1:]]


def run(cluster, *arguments, stdin=subprocess.DEVNULL, env=None):
    return subprocess.run(
        command_line(cluster, *arguments),
        stdin=stdin,
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
    )


@contextmanager
def typing(text):
    """A terminal, for stdin, on which `text` has been typed."""
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, text.encode())
        yield terminal
    finally:
        os.close(keyboard)
        os.close(terminal)


def error_of(result):
    """The one line that a failed command leaves on stderr."""
    assert result.returncode == 1, result
    (message,) = result.stderr.splitlines()
    assert message.startswith("error: ") and "GROVE_BACKENDS_DEBUG" not in message
    return message
