"""Build, check, submit and follow PodCliqueSets from Python. Only these names are public."""

from grove_backends.api.errors import (
    ClusterError,
    ExistsError,
    FailedError,
    GroveError,
    InvalidError,
    NotFoundError,
    TimedOutError,
)
from grove_backends.api.jobs import (
    OnExitCodes,
    OnPodCondition,
    PodFailurePolicy,
    PodFailureRule,
    RunPolicy,
)
from grove_backends.api.podclique import AutoScaling, CliqueSpec
from grove_backends.api.podcliqueset import (
    ClaimTemplate,
    CliqueTemplate,
    DisruptionBudget,
    GroupTemplate,
    HeadlessService,
    Pack,
    PodCliqueSet,
    SetSpec,
    Sharing,
    SharingFilter,
    Template,
    TopologyConstraint,
    UpdateStrategy,
)
from grove_backends.api.policy import Fallback, SchedulingPolicy
from grove_backends.api.problems import Problem
from grove_backends.api.rolling_update import RollingUpdate
from grove_backends.client.asynchronous import AsyncClient
from grove_backends.client.blocking import Client
from grove_backends.client.checking import manifest, validate
from grove_backends.client.following import Progress
from grove_backends.client.logs import LogLine

__all__ = [
    "AsyncClient",
    "AutoScaling",
    "ClaimTemplate",
    "Client",
    "CliqueSpec",
    "CliqueTemplate",
    "ClusterError",
    "DisruptionBudget",
    "ExistsError",
    "FailedError",
    "Fallback",
    "GroupTemplate",
    "GroveError",
    "HeadlessService",
    "InvalidError",
    "LogLine",
    "NotFoundError",
    "OnExitCodes",
    "OnPodCondition",
    "Pack",
    "PodCliqueSet",
    "PodFailurePolicy",
    "PodFailureRule",
    "Problem",
    "Progress",
    "RollingUpdate",
    "RunPolicy",
    "SchedulingPolicy",
    "SetSpec",
    "Sharing",
    "SharingFilter",
    "Template",
    "TimedOutError",
    "TopologyConstraint",
    "UpdateStrategy",
    "manifest",
    "validate",
]
