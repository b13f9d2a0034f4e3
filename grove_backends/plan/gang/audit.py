"""Compares what a backend promised with the pods as they were admitted and bound.

Its findings go to status and nowhere else: no policy reads them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from grove_backends.api.podgang import Cohort
from grove_backends.api.quantity import parse_quantity
from grove_backends.backends import requirements as asks
from grove_backends.backends.base import Backend, defines
from grove_backends.backends.core.translation import Translation, audit_objects
from grove_backends.backends.diagnosis import conditions
from grove_backends.objects.clock import seconds
from grove_backends.objects.writes import Plan
from grove_backends.plan.gang.admitted import Admitted
from grove_backends.plan.gang.model import Classified, Gang, Role
from grove_backends.plan.gang.observed import Objects
from grove_backends.plan.gang.pod import Pod
from grove_backends.plan.gang.preparation import lapsed
from grove_backends.plan.gang.workload import Workload
from grove_backends.plan.world import World

SCHEDULER_NAME, GATES, PREPARATION = "schedulerName", "schedulingGates", "preparation"

# A promise, and the evidence that it is broken.
_Broken = tuple[str, str]


def audit(
    plan: Plan,
    gang: Gang,
    translations: Mapping[int, Translation],
    objects: Objects,
    workload: Workload,
    world: World,
) -> dict[str, str] | None:
    """The evidence for each broken promise. None if what was promised is not known just now."""
    if gang.halted or not any(role.members for role in gang.roles):
        return {}
    backend = world.registry.get(gang.epoch.backend)
    if not (backend and translations):
        return None
    cohorts = {
        c.id: (c, t) for c in gang.epoch.cohorts if (t := translations.get(c.id)) and t.usable
    }
    found: dict[str, str] = {}
    for promise, evidence in _Audit(plan, gang, backend, cohorts, objects, workload, world).run():
        # The same from plan to plan, or status would be written again.
        found[promise] = min(evidence, found.get(promise, evidence))
    return found


@dataclass
class _Audit:
    plan: Plan
    gang: Gang
    backend: Backend
    cohorts: Mapping[int, tuple[Cohort, Translation]]
    objects: Objects
    workload: Workload
    world: World

    def run(self) -> Iterator[_Broken]:
        for role in self.gang.roles:
            yield from self._admission(role)
        if not self.gang.scheduled or len(self.cohorts) > 1:
            yield from self._bound_in_part()
        if defines(self.backend, "audit_objects"):
            yield from self._objects()
        # While an edit moves pods to another domain, they are in two.
        if self.gang.holds_nodes and not any(role.request.strays for role in self.gang.roles):
            yield from self._domains()
        for id_, (_, translation) in self.cohorts.items():
            has_pods = translation.to_prepare and (self.gang.epoch.number, id_) in self.gang.in_use
            if has_pods and (why := lapsed(self.backend, translation, self.world)):
                yield PREPARATION, why

    def _lasts(self, since: float) -> bool:
        return self.plan.reached(since + 1 + self.world.settings.audit_grace_seconds)

    def _admission(self, role: Role) -> Iterator[_Broken]:
        """Pods that are alike are checked once, so a large role costs little more than a small."""
        samples = {(id(m.pod.admitted), m.cohort, m.template_hash): m for m, _ in role.tally()}
        for sample in samples.values():
            if (admitted := sample.pod.admitted) is None or sample.cohort not in self.cohorts:
                continue
            for promise, fault in self._faults(role, sample, admitted):
                pods = [m.pod for m in role.members.values() if _alike(m, sample)]
                if promise != GATES or self._lasts(min(pod.created_at for pod in pods)):
                    yield promise, f"pod {_first(pods).name} {fault}"

    def _faults(self, role: Role, member: Classified, pod: Admitted) -> Iterator[_Broken]:
        cohort, translation = self.cohorts[member.cohort or 0]
        if (marks := translation.marks.get(role.name)) is None:
            return
        asked = marks.spec["schedulerName"]
        if pod.scheduler_name != asked and pod.scheduler_name not in marks.scheduler_names:
            cause = "look for a webhook that rewrites it"
            yield SCHEDULER_NAME, f"has {pod.scheduler_name}, not {asked}; {cause}"
        for gate in pod.gates:
            if (
                owner := self.world.registry.gates.get(gate, self.backend.name)
            ) != self.backend.name:
                yield GATES, f"waits behind {gate}, so {owner} holds it apart from its gang"
        # What follows may have been edited since an older pod was made.
        template = self.workload.template(role)
        if member.template_hash != template.hash or cohort.closed:
            return
        priority = template.pod_spec.get("priorityClassName")
        if priority and pod.priority_class_name not in (priority, marks.spec.get(asks.PRIORITY)):
            yield asks.PRIORITY, f"has {pod.priority_class_name or 'none'}, not {priority}"
        for key in self.backend.queue_keys:
            queue, has = marks.labels.get(key) or marks.annotations.get(key), dict(pod.queues)
            if queue and has.get(key) != queue:
                yield asks.QUEUE, f"has {has.get(key, 'nothing')} under {key}, not {queue}"
        if (reserved := translation.requests.get(role.name)) is not None:
            for name, amount in pod.requests.items():
                if parse_quantity(amount) > parse_quantity(most := reserved.get(name, 0)):
                    yield (
                        asks.ALL_OR_NOTHING,
                        f"requests {amount} of {name} where {most} was reserved, so it is placed "
                        "apart from its gang; state in the podSpec what admission adds",
                    )

    def _bound_in_part(self) -> Iterator[_Broken]:
        gang = self.gang
        if not gang.holds_nodes or all(role.bound == role.filled for role in gang.roles):
            return
        pending: dict[int | None, list[tuple[str, Pod]]] = defaultdict(list)
        placed: Counter[tuple[int | None, str]] = Counter()
        for role in gang.roles:
            for member, count in role.tally():
                if member.pod.node:
                    placed[member.cohort, role.name] += count
                else:
                    pending[member.cohort].append((role.name, member.pod))
        started = {id_ for id_, _ in placed}
        for id_, (cohort, translation) in self.cohorts.items():
            promised = any(
                (found.requirement, found.verdict) == (asks.ALL_OR_NOTHING, "enforced")
                for found in translation.findings
            )
            least = cohort.minimums
            needed = [p for role, p in pending[id_] if placed[id_, role] < least.get(role, 0)]
            if promised and needed and id_ in started and (pods := self._ahead_of(needed, id_)):
                yield (
                    asks.ALL_OR_NOTHING,
                    f"pod {_first(pods).name} has a node, while {_first(needed).name}, which must "
                    "start with it, has none; check that the scheduler's gang plug-in is on",
                )

    def _ahead_of(self, needed: list[Pod], cohort: int) -> list[Pod]:
        """The cohort's bound pods, if they have left the `needed` behind.

        Not if those replace pods of a gang that was whole, nor while pods are being bound.
        """
        created_at, bound = min(pod.created_at for pod in needed), []
        for member in self.gang.members():
            if member.cohort == cohort and member.pod.node:
                if self.gang.was_scheduled and member.pod.bound_at <= created_at:
                    return []
                bound.append(member.pod)
        last = max(pod.bound_at for pod in bound)
        # Times are in whole seconds.
        return bound if created_at <= last + 1 and self._lasts(last) else []

    def _is_through(self, pod: Pod) -> bool:
        gate = self.backend.scheduling_gate
        return bool(pod.admitted and (pod.node or (gate and gate not in pod.admitted.gates)))

    def _objects(self) -> Iterator[_Broken]:
        through = {member.cohort for member, _ in self.gang.tally() if self._is_through(member.pod)}
        for id_, (_, translation) in self.cohorts.items():
            places = [(kind, obj["metadata"]["name"]) for kind, obj in translation.objects]
            stored = [obj for kind, name in places if (obj := self.objects.get(kind, {}).get(name))]
            if not (id_ in through and places and len(stored) == len(places)):
                continue
            rendered = [obj for _, obj in translation.objects]
            if not (broken := audit_objects(self.world.registry, self.backend, rendered, stored)):
                continue
            # An object that was made again knows nothing of the pods from before it.
            made = max(seconds(obj["metadata"].get("creationTimestamp")) for obj in stored)
            own = (member.pod for member in self.gang.members() if member.cohort == id_)
            pods = [pod for pod in own if self._is_through(pod) and pod.created_at >= made]
            changes = (seconds(found.get("lastTransitionTime")) for found in conditions(stored))
            if pods and self._lasts(max([min(p.bound_at or p.created_at for p in pods), *changes])):
                for promise, why in broken.items():
                    yield promise, f"pod {_first(pods).name} was let through, but {why}"

    def _domains(self) -> Iterator[_Broken]:
        scopes: dict[tuple[str, str, str], set[str]] = defaultdict(set)
        for _, translation in self.cohorts.values():
            for scope in translation.domains:
                place = asks.required(scope.level), scope.name, scope.required or ""
                scopes[place].update(role.name for role in scope.roles)
        pinned = self.gang.stored["spec"].get("pinnedDomain") if self.gang.stored else None
        roles = {role.name: role for role in self.gang.roles} if scopes else {}
        for (promise, _, key), names in scopes.items():
            found = self._by_domain(key, (roles[name] for name in names if name in roles))
            if None in found:
                yield (
                    promise,
                    f"pod {found[None].name} is on {found[None].node}, which has no {key}",
                )
            elif len(found) > 1:
                (one, a), (other, b), *_ = sorted(found.items(), key=lambda item: item[1].name)
                yield promise, f"pod {a.name} is in {key}={one}, and {b.name} in {other}"
        for value, pod in self._by_domain(pinned["key"], self.gang.roles).items() if pinned else ():
            if pinned and value != pinned["value"]:
                where = f"{pinned['key']}={pinned['value']}"
                yield asks.required("gang"), f"pod {pod.name} is outside its replica's {where}"

    def _by_domain(self, key: str, roles: Iterable[Role]) -> dict[str | None, Pod]:
        """The first pod in each. A node that is not known, as once it is deleted, tells nothing."""
        found: dict[str | None, Pod] = {}
        for role in roles:
            for member in role.members.values():
                tags = (pod := member.pod).node and self.world.node_labels(pod.node)
                if tags and pod.name < found.setdefault(value := tags.get(key), pod).name:
                    found[value] = pod
        return found


def _alike(member: Classified, other: Classified) -> bool:
    same = (member.cohort, member.template_hash) == (other.cohort, other.template_hash)
    return same and member.pod.admitted == other.pod.admitted


def _first(pods: Iterable[Pod]) -> Pod:
    return min(pods, key=lambda pod: pod.name)
