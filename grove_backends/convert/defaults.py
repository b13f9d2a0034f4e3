"""Takes out of a pod spec what the API server would put back, as `kubectl get` shows it."""

from collections.abc import Collection

from grove_backends.api.types import Obj

_POD: Obj = {
    "dnsPolicy": "ClusterFirst",
    "schedulerName": "default-scheduler",
    "securityContext": {},
    "terminationGracePeriodSeconds": 30,
}
_CONTAINER: Obj = {
    "resources": {},
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
}
_PROBE = {"failureThreshold": 3, "periodSeconds": 10, "successThreshold": 1, "timeoutSeconds": 1}
_FILE_MODE = {"defaultMode": 0o644}


def without_defaults(pod_spec: Obj, keep: Collection[str]) -> Obj:
    """Changes `pod_spec`, which has passed the check of its types."""
    defaults = {key: value for key, value in _POD.items() if key not in keep}
    _drop(pod_spec, defaults | {"serviceAccount": pod_spec.get("serviceAccountName")})
    for volume in pod_spec.get("volumes", ()):
        for source in ("configMap", "secret", "downwardAPI", "projected"):
            _drop(volume.get(source, {}), _FILE_MODE)
    for container in (*pod_spec.get("initContainers", ()), *pod_spec.get("containers", ())):
        _drop(container, _CONTAINER | {"imagePullPolicy": _pull_policy(container.get("image", ""))})
        for port in container.get("ports", ()):
            _drop(port, {"protocol": "TCP"})
        for variable in container.get("env", ()):
            _drop(variable.get("valueFrom", {}).get("fieldRef", {}), {"apiVersion": "v1"})
        for name in ("livenessProbe", "readinessProbe", "startupProbe"):
            _drop(probe := container.get(name, {}), _PROBE)
            _drop(probe.get("httpGet", {}), {"scheme": "HTTP", "path": "/"})
    return pod_spec


def _drop(holder: Obj, defaults: Obj) -> None:
    for key, value in defaults.items():
        if key in holder and holder[key] == value:
            del holder[key]


def _pull_policy(image: str) -> str:
    name, _, digest = image.partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    return "Always" if tag == "latest" or not (tag or digest) else "IfNotPresent"
