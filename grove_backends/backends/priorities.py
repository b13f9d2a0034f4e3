"""The one priority class of a scheduler's group, when its pods do not all have the same."""

from grove_backends.backends.cluster import Cluster
from grove_backends.backends.gang import Gang
from grove_backends.backends.requirements import Verdict, approximated
from grove_backends.objects.kinds import Kind

PRIORITY_CLASS = Kind(
    "scheduling.k8s.io", "priorityclasses", "PriorityClass", ("v1",), namespaced=False
)


def group_class(gang: Gang, cluster: Cluster) -> str | None:
    """The highest, so that no pod is preempted sooner than its own class allows."""
    classes = gang.priority_classes
    if len(classes) == 1:
        return next(iter(classes))
    defaults = (found for found in cluster.all(PRIORITY_CLASS) if found.get("globalDefault"))
    unnamed = min((found.get("value", 0) for found in defaults), default=0)

    def rank(name: str | None) -> tuple[int, str]:
        if name is None:
            return unnamed, ""
        # Offline, a class is taken to be above the default.
        return (cluster.get(PRIORITY_CLASS, name) or {}).get("value", unnamed), name

    return max(classes, key=rank, default=None)


def in_words(gang: Gang) -> str:
    """Such as "llm-0-leader has high, llm-0-worker has none"."""
    return ", ".join(f"{role} has {name or 'none'}" for name, role in gang.priority_classes.items())


def by_highest(gang: Gang, cluster: Cluster) -> Verdict:
    """The verdict on mixed priorities, for a scheduler whose groups have one."""
    chosen = group_class(gang, cluster) or "the cluster's default"
    return approximated(f"a group has one priority, and takes {chosen}: {in_words(gang)}")
