"""How far a move to another backend has come."""

from collections.abc import Collection

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.objects.conditions import find
from grove_backends.objects.meta import labels_of, status_of
from grove_backends.reports.snapshot import SetSnapshot, backend_of, name_of, replica_of

# The operator may learn of a queue that was just made a moment after we did.
_BLOCKED_SECONDS = 5.0


class MoveTimer:
    """Tells when to stop following a move."""

    def __init__(self, stall_seconds: float, now: float) -> None:
        self._stall_seconds = stall_seconds
        self._seen: set[tuple[int, ...]] = set()
        self._advanced = now
        self._blocked_since: float | None = None

    def ending(self, state: str, counts: tuple[int, ...], now: float) -> str | None:
        """Done, Blocked or Stalled, or None while it is worth another look."""
        # Only a new state counts as progress, so a flapping pod does not.
        if counts not in self._seen:
            self._seen.add(counts)
            self._advanced = now
        stalled = now - self._advanced > self._stall_seconds
        if state == "Blocked":
            if self._blocked_since is None:
                self._blocked_since = now
            return state if stalled or now - self._blocked_since > _BLOCKED_SECONDS else None
        self._blocked_since = None
        return state if state == "Done" else "Stalled" if stalled else None


def move_progress(snapshot: SetSnapshot, target: str, staying: Collection[str]) -> Obj:
    """Its state is Moving, Blocked or Done. `staying` gangs keep their own backend."""
    gangs = [
        gang
        for gang in snapshot.lasting_gangs
        if name_of(gang) not in staying and replica_of(gang) >= snapshot.partition
    ]
    moved = sum(_arrived(gang, target) for gang in gangs)
    switch, waiting = snapshot.status.get("switch", {}), snapshot.status.get("waiting", {})
    summed = snapshot.status.get("backend") == ",".join(
        sorted(set(map(backend_of, snapshot.lasting_gangs)))
    )
    settled = summed and (switch.get("target") != target or switch["state"] == "Done")
    accepted, job = find(snapshot.manifest, "Accepted"), snapshot.status.get("job", {})
    state, message = "Moving", ": ".join(filter(None, map(waiting.get, ("message", "detail"))))
    if moved == len(gangs) and (settled if snapshot.gangs else not snapshot.replicas):
        state = "Done"
    elif (asked := labels_of(snapshot.manifest).get(labels.BACKEND)) != target:
        state, message = "Blocked", f"the set's label was changed to {asked!r} meanwhile"
    elif accepted.get("status") == "False":
        state, message = "Blocked", accepted["message"]
    elif snapshot.paused and any(backend_of(gang) != target for gang in gangs):
        resume = f"grove-backends rollout resume {snapshot.name} -n {snapshot.namespace}"
        state, message = "Blocked", f"the set is paused; resume it with: {resume}"
    elif switch.get("target") == target and job.get("pendingChange") and job["state"] == "Running":
        state, message = "Blocked", job["pendingChange"]
    elif not any(labels_of(gang).get(labels.BACKEND) == target for gang in gangs):
        message = "the operator has yet to take up the label"
    elif switch.get("target") == target and switch["state"] == "Blocked":
        state, message = "Blocked", switch.get("message", "")
    elif switch.get("target") == target:
        message = message or switch.get("message", "")
    return {"state": state, "movedGangs": moved, "totalGangs": len(gangs), "message": message}


def _arrived(gang: Obj, target: str) -> bool:
    """A gang that was running when it moved has arrived once it is ready again."""
    current = status_of(gang).get("observedGeneration") == gang["metadata"]["generation"]
    was_running = gang["spec"].get("epoch", {}).get("movedFrom")
    ready = find(gang, "Ready").get("status") == "True"
    return backend_of(gang) == target and current and (ready or not was_running)


def move_counts(snapshot: SetSnapshot, target: str) -> tuple[int, ...]:
    """The gangs on the target backend, and their scheduled and their ready pods."""
    there = [gang for gang in snapshot.gangs if backend_of(gang) == target]
    counters = ("scheduledReplicas", "readyReplicas")
    return len(there), *(
        sum(snapshot.pods(gang, counter) for gang in there) for counter in counters
    )
