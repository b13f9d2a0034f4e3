"""Reads the extra CRDs that a sandbox is asked to install."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from grove_backends.api.types import Obj
from grove_backends.sandbox.errors import SandboxError

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_crds(sources: Iterable[Obj | Path]) -> Iterator[Obj]:
    for source in sources:
        if isinstance(source, dict):
            yield source
            continue
        path = Path(source)
        files = sorted([*path.glob("*.y*ml"), *path.glob("*.json")]) if path.is_dir() else [path]
        crds = [document for file in files for document in _read(file) if _is_crd(document)]
        if not crds:
            raise SandboxError(f"{path} holds no CustomResourceDefinition; check the path")
        yield from crds


def _read(file: Path) -> list[Obj]:
    try:
        return list(yaml.load_all(file.read_bytes(), _LOADER))
    except (OSError, yaml.YAMLError) as error:
        raise SandboxError(f"cannot read {file}: {error}") from error


def _is_crd(document: object) -> bool:
    match document:
        case {"kind": "CustomResourceDefinition", "metadata": {"name": str()}}:
            return True
    return False
