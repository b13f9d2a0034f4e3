"""The update strategy, and the pace of each clique and group."""

from collections.abc import Iterator

from grove_backends.api.base import INT32_MAX
from grove_backends.api.podcliqueset import SetSpec
from grove_backends.api.problems import Problem, show
from grove_backends.api.rolling_update import RollingUpdate, percentage
from grove_backends.api.rules import paths, syntax


def check(spec: SetSpec) -> Iterator[Problem]:
    strategy, group_of = spec.update_strategy.type, paths.group_of(spec)
    parts = [
        (path, group.rolling_update, group.min_available) for path, group in paths.groups(spec)
    ]
    for path, clique in paths.cliques(spec):
        if clique.name not in group_of:
            parts.append((path, clique.rolling_update, clique.spec.min_available or 1))
        elif clique.rolling_update:
            cause = f"the clique is updated with its group {show(group_of[clique.name].name)}"
            yield Problem(f"{path}.rollingUpdate", cause, "move it to that group")
    for path, pace, minimum in parts:
        if pace and strategy == "OnDelete":
            remedy = "remove it, or set updateStrategy.type to RollingRecreate"
            yield Problem(f"{path}.rollingUpdate", "OnDelete replaces no pod", remedy)
        elif pace:
            least = minimum if strategy == "Coherent" else 1
            yield from _check_pace(f"{path}.rollingUpdate", pace, least)


def warn(written: SetSpec) -> Iterator[Problem]:
    if written.update_strategy.type != "Coherent":
        return
    grouped = paths.group_of(written)
    for path, clique in paths.cliques(written):
        spec = clique.spec
        if clique.name not in grouped and spec.min_available is None and spec.replicas > 1:
            cause = f"it is absent, so a Coherent update takes all {spec.replicas} pods at once"
            yield Problem(f"{path}.spec.minAvailable", cause, "set it to the size of one step")


def _check_pace(path: str, pace: RollingUpdate, least: int) -> Iterator[Problem]:
    if pace.progress_deadline is not None:
        yield from syntax.positive_duration(f"{path}.progressDeadline", pace.progress_deadline)
    field, most = f"{path}.maxUnavailable", pace.max_unavailable
    if most is None or (isinstance(most, str) and 0 < (percentage(most) or 0) <= 100):
        return
    if isinstance(most, str) or not 0 < most <= INT32_MAX:
        remedy = "write a number from 1 without quotes, or a percentage from 1% to 100%"
        yield Problem(field, f"{show(most)} is not allowed", remedy)
    elif most < least:
        cause = f"a Coherent step replaces minAvailable at once, which is {least}"
        yield Problem(field, cause, f"raise it to {least}, or remove it")
