"""Manifests mean the same in v1alpha1 and v1beta1."""

import pytest

from grove_backends.api.admission import review
from grove_backends.objects.misnamed import misnamed
from grove_backends.plan.preview import preview
from tests.support.manifests import binding, clique, group, pack, workload
from tests.support.model import REGISTRY, world

BETA = {"apiVersion": "grove.io/v1beta1"}
UP_TO_4 = {"maxReplicas": 4}


@pytest.mark.parametrize("constraint", [pack("rack"), {"packDomain": "rack"}])
def test_either_version_and_either_spelling_render_alike(constraint):
    def rendered(constraint, version):
        manifest = workload(clique(replicas=2, minAvailable=1), topologyConstraint=constraint)
        seen = preview(manifest | version, REGISTRY, world().cluster, others=[binding() | version])
        return [obj for obj in seen.objects if obj["kind"] != "ControllerRevision"]

    assert rendered(constraint, BETA) == rendered(pack("rack"), {}) != []


@pytest.mark.parametrize(
    ("manifest", "fields"),
    [
        (workload(clique(replicas=2)), ["cliques[0].spec.minAvailable"]),
        (workload(clique(replicas=1)), []),
        (workload(clique(replicas=0)), []),
        (workload(clique(replicas=2, minAvailable=2, autoScalingConfig=UP_TO_4)), []),
        (
            workload(clique(replicas=2, minAvailable=1, autoScalingConfig=UP_TO_4)),
            ["cliques[0].spec.autoScalingConfig.minReplicas"],
        ),
        (
            workload(groups=[group(replicas=2, scaleConfig=UP_TO_4)]),
            ["podCliqueScalingGroups[0].scaleConfig.minReplicas"],
        ),
        (workload(groups=[group(replicas=2, scaleConfig=UP_TO_4 | {"minReplicas": 1})]), []),
    ],
)
def test_a_new_beta_set_is_warned_of_defaults_that_differ_from_groves(manifest, fields):
    beta = review(manifest | BETA)
    assert [warning.field.removeprefix("spec.template.") for warning in beta.warnings] == fields
    assert (review(manifest).warnings, review(manifest).spec) == ([], beta.spec)
    assert review(manifest | BETA, previous=manifest).warnings == []


@pytest.mark.parametrize("field", ["init", "termination"])
def test_a_field_that_grove_has_proposed_is_refused_with_its_equivalent(field):
    for manifest in (workload(clique(**{field: {}})), workload(groups=[group(**{field: {}})])):
        (problem,) = review(manifest | BETA).problems
        assert problem.field.endswith(f".{field}")
        assert problem.remedy.startswith("use minAvailable")


@pytest.mark.parametrize(
    ("api_version", "kind", "remedy"),
    [
        ("grove.io/v1beta1", "PodClique", None),
        ("grove.io/v1beta1", "PodGangMap", None),
        ("grove.io/v1beta2", "PodCliqueSet", "use grove.io/v1alpha1 or grove.io/v1beta1"),
        ("scheduler.grove.io/v1beta1", "PodGang", "use scheduler.grove.io/v1alpha1"),
    ],
)
def test_versions_that_are_not_served_are_named(api_version, kind, remedy):
    problem = misnamed({"apiVersion": api_version, "kind": kind})
    assert (problem and problem.remedy) == remedy
