"""What a pod asks of a node, as the API server defaults it and the scheduler adds it up."""

from collections.abc import Iterable, Mapping
from fractions import Fraction

from grove_backends.api.quantity import format_quantity, parse_quantity
from grove_backends.api.types import Obj

_Amounts = dict[str, Fraction]


def pod_requests(pod_spec: Obj) -> dict[str, str]:
    total = _peak(pod_spec, "limits", "requests")
    for name, amount in _stated(pod_spec, "limits").items():
        # Huge pages cannot be overcommitted, so their limit always stands for the request.
        if name not in total or name.startswith("hugepages-"):
            total[name] = amount
    total |= _stated(pod_spec, "requests")
    return _format(_sum(total, _parse(pod_spec.get("overhead"))))


def pod_limits(pod_spec: Obj) -> dict[str, str]:
    total = _peak(pod_spec, "limits") | _stated(pod_spec, "limits")
    overhead = _parse(pod_spec.get("overhead"))
    return _format(_sum(total, {name: overhead[name] for name in overhead if total.get(name)}))


def total_resources(counted: Iterable[tuple[int, Mapping[str, str]]]) -> dict[str, str]:
    """The sum of count times resources."""
    total: _Amounts = {}
    for count, resources in counted:
        if count:
            for name, amount in resources.items():
                total[name] = total.get(name, 0) + count * parse_quantity(amount)
    return _format(total)


def _peak(pod_spec: Obj, *sections: str) -> _Amounts:
    """Init containers run one by one, each beside the sidecars listed before it."""
    running: _Amounts = {}
    phases = []
    for container in pod_spec.get("initContainers") or ():
        phases.append(_sum(running, _stated(container, *sections)))
        if container.get("restartPolicy") == "Always":
            running = phases[-1]
    for container in pod_spec.get("containers") or ():
        running = _sum(running, _stated(container, *sections))
    peak = dict(running)
    for phase in phases:
        for name, amount in phase.items():
            peak[name] = max(amount, peak.get(name, amount))
    return peak


def _stated(holder: Obj, *sections: str) -> _Amounts:
    """Later sections override earlier ones."""
    resources = holder.get("resources") or {}
    return {k: v for section in sections for k, v in _parse(resources.get(section)).items()}


def _parse(resources: Obj | None) -> _Amounts:
    return {name: parse_quantity(v or 0) for name, v in (resources or {}).items()}


def _sum(left: _Amounts, right: _Amounts) -> _Amounts:
    return left | {name: left.get(name, 0) + amount for name, amount in right.items()}


def _format(amounts: _Amounts) -> dict[str, str]:
    return {name: format_quantity(amounts[name], name) for name in sorted(amounts)}


def gpus(amounts: Mapping[str, object]) -> int:
    """Whole ones, of any vendor, among requests or limits."""
    return int(sum(parse_quantity(n or 0) for name, n in amounts.items() if name.endswith("/gpu")))
