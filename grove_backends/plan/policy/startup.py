"""Lets a pod's containers start once the cliques that it starts after are available."""

from collections.abc import Iterator

from grove_backends.plan.policy.intents import Intent, Start
from grove_backends.plan.policy.replica import Replica


def intents(replica: Replica) -> Iterator[Intent]:
    for clique in replica.cliques():
        members = () if clique.awaited else clique.role.unsettled()
        if waiting := [member.pod for member in members if member.pod.awaits_start]:
            yield Start(clique.gang, waiting)
