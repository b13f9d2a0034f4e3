"""JSON into models, with pydantic's errors restated as problems."""

from typing import TYPE_CHECKING, Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from grove_backends.api.problems import Problem, join_path, nearest, show, suggest

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

M = TypeVar("M", bound=BaseModel)

_EXPECTED = {
    "string_type": "a string",
    "int_type": "an integer",
    "int_or_string_type": "an integer or a percentage",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a map",
    "model_type": "a map",
}
_RETIRED = {
    "replicaSpreadConstraints": "put topologySpreadConstraints in the podSpec instead",
    "schedulingPolicyConfig": "use topologyConstraint instead",
    "schedulerTopologyReferences": "it is now schedulerTopologyBindings",
}
# Grove's proposal to split minAvailable, and what takes each field's place here.
_PROPOSED = {
    "init": "use minAvailable instead",
    "termination": "use minAvailable and spec.template.terminationDelay instead",
}


def parse(model: type[M], data: object, path: str = "") -> tuple[M | None, list[Problem]]:
    """The model, or every reason why `data`, which is found at `path`, is not one."""
    try:
        return model.model_validate(data, by_alias=True, by_name=False), []
    except ValidationError as failure:
        return None, restated(model, failure, path)


def restated(model: type[BaseModel], failure: ValidationError, path: str = "") -> list[Problem]:
    errors = failure.errors(include_url=False)
    # A misspelt required field is one mistake, not two.
    meant = {
        (*error["loc"][:-1], nearest(str(error["loc"][-1]), _fields(model, error["loc"][:-1])))
        for error in errors[:100]
        if error["type"] == "extra_forbidden"
    }
    return [
        _restate(model, error, path)
        for error in errors[:100]
        if error["type"] != "missing" or error["loc"] not in meant
    ]


def wrong_type(field: str, expected: str, value: object) -> Problem:
    if expected == "a string" and isinstance(value, bool | int | float):
        remedy = "put it in quotes"
    elif expected == "a list" and value is not None:
        remedy = 'start each item with "- ", or write [a, b]'
    elif isinstance(value, str) and (value.isdigit() or value in ("true", "false")):
        remedy = f"write {expected}, without quotes"
    else:
        remedy = f"write {expected}"
    return Problem(field, f"expected {expected}, found {show(value)}", remedy)


def unknown_field(parent: str, name: str, known: list[str]) -> Problem:
    remedy = suggest(name, known) if nearest(name, known) else "remove it, or check its indentation"
    if "minAvailable" in known:
        remedy = _PROPOSED.get(name, remedy)
    return Problem(join_path(parent, name), "unknown field", _RETIRED.get(name, remedy))


def missing_field(field: str) -> Problem:
    return Problem(field, "this field is required", "add it")


def _restate(model: type[BaseModel], error: "ErrorDetails", path: str) -> Problem:
    parent = field = path
    for step in error["loc"]:
        parent, field = field, join_path(field, step)
    kind, value, context = error["type"], error["input"], error.get("ctx", {})
    if kind in _EXPECTED:
        return wrong_type(field, _EXPECTED[kind], value)
    match kind:
        case "extra_forbidden":
            return unknown_field(parent, str(error["loc"][-1]), _fields(model, error["loc"][:-1]))
        case "missing":
            return missing_field(field)
        case "literal_error":
            return Problem(field, f"{show(value)} is not allowed", f"use {context['expected']}")
        case "greater_than_equal":
            return Problem(field, f"{show(value)} is too small", f"use {context['ge']} or more")
        case "less_than_equal":
            return Problem(field, f"{show(value)} is too large", f"use {context['le']} or less")
        case "string_pattern_mismatch":
            return Problem(field, f"{show(value)} is malformed", f"match {context['pattern']}")
    return Problem(field, error["msg"][:1].lower() + error["msg"][1:], "correct it")


def _fields(model: type[BaseModel], location: tuple[str | int, ...]) -> list[str]:
    """The field names of the model that is nested at `location`."""
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    for position, step in enumerate(location):
        if isinstance(step, str) and step in fields:
            inner = _model_in(fields[step].annotation)
            return _fields(inner, location[position + 1 :]) if inner else []
    return list(fields)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
