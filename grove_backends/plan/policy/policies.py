"""Every policy. Where two want the same gang, the earlier one has it."""

from collections.abc import Callable, Iterable, Iterator

from grove_backends.plan.policy import (
    coherent,
    covered,
    precedence,
    regroup,
    replacement,
    reshape,
    rollout,
    startup,
    surge,
    switch,
    termination,
    timeout,
)
from grove_backends.plan.policy.intents import Intent
from grove_backends.plan.policy.replica import Replica

Policy = Callable[[Replica], Iterable[Intent]]

POLICIES: tuple[Policy, ...] = (
    termination.intents,
    timeout.intents,
    regroup.intents,
    covered.intents,
    reshape.intents,
    switch.intents,
    rollout.intents,
    coherent.intents,
    surge.intents,
    precedence.intents,
    replacement.intents,
    startup.intents,
)


def all_intents(replica: Replica) -> Iterator[Intent]:
    for policy in POLICIES:
        yield from policy(replica)
