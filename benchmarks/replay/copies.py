"""Multiplies the recorded objects. Each copy is made when it is asked for, and none is kept."""

import re
import time
from functools import lru_cache
from typing import Any, NamedTuple, Self

import orjson

from benchmarks.replay.recording import INDEX, NAME, REPLICA, REPLICAS, SIZE
from benchmarks.shapes import Shape
from grove_backends.api import limits
from grove_backends.api.types import Obj
from grove_backends.objects import kinds

# The copies' resource versions lie between this and twice this.
FIRST_VERSION = 100_000_000
_PODS_PER_NODE = 8
_PODS_PER_SECOND = 50
_GANGS_LISTED = 100
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")
_NUMBERS = re.compile(r"\d+")
# What there is one of each kind for.
_LEVELS = {
    kinds.SET.plural: "set",
    kinds.REVISION.plural: "set",
    kinds.CLIQUE.plural: "gang",
    kinds.GANG.plural: "gang",
    kinds.SERVICE.plural: "gang",
    kinds.POD.plural: "pod",
    kinds.NODE.plural: "node",
}


class Layout(NamedTuple):
    sets: int
    replicas: int
    size: int

    @classmethod
    def of(cls, shape: Shape, pods: int) -> Self:
        match shape:
            case Shape.WIDE:
                return cls(1, pods // 2, 2)
            case Shape.TALL:
                gangs = -(-pods // limits.PODS_PER_GANG)
                return cls(1, gangs, pods // gangs)
            case Shape.MANY:
                return cls(pods // 2, 1, 2)

    @property
    def gangs(self) -> int:
        return self.sets * self.replicas

    @property
    def pods(self) -> int:
        return self.gangs * self.size

    @property
    def nodes(self) -> int:
        return -(-self.pods // _PODS_PER_NODE)

    def pod_name(self, pod: int) -> str:
        gang, index = divmod(pod, self.size)
        return "set{}-{}-worker-{}".format(*divmod(gang, self.replicas), index)


class Copies:
    def __init__(self, originals: Obj, layout: Layout) -> None:
        self._layout = layout
        self._began = int(time.time()) - layout.pods // _PODS_PER_SECOND - 3600
        self._pods_in = {"set": layout.replicas * layout.size, "gang": layout.size}
        uids = {obj["metadata"]["uid"]: _LEVELS[plural] for plural, obj in originals.items()}
        self._patterns = {p: _pattern(p, obj, layout, uids) for p, obj in originals.items()}

    def count(self, plural: str) -> int:
        return int(getattr(self._layout, f"{_LEVELS[plural]}s")) if plural in _LEVELS else 0

    def text(self, plural: str, position: int) -> bytes:
        layout = self._layout
        pod = position * self._pods_in.get(_LEVELS[plural], 1)
        gang, index = divmod(pod, layout.size)
        owner, replica = divmod(gang, layout.replicas)
        return self._patterns[plural] % {
            b"set": owner,
            b"replica": replica,
            b"gang": gang,
            b"index": index,
            b"pod": pod,
            b"node": pod % layout.nodes,
            b"version": FIRST_VERSION + position,
            b"time": _stamp(self._began + pod // _PODS_PER_SECOND),
        }

    def position(self, plural: str, name: str) -> int | None:
        """Of the copy that has this name."""
        layout, level = self._layout, _LEVELS.get(plural, "")
        first, replica, index = [*map(int, _NUMBERS.findall(name)), 0, 0, 0][:3]
        gang = first * layout.replicas + replica
        position = {"gang": gang, "pod": gang * layout.size + index}.get(level, first)
        if position >= self.count(plural):
            return None
        found = orjson.loads(self.text(plural, position))["metadata"]["name"]
        return position if found == name else None


@lru_cache(maxsize=16)
def _stamp(seconds: int) -> bytes:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)).encode()


def _pattern(plural: str, original: Obj, layout: Layout, uids: dict[str, str]) -> bytes:
    """The object as a format string, with the layout's sizes."""
    obj = _resized(original, layout)
    obj["metadata"]["resourceVersion"] = "<version>"
    gang = f"{NAME}-{REPLICA}"
    if plural == kinds.SET.plural:
        first, listed = obj["status"]["podGangStatuses"][0], min(layout.replicas, _GANGS_LISTED)
        obj["status"]["podGangStatuses"] = [
            first | {"name": f"{NAME}-<{i}>"} for i in range(listed)
        ]
    elif plural == kinds.GANG.plural:
        (role,) = obj["spec"]["podgroups"]
        first, names = (
            role["podReferences"][0],
            (f"{gang}-worker-<{i}>" for i in range(layout.size)),
        )
        role["podReferences"] = [first | {"name": name} for name in names]
    text = _TIME.sub("%(time)s", orjson.dumps(obj).decode().replace("%", "%%"))
    for uid, level in uids.items():
        text = text.replace(uid, f"{uid[:-12]}%({level})012x")
    text = text.replace(f"-worker-{INDEX}", "-worker-<index>").replace(gang, f"{NAME}-<replica>")
    text = re.sub(r'"node-\d+"', '"node-<node>"', text.replace(NAME, "set<set>"))
    return re.sub(r"<([a-z]+)>", r"%(\1)d", re.sub(r"<(\d+)>", r"\1", text)).encode()


def _resized(value: Any, layout: Layout) -> Any:
    if isinstance(value, dict):
        return {key: _resized(found, layout) for key, found in value.items()}
    if isinstance(value, list):
        return [_resized(found, layout) for found in value]
    sizes = {REPLICAS: layout.replicas, SIZE: layout.size}
    if isinstance(value, str):
        texts = {**sizes, REPLICA: "<replica>", INDEX: "<index>"}
        return str(texts.get(int(value), value)) if value.isdecimal() else value
    return sizes.get(value, value)
