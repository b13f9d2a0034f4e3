"""A pod's index in its replica of a scaling group, and its clique's size."""

import pytest

from grove_backends.api import labels
from grove_backends.objects import kinds
from grove_backends.objects.meta import labels_of
from tests.support.model import Model, uid, world
from tests.support.sets import clique, group, pcs


@pytest.fixture
def model():
    """The group lists its members in another order than the set does."""
    cliques = clique("solo"), clique("w", 2, 1), clique("l", 2, 1)
    model = Model(pcs(*cliques, groups=[group("x", "lw", 2)], backend="kai"), world())
    model.settle()
    return model


def ranks(model, unit):
    prefix = f"s-0-x-{unit}-"
    return {
        name.removeprefix(prefix): labels_of(pod).get(labels.GROUP_POD_INDEX)
        for name, pod in model.pods.items()
        if name.startswith(prefix)
    }


def variables(pod):
    return {v["name"]: v.get("value") for v in pod["spec"]["containers"][0]["env"]}


def test_each_replica_of_a_group_counts_from_zero_in_the_order_of_its_members(model):
    assert ranks(model, 0) == ranks(model, 1) == {"l-0": "0", "l-1": "1", "w-0": "2", "w-1": "3"}
    solo = model.pods["s-0-solo-0"]
    assert labels.GROUP_POD_INDEX not in labels_of(solo)
    assert "GROVE_PCSG_POD_INDEX" not in variables(solo)
    assert variables(solo)["GROVE_PCLQ_NUM_PODS"] == "1"


@pytest.mark.parametrize(
    ("member", "size", "order"),
    [
        ("l", 3, "l-0 l-1 l-2 w-0 w-1"),
        ("l", 1, "l-0 w-0 w-1"),
        ("l", 0, "w-0 w-1"),
        ("w", 3, "l-0 l-1 w-0 w-1 w-2"),
    ],
)
def test_indices_stay_contiguous_when_a_member_is_scaled(model, member, size, order):
    before, other = {name: uid(pod) for name, pod in model.pods.items()}, ranks(model, 0)

    model.patch(kinds.CLIQUE, f"s-0-x-1-{member}", {"spec": {"replicas": size}})
    model.settle()

    assert ranks(model, 1) == {name: str(i) for i, name in enumerate(order.split())}
    assert ranks(model, 0) == other
    for name, pod in model.pods.items():
        if name in before:
            assert uid(pod) == before[name]
        else:
            assert variables(pod)["GROVE_PCLQ_NUM_PODS"] == str(size)
            assert variables(pod)["GROVE_PCSG_TEMPLATE_NUM_PODS"] == "4"


@pytest.mark.parametrize("value", [None, "", "7", "junk"])
def test_a_damaged_label_is_put_back(model, value):
    model.relabel("s-0-x-0-w-1", {labels.GROUP_POD_INDEX: value})
    model.settle()
    assert ranks(model, 0)["w-1"] == "3"


def test_a_pod_that_was_made_without_the_label_is_left_alone(model):
    bare = {"containers": [{"name": "main", "image": "app:1"}]}
    earlier = {"metadata": {"labels": {labels.GROUP_POD_INDEX: None}}, "spec": bare}
    model.patch(kinds.POD, "s-0-x-0-w-1", earlier)
    before = model.pods["s-0-x-0-w-1"]

    model.settle()

    assert model.pods["s-0-x-0-w-1"] == before
