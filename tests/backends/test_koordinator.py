import json

import pytest

from grove_backends.backends.schedulers.koordinator import QUOTA, TOPOLOGY
from tests.support.gangs import BLOCK, HOST, RACK, configured, grades, live, new, podgang, role, run

GANG = "gang.scheduling.koordinator.sh/"
LAYERS = new(
    TOPOLOGY, "default", {"networkTopologySpec": [{"topologyLayer": "Rack", "labelKey": [RACK]}]}
)


def test_a_linked_podgroup_a_role():
    result = run("koordinator", podgang(policy={"queue": "team-a", "scheduleTimeoutSeconds": 30}))
    groups = [obj for _, obj in result.objects]
    names = [obj["metadata"]["name"] for obj in groups]
    assert [obj["spec"] for obj in groups] == [
        {"minMember": count, "scheduleTimeoutSeconds": 30} for count in (1, 3)
    ]
    for obj in groups:
        annotations = obj["metadata"]["annotations"]
        assert json.loads(annotations[GANG + "groups"]) == [f"ml/{name}" for name in names]
        assert annotations[GANG + "mode"] == "Strict"
        assert annotations[GANG + "match-policy"] == "waiting-and-running"
    assert result.marks["worker"].labels == {
        "pod-group.scheduling.sigs.k8s.io": names[1],
        "quota.scheduling.koordinator.sh/name": "team-a",
    }
    assert result.spares == "own_group"


@pytest.mark.parametrize(
    ("queue", "labels", "reason"),
    [
        (None, {}, None),
        ("team-a", {}, None),
        ("team-b", {}, "QueueMissing"),
        ("team-a", {"quota.scheduling.koordinator.sh/is-parent": "true"}, "QueueClosed"),
    ],
)
def test_the_quota_must_exist_in_some_namespace(queue, labels, reason):
    cluster = live(new(QUOTA, "team-a", namespace="admin", labels=labels))
    blocker = run("koordinator", podgang(policy={"queue": queue}), cluster).blocker
    assert (blocker and blocker.reason) == reason


@pytest.mark.parametrize(
    ("opted_in", "objects", "key", "layer"),
    [
        (True, [LAYERS], RACK, "Rack"),
        (True, [LAYERS], HOST, "NodeTopologyLayer"),
        (True, [LAYERS], BLOCK, None),
        (True, [], RACK, None),
        (False, [LAYERS], RACK, None),
    ],
)
def test_network_topology_is_opt_in_and_takes_layer_names(opted_in, objects, key, layer):
    registry = configured("koordinator", networkTopology=opted_in)
    result = run("koordinator", podgang(required=key), live(*objects), registry)
    assert grades(result)["topology.gang.required"] == ("enforced" if layer else "approximated")
    for _, obj in result.objects:
        spec = json.loads(
            obj["metadata"]["annotations"].get(GANG + "network-topology-spec", "null")
        )
        assert spec == (layer and {"gatherStrategy": [{"layer": layer, "strategy": "MustGather"}]})


def test_more_roles_than_an_annotation_holds():
    gang = podgang(*(role(f"{'r' * 40}-{i}", 1) for i in range(4000)))
    assert run("koordinator", gang).blocker.reason == "TooManyRoles"
