"""Labels and annotations, of a set or its cliques, that speak to one scheduler directly."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from grove_backends.backends.gang import Gang, Level, Role, Scope
from grove_backends.backends.requirements import (
    LEVELS,
    REQUIREMENTS,
    Verdict,
    enforced,
    ignored,
    refused,
)


def is_among(key: str, patterns: Sequence[str]) -> bool:
    """The pattern `volcano.sh/` also covers `scheduling.volcano.sh/queue-name`."""
    prefix = f".{key[: key.find('/') + 1]}"
    return any(prefix.endswith(f".{p}") if p.endswith("/") else key == p for p in patterns)


def verdict_name(key: str) -> str:
    """KAI has a label that is spelt like one of our requirements."""
    return f"label.{key}" if key in REQUIREMENTS else key


def on_set(gang: Gang) -> Mapping[str, str]:
    return {**gang.annotations, **gang.labels}


def values_of(gang: Gang, key: str) -> list[str]:
    """The set's value, or else each that a clique has."""
    if value := gang.labels.get(key) or gang.annotations.get(key):
        return [value]
    return sorted({value for role in gang.roles if (value := role.shape.hints.get(key))})


def one_value(
    gang: Gang,
    key: str,
    verdicts: dict[str, Verdict],
    otherwise: Callable[[str], Verdict] = ignored,
) -> str | None:
    """For a key that holds for a whole group. Cliques that disagree on it get a verdict."""
    values = values_of(gang, key)
    if len(values) > 1:
        first, second = values[:2]
        why = f"cliques have {first!r} and {second!r}; give all one value"
        verdicts[verdict_name(key)] = otherwise(why)
    return values[0] if len(values) == 1 else None


def scopes_with(
    gang: Gang,
    required: str,
    preferred: str,
    verdicts: dict[str, Verdict],
    node_label: Callable[[str], str] = str,
) -> tuple[Scope, ...]:
    """The gang's scopes, and the domains that a scheduler's own two topology keys ask for."""
    scopes = {(scope.level, scope.name): scope for scope in gang.scopes}
    for mode, key, lost in (("required", required, refused), ("preferred", preferred, ignored)):
        for level, name, roles, value in _holders(gang, key):
            scope = scopes.get((level, name)) or Scope(level, name, roles, None, None)
            if (stated := getattr(scope, mode)) not in (None, wanted := node_label(value)):
                verdicts[key] = lost(f"topologyConstraint asks for {stated}; remove one of them")
                continue
            scopes[level, name] = (
                replace(scope, required=wanted)
                if mode == "required"
                else replace(scope, preferred=wanted)
            )
            verdicts.setdefault(key, enforced(f"read as topology.{level}.{mode}"))
    return tuple(sorted(scopes.values(), key=lambda scope: LEVELS.index(scope.level)))


def _holders(gang: Gang, key: str) -> Iterator[tuple[Level, str, tuple[Role, ...], str]]:
    if value := on_set(gang).get(key):
        yield "gang", gang.podgang, gang.roles, value
    for role in gang.roles:
        if value := role.shape.hints.get(key):
            yield "role", role.name, (role,), value
