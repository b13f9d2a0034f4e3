"""A Lease that belongs to a group of replicas, and is held by whichever of them leads."""

import math
from typing import NamedTuple

from grove_backends.kube.client import ApiError
from grove_backends.kube.kind import Obj
from grove_backends.kube.lease import Lease


class Holder(NamedTuple):
    # The replicas' own Lease, as namespace/name.
    group: str
    identity: str


def may_take(holder: Holder | None, group: str, *, unchanged_for: float, duration: float) -> bool:
    """Whether the leader of `group` may. Its predecessor is already fenced by their own Lease."""
    return holder is None or holder.group == group or unchanged_for > duration


class DelegatedLease(Lease):
    """`annotation` is the key under which the Lease names its group.

    The holder stops acting `margin` seconds before another group may take over.
    """

    def __init__(
        self,
        leader: Lease,
        namespace: str,
        name: str,
        annotation: str,
        *,
        duration: int,
        margin: int,
    ) -> None:
        super().__init__(leader._client, namespace, name, leader._identity, duration=duration)
        self._leader, self._annotation, self._margin = leader, annotation, margin
        self.group = f"{leader._namespace}/{leader._name}"
        self._renew_deadline = duration - margin
        self._request_seconds = leader._request_seconds
        self._annotations = {annotation: self.group}
        # The last read found it free to take. A read that fails proves no such thing.
        self._was_available = False

    @property
    def stored(self) -> Obj | None:
        """The Lease as last seen."""
        return self._lease

    @property
    def rival(self) -> Holder | None:
        """The holder as last seen, if it is of another group and its term had not ended."""
        holder = None if self._was_available else self._held_by()
        return holder if holder and holder.group != self.group else None

    async def take_or_renew(self) -> None:
        """One attempt, after which `held` and `rival` tell the outcome."""
        if self._holder() != self._identity or not self.held():
            await self._look()
        try:
            await self._claim_if_available()
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            self._held_until = -math.inf
            await self._look()
            await self._claim_if_available()

    async def hand_over(self) -> None:
        """Leaves the group's next leader `margin` seconds to take it before another group may."""
        self._held_until = -math.inf
        for last_try in (False, True):
            if self._lease is None or self._holder() != self._identity:
                return
            spec = {**self._lease["spec"], "leaseDurationSeconds": self._margin}
            try:
                await self._send("PUT", {**self._lease, "spec": spec})
                return
            except ApiError as error:
                if last_try or error.status != 409:
                    raise
            await self._read()  # A renewal that was cancelled may have taken effect.

    async def _look(self) -> None:
        self._was_available = False
        await self._read()
        self._was_available = self._available()

    async def _claim_if_available(self) -> None:
        # A deposed leader must not take it back from its successor.
        if self._leader.held() and self._available():
            await self._claim()

    def _available(self) -> bool:
        return may_take(
            self._held_by(), self.group, unchanged_for=self._unchanged_for(), duration=self._term()
        )

    def _held_by(self) -> Holder | None:
        if self._lease is None or not (identity := self._holder()):
            return None
        annotations = self._lease["metadata"].get("annotations") or {}
        return Holder(annotations.get(self._annotation, ""), identity)
