"""Fixtures for tests that drive the operator as a user would."""

from types import SimpleNamespace

import pytest

from grove_backends.sandbox.nodes import BLOCK, RACK, ZONE
from tests.support.invariants import Invariants


@pytest.fixture
def watch(cluster, operator):
    """The shared operator runs, and the test fails if it ever breaks an invariant."""
    with Invariants(cluster) as watch:
        yield watch


@pytest.fixture
def room(sandbox, cluster):
    """A node for this test alone. `room.pod` puts pods on it; closed, it takes no new one."""
    key, name = "example.com/room", cluster.namespace
    sandbox.add_node(
        name,
        gpus=32,
        labels={key: name, ZONE: None, BLOCK: None, RACK: None},
        taints=[{"key": key, "effect": "NoSchedule"}],
    )
    yield SimpleNamespace(
        name=name,
        pod={"nodeSelector": {key: name}, "tolerations": [{"key": key, "operator": "Exists"}]},
        close=lambda: sandbox.cordon(name),
        open=lambda: sandbox.uncordon(name),
    )
    sandbox.remove_node(name)
