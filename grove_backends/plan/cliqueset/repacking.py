"""Finds the pods that run outside a topology domain that an edit has come to require.

Where there are none, the PodGang simply takes the new constraint. Elsewhere it keeps the old one
until they are gone, which is also how a later plan knows that the edit is unfinished. So a node
that is relabelled at any other time restarts nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from grove_backends.api.podcliqueset import TopologyConstraint
from grove_backends.api.types import Obj
from grove_backends.plan.cliqueset.accepted import SET_SCOPE, clique_scope, group_scope
from grove_backends.plan.cliqueset.layout import CliqueLayout, Layout
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.pod import Pod
from grove_backends.plan.world import World

_FIELD = "topologyConstraint"


@dataclass
class Repacking:
    """A scope is the replica (""), a replica of a group, or a clique, each by its full name."""

    # The UIDs of the pods that must move.
    strays: set[str] = field(default_factory=set)
    # By scope: the constraint that its PodGang keeps, and the domain that its pods move to.
    kept: dict[str, Obj] = field(default_factory=dict)
    domains: dict[str, dict[str, str]] = field(default_factory=dict)
    # The cliques in those scopes.
    scattered: set[str] = field(default_factory=set)


class _Scope(NamedTuple):
    name: str
    # What the accepted spec calls its kind of scope.
    edit: str
    constraint: TopologyConstraint | None
    cliques: Sequence[CliqueLayout]
    # The part of a stored PodGang that holds its constraint.
    stored: Obj


def repacking(layout: Layout, observed: Observed, world: World) -> Repacking:
    found, accepted = Repacking(), layout.accepted
    pods: dict[str, list[Pod]] = defaultdict(list)
    for scope in _scopes(layout) if accepted.repacked else ():
        key, had = accepted.required_key(scope.constraint), constraint_of(scope.stored)
        if not key or scope.edit not in accepted.repacked or _required(had) == key:
            continue
        for pod in () if pods else observed.pods.values():
            pods[pod.owner_name].append(pod)
        live = (pod for clique in scope.cliques for pod in pods.get(clique.name, ()) if pod.live)
        value, strays = _outside([pod for pod in live if pod.uid not in found.strays], key, world)
        if strays:
            found.strays.update(strays)
            found.kept[scope.name] = had
            found.domains[scope.name] = {key: value} if value else {}
            found.scattered.update(clique.name for clique in scope.cliques)
    return found


def constraint_of(holder: Obj) -> Obj:
    return {_FIELD: holder[_FIELD]} if _FIELD in holder else {}


def _required(constraint: Obj) -> str | None:
    key: str | None = constraint.get(_FIELD, {}).get("packConstraint", {}).get("required")
    return key


def _outside(pods: Sequence[Pod], key: str, world: World) -> tuple[str, list[str]]:
    """The domain that most of them are in, and those that are not in it or might not be."""
    known = {pod.uid: tags for pod in pods if pod.node and (tags := world.node_labels(pod.node))}
    counted = Counter(tags[key] for tags in known.values() if key in tags)
    if known and not counted:
        sizes = (
            (sum(n for _, n in nodes), v)
            for nodes, vs in world.domains(key, frozenset()).items()
            for v in vs
        )
        if (largest := max(sizes, default=None)) is None:
            return "", []  # No node has the label, so no successor could start.
        counted[largest[1]] = 0
    value = max(sorted(counted), key=counted.__getitem__, default="")
    astray = [uid for uid, tags in known.items() if tags.get(key) != value]
    unbound = (pod for pod in pods if not pod.node)
    return value, astray + [pod.uid for pod in unbound if f"{key}=" not in pod.pinned_to]


def _scopes(layout: Layout) -> Iterator[_Scope]:
    """The widest first."""
    template, base = layout.accepted.template, layout.gangs[0]
    if base.stored:
        cliques = [*layout.cliques()]
        yield _Scope("", SET_SCOPE, template.topology_constraint, cliques, base.stored["spec"])
    for gang in layout.gangs:
        spec = gang.stored["spec"] if gang.stored else {}
        roles = {role["name"]: role for role in spec.get("podgroups", ())}
        configs = {c["name"]: c for c in spec.get("topologyConstraintGroupConfigs", ())}
        listed = [clique for clique in gang.cliques if clique.name in roles]
        units = defaultdict(list)
        for clique in listed:
            units[clique.unit].append(clique)
        for name, members in units.items():
            if group := members[0].group:
                edit, constraint = (
                    group_scope(group.template.name),
                    group.template.topology_constraint,
                )
                holder = configs.get(name, {}) if gang is base else spec
                yield _Scope(name, edit, constraint, members, holder)
        for clique in listed:
            edit, constraint = (
                clique_scope(clique.template.name),
                clique.template.topology_constraint,
            )
            yield _Scope(clique.name, edit, constraint, [clique], roles[clique.name])
