"""Creates the pods that a cohort's minimums lack all or nothing, and spares as far as they fit."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from grove_backends.api.types import Obj
from grove_backends.backends.core.translation import Translation
from grove_backends.objects import kinds
from grove_backends.objects.quota import Usage
from grove_backends.objects.writes import Plan, Witness, witness
from grove_backends.plan.gang.creation import PLANNED, HeldBack, Place
from grove_backends.plan.gang.dry_run import DryRuns, is_strict
from grove_backends.plan.gang.model import Gang, Role, State
from grove_backends.plan.gang.observed import Observed, Waiting
from grove_backends.plan.gang.pods import at_index, in_cohort
from grove_backends.plan.gang.quota import Demand
from grove_backends.plan.gang.workload import Workload

# A long run of creates is cut here, so that an edit or a deletion is noticed meanwhile. Each
# plan walks the whole role, so a large one is cut into a fixed number of runs instead.
_CREATES_PER_PLAN = 500
_RUNS = 4

_NO_ROOM = "the pods that it lacks would exceed a ResourceQuota, so none of them is created"
_BEING_FREED = Waiting("HeldBack", "new pods wait for the quota that the old ones free")
_NO_ROOM_FOR_SPARE = "its spare pods would exceed a ResourceQuota"


@dataclass
class NewPods:
    """Those of one gang, in one plan."""

    plan: Plan
    gang: Gang
    podgang: Obj
    translations: Mapping[int, Translation]
    workload: Workload
    observed: Observed
    dry_runs: DryRuns
    held_back: dict[str, HeldBack]
    _marked: dict[tuple[Role, int], Obj] = field(default_factory=dict)

    def create(self, places: Sequence[Place]) -> None:
        """What is not created is added to `held_back`."""
        if self.dry_runs.ledger:
            places = self._within_quota(places)
        elif self._starts_unlike_pods(places) and not self._admitted(places):
            return
        by_role = defaultdict(list)
        for place in places:
            by_role[place.role].append(place)
        for role, found in by_role.items():
            # Under a quota the room is ours only until this plan's writes are done.
            most = (
                len(found) if self.dry_runs.ledger else max(_CREATES_PER_PLAN, role.size // _RUNS)
            )
            self.plan.cut_short |= most < len(found)
            witnesses, strict = self._witnesses(role), self._is_strict(role)
            for place in found[:most]:
                self.plan.create(
                    kinds.POD, self._pod(place), witnesses, strict=strict, marks=self._marks(place)
                )

    def _starts_unlike_pods(self, places: Sequence[Place]) -> bool:
        """Admission could then take some, which would hold nodes for a gang that cannot run."""
        roles = {place.role for place in places if not (place.spare or place.role.filled)}
        return len({self.workload.template(role).hash for role in roles}) > 1

    def _admitted(self, places: Sequence[Place]) -> bool:
        samples = {place.role: place for place in reversed(places)}
        answers = [
            self.dry_runs.first_pod(
                self._trial(role), self._pod(p), self._marks(p), strict=self._is_strict(role)
            )
            for role, p in samples.items()
        ]
        if all(answer is True for answer in answers):
            return True
        self._hold(places, next((a for a in answers if isinstance(a, Waiting)), PLANNED))
        return False

    def _within_quota(self, places: Sequence[Place]) -> list[Place]:
        needed: dict[int, list[Place]] = defaultdict(list)
        spares: dict[Role, list[Place]] = defaultdict(list)
        for place in places:
            (spares[place.role] if place.spare else needed[place.cohort]).append(place)
        taken = [place for cohort, batch in needed.items() for place in self._take(cohort, batch)]
        for batch in spares.values():
            if len(taken) < sum(map(len, needed.values())):
                self._hold(batch, self.held_back.get(batch[0].role.name, (0, PLANNED))[1])
            else:
                taken += self._take_spares(batch)
        if taken and not self.dry_runs.ledger.is_fresh():
            self._hold(taken, PLANNED)
            return []
        return taken

    def _take(self, cohort: int, batch: list[Place]) -> list[Place]:
        """All of the batch, or none."""
        ledger = self.dry_runs.ledger
        if shortage := ledger.shortage(demand := self._demand(batch)):
            self._hold(batch, self._refuse(batch, _NO_ROOM, shortage))
            self._release(cohort)
        elif not self._is_whole(batch):
            self._hold(batch, PLANNED)
        elif self._admitted(batch):
            ledger.spend(demand)
            return batch
        return []

    def _is_whole(self, batch: Sequence[Place]) -> bool:
        """A cohort that has no pod yet waits until all of its first pods can be created."""
        id_, roles = batch[0].cohort, self.gang.roles
        if any(member.cohort == id_ for member, _ in self.gang.tally()):
            return True
        (cohort,) = (cohort for cohort in self.gang.epoch.cohorts if cohort.id == id_)
        return len(batch) >= sum(cohort.minimums.get(role.name, 0) for role in roles)

    def _take_spares(self, batch: list[Place]) -> list[Place]:
        ledger, role = self.dry_runs.ledger, batch[0].role
        fitting = bisect(range(len(batch)), False, key=lambda n: bool(self._lacks(role, n + 1)))
        if fitting < len(batch):
            refusal = self._refuse(batch, _NO_ROOM_FOR_SPARE, self._lacks(role, fitting + 1))
            self._hold(batch[fitting:], refusal)
        if not (fitting and self._admitted(batch[:fitting])):
            return []
        ledger.spend(self._demand(batch[:fitting]))
        return batch[:fitting]

    def _refuse(self, batch: Sequence[Place], message: str, shortage: str) -> Waiting:
        ledger = self.dry_runs.ledger
        refusal = ledger.refuse(message, shortage)
        return _BEING_FREED if any(ledger.is_reserved(place.role) for place in batch) else refusal

    def _lacks(self, role: Role, count: int) -> str:
        return self.dry_runs.ledger.shortage({role: (count, self._usage(role))})

    def _release(self, cohort: int) -> None:
        """Part of a cohort cannot start, and would keep the quota from one that could."""
        members = [member for member in self.gang.members() if member.cohort == cohort]
        awaited = any(map(self.dry_runs.ledger.is_reserved, self.gang.roles))
        if not awaited and all(member.state is State.PENDING for member in members):
            for member in members:
                seen = [witness(kinds.GANG, self.podgang)]
                self.plan.delete_pod(member.pod, seen, if_unchanged=True)

    def _demand(self, batch: Sequence[Place]) -> Demand:
        counts = Counter(place.role for place in batch)
        return {role: (count, self._usage(role)) for role, count in counts.items()}

    def _usage(self, role: Role) -> Usage:
        return self.dry_runs.ledger.usage(self.workload.template(role).pod_spec, self._trial(role))

    def _hold(self, places: Sequence[Place], reason: Waiting) -> None:
        for name, count in Counter(place.role.name for place in places).items():
            before = self.held_back.get(name, HeldBack(0, reason))
            foremost = before.reason if reason.reason == "HeldBack" else reason
            self.held_back[name] = HeldBack(before.pods + count, foremost)

    def _trial(self, role: Role) -> str:
        return f"{self.workload.template(role).hash}/{self.gang.epoch.backend}"

    def _is_strict(self, role: Role) -> bool:
        return is_strict(role, self.workload.template(role).hash)

    def _witnesses(self, role: Role) -> tuple[Witness, ...]:
        assert role.request.owner, "only a stored PodClique has vacancies"
        clique = witness(kinds.CLIQUE, role.request.owner)
        return self.workload.witness(), clique, witness(kinds.GANG, self.podgang)

    def _marks(self, place: Place) -> Collection[str]:
        return self.translations[place.cohort].marks[place.role.name].spec

    def _pod(self, place: Place) -> Obj:
        role, index, cohort, _ = place
        if (role, cohort) not in self._marked:
            common = self.workload.pod(role, self.workload.template(role))
            marks, pins = self.translations[cohort].marks[role.name], self.workload.pins(role)
            self._marked[role, cohort] = in_cohort(common, self.gang.epoch, cohort, marks, pins)
        return at_index(self._marked[role, cohort], role, index, self.workload)
