"""Jobs, and the ways in which their pods end."""

from grove_backends.objects import kinds
from grove_backends.objects.clock import stamp
from grove_backends.objects.conditions import find
from tests.support.sets import clique, pcs

IGNORE_DISRUPTION = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
FAIL_ON_42 = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}
DISRUPTED = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
ON_FAILURE = {"restartPolicy": "OnFailure"}


def job(*cliques, rules=(), policy=None, **options):
    """By default four workers. `policy` is the runPolicy, and `rules` its podFailurePolicy's."""
    manifest = pcs(*(cliques or [clique("w", 4)]), **options)
    failure = {"podFailurePolicy": {"rules": list(rules)}} if rules else {}
    manifest["spec"]["runPolicy"] = {**(policy or {}), **failure}
    return manifest


def pipeline(**options):
    """train, and then eval and export."""
    later = (clique(name, 2, dependsOn=["train"]) for name in ("eval", "export"))
    return job(clique("train", 2), *later, **options)


def exited(code, *, disrupted=False):
    """The status of a pod whose container has exited for good."""
    conditions = [{"type": "Ready", "status": "False"}, *[DISRUPTED] * disrupted]
    state = {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed"}}
    return _status("Failed" if code else "Succeeded", conditions, state=state)


def restarted(times):
    """The status of a pod that runs again after crashing."""
    last = {"terminated": {"exitCode": 1}}
    ready = [{"type": "Ready", "status": "True"}]
    state = {"state": {"running": {}}, "lastState": last, "ready": True, "started": True}
    return _status("Running", ready, **state, restartCount=times)


def _status(phase, conditions, **container):
    main = {"name": "main", "image": "app:1", "imageID": "", "ready": False, "restartCount": 0}
    return {"phase": phase, "conditions": conditions, "containerStatuses": [main | container]}


def report(model, pod, status):
    """As the kubelet of a `Model`."""
    written = {"managedFields": [{"subresource": "status", "time": stamp(model.now)}]}
    model.patch(kinds.POD, pod, {"metadata": written, "status": status})


def evict(model, pod):
    conditions = [*model.pods[pod]["status"].get("conditions", ()), DISRUPTED]
    report(model, pod, {"conditions": conditions})
    model.delete(kinds.POD, pod)


def ending(owner):
    """The reason of the set's condition Complete or Failed, if it has one."""
    return (find(owner, "Complete") or find(owner, "Failed")).get("reason")


def standing(owner):
    """The job's state, attempt and spent retries."""
    status = owner["status"]["job"]
    return status["state"], status["attempt"], status["retries"]
