"""The decisions stored in a PodGang's spec. They are stored first, and acted on afterwards."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from grove_backends.api.base import dump_changed, load
from grove_backends.api.jobs import Run
from grove_backends.api.podgang import Cohort, Epoch, FallbackRecord, Retry
from grove_backends.api.types import Obj

_HIGHEST_COUNT = 100_000_000


class Record(NamedTuple):
    epoch: Epoch
    # By role. Its pods in earlier cohorts of this epoch are retired.
    first_cohorts: Mapping[str, int] = {}
    restarts: int = 0
    retry: Retry | None = None
    # Only a base gang has these, for its whole replica.
    suspended: bool = False
    run: Run | None = None
    fallback: FallbackRecord | None = None

    @property
    def halts(self) -> bool:
        return self.suspended or bool(self.run and self.run.outcome)

    def with_epoch(self, **changes: object) -> "Record":
        return self._replace(epoch=self.epoch.model_copy(update=changes))

    def next_epoch(self, backend: str, moved_from: str | None = None) -> "Record":
        """Retires every pod of the gang."""
        epoch = Epoch(number=self.epoch.number + 1, backend=backend, moved_from=moved_from)
        return self._replace(epoch=epoch, first_cohorts={})

    def waiting_anew(self) -> "Record":
        """The time that it has waited for a fallback no longer counts."""
        fallback = self.fallback and self.fallback.model_copy(update={"waiting_since": None})
        return self._replace(fallback=fallback)

    def retiring(self, roles: Collection[str]) -> "Record":
        """Retires these roles' pods. Their successors start together, in a new cohort."""
        first = dict.fromkeys(roles, self.epoch.next_cohort)
        present = {role: a for role, a in self.epoch.attendance.items() if role not in first}
        record = self.with_epoch(attendance=present)
        return record._replace(first_cohorts={**self.first_cohorts, **first})

    def with_step(self, minimums: dict[str, int], pods: Iterable[str]) -> "Record":
        """Retires the pods with these UIDs, and opens a cohort for their successors."""
        epoch = self.epoch
        return self.with_epoch(
            cohorts=[*epoch.cohorts, Cohort(id=epoch.next_cohort, minimums=minimums, step=True)],
            next_cohort=epoch.next_cohort + 1,
            retired_pods=[*epoch.retired_pods, *pods],
        )


def read_record(spec: Obj) -> Record:
    epoch = load(Epoch, spec.get("epoch")) or Epoch()
    if (used := max([c.id + 1 for c in epoch.cohorts], default=0)) > epoch.next_cohort:
        epoch = epoch.model_copy(update={"next_cohort": used})
    if max(epoch.number, epoch.next_cohort) > _HIGHEST_COUNT:
        epoch = Epoch()  # Not of our making, so it is recovered as a lost one is.
    firsts = ((group["name"], group.get("firstCohort", 0)) for group in spec.get("podgroups", ()))
    first_cohorts = {role: first for role, first in firsts if 0 < first <= epoch.next_cohort}
    restarts, retry = spec.get("restarts", 0), load(Retry, spec.get("retry"))
    suspended, run = bool(spec.get("suspended")), load(Run, spec.get("run"))
    fallback = load(FallbackRecord, spec.get("fallback"))
    return Record(epoch, first_cohorts, restarts, retry, suspended, run, fallback)


def write_record(record: Record) -> Obj:
    """Its fields of the spec, but for `firstCohort`, which each role holds."""
    epoch = record.epoch
    stored = {
        "number": epoch.number,
        "backend": epoch.backend,
        **_present(
            movedFrom=epoch.moved_from,
            recovered=epoch.recovered,
            cohorts=[_write_cohort(cohort) for cohort in epoch.cohorts],
            nextCohort=epoch.next_cohort,
            retiredPods=epoch.retired_pods,
            attendance={role: dump_changed(entry) for role, entry in epoch.attendance.items()},
        ),
    }
    retry, run = (found and dump_changed(found) for found in (record.retry, record.run))
    rest = _present(restarts=record.restarts, retry=retry, suspended=record.suspended, run=run)
    fallback = _present(fallback=record.fallback and dump_changed(record.fallback))
    return {"epoch": stored, **rest, **fallback}


def _write_cohort(cohort: Cohort) -> Obj:
    return {
        "id": cohort.id,
        "minimums": cohort.minimums,
        **({} if cohort.seal is None else {"seal": cohort.seal}),
        **_present(
            closed=cohort.closed, spare=cohort.spare, step=cohort.step, policy=cohort.policy
        ),
    }


def _present(**fields: object) -> Obj:
    return {name: value for name, value in fields.items() if value}
