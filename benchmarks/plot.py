"""Results as one SVG: a panel a figure, and the memory curve if there is one."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.report import sides, under
from benchmarks.targets import medians
from grove_backends.api.types import Obj

# Each figure is divided by the pods and multiplied by this, so that sizes can share an axis.
_PANELS = (
    ("exist_seconds", "Seconds until all pods exist, per 1,000 pods", 1000),
    ("writes", "Writes a pod", 1),
    ("cpu_seconds", "Operator CPU seconds, per 1,000 pods", 1000),
    ("peak_mib", "Peak memory, MiB", None),
)
Cases = dict[tuple[str, int], dict[str, float]]


def plot(files: Sequence[Obj], target: Path) -> None:
    operators = {name: cases for results in files for name, cases in _operators(results)}
    curves = [f for f in files if f.get("churn")]
    layout = ["ab", "cd"] * bool(operators) + ["ee"] * bool(curves)
    figure = Figure(figsize=(11, 3.2 * len(layout)), layout="constrained")
    panels = figure.subplot_mosaic(";".join(layout))
    for letter, (key, title, scale) in zip("abcd", _PANELS if operators else (), strict=False):
        panels[letter].set_title(title, loc="left")
        _bars(panels[letter], operators, key, scale)
    if operators:
        handles, names = panels["a"].get_legend_handles_labels()
        figure.legend(handles, names, loc="outside upper left", ncols=5, frameon=False)
    for results in curves:
        samples, axes = results["churn"], panels["e"]
        axes.plot([s["seconds"] / 60 for s in samples], [s["mib"] for s in samples])
        axes.set_title("Resident memory under churn, without files, MiB", loc="left")
        axes.set(xlabel="minutes", ylim=(0, 1.25 * max(s["mib"] for s in samples)))
    for axes in panels.values():
        axes.spines[["top", "right"]].set_visible(False)
    # The same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "benchmarks", "svg.fonttype": "none"}):
        figure.savefig(target, metadata={"Date": None})


def _operators(results: Obj) -> Iterator[tuple[str, Cases]]:
    runs = medians(results.get("runs", ()))
    for prefix, name in sides(results).items():
        if cases := {case: its for case, run in runs.items() if (its := under(prefix, run))}:
            yield name, cases


def _bars(axes: Axes, operators: dict[str, Cases], key: str, scale: int | None) -> None:
    cases = list(dict.fromkeys(case for runs in operators.values() for case in runs))
    series = [(name, f"C{i}", runs, key) for i, (name, runs) in enumerate(operators.items())]
    first = next(iter(operators.values()))
    if key == "exist_seconds" and any("floor_seconds" in run for run in first.values()):
        series.insert(0, ("floor", "0.7", first, "floor_seconds"))
    width = 0.85 / len(series)
    for position, (name, color, runs, field) in enumerate(series):
        heights = {
            index + (position + 0.5) * width - 0.425: run[field] * (scale / case[1] if scale else 1)
            for index, case in enumerate(cases)
            if field in (run := runs.get(case, {}))
        }
        bars = axes.bar(list(heights), list(heights.values()), width, label=name, color=color)
        axes.bar_label(bars, fmt=lambda v: f"{v:.0f}" if v >= 10 else f"{v:.1f}", fontsize=7)
    axes.set_xticks(range(len(cases)), [f"{shape}\n{pods:,}" for shape, pods in cases])
