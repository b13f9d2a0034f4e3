"""Observes a gang. Ownership comes from the owner's UID, and membership from the PodGang."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain

from grove_backends.api.base import load
from grove_backends.api.podgang import Cohort, Epoch
from grove_backends.api.status import ScheduledOnce
from grove_backends.objects.meta import status_of
from grove_backends.objects.writes import Event
from grove_backends.plan.gang import census, epochs
from grove_backends.plan.gang.classification import Classifier
from grove_backends.plan.gang.finished import read_finished, read_finished_in
from grove_backends.plan.gang.hashes import read_templates
from grove_backends.plan.gang.model import Gang, GangRequest, Role, RoleRequest, RoleStatus
from grove_backends.plan.gang.observed import Objects
from grove_backends.plan.gang.pod import Pod
from grove_backends.plan.gang.pod_names import (
    assign_names,
    assign_with_extras,
    step_around_stuck,
    stored_extras,
    stored_names,
    with_adopted,
)
from grove_backends.plan.gang.records import Record
from grove_backends.plan.gang.roster import Roster, roster_of


def observe(
    requests: Sequence[GangRequest],
    pods: Mapping[str, Pod],
    objects: Mapping[str, Objects],
    stuck_before: float,
    unchanged: Mapping[str, Gang],
) -> list[Gang]:
    """A pod that no PodClique controls is ignored.

    `objects` are the schedulers', by gang. The `unchanged` gangs were observed before, with the
    same request, objects and pods of their own.
    """
    by_owner = census.by_owner(pods)
    stuck = {pod.name: pod for pod in census.unsettled(pods) if pod.is_stuck(stuck_before)}
    own = [
        [by_owner.pop(r.owner["metadata"]["uid"], {}) if r.owner else {} for r in request.roles]
        for request in requests
    ]
    by_owner.pop("", None)
    leftovers = defaultdict(list)
    for pod in sorted(chain.from_iterable(found.values() for found in by_owner.values())):
        leftovers[pod.labels.gang].append(pod)
    return [
        unchanged[r.name]
        if r.name in unchanged and r.name not in leftovers
        else _observe(r, found, leftovers[r.name], objects.get(r.name, {}), stuck, stuck_before)
        for r, found in zip(requests, own, strict=True)
    ]


def under(gang: Gang, record: Record) -> Gang:
    """The gang as it will be seen once its PodGang stores `record`."""
    own = [{found.pod.name: found.pod for found in role.pods()} for role in gang.roles]
    votes = [epochs.votes_of(pods) for pods in own]
    statuses = [role.status for role in gang.roles]
    classifiers = _classifiers(gang.request, record, statuses, votes, gang.stuck_before)
    roles = [
        classifier.role(role.pod_names, pods, role.extras)
        for classifier, role, pods in zip(classifiers, gang.roles, own, strict=True)
    ]
    return _gang(
        gang.request,
        record,
        roles,
        gang.leftovers,
        gang.shrinks,
        gang.stuck_before,
        gang.stepped_around,
        gang.events,
    )


def cohorts_by_role(epoch: Epoch) -> dict[str, list[Cohort]]:
    found = defaultdict(list)
    for cohort in epoch.cohorts:
        for role in cohort.minimums:
            found[role].append(cohort)
    return found


def _observe(
    request: GangRequest,
    own: Sequence[Mapping[str, Pod]],
    leftovers: Sequence[Pod],
    objects: Objects,
    stuck: Mapping[str, Pod],
    stuck_before: float,
) -> Gang:
    votes = [epochs.votes_of(pods) for pods in own]
    every_pod = chain(*(pods.values() for pods in own), leftovers)
    record = epochs.read_or_recover(request, votes, every_pod, objects)
    statuses = [_read_status(role) for role in request.roles]
    classifiers = _classifiers(request, record, statuses, votes, stuck_before)
    groups = request.stored["spec"].get("podgroups", ()) if request.stored else ()
    references = {group["name"]: group.get("podReferences", ()) for group in groups}
    roles, events, stepped_around, shrinks = [], [], [], False
    for role, classifier, pods in zip(request.roles, classifiers, own, strict=True):
        listed, finished = references.get(role.name, ()), classifier.finished
        if (roster := roster_of(listed)) and _stays(roster, role, pods, stuck):
            roles.append(classifier.role(roster, pods))
            continue
        marked = stored_extras(role.name, listed)
        if any("index" in r for r in listed) or any(
            pod.adopted_index is not None for pod in pods.values()
        ):
            listed = with_adopted(role, listed, pods, finished)
        stored = stored_names(role.name, listed)
        assign = partial(
            assign_names,
            pods=pods,
            finished=finished,
            is_retired=classifier.is_retired,
            is_current=classifier.is_current,
        )
        held, extras = assign_with_extras(role, stored, marked, pods, assign)
        if stuck:
            renamed, warnings = step_around_stuck(role.name, held, stuck, finished)
            stepped_around += [stuck[name] for i, name in held.items() if renamed[i] != name]
            events += warnings
            held = renamed
        if (had := len(stored) - len(marked)) > (size := role.size - role.extra):
            events.append(Event("ScaledIn", f"{role.name} goes from {had} pods to {size}"))
        if marked and (unused := sum(index not in held for index in marked)):
            events.append(Event("ExtraRemoved", f"{role.name} gives up {unused} extra pods"))
        shrinks |= len(stored) > role.size
        roles.append(classifier.role(held, pods, extras))
    return _gang(request, record, roles, leftovers, shrinks, stuck_before, stepped_around, events)


def _stays(
    roster: Roster, role: RoleRequest, pods: Mapping[str, Pod], stuck: Mapping[str, Pod]
) -> bool:
    """Whether every index keeps the name that the PodGang has for it."""
    return (
        len(roster) == role.size
        and not role.extra
        and not any(map(roster.names, stuck))
        and all(pod.adopted_index is None for pod in census.unsettled(pods))
        and not any(pod.live or pod.phase == "Succeeded" for pod in roster.unnamed(pods))
    )


def _read_status(role: RoleRequest) -> RoleStatus:
    status = status_of(role.owner)
    once = load(ScheduledOnce, status.get("scheduledOnce"))
    return RoleStatus(once, read_templates(status), read_finished(status), read_finished_in(status))


def _classifiers(
    request: GangRequest,
    record: Record,
    statuses: Sequence[RoleStatus],
    votes: Sequence[epochs.Votes],
    stuck_before: float,
) -> list[Classifier]:
    epoch, classifiers, singly = record.epoch, [], frozenset(record.epoch.retired_pods)
    all_retired, cohorts = epochs.all_retired(request, epoch, votes), cohorts_by_role(epoch)
    for role, status, role_votes in zip(request.roles, statuses, votes, strict=True):
        first = record.first_cohorts.get(role.name, 0)
        retired = all_retired or epochs.role_retired(epoch, first, status, role_votes)
        usable = {cohort.id: cohort for cohort in cohorts[role.name] if cohort.id >= first}
        classifiers.append(
            Classifier(role, status, epoch, first, usable, retired, stuck_before, singly)
        )
    return classifiers


def _gang(
    request: GangRequest,
    record: Record,
    roles: Sequence[Role],
    leftovers: Sequence[Pod],
    shrinks: bool,
    stuck_before: float,
    stepped_around: Sequence[Pod],
    events: Sequence[Event],
) -> Gang:
    epoch = record.epoch
    members = [member for role in roles for member, _ in role.tally()]
    others = [*(other.pod for role in roles for other in role.others), *leftovers]
    in_use: set[tuple[int | None, int | None]] = {
        (epoch.number, cohort) for cohort in {member.cohort for member in members}
    }
    halted = request.halted or record.halts
    frees_quota = halted or any(role.in_job for role in request.roles[:1])
    for pod in others:
        # Some schedulers count a group against its queue for as long as it exists.
        if (frees_quota and pod.ended) or (halted and pod.is_stuck(stuck_before)):
            continue
        place = (pod.labels.epoch, pod.labels.cohort)
        # A finished pod stays for good, and must not keep every old object with it.
        if pod.phase != "Succeeded" or None not in place:
            in_use.add(place)
    scheduled = all(role.scheduled for role in roles)
    retiring = any(role.is_retiring for role in roles)
    placed = any(role.holds_nodes for role in roles)
    done = any(role.finished for role in roles) and not any(role.unfinished for role in roles)
    return Gang(
        request=request,
        name=request.name,
        stored=request.stored,
        record=record,
        epoch=epoch,
        roles=roles,
        leftovers=leftovers,
        in_use=frozenset(in_use),
        scheduled=scheduled,
        available=all(role.available for role in roles),
        was_scheduled=epochs.has_started(request, epoch)
        or (scheduled and (placed or done) and not retiring),
        holds_nodes=placed or any(pod.node and pod.live for pod in others),
        finished=done,
        labelled=all(
            (member.pod.labels.epoch, member.pod.labels.cohort) == (epoch.number, member.cohort)
            for member in members
            if member.mislabelled
        ),
        shrinks=shrinks,
        stuck_before=stuck_before,
        stepped_around=stepped_around,
        events=events,
    )
