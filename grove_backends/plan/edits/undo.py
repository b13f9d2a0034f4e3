"""An earlier template, made fit to replace the present one."""

from collections.abc import Iterator, Sequence

from grove_backends.api.base import dump_changed
from grove_backends.api.types import Obj
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.history import BUDGET, CLIQUE_SCALE, GROUP_SCALE, PACE

_GROUPS, _SCHEDULER, _MINIMUM = "podCliqueScalingGroups", "schedulerName", "minAvailable"


def undone(earlier: Accepted, present: Obj, running: Accepted) -> tuple[Obj, list[str]]:
    """The template at the sizes, pace and scheduler of the spec `present`, and what had to give."""
    template, now = dump_changed(earlier.template), present["template"]
    cliques = {clique["name"]: clique for clique in now["cliques"]}
    groups = {group["name"]: group for group in now.get(_GROUPS, ())}
    members = {name for group in groups.values() for name in group["cliqueNames"]}
    notes: list[str] = []
    _copy(now, template, [BUDGET])
    for clique in template["cliques"]:
        name, spec = clique["name"], clique["spec"]
        spec["podSpec"] = dict(spec["podSpec"])
        if running.job:  # Its counts are all world sizes.
            spec["replicas"] = earlier.cliques[name].spec.replicas
            if twin := cliques.get(name):
                _leave_unsaid(spec, twin["spec"], name, running)
        elif twin := cliques.get(name):
            _copy(twin, clique, [PACE])
            if name in members or (_needs_all(spec) and _needs_all(twin["spec"])):
                spec["replicas"] = earlier.cliques[name].spec.replicas
            else:
                _copy(twin["spec"], spec, CLIQUE_SCALE)
            notes += _lower_minimum(f"clique {name}", spec, "autoScalingConfig")
            _leave_unsaid(spec, twin["spec"], name, running)
    for group in () if running.job else template.get(_GROUPS, ()):
        if twin := groups.get(group["name"]):
            _copy(twin, group, [PACE, *GROUP_SCALE])
            notes += _lower_minimum(f"group {group['name']}", group, "scaleConfig")
    if present.get("updateStrategy", {}).get("type") == "OnDelete":
        for part in (*template["cliques"], *template.get(_GROUPS, ())):
            part.pop(PACE, None)
    _keep_scheduler(template["cliques"], cliques)
    return template, notes


def _needs_all(spec: Obj) -> bool:
    """Its size is then a world size, as a group member's is, and belongs to the template."""
    return "autoScalingConfig" not in spec and spec.get(_MINIMUM) == spec.get("replicas", 1)


def _copy(source: Obj, target: Obj, keys: Sequence[str]) -> None:
    for key in keys:
        target.pop(key, None)
        if key in source:
            target[key] = source[key]


def _lower_minimum(what: str, part: Obj, autoscaler: str) -> Iterator[str]:
    sizes = part.get("replicas", 1), part.get(autoscaler, {}).get("minReplicas")
    least = min(filter(None, sizes), default=0)
    if 0 < least < (was := part.get(_MINIMUM, 0)):
        part[_MINIMUM] = least
        yield f"{what} gets minAvailable {least}, not {was}, to fit its present size"


def _leave_unsaid(spec: Obj, written: Obj, name: str, running: Accepted) -> None:
    """A revision spells out defaults. A written minAvailable would forbid a later scale-in."""
    known = running.cliques.get(name)
    defaults = {"roleName": name, _MINIMUM: known.spec.min_available if known else None}
    for key, default in defaults.items():
        if key not in written and spec.get(key) == default:
            spec.pop(key, None)


def _keep_scheduler(cliques: Sequence[Obj], present: dict[str, Obj]) -> None:
    """A clique that comes back follows the others, and some clique must go on naming it."""
    pods = {name: clique["spec"]["podSpec"] for name, clique in present.items()}
    naming: Obj = next((pod for pod in pods.values() if pod.get(_SCHEDULER)), {})
    still_named = any(pods.get(clique["name"], {}).get(_SCHEDULER) for clique in cliques)
    for clique in cliques:
        source = pods.get(clique["name"], naming) if still_named else naming
        _copy(source, clique["spec"]["podSpec"], [_SCHEDULER])
