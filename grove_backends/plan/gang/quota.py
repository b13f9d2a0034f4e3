"""Shares out what ResourceQuotas have left, so that no gang starts in part or loses its place."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction

from grove_backends.api.quantity import format_quantity
from grove_backends.api.types import Obj
from grove_backends.objects import kinds, quota
from grove_backends.objects.meta import status_of
from grove_backends.objects.quota import Reservation, Usage
from grove_backends.objects.writes import Plan
from grove_backends.plan.gang.model import Gang, Role, State
from grove_backends.plan.gang.observed import Observed, Waiting
from grove_backends.plan.gang.pod import Pod
from grove_backends.plan.gang.workload import Workload

# Kubernetes frees a pod's quota a moment after the pod has gone.
_RESERVED_SECONDS = 30.0
# What admission adds to a pod, such as a LimitRange's defaults, can change with no event for us.
_RECHECK_SECONDS = 60.0
_LEAVING = (State.RETIRED, State.FAILED, State.TERMINATING)

# How many pods each role is to get, and what each of them takes.
Demand = Mapping[Role, tuple[int, Usage]]
# How much of one resource is reserved, by the name of the role.
_Kept = Mapping[str, Fraction]


class Ledger:
    """Serves one plan. It is false in a namespace that has no quota."""

    def __init__(self, plan: Plan, observed: Observed) -> None:
        self._plan, self._observed = plan, observed
        self._reserved = dict(observed.reserved)
        self._room = dict(quota.room_in(observed.quotas))
        # The pods that this plan's steps take, and what those free.
        self._taken: Counter[Role] = Counter()
        self._freed: Usage = {}

    def __bool__(self) -> bool:
        return bool(self._observed.quotas)

    def usage(self, pod_spec: Obj, trial: str = "") -> Usage:
        """Of a pod as admission leaves it, if its dry run `trial` has told."""
        as_written = quota.usage_of(pod_spec, self._observed.quotas)
        return {**as_written, **self._observed.passed_dry_runs.get(trial, {})}

    def keep_reservations(self, gang: Gang, workload: Workload) -> None:
        """A role that has just lost pods has the first claim on what they free."""
        leaving = any(other.state in _LEAVING for role in gang.roles for other in role.others)
        for role in gang.roles:
            held = self._reserved.pop(role.name, None)
            had = min(role.size, status_of(role.request.owner).get("scheduledReplicas", 0))
            if held is None and role.filled < had:
                each = self.usage(workload.template(role).pod_spec)
                self._reserve(role, had, quota.total([(had - role.filled, each)]))
            elif held is None or role.filled >= min(held.pods, role.size):
                continue
            elif leaving:
                self._reserve(role, held.pods, held.usage)
            elif not self._plan.reached(held.until):
                self._reserved[role.name] = self._plan.reserved[role.name] = held

    def is_reserved(self, role: Role) -> bool:
        return role.name in self._plan.reserved

    def freed_by(self, pods: Sequence[Pod]) -> Usage | None:
        """For pods of one template. None until one of them has been read as it was admitted."""
        if not pods:
            return {}
        if (place := (kinds.POD, pods[0].name)) not in self._observed.fetched:
            self._plan.reads.add(place)
            return None
        found = self._observed.fetched[place]
        return quota.total([(len(pods), self.usage(found["spec"]))]) if found else None

    def shortage(self, demand: Demand) -> str:
        """What the quotas lack for these pods. Empty if they fit."""
        # A role that others wait for does not wait for them in turn.
        holder = any(self._is_owed(role, count) for role, (count, _) in demand.items())
        for key, needed in quota.total(demand.values()).items():
            if lack := self._lack(key, needed, 0, {} if holder else self._kept(key, demand)):
                return lack
        return ""

    def take_step(self, demand: Demand, leaving: Mapping[Role, int], freed: Usage) -> str:
        """Reserves the successors of `leaving` pods, or returns what the quotas would lack.

        A step that grows shares the room with all others that are under way, in this plan too.
        """
        awaited = {
            role: (max(count, min(count, leaving[role]) + self._missing(role)), each)
            for role, (count, each) in demand.items()
        }
        all_needed = quota.total(awaited.values())
        all_freed = quota.total([(1, self._freed), (1, freed)])
        for key, needed in quota.total(demand.values()).items():
            if needed <= freed.get(key, 0):
                lack = self._lack(key, needed, freed.get(key, 0), {})
            else:
                kept = self._kept(key, demand)
                lack = self._lack(key, all_needed[key], all_freed.get(key, 0), kept)
            if lack:
                return lack
        self._freed = all_freed
        self._taken.update(leaving)
        for role, (count, each) in awaited.items():
            pods = role.filled - self._taken[role] + count
            self._reserve(role, pods, quota.total([(count, each)]))
        return ""

    def refuse(self, message: str, shortage: str) -> Waiting:
        self._plan.awaits_quota = True
        self._plan.reached(self._plan.now + _RECHECK_SECONDS)
        return Waiting("PodRefused", message, shortage)

    def is_fresh(self) -> bool:
        """Whether this pass has read the quotas, which no other spends until it has written."""
        places = {(kinds.QUOTA, found["metadata"]["name"]) for found in self._observed.quotas}
        unread = places - self._observed.fetched.keys()
        self._plan.reads |= unread
        return not unread

    def spend(self, demand: Demand) -> None:
        for key, amount in quota.total(demand.values()).items():
            if key in self._room:
                self._room[key] -= amount
        for role, (count, each) in demand.items():
            self._reserved.pop(role.name, None)
            if role.name not in self._plan.reserved and self.is_fresh():
                # In case some of the creates fail, and have to be sent again.
                self._keep_from_other_plans(role, role.filled + count, quota.total([(count, each)]))

    def _lack(
        self, key: tuple[str, str], needed: Fraction, freed: Fraction | int, kept: _Kept
    ) -> str:
        room = self._room.get(key, needed) + freed
        fits = not needed or needed <= room - sum(kept.values())
        return "" if fits else _describe(key, needed, room, kept)

    def _missing(self, role: Role) -> int:
        """The pods for which the role has a reservation already."""
        held = self._reserved.get(role.name)
        return max(0, min(held.pods, role.size) - role.filled + self._taken[role]) if held else 0

    def _reserve(self, role: Role, pods: int, usage: Usage) -> None:
        held = self._reserved[role.name] = self._keep_from_other_plans(role, pods, usage)
        self._plan.reached(held.until)

    def _keep_from_other_plans(self, role: Role, pods: int, usage: Usage) -> Reservation:
        held = Reservation(pods, usage, self._plan.now + _RESERVED_SECONDS)
        self._plan.reserved[role.name] = held
        return held

    def _is_owed(self, role: Role, count: int) -> bool:
        held = self._observed.reserved.get(role.name) and self._reserved.get(role.name)
        return held is not None and role.filled + count <= held.pods

    def _kept(self, key: tuple[str, str], askers: Iterable[Role]) -> _Kept:
        own = {role.name for role in askers}
        return {
            role: held.usage[key]
            for role, held in self._reserved.items()
            if role not in own and held.usage.get(key)
        }


def _describe(key: tuple[str, str], needed: Fraction, room: Fraction, kept: Collection[str]) -> str:
    name, resource = key
    left, need = (format_quantity(amount, resource) for amount in (max(room, Fraction()), needed))
    first = f", and keeps some for the next pods of {min(kept)}" if kept else ""
    return f"{quota.EXCEEDED}{name} has room for {resource}={left}{first}; they need {need}"
