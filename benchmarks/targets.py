"""Holds the figures against the targets."""

import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.churn import FLAT_WITHIN_MIB, growth_mib
from grove_backends.api.types import Obj

BASE, LARGE = 1_000, 10_000
CHURN_SECONDS = 1800
_WRITES_A_POD = {"wide": 5.0, "tall": 1.2}
_CPU_SECONDS = {"wide": 8.0, "tall": 4.0}
# Two starts of one process differ by about this much.
_MEMORY_NOISE_PERCENT = 2.0


class Line(NamedTuple):
    figure: str
    case: str
    value: float
    unit: str
    # None where no target is set for this shape and size.
    at_most: float | None

    @property
    def verdict(self) -> str:
        return "" if self.at_most is None else "met" if self.value <= self.at_most else "missed"


def medians(runs: Sequence[Obj]) -> dict[tuple[str, int], dict[str, float]]:
    """Each number's median over the repeats, by shape and size."""
    cases: dict[tuple[str, int], dict[str, list[float]]] = {}
    for run in runs:
        figures = cases.setdefault((run["shape"], run["pods"]), {})
        for key, value in run.items():
            if isinstance(value, int | float):
                figures.setdefault(key, []).append(value)
    return {
        case: {key: statistics.median(values) for key, values in figures.items()}
        for case, figures in cases.items()
    }


def judge(results: Obj) -> list[Line]:
    cases = medians(results.get("runs", ()))
    lines = [
        line
        for (shape, pods), figures in cases.items()
        for line in _lines(shape, pods, figures, cases.get((shape, pods // 10)))
    ]
    order = list(dict.fromkeys(line.figure for line in lines))
    lines.sort(key=lambda line: order.index(line.figure))
    if samples := results.get("churn"):
        last = samples[-1]
        limit = FLAT_WITHIN_MIB if last["seconds"] >= CHURN_SECONDS else None
        case = f"{last['sets']} sets, {last['seconds'] / 60:.0f} min"
        lines.append(Line("Memory growth under churn", case, growth_mib(samples), "MiB", limit))
    return lines


def _lines(
    shape: str, pods: int, run: dict[str, float], tenth: dict[str, float] | None
) -> Iterator[Line]:
    def line(
        figure: str, key: str, unit: str, at_most: float | None, per: float = 1
    ) -> Iterator[Line]:
        if key in run:
            yield Line(figure, f"{shape} {pods:,}", run[key] / per, unit, at_most)

    def when_large(limit: float, *, one_set: bool = False) -> float | None:
        return limit if pods == LARGE and not (one_set and shape == "many") else None

    if floor := run.get("floor_seconds"):
        limit = 1.5 if pods >= BASE else None
        yield from line("All pods exist, against the floor", "exist_seconds", "x", limit, floor)
    writes = _WRITES_A_POD.get(shape) if pods >= BASE else None
    yield from line("Writes a pod", "writes", "", writes, pods)
    cpu = _CPU_SECONDS.get(shape) if pods == BASE else None
    yield from line("Operator CPU", "cpu_seconds", "s", cpu)
    if tenth:
        for name, key in (("Time", "exist_seconds"), ("CPU", "cpu_seconds"), ("Writes", "writes")):
            if small := tenth.get(key):
                yield from line(f"{name} against a tenth the size", key, "x", when_large(12), small)
    yield from line("Peak memory", "peak_mib", "MiB", when_large(300))
    yield from line("Peak memory on restart", "restart_peak_mib", "MiB", when_large(300))
    noise = when_large(_MEMORY_NOISE_PERCENT)
    yield from line("More memory beside foreign pods", "foreign_growth", "%", noise, 0.01)
    yield from line("Working after a restart", "restart_seconds", "s", when_large(10))
    yield from line("Writes on restart", "restart_writes", "", 0)
    quick = when_large(200, one_set=True)
    yield from line("Pod replaced, median", "replace_seconds", "ms", quick, 0.001)
    prompt = when_large(1, one_set=True)
    yield from line("Small set beside it, slowest", "slowest_small_set", "s", prompt)
    # The kubelet's default timeout, and the lease's renew deadline.
    yield from line("Health probe, slowest", "slowest_probe", "s", 1)
    yield from line("Lease renewal, longest gap", "longest_lease_gap", "s", 10)
