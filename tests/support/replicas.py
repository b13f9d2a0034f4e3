"""Real observations of the first replica of a set, so that a table row says only what differs.

Cliques and pods are named without the replica's prefix: `a-0` is the pod `s-0-a-0`.
"""

import copy
import json
from collections import defaultdict
from functools import cache

import pytest

from grove_backends.api import labels
from grove_backends.objects import kinds
from grove_backends.objects.clock import stamp
from grove_backends.plan.cliqueset.builder import lay_out
from grove_backends.plan.cliqueset.observation import observe_replica
from grove_backends.plan.gang.scheduler_objects import by_gang
from grove_backends.plan.policy.intents import (
    Cost,
    Defer,
    EndMove,
    Hold,
    Move,
    Replace,
    Start,
    Together,
    Track,
    WakeAt,
)
from tests.support.model import Model, world
from tests.support.sets import clique, group, pcs, with_image

PREFIX = "s-0-"
BASE, SCALED = "s-0", "s-0-x-0"
WORLD = world()
JOB = {"restartPolicy": "Never"}

# The phase, and the status of the one container.
_POD_STATES = {
    "pending": ("Pending", None),
    "pulling": ("Pending", {"started": False, "ready": False}),
    "starting": ("Running", {"started": False, "ready": False}),
    "ready": ("Running", {"started": True, "ready": True}),
    "unready": ("Running", {"started": True, "ready": False}),
    "crashed": ("Running", {"ready": False, "lastState": {"terminated": {"exitCode": 1}}}),
    "failed": ("Failed", {"ready": False}),
    "succeeded": ("Succeeded", {"ready": False}),
}


def table(columns, rows):
    """Parametrizes a test with `rows`, which are by id."""
    values = [row if "," in columns else (row,) for row in rows.values()]
    names = [name.strip() for name in columns.split(",")]
    return pytest.mark.parametrize(names, values, ids=list(rows))


def grouped(units=2, minimum=1, **options):
    """Clique a (2 pods, 1 needed), and group x of b (1) and c (2). SCALED holds x's last."""
    cliques = clique("a", 2, 1), clique("b"), clique("c", 2)
    return pcs(*cliques, groups=[group("x", "bc", units, minimum)], **options)


def settled(manifest, no_room=""):
    """The set at rest, in a scene of the caller's own. Pods named `no_room`... get no node."""
    return _settled(json.dumps(manifest), no_room).fork()


@cache
def _settled(text, no_room):
    scene = Scene(json.loads(text), WORLD)
    scene.no_room = no_room
    return scene.run()


