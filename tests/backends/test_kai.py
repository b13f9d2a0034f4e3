import re

import pytest

from grove_backends.backends import Cluster
from grove_backends.backends.core.translation import translate_binding
from grove_backends.backends.schedulers.kai import BINDING, CONFIG, POD_GROUP, QUEUE, TOPOLOGY
from tests.support.gangs import (
    BLOCK,
    HOST,
    RACK,
    ZONE,
    built_in,
    configured,
    grades,
    group,
    live,
    new,
    podgang,
    random_podgang,
    role,
    run,
    schema,
    spec_of,
)

DEFAULT_QUEUE = new(QUEUE, "default-queue")


def topology(name, *keys):
    return new(TOPOLOGY, name, {"levels": [{"nodeLabel": key} for key in keys]}, generation=3)


def binding(*keys, **references):
    entries = [
        {"schedulerName": f"{k}-scheduler", "topologyReference": v} for k, v in references.items()
    ]
    levels = [{"domain": f"d{i}", "key": key} for i, key in enumerate(keys)]
    return new(BINDING, "dc", {"levels": levels, "schedulerTopologyBindings": entries})


def test_a_gang_with_a_policy():
    policy = {"queue": "team-a", "preemptible": False}
    result = run("kai", podgang(policy=policy, priorityClassName="train", terminationDelay="4h"))
    assert spec_of(result) == {
        "minMember": 4,
        "queue": "team-a",
        "priorityClassName": "train",
        "preemptibility": "non-preemptible",
        "stalenessGracePeriod": "-1s",
        "subGroups": [{"name": "leader", "minMember": 1}, {"name": "worker", "minMember": 3}],
    }
    assert result.marks["worker"].published() == {
        "labels": {"kai.scheduler/subgroup-name": "worker"},
        "annotations": {
            "pod-group-name": result.objects[0][1]["metadata"]["name"],
            "kai.scheduler/skip-podgrouper": "true",
        },
        "spec": {"schedulerName": "kai-scheduler", "priorityClassName": "train"},
    }
    assert (set(grades(result).values()), result.spares) == ({"enforced"}, "at_once")


def test_three_levels_of_topology_nest():
    roles = role("a", 2, required=HOST), role("b", 2), role("c", 0, 1, preferred=RACK)
    result = run("kai", podgang(*roles, required=BLOCK, groups=[group("x", "ab", RACK)]))

    def within(key, field="requiredTopologyLevel"):
        return {"topologyConstraint": {"topology": "dc", field: key}}

    assert within(BLOCK).items() <= spec_of(result).items()
    assert spec_of(result)["subGroups"] == [
        {"name": "x", **within(RACK)},
        {"name": "a", "minMember": 2, "parent": "x", **within(HOST)},
        {"name": "b", "minMember": 2, "parent": "x"},
        {"name": "c", "minMember": 0, **within(RACK, "preferredTopologyLevel")},
    ]
    assert (set(grades(result).values()), result.spares) == ({"enforced"}, "after_minimum")


