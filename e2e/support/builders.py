"""Manifests that spell out only what a test is about."""

BACKEND_LABEL = "grove.io/scheduler-backend"


def pod_spec(image, script="exec sleep infinity", *, container=None, **fields):
    """One container running a shell script. It passes the `restricted` level."""
    return {
        "terminationGracePeriodSeconds": 1,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [
            {
                "name": "main",
                "image": image,
                "command": ["sh", "-c", script],
                "resources": {"requests": {"cpu": "1m", "memory": "16Mi"}},
                "securityContext": {
                    "allowPrivilegeEscalation": False,
                    "capabilities": {"drop": ["ALL"]},
                },
                **(container or {}),
            }
        ],
        **fields,
    }


def clique(name, pod, replicas=1, **spec):
    return {"name": name, "spec": {"roleName": name, "replicas": replicas, "podSpec": pod, **spec}}


def clique_set(name, *cliques, backend=None, replicas=1, labels=None, spec=(), **template):
    labels = {**({BACKEND_LABEL: backend} if backend else {}), **(labels or {})}
    return {
        "apiVersion": "grove.io/v1alpha1",
        "kind": "PodCliqueSet",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "replicas": replicas,
            **dict(spec),
            "template": {"cliques": list(cliques), **template},
        },
    }


def namespace(prefix="e2e-"):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    metadata = {"generateName": prefix, "labels": labels}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
