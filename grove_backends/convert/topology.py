"""The sources name a node label. A set names a domain, which a binding in the input defines."""

from collections.abc import Sequence

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.convert.draft import Draft, Role


def constraint(draft: Draft, level: str, mode: str = "required") -> Obj | None:
    """`level` is a node label or a domain. A set uses one binding, so the first is kept."""
    for binding in draft.bindings:
        for found in binding["spec"]["levels"]:
            if level in (found["key"], found["domain"]):
                draft.bindings = [binding]
                name = binding["metadata"]["name"]
                return {"topologyName": name, "pack": {mode: found["domain"]}}
    return None


def keep_exclusive(
    draft: Draft, roles: Sequence[Role], holder: Obj, key: str, unit: str, path: str
) -> None:
    """Pods with one value of the label `unit` get a domain of the node label `key` to themselves.

    `holder` gets the constraint.
    """

    def term(how: str) -> Obj:
        selector = {"matchLabels": {labels.PART_OF: draft.name}}
        return {"labelSelector": selector, how: [unit], "topologyKey": key}

    packed = constraint(draft, key)
    for role in roles:
        if not packed:
            role.affinity["podAffinity"] = term("matchLabelKeys")
        role.affinity["podAntiAffinity"] = term("mismatchLabelKeys")
    cause = "the set's other pods are kept out of the domain, but other workloads are not"
    if packed:
        holder["topologyConstraint"] = packed
        draft.report.approximate(path, cause)
    else:
        cause = f"pod affinity holds it, which may pick a domain that is too small; {cause}"
        remedy = (
            "put a ClusterTopologyBinding with this key in the input, for the scheduler to pick"
        )
        draft.report.approximate(path, cause, remedy)
