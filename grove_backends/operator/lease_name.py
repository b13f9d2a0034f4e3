"""The names of the operator's Leases. The chart has the same, for its roles."""

from collections.abc import Sequence

from grove_backends.api.names import digest

# In each namespace that an operator works in. The annotation names that operator's own Lease.
NAMESPACE_LEASE = "grove-backends-namespace"
OPERATOR_ANNOTATION = "grove.io/operator-lease"


def lease_name(namespaces: Sequence[str]) -> str:
    """Operators share a lease only if they watch the same namespaces."""
    return f"grove-backends-{digest(sorted(set(namespaces)))}" if namespaces else "grove-backends"
