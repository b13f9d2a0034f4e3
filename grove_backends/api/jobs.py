"""What makes a set a job, and what is stored of its run."""

from typing import Annotated, Literal

from pydantic import Field

from grove_backends.api.base import INT32_MAX, Count, Model, Positive, Time, Written

ExitCode = Annotated[int, Field(ge=-INT32_MAX - 1, le=INT32_MAX)]


class OnExitCodes(Written):
    container_name: str | None = Field(default=None, description="The container. Absent: any.")
    operator: Literal["In", "NotIn"] = Field(description="Whether the code is among the values.")
    values: list[ExitCode] = Field(description="Exit codes. A code of 0 never matches.")


class OnPodCondition(Written):
    type: str = Field(description="A pod condition, such as DisruptionTarget.")
    status: Literal["True", "False", "Unknown"] = Field(default="True", description="Its status.")


class PodFailureRule(Written):
    action: Literal["FailJob", "Ignore", "Count"] = Field(
        description="FailJob ends the job at once. Ignore retries without spending backoffLimit. "
        "Count spends one retry."
    )
    on_exit_codes: OnExitCodes | None = Field(
        default=None, description="Matches a failed pod's exit code."
    )
    on_pod_conditions: list[OnPodCondition] = Field(
        default=[], description="Matches a failed or deleted pod that has any of these conditions."
    )


class PodFailurePolicy(Written):
    rules: list[PodFailureRule] = Field(
        default=[], description="At most 20. The first that matches a pod applies, and else Count."
    )


class RunPolicy(Written):
    success_cliques: list[str] = Field(
        default=[],
        description="A replica has succeeded once all pods of these cliques have. Absent: all.",
    )
    backoff_limit: Count = Field(
        default=0, description="How often a replica that fails is retried."
    )
    active_deadline_seconds: Positive | None = Field(
        default=None,
        description="The job fails this long after it starts or resumes. Absent: never.",
    )
    ttl_seconds_after_finished: Count | None = Field(
        default=None,
        description="The set is deleted this long after it has ended. Absent: it stays.",
    )
    pod_failure_policy: PodFailurePolicy | None = Field(
        default=None, description="What a pod's failure means, by its exit code or conditions."
    )


class Outcome(Model):
    succeeded: bool = Field(
        default=False, description="Whether the replica has succeeded, or failed."
    )
    reason: str = Field(default="", description="Why, in one CamelCase word.")
    message: str = Field(default="", description="Why, in a sentence.")
    at: Time | None = Field(default=None, description="When that was decided.")


class Run(Model):
    template: str = Field(
        default="", description="A digest of the spec.template that this attempt runs."
    )
    attempt: Positive = Field(default=1, description="Counts every attempt, from 1.")
    retries: Count = Field(
        default=0, description="How much of backoffLimit earlier attempts have spent."
    )
    container_restarts: dict[str, Count] = Field(
        default={},
        description="What else was spent, under OnFailure: by the end of each pod's UID.",
    )
    succeeded: list[str] = Field(default=[], description="The cliques that never run again.")
    restarted: dict[str, Count] = Field(
        default={},
        description="By stage, the spec.restarts that its scaled gangs must have followed.",
    )
    last_failure: str = Field(default="", description="Why the previous attempt ended.")
    outcome: Outcome | None = Field(default=None, description="Present once the replica has ended.")


class JobStatus(Model):
    state: str | None = Field(
        default=None, description="Pending, Running, Suspended, Complete or Failed."
    )
    attempt: int | None = Field(
        default=None, description="The highest attempt of any replica, from 1."
    )
    retries: int | None = Field(
        default=None, description="The most that any replica has spent of backoffLimit."
    )
    succeeded_indexes: str | None = Field(
        default=None, description="The replicas that have succeeded, such as 0-2,5."
    )
    last_failure: str | None = Field(default=None, description="Why a replica was last retried.")
    pending_change: str | None = Field(
        default=None, description="An edit or a switch that waits for the next attempt."
    )
    start_time: Time | None = Field(
        default=None, description="When it started, or was last resumed."
    )
    completion_time: Time | None = Field(
        default=None, description="When it became Complete or Failed."
    )
