"""Cached objects are kept as JSON text: a quarter of the memory, and 10 µs to open."""

from typing import NamedTuple

import orjson

from grove_backends.api.types import Obj
from grove_backends.operator.keys import Key, filed_under, own_key
from grove_backends.plan.foreign import is_foreign


class Packed(NamedTuple):
    uid: str
    # Whose pass needs it.
    key: Key | None
    # How many pods it names, if it is a set's PodGang.
    named_pods: int
    # Stays the same through a change of status alone, if the kind counts generations.
    intent: int
    text: bytes

    def open(self) -> Obj:
        obj: Obj = orjson.loads(self.text)
        return obj


def pack_set(obj: Obj) -> Packed:
    return _pack(obj, own_key("set", obj))


def pack_child(obj: Obj) -> Packed:
    return _pack(obj, filed_under(obj))


def pack_gang(gang: Obj) -> Packed:
    if is_foreign(gang):
        return _pack(gang, own_key("podgang", gang))
    groups = gang["spec"].get("podgroups", ())
    return _pack(gang, filed_under(gang), sum(len(g.get("podReferences", ())) for g in groups))


def _pack(obj: Obj, key: Key | None, named_pods: int = 0) -> Packed:
    meta = obj["metadata"]
    intent = hash(orjson.dumps({**meta, "resourceVersion": ""} if "generation" in meta else meta))
    # The copy sheds the spare capacity of orjson's buffer.
    return Packed(meta["uid"], key, named_pods, intent, bytes(memoryview(orjson.dumps(obj))))
