"""What can be known of a set with no cluster."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from grove_backends.api.admission import review_binding
from grove_backends.api.base import dump_changed
from grove_backends.api.errors import InvalidError
from grove_backends.api.podcliqueset import PodCliqueSet
from grove_backends.api.problems import Problem, show, suggest
from grove_backends.objects import kinds

if TYPE_CHECKING:
    from grove_backends.backends.core.registry import Registry
    from grove_backends.plan.settings import Settings

Workload = PodCliqueSet | Mapping[str, Any]
File = str | os.PathLike[str]

_WRITTEN = ("name", "generateName", "namespace", "labels", "annotations", "ownerReferences")


def manifest(workload: Workload) -> dict[str, Any]:
    """The set as JSON data for `kubectl apply`, without defaults or what a cluster has added."""
    if not isinstance(workload, PodCliqueSet | Mapping):
        cause = f"expected a PodCliqueSet or a dict, found {type(workload).__name__}"
        raise InvalidError(Problem("", cause, "for a file, pass what yaml.safe_load reads of it"))
    written = dump_changed(workload) if isinstance(workload, PodCliqueSet) else dict(workload)
    result = {"apiVersion": kinds.SET.api_version(), "kind": kinds.SET.kind} | written
    result.pop("status", None)
    if isinstance(metadata := result.get("metadata"), dict) and "uid" in metadata:
        result["metadata"] = {key: metadata[key] for key in _WRITTEN if key in metadata}
    if not kinds.SET.describes(result):
        cause = f"this is not a {kinds.SET.kind} of {kinds.SET.group}"
        raise InvalidError(
            Problem("kind", cause, "`grove-backends convert` makes one of some kinds")
        )
    return result


def validate(
    workload: Workload,
    *,
    backend: str | None = None,
    strict: bool = False,
    others: Sequence[Mapping[str, Any]] = (),
    config: File | None = None,
) -> list[Problem]:
    """Does what the command `validate` does. Returns the warnings, or raises InvalidError.

    `others` are the objects that the set refers to, such as its ClusterTopologyBinding.
    `config` is the operator's configuration file.
    """
    # The planner takes a moment to load, and most users of the client never need it.
    from grove_backends.backends.cluster import Cluster
    from grove_backends.plan.preview import preview

    registry, settings = load_backends(config)
    if backend is not None and backend not in registry.names:
        cause = f"no enabled backend is named {show(backend)}"
        raise InvalidError(Problem("backend", cause, suggest(backend, registry.names)))
    objects = [dict(other) for other in others]
    if faults := [
        p for obj in filter(kinds.BINDING.describes, objects) for p in review_binding(obj)
    ]:
        raise InvalidError(*faults)
    cluster = Cluster.assumed(registry.writes + registry.reads, objects)
    found = preview(
        manifest(workload),
        registry,
        cluster,
        settings=settings,
        others=objects,
        backend=backend,
        pods=False,
    )
    errors, warnings = found.shortfalls("the set", strict=strict)
    if errors := found.problems + errors:
        raise InvalidError(*errors)
    return found.warnings + warnings


def load_backends(config: File | None) -> "tuple[Registry, Settings]":
    from grove_backends.operator.config import load_with_backends

    try:
        configuration, registry = load_with_backends(None if config is None else Path(config))
    except ValueError as error:
        raise InvalidError(Problem("", str(error), "")) from None
    return registry, configuration.settings
