"""Leader election on a Lease.

kubernetes-asyncio's elector cannot say whether the lease is still ours at this very moment,
which is what fences a leader that was paused. Clocks of different machines are never compared:
a standby times how long the Lease has gone unchanged.
"""

import asyncio
import logging
import math
import time
from datetime import UTC, datetime

from grove_backends.kube.client import ApiError, Client
from grove_backends.kube.kind import Kind, Obj

log = logging.getLogger(__name__)

LEASE = Kind("coordination.k8s.io", "leases", "Lease", ("v1",))

# Unlike the monotonic clock, this one runs on while the machine is suspended.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def _now() -> float:
    return time.clock_gettime(_CLOCK)


class Lease:
    """`identity` must be unique to the process.

    The holder stops acting two thirds of `duration` after its last renewal; a standby takes over
    once the whole of it has passed.
    """

    def __init__(
        self, client: Client, namespace: str, name: str, identity: str, *, duration: int = 15
    ) -> None:
        self._client = client
        self._namespace = namespace
        self._name = name
        self._identity = identity
        self._duration = duration
        self._renew_deadline = duration * 2 / 3
        self._request_seconds = duration / 3
        self._poll_seconds = duration / 15
        self._annotations: dict[str, str] = {}
        self._held_until = -math.inf
        self._lease: Obj | None = None  # As last seen.
        self._changed_at = 0.0

    def held(self) -> bool:
        return _now() < self._held_until

    async def acquire(self) -> None:
        """Wait until the lease is ours."""
        while True:
            try:
                await self._read()
                if self._available():
                    await self._claim()
                    if self.held():
                        return
            except ApiError as error:
                if error.status != 409:
                    log.warning("Cannot take lease %s/%s: %s", self._namespace, self._name, error)
            await asyncio.sleep(self._poll_seconds)

    async def hold(self) -> None:
        """Keep renewing, and return once the lease is lost."""
        pause = self._poll_seconds * 2
        while True:
            await asyncio.sleep(max(0, min(pause, self._held_until - _now())))
            if not self.held():
                break
            try:
                async with asyncio.timeout(self._held_until - _now()):
                    if not await self._renew():
                        break
                pause = self._poll_seconds * 2
            except (ApiError, TimeoutError) as error:
                log.warning("Cannot renew lease %s/%s: %r", self._namespace, self._name, error)
                pause = self._poll_seconds / 2
        self._held_until = -math.inf

    async def release(self) -> None:
        """Let a standby take over at once. If this fails, the lease simply expires."""
        self._held_until = -math.inf
        try:
            await self._read()
            if self._lease and self._holder() == self._identity:
                spec = {**self._lease["spec"], "holderIdentity": None}
                await self._send("PUT", {**self._lease, "spec": spec})
        except ApiError as error:
            log.warning("Cannot release lease %s/%s: %s", self._namespace, self._name, error)

    async def _renew(self) -> bool:
        try:
            await self._claim()
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            # Someone took it, or our own last renewal took effect without a reply.
            await self._read()
            if self._holder() != self._identity:
                return False
            await self._claim()
        return True

    def _holder(self) -> str | None:
        return self._lease.get("spec", {}).get("holderIdentity") if self._lease else None

    def _available(self) -> bool:
        if self._lease is None or self._holder() in (None, "", self._identity):
            return True
        return self._unchanged_for() > self._term()

    def _unchanged_for(self) -> float:
        return _now() - self._changed_at

    def _term(self) -> int:
        spec = self._lease.get("spec", {}) if self._lease else {}
        return int(spec.get("leaseDurationSeconds", self._duration))

    async def _read(self) -> None:
        before = self._lease
        try:
            await self._send("GET", None)
        except ApiError as error:
            if error.status != 404:
                raise
            # A deleted Lease may have a holder that has not noticed yet, so wait out its term.
            if self._holder() == self._identity or self._available():
                self._lease = None
        if self._lease != before:
            self._changed_at = _now()

    async def _claim(self) -> None:
        started = _now()
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = dict(self._lease.get("spec", {})) if self._lease else {}
        if self._holder() != self._identity:
            spec |= {"acquireTime": stamp, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec |= {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._duration,
            "renewTime": stamp,
        }
        lease = self._lease or {"metadata": {"name": self._name}}
        if self._annotations:
            annotations = lease["metadata"].get("annotations", {}) | self._annotations
            lease = {**lease, "metadata": {**lease["metadata"], "annotations": annotations}}
        await self._send("PUT" if self._lease else "POST", {**lease, "spec": spec})
        self._held_until = started + self._renew_deadline

    async def _send(self, method: str, body: Obj | None) -> None:
        self._lease = await self._client.request(
            method,
            LEASE.path(self._namespace, None if method == "POST" else self._name),
            body=body,
            plural=LEASE.plural,
            timeout=self._request_seconds,
            direct=True,
        )
