"""Tells which sets have gone longest without a pass, so that they can be kept in less memory."""

from collections import OrderedDict
from collections.abc import Callable

from grove_backends.operator.keys import Key

# A set that has just had a pass probably gets another soon.
_RECENT_SETS = 1024


class IdleSets:
    """Calls `on_idle` for a set that has no pass under way and is not among the recent ones."""

    def __init__(self, on_idle: Callable[[Key], None], recent: int = _RECENT_SETS) -> None:
        self._on_idle, self._most = on_idle, recent
        self._passes: dict[Key, int] = {}
        self._recent: OrderedDict[Key, None] = OrderedDict()

    def begin(self, key: Key) -> None:
        self._recent.pop(key, None)
        self._passes[key] = self._passes.get(key, 0) + 1

    def end(self, key: Key) -> None:
        if others := self._passes.pop(key) - 1:
            self._passes[key] = others
            return
        self._recent[key] = None
        if len(self._recent) > self._most:
            self._on_idle(self._recent.popitem(last=False)[0])
