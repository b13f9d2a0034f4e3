"""A PodGang's `spec.epoch`: the backend that runs it, and its scheduler groups."""

from dataclasses import dataclass, field

from grove_backends.api.types import Obj


@dataclass
class Cohort:
    """Pods that start together, and so one group in the scheduler."""

    id: int
    minimums: dict[str, int]
    # A digest of what the scheduler does not let us change. None until it is first rendered.
    seal: str | None = None
    # Its bound pods stay, and no other joins.
    closed: bool = False
    # Made for one spare pod, on a backend whose groups have an exact size.
    spare: bool = False
    # If it has a seal, a digest of the scheduling policy that it last followed.
    policy: str = ""


@dataclass
class Epoch:
    number: int = 0
    backend: str = ""
    # The backend on which the gang was running when a move began this epoch.
    moved_from: str | None = None
    # Rebuilt from running pods after the PodGang was lost, with the record of its start.
    recovered: bool = False
    cohorts: list[Cohort] = field(default_factory=list)
    next_cohort: int = 0

    def is_closed(self, cohort: int) -> bool:
        return any(c.closed and c.id == cohort for c in self.cohorts)

    def add(self, minimums: dict[str, int], *, spare: bool = False) -> None:
        self.cohorts.append(Cohort(self.next_cohort, minimums, spare=spare))
        self.next_cohort += 1


def read_epoch(stored: Obj) -> Epoch:
    cohorts = [
        Cohort(
            c.get("id", 0),
            dict(c.get("minimums", {})),
            c.get("seal"),
            c.get("closed", False),
            c.get("spare", False),
            c.get("policy", ""),
        )
        for c in stored.get("cohorts", ())
    ]
    return Epoch(
        stored.get("number", 0),
        stored.get("backend", ""),
        stored.get("movedFrom"),
        stored.get("recovered", False),
        cohorts,
        max([stored.get("nextCohort", 0), *(c.id + 1 for c in cohorts)]),
    )


def write_epoch(epoch: Epoch) -> Obj:
    cohorts = [
        {
            "id": c.id,
            "minimums": c.minimums,
            **({} if c.seal is None else {"seal": c.seal}),
            **_set(closed=c.closed, spare=c.spare, policy=c.policy),
        }
        for c in epoch.cohorts
    ]
    return {
        "number": epoch.number,
        "backend": epoch.backend,
        **_set(
            movedFrom=epoch.moved_from,
            recovered=epoch.recovered,
            cohorts=cohorts,
            nextCohort=epoch.next_cohort,
        ),
    }


def _set(**fields: object) -> Obj:
    return {name: value for name, value in fields.items() if value}
