"""The status that a kubelet would report for a pod in each state. Pure but for the clock."""

import time
import zlib
from enum import StrEnum

from grove_backends.api import labels
from grove_backends.api.types import Obj

# Annotations that steer a pod, from its template or while it runs.
BEHAVIOR = "sandbox.grove.io/behavior"
START_AFTER = "sandbox.grove.io/start-after"  # Seconds from binding until containers start.
STOP_AFTER = "sandbox.grove.io/stop-after"  # Seconds from deletion until it is gone, or "never".
LOG = "sandbox.grove.io/log"  # What its containers have printed.


class Behavior(StrEnum):
    RUN = "run"
    UNREADY = "unready"
    CRASH_LOOP = "crash-loop"
    IMAGE_PULL_BACK_OFF = "image-pull-back-off"
    FAIL = "fail"
    SUCCEED = "succeed"
    EVICTED = "evicted"
    # The kubelet writes no status, so that a test can.
    IGNORE = "ignore"


# States that the kubelet enters by itself.
CREATING = "creating"
WAITING_TO_START = "waiting-to-start"
MISCONFIGURED = "misconfigured"
NODE_LOST = "node-lost"

_PHASES: dict[str, str] = {
    Behavior.RUN: "Running",
    Behavior.UNREADY: "Running",
    Behavior.CRASH_LOOP: "Running",
    Behavior.FAIL: "Failed",
    Behavior.EVICTED: "Failed",
    Behavior.SUCCEED: "Succeeded",
    NODE_LOST: "Running",
}
_USAGE = (
    f"{BEHAVIOR} must be one of {', '.join(Behavior)}; "
    f"{START_AFTER} and {STOP_AFTER} must be seconds or 'never'"
)


def timestamp() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def pod_status(pod: Obj, state: str) -> Obj:
    """A merge patch for the pod's status. Other writers' conditions are kept."""
    now, spec, old = timestamp(), pod["spec"], pod["status"]
    started = old.get("startTime") or now
    phase = _PHASES.get(state, "Pending")
    inits = _init_statuses(spec.get("initContainers", []), state, started)
    initialized = phase != "Pending" or not inits or state == Behavior.IMAGE_PULL_BACK_OFF
    ready = state == Behavior.RUN
    why_not = "PodCompleted" if state == Behavior.SUCCEED else "ContainersNotReady"
    conditions = {condition["type"]: condition for condition in old.get("conditions", [])}
    for kind, holds, reason in (
        ("PodScheduled", True, ""),
        ("Initialized", initialized, "ContainersNotInitialized"),
        ("ContainersReady", ready, why_not),
        ("Ready", ready, why_not),
    ):
        if conditions.get(kind, {}).get("status") != str(holds):
            conditions[kind] = {"type": kind, "status": str(holds), "lastTransitionTime": now}
            if not holds:
                conditions[kind]["reason"] = reason
    address = zlib.crc32(pod["metadata"]["uid"].encode()).to_bytes(4)
    ip = f"10.{128 | address[0]}.{address[1]}.{address[2]}"
    status: Obj = {
        "phase": phase,
        "startTime": started,
        "conditions": list(conditions.values()),
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "initContainerStatuses": inits or None,
        "containerStatuses": [
            _container(container, _container_state(container, state, started, now))
            for container in spec["containers"]
        ],
    }
    if state == Behavior.EVICTED:
        status |= {"reason": "Evicted", "message": "The node was low on resource: memory."}
    return status


def _init_statuses(containers: list[Obj], state: str, started: str) -> list[Obj]:
    statuses = []
    reached = state not in (CREATING, MISCONFIGURED)
    for container in containers:
        if not reached:
            current = _waiting("PodInitializing")
        elif state == WAITING_TO_START and container["name"] == labels.WAITER_CONTAINER:
            current, reached = _running(started, ready=False), False
        elif container.get("restartPolicy") == "Always":
            current = _running(started, ready=True)
        else:
            current = {"ready": True, "state": _exit(0, started, started)}
        statuses.append(_container(container, current))
    return statuses


def _container_state(container: Obj, state: str, started: str, now: str) -> Obj:
    if state in (Behavior.RUN, Behavior.UNREADY, NODE_LOST):
        return _running(started, ready=state != Behavior.UNREADY)
    match state:
        case Behavior.CRASH_LOOP:
            message = f"back-off 40s restarting failed container={container['name']}"
            history = {"restartCount": 3, "lastState": _exit(1, started, now)}
            return _waiting("CrashLoopBackOff", message) | history
        case Behavior.IMAGE_PULL_BACK_OFF:
            return _waiting("ImagePullBackOff", f'Back-off pulling image "{container["image"]}"')
        case Behavior.SUCCEED:
            return {"state": _exit(0, started, now)}
        case Behavior.FAIL:
            return {"state": _exit(1, started, now)}
        case Behavior.EVICTED:
            return {"state": _exit(137, started, now)}
    if state == MISCONFIGURED:
        return _waiting("CreateContainerConfigError", _USAGE)
    return _waiting("PodInitializing" if state == WAITING_TO_START else "ContainerCreating")


def _container(container: Obj, current: Obj) -> Obj:
    identity = {"name": container["name"], "image": container["image"], "imageID": ""}
    return identity | {"ready": False, "started": False, "restartCount": 0} | current


def _running(since: str, *, ready: bool) -> Obj:
    return {"ready": ready, "started": True, "state": {"running": {"startedAt": since}}}


def _waiting(reason: str, message: str = "") -> Obj:
    return {"state": {"waiting": {"reason": reason, "message": message}}}


def _exit(code: int, started: str, finished: str) -> Obj:
    reason = "Error" if code else "Completed"
    times = {"startedAt": started, "finishedAt": finished}
    return {"terminated": {"exitCode": code, "reason": reason, **times}}
