"""What a plan is made of.

A plan holds only writes that are safe now, in any order. Order comes from planning again
once they are done: a step whose precondition is not yet observed is simply not planned.
"""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from grove_backends.api.types import Obj
from grove_backends.objects.diff import exact_patch, object_patch
from grove_backends.objects.kinds import POD, Kind
from grove_backends.objects.meta import is_deleted, same_owner, status_of
from grove_backends.objects.quota import Reservation


class Event(NamedTuple):
    """Recorded on the set once the write that carries it has succeeded, if it has a message."""

    reason: str
    message: str
    warning: bool = False
    # For metrics: the backend concerned and, for a move, the one it goes to.
    backends: tuple[str, ...] = ()
    seconds: float = 0.0


class Identified(Protocol):
    """An object of which only the identity is kept."""

    @property
    def namespace(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def uid(self) -> str: ...
    @property
    def version(self) -> str: ...


class Witness(NamedTuple):
    """An object that a write rests on. The write is dropped if the server has a newer one."""

    kind: Kind
    name: str
    # None for a pod that the replica is taken not to have.
    version: str | None


def witness(kind: Kind, obj: Obj) -> Witness:
    return Witness(kind, obj["metadata"]["name"], obj["metadata"]["resourceVersion"])


@dataclass(slots=True)
class Write:
    verb: Literal["create", "dry-run", "patch", "status", "delete"]
    kind: Kind
    namespace: str
    name: str
    # The object to create, a merge patch, or a deletion's preconditions.
    body: Obj
    witnesses: tuple[Witness, ...] = ()
    events: tuple[Event, ...] = ()
    # A status write that records a decision, which the next plan must see.
    urgent: bool = False
    # A field that the API server does not know is to be refused, not dropped.
    strict: bool = False
    # Except these fields of the spec, which a backend has set and the user has not.
    marks: Collection[str] = ()
    # Tells a repair of new damage from one that has been undone.
    cause: Hashable = ""

    @property
    def place(self) -> tuple[Kind, str]:
        return self.kind, self.name

    @property
    def target(self) -> tuple[str, str]:
        return self.kind.kind, self.name


class Call(NamedTuple):
    """To a backend's hook. A pass does not wait for it, and is queued again when it has ended."""

    hook: Literal["prepare_gang", "release_gang"]
    backend: str
    # A `Gang` or a `GangState`.
    argument: Any
    # The UID and generation of the PodGang that it rests on. None if there is to be no such gang.
    podgang: tuple[str, int] | None


@dataclass
class Plan:
    now: float
    writes: list[Write] = field(default_factory=list)
    # When to plan again even if nothing changes.
    wake_at: float | None = None
    # Whether status writes that are not urgent may be put off.
    status_can_wait: bool = True
    # It leaves out pods that could be created now.
    cut_short: bool = False
    # Objects that the cache does not hold, by kind and name. The next plan is told of them.
    reads: set[tuple[Kind, str]] = field(default_factory=set)
    # Quota that other plans must leave for the next pods of these roles.
    reserved: dict[str, Reservation] = field(default_factory=dict)
    # It would do more if a ResourceQuota had more room.
    awaits_quota: bool = False
    adopting: set[tuple[Kind, str]] = field(default_factory=set)
    calls: list[Call] = field(default_factory=list)
    _timers: int = field(default=0, compare=False, repr=False)

    @property
    def extent(self) -> int:
        """Grows with whatever is planned, even with a timer that is not the earliest."""
        return len(self.writes) + len(self.reads) + len(self.calls) + self._timers

    def reached(self, deadline: float) -> bool:
        if self.now >= deadline:
            return True
        self._timers += 1
        if self.wake_at is None or deadline < self.wake_at:
            self.wake_at = deadline
        return False

    def create(
        self,
        kind: Kind,
        body: Obj,
        witnesses: Iterable[Witness] = (),
        *,
        strict: bool = False,
        marks: Collection[str] = (),
    ) -> None:
        namespace, name = body["metadata"].get("namespace", ""), body["metadata"]["name"]
        self.writes.append(
            Write(
                "create", kind, namespace, name, body, tuple(witnesses), strict=strict, marks=marks
            )
        )

    def dry_run(
        self,
        kind: Kind,
        trial: str,
        body: Obj,
        *,
        strict: bool = False,
        marks: Collection[str] = (),
    ) -> None:
        """A create as a dry run. Its outcome is observed under the name `trial`."""
        namespace = body["metadata"]["namespace"]
        self.writes.append(
            Write("dry-run", kind, namespace, trial, body, strict=strict, marks=marks)
        )

    def adopt(self, kind: Kind, stored: Obj, reference: Obj, owner: Witness) -> None:
        self.adopting.add((kind, stored["metadata"]["name"]))
        owners = [*stored["metadata"].get("ownerReferences", ()), reference]
        self.patch(kind, stored, {"metadata": {"ownerReferences": owners}}, [owner])

    def patch(
        self,
        kind: Kind,
        stored: Obj,
        patch: Obj,
        witnesses: Iterable[Witness] = (),
        events: Iterable[Event] = (),
    ) -> None:
        self.writes.append(_guarded("patch", kind, stored, patch, witnesses, events))

    def ensure(
        self,
        kind: Kind,
        desired: Obj,
        stored: Obj | None,
        owner: Witness,
        *others: Witness,
        exact_spec: bool = False,
    ) -> bool:
        """Creates or repairs an object. Returns whether it is already as desired."""
        if stored is not None and (
            is_deleted(stored) or (kind, stored["metadata"]["name"]) in self.adopting
        ):
            return False
        if stored is None or not same_owner(desired, stored):
            # Creating over someone else's name fails, which is how a conflict gets reported.
            self.create(kind, desired, [owner, *others])
            return False
        patch = object_patch(desired, stored, exact_spec=exact_spec)
        if patch:
            self.patch(kind, stored, patch)
        return not patch

    def delete(self, kind: Kind, stored: Obj, witnesses: Iterable[Witness] = ()) -> None:
        meta = stored["metadata"]
        if not is_deleted(stored):
            namespace, preconditions = meta.get("namespace", ""), {"uid": meta["uid"]}
            self.writes.append(
                Write("delete", kind, namespace, meta["name"], preconditions, tuple(witnesses))
            )

    def delete_pod(
        self,
        pod: Identified,
        witnesses: Iterable[Witness] = (),
        events: Iterable[Event] = (),
        *,
        if_unchanged: bool = False,
    ) -> None:
        """`if_unchanged` spares a pod that was chosen for its state and has since left it."""
        body = {"uid": pod.uid, **({"resourceVersion": pod.version} if if_unchanged else {})}
        self.writes.append(
            Write("delete", POD, pod.namespace, pod.name, body, tuple(witnesses), tuple(events))
        )

    def patch_pod(
        self,
        pod: Identified,
        metadata: Obj,
        witnesses: Iterable[Witness] = (),
        cause: Hashable = "",
    ) -> None:
        body = {"metadata": {**metadata, "uid": pod.uid}}
        self.writes.append(
            Write("patch", POD, pod.namespace, pod.name, body, tuple(witnesses), cause=cause)
        )

    def status(
        self,
        kind: Kind,
        stored: Obj,
        status: Obj,
        events: Iterable[Event] = (),
        *,
        urgent: bool = False,
    ) -> None:
        if patch := exact_patch(status, status_of(stored)):
            write = _guarded("status", kind, stored, {"status": patch}, (), events)
            write.urgent = urgent
            self.writes.append(write)


def _guarded(
    verb: Literal["patch", "status"],
    kind: Kind,
    stored: Obj,
    patch: Obj,
    witnesses: Iterable[Witness],
    events: Iterable[Event],
) -> Write:
    meta = stored["metadata"]
    body = {
        **patch,
        "metadata": {**patch.get("metadata", {}), "resourceVersion": meta["resourceVersion"]},
    }
    place = (kind, meta.get("namespace", ""), meta["name"])
    return Write(verb, *place, body, tuple(witnesses), tuple(events), cause=meta["uid"])
