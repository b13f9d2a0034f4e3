"""Objects that last only as long as a `with` block, however that ends."""

import asyncio
import time
from collections.abc import Callable
from typing import Self

from grove_backends.api.types import Obj
from grove_backends.doctor.probes import LABEL
from grove_backends.doctor.reading import as_written
from grove_backends.kube.client import ApiError, Client
from grove_backends.objects.kinds import Kind
from grove_backends.objects.meta import is_deleted, labels_of

# For a scheduler to take its finalizers off.
_PATIENCE = 20.0
_POLL = 0.2


class Scratch:
    """`on_left` is told of each object that could not be removed, even after Ctrl-C."""

    def __init__(self, client: Client, run: str, on_left: Callable[[str], None]) -> None:
        self._client, self._run, self._on_left = client, run, on_left
        self._made: list[tuple[Kind, Obj, asyncio.Task[Obj]]] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        removal = asyncio.create_task(self._remove_all())
        try:
            await asyncio.shield(removal)
        except asyncio.CancelledError:
            await removal
            raise

    async def create(self, kind: Kind, obj: Obj) -> None:
        kind = as_written(kind, obj)
        # A request that is abandoned could still land, after the clean-up has looked.
        request = asyncio.create_task(self._client.create(kind, obj))
        self._made.append((kind, obj["metadata"], request))
        await asyncio.shield(request)

    async def _remove_all(self) -> None:
        results = await asyncio.gather(*(made[2] for made in self._made), return_exceptions=True)
        # Pods first: a scheduler may bind those whose group has gone.
        left = [
            (kind, metadata)
            for (kind, metadata, _), result in zip(self._made, results, strict=True)
            if not _was_refused(result)
        ][::-1]
        deadline = time.monotonic() + _PATIENCE
        while left := [one for one in left if not await self._remove(*one)]:
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(_POLL)
        for kind, metadata in left:
            self._on_left(f"{kind}/{metadata['name']} is still being deleted")

    async def _remove(self, kind: Kind, metadata: Obj) -> bool:
        """Whether there is nothing more to do for it."""
        place = metadata.get("namespace"), metadata["name"]
        try:
            found = await self._client.get(kind, *place, metadata_only=True)
            if found is None or labels_of(found).get(LABEL) != self._run:
                return True
            if is_deleted(found):
                return False
            uid = found["metadata"]["uid"]
            return await self._client.delete(kind, *place, uid=uid, grace_seconds=0) is None
        except ApiError as error:
            self._on_left(f"{kind}/{metadata['name']} cannot be deleted: {error.message}")
            return True


def _was_refused(result: object) -> bool:
    """A conflict may be with our own first attempt, whose answer was lost."""
    return isinstance(result, ApiError) and 400 <= result.status < 500 and result.status != 409
