"""Divides a number of slots so that no holder, however long it keeps them, has them all."""

from collections.abc import Hashable


class Shares:
    """A holder gets another slot while it has fewer than are free."""

    def __init__(self) -> None:
        self.taken = 0
        self._held: dict[Hashable, int] = {}

    def allows(self, holder: Hashable, slots: int, *, alone: int = 0) -> bool:
        """While nobody else has any, it may have as many as `alone`."""
        held = self.held(holder)
        return held < slots - self.taken or self.taken == held < alone

    def held(self, holder: Hashable) -> int:
        return self._held.get(holder, 0)

    def take(self, holder: Hashable) -> None:
        self.taken += 1
        self._held[holder] = self._held.get(holder, 0) + 1

    def give_back(self, holder: Hashable) -> None:
        self.taken -= 1
        self._held[holder] -= 1
        if not self._held[holder]:
            del self._held[holder]
