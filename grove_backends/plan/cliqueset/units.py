"""The members and the gang of each replica of a scaling group.

An edit of `cliqueNames` or `minAvailable` changes these. A replica that has pods keeps both until
its update has taken them. No single label, and no single edit of a PodGang, is believed.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

from grove_backends.api import labels, names
from grove_backends.api.podcliqueset import GroupTemplate
from grove_backends.objects import kinds
from grove_backends.objects.meta import labels_of, number
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.pod import Pod


class Unit(NamedTuple):
    # The names of their templates.
    members: Sequence[str]
    gang: str
    # It is not as the spec asks.
    misshapen: bool = False
    # Its last pods are terminating, and then it will be.
    draining: bool = False


class Units:
    """Those of one replica of a set. Pods that were deleted by `stuck_before` count as gone."""

    def __init__(
        self,
        accepted: Accepted,
        base: str,
        observed: Observed,
        stuck_before: float,
        *,
        frozen: bool,
        done: Container[str] = (),
    ) -> None:
        # The cliques of a job whose pods stay only for their logs.
        self._done = done
        self._accepted, self._base, self._observed = accepted, base, observed
        self._stuck_before, self._frozen = stuck_before, frozen

    def of(
        self, group: str, template: GroupTemplate, size: int, when_new: Sequence[str]
    ) -> list[Unit]:
        """`when_new` are the members of a replica that has no objects yet."""
        wanted = template.clique_names
        earlier = (spec.groups.get(template.name) for spec in self._accepted.earlier)
        former = [*{n: None for g in earlier if g for n in g.clique_names if n not in wanted}]
        kept: dict[int, Unit] = {}
        taken = set()
        for index in range(size):
            unit = self._kept(group, template, index, former)
            if unit and (unit.gang == self._base or unit.gang not in taken):
                kept[index] = unit
                taken.add(unit.gang)
        others = (name for n in count() if (name := f"{group}-{n}") not in taken)
        for index in range(size):
            if index not in kept:
                gang = self._usual_gang(group, template, index)
                gang = next(others) if gang != self._base and gang in taken else gang
                kept[index] = Unit(when_new, gang, misshapen=when_new != wanted)
                taken.add(gang)
        return [kept[index] for index in range(size)]

    def _usual_gang(self, group: str, template: GroupTemplate, index: int) -> str:
        minimum = template.min_available
        return self._base if index < minimum else names.scaled_gang(group, index, minimum)

    def _kept(
        self, group: str, template: GroupTemplate, index: int, former: Sequence[str]
    ) -> Unit | None:
        wanted, usual = template.clique_names, self._usual_gang(group, template, index)
        full = {name: names.member(group, index, name) for name in (*wanted, *former)}
        listed = self._roles.get(usual, {})
        if all((full[name] in listed) == (name in wanted) for name in full):
            return Unit(wanted, usual)
        running = (clique for name, clique in full.items() if name not in self._done)
        pods = [pod for clique in running for pod in self._pods.get(clique, ())]
        if (gang := self._present_gang(group, [*full.values()], pods)) is None:
            return None
        misplaced = (gang == self._base) != (usual == self._base)
        if not (pods or self._frozen):
            return None if misplaced else Unit(wanted, gang)
        members = self._present_members(full, wanted, self._roles.get(gang, {}))
        if not misplaced and {*members} == {*wanted}:
            return Unit(wanted, gang)
        leaving = all(pod.deleted_at is not None for pod in pods)
        return Unit(members, gang, misshapen=True, draining=leaving and not self._frozen)

    def _present_gang(self, group: str, cliques: Sequence[str], pods: Sequence[Pod]) -> str | None:
        """That on which two agree, of its pods, its PodCliques and the PodGangs."""
        stored = filter(None, map(self._observed.of(kinds.CLIQUE).get, cliques))
        labelled = [labels_of(clique).get(labels.PODGANG, "") for clique in stored]
        said = [(pod.labels.gang, pod.labels.gang in labelled) for pod in pods]
        for gang, confirmed in (*said, *((gang, False) for gang in labelled)):
            valid = gang == self._base or number(gang.removeprefix(f"{group}-")) is not None
            if valid and (confirmed or any(name in self._roles.get(gang, ()) for name in cliques)):
                return gang
        return None

    def _present_members(
        self, full: Mapping[str, str], wanted: Sequence[str], listed: Mapping[str, int]
    ) -> list[str]:
        is_listed = any(clique in listed for clique in full.values())
        stored = self._observed.of(kinds.CLIQUE)

        def is_present(name: str) -> bool:
            clique = full[name]
            if any(pod.deleted_at is None for pod in self._pods.get(clique, ())):
                return True
            if name in wanted:
                return clique in listed or clique in stored or not is_listed
            return clique in listed and (clique in stored or self._frozen)

        return sorted(
            filter(is_present, full), key=lambda name: listed.get(full[name], len(listed))
        )

    @cached_property
    def _roles(self) -> Mapping[str, Mapping[str, int]]:
        """The position of each role, by PodGang."""
        return {
            name: {role["name"]: i for i, role in enumerate(gang["spec"].get("podgroups", ()))}
            for name, gang in self._observed.of(kinds.GANG).items()
        }

    @cached_property
    def _pods(self) -> Mapping[str, Sequence[Pod]]:
        found = defaultdict(list)
        for pod in self._observed.pods.values():
            if pod.deleted_at is None or pod.deleted_at > self._stuck_before:
                found[pod.owner_name].append(pod)
        return found
