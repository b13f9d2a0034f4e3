"""PodCliqueSet: the one object that a user writes."""

from typing import Literal

from pydantic import Field

from grove_backends.api.base import Count, Model, Positive, Resource, Time, Written
from grove_backends.api.binding import Domain
from grove_backends.api.jobs import JobStatus, RunPolicy
from grove_backends.api.podclique import AutoScaling, CliqueSpec
from grove_backends.api.policy import SchedulingPolicy
from grove_backends.api.rolling_update import IntOrPercentage, RollingUpdate
from grove_backends.api.status import Condition, ScalableStatus, UpdatePeriod, Waiting
from grove_backends.api.types import Obj

__all__ = [
    "AutoScaling",
    "ClaimTemplate",
    "CliqueSpec",
    "CliqueTemplate",
    "GroupTemplate",
    "PodCliqueSet",
    "SchedulingPolicy",
    "SetSpec",
    "Sharing",
    "SharingFilter",
    "Template",
    "TopologyConstraint",
]

Framework = Literal["PyTorch", "JAX", "MPI"]
RestartTogether = Literal["OnBreach", "OnPodLoss", "OnContainerRestart"]


class Pack(Written):
    required: Domain | None = Field(
        default=None, description="The pods must share one such domain."
    )
    preferred: Domain | None = Field(
        default=None, description="The pods should share one such domain."
    )


class TopologyConstraint(Written):
    topology_name: str | None = Field(
        default=None,
        description="The ClusterTopologyBinding that defines the domains. A set uses one. "
        "Absent everywhere: the cluster's only binding.",
    )
    pack: Pack | None = Field(default=None, description="The domain to pack into, such as rack.")
    pack_domain: Domain | None = Field(
        default=None, description="An older spelling of pack.required."
    )

    @property
    def required(self) -> str | None:
        return (self.pack.required if self.pack else None) or self.pack_domain

    @property
    def preferred(self) -> str | None:
        return self.pack.preferred if self.pack else None


class SharingFilter(Written):
    child_clique_names: list[str] = Field(
        default=[], description="Cliques whose pods get the claim."
    )
    child_scaling_group_names: list[str] = Field(
        default=[], description="Scaling groups whose pods get the claim. At the set's level only."
    )


class Sharing(Written):
    name: str = Field(
        description="An entry of resourceClaimTemplates, else a ResourceClaimTemplate."
    )
    namespace: str | None = Field(
        default=None,
        description="The ResourceClaimTemplate's namespace. Absent: the set's. The operator's "
        "configuration must allow any other.",
    )
    scope: Literal["AllReplicas", "PerReplica"] = Field(
        description="One claim for all replicas of the set, group or clique, or one for each."
    )
    filter: SharingFilter | None = Field(
        default=None, description="Which pods get the claim. Absent: all. Not at a clique's level."
    )


class ClaimTemplate(Written):
    name: str = Field(description="The name by which resourceSharing refers to it.")
    template_spec: Obj = Field(description="A resource.k8s.io/v1 ResourceClaimTemplateSpec.")


class CliqueTemplate(Written):
    name: str = Field(description="Unique in the set, and part of every pod's name.")
    labels: dict[str, str] = Field(
        default={}, description="Put on the PodClique and its pods. A change replaces the pods."
    )
    annotations: dict[str, str] = Field(
        default={}, description="Put on the PodClique and its pods. A change replaces the pods."
    )
    topology_constraint: TopologyConstraint | None = Field(
        default=None, description="Packs the pods of each PodClique."
    )
    resource_sharing: list[Sharing] = Field(
        default=[], description="Device claims of the clique or of each pod. Cannot be changed."
    )
    rolling_update: RollingUpdate | None = Field(
        default=None, description="The pace of its updates. Not for members of a scaling group."
    )
    depends_on: list[str] | None = Field(
        default=None,
        description="In a job: it is created once all pods of these cliques have succeeded.",
    )
    framework: Framework | None = Field(
        default=None,
        description="Gives each pod its rank, the world size and the coordinator's address. Not "
        "for members of a scaling group. A change replaces the pods.",
    )
    spec: CliqueSpec = Field(description="The pods, and how many of them.")


class GroupTemplate(Written):
    name: str = Field(description="Unique in the set, and part of every member pod's name.")
    clique_names: list[str] = Field(
        description="The member cliques. A clique is in one group at most, and stays in it."
    )
    replicas: Count = Field(
        default=1, description="How many copies of the members to run. 0 means none."
    )
    min_available: Positive = Field(
        default=1,
        description="How many replicas start with the base gang, and must be available. Each "
        "further replica is a gang of its own.",
    )
    annotations: dict[str, str] = Field(default={}, description="Put on the PodCliqueScalingGroup.")
    scale_config: AutoScaling | None = Field(
        default=None, description="Gives the group a HorizontalPodAutoscaler."
    )
    topology_constraint: TopologyConstraint | None = Field(
        default=None, description="Packs each replica of the group."
    )
    resource_sharing: list[Sharing] = Field(
        default=[], description="Device claims of the group or of each replica. Cannot be changed."
    )
    rolling_update: RollingUpdate | None = Field(
        default=None, description="The pace of its updates."
    )
    framework: Framework | None = Field(
        default=None,
        description="Gives each pod its rank, the world size and the coordinator's address, within "
        "its replica of the group. A change replaces the pods.",
    )
    restart_together: RestartTogether | None = Field(
        default=None,
        description="When all pods of a replica of the group restart: after terminationDelay "
        "(OnBreach, the same as absent), when one is lost, or also when a container restarts.",
    )


