import re
from copy import deepcopy

import pytest

from grove_backends.backends import Marks
from grove_backends.backends.gang import gang_view
from grove_backends.backends.marks import PREFERRED, REQUIRED, require_node_label
from tests.support.gangs import RACK, group, podgang, role, run


def test_names_never_change():
    """Running pods hold them."""
    gang = gang_view(podgang(), epoch=2, cohort=1)
    assert (gang.name, gang.name_for("llm-0-worker")) == (
        "llm-0-e675918e-2c1",
        "llm-0-e675918e-2c1-worker-49148e2e",
    )


def test_names_are_unique_dns_labels():
    gangs = [
        gang_view(podgang(metadata={"name": name, "namespace": namespace}), epoch, cohort)
        for name in ("a.b", "a-b", "x" * 253, "x" * 252 + "y")
        for namespace in ("one", "two")
        for epoch, cohort in ((0, 0), (1, 11), (11, 1), (111, 0))
    ]
    names = [name for g in gangs for name in (g.name, g.name_for("a.b"), g.name_for("a-b"))]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[a-z0-9][-a-z0-9]{0,61}[a-z0-9]", name) for name in names)


def test_a_cohort_holds_only_its_own_roles():
    source = podgang(groups=[group("a", ["leader"], RACK), group("b", ["worker"], RACK)])
    gang = gang_view(source, cohort=1, minimums={"worker": 2, "gone": 5})
    assert [(r.name, r.minimum, r.replicas) for r in gang.roles] == [
        ("gone", 0, 0),
        ("worker", 2, 4),
    ]
    assert [scope.name for scope in gang.scopes] == ["b"]


@pytest.mark.parametrize(
    ("view", "resources"),
    [
        ({}, {"cpu": "99"}),
        ({"cohort": 1, "minimums": {"worker": 2}}, {"cpu": "4", "memory": "8Gi"}),
        ({"minimums": {"worker": 0}}, {}),
    ],
)
def test_given_resources_are_for_the_first_cohort_while_it_has_pods(view, resources):
    gang = gang_view(podgang(policy={"minResources": {"cpu": 99}}), **view)
    assert gang.min_resources == resources


def test_marks_merge_with_the_users_pod_and_leave_it_unchanged():
    pod = {
        "metadata": {"labels": {"app": "x", "group": "old"}},
        "spec": {"affinity": {"podAffinity": {PREFERRED: [1]}}, "nodeSelector": {"a": "b"}},
    }
    before = deepcopy(pod)
    added = {"affinity": {"podAffinity": {PREFERRED: [2]}}, "nodeSelector": {"c": "d"}}
    assert Marks({"group": "new"}, {"note": "y"}, added).apply(pod) == {
        "metadata": {"labels": {"app": "x", "group": "new"}, "annotations": {"note": "y"}},
        "spec": {
            "affinity": {"podAffinity": {PREFERRED: [1, 2]}},
            "nodeSelector": {"a": "b", "c": "d"},
        },
    }
    assert pod == before


def test_a_required_node_label_joins_every_alternative():
    own = {"key": "gpu", "operator": "Exists"}
    terms = [{"matchExpressions": [own]}, {"matchFields": [own]}, {}]
    spec = {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}
    ours = {"key": RACK, "operator": "In", "values": ["r1"]}
    merged = require_node_label(spec, RACK, "r1")["affinity"]["nodeAffinity"][REQUIRED]
    assert merged["nodeSelectorTerms"] == [
        {"matchExpressions": [own, ours]},
        {"matchFields": [own], "matchExpressions": [ours]},
        {},  # It matched no node, and still must not.
    ]


@pytest.mark.parametrize(
    ("backend", "scheduler", "queue"),
    [("volcano", "volcano", None), ("kueue", "default-scheduler", "team-a")],
)
def test_a_pod_is_handed_to_one_backend_only(backend, scheduler, queue):
    label = "kueue.x-k8s.io/queue-name"
    pod = {"metadata": {"labels": {label: "team-a"}}, "spec": {"schedulerName": "kai-scheduler"}}
    result = run(backend, podgang(role("worker", 2, hints={label: "team-a"})))
    marked = result.marks["worker"].apply(pod)
    assert marked["spec"]["schedulerName"] == scheduler
    assert marked["metadata"]["labels"].get(label) == queue
