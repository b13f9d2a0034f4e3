"""What NVIDIA Dynamo concludes from a set and a child, written from a reading of its operator."""

from grove_backends.api import labels
from grove_backends.objects.meta import annotations_of, labels_of
from grove_backends.testing import cluster
from tests.support.true_status import is_current

RESTART = "nvidia.com/restartAt"


def is_ready(child):
    status, wanted = child.get("status", {}), child["spec"]["replicas"]
    serving = "readyReplicas" if child["kind"] == "PodClique" else "availableReplicas"
    counts = {status.get(field, 0) for field in ("replicas", "updatedReplicas", serving)}
    return is_current(child) and (wanted == 0 or counts == {wanted})


def restart_is_over(owner, child):
    """It then restarts the next component."""
    return is_current(owner) and is_ready(child)


def has_cut_over(owner, child):
    """It then sends requests to the new workers."""
    status = child.get("status", {})
    return (
        is_current(owner)
        and is_current(child)
        and status.get("currentPodCliqueSetGenerationHash")
        == owner["status"]["currentGenerationHash"]
        and status.get("replicas", 0) == status["updatedReplicas"] == child["spec"]["replicas"]
        and "updateEndedAt" in status.get("updateProgress", {"updateEndedAt": ""})
    )


def too_early(owner, child, pods):
    """Whether Dynamo takes the restart that the set asks for to be over, and it is not."""
    asked = {
        clique["name"]: clique.get("annotations", {}).get(RESTART)
        for clique in owner["spec"]["template"]["cliques"]
    }
    own = [
        pod
        for pod in pods
        if pod["metadata"]["name"].startswith(f"{child['metadata']['name']}-")
        and "deletionTimestamp" not in pod["metadata"]
    ]
    outdated = any(
        annotations_of(pod).get(RESTART) != asked[labels_of(pod)[labels.CLIQUE].split("-")[-1]]
        for pod in own
    )
    serving = bool(own) and all(map(cluster.is_ready, own))
    if restart_is_over(owner, child):
        return outdated or not serving
    return has_cut_over(owner, child) and outdated
