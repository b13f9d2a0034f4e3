"""Whether a manifest may run. `validate`, the reconciler and the webhook all ask here.

No function here raises, whatever JSON it is given.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeVar

import orjson

from grove_backends.api.base import Model
from grove_backends.api.binding import BindingSpec
from grove_backends.api.builtin_types import newer_fields
from grove_backends.api.parsing import missing_field, parse, unknown_field, wrong_type
from grove_backends.api.podcliqueset import SetSpec
from grove_backends.api.podgang import GangSpec
from grove_backends.api.problems import Problem
from grove_backends.api.rules import (
    bindings,
    children,
    claims,
    frameworks,
    gangs,
    jobs,
    paths,
    pods,
    rollouts,
    scaling,
    scheduling,
    sizes,
    startup,
    structure,
    syntax,
    topology,
    updates,
)
from grove_backends.api.rules.topology import (
    check_topology,
    topology_name,
    topology_warnings,
    uses_topology,
)
from grove_backends.api.types import Obj
from grove_backends.api.versions import BETA, GROUP

__all__ = [
    "Review",
    "check_topology",
    "review",
    "review_binding",
    "review_podgang",
    "topology_name",
    "topology_warnings",
    "uses_topology",
]

S = TypeVar("S", bound=Model)

_MAX_PROBLEMS = 100
_MAX_TOLERATED = 1000
_TOP_LEVEL = ["apiVersion", "kind", "metadata", "spec", "status"]


@dataclass(frozen=True)
class Review:
    problems: list[Problem]
    warnings: list[Problem]
    spec: SetSpec | None
    """With its defaults resolved. None if there are problems."""


def review(manifest: Obj, previous: Obj | None = None) -> Review:
    """`previous` is the set's last accepted metadata and resolved spec, if it has one."""
    written, problems = _open(manifest, SetSpec)
    if written is None:
        return Review(problems, [], None)
    if too_many := list(sizes.check_counts(written)):
        return Review(problems + too_many, [], None)
    old = _open(previous, SetSpec)[0] if previous else None
    spec = _resolve(written, old)
    name = _text(manifest, "name")
    warnings = [
        *scaling.warn(written),
        *rollouts.warn(written),
        *jobs.warn(written),
        *startup.warn(spec),
        *pods.warn(name, spec),
        *frameworks.warn(spec, newer_fields(_annotations(manifest))),
    ]
    # Only for a new set: kubectl edits any set as v1beta1, whichever version it was written in.
    if old is None and manifest.get("apiVersion") == f"{GROUP}/{BETA}":
        warnings += scaling.warn_of_beta_defaults(written)

    found = _first(_check_set(manifest, written, spec))
    if previous and old:
        # A rule that is newer than the set must not freeze it: what was accepted stays accepted.
        tolerated = set(islice(_check_set(previous, old, old), _MAX_TOLERATED if found else 0))
        if tolerated:
            warnings += [problem for problem in found if problem in tolerated]
            # Checked again, as the tolerated ones may have used up the count.
            found = _first(p for p in _check_set(manifest, written, spec) if p not in tolerated)
        found += _first(updates.check(spec, _annotations(manifest), old, _annotations(previous)))
    problems += found
    return Review(problems, warnings, None if problems else spec)


def review_binding(manifest: Obj) -> list[Problem]:
    return _review_other(manifest, BindingSpec, bindings.check)


def review_podgang(manifest: Obj) -> list[Problem]:
    return _review_other(manifest, GangSpec, gangs.check)


def _review_other(
    manifest: Obj, model: type[S], check: Callable[[S], Iterator[Problem]]
) -> list[Problem]:
    spec, problems = _open(manifest, model)
    if name := _text(manifest, "name"):
        problems += syntax.dns_subdomain("metadata.name", name)
    return problems + (_first(check(spec)) if spec else [])


def _open(manifest: object, model: type[S]) -> tuple[S | None, list[Problem]]:
    """The spec, and the problems of everything that all kinds have in common."""
    if not isinstance(manifest, dict):
        return None, [wrong_type("", "a map", manifest)]
    try:
        orjson.dumps(manifest)
    except orjson.JSONEncodeError as error:
        return None, [Problem("", f"Kubernetes cannot store this object: {error}", "correct it")]
    unknown = (key for key in manifest if key not in _TOP_LEVEL and manifest[key] is not None)
    problems = _first(unknown_field("", key, _TOP_LEVEL) for key in unknown)
    metadata = manifest.get("metadata") or {}
    if isinstance(metadata, dict):
        problems += _first(syntax.metadata(metadata))
    else:
        problems.append(wrong_type("metadata", "a map", metadata))
    if manifest.get("spec") is None:
        return None, [*problems, missing_field("spec")]
    spec, malformed = parse(model, manifest["spec"], "spec")
    return spec, problems + malformed


def _check_set(manifest: Obj, written: SetSpec, spec: SetSpec) -> Iterator[Problem]:
    name, annotations = _text(manifest, "name"), _annotations(manifest)
    newer = newer_fields(annotations)
    naming = _first(
        chain(
            structure.check(spec),
            children.check_lengths(name, spec) if name else (),
            claims.check(spec, annotations),
        )
    )
    yield from naming
    if name and not naming:
        yield from children.check(name, spec, annotations)
    yield from scaling.check_written_minimums(written)
    yield from scaling.check(spec, newer)
    yield from sizes.check(name, _text(manifest, "namespace") or "default", spec)
    yield from startup.check(spec)
    yield from rollouts.check(spec)
    yield from jobs.check(spec)
    yield from topology.check(spec)
    yield from scheduling.check(paths.TEMPLATE, spec.template)
    yield from pods.check(spec, newer)
    yield from frameworks.check(name, _text(manifest, "namespace") or "default", spec, newer)


def _resolve(written: SetSpec, old: SetSpec | None) -> SetSpec:
    earlier = {c.name: c.spec.min_available for c in old.template.cliques} if old else {}
    cliques = []
    for clique in written.template.cliques:
        spec = clique.spec
        defaults: Obj = {
            "role_name": spec.role_name or clique.name,
            "min_available": spec.min_available
            or earlier.get(clique.name)
            or spec.replicas
            or None,
        }
        if written.run_policy and not spec.pod_spec.get("restartPolicy"):
            defaults["pod_spec"] = {**spec.pod_spec, "restartPolicy": "Never"}
        cliques.append(clique.model_copy(update={"spec": spec.model_copy(update=defaults)}))
    template = written.template.model_copy(update={"cliques": cliques})
    return written.model_copy(update={"template": template})


def _first(problems: Iterable[Problem]) -> list[Problem]:
    return list(islice(problems, _MAX_PROBLEMS))


def _metadata(manifest: object, key: str) -> object:
    metadata = manifest.get("metadata") if isinstance(manifest, dict) else None
    return metadata.get(key) if isinstance(metadata, dict) else None


def _text(manifest: Obj, key: str) -> str:
    value = _metadata(manifest, key)
    return value if isinstance(value, str) else ""


def _annotations(manifest: Obj) -> dict[str, str]:
    found = _metadata(manifest, "annotations")
    pairs = found.items() if isinstance(found, dict) else ()
    return {key: value for key, value in pairs if isinstance(value, str)}
