"""What every model of the API shares."""

from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from grove_backends.api.errors import InvalidError
from grove_backends.api.parsing import restated
from grove_backends.api.types import Obj

INT32_MAX = 2**31 - 1

Count = Annotated[int, Field(ge=0, le=INT32_MAX)]
Positive = Annotated[int, Field(ge=1, le=INT32_MAX)]
Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]


class Model(BaseModel):
    # Strict, because the API server does not read "2" as 2 either. Deferred, because a command
    # uses few of the models and building them all would be most of its start-up time.
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        extra="forbid",
        frozen=True,
        strict=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, data: Any) -> Any:
        if isinstance(data, dict) and None in data.values():
            return {key: value for key, value in data.items() if value is not None}
        return data


if TYPE_CHECKING:
    # Under another metaclass, type checkers would not see that the fields are the arguments.
    class Written(Model): ...

else:

    class _Restating(type(Model)):
        def __call__(cls, **fields: Any) -> Any:
            try:
                return super().__call__(**fields)
            except ValidationError as failure:
                raise InvalidError(*restated(cls, failure)) from None

    class Written(Model, metaclass=_Restating):
        """A part of a set. A program that builds one wrongly gets the field, cause and remedy."""


class Resource(Written):
    """A whole object, as opposed to a part of one."""

    api_version: str | None = Field(
        default=None, description="The API group and version of this object."
    )
    kind: str | None = Field(default=None, description="The kind of this object.")
    metadata: Obj = Field(default={}, description="Standard object metadata.")


M = TypeVar("M", bound=Model)


def load(model: type[M], stored: Obj | None) -> M | None:
    """What the API server stores, if anything. Fields of a later release are ignored."""
    return model.model_validate(stored, extra="ignore") if stored else None


def dump_changed(model: BaseModel) -> Obj:
    """The fields that are not at their default."""
    return model.model_dump(by_alias=True, exclude_defaults=True)


def dump(model: BaseModel) -> Obj:
    """The model as the API server stores it."""
    return model.model_dump(by_alias=True, exclude_none=True)
