"""The Coscheduling plugin of scheduler-plugins: one PodGroup with one count."""

import re
from collections.abc import Sequence

from grove_backends.api.types import Obj
from grove_backends.backends import requirements as asks
from grove_backends.backends.base import Backend, Options, Rendering
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.diagnosis import Diagnosis, classify
from grove_backends.backends.gang import Gang
from grove_backends.backends.marks import Marks
from grove_backends.backends.registration import register
from grove_backends.backends.requirements import approximated, by_total, enforced
from grove_backends.objects.kinds import Kind

POD_GROUP = Kind("scheduling.x-k8s.io", "podgroups", "PodGroup", ("v1alpha1",))

# These begin "0/n nodes are available" too, but are about the pod's siblings, not about room.
_BYSTANDER = re.compile(
    r"enough sibling pods|optimistic rejection|rejection in Unreserve|rejected due to timeout"
    r"|PodGroup not found"
)
_CLAIMS = {
    True: enforced("allocated as by kube-scheduler"),
    False: approximated(
        "under its chart's ClusterRole the scheduler binds no pod that has one; let it update "
        "resourceclaims and their status, and set the backend's option resourceClaims"
    ),
}


class CoschedulingOptions(Options):
    # The scheduler has been given the rights to allocate claims.
    resource_claims: bool = False


@register
class Coscheduling(Backend):
    """The Coscheduling plugin of scheduler-plugins."""

    name = "coscheduling"
    scheduler_names = ("scheduler-plugins-scheduler",)
    writes = (POD_GROUP,)
    pod_affinity = True
    own_keys = ("scheduling.x-k8s.io/",)
    tested_with = "0.34.7"
    options: CoschedulingOptions = CoschedulingOptions()

    def render(self, gang: Gang, cluster: Cluster) -> Rendering:
        spec = {
            "minMember": max(1, gang.minimum),
            "minResources": gang.min_resources or None,
            "scheduleTimeoutSeconds": gang.schedule_timeout_seconds,
        }
        return Rendering(
            objects=[cluster.new(POD_GROUP, gang.name, spec)],
            marks=Marks(labels={"scheduling.x-k8s.io/pod-group": gang.name}),
            verdicts={
                asks.ALL_OR_NOTHING: enforced("the PodGroup's minMember"),
                asks.ROLE_MINIMUMS: by_total(gang),
                asks.MIN_RESOURCES: approximated("checked against free capacity, not reserved"),
                asks.TIMEOUT: enforced("the PodGroup's scheduleTimeoutSeconds"),
                asks.PRIORITY: enforced("set on every pod"),
                asks.CLAIMS: _CLAIMS[self.options.resource_claims],
            },
        )

    def diagnose(
        self, objects: Sequence[Obj], pod_messages: Sequence[str], cluster: Cluster
    ) -> Diagnosis | None:
        return classify([message for message in pod_messages if not _BYSTANDER.search(message)])