class DisruptionBudget(Written):
    max_unavailable: Positive = Field(
        default=1,
        description="How many replicas of the set may be down before evictions must wait.",
    )


class HeadlessService(Written):
    publish_not_ready_addresses: bool = Field(
        default=True, description="Whether pods can be found in DNS before they are Ready."
    )


class Template(Written):
    cliques: list[CliqueTemplate] = Field(
        description="The roles, at most 100.",
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
    )
    pod_clique_scaling_groups: list[GroupTemplate] = Field(
        default=[], description="Cliques that scale together."
    )
    clique_startup_type: Literal[
        "CliqueStartupTypeAnyOrder", "CliqueStartupTypeInOrder", "CliqueStartupTypeExplicit"
    ] = Field(
        default="CliqueStartupTypeAnyOrder",
        description="Whether cliques start at once, in the order listed, or as startsAfter says.",
    )
    priority_class_name: str | None = Field(
        default=None,
        description="The PriorityClass of the gangs and pods. A change replaces the pods.",
    )
    scheduling_policy: SchedulingPolicy = Field(
        default_factory=lambda: SchedulingPolicy(),
        description="Queue, timeout, preemption and placement, for whichever scheduler is used.",
    )
    headless_service_config: HeadlessService = Field(
        default_factory=lambda: HeadlessService(),
        description="The headless Service that each replica gets.",
    )
    termination_delay: str = Field(
        default="4h",
        description="How long a gang that was once scheduled may stay below its minimum before "
        "it is restarted, such as 90s or 1h30m.",
    )
    restart_together: RestartTogether | None = Field(
        default=None,
        description="When all pods of a replica of the set restart: after terminationDelay "
        "(OnBreach, the same as absent), when one is lost, or also when a container restarts.",
    )
    disruption_budget: DisruptionBudget | None = Field(
        default=None, description="Limits how many replicas a node drain may break at once."
    )
    topology_constraint: TopologyConstraint | None = Field(
        default=None, description="Packs each replica of the set, scaled gangs included."
    )
    resource_claim_templates: list[ClaimTemplate] = Field(
        default=[],
        description="Device claim templates for resourceSharing. An entry cannot be changed.",
    )
    resource_sharing: list[Sharing] = Field(
        default=[], description="Device claims of the set or of each replica. Cannot be changed."
    )


class UpdateStrategy(Written):
    type: Literal["RollingRecreate", "OnDelete", "Coherent"] = Field(
        default="RollingRecreate",
        description="RollingRecreate replaces outdated pods in turn. Coherent replaces the changed "
        "cliques and groups side by side, in proportion. OnDelete leaves outdated pods until "
        "someone deletes them.",
    )
    max_unavailable: Count = Field(
        default=1,
        description="How many replicas of the set an update or a switch may have down at once, "
        "beyond those that an extra replica stands in for. 0 needs maxSurge.",
    )
    # These have no default in the model, so that a spec without them is stored as it was.
    max_surge: IntOrPercentage | None = Field(
        default=None,
        description="How many extra replicas of the set an update or a switch may start: a "
        "number, or a percentage that is rounded up. Absent: 0.",
    )
    min_ready_seconds: Count | None = Field(
        default=None,
        description="How long a pod must be Ready before an update counts on it. Absent: 0.",
    )
    partition: Count | None = Field(
        default=None,
        description="Replicas below this index are neither updated nor moved. Absent: 0.",
    )
    paused: bool | None = Field(default=None, description="Whether no replica is updated or moved.")


class SetSpec(Written):
    replicas: Count = Field(default=0, description="How many copies of the template to run.")
    update_strategy: UpdateStrategy = Field(
        default_factory=lambda: UpdateStrategy(),
        description="How a change of the template reaches running pods.",
    )
    revision_history_limit: Count | None = Field(
        default=None,
        description="How many earlier templates are kept for rollout undo. Absent: 10.",
    )
    suspend: bool | None = Field(
        default=None, description="Whether the set is to have no live pod, and hold no quota."
    )
    run_policy: RunPolicy | None = Field(
        default=None,
        description="Its presence, even empty, makes the set a job, which ends. It cannot be "
        "added or removed later.",
    )
    template: Template = Field(description="One replica of the workload.")


