"""`python -m benchmarks`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from benchmarks import churn as churning
from benchmarks import jobs as batch
from benchmarks import limits as largest
from benchmarks import listing, promises
from benchmarks import planning as planner
from benchmarks import surge as surging
from benchmarks.report import report
from benchmarks.rows import Row, select
from benchmarks.shapes import Shape
from benchmarks.subject import OUR_COMMAND, BenchmarkError
from benchmarks.suite import Operator, Suite, environment
from benchmarks.targets import BASE, CHURN_SECONDS, LARGE
from benchmarks.trial import QUIET_SECONDS
from grove_backends.api.types import Obj
from grove_backends.backends.core.registry import load_registry
from grove_backends.kube.client import ApiError
from grove_backends.sandbox import SandboxError

app = typer.Typer(help="Measure an operator on the sandbox.", add_completion=False)

Output = Annotated[Path, typer.Option(dir_okay=False, help="Where the results go, as JSON.")]
Name = Annotated[str, typer.Option(help="What to call the operator in tables and plots.")]
Command = Annotated[
    str,
    typer.Option(
        "--operator",
        show_default=False,
        help="The command line of any operator that serves the Grove API. It gets KUBECONFIG; "
        "{kubeconfig} and {port} (for /healthz) are filled in. A wrapper must `exec`.",
    ),
]
Files = Annotated[list[Path], typer.Argument(exists=True, dir_okay=False, help="Results.")]


@app.command()
def run(
    shape: Annotated[list[Shape] | None, typer.Option(help="Repeatable. Default: all.")] = None,
    pods: Annotated[
        list[int] | None, typer.Option(min=20, help="Repeatable. Default: 1000 and 10000.")
    ] = None,
    row: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROW[@PODS]", help=f"Repeatable: {', '.join(Row)}. Default: all that apply."
        ),
    ] = None,
    backend: str = "default",
    switch_to: Annotated[
        str | None, typer.Option(help="Where `switch` goes. Default: volcano, and from it default.")
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, help="The tables give medians.")] = 1,
    command: Command = OUR_COMMAND,
    crds: Annotated[
        list[Path] | None, typer.Option(exists=True, help="Its CRDs: files or folders.")
    ] = None,
    name: Name = "grove-backends",
    peer: Annotated[
        str | None, typer.Option(help="Another operator to measure in turn, as for --operator.")
    ] = None,
    peer_crds: Annotated[
        list[Path] | None, typer.Option(exists=True, help="The peer's CRDs: files or folders.")
    ] = None,
    peer_name: Name = "peer",
    losses: Annotated[int, typer.Option(min=1, help="Pods that `replace` deletes in turn.")] = 9,
    restarts: Annotated[int, typer.Option(min=1, help="Restarts that `repair` times.")] = 3,
    at_once: Annotated[
        int, typer.Option(min=1, help="maxUnavailable in `rollout` and `switch`.")
    ] = 1,
    quiet: Annotated[
        float, typer.Option(min=0.1, help="Seconds without a write that count as rest.")
    ] = QUIET_SECONDS,
    change_patience: Annotated[
        float, typer.Option(min=1, help="Seconds for a failure, rollout, switch or deletion.")
    ] = 120,
    profile: Annotated[
        bool, typer.Option("--profile", help="Profile each creation, beside the results.")
    ] = False,
    patience: Annotated[float, typer.Option(min=1, help="Seconds for any one wait.")] = 1200,
    output: Output = Path("build/bench/results.json"),
) -> None:
    """Create each shape at each size, and hold the figures against the targets."""
    switch_to = switch_to or ("default" if backend == "volcano" else "volcano")
    for option, chosen in (("--backend", backend), ("--switch-to", switch_to)):
        if chosen not in (known := load_registry().names):
            raise typer.BadParameter(f"use one of {', '.join(known)}", param_hint=option)
    if switch_to == backend:
        raise typer.BadParameter("the sets start on that backend", param_hint="--switch-to")
    if peer and backend != "default":
        raise typer.BadParameter("a peer is compared on the default backend", param_hint="--peer")
    if any(size % 2 for size in pods or ()):
        raise typer.BadParameter("replicas have two pods; use an even number", param_hint="--pods")
    suite = Suite(
        operator=Operator(command, crds or ()),
        peer=Operator(peer, peer_crds or ()) if peer else None,
        backend=backend,
        switch_to=switch_to,
        shapes=shape or list(Shape),
        rows=_rows(row, pods or (BASE, LARGE), has_peer=bool(peer), ours=command == OUR_COMMAND),
        repeats=repeats,
        losses=losses,
        restarts=restarts,
        at_once=at_once,
        quiet=quiet,
        patience=patience,
        change_patience=change_patience,
        profiles=output.parent if profile else None,
    )
    settings = {"backend": backend, "switch_to": switch_to, "at_once": at_once, "quiet": quiet}
    results: Obj = {"name": name, "peer": peer_name, **settings, **environment(), "runs": []}

    async def measure() -> None:
        async for figures in suite.runs():
            results["runs"].append(figures)
            _save(results, output)

    uvloop.run(measure())
    print(report([results]))
    if any(key.endswith("_failed") for figures in results["runs"] for key in figures):
        raise BenchmarkError("a row failed; the list under the tables says why")


def _rows(
    chosen: list[str] | None, sizes: Sequence[int], *, has_peer: bool, ours: bool
) -> dict[int, set[Row]]:
    left_out = (Row.PEER,) if ours else (Row.PEER, Row.WEBHOOK, Row.SWITCH)
    choices = chosen or [row.value for row in Row if row not in left_out]
    names_peer = any(choice.partition("@")[0] == Row.PEER for choice in choices)
    if names_peer and not has_peer:
        raise typer.BadParameter("the row `peer` needs --peer", param_hint="--row")
    try:
        return select([*choices, *[Row.PEER] * (has_peer and not names_peer)], sizes)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--row") from None


@app.command()
def churn(
    minutes: Annotated[float, typer.Option(min=0)] = CHURN_SECONDS / 60,
    period: Annotated[float, typer.Option(min=0, help="Seconds from one set to the next.")] = 4,
    command: Command = OUR_COMMAND,
    name: Name = "grove-backends",
    output: Output = Path("build/bench/churn.json"),
) -> None:
    """Create, scale, roll, switch and delete sets, and follow the operator's memory."""
    results: Obj = {"name": name, **environment(), "churn": []}

    def sampled(sample: Obj) -> None:
        results["churn"].append(sample)
        _save(results, output)

    churning.churn(command, minutes * 60, period, sampled)
    print(report([results]))


