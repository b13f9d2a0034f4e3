"""Whether what is down and outdated stays as it is, although replacing it would cost no budget.

With `maxUnavailable: 0` it may be a moment from serving again, and the new template may not work.
"""

from collections.abc import Sequence

from grove_backends.plan.gang.model import Role
from grove_backends.plan.policy.replica import Cover, Replica

# What an edit may be meant to mend, as it does not pass by itself.
_LASTING = ("Crashing", "Image", "Unschedulable")


def may_recover(roles: Sequence[Role]) -> bool:
    lacking = (role for role in roles if not role.available)
    troubles = (member.pod.trouble for role in lacking for member in role.unsettled())
    broken = any(trouble and trouble[0] in _LASTING for trouble in troubles)
    return not broken and any(role.ready for role in roles)


def waits_for_extra(replica: Replica) -> bool:
    """Until an extra replica of the set stands in, this one is mended with the pods that it had."""
    if not replica.rules.extra_first or replica.cover is Cover.FULL:
        return False
    return replica.cover is Cover.COMING or may_recover([c.role for c in replica.cliques()])
