"""Classifies each pod of one role, once. No other module reads a live pod's labels."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from grove_backends.api.podgang import Cohort, Epoch
from grove_backends.plan.gang.census import Likeness, Mask, OwnPods, indices_in
from grove_backends.plan.gang.hashes import hash_by_age, hash_of_role, is_recorded
from grove_backends.plan.gang.model import (
    Classified,
    Finished,
    Members,
    Role,
    RoleRequest,
    RoleStatus,
    State,
    incarnation,
    settled_member,
)
from grove_backends.plan.gang.pod import CLIQUE_LABELS, Pod, PodLabels
from grove_backends.plan.gang.roster import Roster

# Settled members, each with how many it stands for.
_Samples = Sequence[tuple[Classified, int]]


@dataclass(slots=True)
class Classifier:
    request: RoleRequest
    status: RoleStatus
    epoch: Epoch
    first_cohort: int
    # The cohorts that its pods may be in, by id.
    cohorts: Mapping[int, Cohort]
    # All its live pods are from before a restart.
    retired: bool
    stuck_before: float
    # The UIDs of single pods that a step has retired.
    retired_pods: frozenset[str] = frozenset()
    # The indices that are on record as finished, and that no restart has called back.
    finished: Mapping[int, Finished] = field(init=False)

    def __post_init__(self) -> None:
        request, status = self.request, self.status
        self.finished = status.finished
        if request.done:
            lacking = dict.fromkeys(range(request.size), Finished(request.latest, ""))
            self.finished = {**lacking, **status.finished}
        elif request.in_job and status.finished_in != incarnation(
            self.epoch.number, self.first_cohort
        ):
            self.finished = {}

    def is_retired(self, pod: Pod) -> bool:
        tags = pod.labels
        if pod.uid in self.retired_pods or (self.retired if pod.live else self._is_earlier(tags)):
            return True
        cohort = None if pod.node or tags.cohort is None else self.cohorts.get(tags.cohort)
        return cohort is not None and cohort.closed

    def is_current(self, pod: Pod) -> bool:
        request = self.request
        return self._template_hash(pod) == request.latest and pod.uid not in request.strays

    def role(
        self, pod_names: Mapping[int, str], pods: Mapping[str, Pod], extras: Sequence[int] = ()
    ) -> Role:
        if not (isinstance(pod_names, Roster) and isinstance(pods, OwnPods)):
            return self._counted(pod_names, *self._one_by_one(pod_names, pods, ()), extras)
        alike = self._needing_nothing(pod_names, pods)
        samples = [
            (settled_member(pods[pod_names[next(indices_in(mask))]]), mask.bit_count())
            for mask in alike.values()
        ]
        named = pod_names.apart_from(sum(alike.values()))
        unsettled, others, finished = self._one_by_one(named, pods.apart_from(alike), samples)
        role = self._counted(pod_names, unsettled, others, finished, extras, samples)
        return replace(role, members=Members(pod_names, pods, samples, named.keys(), unsettled))

    def _needing_nothing(self, roster: Roster, pods: OwnPods) -> dict[Likeness, Mask]:
        """The settled pods that are members, up to date and rightly labelled."""
        request = self.request
        if self.retired or self.retired_pods or request.strays:
            return {}
        return {
            likeness: named
            for likeness, mask in pods.alike.items()
            if (likeness.clique, likeness.labels.template_hash) == (request.name, request.latest)
            and likeness.offset in (None, request.offset)
            and self._is_sound(likeness.labels)
            and (named := mask & roster.usual)
        }

    def _one_by_one(
        self, pod_names: Mapping[int, str], pods: Mapping[str, Pod], settled: _Samples
    ) -> tuple[dict[int, Classified], list[Classified], dict[int, Finished]]:
        """The members, the other pods and the finished indices."""
        members: dict[int, Classified] = {}
        others, finished, mislabelled = [], {}, {}
        sound: dict[PodLabels, bool] = {}
        recorded, named = self.finished, 0
        retiring = self.retired or self.retired_pods
        for index, name in pod_names.items():
            if (pod := pods.get(name)) is None:
                if index in recorded:
                    finished[index] = recorded[index]
                continue
            named += 1
            if not pod.live or ((retiring or not pod.node) and self.is_retired(pod)):
                others.append(other := self._other(pod, index))
                if other.state is State.FINISHED:
                    finished[index] = recorded.get(index) or Finished(other.template_hash, pod.node)
                continue
            tags = pod.labels
            if (is_sound := sound.get(tags)) is None:
                is_sound = sound[tags] = self._is_sound(tags)
            if is_sound and pod.index_label == index:
                members[index] = Classified(
                    pod, _member_state(pod), index, tags.cohort, tags.template_hash
                )
            else:
                mislabelled[index] = pod
        if mislabelled:
            members.update(self._mislabelled(mislabelled, members, settled))
            members = {index: members[index] for index in pod_names if index in members}
        if named < len(pods):
            unnamed = sorted(pods.keys() - pod_names.values())
            others += [self._other(pods[name], None) for name in unnamed]
        return members, others, finished

    def _counted(
        self,
        pod_names: Mapping[int, str],
        members: Mapping[int, Classified],
        others: Sequence[Classified],
        finished: Mapping[int, Finished],
        extras: Sequence[int],
        settled: _Samples = (),
    ) -> Role:
        serving = len(finished) + sum(count for _, count in settled)
        request, latest, strays = self.request, self.request.latest, self.request.strays
        states = [member.state for member in members.values()]
        outdated = [m for m in members.values() if m.template_hash != latest or m.pod.uid in strays]
        return Role(
            request=request,
            status=self.status,
            name=request.name,
            size=request.size,
            minimum=request.minimum,
            first_cohort=self.first_cohort,
            pod_names=pod_names,
            members=members,
            others=others,
            finished=finished,
            outdated=outdated,
            outdated_finished=[]
            if request.in_job
            else [i for i, done in finished.items() if done.template_hash != latest],
            template_hash=hash_of_role(
                request, self.status.templates, outdated, has_members=bool(members or settled)
            ),
            bound=len(states) - states.count(State.PENDING) + serving,
            ready=states.count(State.READY) + serving,
            failing=states.count(State.FAILING),
            extras=extras,
        )

    def _other(self, pod: Pod, index: int | None) -> Classified:
        retired = self.is_retired(pod)
        runs_again = retired and self.request.in_job
        succeeded = pod.phase == "Succeeded" and pod.deleted_at is None and not runs_again
        if index is not None and not pod.live and (succeeded or index in self.finished):
            state = State.FINISHED
        elif pod.deleted_at is not None:
            state = State.STUCK if pod.deleted_at <= self.stuck_before else State.TERMINATING
        elif index is None:
            state = State.SURPLUS
        elif retired and not (pod.given_up and pod.labels.epoch == self.epoch.number):
            state = State.RETIRED
        else:
            # One that its scheduler gave up is replaced with back-off, though its cohort is closed.
            state = State.FAILED
        stays = state in (State.FINISHED, State.FAILED) and pod.deleted_at is None
        return Classified(
            pod,
            state,
            index,
            None if retired else pod.labels.cohort,
            self._template_hash(pod) if state is State.FINISHED else pod.labels.template_hash,
            mislabelled=stays and not self._names_clique(pod.labels),
        )

    def _mislabelled(
        self, pods: Mapping[int, Pod], members: Mapping[int, Classified], settled: _Samples
    ) -> Iterator[tuple[int, Classified]]:
        """A pod whose label names no cohort of the role is given one that lacks a pod."""
        cohorts = {index: pod.labels.cohort for index, pod in pods.items()}
        held = Counter([*cohorts.values(), *(member.cohort for member in members.values())])
        for member, count in settled:
            held[member.cohort] += count
        lacking = (
            id_
            for id_, cohort in self.cohorts.items()
            for _ in range(cohort.minimums[self.request.name] - held[id_])
        )
        last = max(self.cohorts, default=None)
        for index, pod in pods.items():
            cohort = cohorts[index]
            if cohort is None or (self.cohorts and cohort not in self.cohorts):
                cohort = next(lacking, last)
            state, template_hash = _member_state(pod), self._template_hash(pod)
            yield index, Classified(pod, state, index, cohort, template_hash, mislabelled=True)

    def _is_sound(self, tags: PodLabels) -> bool:
        return (
            (tags.epoch, tags.backend) == (self.epoch.number, self.epoch.backend)
            and (tags.cohort in self.cohorts or (tags.cohort is not None and not self.cohorts))
            and self._is_known(tags.template_hash)
            and self._names_clique(tags)
        )

    def _names_clique(self, tags: PodLabels) -> bool:
        wanted = self.request.labels
        return tuple(map(wanted.get, CLIQUE_LABELS, tags.of_clique)) == tags.of_clique

    def _is_earlier(self, tags: PodLabels) -> bool:
        if tags.epoch is None or tags.cohort is None:
            return False
        return (tags.epoch, tags.cohort) < (self.epoch.number, self.first_cohort)

    def _is_known(self, template_hash: str) -> bool:
        latest = self.request.latest
        return template_hash == latest or is_recorded(template_hash, self.status.templates)

    def _template_hash(self, pod: Pod) -> str:
        if self._is_known(pod.labels.template_hash):
            return pod.labels.template_hash
        return hash_by_age(pod.created_at, self.request, self.status.templates)


def _member_state(pod: Pod) -> State:
    if pod.ready:
        return State.READY
    if not pod.node:
        return State.PENDING
    return State.FAILING if pod.failing else State.STARTING
