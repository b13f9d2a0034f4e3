"""Topology and placement on schedulers that have neither."""

import pytest

from grove_backends.backends.gang import gang_view
from grove_backends.backends.marks import PREFERRED, REQUIRED
from tests.support.gangs import (
    BLOCK,
    HOST,
    RACK,
    grades,
    group,
    podgang,
    random_podgang,
    role,
    run,
)


def terms(marks, pull="podAffinity", strength=REQUIRED):
    return marks.spec.get("affinity", {}).get(pull, {}).get(strength, [])


def selected(result, term):
    wanted = term["labelSelector"]["matchLabels"].items()
    return {name for name, marks in result.marks.items() if wanted <= marks.labels.items()}


def test_a_required_rack_also_excludes_nodes_that_are_in_none():
    result = run("default", podgang(required=RACK))
    assert grades(result)["topology.gang.required"] == "approximated"
    for marks in result.marks.values():
        (term,) = terms(marks)
        assert (term["topologyKey"], selected(result, term)) == (RACK, {"leader", "worker"})
        exists = {"matchExpressions": [{"key": RACK, "operator": "Exists"}]}
        assert terms(marks, "nodeAffinity") == {"nodeSelectorTerms": [exists]}


OWN = {"podAffinity": {REQUIRED: [{"topologyKey": HOST}]}}


@pytest.mark.parametrize(
    ("gang", "grade"),
    [
        pytest.param(
            podgang(role("a", 2, required=RACK), role("b", 2, required=HOST)),
            "approximated",
            id="side-by-side",
        ),
        pytest.param(
            podgang(role("a", 2, required=RACK), role("b", 2), required=BLOCK),
            "refused",
            id="nested",
        ),
        pytest.param(
            podgang(role("a", 2, required=RACK), role("b", 2), required=RACK),
            "approximated",
            id="implied",
        ),
        pytest.param(
            podgang(role("a", 2, required=RACK), required=BLOCK), "approximated", id="the-same-pods"
        ),
        pytest.param(
            podgang(role("a", 1, required=HOST), role("b", 2), required=BLOCK),
            "approximated",
            id="a-lone-pod",
        ),
        pytest.param(
            podgang(role("a", 2, required=RACK, affinity=OWN)),
            "refused",
            id="the-users-own-affinity",
        ),
    ],
)
def test_what_pod_affinity_can_hold(gang, grade):
    assert grades(run("coscheduling", gang))["topology.role.required"] == grade


def test_overlapping_groups_are_refused():
    roles = [role(name, 1) for name in "abc"]
    gang = podgang(*roles, groups=[group("x", "ab", RACK), group("y", "bc", RACK)])
    assert grades(run("kai", gang))["topology.group.required"] == "refused"


def test_whatever_is_not_refused_is_held_as_kube_scheduler_reads_the_terms():
    checked = 0
    for seed in range(300):
        gang = random_podgang(seed)
        result = run("default", gang)
        for scope in () if result.blocker else gang_view(gang).scopes:
            if not scope.required or sum(member.minimum for member in scope.roles) < 2:
                continue
            members = {member.name for member in scope.roles}
            for name in members:
                own = terms(result.marks[name])
                counted = set.intersection(*(selected(result, term) for term in own))
                assert members <= counted, seed
                assert scope.required in [term["topologyKey"] for term in own], seed
                checked += 1
    assert checked > 100


def test_a_later_cohort_prefers_the_running_pods_but_is_not_bound_to_departing_ones():
    gang = podgang(required=BLOCK, preferred=RACK)
    first, later = (run("default", gang, cohort=n).marks["worker"] for n in (0, 1))
    assert terms(first, strength=PREFERRED) == terms(later, strength=PREFERRED) != []
    assert terms(first) != terms(later)


@pytest.mark.parametrize(
    ("placement", "pull"), [("Pack", "podAffinity"), ("Spread", "podAntiAffinity")]
)
def test_placement(placement, pull):
    result = run("default", podgang(policy={"placement": placement}))
    (weighted,) = terms(result.marks["leader"], pull, PREFERRED)
    term = weighted["podAffinityTerm"]
    assert (term["topologyKey"], selected(result, term)) == (HOST, {"leader", "worker"})


def test_balanced_asks_for_nothing():
    assert run("default", podgang(policy={"placement": "Balanced"})) == run("default")
