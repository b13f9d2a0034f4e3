"""One spelling for pod specs that mean the same.

Grove stores a pod spec as Go writes it, with its CRD's defaults. Our CRD stores it as it is given.
"""

from typing import Any

from grove_backends.api.quantity import parse_quantity

# What Go or Grove's CRD adds or leaves out. A pointer's zero, as in `runAsUser: 0`, is not here.
_IMPLIED: dict[str, object] = {
    **{name: {} for name in ("resources", "requests", "limits", "nodeSelector", "matchLabels")},
    **{name: {} for name in ("metadata", "labels", "annotations")},
    **dict.fromkeys(("readOnly", "optional", "stdin", "stdinOnce", "tty"), False),
    **dict.fromkeys(("hostNetwork", "hostPID", "hostIPC"), False),
    **dict.fromkeys(("initialDelaySeconds", "timeoutSeconds", "periodSeconds", "hostPort"), 0),
    **dict.fromkeys(("successThreshold", "failureThreshold"), 0),
    "protocol": "TCP",
    "operator": "Equal",
    "divisor": "0",
}
_MEANT_IF_EMPTY = ("storageClassName",)
_AMOUNTS = ("requests", "limits", "overhead")
_AMOUNT = ("sizeLimit", "divisor")
# Their keys are the user's, not fields.
_MAPS = ("labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes", "options")


def respelt(value: Any, key: str = "") -> Any:
    if isinstance(value, list):
        return [respelt(item) for item in value]
    if not isinstance(value, dict):
        return _amount(value) if key in _AMOUNT else value
    if key in _MAPS:
        return value
    if key in _AMOUNTS:
        return {name: _amount(amount) for name, amount in value.items()}
    fields = ((name, respelt(item, name)) for name, item in value.items())
    return {name: item for name, item in fields if not _is_implied(name, item)}


def _is_implied(name: str, value: object) -> bool:
    empty = value in (None, "", []) and name not in _MEANT_IF_EMPTY
    return empty or (name in _IMPLIED and value == _IMPLIED[name])


def _amount(value: object) -> object:
    try:
        return str(parse_quantity(value))
    except ValueError:
        return value
