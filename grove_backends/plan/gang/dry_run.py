"""Asks the API server whether it would take a pod, before anything is staked on it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from grove_backends.api import labels, names
from grove_backends.api.types import Obj
from grove_backends.backends.core.registry import Registry
from grove_backends.backends.core.translation import Translation
from grove_backends.objects import kinds, quota
from grove_backends.objects.kinds import Kind
from grove_backends.objects.meta import status_of
from grove_backends.objects.writes import Plan
from grove_backends.plan.gang.defaults import as_admitted, injected_into
from grove_backends.plan.gang.model import Gang, Role
from grove_backends.plan.gang.observed import Observed, Waiting
from grove_backends.plan.gang.pod import Pod
from grove_backends.plan.gang.pods import at_index
from grove_backends.plan.gang.quota import Ledger
from grove_backends.plan.gang.waiting import name_conflict
from grove_backends.plan.gang.workload import Workload

_NO_ROOM_FOR_SUCCESSORS = "its new pods would exceed a ResourceQuota, so the running ones are kept"


class Succession(NamedTuple):
    """Pods of one role that are to go, and how many must be able to take their place."""

    backend: str
    # The name of its clique's template. Roles that have the same share one dry run.
    template: str
    leaving: Sequence[Pod]
    successors: int


def is_strict(role: Role, template_hash: str) -> bool:
    """A field that the cluster would drop is refused, unless pods have run without it before."""
    status = status_of(role.request.owner)
    has_run = role.status.scheduled_once and status.get("currentPodTemplateHash") == template_hash
    return not (has_run or any(m.template_hash == template_hash for m, _ in role.tally()))


class DryRuns:
    """Each check plans a dry run if none has passed in this pass, and says whether one has."""

    def __init__(self, plan: Plan, observed: Observed, registry: Registry) -> None:
        self._plan, self._observed, self._registry = plan, observed, registry
        self._planned: set[str] = set()
        self.ledger = Ledger(plan, observed)
        # Why the API server would refuse them, by the name of the role or the gang.
        self.pods_refused: dict[str, Waiting] = {}
        self.objects_refused: dict[str, Waiting] = {}

    def successors(self, roles: Mapping[tuple[Gang, Role], Succession], owner: Workload) -> bool:
        """Whether they would be admitted, and fit the quotas once their predecessors have gone."""
        passed = [self._successor(gang, role, step, owner) for (gang, role), step in roles.items()]
        steps = {role: step for (_, role), step in roles.items()}
        return all(passed) and (not self.ledger or self._fit(steps, owner))

    def first_pod(
        self, trial: str, pod: Obj, marks: Collection[str], *, strict: bool
    ) -> bool | Waiting:
        """For a pod whose name is free. A refusal is returned as it is."""
        if trial in self._observed.passed_dry_runs:
            return True
        self._try(kinds.POD, trial, pod, marks, strict=strict)
        return self._observed.refusals.get((kinds.POD.kind, trial), False)

    def objects(self, gang: Gang, translation: Translation) -> bool:
        """Only the first is tried: a later one may refer to it."""
        trial = f"{gang.name}/{gang.request.backend}"
        if not translation.objects or trial in self._observed.passed_dry_runs:
            return True
        kind, obj = translation.objects[0]
        if refusal := self._observed.refusals.get((kind.kind, trial)):
            self.objects_refused[gang.name] = refusal
        self._try(kind, trial, obj)
        return False

    def _successor(self, gang: Gang, role: Role, step: Succession, owner: Workload) -> bool:
        if role.request.owner is None or not role.pod_names:
            return True
        if obstacle := owner.missing_api(role) or self._names_taken(role, role.request.owner):
            self.pods_refused[role.name] = obstacle
            return False
        if (trial := _trial(role, step)) in self._observed.passed_dry_runs:
            return True
        if refusal := self._observed.refusals.get((kinds.POD.kind, trial)):
            self.pods_refused[role.name] = refusal
        if trial not in self._planned:
            # Without the backend's marks: a webhook may look for the group, which comes later.
            pod = owner.pod(role, template := owner.template(role))
            place = {labels.BACKEND: step.backend, labels.EPOCH: str(gang.epoch.number)}
            pod["metadata"]["labels"].update(place)
            if known := self._registry.get(step.backend):
                pod["spec"]["schedulerName"] = self._registry.scheduler_names(known)[0]
            pod = at_index(pod, role, min(role.pod_names), owner)
            if self.ledger:
                # Only under a free name does the reply show what admission adds to the pod.
                pod["metadata"]["name"] = f"{names.pod(role.name, min(role.pod_names))}-next"
            self._try(kinds.POD, trial, pod, strict=is_strict(role, template.hash))
        return False

    def _fit(self, steps: Mapping[Role, Succession], owner: Workload) -> bool:
        alike = defaultdict(list)
        for role, step in steps.items():
            hashes = {found.pod.name: found.template_hash for found in role.pods()}
            for pod in step.leaving:
                alike[step.template, hashes[pod.name]].append(pod)
        freed = {key: self.ledger.freed_by(pods) for key, pods in alike.items()}
        if None in freed.values():
            return False
        demand, injected = {}, {}
        for (template, template_hash), (pod, *_) in alike.items():
            if made_from := owner.known_template(template_hash):
                admitted = self._observed.fetched[kinds.POD, pod.name] or {}
                injected[template] = injected_into(admitted["spec"], made_from.pod_spec)
        for role, step in steps.items():
            written, added = owner.template(role).pod_spec, injected.get(step.template, {})
            if (spec := as_admitted(self._plan, self._observed, written, added)) is None:
                return False
            demand[role] = step.successors, self.ledger.usage(spec, _trial(role, step))
        total = quota.total((1, usage or {}) for usage in freed.values())
        leaving = {role: len(step.leaving) for role, step in steps.items()}
        if shortage := self.ledger.take_step(demand, leaving, total):
            refusal = self.ledger.refuse(_NO_ROOM_FOR_SUCCESSORS, shortage)
            self.pods_refused.update((role.name, refusal) for role in steps)
        return not shortage

    def _names_taken(self, role: Role, clique: Obj) -> Waiting | None:
        """A dry run cannot tell: the pod that is to go holds its successor's name too."""
        named = filter(None, map(self._observed.pods.get, role.pod_names.values()))
        taken = [p for p in named if p.owner_uid != clique["metadata"]["uid"] and not p.deleted_at]
        return name_conflict(role, taken[0]) if role.size - len(taken) < role.minimum else None

    def _try(
        self, kind: Kind, trial: str, obj: Obj, marks: Collection[str] = (), *, strict: bool = False
    ) -> None:
        if trial not in self._planned:
            self._planned.add(trial)
            self._plan.dry_run(kind, trial, obj, strict=strict, marks=marks)


def _trial(role: Role, step: Succession) -> str:
    return f"{step.template}/{role.request.latest}/{step.backend}"
