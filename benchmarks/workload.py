"""A shape at a size, and what a rollout or a switch makes of it."""

from dataclasses import dataclass

from benchmarks.shapes import Shape
from grove_backends.api.types import Obj


@dataclass(frozen=True)
class Workload:
    shape: Shape
    pods: int
    backend: str
    image: str = "app:1"
    # `maxUnavailable`: in pods for the tall shape, and in replicas for the others.
    at_once: int = 1

    def manifests(self) -> list[Obj]:
        manifests = self.shape.manifests(self.pods, self.backend)
        pace = {"maxUnavailable": self.at_once}
        for manifest in manifests:
            (worker,) = manifest["spec"]["template"]["cliques"]
            worker["spec"]["podSpec"]["containers"][0]["image"] = self.image
            # The default is left out, because a peer may not have the field.
            if self.at_once > 1 and self.shape is Shape.TALL:
                worker["rollingUpdate"] = pace
            elif self.at_once > 1:
                manifest["spec"]["updateStrategy"] = pace
        return manifests


def edit(manifest: Obj) -> Obj:
    """The merge patch that applies a manifest's labels and spec."""
    return {"metadata": {"labels": manifest["metadata"]["labels"]}, "spec": manifest.get("spec")}
