"""Finds the Kubernetes objects in files, folders and stdin, each with where it was written."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from grove_backends.api import limits
from grove_backends.api.documents import Document, DocumentError, read_documents
from grove_backends.api.problems import Problem, plain
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.objects.misnamed import misnamed

_SUFFIXES = (".yaml", ".yml", ".json")
_MAX_SHOWN = 200

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Message:
    severity: Severity
    file: str
    line: int | None
    problem: Problem

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return plain(f"{place}: {self.severity}: {self.problem}")


@dataclass(frozen=True)
class Manifest:
    file: str
    document: Document

    @property
    def obj(self) -> Obj:
        value: Obj = self.document.value
        return value

    @property
    def grove_kind(self) -> Kind | None:
        return next((kind for kind in kinds.GROVE if kind.describes(self.obj)), None)

    def message(self, problem: Problem, severity: Severity = "error") -> Message:
        return Message(severity, self.file, self.document.line_of(problem.field), problem)


def read_manifests(arguments: Sequence[str]) -> tuple[list[Manifest], list[Message]]:
    """One unreadable file or document does not hide the others."""
    manifests, messages = [], []
    for file, named in _files(arguments).items():
        label = "<stdin>" if file == "-" else file
        try:
            documents = read_documents(_read(file))
        except OSError as error:
            problem = Problem("", f"cannot be read: {error.strerror}", "check the path")
            messages.append(Message("error", label, None, problem))
            continue
        except DocumentError as error:
            problem = Problem("", error.cause, error.remedy)
            messages.append(Message("error", label, error.line, problem))
            continue
        stray = None
        for item in (item for document in documents for item in _items(document)):
            manifest = Manifest(label, item)
            if fault := misnamed(item.value):
                messages.append(manifest.message(fault))
            elif _is_object(item.value):
                manifests.append(manifest)
            else:
                stray = stray or manifest
        if stray and named:
            cause = "this is not a Kubernetes object"
            messages.append(stray.message(Problem("", cause, "give it apiVersion and kind")))
    return manifests, messages


def print_messages(messages: Sequence[Message]) -> None:
    shown = sorted(messages, key=lambda message: message.severity != "error")[:_MAX_SHOWN]
    for message in sorted(shown, key=lambda message: (message.file, message.line or 0)):
        print(message, file=sys.stderr)
    if hidden := len(messages) - len(shown):
        print(f"and {hidden:,} more", file=sys.stderr)


def _files(arguments: Sequence[str]) -> dict[str, bool]:
    """Each file once, and whether it was named. A folder may hold YAML that is not manifests."""
    found: dict[str, bool] = {}
    for argument in arguments:
        if argument == "-" or not os.path.isdir(argument):
            found[argument if argument == "-" else os.path.normpath(argument)] = True
            continue
        for folder, folders, names in os.walk(argument):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                path = Path(folder, name)
                if path.suffix.lower() in _SUFFIXES and name[0] != "." and path.is_file():
                    found.setdefault(str(path), False)
    return found


def _read(file: str) -> bytes:
    """No more than it takes to see that the file is too large."""
    if file == "-":
        return sys.stdin.buffer.read(limits.BYTES_PER_FILE + 1) if sys.stdin else b""
    with open(file, "rb") as stream:
        return stream.read(limits.BYTES_PER_FILE + 1)


def _items(document: Document) -> Iterator[Document]:
    value = document.value
    if isinstance(value, list):
        for index in range(len(value)):
            yield from _items(document.child(index))
    elif isinstance(value, dict) and str(value.get("kind")).endswith("List") and "items" in value:
        yield from _items(document.child("items"))
    elif value is not None:
        yield document


def _is_object(value: object) -> bool:
    keys = ("apiVersion", "kind")
    return isinstance(value, dict) and all(isinstance(value.get(key), str) for key in keys)
