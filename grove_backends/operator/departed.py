"""Disrupted pods that have just gone. One can go before its pass has seen why."""

import time
from collections import deque
from collections.abc import Mapping

from grove_backends.operator.keys import Key, pod_key
from grove_backends.plan.gang.pod import Pod

_KEPT_SECONDS = 300.0


class Departed:
    def __init__(self) -> None:
        self._pods: dict[Key, dict[str, Pod]] = {}
        self._order: deque[tuple[float, Key, Pod]] = deque()

    def add(self, pod: Pod) -> None:
        if pod.ending and pod.ending.disruption is not None and (key := pod_key(pod)):
            self._pods.setdefault(key, {})[pod.name] = pod
            self._order.append((time.monotonic() + _KEPT_SECONDS, key, pod))

    def of(self, key: Key) -> Mapping[str, Pod]:
        """A copy, by name."""
        while self._order and self._order[0][0] < time.monotonic():
            _, old_key, pod = self._order.popleft()
            if (pods := self._pods.get(old_key, {})).get(pod.name) is pod:
                del pods[pod.name]
            if not pods:
                self._pods.pop(old_key, None)
        return dict(self._pods.get(key, ()))
