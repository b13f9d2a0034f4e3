"""The operator is killed after each write of a retry, and of the failure that ends the job."""

import pytest

from grove_backends.testing.cluster import condition, is_ready
from tests.support.invariants import Invariants
from tests.support.job_steps import attempt_of, end, groups_left
from tests.support.jobs import job, standing
from tests.support.proxy import FaultProxy
from tests.support.sets import clique, group
from tests.support.steps import pods, start


@pytest.mark.timeout(600)
def test_the_counts_and_the_outcome_are_the_same(bare_sandbox, bare_cluster, start_operator):
    cluster, names = bare_cluster, ["s-0-g-0-w-0", "s-0-g-1-w-0"]
    manifest = job(clique("w"), groups=[group("g", "w", 2)], backend="volcano")
    manifest["spec"]["runPolicy"] = {"backoffLimit": 1}
    with FaultProxy(bare_sandbox.operator_kubeconfig) as proxy, Invariants(cluster) as watch:
        operator = start_operator(proxy.kubeconfig)
        start(cluster, manifest, 2, watch)

        def one_write_a_life(harm, reached):
            """Returns how often the operator was killed."""
            operator.kill()
            harm()
            for lives in range(60):
                proxy.calm()
                proxy.stop_after(1, operator.kill)
                operator.start()
                cluster.eventually(lambda: not operator.running or reached())
                if reached():
                    return lives
            raise AssertionError("it makes no headway")

        def retried():
            live = [(attempt_of(pod), is_ready(pod)) for pod in pods(cluster).values()]
            return live == [(2, True)] * 2

        def ended():
            failed = condition(cluster.get("pcs", "s"), "Failed")
            return failed and not (pods(cluster) or groups_left(cluster))

        assert one_write_a_life(lambda: end(cluster, 1, names[1]), retried) >= 9
        assert one_write_a_life(lambda: end(cluster, 3, names[0]), ended) >= 5

        owner = cluster.get("pcs", "s")
        assert standing(owner) == ("Failed", 2, 1)
        assert condition(owner, "Failed")["message"].endswith(f"{names[0]} exited with code 3")
        assert sorted(watch.created()) == names
