"""A local control plane with simulated nodes."""

from grove_backends.sandbox.blocking import BlockingSandbox
from grove_backends.sandbox.cluster import Sandbox
from grove_backends.sandbox.errors import SandboxError
from grove_backends.sandbox.options import Options
from grove_backends.sandbox.pod_status import BEHAVIOR, START_AFTER, STOP_AFTER, Behavior
from grove_backends.sandbox.stand_ins import stand_in_crd

__all__ = [
    "BEHAVIOR",
    "START_AFTER",
    "STOP_AFTER",
    "Behavior",
    "BlockingSandbox",
    "Options",
    "Sandbox",
    "SandboxError",
    "stand_in_crd",
]
