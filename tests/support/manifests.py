"""Small manifests for tests of admission and of the offline commands."""


def pod(**fields):
    return {"containers": [{"name": "main", "image": "busybox"}], **fields}


def container(**fields):
    """A podSpec whose one container has these fields."""
    return {"containers": [{"name": "main", "image": "busybox", **fields}]}


def clique(name="worker", *, outer=None, **spec):
    return {"name": name, **(outer or {}), "spec": {"podSpec": pod(), **spec}}


def group(name="pool", members=("worker",), **fields):
    return {"name": name, "cliqueNames": list(members), **fields}


def workload(*cliques, name="demo", groups=(), replicas=1, metadata=None, spec=None, **template):
    template["cliques"] = list(cliques or [clique()])
    if groups:
        template["podCliqueScalingGroups"] = list(groups)
    return {
        "apiVersion": "grove.io/v1alpha1",
        "kind": "PodCliqueSet",
        "metadata": {"name": name, **(metadata or {})},
        "spec": {"replicas": replicas, "template": template, **(spec or {})},
    }


def binding(name="network", domains=("zone", "rack", "host"), **spec):
    levels = [{"domain": domain, "key": f"example.com/{domain}"} for domain in domains]
    return {
        "apiVersion": "grove.io/v1alpha1",
        "kind": "ClusterTopologyBinding",
        "metadata": {"name": name},
        "spec": {"levels": levels, **spec},
    }


def podgang(name="mine", backend="volcano", **spec):
    role = {
        "name": "worker",
        "minReplicas": 2,
        "podReferences": [{"namespace": "default", "name": f"worker-{i}"} for i in range(2)],
    }
    return {
        "apiVersion": "scheduler.grove.io/v1alpha1",
        "kind": "PodGang",
        "metadata": {"name": name, "labels": {"grove.io/scheduler-backend": backend}},
        "spec": {"podgroups": [role], **spec},
    }


def pack(required=None, preferred=None, **fields):
    domains = {"required": required, "preferred": preferred}
    return {"pack": {key: domain for key, domain in domains.items() if domain}, **fields}


def claim_template(name="gpu"):
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}
    return {"name": name, "templateSpec": {"spec": {"devices": {"requests": [request]}}}}


def share(name="gpu", scope="AllReplicas", **fields):
    return {"name": name, "scope": scope, **fields}
