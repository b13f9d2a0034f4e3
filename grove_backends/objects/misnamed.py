"""Recognises a manifest that was meant as one of Grove's kinds, but names it wrongly."""

from grove_backends.api.problems import Problem, nearest, show, suggest
from grove_backends.objects import kinds

_API_VERSIONS = {kind.kind: [*map(kind.api_version, kind.versions)] for kind in kinds.GROVE}
# Grove's operator writes these for itself, so a backup may hold them.
_GROVES_OWN = ("PodGangMap",)
_RENAMED = {"PodGangSet": kinds.SET.kind, "ClusterTopology": kinds.BINDING.kind}


def misnamed(value: object) -> Problem | None:
    """The mistake in its `apiVersion` or `kind`, without which it would be skipped as foreign."""
    if not isinstance(value, dict):
        return None
    kind, api_version = value.get("kind"), value.get("apiVersion")
    expected = _API_VERSIONS.get(str(kind))
    group = str(api_version).partition("/")[0]
    our_group = any(group == ours.group for ours in kinds.GROVE)
    if (
        expected
        and api_version not in expected
        and (kind == kinds.SET.kind or "grove" in group or not api_version)
    ):
        cause = f"{kind} is not in {show(api_version)}" if api_version else "it is missing"
        return Problem("apiVersion", cause, f"use {' or '.join(expected)}")
    like_a_set = nearest(group, [kinds.SET.group]) and nearest(str(kind), [kinds.SET.kind])
    if expected or kind in _GROVES_OWN or not (our_group or like_a_set):
        return None
    if renamed := _RENAMED.get(str(kind)):
        return Problem("kind", f"{kind} is an older name", f"change it to {renamed}")
    cause = f"{show(kind)} is not a kind of {group}" if kind else "it is missing"
    return Problem("kind", cause, suggest(str(kind or ""), _API_VERSIONS))
