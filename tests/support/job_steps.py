"""Steps that tests of jobs share, on a real API server."""

from contextlib import suppress

from grove_backends.kube.client import ApiError
from grove_backends.objects import kinds
from grove_backends.testing.cluster import condition, is_ready
from tests.support.invariants import SCHEDULER_KINDS, served, uid_of
from tests.support.jobs import exited, standing
from tests.support.steps import of_set, pods


def end(cluster, code, *names, disrupted=False):
    """As their kubelet would report it. A pod that has been replaced meanwhile is left alone."""
    chosen = {name: uid_of(cluster.get("Pod", name)) for name in names}
    for name, uid in chosen.items():
        patch = {"metadata": {"uid": uid}, "status": exited(code, disrupted=disrupted)}
        with suppress(*[ApiError] * (name != names[0])):
            cluster.patch("Pod", name, patch, subresource="status")


def evict_pod(cluster, name):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    cluster.request("POST", f"{kinds.POD.path(cluster.namespace, name)}/eviction", body=eviction)


def attempt_of(pod):
    variables = pod["spec"]["containers"][0]["env"]
    return next(int(found["value"]) for found in variables if found["name"] == "GROVE_ATTEMPT")


def wait_for_attempt(cluster, attempt, count):
    """Until that many pods of it are Ready, and the set says so. Returns their UIDs."""
    __tracebackhide__ = True

    def running():
        live = pods(cluster)
        assert [(attempt_of(pod), is_ready(pod)) for pod in live.values()] == [
            (attempt, True)
        ] * count
        assert standing(cluster.get("pcs", "s"))[:2] == ("Running", attempt)
        return {name: uid_of(pod) for name, pod in live.items()}

    return cluster.eventually(running, f"attempt {attempt} to run")


def wait_for_ending(cluster, type_):
    __tracebackhide__ = True
    return cluster.wait_for("pcs", "s", lambda live: condition(live, type_)["status"] == "True")


def groups_left(cluster):
    """The names of the set's objects in every scheduler."""
    resources = served(cluster, SCHEDULER_KINDS).values()
    return [name for kind in resources for name in cluster.names(kind, of_set())]
