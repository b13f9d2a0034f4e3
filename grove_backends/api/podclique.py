"""PodClique: the pods of one role."""

from pydantic import Field

from grove_backends.api.base import Count, Model, Positive, Resource, Time, Written
from grove_backends.api.status import ChildUpdate, ScalableStatus, ScheduledOnce, Surge, Waiting
from grove_backends.api.types import Obj


class AutoScaling(Written):
    min_replicas: Count | None = Field(
        default=None, description="The autoscaler's lower bound. Absent: the replicas beside it."
    )
    max_replicas: Positive = Field(description="The autoscaler's upper bound.")
    metrics: list[Obj] = Field(
        default=[], description="The metrics of an autoscaling/v2 HorizontalPodAutoscaler."
    )


class CliqueSpec(Written):
    role_name: str | None = Field(
        default=None,
        description="A name for the role, unique in the set. Absent: the clique's name.",
    )
    pod_spec: Obj = Field(
        description="A core/v1 PodSpec. Its schedulerName selects the backend; changing that "
        "switches backend, and changing anything else replaces the pods."
    )
    replicas: Count = Field(default=1, description="How many pods to run. 0 means none.")
    min_available: Count | None = Field(
        default=None,
        description="How many pods must be scheduled together, and Ready for the clique to be "
        "available. Absent: the first non-zero replicas, or the last value given.",
    )
    starts_after: list[str] = Field(
        default=[],
        description="Cliques that must be available before this one's containers start. Used "
        "with CliqueStartupTypeExplicit only.",
    )
    auto_scaling_config: AutoScaling | None = Field(
        default=None,
        description="Gives the clique a HorizontalPodAutoscaler. Not for members of a scaling "
        "group.",
    )


class SelectedPods(Model):
    current: str | None = Field(default=None, description="The pod being replaced.")
    further: list[str] = Field(default=[], description="Pods that are being replaced beside it.")
    completed: list[str] = Field(default=[], description="The pods already replaced.")
    ready_before: int | None = Field(
        default=None, description="How many pods were Ready before these were deleted."
    )

    @property
    def under_way(self) -> list[str]:
        return [] if self.current is None else [self.current, *self.further]


class CliqueUpdate(ChildUpdate):
    pod_clique_set_generation_hash: str | None = Field(
        default=None, description="The set's template hash that is being rolled out."
    )
    pod_template_hash: str | None = Field(
        default=None, description="The clique's template hash that is being rolled out."
    )
    ready_pods_selected_to_update: SelectedPods | None = Field(
        default=None, description="The Ready pods that the update has chosen."
    )
    updated_scheduled_replicas: int | None = Field(
        default=None,
        description="While it runs: pods of the new template that are bound to a node.",
    )


class Failures(Model):
    count: int = Field(default=0, description="Failures in the current run of them.")
    since: Time | None = Field(default=None, description="When the run began.")
    last_at: Time | None = Field(default=None, description="When the latest one happened.")


class TemplateInUse(Model):
    hash: str = Field(default="", description="A value of the label grove.io/pod-template-hash.")
    since: Time | None = Field(default=None, description="From when new pods were made from it.")


class FinishedPods(Model):
    pod_template_hash: str = Field(default="", description="The template that they were made from.")
    nodes: dict[str, str] = Field(
        default={},
        description="The node of each, by pod index. Empty once the pod has gone with its node.",
    )
    incarnation: str | None = Field(
        default=None, description="In a job: the run of the role they were in."
    )


class CliqueStatus(ScalableStatus):
    replicas: int | None = Field(
        default=None, description="Pods that are not terminating, and pods that are held back."
    )
    ready_replicas: int | None = Field(default=None, description="Pods that are Ready.")
    scheduled_replicas: int | None = Field(
        default=None, description="Pods that are bound to a node."
    )
    schedule_gated_replicas: int | None = Field(
        default=None, description="Pods that are held back or carry a scheduling gate."
    )
    updated_replicas: int | None = Field(
        default=None, description="Pods made from the current template."
    )
    hpa_pod_selector: str | None = Field(
        default=None, description="Selects the pods, for autoscalers."
    )
    current_pod_template_hash: str | None = Field(
        default=None, description="The clique's template hash that was last rolled out in full."
    )
    current_pod_clique_set_generation_hash: str | None = Field(
        default=None, description="The set's template hash that was last rolled out in full."
    )
    update_progress: CliqueUpdate | None = Field(default=None, description="The latest update.")
    surge: Surge | None = Field(default=None, description="The extras of rollingUpdate.maxSurge.")
    scheduled_once: ScheduledOnce | None = Field(
        default=None,
        description="Present once the minimum has been bound. It arms gang termination.",
    )
    failures: Failures | None = Field(
        default=None, description="Recent pod failures, from which replacements back off."
    )
    pod_templates: list[TemplateInUse] = Field(
        default=[],
        description="The templates that its pods may have, oldest first. Absent if they all have "
        "currentPodTemplateHash.",
    )
    finished: list[FinishedPods] = Field(
        default=[], description="Pods that have succeeded, and do not run again."
    )
    gang_record: Obj | None = Field(
        default=None,
        description="In the first clique of a job's gang: a copy of the decisions in the PodGang's "
        "spec, from which a lost one is rebuilt.",
    )
    waiting: Waiting | None = Field(default=None, description="Why some pods are not running yet.")


class PodClique(Resource):
    """The pods of one role in one replica of a PodCliqueSet. The operator creates it; users
    change only spec.replicas."""

    spec: CliqueSpec = Field(description="The clique's template, with full names in startsAfter.")
    status: CliqueStatus | None = Field(default=None, description="What the operator last saw.")
