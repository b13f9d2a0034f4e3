"""The update strategy, and the pace of each clique and group."""

from collections.abc import Iterator

from grove_backends.api.base import INT32_MAX
from grove_backends.api.podcliqueset import CliqueTemplate, SetSpec, UpdateStrategy
from grove_backends.api.problems import Problem, show
from grove_backends.api.rolling_update import RollingUpdate, percentage
from grove_backends.api.rules import paths, syntax

_STRATEGY = "spec.updateStrategy"
_NOT_ON_DELETE = "remove it, or set updateStrategy.type to RollingRecreate"


def check(spec: SetSpec) -> Iterator[Problem]:
    strategy, group_of = spec.update_strategy, paths.group_of(spec)
    cliques = spec.template.cliques
    parts = [
        (path, g.rolling_update, g.min_available, [c for c in cliques if c.name in g.clique_names])
        for path, g in paths.groups(spec)
    ]
    for path, clique in paths.cliques(spec):
        if clique.name not in group_of:
            parts.append((path, clique.rolling_update, clique.spec.min_available or 1, [clique]))
        elif clique.rolling_update:
            cause = f"the clique is updated with its group {show(group_of[clique.name].name)}"
            yield Problem(f"{path}.rollingUpdate", cause, "move it to that group")
    for path, pace, minimum, members in parts:
        field = f"{path}.rollingUpdate"
        if pace and strategy.type == "OnDelete":
            yield Problem(field, "OnDelete replaces no pod", _NOT_ON_DELETE)
        elif pace:
            yield from _check_pace(field, pace, minimum if strategy.type == "Coherent" else 1)
            yield from _check_surge(field, pace.max_surge, pace.max_unavailable, members)
            if _surges(pace.max_surge) and strategy.type == "Coherent":
                cause = "a Coherent step keeps all roles in proportion, and these extras would not"
                yield Problem(f"{field}.maxSurge", cause, "use updateStrategy.maxSurge instead")
    yield from _check_surge(_STRATEGY, strategy.max_surge, strategy.max_unavailable, cliques)
    if _surges(strategy.max_surge) and strategy.type == "OnDelete":
        yield Problem(f"{_STRATEGY}.maxSurge", "OnDelete replaces no pod", _NOT_ON_DELETE)


def warn(written: SetSpec) -> Iterator[Problem]:
    strategy, grouped = written.update_strategy, paths.group_of(written)
    paces: list[tuple[str, UpdateStrategy | RollingUpdate | None, int]]
    paces = [(_STRATEGY, strategy, written.replicas)]
    paces += [
        (f"{p}.rollingUpdate", g.rolling_update, g.replicas) for p, g in paths.groups(written)
    ]
    for path, clique in paths.cliques(written):
        spec = clique.spec
        paces.append((f"{path}.rollingUpdate", clique.rolling_update, spec.replicas))
        whole = clique.name not in grouped and spec.min_available is None and spec.replicas > 1
        if whole and strategy.type == "Coherent":
            cause = f"it is absent, so a Coherent update takes all {spec.replicas} pods at once"
            yield Problem(f"{path}.spec.minAvailable", cause, "set it to the size of one step")
    for path, pace, replicas in paces:
        unstated = pace and "max_unavailable" not in pace.model_fields_set
        if pace and unstated and replicas == 1 and _surges(pace.max_surge):
            cause = (
                "it is absent, which means 1, so the only replica goes with no extra in its place"
            )
            yield Problem(f"{path}.maxUnavailable", cause, "set it to 0")


def _amount(value: int | str) -> int | None:
    """The number or the percentage, if it is in range."""
    amount, most = (percentage(value), 100) if isinstance(value, str) else (value, INT32_MAX)
    return amount if amount is not None and 0 <= amount <= most else None


def _surges(most: int | str | None) -> bool:
    return most is not None and bool(_amount(most))


def _check_surge(
    path: str, surge: int | str | None, unavailable: int | str | None, members: list[CliqueTemplate]
) -> Iterator[Problem]:
    if surge is not None and _amount(surge) is None:
        remedy = "write a number without quotes, or a percentage up to 100%"
        yield Problem(f"{path}.maxSurge", f"{show(surge)} is not allowed", remedy)
    elif _surges(surge):
        policies = ((c.name, c.spec.pod_spec.get("restartPolicy")) for c in members)
        if found := next((pair for pair in policies if pair[1] in ("Never", "OnFailure")), None):
            cause = (
                f"clique {show(found[0])} has restartPolicy {found[1]}, so its work can finish, "
                "and an extra would do it twice"
            )
            yield Problem(f"{path}.maxSurge", cause, "remove it, or use restartPolicy Always")
    elif unavailable is not None and _amount(unavailable) == 0:
        cause = f"with {show(unavailable)} and no maxSurge, no pod could ever be replaced"
        yield Problem(f"{path}.maxUnavailable", cause, "raise it to 1, or set maxSurge beside it")


def _check_pace(path: str, pace: RollingUpdate, least: int) -> Iterator[Problem]:
    if pace.progress_deadline is not None:
        yield from syntax.positive_duration(f"{path}.progressDeadline", pace.progress_deadline)
    field, most = f"{path}.maxUnavailable", pace.max_unavailable
    if most is not None and _amount(most) is None:
        remedy = "write a number from 1 without quotes, or a percentage from 1% to 100%"
        yield Problem(field, f"{show(most)} is not allowed", remedy)
    elif isinstance(most, int) and 0 < most < least:
        cause = f"a Coherent step replaces minAvailable at once, which is {least}"
        yield Problem(field, cause, f"raise it to {least}, or remove it")
