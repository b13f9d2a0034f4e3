"""Scheduler backends. The names below are the public API for writing one."""

from grove_backends.backends.base import Backend, BackendError, Blocker, Options, Rendering
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.diagnosis import Diagnosis
from grove_backends.backends.gang import Gang, Role, Scope, Shape
from grove_backends.backends.hooks import GangState
from grove_backends.backends.marks import Marks
from grove_backends.backends.registration import register
from grove_backends.backends.requirements import (
    Verdict,
    approximated,
    by_total,
    enforced,
    ignored,
    refused,
)
from grove_backends.objects.kinds import Kind

__all__ = [
    "Backend",
    "BackendError",
    "Blocker",
    "Cluster",
    "Diagnosis",
    "Gang",
    "GangState",
    "Kind",
    "Marks",
    "Options",
    "Rendering",
    "Role",
    "Scope",
    "Shape",
    "Verdict",
    "approximated",
    "by_total",
    "enforced",
    "ignored",
    "refused",
    "register",
]
