"""Two namespaces that live through every disruption beside the seeds."""

import itertools
import threading
from contextlib import contextmanager

from grove_backends.api import labels
from grove_backends.testing.cluster import is_ready
from tests.faults.causes import DELETE, SWITCH
from tests.faults.watched import Watched
from tests.support.invariants import label, leftovers, uid_of
from tests.support.policy_engine import mutating
from tests.support.sets import clique, pcs


class FinishedWork(Watched):
    """Invariant 11, told as a story: a gang with a finished pod is switched at every step."""

    def __init__(self, cluster, wire):
        super().__init__(cluster, wire)
        self._backends = itertools.cycle(["volcano", "kai", "default"])
        job = clique("a", 2, pod={"restartPolicy": "Never"})
        cluster.create(pcs(job))
        cluster.wait_for_pods(2, timeout=180)
        cluster.steer("s-0-a-0", "succeed")
        cluster.wait_for("pclq", "s-0-a", lambda live: live["status"]["finished"], timeout=180)
        self._finished = uid_of(cluster.get("Pod", "s-0-a-0"))

    def __str__(self):
        return "finished work"

    def begin(self):
        self._backend = next(self._backends)
        self._user_makes(SWITCH)
        self.cluster.patch("pcs", "s", {"metadata": {"labels": {labels.BACKEND: self._backend}}})

    def converged(self):
        running = self.cluster.get("Pod", "s-0-a-1")
        return running and is_ready(running) and label(running, labels.BACKEND) == self._backend

    def verify(self):
        self.check()
        assert uid_of(self.cluster.get("Pod", "s-0-a-0")) == self._finished, "it ran again"

    def delete(self):
        self._user_makes(DELETE)
        self.cluster.delete("pcs", "s")

    def gone(self):
        return not leftovers(self.cluster)


@contextmanager
def hung_webhook(sandbox, cluster):
    """Invariant 13: more replicas than there are workers wait for a webhook that never answers."""
    released = threading.Event()
    with mutating(sandbox, cluster, ["pods"], lambda pod: released.wait() and []):
        cluster.create(pcs(clique("a", 4), replicas=20))
        try:
            yield
        finally:
            cluster.delete("pcs", "s")
            released.set()
