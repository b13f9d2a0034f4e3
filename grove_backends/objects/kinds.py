"""The table of kinds. A scheduler's kinds are declared by its backend."""

from grove_backends.api import labels
from grove_backends.api.versions import GANG_VERSIONS, VERSIONS
from grove_backends.kube.kind import NAMESPACE as NAMESPACE
from grove_backends.kube.kind import Kind as Kind

# Grove's
SET = Kind("grove.io", "podcliquesets", "PodCliqueSet", VERSIONS)
CLIQUE = Kind("grove.io", "podcliques", "PodClique", VERSIONS)
GROUP = Kind("grove.io", "podcliquescalinggroups", "PodCliqueScalingGroup", VERSIONS)
BINDING = Kind(
    "grove.io", "clustertopologybindings", "ClusterTopologyBinding", VERSIONS, namespaced=False
)
GANG = Kind("scheduler.grove.io", "podgangs", "PodGang", GANG_VERSIONS)

# Kubernetes' own
POD = Kind("", "pods", "Pod", ("v1",))
SERVICE = Kind("", "services", "Service", ("v1",))
SERVICE_ACCOUNT = Kind("", "serviceaccounts", "ServiceAccount", ("v1",))
EVENT = Kind("", "events", "Event", ("v1",))
QUOTA = Kind("", "resourcequotas", "ResourceQuota", ("v1",))
LIMIT_RANGE = Kind("", "limitranges", "LimitRange", ("v1",))
RUNTIME_CLASS = Kind("node.k8s.io", "runtimeclasses", "RuntimeClass", ("v1",), namespaced=False)
NODE = Kind("", "nodes", "Node", ("v1",), namespaced=False)
REVISION = Kind("apps", "controllerrevisions", "ControllerRevision", ("v1",))
HPA = Kind("autoscaling", "horizontalpodautoscalers", "HorizontalPodAutoscaler", ("v2",))
PDB = Kind("policy", "poddisruptionbudgets", "PodDisruptionBudget", ("v1",))
CRD = Kind(
    "apiextensions.k8s.io",
    "customresourcedefinitions",
    "CustomResourceDefinition",
    ("v1",),
    namespaced=False,
)

# Dynamic resource allocation
CLAIM = Kind("resource.k8s.io", "resourceclaims", "ResourceClaim", ("v1",))
CLAIM_TEMPLATE = Kind("resource.k8s.io", "resourceclaimtemplates", "ResourceClaimTemplate", ("v1",))
DEVICE_CLASS = Kind("resource.k8s.io", "deviceclasses", "DeviceClass", ("v1",), namespaced=False)
SLICE = Kind("resource.k8s.io", "resourceslices", "ResourceSlice", ("v1",), namespaced=False)
COMPUTE_DOMAIN = Kind("resource.nvidia.com", "computedomains", "ComputeDomain", ("v1beta1",))

# The kinds whose CRDs this project installs.
GROVE = (SET, CLIQUE, GROUP, BINDING, GANG)
# The planner writes these, but not every cluster serves them or lets the operator list them.
OPTIONAL = (CLAIM, COMPUTE_DOMAIN, PDB)

# The labels by which the operator's cache selects and indexes an object.
INDEX_LABELS = (labels.MANAGED_BY, labels.PART_OF, labels.REPLICA_INDEX, labels.PODGANG)
