"""PodCliqueScalingGroup: cliques that scale as one unit."""

from pydantic import Field

from grove_backends.api.base import Count, Model, Resource
from grove_backends.api.status import ChildUpdate, ScalableStatus, ScheduledOnce, Surge


class GroupSpec(Model):
    replicas: Count = Field(1, description="How many copies of the member cliques to run.")
    min_available: Count = Field(
        1, description="How many replicas belong to the base gang. Each further one is a gang."
    )
    clique_names: list[str] = Field(description="The member cliques, as the template names them.")


class SelectedReplicas(Model):
    current: int | None = Field(None, description="The index of the replica being replaced.")
    further: list[int] = Field([], description="Indices that are being replaced beside it.")
    completed: list[int] = Field([], description="The indices already replaced.")

    @property
    def under_way(self) -> list[int]:
        return [] if self.current is None else [self.current, *self.further]


class GroupUpdate(ChildUpdate):
    pod_clique_set_generation_hash: str | None = Field(
        None, description="The set's template hash that is being rolled out."
    )
    updated_pod_cliques_count: int | None = Field(None, description="Member cliques updated.")
    total_pod_cliques_count: int | None = Field(None, description="Member cliques in all.")
    ready_replica_indices_selected_to_update: SelectedReplicas | None = Field(
        None, description="The available replicas that the update has chosen."
    )


class GroupStatus(ScalableStatus):
    replicas: int | None = Field(None, description="The replicas asked for.")
    scheduled_replicas: int | None = Field(
        None, description="Replicas in which every clique has its minimum bound."
    )
    available_replicas: int | None = Field(
        None, description="Replicas in which every clique has its minimum Ready."
    )
    updated_replicas: int | None = Field(
        None, description="Available replicas made from the current template."
    )
    selector: str | None = Field(None, description="Selects the pods, for autoscalers.")
    current_pod_clique_set_generation_hash: str | None = Field(
        None, description="The set's template hash that was last rolled out in full."
    )
    update_progress: GroupUpdate | None = Field(None, description="The latest update.")
    surge: Surge | None = Field(None, description="The extras of rollingUpdate.maxSurge.")
    scheduled_once: ScheduledOnce | None = Field(
        None, description="Present once the minimum has been bound. It arms gang termination."
    )


class PodCliqueScalingGroup(Resource):
    """Cliques that scale together, such as the leader and workers of one model instance. The
    operator creates it; users change only spec.replicas."""

    spec: GroupSpec = Field(description="The group's size and members.")
    status: GroupStatus | None = Field(None, description="What the operator last saw.")
