"""A gang whose queue is too small runs on the next backend, and stays there."""

import pytest

from e2e.support.builders import BACKEND_LABEL
from e2e.support.cluster import GANG
from e2e.support.waits import eventually


def test_a_gang_falls_back_from_a_full_queue(site, backend, other_backend, promises):
    if promises["queue"].verdict == "ignored":
        pytest.skip(promises["queue"].detail)
    site.add_nodes(2)
    queue = site.administrator.limit(site.namespace, pods=1)
    queues = {backend: queue} if queue else {}
    site.administer(other_backend)
    policy = {"queues": queues, "fallback": {"backends": [other_backend], "afterSeconds": 10}}
    site.create("s", site.clique("a", 2), schedulingPolicy=policy)

    site.running(2, f"{BACKEND_LABEL}={other_backend}")

    record = {"left": backend, "placed": True}
    eventually(lambda: site.get(GANG, "s-0")["spec"]["fallback"] == record, "the choice is stored")
