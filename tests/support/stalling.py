"""A plug-in for the operator under test. Some of its work waits while the test keeps a file.

It also shortens the watches of Volcano's kinds, so that a dead one is noticed in seconds.
"""

import os
import threading
import time
from pathlib import Path

from grove_backends.backends import Backend, Rendering, register
from grove_backends.backends.schedulers.koordinator import POD_GROUP
from grove_backends.kube.informer import Informer
from grove_backends.objects import kinds
from grove_backends.operator.controllers import replicas

_plan_replica, _init = replicas.plan_replica, Informer.__init__
_this_plan = threading.local()


def stall(name):
    gate = Path(os.environ["STALLING_GATES"], name)
    if gate.exists():
        gate.with_suffix(".reached").touch()
    while gate.exists():
        time.sleep(0.02)


@register
class Stalling(Backend):
    """Waits at the gate that has the name of the gang's PodGang, up to its first dash."""

    name = "stalling"

    def render(self, gang, cluster):
        stall(f"render-{gang.podgang.partition('-')[0]}")
        return Rendering()


@register
class Revising(Backend):
    """Waits at the gate `revise`, in a plan that has read the quotas and so has their lock."""

    name = "revising"
    writes = (POD_GROUP,)

    def render(self, gang, cluster):
        return Rendering(objects=[cluster.new(POD_GROUP, gang.name, {"minMember": 1})])

    def revise(self, rendered, live):
        if _this_plan.has_quotas:
            stall("revise")
        return rendered


def plan_replica(accepted, owner, index, observed, *args, **kwargs):
    stall(f"plan-{accepted.name}")
    _this_plan.has_quotas = any(kind is kinds.QUOTA for kind, _ in observed.fetched)
    return _plan_replica(accepted, owner, index, observed, *args, **kwargs)


def init(self, client, kind, **options):
    _init(
        self, client, kind, **options, **({"watch_seconds": 1} if "volcano" in kind.group else {})
    )


replicas.plan_replica, Informer.__init__ = plan_replica, init
