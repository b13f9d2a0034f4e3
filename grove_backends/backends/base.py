"""The class that a backend extends. Only its hooks may do I/O: the core reads and writes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from grove_backends.api.types import Obj
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.diagnosis import Diagnosis, classify, conditions
from grove_backends.backends.gang import Gang, Scope
from grove_backends.backends.hooks import GangState
from grove_backends.backends.marks import Marks
from grove_backends.backends.requirements import Verdict
from grove_backends.objects.kinds import Kind

Spares = Literal["at_once", "after_minimum", "own_group"]


class BackendError(ValueError):
    """A backend, or its configuration, cannot be loaded. The message is for the user."""


class Options(BaseModel):
    """The base of a backend's options. In the configuration file their names are camelCase."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        extra="forbid",
        frozen=True,
        defer_build=True,
    )


@dataclass(frozen=True, slots=True)
class Blocker:
    """Why no new gang may start. `reason` is one CamelCase word."""

    reason: str
    message: str


@dataclass(slots=True)
class Rendering:
    """A backend's answer for one gang."""

    # In the order of creation. The core adds the namespace, the owner and its own labels.
    objects: list[Obj] = field(default_factory=list)
    # The same for every pod, or by role name.
    marks: Marks | Mapping[str, Marks] = field(default_factory=Marks)
    # By requirement. Those that this gang does not make are dropped.
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    # Stops new gangs. Running ones still use the objects and marks, if there are objects.
    blocker: Blocker | None = None
    # When pods above a role's minimum may be created.
    spares: Spares = "after_minimum"
    # JSON for whatever the objects or pods cannot change. If it does, new pods get a new gang.
    seal: object = None
    # The scheduler may drop required topology without a word, so add pod affinity as well.
    backstop: bool = False
    # The scheduler gathers a gang only once, and gives it up for good if it fails an unbound pod.
    # So a gang that lost every pod, or was failed, starts again under a new name.
    single_use: bool = False
    # Fields of the objects' `spec` that nobody asked for. Once created they are the cluster's.
    defaults: Sequence[str] = ()
    # The verdict on a required domain that `backstop` cannot hold. By default it is approximated.
    without_backstop: Verdict | None = None
    # In place of the gang's, if the backend has read more of them from its own keys.
    scopes: tuple[Scope, ...] | None = None
    # The scheduler sets aside exactly each shape's requests, so a larger pod voids the gang.
    exact_requests: bool = False