def test_kais_admission_rules_hold():
    for seed in range(300):
        result = run("kai", random_podgang(seed))
        spec = spec_of(result)
        subgroups = {one["name"]: one for one in spec["subGroups"]}
        parents = {one["parent"] for one in subgroups.values() if "parent" in one}
        leaves = subgroups.keys() - parents
        assert len(subgroups) == len(spec["subGroups"]), "names repeat"
        assert parents <= subgroups.keys(), "a parent is missing"
        assert not any("parent" in subgroups[name] for name in parents), "a parent has a parent"
        assert not any("minSubGroup" in one for one in (spec, *subgroups.values()))
        assert all("minMember" in subgroups[name] for name in leaves), "a leaf has no minimum"
        assert not any("minMember" in subgroups[name] for name in parents), "a parent has a minimum"
        assert all(re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", n) for n in subgroups)
        assert leaves == {m.labels["kai.scheduler/subgroup-name"] for m in result.marks.values()}


def test_before_0_15_is_unsuitable():
    result = run("kai", cluster=live(DEFAULT_QUEUE, schemas={POD_GROUP: schema("subGroups")}))
    assert (result.blocker.reason, result.usable) == ("UnsuitableRelease", False)


def test_before_0_17_the_termination_delay_is_reported():
    cluster = live(DEFAULT_QUEUE, schemas={POD_GROUP: schema("minSubGroup")})
    result = run("kai", podgang(terminationDelay="4h"), cluster)
    assert "stalenessGracePeriod" not in spec_of(result)
    assert (grades(result)["terminationDelay"], result.blocker) == ("ignored", None)


@pytest.mark.parametrize(
    ("queues", "reason"),
    [
        ({"team-a": None}, None),
        ({"team-a": "org", "org": None}, None),
        ({"other": None}, "QueueMissing"),
        ({"team-a": "org"}, "QueueMissing"),
        ({"team-a": None, "child": "team-a"}, "QueueClosed"),
    ],
)
def test_the_configured_default_queue_must_take_work(queues, reason):
    cluster = live(*(new(QUEUE, name, {"parentQueue": parent}) for name, parent in queues.items()))
    result = run("kai", cluster=cluster, registry=configured("kai", defaultQueue="team-a"))
    assert (result.blocker and result.blocker.reason, result.usable) == (reason, True)


@pytest.mark.parametrize(
    ("config", "options", "fraction", "grade"),
    [
        ([], {}, "0.5", "enforced"),
        ([new(CONFIG, "c", {"admission": {"gpuSharing": True}})], {}, "0.5", "enforced"),
        pytest.param([new(CONFIG, "c")], {}, "0.5", "refused", id="sharing-off"),
        ([], {"gpuSharing": False}, "0.5", "refused"),
        pytest.param([], {}, "1.5", "refused", id="more-than-one-gpu"),
    ],
)
def test_gpu_fractions(config, options, fraction, grade):
    gang = podgang(role("w", 2, hints={"gpu-fraction": fraction}))
    result = run("kai", gang, live(DEFAULT_QUEUE, *config), configured("kai", **options))
    assert grades(result)["gpuFraction"] == grade


@pytest.mark.parametrize(
    ("objects", "name", "verdicts", "keeps_preferred"),
    [
        ([topology("dc", BLOCK, RACK)], "dc", ("enforced", "enforced"), True),
        ([topology("own", BLOCK, RACK), binding(kai="own")], "own", ("enforced", "enforced"), True),
        ([topology("dc", BLOCK)], "dc", ("enforced", "ignored"), False),
        ([topology("dc", RACK, BLOCK)], "dc", ("enforced", "ignored"), False),
        ([topology("dc", RACK)], "dc", ("refused", "enforced"), True),
        ([], "dc", ("refused", "ignored"), False),
    ],
)
def test_levels_are_checked_and_a_required_one_is_never_dropped(
    objects, name, verdicts, keeps_preferred
):
    result = run("kai", podgang(required=BLOCK, preferred=RACK), live(DEFAULT_QUEUE, *objects))
    assert tuple(grades(result).values())[2:] == verdicts
    kept = {"preferredTopologyLevel": RACK} if keeps_preferred else {}
    expected = {"topology": name, "requiredTopologyLevel": BLOCK, **kept}
    assert spec_of(result)["topologyConstraint"] == expected


def test_a_podgang_that_names_no_binding_uses_a_topology_that_has_its_keys():
    cluster = live(DEFAULT_QUEUE, topology("a", ZONE), topology("b", ZONE, RACK))
    result = run("kai", podgang(required=RACK, metadata={"annotations": {}}), cluster)
    assert spec_of(result)["topologyConstraint"]["topology"] == "b"


def test_a_binding_gets_a_topology_that_ends_at_the_node():
    result = translate_binding(built_in(), binding(RACK, HOST, "example.com/numa"), live())
    assert spec_of(result) == topology("dc", RACK, HOST)["spec"]


@pytest.mark.parametrize(
    ("given", "existing", "managed", "drift"),
    [
        (binding(ZONE, RACK), [topology("dc", ZONE, RACK)], True, "False"),
        (binding(ZONE, RACK, HOST), [topology("dc", ZONE, RACK)], True, "True"),
        (binding(ZONE, RACK, kai="own"), [topology("own", ZONE, RACK)], False, "False"),
        (binding(ZONE, RACK, kai="own"), [topology("own", RACK, ZONE)], False, "True"),
        (binding(ZONE, RACK, kai="own"), [], False, "True"),
    ],
)
def test_drift(given, existing, managed, drift):
    result = translate_binding(built_in(), given, live(*existing))
    assert (bool(result.objects), result.drift[0], result.problems) == (managed, drift, [])
    assert [(s["schedulerName"], s["inSync"]) for s in result.statuses] == [
        ("kai-scheduler", drift == "False")
    ]


def test_a_binding_may_only_name_schedulers_with_topology_objects():
    result = translate_binding(built_in(), binding(RACK, default="x"), Cluster())
    assert [problem.remedy for problem in result.problems] == [
        "use kai-scheduler, or remove the entry"
    ]
    assert (result.objects, result.drift) == ((), None)
