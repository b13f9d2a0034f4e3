"""Required domains. Each test holds a backend to the verdict that the set itself reports."""

import pytest

from e2e.schedulers.nodes import BLOCK, RACK
from e2e.schedulers.sites import A_FEW_CYCLES, OF_CLIQUE, TURNED_DOWN
from e2e.support.cluster import GANG, POD
from e2e.support.waits import condition, eventually, throughout, uids


def within(domain, **more):
    return {"topologyConstraint": {"pack": {"required": domain}, **more}}


def create(site, *cliques, domain="rack", **template):
    """Returns whether the scheduler enforces the topology. A refusal must start no pod."""
    site.create("s", *cliques, **within(domain, topologyName=site.draw_topology()), **template)

    def judged():
        gang = site.get(GANG, "s-0")
        assert condition(gang, "Translated")
        return gang

    gang = eventually(judged, "the gang is translated")
    if condition(gang, "Translated").get("reason") == "RequirementRefused":
        # The scheduler's topology objects may be newer than this verdict.
        try:
            eventually(site.pods, "pods are created", A_FEW_CYCLES)
        except AssertionError:
            pytest.skip(condition(gang, "Translated")["message"])
    return "topology" not in condition(site.get(GANG, "s-0"), "FullyEnforced").get("message", "")


def leader_and_workers(site):
    return site.clique("leader"), site.clique("worker", 2)


def test_a_required_rack_is_honoured_by_replacements_too(site):
    for rack in "ab":
        site.add_nodes(3, rack=rack)
    create(site, *leader_and_workers(site))
    before = uids(site.running(3))
    (rack,) = site.domains(RACK)

    site.remove_node(site.get(POD, "s-0-leader-0")["spec"]["nodeName"])
    eventually(lambda: site.waiting("s-0").get("reason") in TURNED_DOWN, "the scheduler tries it")
    throughout(lambda: len(site.bound()) == 2, "the other rack is left alone", A_FEW_CYCLES)
    site.add_nodes(1, rack=rack[-1])
    after = uids(site.running(3))
    assert site.domains(RACK) == {rack}
    assert [name for name in after if after[name] != before[name]] == ["s-0-leader-0"]


def test_a_rack_that_cannot_fit_binds_nothing(site, promises):
    for rack in "ab":
        site.add_nodes(2, rack=rack)
    enforced = create(site, *leader_and_workers(site))
    if promises["allOrNothing"].verdict != "enforced":
        assert len(site.running(2)) == 2
        throughout(lambda: len(site.domains(RACK)) == 1, "one rack is used", A_FEW_CYCLES)
        return
    site.none_binds("s-0")
    if enforced:
        eventually(lambda: site.waiting("s-0")["reason"] == "Topology", "the reason is topology")


def test_the_only_rack_with_room_is_found(site):
    for rack, nodes in {"a": 2, "b": 3, "c": 2}.items():
        site.add_nodes(nodes, rack=rack)
    if not create(site, *leader_and_workers(site)):
        pytest.skip(condition(site.get(GANG, "s-0"), "FullyEnforced")["message"])
    site.running(3)
    assert site.domains(RACK) == {f"{site.pool.name}-rack-b"}


def test_racks_nest_in_a_block(site):
    # Only block b has two racks of two.
    for block, racks in {"a": {"a": 3, "b": 1}, "b": {"c": 2, "d": 2}, "c": {"e": 2}}.items():
        for rack, nodes in racks.items():
            site.add_nodes(nodes, rack=rack, block=block)
    prefill = site.clique("prefill", 2, **within("rack"))
    group = {"name": "x", "cliqueNames": ["leader", "worker"], **within("rack")}
    cliques = prefill, site.clique("leader"), site.clique("worker")
    assert create(site, *cliques, domain="block", podCliqueScalingGroups=[group])
    site.running(4)
    assert site.domains(BLOCK) == {f"{site.pool.name}-block-b"}
    assert len(site.domains(RACK, f"{OF_CLIQUE}=s-0-prefill")) == 1
    assert len(site.domains(RACK, "grove.io/podcliquescalinggroup")) == 1
