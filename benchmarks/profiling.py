"""Samples the operator's stack from outside, with py-spy."""

import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.subject import BenchmarkError


@contextmanager
def profiled(pid: int, stacks: Path | None) -> Iterator[None]:
    """Writes folded stacks, which flame graph viewers read, and a ranking beside them."""
    if stacks is None:
        yield
        return
    stacks.parent.mkdir(parents=True, exist_ok=True)
    stacks.unlink(missing_ok=True)
    options = ["--nonblocking", "--gil", "--function", "--rate=200", "--format=raw"]
    command = [str(Path(sys.executable).with_name("py-spy")), "record", *options, f"--pid={pid}"]
    spy = subprocess.Popen(
        [*command, f"--output={stacks}"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    try:
        yield
    finally:
        spy.send_signal(signal.SIGINT)
        _, complaint = spy.communicate()
    if not stacks.exists():
        raise BenchmarkError(f"py-spy wrote no profile: {complaint.decode().strip()}")
    stacks.with_suffix(".txt").write_text(ranking(stacks.read_text()))


def ranking(folded: str, lines: int = 60) -> str:
    own: Counter[str] = Counter()
    below: Counter[str] = Counter()
    for line in folded.splitlines():
        stack, _, samples = line.rpartition(" ")
        frames = stack.split(";")
        own[frames[-1]] += int(samples)
        below.update(dict.fromkeys(frames, int(samples)))
    total = own.total()
    return "\n".join(
        f"{title}, of {total} samples\n"
        + "".join(f"{n / total:6.1%} {frame}\n" for frame, n in counts.most_common(lines))
        for title, counts in (("In the function itself", own), ("With what it calls", below))
    )
