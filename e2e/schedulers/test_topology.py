"""Required domains. Each test holds a backend to the verdict that the set itself reports."""

from contextlib import suppress

import pytest

from e2e.schedulers.nodes import BLOCK, RACK
from e2e.schedulers.sites import A_FEW_CYCLES, OF_CLIQUE, TURNED_DOWN
from e2e.support.cluster import GANG, POD
from e2e.support.waits import condition, eventually, throughout, uids


def within(domain, **more):
    return {"topologyConstraint": {"pack": {"required": domain}, **more}}


def create(site, *cliques, domain="rack", **template):
    """Returns whether the scheduler enforces the topology. A refusal must start no pod."""
    name = site.draw_topology()
    if domain:
        template |= within(domain, topologyName=name)
    else:
        for group in template["podCliqueScalingGroups"]:
            group["topologyConstraint"]["topologyName"] = name
    site.create("s", *cliques, **template)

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

    def enforced():
        verdicts = condition(site.get(GANG, "s-0"), "FullyEnforced").get("message", "")
        return "topology" not in verdicts

    with suppress(AssertionError):  # For the same reason.
        eventually(enforced, "the topology is enforced", A_FEW_CYCLES)
    return enforced()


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


# Two nodes have the CPUs for three pods between them, so a scheduler has to try; one has not.
@pytest.mark.parametrize("nodes", [2, 1])
def test_a_rack_that_cannot_fit_binds_nothing(site, promises, nodes):
    for rack in "abc":
        site.add_nodes(nodes, rack=rack)
    enforced = create(site, *leader_and_workers(site))
    if promises["allOrNothing"].verdict != "enforced":
        site.running(nodes)
        throughout(lambda: len(site.domains(RACK)) == 1, "one rack is used", A_FEW_CYCLES)
        return
    site.none_binds("s-0")
    if enforced:
        eventually(lambda: site.waiting("s-0")["reason"] == "Topology", "the reason is topology")


def test_the_only_rack_with_room_is_found(site, promises):
    for rack, nodes in {"a": 2, "b": 3, "c": 2}.items():
        site.add_nodes(nodes, rack=rack)
    if not create(site, *leader_and_workers(site)):
        assert promises["topology.gang.required"].verdict != "enforced"
        pytest.skip(condition(site.get(GANG, "s-0"), "FullyEnforced")["message"])
    site.running(3)
    assert site.domains(RACK) == {f"{site.pool.name}-rack-b"}


def test_racks_nest_in_a_block(site, promises):
    # Only block b has two racks of two.
    for block, racks in {"a": {"a": 3, "b": 1}, "b": {"c": 2, "d": 2}, "c": {"e": 2}}.items():
        for rack, nodes in racks.items():
            site.add_nodes(nodes, rack=rack, block=block)
    prefill = site.clique("prefill", 2, **within("rack"))
    group = {"name": "x", "cliqueNames": ["leader", "worker"], **within("rack")}
    cliques = prefill, site.clique("leader"), site.clique("worker")
    if not create(site, *cliques, domain="block", podCliqueScalingGroups=[group]):
        assert promises["topology.group.required"].verdict != "enforced"
        pytest.skip(condition(site.get(GANG, "s-0"), "FullyEnforced")["message"])
    site.running(4)
    assert site.domains(BLOCK) == {f"{site.pool.name}-block-b"}
    assert len(site.domains(RACK, f"{OF_CLIQUE}=s-0-prefill")) == 1
    assert len(site.domains(RACK, "grove.io/podcliquescalinggroup")) == 1


def test_a_groups_rack_holds_its_spares_and_replacements(site):
    for rack in "ab":
        site.add_nodes(3, rack=rack)
    group = {"name": "x", "cliqueNames": ["leader", "worker"], **within("rack")}
    cliques = site.clique("leader"), site.clique("worker", 3, minimum=1)
    create(site, *cliques, domain=None, podCliqueScalingGroups=[group])
    site.running(3)
    throughout(lambda: len(site.bound()) == 3, "the other rack is left alone", A_FEW_CYCLES)
    (rack,) = site.domains(RACK)
    site.add_nodes(1, rack=rack[-1])
    before = uids(site.running(4))
    site.delete(POD, "s-0-x-0-leader-0")
    eventually(lambda: uids(site.bound()).items() - before.items(), "a new leader is bound")
    assert site.domains(RACK) == {rack}


def test_preferences_that_cannot_be_met_hold_nothing_back(site):
    for rack in "abc":
        site.add_nodes(1, rack=rack)
    near = {"pack": {"preferred": "rack"}}
    site.create(
        "s",
        site.clique("leader"),
        site.clique("worker", 2, topologyConstraint=near),
        topologyConstraint={"topologyName": site.draw_topology(), **near},
        schedulingPolicy={"placement": "Pack", "preemptible": True},
    )
    site.running(3)
