"""On a cluster that is set up wrongly on purpose, the audit and `doctor` both say so."""

import os

import pytest

from e2e.schedulers.test_topology import within
from e2e.support.cluster import SET
from e2e.support.waits import condition, eventually, uids

FAULT = os.environ.get("E2E_FAULT", "")


def having(fault):
    return pytest.mark.skipif(fault != FAULT, reason=f"E2E_FAULT is not {fault}")


def assert_both_catch(site, promises, requirements):
    """`requirements` are those that `doctor` may blame."""
    site.breaks_promises = True

    def reported():
        found = condition(site.get(SET, "s"), "FullyEnforced")
        assert any(f"{promise} is broken" in found.get("message", "") for promise in promises), (
            found
        )
        return found

    bound = uids(eventually(site.bound, "a pod is bound", site.patience))
    assert eventually(reported, "the audit reports", site.patience)["reason"] == "PromiseBroken"
    assert bound.items() <= uids(site.bound()).items()
    assert site.doctor_blames() & set(requirements)


@having("no-gang")
def test_a_scheduler_without_its_gang_plug_in(site):
    site.add_nodes(2)
    site.create("s", site.clique("a", 3))
    assert_both_catch(site, ["allOrNothing", "queue"], ["allOrNothing", "queue"])


@having("no-topology")
def test_a_scheduler_without_its_topology_plug_in(site):
    for rack in "ab":
        site.add_nodes(1, rack=rack)
    site.add_nodes(1, rack="c")
    # Nested, so that pod affinity cannot stand in.
    cliques = site.clique("a", 2, **within("rack")), site.clique("b")
    site.create("s", *cliques, **within("block", topologyName=site.draw_topology()))
    promise = "topology.role.required"
    assert_both_catch(site, [promise], [promise])


@having("rewritten-name")
def test_a_webhook_that_hands_the_pods_to_another_scheduler(site):
    site.add_nodes(2)
    site.create("s", site.clique("a", 2))
    assert_both_catch(site, ["schedulerName"], ["schedulerName", "allOrNothing"])
