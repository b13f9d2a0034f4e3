"""The namespaces' ResourceQuotas, and what passes share so that they do not spend one twice."""

import asyncio
from collections.abc import Callable, Mapping
from weakref import WeakValueDictionary

from grove_backends.api.types import Obj
from grove_backends.kube.client import Client
from grove_backends.kube.informer import Informer
from grove_backends.objects import kinds
from grove_backends.objects.quota import Reservation, has_more_room
from grove_backends.operator.keys import Key


class QuotaLock(asyncio.Lock):
    """Held from reading a namespace's quotas until the pods that fit have been created."""

    # How often a holder has written.
    spends = 0


class Quotas:
    """`notify(key)` is called when a quota that the key waits for has more room."""

    def __init__(
        self, client: Client, namespaces: tuple[str, ...], notify: Callable[[Key], None]
    ) -> None:
        self.informer: Informer[Obj] = Informer(
            client,
            kinds.QUOTA,
            namespaces=namespaces,
            index=lambda quota: [quota["metadata"]["namespace"]],
            on_change=self._changed,
        )
        self._notify = notify
        self._waiting: dict[str, dict[Key, None]] = {}
        self._reserved: dict[Key, Mapping[str, Reservation]] = {}
        self._locks: WeakValueDictionary[str, QuotaLock] = WeakValueDictionary()

    def of(self, namespace: str) -> list[Obj]:
        return list(self.informer.indexed(namespace).values())

    def lock(self, namespace: str) -> QuotaLock:
        return self._locks.setdefault(namespace, QuotaLock())

    def reserved(self, namespace: str) -> dict[str, Reservation]:
        """By role."""
        held = (found for key, found in self._reserved.items() if key.namespace == namespace)
        return {role: reservation for found in held for role, reservation in found.items()}

    def record(self, key: Key, reserved: Mapping[str, Reservation], *, waits: bool) -> None:
        """What the key's newest plan keeps for its next pods, and whether it lacks room."""
        before = self._reserved.pop(key, {})
        if reserved:
            self._reserved[key] = reserved
        if before.keys() - reserved.keys():
            self._wake(key.namespace)
        if waits:
            self._waiting.setdefault(key.namespace, {})[key] = None

    def _changed(self, old: Obj | None, new: Obj | None) -> None:
        if old and (new is None or has_more_room(old, new)):
            self._wake(old["metadata"]["namespace"])

    def _wake(self, namespace: str) -> None:
        for key in self._waiting.pop(namespace, ()):
            self._notify(key)
