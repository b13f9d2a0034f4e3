"""What a policy may ask for. The arbiter decides what is granted."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from grove_backends.api.jobs import Run
from grove_backends.api.podclique import Failures, SelectedPods
from grove_backends.api.podgang import FallbackRecord, Retry
from grove_backends.api.scalinggroup import SelectedReplicas
from grove_backends.objects.writes import Event, Witness
from grove_backends.plan.gang.model import Gang, Role
from grove_backends.plan.gang.observed import Waiting
from grove_backends.plan.gang.pod import Pod


class Cost(Enum):
    """What an intent takes from the service, and so what it must wait for."""

    # Pods that serve nobody, or a restart that a rule makes due. It waits for nothing.
    FREE = auto()
    # Pods that have nodes and are below their minimum or unready. It waits for the replica's turn.
    TURN = auto()
    # Pods that serve. It also waits until nothing else is under way in its gang.
    STEP = auto()


class Selection(NamedTuple):
    """A step of an update, to be stored in the status of a clique or group before it is taken.

    As an intent of its own, it withdraws a stored step.
    """

    owner: str
    step: SelectedPods | SelectedReplicas


@dataclass(frozen=True, kw_only=True)
class Disruption:
    gang: Gang
    cost: Cost = Cost.FREE
    event: Event | None = None
    # The roles whose next pods must pass a dry run first.
    dry_run: Sequence[Role] = ()
    # Set until the step is stored. The arbiter then grants this in place of the disruption.
    unrecorded: Selection | None = None
    # The update that it belongs to, which keeps its own budget and so does not wait for itself.
    update: str = ""


@dataclass(frozen=True, kw_only=True)
class Restart(Disruption):
    """Replaces the pods of some roles together, by default of the whole gang."""

    roles: Sequence[Role] | None = None
    # Finished pods stay finished, unless the user has asked for new ones.
    rerun: bool = False
    # New values for the gang's record.
    retry: Retry | None = None
    restarts: int | None = None
    run: Run | None = None
    resumes: bool = False
    # What it was decided from, where that is more than a sample of the gang's pods.
    grounds: Sequence[Witness] = ()


class Store(NamedTuple):
    """Changes the base gang's record with no restart. Nothing else is granted in that gang."""

    gang: Gang
    run: Run | None = None
    suspends: bool = False
    event: Event | None = None
    grounds: Sequence[Witness] = ()


@dataclass(frozen=True, kw_only=True)
class Move(Disruption):
    """Restarts the gang on the backend that its label asks for."""

    # Another backend, which its label is to ask for from the same write on.
    fallback: str = ""


class Track(NamedTuple):
    """Records how far a gang has come under `fallback`. It disturbs nothing."""

    gang: Gang
    fallback: FallbackRecord


@dataclass(frozen=True, kw_only=True)
class Replace(Disruption):
    """Deletes single pods of a role. Their successors join the same scheduler group."""

    role: Role
    pods: Sequence[Pod] = ()
    # Finished indices to run again.
    rerun: Sequence[int] = ()
    # A new value for the clique's status.
    failures: Failures | None = None
    # Their successors start in one new cohort instead, with those of the roles that restart.
    new_cohort: bool = False


class Together(NamedTuple):
    """Several parts of one step, in one gang or more. All are granted, or none."""

    parts: Sequence[Restart | Move | Replace]


class Resize(NamedTuple):
    """Changes how many extras a standalone clique or a group has. More need the turn."""

    owner: str
    extra: int
    grows: bool = False


class Remove(NamedTuple):
    """Scales a standalone clique or a group that the spec no longer has to zero."""

    owner: str
    cost: Cost


class EndMove(NamedTuple):
    """Records that a gang which moved is available again."""

    gang: Gang
    event: Event


class Start(NamedTuple):
    """Lets these pods' containers start."""

    gang: Gang
    pods: Sequence[Pod]


class Defer(NamedTuple):
    """Holds back the spare pods of these roles, or a `whole` gang that has no pod."""

    gang: Gang
    roles: Sequence[Role] = ()
    whole: bool = False


class Withhold(NamedTuple):
    """Holds back every pod of these roles."""

    gang: Gang
    roles: Sequence[Role]
    why: Waiting
    # The roles whose restart they wait for. If its pods would be refused, they wait no longer.
    restarting: Sequence[Role] = ()


class Hold(NamedTuple):
    """Something is under way in this gang, so no later intent may take a step in it."""

    gang: Gang
    # The update that is under way, if it may take further steps meanwhile.
    update: str = ""


class WakeAt(NamedTuple):
    """Asks to be planned again at this time, even if nothing changes."""

    time: float


Intent = (
    Restart
    | Move
    | Replace
    | Together
    | Selection
    | Resize
    | Remove
    | EndMove
    | Start
    | Store
    | Track
    | Defer
    | Withhold
    | Hold
    | WakeAt
)
