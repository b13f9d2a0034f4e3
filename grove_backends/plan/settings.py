"""The operator's settings that change what is planned."""

from dataclasses import dataclass

from grove_backends.api.types import Obj


@dataclass(frozen=True)
class Settings:
    cluster_domain: str = "cluster.local"
    waiter_image: str = "busybox:1.37"
    claim_template_namespaces: tuple[str, ...] = ()
    failed_pod_seconds: float = 10.0
    stuck_pod_seconds: float = 30.0
    audit_grace_seconds: float = 30.0
    waiter_image_is_non_root: bool = False
    # None takes these from the pod's first container.
    waiter_run_as_user: int | None = None
    waiter_resources: Obj | None = None
