"""The update of a standalone clique or of a group, in the terms that every strategy shares.

Both are counted in slots: what goes as one. That is a pod of the clique, or a replica of the
group. A slot is known by its index.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from grove_backends.api import names
from grove_backends.objects.writes import Event
from grove_backends.plan.gang.model import Gang, Role, State
from grove_backends.plan.gang.pod_names import index_of
from grove_backends.plan.policy.intents import (
    Cost,
    Hold,
    Intent,
    Move,
    Replace,
    Restart,
    Selection,
    Together,
    WakeAt,
)
from grove_backends.plan.policy.progress import choose, is_unit_outdated, is_unproven
from grove_backends.plan.policy.replica import Clique, Cover, Group, Replica, roles_of
from grove_backends.plan.policy.sparing import may_recover, waits_for_extra

# A pod that has neither a node nor a refusal from its scheduler after this long is not waited for.
_PLACEMENT_SECONDS = 30.0


def updates_of(replica: Replica) -> list["Update"]:
    """Those that go slot by slot."""
    if replica.rules.frozen or replica.cover is Cover.FULL or waits_for_extra(replica):
        return []
    return [update_of(replica, part) for part in replica.updating()]


def update_of(replica: Replica, part: Clique | Group) -> "Update":
    return GroupUpdate(replica, part) if isinstance(part, Group) else CliqueUpdate(replica, part)


def as_one(parts: Sequence[Restart | Move | Replace]) -> Intent:
    return parts[0] if len(parts) == 1 else Together(parts)


class Update(ABC):
    minimum: int
    # How many slots serve.
    serving: int
    # The outdated ones among them, in the order in which they go by default.
    outdated: list[int]
    # Of the stored selection: the slots that still serve, and those that are not back yet.
    chosen: list[int]
    taken: list[int]
    # The slots that use up its budget.
    down: set[int]
    # The slots of its surge, which none of the above includes. Those of them that it can count on.
    extras: Sequence[int]
    covering: set[int]
    # Outdated slots that are down, and stay until an extra serves all the same.
    spared: Sequence[int] = ()

    def __init__(self, replica: Replica, part: Clique | Group) -> None:
        self._replica, self.pace = replica, part.pace
        # Under Coherent, the cliques and groups are one update.
        self._name = "coherent" if replica.rules.coherent else part.name
        self._timers: list[WakeAt] = []

    @property
    def room(self) -> int:
        cover = max(0, len(self.covering) - len(self.lacking() - self.down)) if self.covering else 0
        return max(0, self.pace.max_unavailable + cover - len(self.down))

    @abstractmethod
    def lacking(self) -> set[int]:
        """The slots, extras apart, that it cannot count on."""

    @abstractmethod
    def placeless(self) -> set[int]:
        """Those of them that have been refused a node or a quota."""

    def mend(self) -> Iterator[Intent]:
        """Holds the gangs that it is busy in, and replaces what is outdated and does not serve."""
        yield from self._mend()
        yield from self.timers()

    def timers(self) -> list[WakeAt]:
        return sorted(self._timers)[:1]

    @abstractmethod
    def _mend(self) -> Iterator[Intent]: ...

    @abstractmethod
    def may_take(self, slots: Iterable[int]) -> bool:
        """Whether it has its minimum but for its own steps, and their successors could start."""

    @abstractmethod
    def version(self, slot: int) -> tuple[Hashable, float]:
        """The templates that a slot has, and when its first pod was made."""

    def abandoned(self, slots: Sequence[int]) -> list[int]:
        """Those of these outdated slots that came after a slot of another version."""
        versions = [self.version(slot) for slot in self._with_pods()]
        oldest, _ = min(versions, key=lambda version: version[1], default=(None, 0.0))
        return [slot for slot in slots if self.version(slot)[0] != oldest]

    @abstractmethod
    def _with_pods(self) -> Iterable[int]: ...

    def take(self, slots: Sequence[int], *, exactly: bool = False) -> list[Restart | Replace]:
        """They are unrecorded unless the stored selection has them, or has `exactly` them."""
        parts, stored = self._parts(slots), set(self.chosen)
        if not (stored == set(slots) if exactly else stored.issuperset(slots)):
            parts[0] = replace(parts[0], unrecorded=self.selection([*self.taken, *slots]))
        return parts

    @abstractmethod
    def _parts(self, slots: Sequence[int]) -> list[Restart | Replace]: ...

    @abstractmethod
    def selection(self, slots: Sequence[int]) -> Selection: ...

    def _split_selection(self, under_way: Iterable[int | None]) -> None:
        slots, outdated = [slot for slot in under_way if slot is not None], set(self.outdated)
        self.chosen = [slot for slot in slots if slot in outdated]
        self.taken = [slot for slot in slots if slot not in outdated]

    def _unplaced_yet(self, role: Role) -> Iterator[int]:
        """The indices whose pod is new, and may still get a node."""
        for index, member in role.members.items():
            due = member.pod.created_at + _PLACEMENT_SECONDS
            if member.state is State.PENDING and not member.pod.trouble and self._replica.now < due:
                self._timers.append(WakeAt(due))
                yield index


class CliqueUpdate(Update):
    def __init__(self, replica: Replica, clique: Clique) -> None:
        super().__init__(replica, clique)
        self._clique, self._role = clique, clique.role
        self._own = role = clique.role.without_extras()
        self.minimum, self.serving, self.extras = role.minimum, role.ready, clique.role.extras
        self.covering = set(filter(self._is_steady, self.extras))
        ready = [m for m in role.outdated if m.state is State.READY]
        ready.sort(key=lambda m: (m.pod.created_at, len(m.pod.name), m.pod.name))
        self.outdated = [m.pod_index for m in ready if m.pod_index is not None]
        self._split_selection(index_of(role.name, pod) for pod in clique.selection.under_way)
        unready = (State.STARTING, State.FAILING)
        self.down = {*self.taken, *(i for i, m in role.members.items() if m.state in unready)}
        if self.pace.strict and role.bound < role.filled:
            self.down.update(self._unplaced_yet(role))
        self.down.update(index for index in clique.young if index in role.members)
        if clique.moves_whole and self.pace.max_unavailable < role.size:
            self.outdated = []

    def _is_steady(self, index: int) -> bool:
        member = self._role.members.get(index)
        return bool(member and member.state is State.READY) and index not in self._clique.young

    def lacking(self) -> set[int]:
        own = self._own
        return {i for i in own.pod_names if not self._is_steady(i) and i not in own.finished}

    def placeless(self) -> set[int]:
        own = self._own
        pending = {index for index, m in own.members.items() if m.state is State.PENDING}
        refused = own.vacant() if self._clique.obstructed else ()
        return pending.difference(self._unplaced_yet(own)).union(refused)

    def _mend(self) -> Iterator[Intent]:
        role, gang = self._role, self._clique.gang
        if self.taken or is_unproven(role) or self._clique.young:
            yield Hold(gang, self._name)
        if not self._replica.may_restart(gang):
            return
        if unbound := [member.pod for member in role.outdated if member.state is State.PENDING]:
            yield Replace(gang=gang, role=role, pods=unbound)
        unready = [m.pod for m in role.outdated if m.state in (State.STARTING, State.FAILING)]
        if self.pace.together and len(self.outdated) < role.size:
            unready += [m.pod for m in role.outdated if m.state is State.READY]
        if unready or role.outdated_finished:
            rerun = role.outdated_finished
            yield Replace(
                gang=gang, role=role, pods=unready, rerun=rerun, cost=Cost.TURN, dry_run=[role]
            )

    def may_take(self, slots: Iterable[int]) -> bool:
        role, gang = self._role, self._clique.gang
        return (
            self._replica.may_restart(gang)
            and role.ready + len(self.taken) >= role.minimum
            and all(member.state is State.READY for member in role.outdated)
            # Successors that do not exist yet have not spent the quota that is theirs.
            and all(index in role.members for index in self.taken)
            and _is_at_rest(self._replica, gang)
            and not self._clique.awaited
        )

    def version(self, slot: int) -> tuple[Hashable, float]:
        member = self._role.members[slot]
        return member.template_hash, member.pod.created_at

    def _with_pods(self) -> Iterable[int]:
        return self._own.members

    def _parts(self, slots: Sequence[int]) -> list[Restart | Replace]:
        role, gang = self._role, self._clique.gang
        pods = [role.members[slot].pod for slot in slots]
        return [
            Replace(
                gang=gang, role=role, pods=pods, cost=Cost.STEP, dry_run=[role], update=self._name
            )
        ]

    def selection(self, slots: Sequence[int]) -> Selection:
        role = self._own
        # By hostname, as an adopted pod's name does not give its index.
        fields = choose([names.pod(role.name, slot) for slot in slots])
        fields["ready_before"] = role.ready + len(self.taken) if slots else None
        return Selection(role.name, self._clique.selection.model_copy(update=fields))


class GroupUpdate(Update):
    def __init__(self, replica: Replica, group: Group) -> None:
        super().__init__(replica, group)
        self._group, self.minimum, self.serving = group, group.minimum, group.available_units
        self._roles = [roles_of(unit) for unit in group.units]
        self._unavailable: Mapping[int, Sequence[Role]] = {
            index: lacking
            for index, roles in enumerate(self._roles)
            if (lacking := [role for role in roles if not role.available])
        }
        self.extras = range(size := len(group.units) - group.extra, len(group.units))
        self._young = {i for i, unit in enumerate(group.units) if any(c.young for c in unit)}
        self.covering = set(filter(self._is_whole, self.extras))
        self.outdated = [
            index
            for index, roles in enumerate(self._roles[:size])
            if index not in self._unavailable and is_unit_outdated(roles)
        ]
        self._split_selection(group.selection.under_way)
        unproven = (i for i, roles in self._unavailable.items() if any(map(is_unproven, roles)))
        self._busy = {*self.taken, *unproven, *self._young}
        self.down = set(self._busy)
        if self.pace.strict:
            self.down.update(filter(self._may_come_up, self._unavailable))
        self.down.difference_update(self.extras)
        if not (self.pace.max_unavailable or self.covering):
            coming = any(all(r.scheduled for r in self._roles[slot]) for slot in self.extras)
            own = (slot for slot in self._unavailable if slot < size and slot not in self.taken)
            self.spared = [slot for slot in own if self._is_spared(slot, coming=coming)]

    def _is_spared(self, slot: int, *, coming: bool) -> bool:
        return is_unit_outdated(roles := self._roles[slot]) and (coming or may_recover(roles))

    def _is_whole(self, slot: int) -> bool:
        """An extra stands in for a replica once all its pods that have nodes are ready."""
        ready = all(role.available and role.ready == role.bound for role in self._roles[slot])
        return ready and slot not in self._young

    def lacking(self) -> set[int]:
        return {*self._unavailable, *self._young, *self.taken}.difference(self.extras)

    def placeless(self) -> set[int]:
        own = (slot for slot in self._unavailable if slot not in self.extras)
        return {slot for slot in own if not self._may_come_up(slot)}

    def _may_come_up(self, slot: int) -> bool:
        roles, unit = self._roles[slot], self._group.units[slot]
        if all(role.scheduled for role in roles):
            return True
        if any(role.members for role in roles):
            return any([*self._unplaced_yet(role)] for role in roles)
        return not any(clique.obstructed for clique in unit)

    def _gang(self, slot: int) -> Gang:
        return self._group.units[slot][0].gang

    def _mend(self) -> Iterator[Intent]:
        for slot in sorted(self._busy):
            yield Hold(self._gang(slot), self._name)
        for slot in sorted(self._unavailable.keys() - self.spared):
            roles = self._roles[slot]
            if is_unit_outdated(roles) and self._replica.may_restart(self._gang(slot)):
                yield self._restart(slot, Cost.TURN if any(r.bound for r in roles) else Cost.FREE)

    def may_take(self, slots: Iterable[int]) -> bool:
        return self.serving + len(self.taken) >= self.minimum and all(
            self._replica.may_restart(self._gang(slot))
            and self._replica.may_start(self._gang(slot))
            and not any(clique.awaited for clique in self._group.units[slot])
            for slot in slots
        )

    def version(self, slot: int) -> tuple[Hashable, float]:
        roles = self._roles[slot]
        made = (member.pod.created_at for role in roles for member in role.members.values())
        return tuple(role.template_hash for role in roles), min(made, default=0.0)

    def _with_pods(self) -> Iterable[int]:
        return (slot for slot, roles in enumerate(self._roles) if any(r.members for r in roles))

    def _parts(self, slots: Sequence[int]) -> list[Restart | Replace]:
        return [replace(self._restart(slot, Cost.STEP), update=self._name) for slot in slots]

    def _restart(self, slot: int, cost: Cost) -> Restart:
        roles, name = self._roles[slot], self._group.name
        return Restart(
            gang=self._gang(slot),
            roles=roles,
            cost=cost,
            event=Event("Updating", f"Replica {slot} of {name} restarts with the new template"),
            dry_run=() if cost is Cost.FREE else roles,
            rerun=True,
        )

    def selection(self, slots: Sequence[int]) -> Selection:
        return Selection(self._group.name, self._group.selection.model_copy(update=choose(slots)))


def _is_at_rest(replica: Replica, gang: Gang) -> bool:
    """Whether a replacement would be created at once. A spare that cannot be is not waited for."""
    lacking = [role for role in gang.roles if role.filled < role.size]
    obstructed = {c.role for c in replica.cliques() if c.obstructed} if lacking else set()
    return gang.scheduled and obstructed.issuperset(lacking)
