"""What a key costs to plan, judged without opening an object."""

from grove_backends.objects import kinds
from grove_backends.operator import pacing
from grove_backends.operator.cache import Cache
from grove_backends.operator.keys import Key
from grove_backends.plan.cliqueset.accepted import Accepted

_BYTES_PER_OPENING = 4096


def is_large_replica(cache: Cache, key: Key, accepted: Accepted) -> bool:
    """What is asked for counts too, as a quota may keep it from ever existing."""
    cost, scaled = len(cache.pods.indexed(key)), {}
    for packed in cache.packed(key):
        cost += _cost(1, len(packed.text) + len(packed.pod_spec))
        if packed.group:
            scaled[packed.group] = packed.replicas
        else:
            cost += packed.replicas
        if cost > pacing.LARGE_PLAN:
            return True
    for name, part in accepted.footprint.parts.items():
        copies = max(part.copies, scaled.get(name, 0))
        cost += copies * (part.pods + _cost(part.cliques, part.bytes))
    return cost > pacing.LARGE_PLAN


def pods_to_look_at(cache: Cache, key: Key) -> int:
    """About how many the key's next plan classifies. A gang counts as two."""
    gangs = cache.count(kinds.GANG, key)
    return min(len(cache.pods.indexed(key)), cache.censuses.unsettled(key) + 2 * gangs)


def is_large_set(cache: Cache, key: Key) -> bool:
    size = cache.owner_bytes(key) + sum(len(packed.text) for packed in cache.packed(key))
    cliques = len(cache.children(kinds.CLIQUE, key))
    # Each PodClique is opened at most once, and its podSpec is about as large as the set.
    cost = size // pacing.BYTES_PER_SET_PLAN_COST + cliques * (1 + size // _BYTES_PER_OPENING)
    return cost > pacing.LARGE_PLAN


def is_large_podgang(cache: Cache, key: Key) -> bool:
    size = sum(len(packed.text) for packed in cache.packed(key))
    return size // pacing.BYTES_PER_SET_PLAN_COST > pacing.LARGE_PLAN


def _cost(objects: int, size: int) -> int:
    return objects * pacing.PLAN_COST_OF_OBJECT + size // pacing.BYTES_PER_PLAN_COST
