"""`render` gives the objects that the release gave, on every backend."""

import difflib
import json
from pathlib import Path

import pytest
import yaml

from grove_backends.api import labels
from grove_backends.objects.diff import key_tree
from tests.support.migration import never_stale, without_changed_keys
from tests.support.release import working_tree_python

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).with_name("renderings.py")
BUILT_IN = ("coscheduling", "default", "kai", "koordinator", "kueue", "volcano", "yunikorn")

# The release gave every waiter this size, whatever a LimitRange allowed. It is in pod shapes, seals
# and schedulers' objects, so the working tree is given it too. tests/plan has the default.
WAITER_SIZE = {section: {"cpu": "10m", "memory": "16Mi"} for section in ("requests", "limits")}
# The release took Volcano's topology plugin for granted, and asked for soft topology unbidden.
AS_RELEASED = {"volcano": {"options": {"topologyPlugin": True, "softTopology": True}}}


def waiter_has_the_pods_user(backend, objects):
    """It named a UID and a seccomp profile where the pod has none, which OpenShift refuses."""
    for pod in (obj for obj in objects if obj["kind"] == "Pod"):
        for container in pod["spec"].get("initContainers", ()):
            if container["name"] == "grove-initc":
                for field in ("runAsUser", "runAsNonRoot", "seccompProfile"):
                    del container["securityContext"][field]


def blocks_owner_deletion(backend, objects):
    """Foreground deletion did not wait for children."""
    for obj in objects:
        for owner in obj["metadata"].get("ownerReferences", ()):
            owner["blockOwnerDeletion"] = True


def leaves_the_default_queue(backend, objects):
    """A queue that nobody asked for counted as ours, and was put back."""
    for obj in objects:
        if obj["kind"] == "PodGroup" and obj["spec"].get("queue") in ("default", "default-queue"):
            obj["metadata"]["annotations"] = without_changed_keys(obj["metadata"]["annotations"])


def has_ranks(backend, objects):
    """Pods lacked their index in a scaling group, and their clique's size."""
    sizes = {o["metadata"]["name"]: o["spec"] for o in objects if o["kind"] == "PodClique"}
    groups = {o["metadata"]["name"]: o for o in objects if o["kind"] == "PodCliqueScalingGroup"}
    for pod in (obj for obj in objects if obj["kind"] == "Pod"):
        tags, spec = pod["metadata"]["labels"], pod["spec"]
        size = str(sizes[tags[labels.CLIQUE]]["replicas"])
        added = {"GROVE_PCLQ_POD_INDEX": {"name": "GROVE_PCLQ_NUM_PODS", "value": size}}
        if group := tags.get(labels.GROUP):
            unit = f"{group}-{tags[labels.GROUP_REPLICA_INDEX]}"
            members = [f"{unit}-{name}" for name in groups[group]["spec"]["cliqueNames"]]
            before = sum(
                sizes[m]["replicas"] for m in members[: members.index(tags[labels.CLIQUE])]
            )
            tags[labels.GROUP_POD_INDEX] = str(before + int(tags[labels.POD_INDEX]))
            source = {"fieldRef": {"fieldPath": f"metadata.labels['{labels.GROUP_POD_INDEX}']"}}
            added["GROVE_PCSG_INDEX"] = {"name": "GROVE_PCSG_POD_INDEX", "valueFrom": source}
        for container in (*spec.get("initContainers", ()), *spec["containers"]):
            if "env" in container:
                pairs = ((variable, added.get(variable["name"])) for variable in container["env"])
                container["env"] = [variable for pair in pairs for variable in pair if variable]


def shows_kueue_the_containers(backend, objects):
    """A pod set was one container with no image, which LimitRanges and provisioning refuse."""
    if backend != "kueue":
        return
    pods = {o["metadata"]["labels"][labels.CLIQUE]: o for o in objects if o["kind"] == "Pod"}

    def containers(role):
        spec, kept = pods[role]["spec"], ("name", "image", "resources")
        fields = (field for field in ("initContainers", "containers") if field in spec)
        return {f: [{k: c[k] for k in kept if k in c} for c in spec[f]] for f in fields}

    for obj in objects:
        spec = obj.get("spec", {})
        for role in spec.get("podgroups", ()):
            (shape,) = (shape for shape in spec["podShapes"] if shape["name"] == role["shape"])
            shape["podSpec"] = containers(role["name"])
        for pod_set in spec.get("podSets", ()):
            pod_set["template"]["spec"] |= containers(pod_set["name"])
        if "podSets" in spec:
            notes = obj["metadata"]["annotations"]
            managed = json.loads(notes[labels.MANAGED_KEYS])
            managed["spec"]["podSets"] = key_tree(spec["podSets"])
            notes[labels.MANAGED_KEYS] = json.dumps(managed, separators=(",", ":"))


def leaves_termination_to_the_operator(backend, objects):
    """KAI evicted a whole group just before the operator would have restarted a part of it."""
    objects[:] = map(never_stale, objects)


# Where the release was wrong. Each is a function that takes the backend's name and the release's
# objects, and mends those in place. Its docstring says what was wrong.
CORRECTIONS = (
    waiter_has_the_pods_user,
    blocks_owner_deletion,
    leaves_the_default_queue,
    has_ranks,
    leaves_termination_to_the_operator,
    shows_kueue_the_containers,
)


def differences(release, files):
    """How the renderings differ, as a diff, and the cases that the release refuses."""

    def cases(name, configure=None, **settings):
        template = release.source / "examples/template-backend/coscheduling.yaml"
        config = release.source.parent / f"{name}.json"
        backends = {"templates": [str(template)], "configure": configure or {}}
        config.write_text(json.dumps({"backends": backends, **settings}))
        return {
            f"{file.name} on {backend}": [str(file), "--backend", backend, "--config", str(config)]
            for file in files
            for backend in (*BUILT_IN, "coscheduling-template")
        }

    released = json.loads(release.python(SCRIPT, json.dumps(cases("released"))))
    ours = json.loads(
        working_tree_python(
            SCRIPT, json.dumps(cases("ours", AS_RELEASED, waiterResources=WAITER_SIZE))
        )
    )
    lines = []
    for case, expected in released.items():
        for correct in CORRECTIONS:
            correct(case.rpartition(" ")[2], expected["objects"])
        if by_name(expected) != by_name(ours[case]):
            texts = (yaml.safe_dump(by_name(one)).splitlines() for one in (expected, ours[case]))
            lines += difflib.unified_diff(*texts, f"release: {case}", "working tree", lineterm="")
    return "\n".join(lines[:200]), [case for case in released if released[case]["code"]]


def by_name(rendering):
    """The order of the objects is no part of the promise."""
    objects = sorted(
        rendering["objects"], key=lambda o: (o["apiVersion"], o["kind"], o["metadata"]["name"])
    )
    return {**rendering, "objects": objects}


def test_the_examples_render_as_they_did(release):
    files = sorted((release.source / "examples").glob("*.yaml"))
    assert len(files) == 3

    diff, refused = differences(release, files)

    assert not diff, diff
    assert refused == ["topology.yaml on yunikorn"]


def test_groves_samples_render_as_they_did(release, upstream):
    files = sorted((upstream / "grove-samples").glob("*.yaml"))
    assert len(files) == 11

    diff, refused = differences(release, files)

    assert not diff, diff
    assert refused == []
