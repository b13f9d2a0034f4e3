"""runPolicy, stages and restartTogether."""

import graphlib
from collections.abc import Iterator
from contextlib import suppress

from grove_backends.api.jobs import PodFailureRule, RunPolicy
from grove_backends.api.podcliqueset import SetSpec
from grove_backends.api.problems import Problem, show
from grove_backends.api.rolling_update import surge_of
from grove_backends.api.rules import paths, syntax

_POLICY = "spec.runPolicy"
_A_CLIQUE = "a clique of this set"
# A batch Job's limits.
_MOST_RULES, _MOST_CONDITIONS, _MOST_CODES = 20, 20, 255


def check(spec: SetSpec) -> Iterator[Problem]:
    if (policy := spec.run_policy) is None:
        yield from _check_service(spec)
        return
    yield from _check_unsupported(spec)
    yield from _check_stages(spec)
    yield from _check_success(spec, policy)
    rules = policy.pod_failure_policy.rules if policy.pod_failure_policy else []
    path = f"{_POLICY}.podFailurePolicy.rules"
    yield from _at_most(path, len(rules), _MOST_RULES)
    for index, rule in enumerate(rules[:_MOST_RULES]):
        yield from _check_rule(f"{path}[{index}]", rule, spec)


def warn(written: SetSpec) -> Iterator[Problem]:
    if written.run_policy is None:
        return
    if not written.replicas:
        yield Problem("spec.replicas", "with 0 the job never starts, nor completes", "set it to 1")
    if written.update_strategy.type != "RollingRecreate":
        cause = "it has no effect on a job, which takes an edit with its next attempt"
        yield Problem("spec.updateStrategy.type", cause, "remove it")
    deciding, ancestors = {*written.run_policy.success_cliques}, _ancestors(written)
    for path, clique in paths.cliques(written):
        if deciding and deciding <= ancestors.get(clique.name, set()):
            cause = "the job has succeeded by then, so this clique never runs"
            yield Problem(f"{path}.dependsOn", cause, "add the clique to successCliques")


def _check_service(spec: SetSpec) -> Iterator[Problem]:
    for path, clique in paths.cliques(spec):
        if clique.depends_on:
            remedy = f"add {_POLICY}, or use spec.startsAfter to wait until a clique is ready"
            yield Problem(f"{path}.dependsOn", "only the cliques of a job succeed", remedy)
    if spec.template.restart_together in (None, "OnBreach"):
        return
    paces = [(path, clique.rolling_update) for path, clique in paths.cliques(spec)]
    for path, pace in paces + [(path, group.rolling_update) for path, group in paths.groups(spec)]:
        if pace and _surges(pace.max_surge):
            cause = "under the set's restartTogether, an update replaces a whole replica at once"
            remedy = "use updateStrategy.maxSurge instead"
            yield Problem(f"{path}.rollingUpdate.maxSurge", cause, remedy)


def _surges(most: int | str | None) -> bool:
    return surge_of(most, 100) > 0


def _check_unsupported(spec: SetSpec) -> Iterator[Problem]:
    scaled, rolled = "a job's size is fixed", "a job takes an edit only with its next attempt"
    whole = "a job's replica restarts whole whenever a pod fails or is lost"
    strategy, template = spec.update_strategy, spec.template
    fields: list[tuple[str, object, str]] = [
        ("spec.updateStrategy.maxSurge", _surges(strategy.max_surge), "an extra would work twice"),
        ("spec.updateStrategy.paused", strategy.paused, f"{rolled}; spec.suspend stops it"),
        ("spec.updateStrategy.partition", strategy.partition, rolled),
        (f"{paths.TEMPLATE}.restartTogether", template.restart_together, whole),
        (f"{paths.TEMPLATE}.disruptionBudget", template.disruption_budget, "a job does not serve"),
    ]
    for path, clique in paths.cliques(spec):
        fields.append((f"{path}.spec.autoScalingConfig", clique.spec.auto_scaling_config, scaled))
        fields.append((f"{path}.rollingUpdate", clique.rolling_update, rolled))
    for path, group in paths.groups(spec):
        fields.append((f"{path}.scaleConfig", group.scale_config, scaled))
        fields.append((f"{path}.rollingUpdate", group.rolling_update, rolled))
        fields.append((f"{path}.restartTogether", group.restart_together, whole))
    for path, given, why in fields:
        if given:
            yield Problem(path, f"it cannot be used with {_POLICY}: {why}", "remove it")


def _check_stages(spec: SetSpec) -> Iterator[Problem]:
    parents = {clique.name: clique.depends_on or [] for clique in spec.template.cliques}
    fields = {clique.name: f"{path}.dependsOn" for path, clique in paths.cliques(spec)}
    for name, field in fields.items():
        yield from syntax.known(paths.items(field, parents[name]), parents, _A_CLIQUE)
        yield from syntax.unique(paths.items(field, parents[name]), "list it once")
    for _, group in paths.groups(spec):
        members = [name for name in group.clique_names if name in parents]
        for name in members[1:]:
            if {*parents[name]} != {*parents[members[0]]}:
                cause = f"the cliques of group {show(group.name)} start as one"
                yield Problem(fields[name], cause, f"make it the same as in {show(members[0])}")
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        cause = f"a cycle would wait for ever: {' depends on '.join(map(show, cycle))}"
        yield Problem(fields[cycle[0]], cause, "remove one of these entries")
    else:
        yield from _check_start_up(spec)


