"""docs/api.md, from the same schemas that `kubectl explain` shows."""

from collections.abc import Iterator

from grove_backends.api.crds import all_crds
from grove_backends.api.types import Obj

_INTRODUCTION = """\
# API reference

You write a [PodCliqueSet](#podcliqueset) and, for topology, a
[ClusterTopologyBinding](#clustertopologybinding). The operator creates the other kinds.
`kubectl explain pcs.spec.template` shows the same text, and [validation](validation.md) lists the
rules that span several fields.
"""


def api_reference() -> str:
    lines = [_INTRODUCTION]
    # The same fields recur in several places. They are listed at the first, and linked to after.
    listed: dict[str, str] = {}
    for crd in all_crds():
        spec = crd["spec"]
        version, kind = spec["versions"][0], spec["names"]["kind"]
        schema = version["schema"]["openAPIV3Schema"]
        scale = ", has `/scale`" if "scale" in version["subresources"] else ""
        lines += [
            f"## {kind}\n",
            f"`{spec['group']}/{version['name']}`, short name `{spec['names']['shortNames'][0]}`, "
            f"{'namespaced' if spec['scope'] == 'Namespaced' else 'cluster-scoped'}{scale}.\n",
            f"{schema['description']}\n",
        ]
        for part in ("spec", "status"):
            lines += _section(
                f"{spec['names']['shortNames'][0]}.{part}", schema["properties"][part], listed
            )
    return "\n".join(lines)


def _section(path: str, node: Obj, listed: dict[str, str]) -> Iterator[str]:
    yield f"### {path}\n"
    yield "| Field | Type | Default | Description |\n|---|---|---|---|"
    below: list[str] = []
    for name, field in node["properties"].items():
        inner, kind = field.get("items", field), _type(field)
        if "properties" in inner:
            signature = repr(
                {key: value["description"] for key, value in inner["properties"].items()}
            )
            if signature not in listed:
                listed[signature] = f"{path}.{name}"
                below += _section(f"{path}.{name}", inner, listed)
            kind = f"[{kind}](#{listed[signature].replace('.', '').lower()})"
        default = "required" if name in node.get("required", ()) else ""
        if "default" in field:
            value = field["default"]
            default = f"`{str(value).lower() if isinstance(value, bool) else value}`"
        yield f"| `{name}` | {kind} | {default} | {field['description']} |"
    yield ""
    yield from below


def _type(field: Obj) -> str:
    if "x-kubernetes-int-or-string" in field:
        return "integer or string"
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if "items" in field:
        return f"list of {_type(field['items'])}s"
    if "additionalProperties" in field:
        return f"map of {_type(field['additionalProperties'])}s"
    return "time" if field.get("format") == "date-time" else str(field["type"])
