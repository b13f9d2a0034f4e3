"""Spares a plan the scaled gangs that an event has not touched.

A gang is *at rest* once a plan has found nothing to write, read or wait for in it. While all that
this was worked out from stays the same, later plans take the result over. They come out the same
without: the policies still see every gang, and whatever they ask of one wakes it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from grove_backends.objects.writes import Plan
from grove_backends.plan.cliqueset.layout import CliqueLayout, GangLayout, Layout
from grove_backends.plan.cliqueset.parents import Parents
from grove_backends.plan.gang.census import Census
from grove_backends.plan.gang.engine import Outcome
from grove_backends.plan.gang.model import Gang
from grove_backends.plan.gang.observed import Objects, Observed, Waiting
from grove_backends.plan.gang.podgang import Draft, Review
from grove_backends.plan.gang.rendering import Renderer
from grove_backends.plan.gang.status import Verdict
from grove_backends.plan.gang.workload import PodTemplate
from grove_backends.plan.policy.replica import Clique
from grove_backends.plan.world import World

T = TypeVar("T")

_GROUP = CliqueLayout._fields.index("group")


class Written(NamedTuple):
    """What the engine did with one gang, and with what."""

    outcome: Outcome
    renderer: Renderer
    objects: Objects


class Reported(NamedTuple):
    translated: Verdict
    enforced: Verdict
    waiting: Waiting | None
    # Why a move or an update that it is due for does not begin.
    blocked: Waiting | None
    reasons: dict[str, Waiting | None]


class Rest(NamedTuple):
    """What each stage of a plan made of a gang."""

    gang: Gang
    # The domain that its replica was in.
    domain: Mapping[str, str]
    parents: Parents
    newest: Draft
    review: Review
    cliques: Sequence[Clique]
    held: Sequence[PodTemplate | None]
    written: Written
    reported: Reported


class RestingGangs:
    """Those of one replica. It serves one plan at a time."""

    def __init__(self) -> None:
        # The gangs that this plan may take over, by name. Each stage strikes some off.
        self.asleep: dict[str, Rest] = {}
        self._kept: dict[str, tuple[object, Rest]] = {}
        # What this plan found of each gang that could come to rest.
        self._grounds: dict[str, object] = {}
        self._same: tuple[object, ...] = ()
        self._equal: object = None

    def __len__(self) -> int:
        return len(self._kept)

    def begin(
        self,
        layout: Layout,
        observed: Observed,
        objects: Mapping[str, Objects],
        world: World,
        *,
        shared: object,
        calm: bool,
    ) -> None:
        """`shared` is what else its gangs are read with. They rest only in a `calm` replica."""
        pods, accepted = observed.pods, layout.accepted
        same = (accepted, world, pods, layout.previous)
        equal = (layout.owner["metadata"]["uid"], layout.frozen, layout.is_extra, shared)
        if equal != self._equal or [*map(id, same)] != [*map(id, self._same)]:
            self._kept = {}
        self._same, self._equal, self._grounds = same, equal, {}
        if calm and isinstance(pods, Census) and not (observed.refusals or layout.standing):
            self._grounds = {
                gang.name: _grounds(layout, gang, pods, objects.get(gang.name), world)
                for gang in layout.gangs[1:]
            }
        self.asleep = {
            name: rest
            for name, (grounds, rest) in self._kept.items()
            if name in self._grounds and grounds == self._grounds[name]
        }

    def wake(self, name: str) -> None:
        self.asleep.pop(name, None)

    def disturb(self, name: str) -> None:
        """It does not come to rest in this plan either."""
        self.wake(name)
        self._grounds.pop(name, None)

    def awake(self, plan: Plan, items: Iterable[T], gang_of: Callable[[T], str]) -> Iterator[T]:
        """Those that are to be planned. What adds to the plan does not come to rest."""
        for item in items:
            if (name := gang_of(item)) not in self.asleep:
                before = plan.extent
                yield item
                if plan.extent != before:
                    self.disturb(name)

    def end(self, rest_of: Callable[[str], Rest]) -> None:
        kept = {}
        for name, grounds in self._grounds.items():
            if name in self.asleep:
                kept[name] = self._kept[name]
            elif _is_timeless(rest := rest_of(name)):
                kept[name] = grounds, rest
        self._kept, self._grounds, self.asleep = kept, {}, {}


def _grounds(
    layout: Layout, gang: GangLayout, pods: Census, objects: Objects | None, world: World
) -> object:
    prepared = dict(world.prepared(layout.namespace, gang.name)) if world.prepared else None
    cliques = [_clique_grounds(layout, clique, pods, world) for clique in gang.cliques]
    return gang.stored, gang.constraint, cliques, objects, prepared


def _clique_grounds(layout: Layout, clique: CliqueLayout, pods: Census, world: World) -> object:
    """Of its group it leaves out the status and size, which change with any other unit."""
    if (group := clique.group) is None or not (group.stored and clique.stored):
        return object()
    is_extra = clique.group_index >= group.size - group.extra
    of_group = (group.stored["metadata"]["uid"], group.template, group.presence, is_extra)
    own = pods.by_owner.get(clique.stored["metadata"]["uid"])
    scopes = (layout.accepted.template, group.template, clique.template)
    placed = own.values() if own and any(scope.topology_constraint for scope in scopes) else ()
    nodes = [world.node_labels(pod.node) for pod in placed]
    return clique[:_GROUP], clique[_GROUP + 1 :], of_group, own and own.changed_at, nodes


def _is_timeless(rest: Rest) -> bool:
    """Whether it has all its pods and no others, and nothing in it is under way."""
    gang = rest.gang
    return (gang.started and not gang.leftovers) and all(
        len(clique.role.members) == clique.role.size
        and not (clique.role.others or clique.updating or clique.young)
        and clique.breach.since is None
        for clique in rest.cliques
    )
