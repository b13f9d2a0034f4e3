"""A namespace whose every event is checked, across steps and restarts of the API server."""

from tests.faults.causes import PodEvents
from tests.support.invariants import Invariants


class Watched:
    def __init__(self, cluster, wire):
        self.cluster, self._wire = cluster, wire
        self._watch, self._pod_events = None, PodEvents()
        self._cause, self._broken, self._notices = None, [], {}
        # Of the Ready pods that were deleted: how many had their Event, and how many lost it.
        self.announced = self.unannounced = 0

    def __enter__(self):
        self.watch()
        return self

    def __exit__(self, *_):
        self._stop_watching()

    def watch(self):
        self._watch = Invariants(self.cluster).__enter__()

    def look_away(self):
        """The API server is about to restart, and forget the events that it has not yet sent."""
        self._take_stock()
        self._stop_watching()

    def check(self):
        """What may never have happened on the way."""
        self._take_stock()
        assert not self._broken, "\n".join(self._broken)
        namespace, wire = self.cluster.namespace, self._wire
        for pod, notice in self._notices.items():
            if not wire.could_not_announce(namespace, notice):
                self.cluster.eventually(
                    lambda notice=notice: wire.has_announced(namespace, notice),
                    f"the Event {notice.reason} for the deletion of {pod}",
                    30,
                )
            announced = wire.has_announced(namespace, notice)
            self.announced += announced
            self.unannounced += not announced
        self._notices = {}

    def _user_makes(self, cause):
        """Call it just before. Whatever has happened until now must have had the last cause."""
        self._judge_pods()
        self._cause = cause

    def _take_stock(self):
        self._broken += self._watch.violations()
        self._judge_pods()

    def _judge_pods(self):
        faults, notices = self._pod_events.judge(self._watch, self._cause)
        self._broken += faults
        self._notices |= notices

    def _stop_watching(self):
        if self._watch:
            # Leaving with a failure skips its own verdict: `check` gives that, seed by seed.
            self._watch.__exit__(AssertionError)
        self._watch = None
