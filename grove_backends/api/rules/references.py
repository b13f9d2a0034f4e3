"""Finds where a podSpec reads Grove's variables, labels and annotations. Its types are checked."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from grove_backends.api.problems import join_path
from grove_backends.api.rules.fields import listed
from grove_backends.api.types import Obj

_PREFIX, _DOMAIN = "GROVE_", "grove.io/"
# "$$" is an escape, so it is matched too, and passed over.
_EXPANDED = re.compile(r"\$\$|\$\((GROVE_\w+)\)")
_IN_SHELL = re.compile(r"(?<!\\)\$(?:\{(GROVE_\w+)(:?[-+=])?|(GROVE_\w+))")
# It gives up at the next "$((", so that the time is linear in the text.
_ARITHMETIC = re.compile(r"\$\(\(((?:(?!\$\(\().){0,200}?)\)\)")
_BARE = re.compile(r"(?<![\w${])GROVE_\w+")
_ASSIGNED = re.compile(r"(?<![^\s;&|(])(GROVE_\w+)=|\b(?:for|read|read -r) (GROVE_\w+)")
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
# The kubelet sets these for a Service whose name begins with "grove-".
_OF_A_SERVICE = re.compile(r"_SERVICE_HOST$|_PORT(_|$)")
_FIELD_PATH = re.compile(r"metadata\.(labels|annotations)\['(grove\.io/.*)'\]")


class Variable(NamedTuple):
    field: str
    name: str
    # Kubernetes expands it, or a shell does, or a shell that is told what to do without it.
    # In a probe Kubernetes expands only a variable with a plain value, and in a hook none.
    by: Literal["kubernetes", "shell", "default", "probe", "hook"]


class Key(NamedTuple):
    field: str
    key: str
    # A selector reads the labels of other pods.
    of: Literal["labels", "annotations", "selector"]


def containers(path: str, pod: Obj) -> list[tuple[str, Obj]]:
    return listed(path, pod, "initContainers") + listed(path, pod, "containers")


def variables(path: str, container: Obj) -> Iterator[Variable]:
    """Those that the container does not give itself, each where it is first used."""
    sources = (source.get("prefix") or "" for source in container.get("envFrom") or ())
    imported = tuple(prefix for prefix in sources if prefix.startswith(_PREFIX))
    seen = set()
    for found in _used(path, container):
        if not (found[1:] in seen or found.name.startswith(imported)):
            seen.add(found[1:])
            if not _OF_A_SERVICE.search(found.name):
                yield found


def _used(path: str, container: Obj) -> Iterator[Variable]:
    own: set[str] = set()
    for at, variable in listed(path, container, "env"):
        yield from _expanded(f"{at}.value", variable.get("value") or "", own)
        own.add(variable["name"])
    for at, mount in listed(path, container, "volumeMounts"):
        yield from _expanded(f"{at}.subPathExpr", mount.get("subPathExpr") or "", own)
    lines = [(at, text) for at, text in _commands(path, container) if _PREFIX in text]
    assigned = {a or b for _, text in lines for a, b in _ASSIGNED.findall(text)}
    for at, text in lines:
        code = _COMMENT.sub("", text)
        if at.startswith(f"{path}.lifecycle."):
            yield from (found._replace(by="hook") for found in _expanded(at, code, set()))
        elif ".exec.command[" in at:
            yield from (found._replace(by="probe") for found in _expanded(at, code, own))
        else:
            yield from _expanded(at, code, own)
        for found in _in_shell(at, code):
            if found.name not in own and found.name not in assigned:
                yield found


def _commands(path: str, container: Obj) -> Iterator[tuple[str, str]]:
    holders = [(f"{path}.{k}", v) for k, v in container.items() if k.endswith("Probe")]
    hooks = container.get("lifecycle") or {}
    holders += [(f"{path}.lifecycle.{hook}", hooks.get(hook)) for hook in ("postStart", "preStop")]
    places: list[tuple[str, object, str]] = [(path, container, f) for f in ("command", "args")]
    places += [(f"{at}.exec", h.get("exec"), "command") for at, h in holders if isinstance(h, dict)]
    for at, holder, field in places:
        words = holder.get(field) if isinstance(holder, dict) else None
        for i, word in enumerate(words if isinstance(words, list) else ()):
            yield f"{at}.{field}[{i}]", str(word)


def _expanded(field: str, text: str, own: set[str]) -> Iterator[Variable]:
    for name in _EXPANDED.findall(text):
        if name and name not in own:
            yield Variable(field, name, "kubernetes")


def _in_shell(field: str, text: str) -> Iterator[Variable]:
    for braced, default, plain in _IN_SHELL.findall(text):
        yield Variable(field, braced or plain, "default" if default else "shell")
    for expression in _ARITHMETIC.findall(text):
        yield from (Variable(field, name, "shell") for name in _BARE.findall(expression))


def keys(path: str, pod: Obj) -> Iterator[Key]:
    for at, container in containers(path, pod):
        yield from _read(f"{at}.env", container.get("env"))
    yield from _read(f"{path}.volumes", pod.get("volumes"))
    for field in ("podAffinity", "podAntiAffinity"):
        yield from _read(f"{path}.affinity.{field}", (pod.get("affinity") or {}).get(field))
    yield from _read(f"{path}.topologySpreadConstraints", pod.get("topologySpreadConstraints"))


def _read(path: str, value: object) -> Iterator[Key]:
    """Anywhere inside `value`. A field of a newer Kubernetes may have any shape."""
    if isinstance(value, list):
        for i, item in enumerate(value):
            yield from _read(f"{path}[{i}]", item)
    for field, inner in value.items() if isinstance(value, dict) else ():
        if field == "fieldPath" and (match := _FIELD_PATH.fullmatch(str(inner))):
            of: Literal["labels", "annotations"]
            of = "labels" if match[1] == "labels" else "annotations"
            yield Key(f"{path}.{field}", match[2], of)
        elif field in ("matchLabelKeys", "mismatchLabelKeys") and isinstance(inner, list):
            named = ((i, key) for i, key in enumerate(map(str, inner)) if key.startswith(_DOMAIN))
            yield from (Key(f"{path}.{field}[{i}]", key, "labels") for i, key in named)
        elif field == "labelSelector":
            yield from _selected(f"{path}.{field}", inner)
        elif isinstance(inner, dict | list):
            yield from _read(f"{path}.{field}", inner)


def _selected(path: str, value: object) -> Iterator[Key]:
    if isinstance(value, list):
        for i, item in enumerate(value):
            yield from _selected(f"{path}[{i}]", item)
    for field, inner in value.items() if isinstance(value, dict) else ():
        if (key := str(inner) if field == "key" else field).startswith(_DOMAIN):
            yield Key(join_path(path, field), key, "selector")
        elif isinstance(inner, dict | list):
            yield from _selected(join_path(path, field), inner)
