"""The summaries of a set's replicas. In a large set, those that are alike are summed as one."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from heapq import merge

from grove_backends.plan.cliqueset.summary import Summary

# Up to this many replicas, grouping them would cost more than it saves.
_FEW_REPLICAS = 32


class Summaries(Mapping[int, Summary]):
    """By replica index. Two are alike if they differ only in the names of their gangs.

    So a test or a measure that is passed to a method must not read those names.
    """

    __slots__ = ("_alike", "_by_index")

    def __init__(self, summaries: Iterable[tuple[int, Summary]] = ()) -> None:
        self._by_index: dict[int, Summary] = {}
        # The indices of each group, in order.
        self._alike: dict[Summary, list[int]] | None = None
        for index, summary in summaries:
            self.put(index, summary)

    def __getitem__(self, index: int) -> Summary:
        return self._by_index[index]

    def __iter__(self) -> Iterator[int]:
        return iter(self._by_index)

    def __len__(self) -> int:
        return len(self._by_index)

    def put(self, index: int, summary: Summary) -> None:
        before, self._by_index[index] = self._by_index.get(index), summary
        if self._alike is not None:
            if before:
                indices = self._alike[key := _nameless(before)]
                del indices[bisect_left(indices, index)]
                if not indices:
                    del self._alike[key]
            insort(self._alike.setdefault(_nameless(summary), []), index)
        elif len(self) > _FEW_REPLICAS:
            self._alike = {}
            for known in sorted(self):
                self._alike.setdefault(_nameless(self[known]), []).append(known)

    def samples(self, start: int = 0) -> dict[int, Summary]:
        """The first replica of each group from `start` on, in order of index.

        To ask for any, for all or for the first of these gives the same as to ask of every replica.
        """
        groups = (indices for _, indices in self._groups() if indices[-1] >= start)
        firsts = sorted(indices[bisect_left(indices, start)] for indices in groups)
        return {index: self._by_index[index] for index in firsts}

    def total(self, measure: Callable[[Summary], int], start: int = 0) -> int:
        """Over the replicas from `start` on."""
        return sum(
            measure(summary) * (len(indices) - bisect_left(indices, start))
            for summary, indices in self._groups()
        )

    def where(self, test: Callable[[Summary], object]) -> Iterator[int]:
        """The indices of the replicas that pass, in order."""
        return merge(*(indices for summary, indices in self._groups() if test(summary)))

    def _groups(self) -> Iterable[tuple[Summary, Sequence[int]]]:
        if self._alike is None:
            return ((summary, (index,)) for index, summary in self._by_index.items())
        return self._alike.items()


def _nameless(summary: Summary) -> Summary:
    return replace(summary, gangs=tuple([gang._replace(name="") for gang in summary.gangs]))
