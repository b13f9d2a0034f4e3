"""`python -m benchmarks.replay`."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from benchmarks.replay.copies import Layout
from benchmarks.replay.recording import load, record
from benchmarks.replay.table import table
from benchmarks.replay.trial import measure
from benchmarks.shapes import Shape
from benchmarks.subject import OUR_COMMAND, BenchmarkError
from benchmarks.suite import environment
from grove_backends.api import limits
from grove_backends.api.types import Obj
from grove_backends.kube.client import ApiError
from grove_backends.sandbox import SandboxError

app = typer.Typer(add_completion=False)


@app.command()
def replay(
    shape: Annotated[list[Shape] | None, typer.Option(help="Repeatable. Default: all.")] = None,
    pods: Annotated[
        list[int] | None,
        typer.Option(min=10, max=limits.PODS_PER_SET, help="Repeatable. Default: 100000."),
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, help="The table gives medians.")] = 1,
    recording: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="Keeps the recording here, or uses the one that is."),
    ] = None,
    command: Annotated[
        str,
        typer.Option("--operator", show_default=False, help="Its command line, with {port}."),
    ] = OUR_COMMAND,
    patience: Annotated[float, typer.Option(min=1, help="The most seconds for a run.")] = 1200,
    output: Annotated[
        Path, typer.Option(dir_okay=False, help="Where the results go, as JSON.")
    ] = Path("build/bench/replay.json"),
) -> None:
    """Measure the operator's start and memory against a replaying API server on loopback."""
    cases = [(found, size) for size in pods or [limits.PODS_PER_SET] for found in shape or Shape]
    runs: list[Obj] = []
    results = {"replayed": True, "environment": environment(), "runs": runs}
    output.parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix="grove-replay-") as folder:
            path = recording or Path(folder, "recording.json")
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps(uvloop.run(record(patience))))
            load(path)  # From the server, its error would come as a traceback.
            for found, size in cases * repeats:
                layout = Layout.of(found, size)
                print(f"Replaying {found} with {layout.pods:,} pods", file=sys.stderr)
                figures = uvloop.run(measure(path, layout, command, patience))
                runs.append({"shape": found, "pods": layout.pods, **figures})
                output.write_text(json.dumps(results, indent=1))
    except (BenchmarkError, SandboxError, ApiError, OSError) as error:
        sys.exit(f"error: {error}")
    finally:
        if runs:
            print(*table(runs), sep="\n")
    if wrote := [run["writes_at_rest"] for run in runs if run["writes_at_rest"]]:
        sys.exit(f"error: the operator wrote at rest, so the copies are not faithful: {wrote[0]}")


if __name__ == "__main__":
    app()
