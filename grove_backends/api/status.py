"""The parts of status that several kinds share. Every field is optional."""

from pydantic import Field

from grove_backends.api.base import Count, Model, Time


class Condition(Model):
    type: str | None = Field(None, description="What the condition is about.")
    status: str | None = Field(None, description="True, False or Unknown.")
    reason: str | None = Field(None, description="Why, in one CamelCase word.")
    message: str | None = Field(None, description="Why, in a sentence.")
    last_transition_time: Time | None = Field(None, description="When the status last changed.")
    observed_generation: int | None = Field(None, description="The generation it describes.")


class LastError(Model):
    code: str | None = Field(None, description="The kind of error.")
    description: str | None = Field(None, description="What went wrong.")
    observed_at: Time | None = Field(None, description="When it went wrong.")


class Waiting(Model):
    reason: str | None = Field(None, description="One word, the same on every backend.")
    message: str | None = Field(None, description="What is awaited, in a sentence.")
    detail: str | None = Field(None, description="The scheduler's or API server's own words.")


class ScheduledOnce(Model):
    incarnation: str = Field("", description="The run of the gang in which it happened.")
    min_available: int = Field(0, description="The minimum that was reached.")


class Surge(Model):
    extra: Count = Field(0, description="How many pods, or replicas of the group, it has added.")
    replicas: Count = Field(0, description="The spec.replicas that they were added to.")


class Status(Model):
    observed_generation: int | None = Field(
        None, description="The metadata.generation that this status describes."
    )
    conditions: list[Condition] = Field([], description="The latest observations.")


class ScalableStatus(Status):
    last_errors: list[LastError] = Field([], description="Errors that have not been overcome.")


class UpdatePeriod(Model):
    update_started_at: Time | None = Field(None, description="When the update began.")
    update_ended_at: Time | None = Field(None, description="When it ended; absent while it runs.")


class ChildUpdate(UpdatePeriod):
    last_progressed_at: Time | None = Field(
        None,
        description="When a step last began or ended. progressDeadline counts from it. Absent "
        "while the set's replica awaits its turn, and once the update has ended.",
    )
