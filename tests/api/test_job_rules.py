import pytest

from grove_backends.api.admission import review
from grove_backends.objects.diff import merged
from tests.support.jobs import FAIL_ON_42, IGNORE_DISRUPTION, ON_FAILURE, job, pipeline
from tests.support.sets import clique, group, pcs

RULE, CLIQUES = "spec.runPolicy.podFailurePolicy.rules", "spec.template.cliques"
ALWAYS = {"restartPolicy": "Always"}


def with_codes(**fields):
    return job(rules=[merged(FAIL_ON_42, {"onExitCodes": fields})])


REFUSED = {
    "spec.runPolicy.successCliques[0]": job(policy={"successCliques": ["x"]}),
    "spec.runPolicy.successCliques": job(clique("w", 0)),
    "spec.runPolicy.backoffLimit": job(policy={"backoffLimit": -1}),
    "spec.runPolicy.activeDeadlineSeconds": job(policy={"activeDeadlineSeconds": 0}),
    RULE: job(rules=[FAIL_ON_42] * 21),
    f"{RULE}[0]": job(rules=[{"action": "Count"}]),
    f"{RULE}[1]": job(rules=[FAIL_ON_42, FAIL_ON_42 | IGNORE_DISRUPTION]),
    f"{RULE}[0].action": job(rules=[FAIL_ON_42 | {"action": "FailIndex"}]),
    f"{RULE}[0].onExitCodes.values": with_codes(values=[0, 1]),
    f"{RULE}[0].onExitCodes.containerName": with_codes(containerName="other"),
    f"{RULE}[0].onExitCodes": job(clique("w", pod=ON_FAILURE), rules=[FAIL_ON_42]),
    f"{CLIQUES}[0].spec.podSpec.restartPolicy": job(clique("w", pod=ALWAYS)),
    f"{CLIQUES}[0].dependsOn[0]": job(clique("w", dependsOn=["x"])),
    f"{CLIQUES}[0].dependsOn": job(clique("w", dependsOn=["w"])),
    f"{CLIQUES}[1].dependsOn": pcs(clique("a"), clique("b", dependsOn=["a"])),
    f"{CLIQUES}[2].dependsOn": job(
        clique("a"), clique("b", dependsOn=["a"]), clique("c"), groups=[group("g", "bc")]
    ),
    f"{CLIQUES}[0].spec.startsAfter": job(
        clique("a", starts_after=["b"]),
        clique("b", dependsOn=["a"]),
        cliqueStartupType="CliqueStartupTypeExplicit",
    ),
    f"{CLIQUES}[1].name": job(
        clique("b", dependsOn=["a"]), clique("a"), cliqueStartupType="CliqueStartupTypeInOrder"
    ),
    f"{CLIQUES}[0].spec.autoScalingConfig": job(clique("w", autoscaling={"maxReplicas": 2})),
    f"{CLIQUES}[0].rollingUpdate": job(clique("w", rollingUpdate={"maxUnavailable": 1})),
    f"{CLIQUES}[0].rollingUpdate.maxSurge": pcs(
        clique("w", 2, rollingUpdate={"maxSurge": 1}), restartTogether="OnPodLoss"
    ),
    "spec.template.podCliqueScalingGroups[0].scaleConfig": job(
        groups=[group("g", "w", scaleConfig={"maxReplicas": 2})]
    ),
    "spec.template.restartTogether": job(restartTogether="OnPodLoss"),
    "spec.template.disruptionBudget": job(disruptionBudget={"maxUnavailable": 1}),
    "spec.updateStrategy.maxSurge": job(strategy={"maxSurge": 1}),
    "spec.updateStrategy.paused": job(strategy={"paused": True}),
}


@pytest.mark.parametrize("field", REFUSED)
def test_a_refusal_names_its_field_and_a_remedy(field):
    problems = review(REFUSED[field]).problems

    assert {problem.field for problem in problems} == {field}
    assert all(problem.cause and problem.remedy for problem in problems)


@pytest.mark.parametrize(
    "manifest",
    [
        job(),
        pipeline(cliqueStartupType="CliqueStartupTypeInOrder"),
        pipeline(rules=[IGNORE_DISRUPTION, FAIL_ON_42]),
        job(clique("a"), clique("w", pod=ALWAYS), policy={"successCliques": ["a"]}),
        job(clique("w", pod=ON_FAILURE), rules=[IGNORE_DISRUPTION]),
    ],
)
def test_what_is_accepted(manifest):
    assert (found := review(manifest)).problems == found.warnings == []


def test_a_jobs_pods_are_not_restarted_unless_it_says_so():
    cliques = review(job(clique("a"), clique("b", pod=ON_FAILURE))).spec.template.cliques

    assert [found.spec.pod_spec["restartPolicy"] for found in cliques] == ["Never", "OnFailure"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_job_stays_a_job_and_a_service_a_service(order):
    new, old = [job(clique("w")), pcs(clique("w"))][::order]

    assert [problem.field for problem in review(new, old).problems] == ["spec.runPolicy"]


def test_what_has_no_effect_is_warned_of():
    warnings = review(job(replicas=0, strategy={"type": "OnDelete"})).warnings

    assert {"spec.replicas", "spec.updateStrategy.type"} <= {warning.field for warning in warnings}


def test_a_stage_after_success_is_warned_of():
    warnings = review(pipeline(policy={"successCliques": ["train"]})).warnings

    assert [found.field for found in warnings] == [f"{CLIQUES}[{i}].dependsOn" for i in (1, 2)]
