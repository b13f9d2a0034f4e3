"""Selectors of labels, and the places in a pod's spec that select other pods."""

from collections.abc import Iterator, Mapping

from grove_backends.api.types import Obj

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def meets(labels: Mapping[str, str], test: Obj) -> bool:
    """Gt and Lt are taken to hold."""
    value, values = labels.get(test.get("key", "")), test.get("values", ())
    verdicts = {
        "In": value in values,
        "NotIn": value not in values,
        "Exists": value is not None,
        "DoesNotExist": value is None,
    }
    return verdicts.get(test.get("operator", ""), True)


def expressions(term: Obj, own: Mapping[str, str]) -> list[Obj]:
    """All that an affinity term or a spread constraint asks of labels, on a pod with its `own`."""
    selector = term.get("labelSelector") or {}
    pairs = [(key, "In", value) for key, value in sorted(selector.get("matchLabels", {}).items())]
    for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
        pairs += [(key, operator, own[key]) for key in term.get(field, ()) if key in own]
    tests = [{"key": key, "operator": operator, "values": [v]} for key, operator, v in pairs]
    return [*tests, *selector.get("matchExpressions", ())]


def selected_keys(pod_spec: Obj) -> Iterator[str]:
    """The label keys by which a pod must keep near, or away from, other pods."""
    affinity = pod_spec.get("affinity", {})
    pulls = (affinity.get(pull, {}) for pull in ("podAffinity", "podAntiAffinity"))
    terms = [term for pull in pulls for term in pull.get(_REQUIRED, ())]
    for term in (*terms, *pod_spec.get("topologySpreadConstraints", ())):
        yield from (test.get("key", "") for test in expressions(term, {}))
        yield from (*term.get("matchLabelKeys", ()), *term.get("mismatchLabelKeys", ()))
