"""Changes a set's spec: checked first, and never over someone else's edit."""

from collections.abc import Sequence

from grove_backends.api.admission import review
from grove_backends.api.errors import ClusterError, InvalidError
from grove_backends.api.problems import Problem
from grove_backends.api.types import Obj
from grove_backends.kube.client import ApiError, Client
from grove_backends.objects import kinds
from grove_backends.objects.diff import exact_patch, merged
from grove_backends.reports.history import Revision
from grove_backends.reports.snapshot import read_set

_TRIES = 10


async def change_spec(
    client: Client,
    owner: Obj,
    revisions: Sequence[Revision],
    spec: Obj,
    annotations: Obj | None = None,
    *,
    dry_run: bool = False,
) -> bool:
    """Returns whether `spec` differs from that of `owner`, the set as it was read."""
    if not (changes := exact_patch(spec, owner["spec"])):
        return False
    patch = {"metadata": {"annotations": annotations or {}}, "spec": changes}
    if problems := problems_of(merged(owner, patch), revisions):
        raise InvalidError(*problems)
    await _send(client, owner, patch, dry_run=dry_run)
    return True


def problems_of(manifest: Obj, revisions: Sequence[Revision]) -> list[Problem]:
    return review(manifest, revisions[-1].accepted.manifest if revisions else None).problems


async def _send(client: Client, owner: Obj, patch: Obj, *, dry_run: bool) -> None:
    """A rollout keeps writing status, so a conflict that left the spec alone is tried again."""
    first = meta = owner["metadata"]
    for _ in range(_TRIES):
        guarded = {"metadata": {k: meta[k] for k in ("uid", "resourceVersion")}}
        if notes := patch["metadata"]["annotations"]:
            guarded["metadata"]["annotations"] = notes
        try:
            body = patch | guarded
            await client.patch(kinds.SET, meta["namespace"], meta["name"], body, dry_run=dry_run)
        except ApiError as error:
            if error.status != 409:
                raise
        else:
            return
        meta = (await read_set(client, meta["namespace"], meta["name"]))["metadata"]
        if (meta["uid"], meta["generation"]) != (first["uid"], first["generation"]):
            break
    cause = f"{first['name']} was changed meanwhile"
    raise ClusterError(Problem("", cause, "look at it, and try again"))
