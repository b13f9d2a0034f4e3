"""A gang's first pods stay out of a domain that could never hold all that must join them."""

from dataclasses import replace
from functools import partial

from grove_backends.backends.marks import REQUIRED, require_node_label
from grove_backends.objects import kinds
from grove_backends.plan.nodes import domains_of, parse_node
from grove_backends.sandbox.nodes import RACK
from tests.support.replicas import WORLD, Scene, table
from tests.support.sets import clique, group, pcs
from tests.support.topology import binding, within

IN_A_RACK, ON_A_NODE = within("rack"), within("host")


def node(rack, gpus=8, *, cordoned=False, taints=()):
    allocatable = {"cpu": "64", "pods": "110", "nvidia.com/gpu": str(gpus)}
    return {
        "metadata": {"labels": {RACK: rack}},
        "spec": {"unschedulable": cordoned, "taints": taints},
        "status": {"allocatable": allocatable},
    }


def racks(**sizes):
    return [node(rack) for rack, size in sizes.items() for _ in range(size)]


TAINTED = [*racks(small=2), *[node("large", taints=[{"key": "k", "effect": "NoSchedule"}])] * 3]


def started(manifest, nodes):
    """No pod gets a node."""
    scene = Scene(manifest, replace(WORLD, domains=partial(domains_of, [*map(parse_node, nodes)])))
    scene.bindings, scene.no_room = {"fabric": binding()}, ("a", "x")
    return scene.run()


def avoided(scene):
    found = set()
    for pod in scene.pods.values():
        affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {})
        tests = [
            t for term in affinity.get("nodeSelectorTerms", ()) for t in term["matchExpressions"]
        ]
        found.add(" ".join(v for t in tests if t["operator"] == "NotIn" for v in t["values"]))
    (all_alike,) = found
    return all_alike


def scaled_gangs(units=3, gpus=8, pods=1, **on_clique):
    members = clique("a", pods, gpus=gpus, **on_clique)
    return pcs(members, groups=[group("x", "a", units, 1)], **IN_A_RACK)


@table(
    "manifest, nodes, expected",
    {
        "scaled-gangs": (scaled_gangs(), racks(small=2, large=3), "small"),
        "several": (scaled_gangs(), racks(one=1, two=2, large=3), "one two"),
        "all-are-large": (scaled_gangs(), racks(r1=3, r2=4), ""),
        "none-is-large": (scaled_gangs(), racks(r1=1, r2=2), ""),
        "only-a-minimum": (scaled_gangs(1), racks(small=1, large=3), ""),
        "pods-share-nodes": (scaled_gangs(gpus=4), racks(small=1, large=2), "small"),
        "pods-do-not-split": (scaled_gangs(gpus=5), racks(small=2, large=3), "small"),
        "a-clique-that-needs-one-node": (
            scaled_gangs(4, gpus=3, pods=2, **ON_A_NODE),
            [*(node("small", 9) for _ in range(3)), *racks(large=4)],
            "small",
        ),
        "roles-add-up": (
            pcs(clique("a", 2, 1, gpus=8), clique("a2", gpus=8), **IN_A_RACK),
            racks(small=2, large=3),
            "small",
        ),
        "too-small-even-for-the-minimum": (scaled_gangs(), [node("cpu", 0), *racks(large=3)], ""),
        "cordoned": (scaled_gangs(), [node("r1", cordoned=True), *racks(r1=2, r2=3)], "r1"),
        "a-cliques-spares": (
            pcs(clique("a", 3, 1, gpus=8, **IN_A_RACK)),
            racks(small=2, large=3),
            "small",
        ),
        "a-group-replicas-spares": (
            pcs(clique("a", 3, 1, gpus=8), groups=[group("x", "a", 1, 1, **IN_A_RACK)]),
            racks(small=2, large=3),
            "small",
        ),
        "the-large-one-is-not-selected": (
            scaled_gangs(pod={"nodeSelector": {RACK: "small"}}),
            racks(small=2, large=3),
            "",
        ),
        "the-large-one-fails-an-affinity": (
            scaled_gangs(pod=require_node_label({}, RACK, "small")),
            racks(small=2, large=3),
            "",
        ),
        "the-large-one-is-tainted": (scaled_gangs(), TAINTED, ""),
        "and-that-is-tolerated": (
            scaled_gangs(pod={"tolerations": [{"key": "k", "operator": "Exists"}]}),
            TAINTED,
            "small",
        ),
        "only-preferred": (
            pcs(clique("a", 3, 1, gpus=8), **within(preferred="rack")),
            racks(small=2, large=3),
            "",
        ),
        "too-many-to-list": (
            scaled_gangs(),
            racks(large=3, **{f"r{i}": 1 for i in range(101)}),
            "",
        ),
    },
)
def test_which_domains_are_avoided(manifest, nodes, expected):
    assert avoided(started(manifest, nodes)) == expected


@table(
    "reason, waited, expected",
    {
        "not-yet": ("Unschedulable", 58, "small"),
        "after-a-minute": ("Unschedulable", 60, ""),
        "not-before-the-scheduler-has-tried": (None, 600, "small"),
    },
)
def test_a_gang_that_finds_no_room_may_then_go_anywhere(reason, waited, expected):
    scene = started(scaled_gangs(), racks(small=2, large=3))
    if reason:
        refused = {"type": "PodScheduled", "status": "False", "reason": reason, "message": "full"}
        scene.patch(kinds.POD, "s-0-x-0-a-0", {"status": {"conditions": [refused]}})

    assert avoided(scene.after(waited).run()) == expected


def test_a_pod_that_has_a_node_stays():
    scene = started(scaled_gangs(), racks(small=2, large=3)).with_pods("x-0-a-0=ready")
    before = scene.uids()

    assert scene.after(600).run().replaced_since(before) == ""
