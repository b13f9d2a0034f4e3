"""Replicas, minimums and autoscalers."""

from collections.abc import Collection, Iterator

from grove_backends.api.builtin_types import check_type
from grove_backends.api.podcliqueset import AutoScaling, SetSpec, UpdateStrategy
from grove_backends.api.problems import Problem, show
from grove_backends.api.rolling_update import RollingUpdate, surge_of
from grove_backends.api.rules import paths


def check_written_minimums(written: SetSpec) -> Iterator[Problem]:
    """Before defaults, because a minimum that was left out may outlive a larger `replicas`."""
    sizes = [
        (f"{p}.spec", c.spec.min_available, c.spec.replicas, "pods")
        for p, c in paths.cliques(written)
    ]
    sizes += [(p, g.min_available, g.replicas, "replicas") for p, g in paths.groups(written)]
    for path, need, have, unit in sizes:
        if need == 0:
            remedy = "use 1 or more; to run nothing, set replicas to 0"
            yield Problem(f"{path}.minAvailable", "a minimum of 0 is not allowed", remedy)
        elif need and 0 < have < need:
            yield Problem(
                f"{path}.minAvailable",
                f"the gang waits for {need} {unit} but replicas is {have}",
                f"lower it to {have}, or raise replicas to {need}",
            )


def check(spec: SetSpec, newer: Collection[str]) -> Iterator[Problem]:
    group_of = paths.group_of(spec)
    for path, clique in paths.cliques(spec):
        config, field = clique.spec.auto_scaling_config, f"{path}.spec.autoScalingConfig"
        if config and clique.name in group_of:
            cause = f"the clique scales with its group {show(group_of[clique.name].name)}"
            yield Problem(field, cause, "use the group's scaleConfig instead")
        elif config:
            minimum = clique.spec.min_available or 1
            yield from _check_autoscaler(field, config, minimum, clique.spec.replicas, newer)
    for path, group in paths.groups(spec):
        if config := group.scale_config:
            # Grove lets a group start above its maximum, and such manifests work.
            start = group.replicas if config.min_replicas is None else 0
            field = f"{path}.scaleConfig"
            yield from _check_autoscaler(field, config, group.min_available, start, newer)


def warn(written: SetSpec) -> Iterator[Problem]:
    if "replicas" not in written.model_fields_set:
        yield Problem("spec.replicas", "it is absent, which means 0, so nothing runs", "set it")


def warn_of_beta_defaults(written: SetSpec) -> Iterator[Problem]:
    """The releases of Grove that have v1beta1 fill in two absent fields otherwise."""
    for path, clique in paths.cliques(written):
        spec = clique.spec
        if spec.min_available is None and spec.replicas > 1:
            cause = f"it is absent, which means all {spec.replicas} pods here, and 1 in Grove"
            yield Problem(f"{path}.spec.minAvailable", cause, "write the number that you mean")
        field, minimum = f"{path}.spec.autoScalingConfig", spec.min_available or 1
        yield from _other_lower_bound(field, spec.auto_scaling_config, spec.replicas, minimum)
    for path, group in paths.groups(written):
        field, config = f"{path}.scaleConfig", group.scale_config
        yield from _other_lower_bound(field, config, group.replicas, group.min_available)


def _other_lower_bound(
    path: str, config: AutoScaling | None, replicas: int, minimum: int
) -> Iterator[Problem]:
    if config and config.min_replicas is None and replicas > minimum:
        cause = f"it is absent, which means replicas ({replicas}) here, and minAvailable in Grove"
        yield Problem(f"{path}.minReplicas", cause, "write the number that you mean")


def _check_autoscaler(
    path: str, config: AutoScaling, minimum: int, start: int, newer: Collection[str]
) -> Iterator[Problem]:
    low, high = config.min_replicas, config.max_replicas
    if low is not None and low < minimum:
        yield Problem(
            f"{path}.minReplicas",
            f"{low} is below minAvailable, which is {minimum}",
            f"raise it to {minimum}" + (", or set a lower minAvailable" if low else ""),
        )
    floor, name = max((low or 0, "minReplicas"), (start, "replicas"), (minimum, "minAvailable"))
    if high < floor:
        cause = f"{high} is below {name}, which is {floor}"
        yield Problem(f"{path}.maxReplicas", cause, f"raise it to {floor} or more")
    yield from check_type(config.metrics, "list[V2MetricSpec]", f"{path}.metrics", newer)


def largest(replicas: int, config: AutoScaling | None) -> int:
    """The most replicas that the manifest itself can lead to."""
    return max(replicas, config.max_replicas if config else 0)


def with_extras(replicas: int, pace: RollingUpdate | UpdateStrategy | None) -> int:
    return replicas + surge_of(pace.max_surge if pace else None, replicas)
