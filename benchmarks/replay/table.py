"""The replayed runs as Markdown."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from grove_backends.api.types import Obj

MOST_MIB = 1024
# Each figure's heading, scale and decimals.
_COLUMNS = {
    "ready_seconds": ("Ready, s", 1, 1),
    "ready_cpu": ("Its CPU, s", 1, 1),
    "pass_seconds": ("First pass over, s", 1, 1),
    "pass_cpu": ("Its CPU, s", 1, 1),
    "lost_pod_seconds": ("A lost pod, ms", 1000, 0),
    "lost_pod_cpu": ("Its CPU, ms", 1000, 0),
}


def table(runs: Sequence[Obj]) -> list[str]:
    """Medians, but for the writes: one in any run is a miss."""
    cases: dict[tuple[str, int], list[Obj]] = defaultdict(list)
    for run in runs:
        cases[run["shape"], run["pods"]].append(run)
    headings = [heading for heading, _, _ in _COLUMNS.values()]
    rows = [["Replayed shape", "Pods", "Peak MiB", "Writes at rest", *headings]]
    for (shape, pods), repeats in cases.items():
        peak = median(run["peak_mib"] for run in repeats)
        writes = max(sum(run["writes_at_rest"].values()) for run in repeats)
        figures = [
            f"{median(run[key] for run in repeats) * scale:,.{decimals}f}"
            for key, (_, scale, decimals) in _COLUMNS.items()
        ]
        judged = _cell(peak, MOST_MIB), _cell(writes, 0)
        rows.append([shape, f"{pods:,}", *judged, *figures])
    header, *lines = (f"| {' | '.join(row)} |" for row in rows)
    return [header, "|---" * len(rows[0]) + "|", *lines]


def _cell(value: float, most: float) -> str:
    return f"**{value:,.0f}**" if value > most else f"{value:,.0f}"
