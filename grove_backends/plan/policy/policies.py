"""Every policy. Where two want the same gang, the earlier one has it."""

from collections.abc import Callable, Iterable, Iterator

from grove_backends.plan.policy import (
    amendment,
    attempts,
    coherent,
    completion,
    covered,
    fallback,
    following,
    precedence,
    regroup,
    replacement,
    reshape,
    rollout,
    startup,
    surge,
    suspension,
    switch,
    termination,
    timeout,
    together,
    withholding,
)
from grove_backends.plan.policy.intents import Intent
from grove_backends.plan.policy.replica import Replica

Policy = Callable[[Replica], Iterable[Intent]]

POLICIES: tuple[Policy, ...] = (
    following.intents,
    suspension.intents,
    termination.intents,
    together.intents,
    timeout.intents,
    fallback.intents,
    regroup.intents,
    covered.intents,
    reshape.intents,
    switch.intents,
    rollout.intents,
    coherent.intents,
    surge.intents,
    precedence.intents,
    replacement.intents,
    withholding.intents,
    startup.intents,
)
JOB_POLICIES: tuple[Policy, ...] = (
    following.intents,
    completion.intents,
    attempts.intents,
    suspension.intents,
    amendment.intents,
    timeout.intents,
    fallback.intents,
    replacement.intents,
    withholding.intents,
    startup.intents,
)
# While it is suspended, and once it has ended. A last pod may succeed before it is deleted.
_HALTED_POLICIES: tuple[Policy, ...] = (following.intents, completion.intents, suspension.intents)


def all_intents(replica: Replica) -> Iterator[Intent]:
    running = JOB_POLICIES if replica.job else POLICIES
    for policy in _HALTED_POLICIES if replica.base.halted else running:
        yield from policy(replica)
