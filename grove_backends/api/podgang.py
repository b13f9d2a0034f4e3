"""PodGang: the whole interface between a workload and a scheduler backend."""

from pydantic import Field

from grove_backends.api.base import Count, Model, Resource, Time
from grove_backends.api.jobs import Run
from grove_backends.api.policy import SchedulingPolicy
from grove_backends.api.status import Status, Waiting
from grove_backends.api.types import Obj


class Reference(Model):
    namespace: str = Field(description="The object's namespace.")
    name: str = Field(description="The object's name.")


class PodReference(Reference):
    index: Count | None = Field(
        None, description="The index of a pod that Grove made, whose name does not give it."
    )
    extra: bool | None = Field(None, description="Whether it is there only for an update's surge.")


class PackKeys(Model):
    required: str | None = Field(None, description="A node label whose value the pods must share.")
    preferred: str | None = Field(
        None, description="A node label whose value the pods should share."
    )


class GangConstraint(Model):
    pack_constraint: PackKeys | None = Field(None, description="Where to pack the pods.")


class PodGroup(Model):
    name: str = Field(description="The role's name, unique in the gang: its PodClique's name.")
    pod_references: list[PodReference] = Field([], description="The role's pods, one an index.")
    min_replicas: Count = Field(description="How many of them must be scheduled with the gang.")
    topology_constraint: GangConstraint | None = Field(None, description="Packs this role.")
    shape: str | None = Field(None, description="The entry of podShapes that describes its pods.")
    first_cohort: Count | None = Field(
        None, description="This role's pods in earlier cohorts are being replaced."
    )


class GroupConstraint(Model):
    name: str = Field(description="A name for these roles together, unique in the gang.")
    pod_group_names: list[str] = Field(description="The entries of podgroups to pack together.")
    topology_constraint: GangConstraint | None = Field(None, description="Packs these roles.")


class PodShape(Model):
    name: str = Field(description="The name by which podgroups refer to it.")
    requests: Obj = Field({}, description="One pod's requests, as the scheduler counts them.")
    limits: Obj = Field({}, description="One pod's limits.")
    node_selector: dict[str, str] = Field({}, description="As in a PodSpec.")
    tolerations: list[Obj] = Field([], description="As in a PodSpec.")
    affinity: Obj = Field({}, description="As in a PodSpec.")
    topology_spread_constraints: list[Obj] = Field([], description="As in a PodSpec.")
    hints: dict[str, str] = Field(
        {}, description="The pods' labels and annotations that some backend reads."
    )
    priority_class_name: str | None = Field(
        None, description="The pods' PriorityClass, in a gang whose pods have different ones."
    )
    resource_claims: list[Obj] = Field([], description="As in a PodSpec.")
    shared_claims: bool | None = Field(
        None, description="Whether the pods also have claims that the operator adds."
    )
    pod_spec: Obj = Field(
        {},
        description="For a backend that asks: the containers' images and resources, and the "
        "runtime class.",
    )


class PinnedDomain(Model):
    key: str = Field(description="A node label.")
    value: str = Field(description="Its value on the nodes that the gang may use.")


class Cohort(Model):
    id: Count = Field(0, description="Unique in the epoch, and a label on its pods.")
    minimums: dict[str, int] = Field({}, description="Pods of each role that start together.")
    seal: str | None = Field(
        None, description="A digest of what the backend cannot change after creation."
    )
    closed: bool = Field(False, description="Whether new pods go to another cohort.")
    spare: bool = Field(False, description="Whether it holds a pod beyond the minimum.")
    step: bool = Field(
        False, description="Whether it holds a step of a Coherent update, beside earlier cohorts."
    )
    policy: str = Field(
        "", description="With a seal, a digest of the scheduling policy that it last followed."
    )


class Attendance(Model):
    clique: str = Field("", description="Outside a job: the end of its PodClique's UID.")
    created: str = Field("", description="The indexes whose pod awaits a node, such as 0-2,5.")
    bound: str = Field("", description="The indexes whose pod has had a node.")
    restarts: Count | None = Field(
        None, description="Under OnContainerRestart: the restarts from before that was set."
    )


