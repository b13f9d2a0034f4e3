"""Results as Markdown tables, which read well in a terminal too."""

from collections.abc import Iterable, Sequence

from benchmarks.targets import judge, medians
from grove_backends.api.types import Obj

_COLUMNS = {
    "floor_seconds": "Floor, s",
    "exist_seconds": "Exist, s",
    "ready_seconds": "Ready, s",
    "rest_seconds": "At rest, s",
    "writes_until_ready": "Writes by Ready",
    "writes": "Writes",
    "cpu_seconds": "CPU, s",
    "peak_mib": "Peak MiB",
}


def report(files: Sequence[Obj]) -> str:
    """Operators side by side, and then the first one's writes and verdicts."""
    figures = sorted(
        (pods, shape, position, results["name"], run)
        for position, results in enumerate(files)
        for (shape, pods), run in medians(results.get("runs", ())).items()
    )
    side_by_side = [
        (f"{shape} {pods:,}", name, *(_number(run.get(key)) for key in _COLUMNS))
        for pods, shape, _, name, run in figures
    ]
    ours = [results for results in files if results["name"] == files[0]["name"]]
    latest = {(r["shape"], r["pods"]): r for results in ours for r in results.get("runs", ())}
    writes = [
        (f"{shape} {pods:,}", ", ".join(f"{n:,} {k}" for k, n in run["writes_by_resource"].items()))
        for (shape, pods), run in latest.items()
    ]
    verdicts = [
        (
            line.figure,
            line.case,
            f"{_number(line.value)} {line.unit}".strip(),
            "" if line.at_most is None else f"{line.at_most:g} {line.unit}".strip(),
            line.verdict,
        )
        for results in ours
        for line in judge(results)
    ]
    tables = (
        _table(("Pods", "Operator", *_COLUMNS.values()), side_by_side),
        "".join(f"- {case}: {text}\n" for case, text in writes),
        _table(("Figure", "Case", "Measured", "At most", "Target"), verdicts),
    )
    return "\n".join(filter(None, tables))


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.2f}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(str.ljust, cells, widths))} |\n"

    return "".join(map(line, (header, ["-" * w for w in widths], *rows))) if rows else ""
