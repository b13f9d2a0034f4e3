"""Results as Markdown tables, in the form that the docs use."""

from collections.abc import Iterator, Sequence

from benchmarks.rows import CHANGES
from benchmarks.targets import SMALL_GANG, judge, medians
from grove_backends.api.types import Obj

_BARE = "bare client"
_CREATION = {
    "exist_seconds": "All exist, s",
    "ready_seconds": "All Ready, s",
    "rest_seconds": "At rest, s",
    "writes_until_ready": "Writes by Ready",
    "writes": "Writes",
    "cpu_seconds": "CPU, s",
    "peak_mib": "Peak MiB",
}
_LOSS = {
    "replace_seconds": "Replaced, ms",
    "replace_cpu_seconds": "CPU, median ms",
    "replace_mean_cpu_seconds": "CPU, mean ms",
}
_REPAIR = {
    "listed_objects": "Objects",
    "repair_seconds": "First repair, s",
    "restart_seconds": "Last repair, s",
    "list_seconds": "Bare client, s",
    "list_alone_seconds": "Without its start-up, s",
}
_Row = Sequence[str]
# A case, who was measured, their figures, and the floor's.
_Measured = tuple[str, str, Obj, Obj]


def report(files: Sequence[Obj]) -> str:
    """Operators side by side, and then the first one's writes and verdicts."""
    ours = [results for results in files if results["name"] == files[0]["name"]]
    measured = list(_measured(files))
    changes = ("Change", "Case", "By", "Pods", "Seconds", "Against the floor", "Writes", "CPU, s")
    parts = (
        _table(("Case", "By", "Against the floor", *_CREATION.values()), _creations(measured)),
        _table(changes, _changes(measured)),
        _table(("One lost pod in", "By", *_LOSS.values(), "Writes"), _losses(measured)),
        _table(("A restart with", "By", *_REPAIR.values()), _repairs(measured)),
        "".join(_writes(ours)),
        _table(("Figure", "Case", "Measured", "At most", "Target"), _verdicts(ours)),
        "".join(_unfinished(files)),
    )
    return "\n".join(filter(None, parts))


def sides(results: Obj) -> dict[str, str]:
    """The prefix of each operator's figures, and its name."""
    name = results["name"]
    if (backend := results.get("backend", "default")) != "default":
        name += f" on {backend}"
    return {"": name, "webhook_": f"{name}, webhook on", "peer_": results.get("peer", "peer")}


def under(prefix: str, figures: Obj) -> Obj:
    return {key.removeprefix(prefix): v for key, v in figures.items() if key.startswith(prefix)}


def unfinished(figures: Obj) -> list[str]:
    ends = ("_timed_out", "_failed")
    return [f"{key.replace('_', ' ')}: {why}" for key, why in figures.items() if key.endswith(ends)]


def _measured(files: Sequence[Obj]) -> Iterator[_Measured]:
    cases = sorted(
        (pods, shape, position, figures)
        for position, results in enumerate(files)
        for (shape, pods), figures in medians(results.get("runs", ())).items()
    )
    for pods, shape, position, numbers in cases:
        results, figures = files[position], dict[str, object](numbers)
        for run in results["runs"]:
            if (run["shape"], run["pods"]) == (shape, pods):
                figures |= {key: why for key, why in run.items() if key.endswith("_timed_out")}
        floor = under("floor_", figures)
        for prefix, name in sides(results).items():
            yield f"{shape} {pods:,}", name, under(prefix, figures), floor
        yield f"{shape} {pods:,}", _BARE, floor | {"exist_seconds": floor.get("seconds")}, {}


def _creations(measured: Sequence[_Measured]) -> Iterator[_Row]:
    for case, name, figures, floor in measured:
        if seconds := figures.get("exist_seconds"):
            ratio = _ratio(seconds, floor.get("seconds"))
            yield case, name, ratio, *(_number(figures.get(key)) for key in _CREATION)


def _changes(measured: Sequence[_Measured]) -> Iterator[_Row]:
    for row in CHANGES:
        for case, name, figures, floor in measured:
            its = under(f"{row}_", figures)
            # A median of only the repeats that ended would flatter.
            if why := its.get("timed_out"):
                yield row, case, name, "", f"timed out: {why}", "", "", ""
            elif "seconds" in its:
                ratio = _ratio(its["seconds"], floor.get(f"{row}_seconds"))
                pods, seconds, *cost = (
                    _number(its[key]) for key in ("pods", "seconds", "writes", "cpu_seconds")
                )
                yield row, case, name, pods, seconds, ratio, *cost


def _losses(measured: Sequence[_Measured]) -> Iterator[_Row]:
    for case, name, figures, _ in measured:
        for where, its in ((f"tall {SMALL_GANG}", under("small_gang_", figures)), (case, figures)):
            if "replace_cpu_seconds" in its:
                times = (_number(1000 * its[key]) for key in _LOSS)
                yield where, name, *times, _number(its["replace_writes"])


def _repairs(measured: Sequence[_Measured]) -> Iterator[_Row]:
    for case, name, figures, _ in measured:
        if "repair_seconds" in figures:
            yield case, name, *(_number(figures[key]) for key in _REPAIR)


def _writes(files: Sequence[Obj]) -> Iterator[str]:
    latest = {
        f"{run['shape']} {run['pods']:,}, {sides(results)['']}": run["writes_by_resource"]
        for results in files
        for run in results.get("runs", ())
        if "writes_by_resource" in run
    }
    for case, writes in latest.items():
        yield f"- {case}: {', '.join(f'{n:,} {what}' for what, n in writes.items())}\n"


def _verdicts(files: Sequence[Obj]) -> Iterator[_Row]:
    for line in (line for results in files for line in judge(results)):
        value = f"{_number(line.value)} {line.unit}".strip()
        target = "" if line.at_most is None else f"{line.at_most:g} {line.unit}".strip()
        shown = f"**{value}**" if line.verdict == "missed" else value
        yield line.figure, line.case, shown, target, line.verdict


def _unfinished(files: Sequence[Obj]) -> Iterator[str]:
    for run in (run for results in files for run in results.get("runs", ())):
        yield from (f"- {run['shape']} {run['pods']:,}, {why}\n" for why in unfinished(run))


def _ratio(value: float, base: float | None) -> str:
    return f"{value / base:.2f} x" if base else ""


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.2f}"


def _table(header: _Row, rows: Iterator[_Row]) -> str:
    head, *body = (f"| {' | '.join(cells)} |\n" for cells in (header, *rows))
    return "".join((head, "|---" * len(header) + "|\n", *body)) if body else ""
