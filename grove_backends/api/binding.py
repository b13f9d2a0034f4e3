"""ClusterTopologyBinding: names for the levels of a cluster's network."""

from typing import Annotated

from pydantic import Field

from grove_backends.api.base import Model, Resource
from grove_backends.api.status import Status

Domain = Annotated[str, Field(max_length=63, pattern=r"^[a-z][a-z0-9-]*$")]


class Level(Model):
    domain: Domain = Field(description="The name that workloads use, such as zone, rack or host.")
    key: str = Field(
        min_length=1, max_length=63, description="The node label whose value identifies it."
    )


class SchedulerBinding(Model):
    scheduler_name: str = Field(description="The scheduler that reads the topology.")
    topology_reference: str = Field(description="The name of that scheduler's topology object.")


class BindingSpec(Model):
    levels: list[Level] = Field(min_length=1, description="The levels, widest first.")
    scheduler_topology_bindings: list[SchedulerBinding] = Field(
        [],
        description="Topology objects that someone else manages. They are compared with levels "
        "and never written. For any other scheduler that needs one, the operator creates it.",
    )


class SchedulerTopologyStatus(Model):
    scheduler_name: str | None = Field(None, description="The scheduler that reads the topology.")
    topology_reference: str | None = Field(None, description="The name of its topology object.")
    in_sync: bool | None = Field(None, description="Whether that object has the same levels.")
    scheduler_backend_topology_observed_generation: int | None = Field(
        None, description="The generation of that object when it was compared."
    )
    message: str | None = Field(None, description="How it differs.")


class BindingStatus(Status):
    scheduler_topology_statuses: list[SchedulerTopologyStatus] = Field(
        [], description="One entry for each scheduler that has a topology object."
    )


class ClusterTopologyBinding(Resource):
    """Maps portable domain names, such as rack, to this cluster's node labels."""

    spec: BindingSpec = Field(description="The cluster's levels.")
    status: BindingStatus | None = Field(None, description="What the operator last saw.")
