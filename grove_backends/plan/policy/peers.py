"""The cliques that restart together, and words for what broke them."""

from collections.abc import Iterable, Mapping, Sequence

from grove_backends.objects import kinds
from grove_backends.objects.writes import Witness, witness
from grove_backends.plan.gang.attendance import Loss
from grove_backends.plan.gang.endings import Exit
from grove_backends.plan.gang.pod import Pod
from grove_backends.plan.policy.replica import Clique, Replica

_LONGEST_QUOTE = 200


def peers_of(replica: Replica) -> Mapping[str, Sequence[Clique]]:
    """By stage in a job; else by the name of a group's replica, or "" for the set's."""
    found: dict[str, list[Clique]] = {}
    for clique in replica.cliques():
        request = clique.role.request
        if request.peers is not None and not request.done:
            found.setdefault(request.peers, []).append(clique)
    return found


def losses_in(cliques: Iterable[Clique]) -> list[tuple[Clique, Loss]]:
    """The likeliest cause first: peers fail after a pod has gone, or after another has failed."""

    def order(entry: tuple[Clique, Loss]) -> tuple[float, str]:
        pod = entry[1].pod
        by_itself = pod is not None and pod.ending is not None and pod.ending.disruption is None
        return pod.ended_at if pod and by_itself else 0.0, entry[1].name

    return sorted(((clique, loss) for clique in cliques for loss in clique.losses), key=order)


def grounds_of(clique: Clique, pod: Witness) -> list[Witness]:
    """The PodClique's status may say by now that the pod had finished."""
    return [pod, witness(kinds.CLIQUE, clique.stored)] if clique.stored else [pod]


def loss_in_words(loss: Loss, culprit: Exit | None = None) -> str:
    pod = loss.pod
    if pod is None or pod.ending is None:
        return f"pod {loss.name} was lost"
    if culprit is None and (reason := pod.ending.disruption) is not None:
        return f"pod {pod.name} was disrupted ({reason[:_LONGEST_QUOTE] or 'no reason given'})"
    if found := culprit or next(iter(pod.ending.exits), None):
        return _exit_in_words(pod, found)
    if pod.deleted_at is not None:
        return f"pod {pod.name} was deleted"
    why = pod.trouble[1][:_LONGEST_QUOTE] if pod.trouble else ""
    return f"pod {pod.name} failed" + f": {why}" * bool(why)


def most_crashed(pods: Iterable[Pod]) -> Pod:
    return max(pods, key=lambda pod: pod.crashes.restarts if pod.crashes else 0)


def crash_in_words(pod: Pod) -> str:
    assert pod.crashes, "only for a pod that has crashed"
    return _exit_in_words(pod, pod.crashes.last)


def _exit_in_words(pod: Pod, found: Exit) -> str:
    telling = found.reason not in ("", "Error", "Completed")
    text = f"container {found.container} of pod {pod.name} exited with code {found.code}"
    return text + f" ({found.reason[:_LONGEST_QUOTE]})" * telling
