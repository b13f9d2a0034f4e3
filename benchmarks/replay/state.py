"""What the replaying server holds: the copies, and whatever has been written over them."""

import asyncio
import time
import uuid
from collections import defaultdict
from typing import Any

import orjson

from benchmarks.replay.copies import FIRST_VERSION, Copies
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.clock import stamp

_POD_START_SECONDS = 0.1


class State:
    """Objects are known by plural and name: each kind has them in one namespace."""

    def __init__(self, copies: Copies, others: dict[str, list[Obj]]) -> None:
        self.version = 2 * FIRST_VERSION
        # For each plural: the version and the line of every watch event so far.
        self.events: dict[str, list[tuple[int, bytes]]] = defaultdict(list)
        self.changed: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._copies = copies
        # By a copy's position, or else by name. None has been deleted.
        self._written: dict[str, dict[int | str, Obj | None]] = defaultdict(dict)
        for plural, objects in others.items():
            self._written[plural] = {obj["metadata"]["name"]: obj for obj in objects}

    def get(self, plural: str, name: str) -> Obj | None:
        place = self._place(plural, name)
        if place in self._written[plural] or isinstance(place, str):
            return self._written[plural].get(place)
        copy: Obj = orjson.loads(self._copies.text(plural, place))
        return copy

    def page(self, plural: str, start: int, limit: int) -> tuple[list[bytes], int | None]:
        """Also returns where the next page starts. Objects that are no copies are in the last."""
        written, count = self._written[plural], self._copies.count(plural)
        end = min(start + limit, count)
        names = [place for place in written if isinstance(place, str)] if end == count else []
        texts = [
            orjson.dumps(written[place]) if place in written else self._copies.text(plural, place)  # type: ignore[arg-type]
            for place in (*range(start, end), *names)
            if written.get(place, True)
        ]
        return texts, end if end < count else None

    def create(self, plural: str, obj: Obj, *, dry_run: bool) -> Obj:
        metadata = obj["metadata"]
        metadata.setdefault("name", metadata.get("generateName", "") + uuid.uuid4().hex[:5])
        metadata.update(uid=str(uuid.uuid4()), creationTimestamp=stamp(time.time()))
        if dry_run:
            return obj
        if plural == kinds.POD.plural:
            obj["status"] = {"phase": "Pending"}
            asyncio.get_running_loop().call_later(_POD_START_SECONDS, self._start_pod, obj)
        return self.store(plural, obj, "ADDED")

    def store(self, plural: str, obj: Obj, change: str = "MODIFIED") -> Obj:
        self.version += 1
        obj = obj | {"metadata": obj["metadata"] | {"resourceVersion": str(self.version)}}
        place = self._place(plural, obj["metadata"]["name"])
        self._written[plural][place] = None if change == "DELETED" else obj
        line = orjson.dumps({"type": change, "object": obj}) + b"\n"
        self.events[plural].append((self.version, line))
        self.changed.pop(plural, asyncio.Event()).set()
        return obj

    def _start_pod(self, pod: Obj) -> None:
        """It gets the node and the status of the copy whose name it has."""
        plural = kinds.POD.plural
        if isinstance(place := self._place(plural, pod["metadata"]["name"]), int):
            copy = orjson.loads(self._copies.text(plural, place))
            bound = {"spec": {"nodeName": copy["spec"]["nodeName"]}}
            self.store(plural, merged(pod, bound))
            self.store(plural, merged(pod, bound | {"status": copy["status"]}))

    def _place(self, plural: str, name: str) -> int | str:
        position = self._copies.position(plural, name)
        return name if position is None else position


def merged(target: Any, patch: Any) -> Any:
    """A JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    before = target if isinstance(target, dict) else {}
    after = before | {key: merged(before.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in after.items() if value is not None}
