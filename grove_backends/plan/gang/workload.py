"""What the engine is given beside a gang: by the gang's owner, and by the policies."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from grove_backends.api.types import Obj
from grove_backends.objects.writes import Event, Witness
from grove_backends.plan.gang.model import Gang, Role
from grove_backends.plan.gang.observed import Waiting
from grove_backends.plan.gang.pod import Pod
from grove_backends.plan.gang.records import Record


class PodTemplate(NamedTuple):
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    pod_spec: Obj
    hash: str


class Workload(Protocol):
    """The owner of a gang's pods. It says what they are made of, and the engine says when."""

    def template(self, role: Role) -> PodTemplate:
        """What the role's next pod is made from."""

    def known_template(self, template_hash: str) -> PodTemplate | None:
        """The newest, or an earlier one that is still stored."""

    def pod(self, role: Role, template: PodTemplate) -> Obj:
        """All that the role's pods have in common, before a backend marks them."""

    def pod_spec(self, role: Role, common: Obj, index: int) -> Obj:
        """`common` with what belongs to the pod of one index."""

    def pod_annotations(self, role: Role, common: Obj, index: int) -> Obj:
        """What the pod of one index has beside the `common` annotations."""

    def pins(self, role: Role) -> Mapping[str, str]:
        """The node labels that a new pod must match."""

    def awaited(self, role: Role) -> str | None:
        """A role that must be available before this one's containers start, and is not."""

    def missing_api(self, role: Role) -> Waiting | None:
        """An API that the role's pods need and the cluster lacks."""

    def prerequisites(self, role: Role, index: int) -> Iterable[tuple[str, str]]:
        """The owner's objects, by kind and name, without which that pod cannot start."""

    def hold(self, gang: Gang) -> Waiting | None:
        """Why the gang may have no new pod yet."""

    def object_labels(self) -> Mapping[str, str]:
        """The labels by which the owner finds the scheduler's objects."""

    def witness(self) -> Witness:
        """The owner itself."""

    def witnesses(self, *, pods: bool) -> Sequence[Witness]:
        """What, outside the gang, a decision to take pods was read from."""


class Deletion(NamedTuple):
    pod: Pod
    event: Event | None = None
    # It serves, so the pods around it are read again first.
    serving: bool = False
    # It was chosen for its state, and is spared if it has changed since.
    if_unchanged: bool = False


class Orders(NamedTuple):
    """What the arbiter has granted for one gang."""

    record: Record | None = None
    # The new record retires pods, or settles what they have come to.
    restarts: bool = False
    events: Sequence[Event] = ()
    delete: Sequence[Deletion] = ()
    # Finished indices that are to run again, by role. These roles get no new pod meanwhile.
    rerun: Mapping[str, Collection[int]] = {}
    # Pods whose containers may start.
    start: Sequence[Pod] = ()
    # Roles that get no spare pod for now, and whether the whole gang waits so.
    deferred: Collection[str] = ()
    deferred_whole: bool = False
    # Why these roles get no pod at all for now.
    withheld: Mapping[str, Waiting] = {}
    # What the new record rests on, beyond the gang's own objects.
    grounds: Sequence[Witness] = ()
    # The backend that the gang falls back to, which its label is to name.
    fallback: str = ""
