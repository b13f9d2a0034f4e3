"""The workloads that are measured."""

from enum import StrEnum

from grove_backends.api import labels
from grove_backends.api.types import Obj

NAMESPACE = "bench"


class Shape(StrEnum):
    WIDE = "wide"
    TALL = "tall"
    MANY = "many"

    def manifests(self, pods: int, backend: str) -> list[Obj]:
        match self:
            case Shape.WIDE:
                return [pod_clique_set("wide", backend, replicas=pods // 2)]
            case Shape.TALL:
                return [pod_clique_set("tall", backend, size=pods)]
            case Shape.MANY:
                return [pod_clique_set(f"many{i}", backend) for i in range(pods // 2)]


def pod_spec(image: str = "app:1") -> Obj:
    container = {"name": "main", "image": image, "resources": {"requests": {"memory": "1Mi"}}}
    return {
        "containers": [container],
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
    }


def clique(name: str, size: int, image: str = "app:1") -> Obj:
    spec = {"roleName": name, "replicas": size, "minAvailable": size, "podSpec": pod_spec(image)}
    return {"name": name, "spec": spec}


def pod_clique_set(name: str, backend: str, *, replicas: int = 1, size: int = 2) -> Obj:
    """Every default is spelt out, so that no operator needs its webhook."""
    template = {
        "cliques": [clique("worker", size)],
        "terminationDelay": "4h",
        "headlessServiceConfig": {"publishNotReadyAddresses": True},
    }
    return {
        "apiVersion": "grove.io/v1alpha1",
        "kind": "PodCliqueSet",
        "metadata": {"name": name, "namespace": NAMESPACE, "labels": {labels.BACKEND: backend}},
        "spec": {"replicas": replicas, "template": template},
    }
