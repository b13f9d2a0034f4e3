"""A JSON Schema of each kind that people write. Unlike the CRD's, it has the pod spec in it."""

from grove_backends.api.base import Resource
from grove_backends.api.binding import ClusterTopologyBinding
from grove_backends.api.builtin_types import struct
from grove_backends.api.podcliqueset import PodCliqueSet
from grove_backends.api.podgang import PodGang
from grove_backends.api.types import Obj
from grove_backends.api.versions import GANG_VERSIONS, GROUP, VERSIONS

KINDS: dict[str, tuple[type[Resource], list[str]]] = {
    "PodCliqueSet": (PodCliqueSet, [f"{GROUP}/{version}" for version in VERSIONS]),
    "ClusterTopologyBinding": (ClusterTopologyBinding, [f"{GROUP}/{v}" for v in VERSIONS]),
    "PodGang": (PodGang, [f"scheduler.{GROUP}/{version}" for version in GANG_VERSIONS]),
}
# Fields that the models leave free-form, and their types in Kubernetes.
_BUILT_IN = {
    ("CliqueSpec", "podSpec"): "V1PodSpec",
    ("ClaimTemplate", "templateSpec"): "V1ResourceClaimTemplateSpec",
    ("AutoScaling", "metrics"): "list[V2MetricSpec]",
    ("SchedulingPolicy", "minResources"): "dict(str, quantity)",
}
_SCALARS = {
    "str": ["string"],
    "datetime": ["string"],
    "int": ["integer"],
    "float": ["number"],
    "bool": ["boolean"],
    "port": ["integer", "string"],
    "quantity": ["number", "string"],
}


def json_schema(kind: str) -> Obj:
    """In draft 7, which editors know best."""
    model, api_versions = KINDS[kind]
    schema = model.model_json_schema(ref_template="#/definitions/{model}")
    definitions: Obj = schema.pop("$defs")
    for (holder, name), built_in in _BUILT_IN.items():
        if holder in definitions:
            fields = definitions[holder]["properties"]
            described = {"description": fields[name]["description"]}
            fields[name] = described | _built_in(built_in, definitions)
    schema["properties"] |= {
        "apiVersion": {"type": "string", "enum": api_versions},
        "kind": {"type": "string", "enum": [kind]},
        "metadata": _built_in("V1ObjectMeta", definitions),
        # A later release may have written it.
        "status": {"type": "object", "description": "What the operator last saw."},
    }
    schema["required"] = ["apiVersion", "kind", "metadata", "spec"]
    used: Obj = {}
    root = _plain(schema, definitions, used)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": kind,
        **root,
        "definitions": dict(sorted(used.items())),
    }


def _built_in(type_name: str, definitions: Obj) -> Obj:
    if type_name in _SCALARS:
        return {"type": _SCALARS[type_name]}
    if type_name == "object":
        return {}
    if type_name.startswith("list["):
        return {"type": "array", "items": _built_in(type_name[len("list[") : -1], definitions)}
    if type_name.startswith("dict("):
        values = _built_in(type_name[len("dict(str, ") : -1], definitions)
        return {"type": "object", "additionalProperties": values}
    if type_name not in definitions:
        found = struct(type_name)
        definitions[type_name] = own = {"type": "object", "additionalProperties": False}
        own["properties"] = {key: _built_in(of, definitions) for key, of in found.fields.items()}
        own["required"] = list(found.required)
    return {"$ref": f"#/definitions/{type_name}"}


def _plain(source: Obj, definitions: Obj, used: Obj, *, optional: bool = False) -> Obj:
    """With no unions, for which validators blame the whole field. Null means absent."""
    node = dict(source)
    if "anyOf" in node:
        (not_null,) = (option for option in node.pop("anyOf") if option.get("type") != "null")
        node = not_null | node
    node.pop("title", None)
    if node.get("default") in (None, [], {}):
        node.pop("default", None)
    if node.pop("x-kubernetes-int-or-string", False):
        node["type"] = _SCALARS["port"]
    if "$ref" in node:
        if (name := node["$ref"].rpartition("/")[2]) not in used:
            used[name] = {}
            used[name] = _plain(definitions[name], definitions, used, optional=True)
        # In draft 7, whatever stands beside a reference is ignored.
        reference = {"$ref": node.pop("$ref")}
        return node | {"allOf": [reference]} if node else reference
    if optional and "type" in node:
        node["type"] = [
            *([node["type"]] if isinstance(node["type"], str) else node["type"]),
            "null",
        ]
        node |= {"enum": [*node["enum"], None]} if "enum" in node else {}
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            node[key] = _plain(node[key], definitions, used, optional=key != "items")
    if "properties" in node:
        required = node.get("required", ())
        node["properties"] = {
            name: _plain(field, definitions, used, optional=name not in required)
            for name, field in node["properties"].items()
        }
    return {key: value for key, value in node.items() if value != [] and not key.startswith("x-")}
