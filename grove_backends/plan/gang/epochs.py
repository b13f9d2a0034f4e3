"""Whether a gang's running pods are of its stored epoch, and that epoch if it was lost.

New pods are created only once the old ones have been deleted. So a role's live pods are all
retired or all current, and none is retired once status records that their successors were
scheduled. Until then, what most of their labels say decides for all.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from grove_backends.api import labels
from grove_backends.api.podgang import Cohort, Epoch
from grove_backends.objects.meta import labels_of, number, status_of
from grove_backends.plan.gang.census import OwnPods, unsettled
from grove_backends.plan.gang.copies import find_copy
from grove_backends.plan.gang.model import GangRequest, RoleStatus, incarnation
from grove_backends.plan.gang.observed import Objects
from grove_backends.plan.gang.pod import Pod, PodLabels
from grove_backends.plan.gang.records import Record, read_record

# How many of a role's live pods carry each set of labels.
Votes = Counter[PodLabels]


def votes_of(pods: Mapping[str, Pod]) -> Votes:
    votes = Counter([pod.labels for pod in unsettled(pods) if pod.live])
    for likeness, mask in pods.alike.items() if isinstance(pods, OwnPods) else ():
        votes[likeness.labels] += mask.bit_count()
    return votes


def has_started(request: GangRequest, epoch: Epoch) -> bool:
    """Whether it is on record that this epoch's pods were scheduled."""
    return epoch.recovered or status_of(request.stored).get("wholeEpoch") == epoch.number


def all_retired(request: GangRequest, epoch: Epoch, votes: Sequence[Votes]) -> bool:
    if epoch.number == 0 or has_started(request, epoch):
        return False
    said = _majority((tags.epoch, n) for role in votes for tags, n in role.items())
    if said is None:
        return _backend(votes) not in (None, epoch.backend)
    return said < epoch.number


def role_retired(epoch: Epoch, first_cohort: int, status: RoleStatus, votes: Votes) -> bool:
    once = status.scheduled_once
    if first_cohort == 0 or (once and once.incarnation == incarnation(epoch.number, first_cohort)):
        return False
    said = _majority((tags.cohort, n) for tags, n in votes.items())
    return said is not None and said < first_cohort


def read_or_recover(
    request: GangRequest, votes: Sequence[Votes], pods: Iterable[Pod], objects: Objects
) -> Record:
    """`pods` are all that the gang has had. `objects` are its scheduler's."""
    spec = request.stored["spec"] if request.stored else None
    spec = spec or find_copy(role.owner for role in request.roles) or {}
    record = read_record(spec)._replace(run=request.run)
    believed = record.epoch.backend and not _names_other_backend(request, record.epoch, votes)
    if believed and not _is_behind(request, record.epoch, votes, objects):
        return record
    if "epoch" not in spec:
        record = record._replace(restarts=request.restarts, suspended=request.suspended)
    return record._replace(epoch=_recover(request, votes, list(pods)), first_cohorts={})


def _names_other_backend(request: GangRequest, epoch: Epoch, votes: Sequence[Votes]) -> bool:
    """An epoch keeps its backend, so it was edited if its status and its pods agree on another."""
    reported = status_of(request.stored).get("backend", epoch.backend)
    return reported != epoch.backend and has_started(request, epoch) and reported == _backend(votes)


def _is_behind(
    request: GangRequest, epoch: Epoch, votes: Sequence[Votes], objects: Objects
) -> bool:
    """Whether pods run in cohorts that the PodGang has not reached, as when it was put back."""
    unborn = (epoch.number, epoch.next_cohort)
    ahead: Counter[tuple[int, int]] = Counter()
    for role in votes:
        for tags, n in role.items():
            if (place := (tags.epoch or 0, tags.cohort or 0)) >= unborn:
                ahead[place] += n
    if not ahead:
        return False
    if not has_started(request, epoch) and 2 * ahead.total() > sum(r.total() for r in votes):
        return True
    tagged = (labels_of(obj) for found in objects.values() for obj in found.values())
    return any((number(t.get(labels.EPOCH)), number(t.get(labels.COHORT))) in ahead for t in tagged)


def _recover(request: GangRequest, votes: Sequence[Votes], pods: Collection[Pod]) -> Epoch:
    """The epoch of a new PodGang: that of its running pods, if the PodGang was only lost."""
    if not any(votes):
        used = (pod.labels.epoch + 1 for pod in pods if pod.labels.epoch is not None)
        return Epoch(number=max(used, default=0), backend=request.backend)
    everyone = [pair for role in votes for pair in role.items()]
    minimums: dict[int, dict[str, int]] = {}
    usual = _majority((tags.cohort, n) for tags, n in everyone) or 0
    for role, role_votes in zip(request.roles, votes, strict=True):
        for cohort, share in _shares(role.minimum, role_votes, usual).items():
            minimums.setdefault(cohort, {})[role.name] = share
    owners = {role.owner["metadata"]["uid"] for role in request.roles if role.owner}
    return Epoch(
        number=_majority((tags.epoch, n) for tags, n in everyone) or 0,
        backend=_backend(votes) or request.backend,
        recovered=any(pod.live and pod.node and pod.owner_uid in owners for pod in pods),
        cohorts=[Cohort(id=id_, minimums=minimums[id_]) for id_ in sorted(minimums)],
        next_cohort=max(minimums) + 1,
    )


def _shares(minimum: int, votes: Votes, usual: int) -> Mapping[int, int]:
    """Spreads a role's minimum over the cohorts that its pods are in, the oldest first."""
    held: Counter[int] = Counter()
    for tags, n in votes.items():
        if tags.cohort is not None:
            held[tags.cohort] += n
    cohorts, shares = sorted(held) or ([usual] if votes else []), {}
    for cohort in cohorts:
        shares[cohort] = minimum if cohort == cohorts[-1] else min(minimum, held[cohort])
        minimum -= shares[cohort]
    return shares


def _backend(votes: Sequence[Votes]) -> str | None:
    totals: Counter[str] = Counter()
    for role in votes:
        for tags, n in role.items():
            totals[tags.backend] += n
    return max(filter(None, totals), key=lambda name: (totals[name], name), default=None)


def _majority(votes: Iterable[tuple[int | None, int]]) -> int | None:
    """A tie goes to the highest number, which retires nobody."""
    totals: Counter[int] = Counter()
    for value, n in votes:
        if value is not None:
            totals[value] += n
    return max(totals, key=lambda value: (totals[value], value), default=None)
