"""Ties later pods to the topology domain where their peers already run.

Schedulers hold a required domain within one group and one round. Replacements, later
cohorts and scaled gangs fall outside that, so they get a node affinity from us.
"""

from collections.abc import Iterable

from grove_backends.plan.state import Clique, Replica


def set_domain(replica: Replica) -> dict[str, str]:
    key = replica.accepted.required_key(replica.accepted.template.topology_constraint)
    return _domain(replica, key, replica.cliques())


def pins(replica: Replica, clique: Clique) -> dict[str, str]:
    """The node labels that a new pod of this clique must match."""
    accepted = replica.accepted
    found = _domain(replica, accepted.required_key(clique.template.topology_constraint), [clique])
    if group := clique.group:
        key = accepted.required_key(group.template.topology_constraint)
        found.update(_domain(replica, key, group.units[clique.group_index]))
    return found | set_domain(replica)


def pin_text(pinned: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(pinned.items()))


def _domain(replica: Replica, key: str | None, scope: Iterable[Clique]) -> dict[str, str]:
    if key is not None:
        for clique in scope:
            for pod in clique.members.values():
                if (
                    pod.node
                    and pod.live
                    and (value := replica.world.node_labels(pod.node).get(key))
                ):
                    return {key: value}
    return {}
