"""What admission has made of a pod, as far as the audit compares it with what was asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import orjson

from grove_backends.api.requests import pod_requests
from grove_backends.api.types import Obj
from grove_backends.objects.compact import kept_json


@dataclass(frozen=True)
class Admitted:
    """Pods that are alike share one."""

    scheduler_name: str
    priority_class_name: str
    gates: tuple[str, ...]
    # Its labels and annotations that name a queue.
    queues: tuple[tuple[str, str], ...]
    # The fields that its requests are computed from, as JSON. Few backends need that done.
    resources: bytes

    @cached_property
    def requests(self) -> Mapping[str, str]:
        containers, first, overhead, own = orjson.loads(self.resources)
        return pod_requests(
            {
                "containers": [{"resources": found} for found in containers],
                "initContainers": [{"resources": r, "restartPolicy": p} for r, p in first],
                "overhead": overhead,
                "resources": own,
            }
        )


_shared = lru_cache(maxsize=256)(Admitted)


def admitted_of(
    spec: Obj, tags: Mapping[str, str], notes: Mapping[str, str], queue_keys: Sequence[str]
) -> Admitted:
    resources = (
        [container.get("resources") for container in spec.get("containers", ())],
        [(c.get("resources"), c.get("restartPolicy")) for c in spec.get("initContainers", ())],
        spec.get("overhead"),
        spec.get("resources"),
    )
    return _shared(
        spec.get("schedulerName", ""),
        spec.get("priorityClassName", ""),
        tuple([gate["name"] for gate in spec.get("schedulingGates", ())]),
        tuple([(key, name) for key in queue_keys if (name := tags.get(key) or notes.get(key))]),
        kept_json(resources),
    )
