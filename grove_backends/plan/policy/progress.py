"""How far an update or a switch has come. This is observation: it asks for nothing."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from grove_backends.api.base import load
from grove_backends.api.podclique import SelectedPods
from grove_backends.api.scalinggroup import SelectedReplicas
from grove_backends.api.types import Obj
from grove_backends.objects.meta import status_of
from grove_backends.objects.writes import Event
from grove_backends.plan.gang.model import Gang, Role, State
from grove_backends.plan.gang.pod_names import index_of
from grove_backends.plan.policy.replica import Presence, Replica, roles_of

POD_SELECTION = "readyPodsSelectedToUpdate"
UNIT_SELECTION = "readyReplicaIndicesSelectedToUpdate"
NO_POD, NO_UNIT = SelectedPods(), SelectedReplicas()
_COMPLETED_KEPT = 100

S = TypeVar("S", SelectedPods, SelectedReplicas)


class CliqueProgress(NamedTuple):
    updating: bool = False
    selection: SelectedPods = NO_POD


class GroupProgress(NamedTuple):
    updating: bool = False
    selection: SelectedReplicas = NO_UNIT


def clique_progress(role: Role, *, settling: bool = False) -> CliqueProgress:
    """Of a standalone clique whose outdated pods are to be replaced."""
    status, latest = status_of(role.request.owner), role.request.latest
    progress = status.get("updateProgress", {})
    selection = load(SelectedPods, progress.get(POD_SELECTION)) or NO_POD
    if selection.current is not None:
        selection = _without(selection, _pod_steps_done(role.without_extras(), selection))
    begun = status.get("currentPodTemplateHash", latest) != latest or is_open(progress)
    unsettled = selection.current is not None or not role.available or is_unproven(role) or settling
    return CliqueProgress(role.is_outdated or bool(role.extras) or (begun and unsettled), selection)


def group_progress(
    stored: Obj | None, units: Sequence[Sequence[Role]], *, available: bool, extra: int = 0
) -> GroupProgress:
    """Of a scaling group whose outdated pods are to be replaced."""
    status = status_of(stored)
    progress = status.get("updateProgress", {})
    selection = load(SelectedReplicas, progress.get(UNIT_SELECTION)) or NO_UNIT
    own = range(len(units) - extra)
    done = [i for i in selection.under_way if i not in own or _unit_step_done(units[i])]
    selection = _without(selection, done)
    unsettled = is_open(progress) and (selection.current is not None or not available)
    return GroupProgress(unsettled or extra > 0 or any(map(is_unit_outdated, units)), selection)


def is_unit_outdated(unit: Sequence[Role]) -> bool:
    """A group's replica is updated whole, so that leader and workers always match."""
    outdated = any(r.is_outdated or r.template_hash != r.request.latest for r in unit)
    return (outdated or unit[0].request.misshapen) and any(role.filled for role in unit)


def is_unproven(role: Role) -> bool:
    """Whether a new pod has a node and is not ready, which may be its template's fault."""
    return role.bound > role.ready and any(
        member.state in (State.STARTING, State.FAILING)
        and member.template_hash == role.request.latest
        for member in role.unsettled()
    )


def is_moving(replica: Replica, gang: Gang) -> bool:
    """Whether it was running when it moved, and does not serve again yet."""
    return bool(gang.epoch.moved_from) and not gang.serving and not replica.wants_move(gang)


def moving_event(gang: Gang) -> Event:
    source, target = gang.epoch.backend, gang.request.backend
    message = f"Gang {gang.name} moves from {source} to {target}"
    return Event("GangMoving", message, backends=(source, target))


def has_pods_to_replace(replica: Replica) -> bool:
    """Whether an update or a switch is unfinished, even if it can take no step now."""
    if replica.rules.frozen or replica.job or replica.base.halted:
        return False
    leaving = any(part.presence is Presence.LEAVING for part in replica.parts())
    if not replica.rules.on_delete and (leaving or any(map(replica.wants_move, replica.gangs))):
        return True
    return has_outdated_pods(replica)


def has_outdated_pods(replica: Replica) -> bool:
    """Of those that an update is to replace."""
    units = (unit for group in replica.groups if group.updating for unit in group.units)
    return any(
        clique.updating and clique.role.is_outdated and replica.may_restart(clique.gang)
        for clique in replica.standalone
    ) or any(is_unit_outdated(roles_of(u)) and replica.may_restart(u[0].gang) for u in units)


def _without(selection: S, done: Sequence[str | int]) -> S:
    if not done:
        return selection
    ended, completed = set(done), [*selection.completed, *done][-_COMPLETED_KEPT:]
    if not (left := [step for step in selection.under_way if step not in ended]):
        return type(selection)().model_copy(update={"completed": completed})
    return selection.model_copy(update={**choose(left), "completed": completed})


def is_stored(selection: SelectedPods | SelectedReplicas, stored: Obj) -> bool:
    """Whether the selection in a status has the same steps under way."""
    steps = stored.get("current"), stored.get("further", [])
    return steps == (selection.current, selection.further)


def choose(steps: Sequence[str | int]) -> Obj:
    """The fields of a selection that has these steps under way."""
    return {"current": steps[0] if steps else None, "further": [*steps[1:]]}


def _pod_steps_done(role: Role, selection: SelectedPods) -> list[str]:
    done, unplaced, unready, latest = [], [], 0, role.request.latest
    outdated = {member.pod.uid for member in role.outdated}
    for pod in selection.under_way:
        index = index_of(role.name, pod)
        if index is None or index not in role.pod_names:
            done.append(pod)
        elif finished := role.finished.get(index):
            done += [pod] if finished.template_hash == latest else []
        elif (member := role.members.get(index)) and member.pod.uid in outdated:
            continue
        elif member is None or member.state is State.PENDING:
            unplaced.append(pod)
        elif member.state is State.READY:
            done.append(pod)
        else:
            unready += 1
    # Spares that were waiting for room may have taken the freed places instead.
    before = role.size if selection.ready_before is None else selection.ready_before
    return done + unplaced[max(0, before - role.ready - unready) :]


def _unit_step_done(unit: Sequence[Role]) -> bool:
    settled = all(role.available and not is_unproven(role) for role in unit)
    return settled and not is_unit_outdated(unit)


def is_open(progress: Obj) -> bool:
    """Whether the `updateProgress` of a status is of an update that has not ended."""
    return bool(progress and "updateEndedAt" not in progress)
