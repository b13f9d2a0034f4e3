"""What befalls the operator in the middle of a step, on top of the proxy's steady faults.

Each is a context manager: entering sets the stories off and strikes, and the body waits for them.
"""

import json
import time
from contextlib import contextmanager

from tests.faults.wire import Wire
from tests.support.proxy import STORM, Fault


class Scene:
    """One operator behind the first proxy. The second is for a rival."""

    def __init__(self, sandbox, cluster, proxies, start_operator, choose):
        self.sandbox, self.proxies, self.choose = sandbox, proxies, choose
        self.proxy = proxies[0]
        self.stories, self.wire = [], Wire(proxies)
        self._cluster, self._start_operator = cluster, start_operator
        self.operator = None
        self.replace_operator()

    def replace_operator(self, *, leader_elect=True):
        """The new one need not wait for the old one's lease to run out."""
        if self.operator:
            self.operator.kill()
        for lease in self._cluster.list("Lease"):
            self._cluster.delete("Lease", lease["metadata"]["name"])
        self.has_lease = leader_elect
        self.operator = self.start(self.proxy, leader_elect=leader_elect)

    def start(self, proxy, until="leading", **options):
        self.wire.operator_starts()
        operator = self._start_operator(proxy.kubeconfig, **options)
        self.wait(lambda: f'"{until}"' in operator.log(), f"an operator to log {until!r}")
        return operator

    def wait(self, check, what):
        self._cluster.eventually(check, what, timeout=180)

    def writes(self):
        return sum(len(proxy.writes) for proxy in self.proxies)

    def begin(self):
        """Sets every story off at once, and returns a few writes into their work."""
        target = self.writes() + self._few_writes()
        self._set_off()
        self.wait(lambda: self.writes() >= target, "the work to be under way")

    def begin_and_cut_off(self, then=None):
        """The same, but the last of those writes gets no reply, and none follows until `resume`."""
        self.proxy.stop_after(self._few_writes(), then)
        self._set_off()
        self.wait(lambda: self.proxy.stopped, "the work to be under way")

    def resume(self):
        self.proxy.calm()
        self.proxy.rates = dict(STORM)

    def deletes_without_uid(self):
        return [
            request.path
            for proxy in self.proxies
            for request in proxy.requests
            if request.method == "DELETE" and not json.loads(request.body)["preconditions"]["uid"]
        ]

    def check_writes(self):
        broken = [*self.wire.repeated_writes(), *self.wire.late_renewals(is_held=self.has_lease)]
        assert not broken, "\n".join(broken[:20])

    def _few_writes(self):
        # No step takes fewer than three.
        return self.choose.randint(1, 3 * len(self.stories))

    def _set_off(self):
        self.wire.step_begins()
        for proxy in self.proxies:
            proxy.hold_watches()
        for story in self.stories:
            story.begin()
        for proxy in self.proxies:
            proxy.release_watches()


@contextmanager
def killed(scene):
    scene.begin_and_cut_off(then=scene.operator.kill)
    scene.wire.operator_was_cut_short()
    scene.resume()
    scene.replace_operator()
    yield


@contextmanager
def api_server_restarted(scene):
    """Writes stay cut off until the stories watch again, so that none of them goes unchecked.

    The operator takes no lease, which it would lose if the restart were slow.
    """
    scene.replace_operator(leader_elect=False)
    scene.begin_and_cut_off()
    for story in scene.stories:
        story.look_away()
    scene.sandbox.restart_api_server()
    for story in scene.stories:
        story.watch()
    scene.resume()
    yield


@contextmanager
def watches_expired(scene):
    """The operator works on from a stale cache, and what it has missed is never sent."""
    scene.begin()
    scene.proxy.hold_watches()
    time.sleep(scene.choose.uniform(0.2, 1))
    scene.proxy.break_watches(Fault.WATCH_EXPIRED)
    scene.proxy.rotate_token()
    scene.proxy.release_watches()
    yield


@contextmanager
def watches_silent(scene):
    scene.begin()
    scene.proxy.break_watches(Fault.WATCH_SILENT)
    yield


@contextmanager
def two_operators(scene):
    """The second ignores the lease."""
    rival = scene.start(scene.proxies[1])
    scene.begin()
    yield
    assert rival.running, "the second operator died"
    rival.kill()


@contextmanager
def leader_paused(scene):
    """It wakes, with its plans half carried out, while its successor is at work."""
    scene.replace_operator()
    leader = scene.operator
    successor = scene.start(scene.proxies[1], until="ready", leader_elect=True)
    scene.begin()
    leader.pause()
    scene.wait(lambda: '"leading"' in successor.log(), "the standby to take over")
    time.sleep(scene.choose.uniform(0, 2))
    leader.resume()
    scene.wait(lambda: not leader.running, "the deposed leader to exit")
    assert "lost the lease" in leader.log()
    scene.wire.operator_was_cut_short()
    yield
    assert successor.stop() == 0
    scene.replace_operator()
