"""Invariants 12 and 13 on every write that the operators send, and the Events of invariant 10."""

import json
import math
import re
import time
from bisect import bisect
from collections import Counter
from datetime import datetime

from grove_backends.operator.lease_name import NAMESPACE_LEASE

_VARYING = re.compile(rb'"resourceVersion":"\d+"|"\d{4}-\d\d-\d\dT[\d:]{8}Z"')
_MOST_ALIKE = 200


class Wire:
    """Reads what the proxies have recorded."""

    def __init__(self, proxies):
        self._proxies = proxies
        # When an operator began. It knows nothing of earlier writes.
        self._starts = []
        self._step_began = self._cut_short = 0.0

    def operator_starts(self):
        self._starts.append(time.monotonic())

    def operator_was_cut_short(self):
        self._cut_short = time.monotonic()

    def step_begins(self):
        self._step_began = time.monotonic()

    def has_announced(self, namespace, notice):
        """Whether the Event was sent in this step. The proxy may have dropped it."""
        for request in self._of_this_step(namespace, lambda proxy: proxy.requests):
            if request.path.endswith("/events"):
                event = json.loads(request.body)
                if event["reason"] == notice.reason and notice.words in event["message"]:
                    return True
        return False

    def could_not_announce(self, namespace, notice):
        """An Event is not stored first, so it is lost with the reply that it would follow."""
        lost = self._of_this_step(namespace, lambda proxy: proxy.unanswered)
        done = self._of_this_step(namespace, lambda proxy: [w for w, _ in list(proxy.writes)])
        lost += [request for request in done if request.arrived < self._cut_short]
        return any(request.path.endswith(f"/{notice.carrier}") for request in lost)

    def repeated_writes(self):
        """Each write that took effect, against how often a back-off lets it come in a row."""
        for proxy in self._proxies:
            unanswered, runs, alike = set(map(id, list(proxy.unanswered))), {}, Counter()
            for write, _ in list(proxy.writes):
                body, what = _VARYING.sub(b"", write.body), _target(write)
                alike[what, write.body] += 1
                if alike[what, write.body] == _MOST_ALIKE:
                    yield f"{what} was sent {_MOST_ALIKE} times"
                if id(write) in unanswered:
                    continue
                key = what, bisect(self._starts, write.arrived)
                last, began, count = runs.get(key, (None, 0, 0))
                began, count = (began, count + 1) if last == body else (write.arrived, 1)
                runs[key] = body, began, count
                if count > _most_repeats(seconds := max(0, write.arrived - began)):
                    yield f"{what} was repeated {count} times in {seconds:.1f} s"
                    del runs[key]

    def late_renewals(self, *, is_held):
        """Each renewal against the deadline of the last. If it `is_held`, the present too."""
        requests = (r for proxy in self._proxies for r in list(proxy.requests) if r.lease)
        own = (r for r in requests if r.write and NAMESPACE_LEASE.encode() not in r.body)
        writes = sorted(own, key=lambda request: request.arrived)
        deadlines = {}
        for spec in (json.loads(write.body)["spec"] for write in writes):
            if holder := spec.get("holderIdentity"):
                at = datetime.fromisoformat(spec["renewTime"]).timestamp()
                # A standby's attempt to take it may have failed, and begins no term.
                renews = spec["renewTime"] != spec["acquireTime"]
                if renews and at > deadlines[holder]:
                    yield f"{holder} renewed its lease {at - deadlines[holder]:.1f} s too late"
                deadlines[holder] = at + spec["leaseDurationSeconds"] * 2 / 3
        if is_held and time.time() > max(deadlines.values()):
            yield "the lease has not been renewed within its deadline"

    def _of_this_step(self, namespace, requests_of):
        return [
            request
            for proxy in self._proxies
            for request in list(requests_of(proxy))
            if request.arrived > self._step_began and f"/{namespace}/" in request.path
        ]


def _target(write):
    name = f" {json.loads(write.body)['metadata']['name']}" if write.method == "POST" else ""
    return f"{write.method} {write.path}{name}"


def _most_repeats(seconds):
    """A few are free, and then the wait doubles from 1 s. A calm minute starts it afresh."""
    return 5 + math.log2(1 + seconds) + seconds / 60
