"""Label selectors, evaluated here as the API server would."""

import re
from collections.abc import Callable, Mapping

_TERM = re.compile(r"(!?)\s*([\w./-]+)\s*(?:(==?|!=)\s*([\w.-]*)|\s(in|notin)\s*\(([^)]*)\))?")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")


def label_matcher(selector: str | None) -> Callable[[Mapping[str, str]], bool]:
    terms = [_parse(term) for term in _COMMA_OUTSIDE_BRACKETS.split(selector)] if selector else []
    return lambda labels: all(
        (key in labels and (values is None or labels[key] in values)) is not negated
        for key, values, negated in terms
    )


def _parse(term: str) -> tuple[str, set[str] | None, bool]:
    match = _TERM.fullmatch(term.strip())
    if not match:
        raise ValueError(f"{term!r} is not a label selector")
    absent, key, comparison, value, membership, members = match.groups()
    if comparison:
        return key, {value}, comparison == "!="
    if membership:
        return key, {member.strip() for member in members.split(",")}, membership == "notin"
    return key, None, bool(absent)
