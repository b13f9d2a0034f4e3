"""Tells a pod that was lost from one that has yet to be created, for roles that restart together.

The PodGang records which indexes have had a pod, so a loss is known even if nobody saw it. A pod
that goes before it or any peer has had a node ran nothing, and is simply created again.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from grove_backends.api.podgang import Attendance, Epoch
from grove_backends.objects import kinds
from grove_backends.objects.indexes import read_indexes, write_indexes
from grove_backends.objects.writes import Witness
from grove_backends.plan.gang.model import Gang, Role, State
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.pod import Pod
from grove_backends.plan.gang.pod_names import index_of_pod

_NOBODY = Attendance()


class Loss(NamedTuple):
    name: str
    # As it was last seen, if it has failed or was seen to go.
    pod: Pod | None
    witness: Witness


def losses_of(gang: Gang, observed: Observed) -> Mapping[str, Sequence[Loss]]:
    """By role."""
    if gang.halted or not (roles := _watched(gang)):
        return {}
    placed = _placed_peers(gang, roles)
    return {
        role.name: list(_losses(gang, role, observed, role.request.peers in placed))
        for role in roles
        if role.filled < role.size
    }


def restarts_of(role: Role) -> int:
    return sum(member.pod.crashes.restarts for member in role.unsettled() if member.pod.crashes)


def has_crashed(gang: Gang, role: Role) -> bool:
    """Whether a container has restarted since the role came under OnContainerRestart."""
    before = _entry(gang, role).restarts
    return role.request.counts_restarts and before is not None and restarts_of(role) > before


def has_had_nodes(gang: Gang, role: Role) -> bool:
    """Whether any pod of the role's present run has."""
    others = (other.pod.node for other in role.others if other.cohort is not None)
    return bool(role.bound or _entry(gang, role).bound or any(others))


def take_attendance(gang: Gang, withdrawn: Collection[str]) -> Gang:
    """`withdrawn` are the UIDs of pods that we are about to delete."""
    roles = _watched(gang)
    if not (roles or gang.epoch.attendance):
        return gang
    placed = _placed_peers(gang, roles)
    entries = {r.name: _next_entry(gang, r, withdrawn, r.request.peers in placed) for r in roles}
    kept = {name: entry for name, entry in entries.items() if entry != _NOBODY}
    record = gang.record.with_epoch(attendance=kept)
    return replace(gang, record=record, epoch=record.epoch)


def only_grows(before: Epoch, after: Epoch) -> bool:
    """Whether no index is struck off. Pods need not wait for such a change to be stored."""
    return all(
        _indexes(entry) <= _indexes(after.attendance.get(role, _NOBODY))
        for role, entry in before.attendance.items()
    )


def _watched(gang: Gang) -> list[Role]:
    return [r for r in gang.roles if r.request.peers is not None and not r.request.done]


def _placed_peers(gang: Gang, roles: Sequence[Role]) -> set[str | None]:
    return {role.request.peers for role in roles if has_had_nodes(gang, role)}


def _entry(gang: Gang, role: Role) -> Attendance:
    entry = gang.epoch.attendance.get(role.name, _NOBODY)
    return entry if entry.clique == _clique_of(role) else _NOBODY


def _clique_of(role: Role) -> str:
    """In a service, pods that went with their PodClique were scaled away, and are no loss."""
    owner = role.request.owner
    return owner["metadata"]["uid"][-8:] if owner and not role.request.in_job else ""


def _indexes(entry: Attendance) -> set[int]:
    return read_indexes(entry.bound) | read_indexes(entry.created)


def _expected(gang: Gang, role: Role, placed: bool) -> set[int]:
    """The indexes that cannot be vacant without a loss."""
    entry = _entry(gang, role)
    found = _indexes(entry) if placed else set()
    for other in role.others:
        if other.state is State.FAILED and other.pod.node and other.pod_index is not None:
            found.add(other.pod_index)
        elif other.state is State.RETIRED and not other.pod.node:
            found.discard(other.pod_index)  # Its cohort was closed before it had a node.
    return found & role.pod_names.keys()


def _next_entry(gang: Gang, role: Role, withdrawn: Collection[str], placed: bool) -> Attendance:
    request = role.request
    if not (request.owner or request.in_job):
        return _NOBODY
    pending = {m.pod_index or 0: m.pod for m in role.unsettled() if m.state is State.PENDING}
    bound = _expected(gang, role, placed).union(role.members, role.finished).difference(pending)
    created = () if placed else (i for i, pod in pending.items() if pod.uid not in withdrawn)
    before, restarts = _entry(gang, role).restarts, None
    if request.counts_restarts:
        restarts = restarts_of(role) if before is None else min(before, restarts_of(role))
    return Attendance(
        clique=_clique_of(role),
        created=write_indexes(created),
        # Outside a job, a finished pod is deleted to have it run again.
        bound=write_indexes(bound if request.in_job else bound.difference(role.finished)),
        restarts=restarts,
    )


def _losses(gang: Gang, role: Role, observed: Observed, placed: bool) -> Iterator[Loss]:
    expected = _expected(gang, role, placed)
    current = (other for other in role.others if other.cohort is not None or other.pod.given_up)
    ended = {index_of_pod(role.name, other.pod): other.pod for other in current}
    if role.request.in_job:
        expected.update(o.pod_index or 0 for o in role.others if o.state is State.FAILED)
    for index in expected.intersection(role.vacant()):
        name = role.pod_names[index]
        holder = observed.pods.get(name)
        if holder and holder.deleted_at is None and holder.phase != "Failed":
            continue  # It is well, and only its PodClique is out of sight.
        pod = ended.get(index) or _departed(gang, role, observed.departed.get(name))
        witness = Witness(kinds.POD, name, holder.version if holder else None)
        yield Loss(pod.name if pod else name, pod, witness)


def _departed(gang: Gang, role: Role, pod: Pod | None) -> Pod | None:
    owner = role.request.owner
    if pod is None or owner is None or pod.owner_uid != owner["metadata"]["uid"]:
        return None
    tags = pod.labels
    current = tags.epoch == gang.epoch.number and (tags.cohort or 0) >= role.first_cohort
    return pod if current else None