class Backend(ABC):
    """Translates gangs for one scheduler. Only `name` and `render` are required."""

    #: The value of the label grove.io/scheduler-backend.
    name: ClassVar[str]
    #: The `schedulerName`s that select it; pods get the first. None: the default scheduler's.
    scheduler_names: tuple[str, ...] = ()
    #: The namespaced kinds that `render` returns.
    writes: ClassVar[tuple[Kind, ...]] = ()
    #: The kinds that it looks up in the `Cluster`.
    reads: ClassVar[tuple[Kind, ...]] = ()
    #: Whether it runs, with weaker verdicts, while a kind in `writes` is not served.
    runs_without_api: ClassVar[bool] = False
    #: Whether the scheduler honours pod affinity and spread. If so, the core approximates
    #: the topology and placement that `render` leaves unanswered.
    pod_affinity: ClassVar[bool] = False
    #: Whether `render` may give spares a group of their own. Each then counts towards the limit
    #: on a PodGang's size.
    group_per_spare: ClassVar[bool] = False
    #: Labels or annotations, of a set or a clique, that name a queue of this scheduler.
    queue_keys: ClassVar[tuple[str, ...]] = ()
    #: The scheduler's other labels and annotations: whole keys, or prefixes that end in a slash.
    own_keys: ClassVar[tuple[str, ...]] = ()
    #: Those of them that require a topology domain. Other backends refuse them.
    hard_keys: ClassVar[tuple[str, ...]] = ()
    #: The gate that the scheduler's admission puts on pods until it lets their gang through.
    scheduling_gate: ClassVar[str | None] = None
    #: Whether `render` reads `Shape.pod_spec`, and `Role.labels`.
    needs_containers: ClassVar[bool] = False
    needs_labels: ClassVar[bool] = False
    #: The time limit of each call to a hook, and the pause between calls to `report_gangs`.
    hook_seconds: float = 10.0
    report_seconds: float = 5.0
    #: A label that selects this backend. It is kept off the pods of every other.
    claim_label: ClassVar[str | None] = None
    #: The cluster-scoped kind that mirrors a ClusterTopologyBinding; see `topology_spec`.
    topology_kind: ClassVar[Kind | None] = None
    #: The release of the real scheduler that it has run against.
    tested_with: ClassVar[str] = "schema only"
    #: The default options. Their class validates those in the configuration file.
    options: Options = Options()

    @abstractmethod
    def render(self, gang: Gang, cluster: Cluster) -> Rendering:
        """The same arguments must give the same answer, and must not be changed."""

    def revise(self, rendered: Obj, live: Obj) -> Obj:
        """What the stored object, `live`, should become. Keep the fields that cannot change."""
        return rendered

    def diagnose(
        self, objects: Sequence[Obj], pod_messages: Sequence[str], cluster: Cluster
    ) -> Diagnosis | None:
        """Why the gang waits, from its stored objects and its unbound pods' messages."""
        failing = [c.get("message", "") for c in conditions(objects) if c.get("status") == "False"]
        return classify([*failing, *pod_messages])

    def configured_keys(self, cluster: Cluster) -> tuple[str, ...]:
        """More keys for `Shape.hints`, whose names an administrator chooses."""
        return ()

    def audit_objects(self, rendered: Sequence[Obj], stored: Sequence[Obj]) -> Mapping[str, str]:
        """The requirements that are broken, and why, if pods run under objects like these."""
        return {}

    async def prepare_gang(self, gang: Gang) -> GangState:
        """Tells the scheduler's service of a gang, or of a change in it. May be repeated."""
        return GangState.of(gang)

    async def release_gang(self, state: GangState) -> None:
        """Frees what was prepared, after its last pod. May be repeated, or come with no prepare."""
        return

    async def report_gangs(self) -> Iterable[GangState]:
        """Every gang of this cluster that was prepared and not released."""
        return ()

    def topology_spec(self, keys: Sequence[str]) -> Obj:
        """The spec of a `topology_kind` object for these node label keys, widest first."""
        raise NotImplementedError("a backend with a topology_kind must define topology_spec")

    def queue(self, gang: Gang) -> str | None:
        """The policy's queue, else the one under `queue_keys`, else the option `defaultQueue`."""
        return self.asked_queue(gang) or getattr(self.options, "default_queue", None)

    def asked_queue(self, gang: Gang) -> str | None:
        if gang.queue or not self.queue_keys:
            return gang.queue
        holders = (*(role.shape.hints for role in gang.roles), gang.labels, gang.annotations)
        return next((h[key] for h in holders for key in self.queue_keys if h.get(key)), None)


def defines(backend: Backend | type[Backend], method: str) -> bool:
    """Whether it has its own version of an optional method."""
    cls = backend if isinstance(backend, type) else type(backend)
    return getattr(cls, method) is not getattr(Backend, method)


def default_queue_field(backend: Backend, gang: Gang) -> tuple[str, ...]:
    """For `Rendering.defaults`: `queue`, unless the set or the configuration names one."""
    asked = backend.asked_queue(gang) or "default_queue" in backend.options.model_fields_set
    return () if asked else ("queue",)


def queue_missing(kind: Kind, name: str) -> Blocker:
    return Blocker(
        "QueueMissing",
        f"{kind.kind} {name!r} ({kind}) does not exist; "
        "create it, or name another in schedulingPolicy.queue",
    )