class Epoch(Model):
    number: Count = Field(0, description="Advances on a restart or a switch.")
    backend: str = Field("", description="The backend that runs this epoch.")
    moved_from: str | None = Field(
        None, description="The backend that it left, until it is available on this one."
    )
    recovered: bool = Field(
        False, description="Whether it was worked out from live pods after the PodGang was lost."
    )
    cohorts: list[Cohort] = Field(
        [], description="The scheduler groups: pods that start together. Usually there is one."
    )
    next_cohort: Count = Field(0, description="The id of the next cohort.")
    retired_pods: list[str] = Field(
        [], description="The UIDs of single pods that are to go, and make room for a step's cohort."
    )
    attendance: dict[str, Attendance] = Field(
        {}, description="For roles that restart together: the pods whose absence is a loss."
    )


class Retry(Model):
    count: Count = Field(0, description="Restarts in the current run of them.")
    at: Time | None = Field(None, description="When the latest one began.")
    not_before: Time | None = Field(None, description="No pod is created before this time.")


class FallbackRecord(Model):
    waiting_since: Time | None = Field(
        None, description="When the gang began to wait on its present backend."
    )
    left: str | None = Field(None, description="The set's backend, if the gang has fallen back.")
    placed: bool = Field(False, description="Whether it has been placed, and so stays.")


class GangSpec(Model):
    podgroups: list[PodGroup] = Field(description="The gang's roles.")
    topology_constraint: GangConstraint | None = Field(None, description="Packs the whole gang.")
    topology_constraint_group_configs: list[GroupConstraint] = Field(
        [], description="Packs several roles together, such as one replica of a scaling group."
    )
    priority_class_name: str | None = Field(None, description="The gang's PriorityClass.")
    reuse_reservation_ref: Reference | None = Field(
        None, description="Accepted for compatibility with Grove. It has no effect."
    )
    pod_shapes: list[PodShape] = Field([], description="What a scheduler needs to know of pods.")
    pod_labels: dict[str, dict[str, str]] = Field(
        {},
        description="For a backend that asks: by role, the labels of its pods that the gang's "
        "pod affinity or spread constraints select.",
    )
    scheduling_policy: SchedulingPolicy | None = Field(
        None, description="Queue, timeout, preemption and placement."
    )
    termination_delay: str | None = Field(
        None, description="How long the gang may stay below its minimum, such as 4h."
    )
    pinned_domain: PinnedDomain | None = Field(
        None, description="Where the rest of the set's replica landed, and this gang must too."
    )
    epoch: Epoch | None = Field(
        None, description="What runs now; the backend label is what is asked for. The operator's."
    )
    restarts: Count | None = Field(
        None, description="Restarts of the whole set replica that this gang has followed."
    )
    retry: Retry | None = Field(None, description="The back-off between restarts.")
    suspended: bool | None = Field(
        None, description="In a base gang: whether its replica is to have no live pod."
    )
    run: Run | None = Field(None, description="In a job's base gang: its attempts and outcome.")
    fallback: FallbackRecord | None = Field(
        None, description="How far it has come under schedulingPolicy.fallback. The operator's."
    )


class SchedulerObject(Model):
    api_version: str | None = Field(None, description="Its API group and version.")
    kind: str | None = Field(None, description="Its kind.")
    name: str | None = Field(None, description="Its name, in the gang's namespace.")


class PodMarks(Model):
    pod_group: str | None = Field(None, description="The entry of podgroups they are for.")
    labels: dict[str, str] = Field({}, description="Labels to put on its pods.")
    annotations: dict[str, str] = Field({}, description="Annotations to put on its pods.")
    spec: Obj = Field({}, description="PodSpec fields to put on its pods.")


class GangStatus(Status):
    phase: str | None = Field(
        None,
        description="Pending, Starting, Running, Suspended, Succeeded or Failed.",
    )
    placement_score: float | None = Field(
        None, description="Accepted for compatibility with Grove. It is never set."
    )
    backend: str | None = Field(None, description="The backend that runs the gang.")
    whole_epoch: int | None = Field(
        None, description="The last epoch in which every minimum was bound."
    )
    waiting: Waiting | None = Field(None, description="Why the gang is not running yet.")
    scheduler_objects: list[SchedulerObject] = Field(
        [], description="The objects that the backend keeps for the gang."
    )
    pod_marks: list[PodMarks] = Field(
        [], description="For a PodGang that you wrote: what your pods need to join it."
    )


class PodGang(Resource):
    """Pods that are scheduled all together or not at all. The backend named by the label
    grove.io/scheduler-backend translates it for a scheduler; without the label it is ignored."""

    spec: GangSpec = Field(description="What the gang asks of a scheduler.")
    status: GangStatus | None = Field(None, description="What the operator last saw.")
