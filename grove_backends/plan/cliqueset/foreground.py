"""Has foreground deletion wait for children that stored format 1 made without saying so."""

from collections.abc import Iterator
from itertools import islice

from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.meta import is_deleted, owner_reference
from grove_backends.objects.writes import Plan, Write
from grove_backends.plan.gang.census import unsettled
from grove_backends.plan.gang.observed import Observed

_PATCHES_PER_PLAN = 500
_OWNERS = (kinds.GROUP, kinds.CLIQUE, kinds.GANG)


def block_owner_deletion(plan: Plan, owner: Obj, observed: Observed) -> None:
    """Call it last: it leaves alone what the plan changes already, and waits for any other work."""
    if any(
        write.verb != "status" and write.target not in observed.refusals for write in plan.writes
    ):
        return
    planned = {write.target for write in plan.writes if write.verb != "status"}
    patches = (w for w in _patches(Plan(plan.now), owner, observed) if w.target not in planned)
    found = list(islice(patches, _PATCHES_PER_PLAN))
    # If the cluster refuses one it will refuse the next, so only that one is tried again.
    plan.writes += [write for write in found if write.target in observed.refusals][:1] or found


def _patches(scratch: Plan, owner: Obj, observed: Observed) -> Iterator[Write]:
    stored = (obj for kind in _OWNERS for obj in observed.of(kind).values())
    owners = {obj["metadata"]["uid"]: obj for obj in (owner, *stored) if not is_deleted(obj)}
    for kind, found in observed.objects.items():
        # A revision cannot be patched. The set replaces it.
        for obj in () if kind in (kinds.REVISION, kinds.POD) else found.values():
            references = obj["metadata"].get("ownerReferences", ())
            if any(r["uid"] in owners and "blockOwnerDeletion" not in r for r in references):
                block = {"blockOwnerDeletion": True}
                fixed = [{**block, **r} if r["uid"] in owners else r for r in references]
                scratch.patch(kind, obj, {"metadata": {"ownerReferences": fixed}})
                yield scratch.writes.pop()
    for pod in unsettled(observed.pods):
        if not pod.blocks_owner_deletion and pod.deleted_at is None and pod.owner_uid in owners:
            fixed = [owner_reference(owners[pod.owner_uid]), *pod.other_owners]
            scratch.patch_pod(pod, {"ownerReferences": fixed, "resourceVersion": pod.version})
            yield scratch.writes.pop()