@app.command()
def planning(
    repeats: Annotated[int, typer.Option(min=1, help="The table gives medians.")] = 3,
) -> None:
    """Plan each shape in memory at two sizes, and compare the CPU. Bold misses the target."""
    for line in planner.table(load_registry(), repeats):
        print(line, flush=True)


@app.command()
def limits(
    limit: Annotated[
        list[largest.Limit] | None, typer.Option(help="Repeatable. Default: all.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=1, help="How long each set may grow.")] = 30,
    output: Output = Path("build/bench/limits.json"),
) -> None:
    """Run the largest set that each limit lets in, beside a neighbour. Bold misses the target."""
    results: Obj = {**environment(), "seconds": seconds, "limits": []}
    for chosen in limit or largest.Limit:
        results["limits"].append(uvloop.run(largest.measure(chosen, seconds)))
        _save(results, output)
        print(f"{chosen}: measured", file=sys.stderr)
    print("\n".join(largest.table(results["limits"])))


@app.command()
def surge(
    level: Annotated[
        list[surging.Level] | None, typer.Option(help="Repeatable. Default: all.")
    ] = None,
    pods: Annotated[
        list[int] | None, typer.Option(min=8, help="Repeatable. Default: 250, 500 and 1000.")
    ] = None,
    max_surge: Annotated[int, typer.Option(min=1, help="The same at every size.")] = 10,
    profile: Annotated[
        bool, typer.Option("--profile", help="Profile each rollout, beside the results.")
    ] = False,
    patience: Annotated[float, typer.Option(min=1, help="Seconds for any one wait.")] = 600,
    output: Output = Path("build/bench/surge.json"),
) -> None:
    """Roll sets with surge, and compare the cost of a replaced pod. Bold misses the target."""
    if any(size % 2 for size in pods or ()):
        raise typer.BadParameter("replicas have two pods; use an even number", param_hint="--pods")
    results: Obj = {**environment(), "max_surge": max_surge, "surge": []}
    levels, sizes = level or list(surging.Level), pods or surging.SIZES
    profiles = output.parent if profile else None

    async def measure() -> None:
        async for figures in surging.measure(levels, sizes, max_surge, patience, profiles):
            results["surge"].append(figures)
            _save(results, output)
            what = f"{figures['level']}, {figures['replaced']:,} of {figures['pods']:,}"
            print(f"{what}: {figures['seconds']:.1f} s", file=sys.stderr)

    uvloop.run(measure())
    print("\n".join(surging.table(results["surge"])))


@app.command()
def jobs(
    count: Annotated[int, typer.Option(min=0, help="How many short jobs pass through.")] = 1000,
    pods: Annotated[int, typer.Option(min=2, help="The size of the job that restarts.")] = 1000,
    repeats: Annotated[int, typer.Option(min=0, help="Restarts. The table gives medians.")] = 3,
    patience: Annotated[float, typer.Option(min=1, help="Seconds for any one wait.")] = 600,
    output: Output = Path("build/bench/jobs.json"),
) -> None:
    """Pass short jobs through, and restart a large one. Bold misses the target."""
    streamed = uvloop.run(batch.stream(count, patience)) if count else None
    restarts = [uvloop.run(batch.restart(pods, patience)) for _ in range(repeats)]
    _save({**environment(), "stream": streamed, "restarts": restarts}, output)
    print("\n".join(batch.table(streamed, restarts)))


@app.command()
def audit(
    shape: Annotated[list[Shape] | None, typer.Option(help="Repeatable. Default: all.")] = None,
    pods: Annotated[int, typer.Option(min=20)] = BASE,
    patience: Annotated[float, typer.Option(min=1, help="Seconds for any one wait.")] = 600,
    output: Output = Path("build/bench/audit.json"),
) -> None:
    """Create each shape, and time the live audit meanwhile. Bold misses the target."""
    runs = [uvloop.run(promises.measure(one, pods, patience)) for one in shape or Shape]
    _save({**environment(), "audit": runs}, output)
    print("\n".join(promises.table(runs)))


@app.command()
def gangs(
    count: Annotated[int, typer.Option(min=1, help="Each has two pods.")] = 5000,
    repeats: Annotated[int, typer.Option(min=1, help="The table gives medians.")] = 3,
    patience: Annotated[float, typer.Option(min=1, help="Seconds for any one wait.")] = 1200,
    output: Output = Path("build/bench/gangs.json"),
) -> None:
    """Time `gangs -A` beside kubectl. Bold misses the target."""
    figures = uvloop.run(listing.measure(count, repeats, patience))
    _save({**environment(), **figures}, output)
    print("\n".join(listing.table(figures)))


@app.command()
def table(files: Files) -> None:
    """Print saved results side by side, and the verdicts of the first operator."""
    print(report([_load(file) for file in files]))


@app.command()
def plot(files: Files, output: Path = Path("docs/performance.svg")) -> None:
    """Draw saved results."""
    from benchmarks.plot import plot as draw

    draw([_load(file) for file in files], output)


def _save(results: Obj, output: Path) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(json.dumps(results, indent=1) + "\n")


def _load(file: Path) -> Obj:
    try:
        results: Obj = json.loads(file.read_bytes())
        if results["name"] and (results.get("runs") or results["churn"]):
            return results
    except (ValueError, LookupError, TypeError):
        pass
    raise BenchmarkError(f"{file} holds no results; name a file that `run` or `churn` wrote")


if __name__ == "__main__":
    try:
        app()
    except (BenchmarkError, SandboxError, ApiError, OSError) as error:
        sys.exit(f"error: {error}")
