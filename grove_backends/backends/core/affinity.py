"""Approximates topology and placement by pod affinity, where that cannot violate them.

kube-scheduler counts only the pods that match ALL of a pod's required affinity terms, and lets
a pod that matches its own terms go anywhere when there are none. With terms for both a gang and
a role, each role's first pod would escape the gang's domain. So a pod's required terms always
select one and the same set of pods, and a constraint that needs a second set is refused.
"""

from grove_backends.api import labels
from grove_backends.api.names import digest
from grove_backends.api.types import Obj
from grove_backends.backends import requirements as asks
from grove_backends.backends.base import Rendering
from grove_backends.backends.gang import Gang, Scope
from grove_backends.backends.marks import PREFERRED, REQUIRED, Marks, require_node_label
from grove_backends.backends.requirements import Verdict, approximated, refused

PACK_LABEL = "grove.io/pack"
PLACEMENT_LABEL = "grove.io/placement"

_BY_AFFINITY = approximated(
    "required pod affinity keeps the pods together, but the first pod picks the domain "
    "without regard to room for the rest"
)
_UNGUARDED = approximated(
    "the scheduler may drop it in silence, and pod affinity cannot guard it here; "
    "the audit reports if it does not hold"
)


def approximate(
    gang: Gang, marks: dict[str, Marks], verdicts: dict[str, Verdict], out: Rendering
) -> None:
    """Adds to `marks` and `verdicts` for each requirement that `verdicts` does not answer."""
    answered = set(verdicts)
    hard = [scope for scope in gang.scopes if scope.required]
    held: dict[str, Scope] = {}
    for scope in hard:
        name = asks.required(scope.level)
        if name not in answered:
            obstacle = _require(gang, scope, marks, held)
            verdicts[name] = refused(obstacle) if obstacle else verdicts.get(name, _BY_AFFINITY)
    for scope in hard:
        name = asks.required(scope.level)
        unguarded = out.backstop and name in answered and _require(gang, scope, marks, held)
        if unguarded and verdicts[name][0] == "enforced":
            verdicts[name] = out.without_backstop or _UNGUARDED

    for scope in gang.scopes:
        if scope.preferred and asks.preferred(scope.level) not in answered:
            # The same in every cohort, so that later pods are drawn to the running ones.
            label = {f"grove.io/near-{scope.level}": digest([gang.podgang, gang.epoch, scope.name])}
            for role in scope.roles:
                marks[role.name] = _prefer(marks[role.name], "podAffinity", label, scope.preferred)
            verdicts[asks.preferred(scope.level)] = approximated("by preferred pod affinity")

    if gang.placement in ("Pack", "Spread") and asks.PLACEMENT not in answered:
        label = {PLACEMENT_LABEL: digest(gang.labels.get(labels.PART_OF, gang.podgang))}
        pull = "podAffinity" if gang.placement == "Pack" else "podAntiAffinity"
        for role in gang.roles:
            marks[role.name] = _prefer(marks[role.name], pull, label, labels.HOSTNAME)
        verdicts[asks.PLACEMENT] = approximated(f"by preferred {pull} between the set's pods")


def _require(
    gang: Gang, scope: Scope, marks: dict[str, Marks], held: dict[str, Scope]
) -> str | None:
    """Holds `scope` to one domain and returns None, or says why that cannot be done."""
    assert scope.required
    outers = [held.get(role.name) for role in scope.roles]
    outer = outers[0] if all(other is outers[0] for other in outers) else None
    if outer and outer.required == scope.required:
        return None

    obstacle = None
    if any(outers) and not (outer and len(outer.roles) == len(scope.roles)):
        obstacle = (
            f"pod affinity cannot hold {scope.name} to one {scope.required} inside another "
            "required domain; make one of the two preferred, or use a backend that nests them"
        )
    elif any((role.shape.affinity.get("podAffinity") or {}).get(REQUIRED) for role in scope.roles):
        obstacle = (
            f"pod affinity cannot hold {scope.name} to one {scope.required} beside the pods' "
            "own required podAffinity; make one of the two preferred"
        )
    # A lone pod is in one domain wherever it is, and later pods are pinned to it.
    if obstacle and sum(role.minimum for role in scope.roles) > 1:
        return obstacle

    label: dict[str, str] = {}
    spec = require_node_label({}, scope.required, None)
    if not obstacle:
        owner = outer or scope
        label = {PACK_LABEL: digest([gang.name, owner.level, owner.name], 16)}
        spec["affinity"]["podAffinity"] = {REQUIRED: [_term(label, scope.required)]}
        held.update((role.name, owner) for role in scope.roles)
    for role in scope.roles:
        marks[role.name] = marks[role.name].plus(label, spec)
    return None


def _prefer(marks: Marks, pull: str, label: dict[str, str], key: str) -> Marks:
    weighted = {"weight": 100, "podAffinityTerm": _term(label, key)}
    return marks.plus(label, {"affinity": {pull: {PREFERRED: [weighted]}}})


def _term(label: dict[str, str], key: str) -> Obj:
    return {"labelSelector": {"matchLabels": label}, "topologyKey": key}
