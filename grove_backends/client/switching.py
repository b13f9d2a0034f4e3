"""Moves a set to another backend: the forecast, and the labels of the set and its gangs."""

from typing import TYPE_CHECKING

from grove_backends.api import labels
from grove_backends.api.errors import InvalidError
from grove_backends.api.problems import Problem
from grove_backends.api.types import Obj
from grove_backends.kube.client import ApiError, Client
from grove_backends.objects import kinds
from grove_backends.reports.snapshot import SetSnapshot, name_of

if TYPE_CHECKING:
    from grove_backends.backends.core.registry import Registry
    from grove_backends.plan.settings import Settings


async def foresee(
    client: Client,
    snapshot: SetSnapshot,
    backend: str,
    registry: "Registry",
    settings: "Settings",
    *,
    reset_gangs: bool = False,
) -> Obj:
    # It loads the planner, which most users of the client never need.
    from grove_backends.reports.forecast import Forecaster

    forecaster = await Forecaster.begin(
        client, [snapshot], backend, registry, settings, reset_gangs=reset_gangs
    )
    return await forecaster.forecast(client, snapshot, reset_gangs=reset_gangs)


def raise_if_refused(move: Obj) -> None:
    if refusal := move["refusal"]:
        cause = f"{move['name']} cannot move to {move['to']}, so nothing was changed"
        # The message ends with its own remedy, if there is one.
        why, _, remedy = refusal["message"].partition("; ")
        cause = f"{cause}. {refusal['reason']}: {why}"
        raise InvalidError(Problem("", cause, remedy or "choose another backend"))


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
