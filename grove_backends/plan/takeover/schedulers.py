"""How pods leave the groups that they had under Grove, on each scheduler that Grove has."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from grove_backends.api.types import Obj
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.schedulers import kai, volcano
from grove_backends.objects.kinds import Kind
from grove_backends.objects.meta import annotations_of


def _unchanged(_spec: Obj, _cluster: Cluster) -> Obj:
    return {}


class Scheduler(NamedTuple):
    # None if pods have no group, or name it in their spec, which cannot change.
    kind: Kind | None = None
    # The annotations by which a pod names its group. The scheduler reads the first.
    group_keys: tuple[str, ...] = ()
    # Annotations that keep the scheduler from putting a pod back.
    hands_off: Mapping[str, str] = {}
    # Patches for the spec of Grove's group, and of ours, for as long as pods are split over both.
    hold_theirs: Callable[[Obj, Cluster], Obj] = _unchanged
    hold_ours: Callable[[Obj, Cluster], Obj] = _unchanged
    # Labels of Grove's group that ours needs too.
    kept_labels: tuple[str, ...] = ()
    # The class that the scheduler gives a group that names none.
    usual_priority: str = ""

    def group_of(self, pod: Obj) -> str:
        return annotations_of(pod).get(self.group_keys[0], "") if self.group_keys else ""


def _never_stale(spec: Obj, cluster: Cluster) -> Obj:
    """KAI evicts all of a group that stays below a minimum, by default for 60 s."""
    if cluster.has_field(kai.POD_GROUP, "spec.stalenessGracePeriod"):
        return {"stalenessGracePeriod": "-1s"}
    if not (subgroups := spec.get("subGroups")):
        return {"minMember": 1}
    return {"subGroups": [{**s, "minMember": 0} if s.get("minMember") else s for s in subgroups]}


def _admitted_at_once(_spec: Obj, _cluster: Cluster) -> Obj:
    """Volcano would reserve room for the new group beside what its pods hold already."""
    return {"minResources": None}


SCHEDULERS = {
    "default": Scheduler(),
    "kai": Scheduler(
        kai.POD_GROUP,
        ("pod-group-name",),
        hands_off={"kai.scheduler/skip-podgrouper": "true"},
        hold_theirs=_never_stale,
        hold_ours=_never_stale,
        kept_labels=("kai.scheduler/node-pool",),
        usual_priority="train",
    ),
    "volcano": Scheduler(
        volcano.POD_GROUP,
        ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"),
        hold_ours=_admitted_at_once,
    ),
}
GROUP_KINDS = tuple(scheduler.kind for scheduler in SCHEDULERS.values() if scheduler.kind)
