"""The calls that bring a backend's service in line with a PodGang, and what pods wait for.

As with writes, nothing is pending: each plan asks again for whatever is not yet known to be done.
"""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from grove_backends.api.podgang import Epoch
from grove_backends.api.types import Obj
from grove_backends.backends.base import Backend
from grove_backends.backends.core.translation import Translation
from grove_backends.backends.diagnosis import classify
from grove_backends.backends.gang import place_of
from grove_backends.objects.writes import Call, Plan
from grove_backends.plan.gang.observed import Waiting
from grove_backends.plan.gang.waiting import UNPLACED
from grove_backends.plan.world import Prepared, World

HOOK_FAILED = "BackendFailed"
# A running gang reports its service only after this many in a row.
_FAILURES_FORGIVEN = 2


class Awaited(NamedTuple):
    why: Waiting
    # The service has taken the gang, and is only not ready for it.
    answered: bool


def plan_calls(
    plan: Plan,
    podgang: Obj,
    epoch: Epoch,
    wanted: Mapping[int, Translation],
    in_place: Collection[int],
    in_use: Callable[[int | None, int | None], bool],
    world: World,
) -> dict[int, Awaited]:
    """Returns the cohorts that the service is not ready for. Those `in_place` have objects."""
    if world.prepared is None:
        return {}
    meta, awaited = podgang["metadata"], {}
    unwanted = dict(world.prepared(meta["namespace"], meta["name"]))
    version = meta["uid"], meta["generation"]
    for id_, translation in wanted.items():
        if (gang := translation.to_prepare) is None:
            continue
        known = unwanted.pop((epoch.backend, gang.name), None)
        is_current = known is not None and (known.gang is gang or known.gang == gang)
        if not is_current and id_ in in_place:
            plan.calls.append(Call("prepare_gang", epoch.backend, gang, version))
        if not (known and is_current and known.state.ready):
            awaited[id_] = Awaited(_why(epoch.backend, known), bool(known and known.gang))
    for (backend, name), known in unwanted.items():
        if not in_use(*place_of(name)):
            plan.calls.append(Call("release_gang", backend, known.state, version))
    return awaited


def lapsed(backend: Backend, translation: Translation, world: World) -> str | None:
    """Why the service no longer stands behind a gang that has pods."""
    if not (world.prepared and (gang := translation.to_prepare)):
        return None
    known = world.prepared(gang.namespace, gang.podgang).get((backend.name, gang.name))
    if known and known.failures > _FAILURES_FORGIVEN:
        return known.failure
    if known and not (known.failures or known.state.ready):
        return f"the service of {backend.name} is not ready for {gang.name}: {known.state.message}"
    return None


def _why(backend: str, known: Prepared | None) -> Waiting:
    if known and known.failure:
        return Waiting(HOOK_FAILED, known.failure)
    message = known.state.message if known else ""
    if (found := classify([message])) and found.reason in UNPLACED:
        return Waiting(found.reason, UNPLACED[found.reason], message)
    return Waiting("Unscheduled", f"the {backend} backend's service is not ready for it", message)
