"""Reads the API server's audit log, which times and counts every write without a watch."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import orjson

from benchmarks.shapes import NAMESPACE
from grove_backends.operator.lease_name import NAMESPACE_LEASE


class Write(NamedTuple):
    verb: str
    resource: str
    namespace: str | None
    status: int
    received: float
    answered: float

    @property
    def creates(self) -> bool:
        return self.verb == "create" and self.status == 201

    @property
    def may_remove(self) -> bool:
        """Whether it can be the write that takes a finalizer off."""
        is_object = "/" not in self.resource and self.resource != "events"
        return is_object and self.verb in ("patch", "update") and self.status == 200


class Audit:
    """The lists only grow, so a length taken earlier marks a moment."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        # The operator's requests, refused ones too. Only its lease is kept apart.
        self.writes: list[Write] = []
        self.renewals: list[float] = []
        # When each of its pods was created, and when the kubelet reported on one.
        self.pods: list[float] = []
        self.reports: list[float] = []
        # When each of its pods in any other namespace was created.
        self.small_pods: list[float] = []
        # When the kubelet confirmed the end of one, and when anybody deleted anything beside them.
        self.stops: list[float] = []
        self.removals: list[float] = []
        # The benchmark's own.
        self.orders: list[Write] = []

    def read(self) -> None:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            text = file.read()
        whole = text[: text.rfind(b"\n") + 1]
        self._offset += len(whole)
        for line in whole.splitlines():
            self._add(line)

    def _add(self, line: bytes) -> None:
        event = orjson.loads(line)
        user, target = event["user"].get("username"), event.get("objectRef", {})
        deletes = event["verb"].startswith("delete")
        if user not in ("operator", "kubelet", "admin") and not deletes:
            return
        write = Write(
            event["verb"],
            "/".join(filter(None, (target.get("resource"), target.get("subresource")))),
            target.get("namespace"),
            event["responseStatus"]["code"],
            datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp(),
            datetime.fromisoformat(event["stageTimestamp"]).timestamp(),
        )
        measured = write.namespace == NAMESPACE and write.status < 300
        if measured and deletes:
            self.removals.append(write.answered)
        if user == "admin":
            self.orders.append(write)
        elif user == "kubelet":
            if measured and write.resource == "pods/status":
                self.reports.append(write.answered)
            elif measured and deletes:
                self.stops.append(write.answered)
        elif user != "operator":
            return
        elif write.resource == "leases":
            if write.status < 300 and target.get("name") != NAMESPACE_LEASE:
                self.renewals.append(write.answered)
        else:
            self.writes.append(write)
            if write.creates and write.resource == "pods":
                (self.pods if measured else self.small_pods).append(write.answered)


def breakdown(writes: Sequence[Write]) -> dict[str, int]:
    kinds = (f"{w.verb} {w.resource}" + (f" ({w.status})" * (w.status >= 300)) for w in writes)
    return dict(Counter(kinds).most_common())
