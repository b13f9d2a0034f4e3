"""The forms that Kubernetes allows for names, labels and annotations."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from grove_backends.api.builtin_types import check_type
from grove_backends.api.durations import parse_duration
from grove_backends.api.problems import Problem, join_path, show, suggest
from grove_backends.api.types import Obj

LABEL_LENGTH = 63
_SUBDOMAIN_LENGTH = 253
_ANNOTATION_BYTES = 256 << 10
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_LABEL_FORM = 'up to 63 letters, digits, "-", "_" and ".", with a letter or digit at each end'


def dns_label(path: str, name: str) -> Iterator[Problem]:
    if len(name) > LABEL_LENGTH or not _DNS_LABEL.fullmatch(name):
        remedy = 'use up to 63 lower-case letters, digits and "-", with no "-" at either end'
        why = ": it becomes part of a DNS label, which has no dots" if "." in name else ""
        yield Problem(path, f"{show(name)} is not a valid name{why}", remedy)


def dns_subdomain(path: str, name: str) -> Iterator[Problem]:
    if not _is_subdomain(name):
        remedy = 'use lower-case letters, digits, "-" and ".", with a letter or digit at each end'
        yield Problem(path, f"{show(name)} is not a valid name", remedy)


def _is_subdomain(name: str) -> bool:
    return len(name) <= _SUBDOMAIN_LENGTH and all(map(_DNS_LABEL.fullmatch, name.split(".")))


def label_key(path: str, key: str) -> Iterator[Problem]:
    prefix, slash, name = key.rpartition("/")
    if not _LABEL_VALUE.fullmatch(name) or (slash and not _is_subdomain(prefix)):
        remedy = f"use an optional prefix like example.com/, then {_LABEL_FORM}"
        yield Problem(path, f"{show(key)} is not a valid key", remedy)


def label_value(path: str, value: str) -> Iterator[Problem]:
    if value and not _LABEL_VALUE.fullmatch(value):
        yield Problem(path, f"{show(value)} is not a valid label value", f"use {_LABEL_FORM}")


def labels(path: str, pairs: Mapping[str, str | None]) -> Iterator[Problem]:
    for key, value in pairs.items():
        yield from label_key(join_path(path, key), key)
        yield from label_value(join_path(path, key), value or "")


def annotations(path: str, pairs: Mapping[str, str | None]) -> Iterator[Problem]:
    for key in pairs:
        yield from label_key(join_path(path, key), key.lower())
    size = sum(len((key + (value or "")).encode()) for key, value in pairs.items())
    if size > _ANNOTATION_BYTES:
        cause = f"they take {size:,} bytes, and Kubernetes allows {_ANNOTATION_BYTES:,}"
        yield Problem(path, cause, "move large values to a ConfigMap")


def metadata(meta: Obj) -> Iterator[Problem]:
    """Everything but the form of the name, which depends on the kind."""
    malformed = False
    for problem in check_type(meta | {"managedFields": None}, "V1ObjectMeta", "metadata"):
        malformed = True
        yield problem
    if malformed:
        return
    if not meta.get("name"):
        yield Problem("metadata.name", "the object has no name", "give it one")
    if meta.get("namespace"):
        yield from dns_label("metadata.namespace", meta["namespace"])
    yield from labels("metadata.labels", meta.get("labels") or {})
    yield from annotations("metadata.annotations", meta.get("annotations") or {})


def positive_duration(path: str, text: str) -> Iterator[Problem]:
    try:
        if parse_duration(text) <= 0:
            yield Problem(path, f"{show(text)} is not a positive duration", "use one like 30s")
    except ValueError as error:
        yield Problem(path, str(error), "write it in h, m, s or ms, like 90s or 1h30m")


def unique(entries: Iterable[tuple[str, str]], remedy: str = "rename one") -> Iterator[Problem]:
    first: dict[str, str] = {}
    for path, value in entries:
        if first.setdefault(value, path) != path:
            yield Problem(path, f"{show(value)} is already used at {first[value]}", remedy)


def known(
    entries: Iterable[tuple[str, str]], names: Collection[str], what: str
) -> Iterator[Problem]:
    for path, name in entries:
        if name not in names:
            yield Problem(path, f"{show(name)} is not {what}", suggest(name, names))
