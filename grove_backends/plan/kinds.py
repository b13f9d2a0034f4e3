"""The kinds that the planner reads and writes, beside those that backends declare."""

from grove_backends.api import labels
from grove_backends.backends.cluster import Kind

SET = Kind("grove.io", "podcliquesets", "PodCliqueSet", ("v1alpha1",))
CLIQUE = Kind("grove.io", "podcliques", "PodClique", ("v1alpha1",))
GROUP = Kind("grove.io", "podcliquescalinggroups", "PodCliqueScalingGroup", ("v1alpha1",))
BINDING = Kind(
    "grove.io", "clustertopologybindings", "ClusterTopologyBinding", ("v1alpha1",), namespaced=False
)
GANG = Kind("scheduler.grove.io", "podgangs", "PodGang", ("v1alpha1",))
POD = Kind("", "pods", "Pod", ("v1",))
SERVICE = Kind("", "services", "Service", ("v1",))
REVISION = Kind("apps", "controllerrevisions", "ControllerRevision", ("v1",))
HPA = Kind("autoscaling", "horizontalpodautoscalers", "HorizontalPodAutoscaler", ("v2",))
CLAIM = Kind("resource.k8s.io", "resourceclaims", "ResourceClaim", ("v1",))
CLAIM_TEMPLATE = Kind("resource.k8s.io", "resourceclaimtemplates", "ResourceClaimTemplate", ("v1",))
COMPUTE_DOMAIN = Kind("resource.nvidia.com", "computedomains", "ComputeDomain", ("v1beta1",))

# Not every cluster serves these.
OPTIONAL = (CLAIM, COMPUTE_DOMAIN)

# The labels by which an object is found in the operator's cache.
FILING_LABELS = (labels.MANAGED_BY, labels.PART_OF, labels.REPLICA_INDEX, labels.PODGANG)


def api_version(kind: Kind) -> str:
    return f"{kind.group}/{kind.versions[0]}".lstrip("/")