class Scene(Model):
    """Nothing acts on a change until `run` or `record`. Each change returns the scene."""

    no_room = ""

    def fork(self):
        other = copy.copy(self)
        other.objects = defaultdict(dict, {k: dict(found) for k, found in self.objects.items()})
        other.events, other._created = [], self._created.copy()
        other.bindings = dict(self.bindings)
        other._first_labels = dict(self._first_labels)
        other.restart_operator()
        return other

    def advance_pod(self, name):
        left_out = self.no_room and short(name).startswith(self.no_room)
        if not left_out or self.pods[name]["spec"].get("nodeName"):
            super().advance_pod(name)

    # Changes.

    def with_pods(self, states):
        """For example "a-0=crashed a-1=gone"."""
        for name, state in (word.split("=") for word in states.split()):
            self._put_in_state(PREFIX + name, state)
        return self

    def _put_in_state(self, name, state):
        if state == "gone":
            del self.pods[name]
        elif state in ("terminating", "stuck"):
            at = stamp(self.now - (30 if state == "stuck" else 0))
            self.patch(kinds.POD, name, {"metadata": {"deletionTimestamp": at}})
        else:
            phase, container = _POD_STATES[state]
            ready = {"status": str(state == "ready"), "lastTransitionTime": stamp(self.now)}
            status = {
                "phase": phase,
                "conditions": [{"type": "Ready", **ready}],
                "containerStatuses": [{"name": "main", **container}] if container else [],
            }
            node = None if state == "pending" else "node"
            written = {"managedFields": [{"subresource": "status", "time": stamp(self.now)}]}
            change = {"metadata": written, "spec": {"nodeName": node}, "status": status}
            self.patch(kinds.POD, name, change)

    def with_label(self, pod, key, value):
        self.patch(kinds.POD, PREFIX + pod, {"metadata": {"labels": {key: value}}})
        return self

    def with_image(self, image, *cliques):
        self.patch(kinds.SET, "s", {"spec": with_image(self.owner, image, *cliques)["spec"]})
        return self

    def with_backend(self, backend):
        self.patch(kinds.SET, "s", {"metadata": {"labels": {labels.BACKEND: backend}}})
        return self

    def scaled(self, name, replicas):
        self.patch(kinds.CLIQUE, PREFIX + name, {"spec": {"replicas": replicas}})
        return self

    def with_next_epoch(self, gang=BASE):
        """As just after a restart was stored."""
        epoch = self.spec(gang)["epoch"]
        fresh = {"number": epoch["number"] + 1, "cohorts": None, "nextCohort": None}
        self.patch(kinds.GANG, gang, {"spec": {"epoch": fresh}})
        return self

    def after(self, seconds):
        self.now += seconds
        return self

    def run(self):
        self.settle()
        return self

    def run_until(self, reached):
        for _ in range(100):
            if reached(self):
                return self
            self.round()
        raise AssertionError("it did not come to that")

    def record(self):
        """The operator writes status, and nothing else."""
        self._accept()
        self.carry_out([write for write in self.plan(0) if write.verb == "status"])
        return self

    def _accept(self):
        for _ in range(10):
            self.catch_up()
            if not (writes := self.plan(None)):
                return
            self.carry_out(writes)
        raise AssertionError("the set's own plan does not end")

    # Observations.

    def replica(self, *, has_turn=True):
        self._accept()
        observed = self.observed(0)
        layout = lay_out(self.memory.running, self.owner, 0, observed, 0)
        objects = by_gang(observed.objects, self.world.registry.writes)
        seen = observe_replica(layout, observed, objects, self.world, self.now, has_turn=has_turn)
        return seen.replica

    def role(self, name):
        return clique_of(self.replica(), name).role

    def asked_by(self, policy):
        return [in_words(intent, self.now) for intent in policy.intents(self.replica())]

    def spec(self, gang=BASE):
        return self.objects[kinds.GANG][gang]["spec"]

    def uids(self):
        return {short(name): pod["metadata"]["uid"] for name, pod in self.pods.items()}

    def replaced_since(self, uids):
        now = self.uids()
        return " ".join(sorted(name for name, uid in uids.items() if now.get(name) != uid))


def short(name):
    return name.removeprefix(PREFIX)


def clique_of(replica, name):
    return next(found for found in replica.cliques() if found.name == PREFIX + name)


def in_words(intent, now=0):
    """For example "restart x-1-b x-1-c (step)". A cost is given unless it is free."""
    if isinstance(intent, WakeAt):
        return f"wake in {intent.time - now:g}s"
    if isinstance(intent, Together):
        return " + ".join(map(in_words, intent.parts))
    if isinstance(intent, Hold | EndMove):
        return f"{'hold' if isinstance(intent, Hold) else 'end move'} {intent.gang.name}"
    if isinstance(intent, Track):
        known = intent.fallback
        state = "placed" if known.placed else "waiting" if known.waiting_since else "idle"
        return f"{intent.gang.name} is {state}"
    if isinstance(intent, Defer):
        return f"defer {_names(intent.roles) or intent.gang.name}"
    if isinstance(intent, Start):
        return f"start {_names(intent.pods)}"
    if isinstance(intent, Move):
        text = f"move {intent.gang.name}" + (f" to {intent.fallback}" if intent.fallback else "")
    elif isinstance(intent, Replace):
        text = f"replace {_names(intent.pods)}"
    else:
        text = f"restart {_names(intent.roles) if intent.roles else intent.gang.name}"
    return text if intent.cost is Cost.FREE else f"{text} ({intent.cost.name.lower()})"


def _names(things):
    return " ".join(short(thing.name) for thing in things)
