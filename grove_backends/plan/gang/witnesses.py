"""What a decision about a gang's pods was read from, to be read again before it is acted on."""

from collections.abc import Collection, Iterable
from functools import cached_property
from heapq import nsmallest
from itertools import islice

from grove_backends.objects import kinds
from grove_backends.objects.writes import Witness, witness
from grove_backends.plan.gang.model import Gang
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.pod import Pod
from grove_backends.plan.gang.workload import Workload

_POD_WITNESSES = 16


def sample_pods(pods: Iterable[Pod]) -> list[Witness]:
    """Unready pods first: they are the grounds for a restart, and may have recovered."""
    sample = nsmallest(_POD_WITNESSES, (pod for pod in pods if pod.live), key=lambda p: p.ready)
    return [Witness(kinds.POD, pod.name, pod.version) for pod in sample]


def missing_pods(gang: Gang, observed: Observed) -> tuple[Witness, ...]:
    """Pods that the PodGang names and the cache lacks. They may be new, or have lost a label."""
    groups = gang.stored["spec"].get("podgroups", ()) if gang.stored else ()
    named = (ref["name"] for group in groups for ref in group.get("podReferences", ()))
    missing = (name for name in named if name and name not in observed.pods)
    return tuple(Witness(kinds.POD, name, None) for name in islice(missing, _POD_WITNESSES))


def departed_pods(gang: Gang, observed: Observed) -> tuple[Witness, ...]:
    """The adopted ones among the missing pods. No create would find one that is only hidden."""
    groups = gang.stored["spec"].get("podgroups", ()) if gang.stored else ()
    named = (r["name"] for g in groups for r in g.get("podReferences", ()) if "index" in r)
    return tuple(Witness(kinds.POD, n, None) for n in named if n and n not in observed.pods)


def stuck_pods(gang: Gang) -> tuple[Witness, ...]:
    """A pod that went while the watch was silent looks stuck too."""
    return tuple(Witness(kinds.POD, pod.name, pod.version) for pod in gang.stepped_around)


class Witnesses:
    def __init__(self, gang: Gang, workload: Workload, observed: Observed) -> None:
        self._gang, self._workload, self._observed = gang, workload, observed

    @cached_property
    def objects(self) -> tuple[Witness, ...]:
        return (*self._workload.witnesses(pods=False), *self._own)

    @cached_property
    def objects_and_pods(self) -> tuple[Witness, ...]:
        pods = sample_pods(found.pod for role in self._gang.roles for found in role.pods())
        return (*self._workload.witnesses(pods=True), *self._own, *pods, *self.missing_pods)

    @cached_property
    def missing_pods(self) -> tuple[Witness, ...]:
        return missing_pods(self._gang, self._observed)

    def predecessors(self, roles: Collection[str]) -> tuple[Witness, ...]:
        """The pods of these roles that are likeliest to have been replaced under their name."""
        found = (
            (member.template_hash == role.request.latest, member.pod.created_at, index, member.pod)
            for role in self._gang.roles
            if role.name in roles
            for index, member in role.members.items()
        )
        sample = nsmallest(_POD_WITNESSES, found, key=lambda entry: entry[:3])
        return tuple(Witness(kinds.POD, pod.name, pod.version) for *_, pod in sample)

    @cached_property
    def _own(self) -> list[Witness]:
        gang = self._gang
        owners = (role.request.owner for role in gang.roles)
        found = [witness(kinds.CLIQUE, owner) for owner in owners if owner]
        return [*found, witness(kinds.GANG, gang.stored)] if gang.stored else found
