"""A large role's `podReferences`, read once for all the plans that see the same PodGang."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from grove_backends.api.types import Obj
from grove_backends.plan.gang.census import HIGHEST_INDEX, Mask, OwnPods, indices_in
from grove_backends.plan.gang.pod import Pod
from grove_backends.plan.gang.pod_names import index_of, references, stored_names


class Roster(dict[int, str]):
    """The name of the pod that holds each index, in ascending order. It is never changed."""

    def __init__(self, role: str, names: Mapping[int, str]) -> None:
        super().__init__(names)
        self._role = role
        # The indices whose pod is named `<role>-<index>`, and the others.
        self.usual: Mask = 0
        self._unusual: list[int] = []
        for index, name in names.items():
            if index <= HIGHEST_INDEX and name == f"{role}-{index}":
                self.usual |= 1 << index
            else:
                self._unusual.append(index)

    def names(self, pod: str) -> bool:
        index = index_of(self._role, pod)
        return index is not None and self.get(index) == pod

    def unnamed(self, pods: Mapping[str, Pod]) -> Iterator[Pod]:
        if isinstance(pods, OwnPods):
            own = (likeness for likeness in pods.alike if likeness.clique == self._role)
            pods = pods.apart_from(dict.fromkeys(own, self.usual))
        return (pod for name, pod in pods.items() if not self.names(name))

    def apart_from(self, taken: Mask) -> dict[int, str]:
        rest = sorted([*indices_in(self.usual & ~taken), *self._unusual])
        return {index: self[index] for index in rest}


class References(list[Obj]):
    """Stands in a PodGang for the plain list. It is never changed."""

    def __init__(self, role: str, namespace: str, listed: Iterable[Obj]) -> None:
        super().__init__(listed)
        self._role, self._namespace = role, namespace

    @cached_property
    def roster(self) -> Roster | None:
        """None unless the list is just as we write it, with no extra and no pod of Grove's."""
        names = stored_names(self._role, self)
        written = references(self._role, self._namespace, names)
        if written != self or any("index" in r for r in self) or [*names] != sorted(names):
            return None
        return Roster(self._role, names)


def roster_of(listed: object) -> Roster | None:
    return listed.roster if isinstance(listed, References) else None
