"""Restates what goes wrong between here and the cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from grove_backends.api.errors import ClusterError
from grove_backends.api.problems import Problem
from grove_backends.kube.client import ApiError, ConfigError


@contextmanager
def restating(kubeconfig: str = "kubeconfig=", context: str = "context=") -> Iterator[None]:
    """The arguments are how the caller spells these two settings."""
    try:
        yield
    except ConfigError as error:
        cause, _, remedy = str(error).partition("; ")
        raise ClusterError(Problem("", cause, remedy)) from None
    except ApiError as error:
        remedies = {
            0: f"check that the cluster is up, and {kubeconfig} and {context}",
            401: "the cluster does not accept the kubeconfig's credentials",
            403: f"ask for that permission, or use another {context}",
        }
        raise ClusterError(Problem("", error.message, remedies.get(error.status, ""))) from None
