"""The only writes of `switch`: the backend label of a set, and of its gangs."""

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.kube.client import ApiError, Client
from grove_backends.objects import kinds
from grove_backends.reports.snapshot import SetSnapshot, name_of


async def set_label(
    client: Client, snapshot: SetSnapshot, backend: str, *, if_unchanged: bool = False
) -> None:
    """With `if_unchanged`, a set that was written since the snapshot answers 409."""
    patch = _patch(snapshot.manifest, backend)
    if if_unchanged:
        patch["metadata"]["resourceVersion"] = snapshot.manifest["metadata"]["resourceVersion"]
    await client.patch(kinds.SET, snapshot.namespace, snapshot.name, patch)


async def reset_gangs(client: Client, snapshot: SetSnapshot, move: Obj) -> None:
    chosen = set(move.get("resetGangs", ()))
    # The operator starts on the first label that it sees, and a base gang is to move last.
    for gang in (gang for gang in reversed(snapshot.gangs) if name_of(gang) in chosen):
        place = kinds.GANG, snapshot.namespace, name_of(gang)
        try:
            await client.patch(*place, _patch(gang, move["to"]))
        except ApiError:
            # A gang that was made anew has the set's label already.
            now = await client.get(*place, metadata_only=True)
            if now and now["metadata"]["uid"] == gang["metadata"]["uid"]:
                raise


def _patch(obj: Obj, backend: str) -> Obj:
    # With the UID, the label cannot land on a new object of the same name.
    return {"metadata": {"uid": obj["metadata"]["uid"], "labels": {labels.BACKEND: backend}}}
