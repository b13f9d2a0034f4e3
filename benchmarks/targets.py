"""Holds the figures against the targets."""

import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.churn import FLAT_WITHIN_MIB, growth_mib
from grove_backends.api.types import Obj

SMALL_GANG, BASE, LARGE = 100, 1_000, 10_000
CHURN_SECONDS = 1800
_WRITES_A_POD = {"wide": 3.6, "tall": 1.05}
_OVER_FLOOR = {"wide": 1.3, "tall": 1.1}
_CPU_OF_PEER = {"wide": 0.3, "tall": 0.3}
_CPU_SECONDS = {"wide": 8.0, "tall": 4.0}
_TENFOLD = (("Time", "exist_seconds", 12), ("CPU", "cpu_seconds", 11), ("Writes", "writes", 12))
_LOST_POD = (
    ("time", "replace_seconds"),
    ("median CPU", "replace_cpu_seconds"),
    ("mean CPU", "replace_mean_cpu_seconds"),
)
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
    backend = results.get("backend", "default")
    lines = [
        line
        for (shape, pods), figures in cases.items()
        for line in _lines(shape, pods, backend, figures, cases.get((shape, pods // 10)))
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
    shape: str, pods: int, backend: str, run: dict[str, float], tenth: dict[str, float] | None
) -> Iterator[Line]:
    def line(
        figure: str, key: str, unit: str, at_most: float | None, per: float = 1
    ) -> Iterator[Line]:
        if key in run:
            yield Line(figure, case, run[key] / per, unit, at_most)

    def ratio(figure: str, key: str, base: float | None, at_most: float | None) -> Iterator[Line]:
        if base and base > 0:
            yield from line(figure, key, "x", at_most, base)

    def when_large(limit: float, *, one_set: bool = False) -> float | None:
        return limit if pods == LARGE and not (one_set and shape == "many") else None

    def of_shape(limits: dict[str, float], sized: bool) -> float | None:
        """These are set for the default backend. Another writes its scheduler's objects too."""
        return limits.get(shape) if sized and backend == "default" else None

    case = f"{shape} {pods:,}" + f" on {backend}" * (backend != "default")
    floor = run.get("floor_seconds")
    limit = of_shape(_OVER_FLOOR, pods == BASE) or (1.5 if pods >= BASE else None)
    yield from ratio("All pods exist, against the floor", "exist_seconds", floor, limit)
    yield from line("Writes a pod", "writes", "", of_shape(_WRITES_A_POD, pods >= BASE), pods)
    yield from line("Operator CPU", "cpu_seconds", "s", of_shape(_CPU_SECONDS, pods == BASE))
    share = of_shape(_CPU_OF_PEER, pods == BASE)
    yield from ratio("CPU against the peer", "cpu_seconds", run.get("peer_cpu_seconds"), share)
    for name, key, most in _TENFOLD:
        small = tenth.get(key) if tenth else None
        yield from ratio(f"{name} against a tenth the size", key, small, when_large(most))
    for name, key in _LOST_POD:
        figure = f"A lost pod against one in a gang of {SMALL_GANG}: {name}"
        yield from ratio(figure, key, run.get(f"small_gang_{key}"), when_large(2))
    repair = "First repair after a restart, against a bare client's listing"
    yield from ratio(repair, "repair_seconds", run.get("list_seconds"), when_large(1.5))
    alone = run.get("list_alone_seconds")
    yield from ratio(f"{repair} without its start-up", "repair_seconds", alone, None)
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
