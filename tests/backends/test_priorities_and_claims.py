import pytest

from grove_backends.backends import Cluster
from grove_backends.backends.priorities import PRIORITY_CLASS
from grove_backends.backends.schedulers import default, kai, kueue, volcano
from tests.support.gangs import configured, grades, live, new, podgang, role, run, schema, spec_of
from tests.support.replicas import table

CLASSES = [
    new(PRIORITY_CLASS, name) | {"value": value}
    for name, value in {"urgent": 10, "batch": 1000, "spot": -5}.items()
]
QUEUES = [
    new(kai.QUEUE, "default-queue"),
    new(volcano.QUEUE, "default"),
    new(kueue.QUEUE, "default", namespace="ml"),
]
OWN = {"name": "gpu", "resourceClaimTemplateName": "one-gpu"}
DIRECT = {"name": "link", "resourceClaimName": "fabric"}


def mixed(*classes):
    return podgang(*(role(f"r{i}", 1, priorityClassName=name) for i, name in enumerate(classes)))


def kubernetes(version):
    kinds = (default.WORKLOAD, default.POD_GROUP)
    return Cluster.assumed(kinds, api_versions=[f"scheduling.k8s.io/{version}"])


def class_of(result):
    spec = spec_of(result)
    return spec.get("priorityClassName") or spec.get("priorityClassRef", {}).get("name")


@pytest.mark.parametrize("backend", ["kai", "volcano", "kueue"])
@table(
    "classes, chosen",
    {
        "by-value-not-by-name": (("urgent", "batch"), "batch"),
        "beside-none": ((None, "urgent"), "urgent"),
        "none-is-higher": (("spot", None), None),
    },
)
def test_a_group_takes_the_highest_class_and_its_pods_keep_their_own(backend, classes, chosen):
    result = run(backend, mixed(*classes), live(*QUEUES, *CLASSES))
    assert (class_of(result), grades(result)["mixedPriorities"]) == (chosen, "approximated")
    assert not any("priorityClassName" in marks.spec for marks in result.marks.values())


def test_a_cohort_whose_pods_agree_has_their_class():
    result = run("kai", mixed("urgent", "batch"), minimums={"r0": 1})
    assert (class_of(result), grades(result).get("mixedPriorities")) == ("urgent", None)


@table(
    "version, grade",
    {
        "1.37": ("v1beta1", "refused"),
        "1.36": ("v1alpha2", "approximated"),
        "no-workload-api": ("none", "enforced"),
    },
)
def test_kube_scheduler_takes_no_group_of_mixed_priorities(version, grade):
    result = run("default", mixed("urgent", None), kubernetes(version))
    assert grades(result)["mixedPriorities"] == grade
    assert grade != "refused" or "r0 has urgent, r1 has none" in result.blocker.message


@pytest.mark.parametrize(("version", "runs"), [("v1beta1", False), ("none", True)])
def test_a_native_group_cannot_be_system_critical(version, runs):
    gang = podgang(priorityClassName="system-cluster-critical")
    assert (run("default", gang, kubernetes(version)).blocker is None) is runs


@table(
    "backend, options, fields, grade",
    {
        "yunikorn": ("yunikorn", {}, None, "refused"),
        "volcano-before-1.14": ("volcano", {}, ["minMember"], "refused"),
        "volcano-from-1.14": ("volcano", {}, ["subGroupPolicy"], "approximated"),
        "volcano-confirmed": ("volcano", {"resourceClaims": True}, ["minMember"], "enforced"),
        "volcano-denied": ("volcano", {"resourceClaims": False}, ["subGroupPolicy"], "refused"),
        "coscheduling-s-chart": ("coscheduling", {}, None, "approximated"),
        "coscheduling-confirmed": ("coscheduling", {"resourceClaims": True}, None, "enforced"),
        "kai": ("kai", {}, None, "enforced"),
    },
)
@pytest.mark.parametrize("shape", [{"resourceClaims": [OWN]}, {"sharedClaims": True}])
def test_claims_are_refused_where_nobody_would_allocate_them(
    backend, options, fields, grade, shape
):
    cluster = live(*QUEUES, schemas=fields and {volcano.POD_GROUP: schema(*fields)})
    result = run(backend, podgang(role("a", 2, **shape)), cluster, configured(backend, **options))
    assert grades(result)["resourceClaims"] == grade


@table(
    "claims, options, charged, grade",
    {
        "from-a-template": ([OWN], {}, [OWN], "enforced"),
        "kueue-admits-no-direct-one": ([OWN, DIRECT], {}, [OWN], "approximated"),
        "turned-off": ([OWN], {"chargeClaims": False}, [], "approximated"),
    },
)
def test_kueue_is_shown_the_claims_that_it_can_charge(claims, options, charged, grade):
    used = {"claims": [{"name": claim["name"]} for claim in claims]}
    pod = {"containers": [{"name": "main", "image": "app", "resources": used}]}
    gang = podgang(role("a", 2, resourceClaims=claims, podSpec=pod))

    result = run("kueue", gang, registry=configured("kueue", **options))

    spec = spec_of(result)["podSets"][0]["template"]["spec"]
    assert (spec.get("resourceClaims", []), grades(result)["resourceClaims"]) == (charged, grade)
    named = spec["containers"][0]["resources"].get("claims", [])
    assert named == [{"name": claim["name"]} for claim in charged]
