"""Cached objects are kept as JSON text: a quarter of the memory, and 10 µs to open."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import orjson

from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.compact import kept_json
from grove_backends.operator.compression import Compressor, decompress
from grove_backends.operator.keys import Key, key_by_labels, own_key
from grove_backends.plan.gang.rendering import is_handwritten
from grove_backends.plan.gang.roster import References

_LARGE_CLIQUE_BYTES = 4096
_LARGE_ROLE = 8
# A longer text would keep the event loop for milliseconds.
_MOST_BYTES_COMPRESSED = 32 << 10


class _PodSpec(dict[str, Any]):
    """Unlike a plain dict, it can be referred to weakly."""


# Opened, a podSpec can be twenty times its text, and thousands of cliques have the same.
_open_pod_specs: WeakValueDictionary[bytes, _PodSpec] = WeakValueDictionary()


# By namespace and role. Most changes of a PodGang leave them as they were, and as they were read.
_references: WeakValueDictionary[tuple[str, str], References] = WeakValueDictionary()


class Packed(NamedTuple):
    uid: str
    # Whose pass needs it.
    key: Key | None
    # How many pods it names, if it is a set's PodGang.
    named_pods: int
    # Stays the same through a change of status alone, if the kind counts generations.
    intent: int
    # Its text, which is compressed if there is a `sample`.
    body: bytes
    # A PodClique's `startsAfter`. Thousands of cliques can have the same long list.
    starts_after: list[str] | None = None
    # A large PodClique's `podSpec`, which `text` then lacks.
    pod_spec: bytes = b""
    # What a PodClique or a scaling group asks for, and the group's name in the template.
    replicas: int = 0
    group: str = ""
    # The `podReferences` of a PodGang's large roles, by position. `text` then lacks them.
    references: tuple[tuple[int, References], ...] = ()
    sample: bytes = b""

    @property
    def text(self) -> bytes:
        return decompress(self.body, self.sample) if self.sample else self.body

    def open(self) -> Obj:
        obj: Obj = orjson.loads(self.text)
        if self.starts_after:
            obj["spec"]["startsAfter"] = self.starts_after
        if self.pod_spec:
            if (shared := _open_pod_specs.get(self.pod_spec)) is None:
                shared = _open_pod_specs[self.pod_spec] = _PodSpec(orjson.loads(self.pod_spec))
            obj["spec"]["podSpec"] = shared
        for position, listed in self.references:
            obj["spec"]["podgroups"][position]["podReferences"] = listed
        return obj


def shrinker() -> Callable[[Packed], Packed]:
    """For the objects of one kind."""
    compressor = Compressor()

    def shrink(packed: Packed) -> Packed:
        if len(packed.body) > _MOST_BYTES_COMPRESSED:
            return packed
        body, sample = compressor.compress(packed.body)
        return packed._replace(body=body, sample=sample)

    return shrink


def pack_set(obj: Obj) -> Packed:
    return _pack(obj, own_key("set", obj))


def pack_child(obj: Obj) -> Packed:
    return _pack(obj, key_by_labels(obj))


def pack_clique(clique: Obj) -> Packed:
    spec = dict(clique.get("spec") or {})
    parents, pod_spec = spec.pop("startsAfter", None), b""
    packed = pack_child({**clique, "spec": spec})
    if len(packed.text) > _LARGE_CLIQUE_BYTES and spec.get("podSpec"):
        pod_spec = kept_json(spec.pop("podSpec"))
        packed = pack_child({**clique, "spec": spec})
    shared = _shared(tuple(parents)) if parents else None
    return packed._replace(starts_after=shared, pod_spec=pod_spec, replicas=_replicas(clique))


def pack_group(group: Obj) -> Packed:
    packed, name = pack_child(group), group["metadata"]["name"]
    prefix = f"{packed.key.name}-{packed.key.replica}-" if packed.key else ""
    return packed._replace(replicas=_replicas(group), group=name.removeprefix(prefix))


def _replicas(obj: Obj) -> int:
    return max(0, int((obj.get("spec") or {}).get("replicas", 0)))


@lru_cache(maxsize=256)
def _shared(names: tuple[str, ...]) -> list[str]:
    return list(names)


def pack_gang(gang: Obj) -> Packed:
    if is_handwritten(gang):
        return _pack(gang, own_key("podgang", gang))
    groups, named, large = [*gang["spec"].get("podgroups", ())], 0, []
    for position, group in enumerate(groups):
        named += len(listed := group.get("podReferences", ()))
        if len(listed) >= _LARGE_ROLE:
            large.append(
                (position, _read_once(gang["metadata"]["namespace"], group["name"], listed))
            )
            groups[position] = {**group, "podReferences": []}
    if not large:
        return _pack(gang, key_by_labels(gang), named)
    rest = {**gang, "spec": {**gang["spec"], "podgroups": groups}}
    return _pack(rest, key_by_labels(gang), named)._replace(references=tuple(large))


def _read_once(namespace: str, role: str, listed: list[Obj]) -> References:
    if (known := _references.get((namespace, role))) is None or known != listed:
        known = _references[namespace, role] = References(role, namespace, listed)
    return known


def _pack(obj: Obj, key: Key | None, named_pods: int = 0) -> Packed:
    meta = obj["metadata"]
    intent = hash(orjson.dumps({**meta, "resourceVersion": ""} if "generation" in meta else meta))
    return Packed(meta["uid"], key, named_pods, intent, kept_json(obj))


PACKERS = {kinds.GANG: pack_gang, kinds.CLIQUE: pack_clique, kinds.GROUP: pack_group}
