"""How a pod ended, and how often its containers have crashed."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from grove_backends.api.types import Obj


class Exit(NamedTuple):
    container: str
    code: int
    # The runtime's word for it, such as OOMKilled.
    reason: str = ""


class Ending(NamedTuple):
    """Of a pod that has failed, or is being deleted."""

    # The containers that exited with a code other than 0.
    exits: tuple[Exit, ...]
    # The type and status of each condition.
    conditions: tuple[tuple[str, str], ...]
    # The reason of its condition DisruptionTarget, if that is True.
    disruption: str | None


class Crashes(NamedTuple):
    # Restarts so far, and those that the kubelet is about to make.
    restarts: int
    # Of the container that has restarted most.
    last: Exit
    on_failure: bool


def ending_of(spec: Obj, status: Obj, conditions: Mapping[str, Obj], *, deleted: bool) -> Ending:
    """A deleted pod's exit codes are left out: they depend on when it is looked at."""
    ended = () if deleted else _containers(spec, status)
    exits = (_exit(container, "state") for container in ended)
    target = conditions.get("DisruptionTarget", {})
    return Ending(
        tuple(found for found in exits if found and found.code),
        tuple((type_, found.get("status", "")) for type_, found in conditions.items()),
        target.get("reason", "") if target.get("status") == "True" else None,
    )


def crashes_of(spec: Obj, status: Obj) -> Crashes | None:
    policy = spec.get("restartPolicy", "Always")
    counts = [
        (container.get("restartCount", 0) + (policy != "Never" and _is_down(container)), container)
        for container in _containers(spec, status)
    ]
    if not (total := sum(count for count, _ in counts)):
        return None
    _, worst = max(counts, key=lambda entry: entry[0])
    now = _exit(worst, "state")
    last = (now if now and now.code else _exit(worst, "lastState")) or Exit(worst["name"], 0)
    return Crashes(total, last, policy == "OnFailure")


def _containers(spec: Obj, status: Obj) -> Iterator[Obj]:
    """Without sidecars, which restart by themselves and are killed when the pod ends."""
    if inits := status.get("initContainerStatuses"):
        listed = spec.get("initContainers") or ()
        sidecars = {c["name"] for c in listed if c.get("restartPolicy") == "Always"}
        yield from (container for container in inits if container["name"] not in sidecars)
    yield from status.get("containerStatuses") or ()


def _is_down(container: Obj) -> bool:
    waits = "waiting" in (container.get("state") or ())
    found = _exit(container, "lastState" if waits else "state")
    return bool(found and found.code)


def _exit(container: Obj, field: str) -> Exit | None:
    if not (ended := (container.get(field) or {}).get("terminated")):
        return None
    return Exit(container["name"], ended.get("exitCode", 0), ended.get("reason", ""))
