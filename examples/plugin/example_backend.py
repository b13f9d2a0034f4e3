from grove_backends.backends import (
    Backend,
    Cluster,
    Gang,
    Kind,
    Marks,
    Rendering,
    by_total,
    enforced,
)

POD_GROUP = Kind("scheduling.x-k8s.io", "podgroups", "PodGroup", ("v1alpha1",))


class Example(Backend):
    """A scheduler that binds a group's pods once it can place minMember of them."""

    name = "example"
    scheduler_names = ("example-scheduler",)
    writes = (POD_GROUP,)
    pod_affinity = True

    def render(self, gang: Gang, cluster: Cluster) -> Rendering:
        return Rendering(
            objects=[cluster.new(POD_GROUP, gang.name, {"minMember": max(1, gang.minimum)})],
            marks=Marks(labels={"scheduling.x-k8s.io/pod-group": gang.name}),
            verdicts={
                "allOrNothing": enforced("the PodGroup's minMember"),
                "roleMinimums": by_total(gang),
                "priorityClassName": enforced("set on every pod"),
            },
        )
