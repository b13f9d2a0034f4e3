"""Gives a verdict on each scheduler's key that a backend has neither answered nor passed on."""

from collections.abc import Iterator, Mapping

from grove_backends.backends.base import Backend, Rendering
from grove_backends.backends.core.registry import Registry
from grove_backends.backends.gang import Gang
from grove_backends.backends.keys import is_among, on_set, verdict_name
from grove_backends.backends.marks import Marks
from grove_backends.backends.requirements import Verdict, ignored, refused


def unanswered(
    registry: Registry, backend: Backend, gang: Gang, out: Rendering, marks: Mapping[str, Marks]
) -> Iterator[tuple[str, Verdict]]:
    of_set = on_set(gang)
    keys = {*of_set, *(key for role in gang.roles for key in role.shape.hints)}
    for key in sorted(keys.difference(registry.queue_keys)):
        if (name := verdict_name(key)) in out.verdicts:
            continue
        if is_among(key, backend.own_keys):
            if why := _why_lost(backend, gang, key, out, marks):
                yield name, ignored(why)
        elif owner := registry.owner_of(key):
            why = f"it is for {owner.name}, and {backend.name} does not read it"
            if key in owner.hard_keys and not any(scope.required for scope in gang.scopes):
                yield name, refused(f"{why}; ask for the domain in a topologyConstraint")
            else:
                yield name, ignored(why)


def _why_lost(
    backend: Backend, gang: Gang, key: str, out: Rendering, marks: Mapping[str, Marks]
) -> str | None:
    """A clique's keys reach its pods. Those of a set reach only what the backend puts them on."""
    value = on_set(gang).get(key)
    holders = [obj.get("metadata") or {} for obj in out.objects]
    passed = {(h.get(part) or {}).get(key) for h in holders for part in ("labels", "annotations")}
    for role in gang.roles:
        own = marks[role.name]
        ours, theirs = {**own.annotations, **own.labels}.get(key), role.shape.hints.get(key)
        if theirs is not None and ours not in (None, theirs):
            return f"the {backend.name} backend sets it itself"
        passed.add(theirs or ours)
    if value is None or value in passed:
        return None
    return f"the {backend.name} backend does not read it from a set; put it on the cliques' pods"