def _ancestors(spec: SetSpec) -> dict[str, set[str]]:
    """All that must have succeeded before each clique is created. Empty if there is a cycle."""
    parents = {clique.name: clique.depends_on or [] for clique in spec.template.cliques}
    found: dict[str, set[str]] = {}
    with suppress(graphlib.CycleError):
        for name in graphlib.TopologicalSorter(parents).static_order():
            own = parents.get(name, [])
            found[name] = set(own).union(*(found[parent] for parent in own))
    return found


def _check_start_up(spec: SetSpec) -> Iterator[Problem]:
    """A clique can start after another only if that exists by the time that it is created."""
    ancestors, order, before = _ancestors(spec), spec.template.clique_startup_type, list[str]()
    for path, clique in paths.cliques(spec):
        field, awaited = f"{path}.spec.startsAfter", clique.spec.starts_after
        if order != "CliqueStartupTypeExplicit":
            field, awaited = f"{path}.name", before if order == "CliqueStartupTypeInOrder" else []
        for name in awaited:
            if not ancestors.get(name, set()) <= ancestors[clique.name]:
                cause = f"it would start after {show(name)}, which is created in a later stage"
                yield Problem(field, cause, "change the start-up order, or give it a dependsOn")
        before = [clique.name]


def _check_success(spec: SetSpec, policy: RunPolicy) -> Iterator[Problem]:
    field, cliques = f"{_POLICY}.successCliques", spec.template.cliques
    names = [clique.name for clique in cliques]
    yield from syntax.known(paths.items(field, policy.success_cliques), names, _A_CLIQUE)
    yield from syntax.unique(paths.items(field, policy.success_cliques), "list it once")
    deciding, group_of = set(policy.success_cliques or names), paths.group_of(spec)
    awaited = deciding.union(*(clique.depends_on or () for clique in cliques))
    for path, clique in paths.cliques(spec):
        if clique.name in awaited and clique.spec.pod_spec.get("restartPolicy") == "Always":
            cause = "with Always its pods never succeed, and the job waits for that"
            remedy = (
                "use Never or OnFailure, or leave the clique out of successCliques and dependsOn"
            )
            yield Problem(f"{path}.spec.podSpec.restartPolicy", cause, remedy)
    sizes = [
        c.spec.replicas * (group_of[c.name].replicas if c.name in group_of else 1)
        for c in cliques
        if c.name in deciding
    ]
    if sizes and not any(sizes):
        cause = "the cliques that decide success have no pods, so the job would complete at once"
        yield Problem(field, cause, "raise their replicas, or name other cliques")


def _check_rule(path: str, rule: PodFailureRule, spec: SetSpec) -> Iterator[Problem]:
    codes, conditions = rule.on_exit_codes, rule.on_pod_conditions
    if bool(codes) == bool(conditions):
        cause = f"it has {'both' if codes else 'neither'} of onExitCodes and onPodConditions"
        yield Problem(path, cause, "give it exactly one")
    yield from _at_most(f"{path}.onPodConditions", len(conditions), _MOST_CONDITIONS)
    for index, condition in enumerate(conditions[:_MOST_CONDITIONS]):
        yield from syntax.label_key(f"{path}.onPodConditions[{index}].type", condition.type)
    if codes is None:
        return
    path = f"{path}.onExitCodes"
    yield from _at_most(f"{path}.values", len(codes.values), _MOST_CODES)
    if not codes.values:
        yield Problem(f"{path}.values", "it is empty", "list at least one exit code")
    elif codes.operator == "In" and 0 in codes.values:
        yield Problem(f"{path}.values", "a container that exits with 0 has not failed", "remove 0")
    containers = {
        clique.name: _containers(clique.spec.pod_spec) for clique in spec.template.cliques
    }
    if name := codes.container_name:
        known = sorted({found for names in containers.values() for found in names})
        what = "a container of this set, other than a sidecar"
        yield from syntax.known([(f"{path}.containerName", name)], known, what)
    for clique in spec.template.cliques:
        concerned = not name or name in containers[clique.name]
        if concerned and clique.spec.pod_spec.get("restartPolicy") == "OnFailure":
            cause = (
                f"clique {show(clique.name)} has restartPolicy OnFailure, so no exit fails a pod"
            )
            yield Problem(path, cause, "use restartPolicy Never there")
            break


def _containers(pod_spec: dict[str, object]) -> list[str]:
    """The podSpec may be malformed, which its own rules report."""
    lists = (pod_spec.get(field) for field in ("initContainers", "containers"))
    found = (c for listed in lists if isinstance(listed, list) for c in listed)
    named = (c for c in found if isinstance(c, dict) and isinstance(c.get("name"), str))
    return [c["name"] for c in named if c.get("restartPolicy") != "Always"]


def _at_most(path: str, count: int, most: int) -> Iterator[Problem]:
    if count > most:
        yield Problem(path, f"it has {count:,} entries, and the limit is {most}", "list fewer")
