"""What a live set becomes when a manifest is applied to it."""

from typing import Any

import orjson

from grove_backends.api.types import Obj
from grove_backends.objects.meta import annotations_of

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_SERVERS = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")


def applied(live: Obj, manifest: Obj) -> Obj:
    """A field that the manifest lacks is removed only if the last apply had it."""
    metadata = {k: v for k, v in manifest["metadata"].items() if k not in (*_SERVERS, "namespace")}
    wanted = {k: v for k, v in manifest.items() if k != "status"} | {"metadata": metadata}
    before = _last_applied(live)
    had = {"spec": before.get("spec"), "metadata": _user_metadata(before)}
    result: Obj = _merged(live, wanted, had)
    return result


class _ByName(dict[str, Any]):
    """The items of a list that server-side apply merges by name. Any other is replaced whole."""


def _merged(live: Any, wanted: Any, had: Any) -> Any:
    if isinstance(had, _ByName) and _is_named(wanted) and _is_named(live):
        present = {item["name"]: item for item in live}
        names = {item["name"] for item in wanted}
        others = [item for name, item in present.items() if name not in had and name not in names]
        return [_merged(present.get(i["name"]), i, had.get(i["name"])) for i in wanted] + others
    if not isinstance(wanted, dict):
        return wanted
    live, had = _map(live), _map(had)
    result = {}
    for key in {**live, **wanted}:
        if key in wanted:
            result[key] = _merged(live.get(key), wanted[key], had.get(key))
        elif key not in had:
            result[key] = live[key]
        elif _keeps_others(key, had[key]):
            result[key] = _merged(live[key], {}, had[key]) or None
    return {key: value for key, value in result.items() if value is not None}


class _Owned(dict[str, Any]):
    """A map in which server-side apply owns single keys."""


def _keeps_others(key: str, had: object) -> bool:
    # kubectl always sends annotations, for its own, but drops any other map whole.
    return key == "annotations" or (isinstance(had, _Owned) and bool(had))


def _last_applied(live: Obj) -> Obj:
    try:
        return _map(orjson.loads(annotations_of(live).get(LAST_APPLIED, "")))
    except orjson.JSONDecodeError:
        entries = live["metadata"].get("managedFields", ())
    owned = (_fields(e.get("fieldsV1", {})) for e in entries if e.get("operation") == "Apply")
    return next((found for found in owned if "template" in found.get("spec", ())), {})


def _fields(tree: Obj) -> Obj:
    items = {orjson.loads(k[2:]).get("name"): _fields(v) for k, v in tree.items() if k[:2] == "k:"}
    fields = {key[2:]: _fields(value) for key, value in tree.items() if key[:2] == "f:"}
    return _ByName(items) if items else _Owned(fields)


def _user_metadata(manifest: Obj) -> Obj:
    found = _map(manifest.get("metadata"))
    return {key: found[key] for key in ("labels", "annotations") if key in found}


def _is_named(items: object) -> bool:
    return isinstance(items, list) and all(isinstance(_map(i).get("name"), str) for i in items)


def _map(value: object) -> Obj:
    return value if isinstance(value, dict) else {}
