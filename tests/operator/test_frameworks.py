"""A real API server takes the pods of each framework, and a resize reaches all of them."""

import pytest

from grove_backends.api import labels
from tests.support.sets import clique, group, pcs
from tests.support.steps import pods, start, survivors, wait_at_rest, wait_for_update

pytestmark = pytest.mark.slow


def programs(size):
    cliques = [
        clique("t", size, size, framework="PyTorch"),
        clique("j", size, size, framework="JAX"),
        clique("l"),
        clique("w", size, size),
        clique("other"),
    ]
    return pcs(*cliques, groups=[group("g", "lw", framework="MPI")], backend="volcano")


def sizes(cluster):
    """Every size that some pod was told."""
    found = pods(cluster)
    variables = (v for pod in found.values() for v in pod["spec"]["containers"][0]["env"])
    told = {int(v["value"]) for v in variables if v["name"] in ("PET_NNODES", "JAX_NUM_PROCESSES")}
    hosts = found["s-0-g-0-l-0"]["metadata"]["annotations"][labels.HOST_FILE].splitlines()
    assert all(host.partition(".")[0] in found for host in hosts)
    return {*told, len(hosts)}


def test_a_resize_replaces_each_program_and_a_scale_is_put_back(cluster, watch):
    before = start(cluster, programs(3), 11, watch)
    assert sizes(cluster) == {3}

    cluster.patch("pclq", "s-0-t", {"spec": {"replicas": 1}})
    cluster.wait_for("pclq", "s-0-t", lambda found: found["spec"]["replicas"] == 3)
    wait_at_rest(cluster)
    assert survivors(cluster, before) == set(before)

    cluster.apply(programs(2))
    wait_for_update(cluster)
    wait_at_rest(cluster)
    assert sizes(cluster) == {2}
    assert len(pods(cluster)) == 8
    assert survivors(cluster, before) == {"s-0-other-0"}
