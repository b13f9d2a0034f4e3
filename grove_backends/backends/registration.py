"""The `register` decorator, and the checks that every backend class must pass."""

import inspect
import re
from typing import Any, TypeVar

from grove_backends.backends.base import Backend, BackendError, Options, defines
from grove_backends.objects.kinds import Kind

_Class = TypeVar("_Class", bound=type[Backend])
_registered: dict[str, type[Backend]] = {}


def register(backend: _Class) -> _Class:
    """Class decorator that makes a backend available under its `name`."""
    add_backend(_registered, backend)
    return backend


def registered() -> dict[str, type[Backend]]:
    """A copy of the classes that have been decorated so far, by name."""
    return dict(_registered)


def add_backend(found: dict[str, type[Backend]], backend: Any) -> None:
    """Raises BackendError if the class is malformed, or another has its name."""
    if fault := _fault(backend):
        raise BackendError(f"backend {_origin(backend)} is malformed: {fault}")
    other = found.setdefault(backend.name, backend)
    if other is not backend:
        raise BackendError(
            f"two backends are named {backend.name!r}: {_origin(other)} and {_origin(backend)}; "
            "rename or remove one"
        )


def _origin(backend: Any) -> str:
    if not inspect.isclass(backend):
        return repr(backend)
    return getattr(backend, "template_file", None) or f"{backend.__module__}.{backend.__qualname__}"


def _fault(backend: Any) -> str | None:
    if not (inspect.isclass(backend) and issubclass(backend, Backend)):
        return "it must be a subclass of grove_backends.backends.Backend"
    name = getattr(backend, "name", None)
    if not (isinstance(name, str) and re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name)):
        return f"its name, {name!r}, must be lower-case letters, digits and dashes"
    if inspect.isabstract(backend):
        return "it must define render(gang, cluster)"
    members = {"scheduler_names": str, "queue_keys": str, "writes": Kind, "reads": Kind}
    members |= {"own_keys": str, "hard_keys": str}
    for attribute, member in members.items():
        if not _holds(getattr(backend, attribute), member):
            return f"{attribute} must be a tuple of {member.__name__}"
    for kind in (*backend.writes, *backend.reads):
        if not (kind.versions and _holds(kind.versions, str, tuple)):
            return f"the versions of {kind} must be a tuple of at least one str"
    if not all(kind.namespaced for kind in backend.writes):
        return "a PodGang can only own namespaced objects, so writes must hold namespaced kinds"
    if not isinstance(backend.options, Options):
        return "options must be an instance of a subclass of Options"
    if backend.topology_kind and backend.topology_spec is Backend.topology_spec:
        return "it has a topology_kind, so it must define topology_spec(keys)"
    return _hook_fault(backend)


def _hook_fault(backend: type[Backend]) -> str | None:
    hooks = [h for h in ("prepare_gang", "release_gang", "report_gangs") if defines(backend, h)]
    for hook in hooks:
        if not inspect.iscoroutinefunction(getattr(backend, hook)):
            return f"{hook} must be defined with async def"
    if hooks and "prepare_gang" not in hooks:
        return f"it has {hooks[0]}, so it must define prepare_gang(gang)"
    if "release_gang" in hooks and "report_gangs" not in hooks:
        return (
            "it has release_gang, so it must define report_gangs(), by which the operator "
            "finds the gangs that were deleted while it was down"
        )
    for limit in ("hook_seconds", "report_seconds") if hooks else ():
        if not (isinstance(seconds := getattr(backend, limit), int | float) and seconds > 0):
            return f"{limit} must be a number above 0"
    return None


def _holds(value: Any, member: type, container: Any = tuple | list) -> bool:
    return isinstance(value, container) and all(isinstance(item, member) for item in value)
