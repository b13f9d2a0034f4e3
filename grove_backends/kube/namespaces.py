"""Tells a namespace that has gone from one that is forbidden.

A namespace's Roles are deleted with it, so the API server answers 403 for both.
"""

from grove_backends.kube.client import ApiError, Client
from grove_backends.kube.kind import NAMESPACE


async def explain(client: Client, namespace: str | None, error: ApiError) -> ApiError:
    """A 404 in place of a 403 from a namespace that is known to be missing or terminating."""
    if error.status != 403 or namespace is None:
        return error
    try:
        found = await client.request(
            "GET", NAMESPACE.path(name=namespace), plural=NAMESPACE.plural, timeout=5, direct=True
        )
        gone = "deletionTimestamp" in found["metadata"]
    except ApiError as failure:
        gone = failure.status == 404
    return ApiError(404, "NotFound", f"namespace {namespace} is gone") if gone else error
