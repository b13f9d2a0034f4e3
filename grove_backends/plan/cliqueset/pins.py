"""Ties later pods to the topology domain where their peers already run.

Schedulers hold a required domain within one group and one round. Replacements, later
cohorts and scaled gangs fall outside that, so they get a node affinity from us.
"""

from collections.abc import Iterable

from grove_backends.api.podcliqueset import TopologyConstraint
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.gang.model import Role
from grove_backends.plan.world import World


def domain(
    accepted: Accepted, world: World, constraint: TopologyConstraint | None, scope: Iterable[Role]
) -> dict[str, str]:
    """The node label that the constraint requires, with its value where these roles run."""
    if (key := accepted.required_key(constraint)) is not None:
        for role in scope:
            nodes = (
                m.pod.node for m in role.members.values() if m.pod.uid not in role.request.strays
            )
            if found := _first_domain(world, key, nodes):
                return found
    return {}


def finished_domain(
    accepted: Accepted, world: World, constraint: TopologyConstraint | None, scope: Iterable[Role]
) -> dict[str, str]:
    """The same, where these roles' finished pods ran."""
    nodes = (finished.node for role in scope for finished in role.finished.values())
    return _first_domain(world, key, nodes) if (key := accepted.required_key(constraint)) else {}


def _first_domain(world: World, key: str, nodes: Iterable[str]) -> dict[str, str]:
    values = (world.node_labels(node).get(key) for node in nodes if node)
    return {key: value} if (value := next(filter(None, values), None)) else {}
