import pytest

from tests.support.proxy import FaultProxy


@pytest.fixture
def proxy(bare_sandbox):
    with FaultProxy(bare_sandbox.kubeconfig) as proxy:
        yield proxy


@pytest.fixture
def namespace(bare_cluster):
    return bare_cluster.namespace


@pytest.fixture
def config_map(namespace):
    def build(name, value="1", **metadata):
        return {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"namespace": namespace, "name": name, **metadata},
            "data": {"value": value},
        }

    return build
