"""Opens a key's objects for each of its plans, but none twice in a row."""

from collections.abc import Mapping

from grove_backends.api.types import Obj
from grove_backends.objects.kinds import Kind
from grove_backends.operator.packed import Packed


class Opener:
    """An object that is the last plan's own also costs nothing to compare with that."""

    def __init__(self) -> None:
        self._packed: Mapping[Kind, Mapping[str, Packed]] = {}
        self._opened: dict[Kind, dict[str, Obj]] = {}

    def open(self, packed: Mapping[Kind, Mapping[str, Packed]]) -> dict[Kind, dict[str, Obj]]:
        opened = {}
        for kind, found in packed.items():
            last, known = self._packed.get(kind, {}), self._opened.get(kind, {})
            opened[kind] = {n: known[n] if last.get(n) is p else p.open() for n, p in found.items()}
        self._packed, self._opened = packed, opened
        return {kind: dict(found) for kind, found in opened.items()}
