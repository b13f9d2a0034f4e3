"""The operator's settings that change what is planned."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    cluster_domain: str = "cluster.local"
    waiter_image: str = "busybox:1.37"
    claim_template_namespaces: tuple[str, ...] = ()
    failed_pod_seconds: float = 10.0
    stuck_pod_seconds: float = 30.0
