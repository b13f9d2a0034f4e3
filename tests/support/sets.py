"""Builders of PodCliqueSets, so that a test spells out only what it is about."""

import copy

from grove_backends.api import labels

BACKENDS = ("default", "kai", "volcano", "koordinator")


def clique(
    name,
    replicas=1,
    min_available=None,
    *,
    image="app:1",
    gpus=0,
    pod=None,
    starts_after=None,
    autoscaling=None,
    **fields,
):
    """`pod` adds to the podSpec, and `fields` to the clique (labels, annotations, ...)."""
    resources = {"requests": {"cpu": "10m"}}
    if gpus:
        resources["limits"] = {"nvidia.com/gpu": gpus}
    container = {"name": "main", "image": image, "resources": resources}
    optional = {
        "minAvailable": min_available,
        "startsAfter": starts_after,
        "autoScalingConfig": autoscaling,
    }
    spec = {
        "roleName": name,
        "replicas": replicas,
        "podSpec": {"containers": [container], **(pod or {})},
        **{key: value for key, value in optional.items() if value is not None},
    }
    return {"name": name, "spec": spec, **fields}


def group(name, cliques, replicas=1, min_available=1, **fields):
    return {
        "name": name,
        "cliqueNames": list(cliques),
        "replicas": replicas,
        "minAvailable": min_available,
        **fields,
    }


def pcs(*cliques, name="s", replicas=1, groups=(), backend=None, strategy=None, **template):
    manifest = {
        "apiVersion": "grove.io/v1alpha1",
        "kind": "PodCliqueSet",
        "metadata": {"name": name, **({"labels": {labels.BACKEND: backend}} if backend else {})},
        "spec": {"replicas": replicas, "template": {"cliques": list(cliques), **template}},
    }
    if groups:
        manifest["spec"]["template"]["podCliqueScalingGroups"] = list(groups)
    if strategy:
        manifest["spec"]["updateStrategy"] = strategy
    return manifest


def with_image(manifest, image, *names):
    """A copy in which the named cliques, or all, run another image."""
    changed = copy.deepcopy(manifest)
    for entry in changed["spec"]["template"]["cliques"]:
        if not names or entry["name"] in names:
            entry["spec"]["podSpec"]["containers"][0]["image"] = image
    return changed


def regrouped(manifest, name):
    """A copy in which a standalone clique is in a group: valid as a new set, but not as an edit."""
    changed = copy.deepcopy(manifest)
    changed["spec"]["template"].setdefault("podCliqueScalingGroups", []).append(group("g", [name]))
    return changed


# minAvailable of a, b, c and x in the four shapes that Grove's own end-to-end tests use.
FULL, MIN, MIX, LAZY = (2, 1, 3, 2), (1, 1, 1, 1), (1, 1, 3, 1), (1, 1, 3, 2)


def ten_pods(minimums, *, pod=None, annotations=None, **options):
    """Standalone clique a (2 pods), and group x (2 replicas) of cliques b (1) and c (3)."""
    a, b, c, x = minimums
    shared = {"pod": pod, **({"annotations": annotations} if annotations else {})}
    cliques = [clique(*row, **shared) for row in (("a", 2, a), ("b", 1, b), ("c", 3, c))]
    return pcs(*cliques, groups=[group("x", "bc", 2, x)], **options)


def with_clique(manifest, name, *, spec=None, **fields):
    """A copy in which one clique has other fields, or other fields in its spec."""
    changed = copy.deepcopy(manifest)
    (entry,) = (c for c in changed["spec"]["template"]["cliques"] if c["name"] == name)
    entry.update(fields)
    entry["spec"].update(spec or {})
    return changed