class ReplicaUpdate(UpdatePeriod):
    replica_index: int | None = Field(default=None, description="The index of the set's replica.")
    message: str | None = Field(default=None, description="What it waits for, if that is known.")


class SetUpdate(UpdatePeriod):
    updated_pod_cliques_count: int | None = Field(
        default=None, description="Standalone cliques updated."
    )
    total_pod_cliques_count: int | None = Field(
        default=None, description="Standalone cliques in all."
    )
    updated_pod_clique_scaling_groups_count: int | None = Field(
        default=None, description="Scaling groups updated."
    )
    total_pod_clique_scaling_groups_count: int | None = Field(
        default=None, description="Scaling groups in all."
    )
    currently_updating: list[ReplicaUpdate] = Field(
        default=[], description="Replicas whose turn it is."
    )
    in_scope_standalone_pod_cliques: list[str] = Field(
        default=[], description="Under Coherent: the standalone cliques that this update changes."
    )
    in_scope_pod_clique_scaling_groups: list[str] = Field(
        default=[], description="Under Coherent: the scaling groups that this update changes."
    )
    waiting_for: str | None = Field(default=None, description="What must happen before it goes on.")


class ExtraReplica(Model):
    replica_index: Count = Field(default=0, description="Its index, at or above spec.replicas.")
    sizes: dict[str, Count] = Field(
        default={},
        description="The replicas of its cliques and groups, where they are not the template's.",
    )
    added_at: Time | None = Field(default=None, description="When it was added.")
    leaving: bool | None = Field(
        default=None, description="Whether it has served its purpose, and is deleted."
    )


class GangSummary(Model):
    name: str | None = Field(default=None, description="The PodGang's name.")
    phase: str | None = Field(default=None, description="The PodGang's phase.")
    conditions: list[Condition] = Field(
        default=[], description="Not written. Read them from the PodGang."
    )


class Switch(Model):
    target: str | None = Field(default=None, description="The backend that gangs are moving to.")
    moved_gangs: int | None = Field(default=None, description="Gangs that have moved.")
    total_gangs: int | None = Field(default=None, description="Gangs in all.")
    progress: str | None = Field(default=None, description="Both counts, such as 2/6.")
    state: str | None = Field(default=None, description="Moving, Blocked or Done.")
    message: str | None = Field(
        default=None, description="What the switch is doing or waiting for."
    )


class Scaling(Model):
    scale_out_replica_indices: list[int] = Field(default=[], description="Replicas being added.")
    scale_in_replica_indices: list[int] = Field(default=[], description="Replicas being removed.")


class Adoption(Model):
    backend: str | None = Field(
        default=None,
        description="The backend that the set selects here. Absent if it selects none.",
    )


class SetStatus(ScalableStatus):
    observed_generation: int | None = Field(
        default=-1,
        description="The metadata.generation that this status, and that of the set's children, "
        "describes. -1 until the operator has taken up the set.",
    )
    replicas: int | None = Field(default=None, description="The replicas asked for.")
    available_replicas: int | None = Field(
        default=None,
        description="Replicas in which every clique and group has its minimum Ready. "
        "An extra replica counts in place of one that is down.",
    )
    updated_replicas: int | None = Field(
        default=None, description="Available replicas made from the current template."
    )
    hpa_pod_selector: str | None = Field(
        default=None, description="Selects the pods, for autoscalers."
    )
    current_generation_hash: str | None = Field(
        default=None, description="The hash of the accepted template."
    )
    previous_generation_hash: str | None = Field(
        default=None,
        description="While some replica lacks that template: the last one that all had.",
    )
    extra_replicas: list[ExtraReplica] = Field(
        default=[], description="The replicas that updateStrategy.maxSurge has added."
    )
    update_progress: SetUpdate | None = Field(default=None, description="The latest update.")
    scaling_progress: Scaling | None = Field(
        default=None,
        description="A change of scale that Grove's operator had begun. Never written here.",
    )
    pod_gang_statuses: list[GangSummary] = Field(
        default=[],
        description="Up to 100 of the set's gangs, those that do not run first. "
        "Extra replicas are left out.",
    )
    backend: str | None = Field(
        default=None, description="The backends that run its gangs, comma-joined."
    )
    adoption: Adoption | None = Field(
        default=None, description="Present while a set that Grove made awaits grove-backends adopt."
    )
    job: JobStatus | None = Field(
        default=None, description="How far a set with a runPolicy has come."
    )
    switch: Switch | None = Field(default=None, description="The latest move to another backend.")
    waiting: Waiting | None = Field(default=None, description="Why some pods are not running yet.")


class PodCliqueSet(Resource):
    """A workload of several roles whose pods are scheduled together, on whichever scheduler the
    cluster has."""

    spec: SetSpec = Field(description="The workload.")
    status: SetStatus | None = Field(default=None, description="What the operator last saw.")
