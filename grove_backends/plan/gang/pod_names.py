"""Which pod holds each index of a role, and which indices go when it shrinks."""

from collections.abc import Callable, Container, Mapping, Sequence
from itertools import count, islice

from grove_backends.api import names
from grove_backends.api.types import Obj
from grove_backends.objects.meta import number
from grove_backends.objects.writes import Event
from grove_backends.plan.gang.model import RoleRequest
from grove_backends.plan.gang.pod import Pod

_PHASE_ORDER = {"Failed": 0, "Pending": 1, "Unknown": 2}


def index_of(role: str, pod: str) -> int | None:
    if not pod.startswith(f"{role}-"):
        return None
    return number(pod[len(role) + 1 :].partition("-")[0])


def index_of_pod(role: str, pod: Pod) -> int | None:
    """A random name can be all digits, and is no index then either."""
    return index_of(role, pod.name) if pod.adopted_index is None else pod.adopted_index


def stored_names(role: str, references: Sequence[Obj]) -> dict[int, str]:
    listed = [reference["name"] for reference in references]
    if listed == [f"{role}-{index}" for index in range(len(listed))]:
        return dict(enumerate(listed))  # the usual case, at a fifth of the cost
    indexed = ((r.get("index", index_of(role, r["name"])), r["name"]) for r in references)
    return {index: name for index, name in indexed if index is not None}


def stored_extras(role: str, references: Sequence[Obj]) -> list[int]:
    return sorted(
        stored_names(role, [reference for reference in references if "extra" in reference])
    )


def references(
    role: str, namespace: str, held: Mapping[int, str], extras: Sequence[int] = ()
) -> list[Obj]:
    """What `stored_names` and `stored_extras` read."""
    found: dict[int, Obj] = {
        index: {"namespace": namespace, "name": name}
        if name == f"{role}-{index}" or index_of(role, name) == index
        else {"namespace": namespace, "name": name, "index": index}
        for index, name in held.items()
    }
    for index in extras:
        found[index]["extra"] = True
    return list(found.values())


def with_adopted(
    request: RoleRequest,
    references: Sequence[Obj],
    pods: Mapping[str, Pod],
    finished: Container[int],
) -> Sequence[Obj]:
    """An adopted pod has the index in its hostname. Its successor gets our name for that."""
    checked = []
    for reference in references:
        pod, index = pods.get(reference["name"]), reference.get("index")
        if pod and pod.adopted_index is not None:
            checked.append({"name": pod.name, "index": pod.adopted_index})
        elif index is None:
            checked.append(reference)
        elif pod:
            checked.append({"name": pod.name})
        # Grove can leave gaps even where pods address each other by index. They close now.
        elif index < request.size or index in finished or not request.indexed:
            checked.append({"name": names.pod(request.name, index)})
    return checked


def assign_with_extras(
    request: RoleRequest,
    stored: dict[int, str],
    marked: Sequence[int],
    pods: Mapping[str, Pod],
    assign: Callable[..., dict[int, str]],
) -> tuple[dict[int, str], list[int]]:
    """Also returns which indices are extras. `marked` were, and `assign` is for the others."""
    if not (request.extra or marked):
        return assign(request, stored), []
    size = request.size - request.extra
    if not stored:
        # The PodGang was lost.
        stored = assign(request, stored)
        marked = sorted(stored)[size:]
    # A scale-out makes extras ordinary before it adds any pod.
    extras = list(marked[max(0, size - len(stored) + len(marked)) :])
    set_aside = {stored[index] for index in extras}
    held = assign(
        request._replace(size=size),
        {index: name for index, name in stored.items() if name not in set_aside},
        pods={name: pod for name, pod in pods.items() if name not in set_aside},
    )
    extras = [index for index in extras if index not in held][: request.extra]
    free = (index for index in count(size) if index not in held and index not in stored)
    extras += islice(free, request.extra - len(extras))
    added = {index: stored.get(index) or names.pod(request.name, index) for index in extras}
    return dict(sorted({**held, **added}.items())), sorted(extras)


def assign_names(
    request: RoleRequest,
    stored: dict[int, str],
    pods: Mapping[str, Pod],
    finished: Mapping[int, object],
    is_retired: Callable[[Pod], bool],
    is_current: Callable[[Pod], bool],
) -> dict[int, str]:
    """`pods` are the role's own. A running pod is never given up for one that does not exist."""
    if len(stored) == request.size and pods.keys() <= set(stored.values()):
        return stored
    held = dict(stored)
    for name, pod in pods.items():
        index = index_of_pod(request.name, pod)
        keeps = (pod.live and not is_retired(pod)) or pod.phase == "Succeeded"
        if index is None or not keeps:
            continue
        if index in held:
            if held[index] not in pods:
                held[index] = name
        elif len(held) < request.size or not stored:
            held[index] = name
    for index in () if stored else finished:
        held.setdefault(index, names.pod(request.name, index))

    def worth(index: int) -> tuple[float, ...]:
        """The least is given up first."""
        if request.indexed:
            return (-index,)
        pod = pods.get(held[index])
        if pod is None or pod.deleted_at is not None or is_retired(pod):
            return (0, index in finished, -index)
        phase = _PHASE_ORDER.get(pod.phase, 3)
        health = bool(pod.node), phase, pod.ready
        return (1, *health, pod.deletion_cost, is_current(pod), -pod.created_at, -index)

    if len(held) > request.size:
        for index in sorted(held, key=worth)[: len(held) - request.size]:
            del held[index]
    free = (index for index in count() if index not in held)
    while len(held) < request.size:
        index = next(free)
        held[index] = names.pod(request.name, index)
    return dict(sorted(held.items()))


def step_around_stuck(
    role: str, held: dict[int, str], stuck: Mapping[str, Pod], finished: Container[int]
) -> tuple[dict[int, str], list[Event]]:
    """A pod that will not go keeps its name, so its successor gets a suffixed one."""
    renamed, events = dict(held), []
    for index, name in held.items():
        if (pod := stuck.get(name)) and index not in finished:
            renamed[index] = f"{names.pod(role, index)}-{names.digest(pod.uid, 5)}"
            message = f"Pod {name} is stuck terminating; {renamed[index]} takes its place"
            events.append(Event("PodStuckTerminating", message, warning=True))
    return renamed, events
