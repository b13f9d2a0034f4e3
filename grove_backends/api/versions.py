"""The versions of the API. They have one schema, so the API server needs no conversion webhook."""

GROUP = "grove.io"
ALPHA, BETA = "v1alpha1", "v1beta1"
# The first is stored, and is the one that the operator uses. The CRDs of an earlier release can
# then be put back, and Dynamo follows an owner reference only in that version.
VERSIONS = (ALPHA, BETA)
# As in Grove, PodGang has no other.
GANG_VERSIONS = (ALPHA,)
