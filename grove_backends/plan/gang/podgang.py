"""The PodGang: what its owner asks for, with the gang's pod names and record added."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from grove_backends.api import labels, limits
from grove_backends.api.rules.sizes import cohort_bytes, role_bytes
from grove_backends.api.types import Obj
from grove_backends.backends.core.registry import Registry
from grove_backends.backends.core.translation import Blocker, Translation
from grove_backends.plan.gang.model import Gang, Role
from grove_backends.plan.gang.pod_names import references
from grove_backends.plan.gang.records import write_record
from grove_backends.plan.gang.rendering import Renderer
from grove_backends.plan.gang.roster import roster_of
from grove_backends.plan.world import World


class Draft(NamedTuple):
    """A PodGang without its record. For pod references, only their number is given."""

    manifest: Obj
    renderer: Renderer


class Review(NamedTuple):
    """What the present backend, and the requested one, make of a gang's newest templates."""

    present: Translation
    requested: Translation
    # The first of its remaining fallbacks that would take it.
    fallback: tuple[str, Translation] | None = None


def draft(manifest: Obj, world: World) -> Draft:
    return Draft(manifest, Renderer(manifest, world))


def review(gang: Gang, newest: Draft, fallbacks: Sequence[str] = ()) -> Review:
    minimums = {role.name: role.minimum for role in gang.roles if role.size}
    epoch, requested = gang.epoch, gang.request.backend
    present = newest.renderer.translate(epoch.backend, epoch.number, 0, minimums)

    def on(backend: str) -> Translation:
        target = newest.renderer.translate(backend, epoch.number, 0, minimums)
        if target.spares == "own_group" != present.spares and not target.blocker:
            namespace = newest.manifest["metadata"]["namespace"]
            return replace(target, blocker=_too_many_cohorts(gang, namespace, backend))
        return target

    if requested != epoch.backend:
        return Review(present, on(requested))
    willing = ((name, found) for name in fallbacks if not (found := on(name)).blocker)
    return Review(present, present, next(willing, None))


def _too_many_cohorts(gang: Gang, namespace: str, backend: str) -> Blocker | None:
    """Admission knows neither a gang's own label nor what its cliques were scaled to."""
    size = sum(
        role_bytes(r.name, namespace, r.size) + cohort_bytes(r.name, r.size - r.minimum)
        for r in gang.roles
    )
    if size <= limits.BYTES_PER_GANG:
        return None
    message = (
        f"with a cohort for each spare pod on {backend}, PodGang {gang.name} of about "
        f"{size:,} bytes is over the limit of {limits.BYTES_PER_GANG >> 20} MiB; raise "
        "minAvailable, scale its cliques in, or choose another backend"
    )
    return Blocker("LimitExceeded", message)


def podgang_of(gang: Gang, manifest: Obj, registry: Registry) -> Obj:
    metadata = manifest["metadata"]
    namespace = metadata["namespace"]
    stored = gang.stored["spec"].get("podgroups", ()) if gang.stored else ()
    listed = {group["name"]: group.get("podReferences") for group in stored}
    podgroups = [
        {
            **group,
            "podReferences": _references(role, namespace, listed.get(role.name)),
            **({"firstCohort": role.first_cohort} if role.first_cohort else {}),
        }
        for group, role in zip(manifest["spec"]["podgroups"], gang.roles, strict=True)
    ]
    tags = {
        **metadata["labels"],
        labels.BACKEND: gang.request.backend,
        labels.SCHEDULER_NAME: _scheduler_name(registry, gang.epoch.backend),
    }
    spec = {**manifest["spec"], "podgroups": podgroups, **write_record(gang.record)}
    return {**manifest, "metadata": {**metadata, "labels": tags}, "spec": spec}


def _references(role: Role, namespace: str, listed: list[Obj] | None) -> list[Obj]:
    """A list that is the stored one costs nothing to compare."""
    if listed and roster_of(listed) is role.pod_names:
        return listed
    return references(role.name, namespace, role.pod_names, role.extras)


def _scheduler_name(registry: Registry, backend: str) -> str:
    known = registry.get(backend)
    return registry.scheduler_names(known)[0][:63].rstrip(".-") if known else backend
