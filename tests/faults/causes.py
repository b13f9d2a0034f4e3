"""Invariants 10 and 11, on every event of a pod of the set `s`.

A cause is read from the objects as they were at that very event, never from the planner.
"""

import re
from typing import NamedTuple

from grove_backends.api import labels
from grove_backends.testing.cluster import is_ready
from tests.support.invariants import POD, is_live, label, name_of
from tests.support.true_status import CLIQUE, GROUP, SET

SCALE, ROLL, SWITCH, DELETE = "scale", "roll", "switch", "delete"
_NAME = re.compile(r"(?P<clique>s-(?P<replica>\d+)-(?:g-(?P<unit>\d+)-)?(?P<role>\w+))-\d+")


class Notice(NamedTuple):
    """The Event that a deletion calls for. It follows the reply to a write of its `carrier`."""

    reason: str
    words: str
    carrier: str


class PodEvents:
    """Outlives a watch, and judges each of its events once."""

    def __init__(self):
        self._judged = 0
        self._finished = set()
        # The image of each clique's newest pod.
        self._images = {}

    def judge(self, watch, made):
        """Returns the faults, and the Notices by pod. `made` is what the user has last done."""
        faults, notices, judged = [], {}, self._judged
        for change, before, state in watch.replay():
            self._judged = max(self._judged, change.version)
            if change.kind != POD:
                continue
            pod, where = change.obj, f"at version {change.version}: pod {name_of(change.obj)}"
            parts = _NAME.match(name_of(pod))
            self._images[parts["clique"]] = pod["spec"]["containers"][0]["image"]
            if change.version <= judged and change.type != "LISTED":
                continue
            if change.type == "ADDED" and parts[0] in self._finished:
                faults.append(f"{where} was created, although its index has finished")
            if _has_finished(pod):
                self._finished.add(parts[0])
            leaves = change.type == "DELETED" or "deletionTimestamp" in pod["metadata"]
            if leaves and before and is_live(before) and is_ready(before):
                causes = dict(self._causes(before, parts, state))
                if made not in causes:
                    faults.append(f"{where} was Ready, and the {made} is no cause to delete it")
                elif causes[made]:
                    notices[name_of(pod)] = causes[made]
        return faults, notices

    def _causes(self, pod, parts, state):
        if (owner := state[SET].get("s")) is None:
            yield DELETE, None
            return
        replica, unit, gang = parts["replica"], parts["unit"], label(pod, labels.PODGANG)
        of_set, of_gang, group = "podcliquesets/s/status", f"podgangs/{gang}", f"s-{replica}-g"
        peers = [p for p in state[POD].values() if name_of(p).startswith(f"{parts['clique']}-")]
        others = sum(is_live(p) for p in peers if name_of(p) != name_of(pod))
        strategy, cliques = (
            owner["spec"].get("updateStrategy", {}),
            owner["spec"]["template"]["cliques"],
        )
        surges = any("rollingUpdate" in found for found in cliques)
        if int(replica) >= owner["spec"]["replicas"]:
            yield SCALE, Notice("ScaledIn", "The set goes", of_set)
            for cause in (ROLL, SWITCH) if "maxSurge" in strategy else ():
                yield cause, Notice("ExtraRemoved", f"replica {replica} goes", of_set)
            return
        if parts["role"] not in (found["name"] for found in cliques):
            yield ROLL, Notice("ScaledIn", f"{parts['clique']} goes", of_gang)
        elif unit and _is_beyond(int(unit), state[GROUP].get(group)):
            carrier = f"podcliquescalinggroups/{group}/status"
            yield SCALE, Notice("ScaledIn", f"{group} goes", carrier)
            yield from [(ROLL, Notice("ExtraRemoved", f"{group} gives up", carrier))] * surges
        elif _is_beyond(others, state[CLIQUE].get(parts["clique"])):
            yield SCALE, Notice("ScaledIn", f"{parts['clique']} goes", of_gang)
            if surges and not unit:
                yield ROLL, Notice("ExtraRemoved", f"{parts['clique']} gives up", of_gang)

        if label(pod, labels.BACKEND) != label(owner, labels.BACKEND):
            yield SWITCH, Notice("GangMoving", f"Gang {gang} moves", of_gang)

        # A group's replica is updated whole.
        prefix = f"{group}-{unit}-"
        images = {c["name"]: self._images.get(prefix + c["name"]) for c in cliques} if unit else {}
        images[parts["role"]] = pod["spec"]["containers"][0]["image"]
        if any(images.get(c["name"]) not in (None, _image(c)) for c in cliques):
            of_unit = Notice("Updating", f"Replica {unit} of {group} ", of_gang)
            turn = Notice("ReplicaUpdating", f"turn of replica {replica}", of_set)
            yield ROLL, of_unit if unit and "maxSurge" not in strategy else turn


def _image(clique):
    return clique["spec"]["podSpec"]["containers"][0]["image"]


def _is_beyond(count, scalable):
    return scalable is not None and count >= scalable["spec"]["replicas"]


def _has_finished(pod):
    """A pod that is stopped can report success too."""
    succeeded = pod.get("status", {}).get("phase") == "Succeeded"
    return succeeded and "deletionTimestamp" not in pod["metadata"]
