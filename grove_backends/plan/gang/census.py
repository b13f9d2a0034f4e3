"""A replica's pods, grouped so that a plan need not look at each of those that simply run.

Such a pod is *settled*. Settled pods that differ only in their index are one entry, so taking in
a change costs the same in a gang of any size. A plan comes out the same from a plain mapping.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from grove_backends.api import limits
from grove_backends.objects.meta import number
from grove_backends.plan.gang.admitted import Admitted
from grove_backends.plan.gang.pod import Pod, PodLabels

# A set of pod indices: bit `i` is set if it has index `i`.
Mask = int
# An edited label must not make for a mask of megabytes.
HIGHEST_INDEX = 4 * limits.PODS_PER_GANG


def indices_in(mask: Mask) -> Iterator[int]:
    """In ascending order."""
    digits = f"{mask:b}"
    place = len(digits)
    while (place := digits.rfind("1", 0, place)) >= 0:
        yield len(digits) - 1 - place


class Likeness(NamedTuple):
    """All that a plan reads of a settled pod, unless it acts on that very pod."""

    clique: str
    labels: PodLabels
    admitted: Admitted | None
    # What its index in a scaling group's replica adds to its own, if it has one.
    offset: int | None


def _settled(pod: Pod) -> tuple[Likeness, Mask] | None:
    index = pod.index_label
    if not (pod.ready and pod.live and pod.node and pod.owner_uid and pod.blocks_owner_deletion):
        return None
    if pod.crashes or pod.awaits_start or pod.adopted_index is not None:
        return None
    if index is None or index > HIGHEST_INDEX or pod.name != f"{pod.owner_name}-{index}":
        return None
    offset = None
    if (text := pod.group_index_label) is not None:
        if (position := number(text)) is None or text != str(position):
            return None
        offset = position - index
    return Likeness(pod.owner_name, pod.labels, pod.admitted, offset), 1 << index


class OwnPods(dict[str, Pod]):
    """Those that one PodClique controls, by name."""

    __slots__ = ("alike", "changed_at", "unsettled")

    def __init__(self) -> None:
        # Which of its census's updates was the last to touch it.
        self.changed_at = 0
        self.alike: dict[Likeness, Mask] = {}
        self.unsettled: dict[str, Pod] = {}

    def apart_from(self, taken: Mapping[Likeness, Mask]) -> dict[str, Pod]:
        names = (
            f"{likeness.clique}-{index}"
            for likeness, mask in self.alike.items()
            for index in indices_in(mask & ~taken.get(likeness, 0))
        )
        return self.unsettled | {name: self[name] for name in names}


class Census(dict[str, Pod]):
    """By name. Only `take_in` may change it, and never while a plan reads it."""

    __slots__ = ("_updates", "by_owner", "unsettled")

    def __init__(self) -> None:
        self._updates = 0
        self.by_owner: dict[str, OwnPods] = {}
        self.unsettled: dict[str, Pod] = {}

    def take_in(self, changes: Mapping[str, Pod | None]) -> None:
        """None for a pod that has gone."""
        self._updates += 1
        for name, pod in changes.items():
            if name in self:
                self._remove(self.pop(name))
            if pod:
                self._add(pod)

    def _add(self, pod: Pod) -> None:
        if (own := self.by_owner.get(pod.owner_uid)) is None:
            own = self.by_owner[pod.owner_uid] = OwnPods()
        self[pod.name] = own[pod.name] = pod
        own.changed_at = self._updates
        if found := _settled(pod):
            likeness, bit = found
            own.alike[likeness] = own.alike.get(likeness, 0) | bit
        else:
            self.unsettled[pod.name] = own.unsettled[pod.name] = pod

    def _remove(self, pod: Pod) -> None:
        own = self.by_owner[pod.owner_uid]
        del own[pod.name]
        own.changed_at = self._updates
        if found := _settled(pod):
            likeness, bit = found
            if rest := own.alike.pop(likeness) & ~bit:
                own.alike[likeness] = rest
        else:
            del self.unsettled[pod.name], own.unsettled[pod.name]
        if not own:
            del self.by_owner[pod.owner_uid]


def unsettled(pods: Mapping[str, Pod]) -> Iterable[Pod]:
    """These pods, less any that are known to be settled."""
    return (pods.unsettled if isinstance(pods, Census | OwnPods) else pods).values()


def by_owner(pods: Mapping[str, Pod]) -> dict[str, Mapping[str, Pod]]:
    """By the UID of their PodClique, which is empty for those that have none."""
    if isinstance(pods, Census):
        return dict(pods.by_owner)
    found: dict[str, dict[str, Pod]] = {}
    for name, pod in pods.items():
        found.setdefault(pod.owner_uid, {})[name] = pod
    return dict(found)


def count_serving(pods: Mapping[str, Pod]) -> int:
    return len(pods) - sum(not (pod.ready and pod.live) for pod in unsettled(pods))
