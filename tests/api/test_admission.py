# ruff: noqa: E501 - the tables read best at one case a line

import copy

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from grove_backends.api.admission import (
    check_topology,
    review,
    review_binding,
    review_podgang,
    topology_name,
    topology_warnings,
    uses_topology,
)
from grove_backends.api.base import dump
from tests.support.manifests import (
    binding,
    claim_template,
    clique,
    container,
    group,
    pack,
    pod,
    podgang,
    share,
    workload,
)

T = "spec.template"
C, C1, G = f"{T}.cliques[0]", f"{T}.cliques[1]", f"{T}.podCliqueScalingGroups[0]"
POD, MAIN = f"{C}.spec.podSpec", f"{C}.spec.podSpec.containers[0]"
EXPLICIT, IN_ORDER = "CliqueStartupTypeExplicit", "CliqueStartupTypeInOrder"
NVLINK = "grove.io/mnnvl-group"


def with_pod(pod_spec):
    return workload(clique(podSpec=pod_spec))


def paced(strategy="RollingRecreate", **pace):
    member = clique(replicas=4, minAvailable=2, outer={"rollingUpdate": pace})
    return workload(member, spec={"updateStrategy": {"type": strategy}})


def scaled(low=None, high=4, **more):
    return {"minReplicas": low, "maxReplicas": high, **more}


def sharing(*entries):
    return {"resourceSharing": list(entries)}


def cases(table):
    return [pytest.param(*row, id=name) for name, row in table.items()]


def accepted(manifest, previous=None):
    result = review(manifest, previous)
    assert result.problems == []
    return {"metadata": manifest["metadata"], "spec": dump(result.spec)}


def strategy(**fields):
    return workload(spec={"updateStrategy": fields})


def only(*cliques):
    return {**share(), "filter": {"childCliqueNames": list(cliques)}}


# fmt: off
REFUSED = {
    "no-name": (workload(name=""), "metadata.name", "no name"),
    "dotted-set": (workload(name="llama3.1"), "metadata.name", "no dots"),
    "set-starts-with-digit": (workload(name="7b"), "metadata.name", "Services"),
    "namespace": (workload(metadata={"namespace": "A"}), "metadata.namespace", "valid name"),
    "metadata-typo": (workload(metadata={"label": {}}), "metadata.label", '"labels"'),
    "set-label": (workload(metadata={"labels": {"a": 1}}), "metadata.labels.a", "in quotes"),
    "top-level-field": (workload() | {"replicas": 2}, "replicas", "indentation"),
    "negative-replicas": (workload(replicas=-1), "spec.replicas", "0 or more"),
    "quoted-replicas": (workload(replicas="2"), "spec.replicas", "without quotes"),
    "boolean-replicas": (workload(replicas=True), "spec.replicas", "an integer"),
    "strategy": (workload(spec={"updateStrategy": {"type": "Recreate"}}), "spec.updateStrategy.type", "OnDelete"),
    **{f"pace-{bad}": (paced(maxUnavailable=bad), f"{C}.rollingUpdate.maxUnavailable", "percentage") for bad in (-1, 2**31, "101%", "2", "2.5%", "", 1.5, True)},
    **{f"pace-{zero}": (paced(maxUnavailable=zero), f"{C}.rollingUpdate.maxUnavailable", "maxSurge") for zero in (0, "0%")},
    "pace-deadline": (paced(progressDeadline="0s"), f"{C}.rollingUpdate.progressDeadline", "0s"),
    "pace-on-delete": (paced("OnDelete", maxUnavailable=1), f"{C}.rollingUpdate", "remove it"),
    "pace-below-a-coherent-step": (paced("Coherent", maxUnavailable=1), f"{C}.rollingUpdate.maxUnavailable", "raise it to 2"),
    "pace-of-a-member": (workload(clique(outer={"rollingUpdate": {}}), groups=[group()]), f"{C}.rollingUpdate", '"pool"'),
    "pace-of-a-group": (workload(groups=[group(rollingUpdate={"maxUnavailable": 0})]), f"{G}.rollingUpdate.maxUnavailable", "maxSurge"),
    "budget": (workload(spec={"updateStrategy": {"maxUnavailable": 0}}), "spec.updateStrategy.maxUnavailable", "maxSurge"),
    "surge-as-text": (paced(maxSurge="2"), f"{C}.rollingUpdate.maxSurge", "without quotes"),
    "surge-negative": (strategy(maxSurge=-1), "spec.updateStrategy.maxSurge", "not allowed"),
    "surge-of-nothing": (strategy(maxSurge="0%", maxUnavailable=0), "spec.updateStrategy.maxUnavailable", "maxSurge"),
    "surge-under-on-delete": (strategy(type="OnDelete", maxSurge=1), "spec.updateStrategy.maxSurge", "OnDelete"),
    "surge-in-a-coherent-step": (paced("Coherent", maxSurge=1), f"{C}.rollingUpdate.maxSurge", "updateStrategy.maxSurge"),
    "surge-of-a-job": (workload(clique(podSpec=pod(restartPolicy="Never")), spec={"updateStrategy": {"maxSurge": 1}}), "spec.updateStrategy.maxSurge", "twice"),
    "surge-of-a-member-that-finishes": (workload(clique(podSpec=pod(restartPolicy="OnFailure")), groups=[group(rollingUpdate={"maxSurge": 1})]), f"{G}.rollingUpdate.maxSurge", "twice"),
    "surge-lengthens-a-name": (workload(replicas=10, spec={"updateStrategy": {"maxSurge": 1}}, **sharing(share("c" * 56, "PerReplica"))), f"{T}.resourceSharing[0].name", "demo-10-"),
    "surge-passes-a-limit": (workload(clique(replicas=10_000), replicas=10, spec={"updateStrategy": {"maxSurge": 1}}), f"{C}.spec.replicas", "limit of 100,000"),
    "partition-negative": (strategy(partition=-1), "spec.updateStrategy.partition", "0 or more"),
    "typo": (workload(clique(minAvailble=1)), f"{C}.spec.minAvailble", '"minAvailable"'),
    "snake-case": (workload(clique(min_available=1)), f"{C}.spec.min_available", '"minAvailable"'),
    "typo-of-required": (workload({"name": "a", "spec": {"podspec": pod()}}), f"{C}.spec.podspec", '"podSpec"'),
    "retired-field": (workload(schedulingPolicyConfig={}), f"{T}.schedulingPolicyConfig", "topologyConstraint"),
    "zero-delay": (workload(terminationDelay="0s"), f"{T}.terminationDelay", "positive"),
    "delay-in-days": (workload(terminationDelay="1d"), f"{T}.terminationDelay", "1h30m"),
    "no-clique": (workload(spec={"template": {"cliques": []}}), f"{T}.cliques", "no clique"),
    "same-clique": (workload(clique(), clique()), f"{C1}.name", "already used"),
    "dotted-clique": (workload(clique("a.b")), f"{C}.name", "no dots"),
    "newline-in-name": (workload(clique("a\n")), f"{C}.name", "valid name"),
    "same-role": (workload(clique("a"), clique("b", roleName="a")), f"{C1}.spec.roleName", "already used"),
    "long-names": (workload(name="n" * 40), f"{C}.name", "by 1 in all"),
    "long-member-names": (workload(name="n" * 36, groups=[group()]), f"{C}.name", "46 characters"),
    "label-value": (workload(clique(outer={"labels": {"a/b": "x y"}})), f'{C}.labels["a/b"]', "label value"),
    "long-label": (workload(clique(outer={"labels": {"a": "x" * 64}})), f"{C}.labels.a", "label value"),
    "annotation-key": (workload(clique(outer={"annotations": {"a/b/c": ""}})), f'{C}.annotations["a/b/c"]', "valid key"),
    "big-annotations": (workload(clique(outer={"annotations": {"a": "x" * 2**18}})), f"{C}.annotations", "ConfigMap"),
    "minimum-zero": (workload(clique(minAvailable=0)), f"{C}.spec.minAvailable", "set replicas to 0"),
    "minimum-too-high": (workload(clique(replicas=2, minAvailable=3)), f"{C}.spec.minAvailable", "lower it to 2"),
    "autoscaler-below-minimum": (workload(clique(replicas=2, autoScalingConfig=scaled(1))), f"{C}.spec.autoScalingConfig.minReplicas", "below minAvailable"),
    "autoscaler-below-replicas": (workload(clique(replicas=5, minAvailable=1, autoScalingConfig=scaled(1))), f"{C}.spec.autoScalingConfig.maxReplicas", "below replicas"),
    "metric-typo": (workload(clique(autoScalingConfig=scaled(metrics=[{"type": "Pods", "pod": {}}]))), f"{C}.spec.autoScalingConfig.metrics[0].pod", '"pods"'),
    "autoscaled-member": (workload(clique(autoScalingConfig=scaled()), groups=[group()]), f"{C}.spec.autoScalingConfig", "scaleConfig"),
    "unknown-parent": (workload(clique("a", startsAfter=["leadr"]), clique("leader"), cliqueStartupType=EXPLICIT), f"{C}.spec.startsAfter[0]", '"leader"'),
    "repeated-parent": (workload(clique("a", startsAfter=["b", "b"]), clique("b"), cliqueStartupType=EXPLICIT), f"{C}.spec.startsAfter[1]", "once"),
    "own-parent": (workload(clique("a", startsAfter=["a"]), cliqueStartupType=EXPLICIT), f"{C}.spec.startsAfter", "cycle"),
    "cycle": (workload(clique("a", startsAfter=["b"]), clique("b", startsAfter=["c"]), clique("c", startsAfter=["a"]), cliqueStartupType=EXPLICIT), f"{C}.spec.startsAfter", '"a" starts after "b" starts after "c"'),
    "two-schedulers": (workload(clique("a", podSpec=pod(schedulerName="x")), clique("b", podSpec=pod(schedulerName="y"))), f"{C1}.spec.podSpec.schedulerName", "one scheduler"),
    "same-group": (workload(clique("a"), clique("b"), groups=[group("g", "a"), group("g", "b")]), f"{T}.podCliqueScalingGroups[1].name", "already used"),
    "empty-group": (workload(groups=[group(members=[])]), f"{G}.cliqueNames", "no clique"),
    "unknown-member": (workload(groups=[group(members=["workers"])]), f"{G}.cliqueNames[0]", '"worker"'),
    "member-twice": (workload(groups=[group("a"), group("b")]), f"{T}.podCliqueScalingGroups[1].cliqueNames[0]", "one group"),
    "group-minimum": (workload(groups=[group(minAvailable=2)]), f"{G}.minAvailable", "replicas is 1"),
    "group-bounds": (workload(groups=[group(scaleConfig=scaled(5))]), f"{G}.scaleConfig.maxReplicas", "below minReplicas"),
    "pod-typo": (with_pod(pod(nodeSelecter={})), f"{POD}.nodeSelecter", '"nodeSelector"'),
    "deep-pod-typo": (with_pod(container(resources={"limit": {}})), f"{MAIN}.resources.limit", '"limits"'),
    "numeric-env": (with_pod(container(env=[{"name": "A", "value": 1}])), f"{MAIN}.env[0].value", "in quotes"),
    "command-not-list": (with_pod(container(command="ls")), f"{MAIN}.command", "a list"),
    "quantity": (with_pod(container(resources={"limits": {"memory": "4GB"}})), f"{MAIN}.resources.limits.memory", "16Gi"),
    "request-over-limit": (with_pod(container(resources={"limits": {"cpu": "500m"}, "requests": {"cpu": 1}})), f"{MAIN}.resources.requests.cpu", "above the limit"),
    "port-missing": (with_pod(container(ports=[{"name": "http"}])), f"{MAIN}.ports[0].containerPort", "required"),
    "no-containers": (with_pod({"containers": []}), f"{POD}.containers", "no container"),
    "no-image": (with_pod(container(image=None)), f"{MAIN}.image", "no image"),
    "same-variable": (with_pod(container(env=[{"name": "A"}, {"name": "A"}])), f"{MAIN}.env[1].name", "once"),
    "variable-name": (with_pod(container(env=[{"name": "1A"}])), f"{MAIN}.env[0].name", "digit"),
    "node-name": (with_pod(pod(nodeName="n")), f"{POD}.nodeName", "nodeSelector"),
    "restart-policy": (with_pod(pod(restartPolicy="never")), f"{POD}.restartPolicy", '"Never"'),
    "reserved-container": (with_pod(pod(initContainers=[{"name": "grove-initc", "image": "x"}])), f"{POD}.initContainers[0].name", "reserved"),
    "reserved-volume": (with_pod(pod(volumes=[{"name": "grove-start"}])), f"{POD}.volumes[0].name", "reserved"),
    "queue": (workload(schedulingPolicy={"queue": "a b"}), f"{T}.schedulingPolicy.queue", "label value"),
    "min-resources": (workload(schedulingPolicy={"minResources": {"cpu": -1}}), f"{T}.schedulingPolicy.minResources.cpu", "negative"),
    "timeout": (workload(schedulingPolicy={"scheduleTimeoutSeconds": 0}), f"{T}.schedulingPolicy.scheduleTimeoutSeconds", "1 or more"),
    "placement": (workload(schedulingPolicy={"placement": "pack"}), f"{T}.schedulingPolicy.placement", "Pack"),
    "empty-constraint": (workload(topologyConstraint=pack()), f"{T}.topologyConstraint", "no domain"),
    "both-spellings": (workload(topologyConstraint=pack("rack", packDomain="rack")), f"{T}.topologyConstraint.packDomain", "older"),
    "two-bindings": (workload(clique(outer={"topologyConstraint": pack("rack", topologyName="b")}), topologyConstraint=pack("zone", topologyName="a")), f"{C}.topologyConstraint.topologyName", "one binding"),
    "same-template": (workload(resourceClaimTemplates=[claim_template()] * 2), f"{T}.resourceClaimTemplates[1].name", "already used"),
    "no-device": (workload(resourceClaimTemplates=[{"name": "a", "templateSpec": {"spec": {}}}]), f"{T}.resourceClaimTemplates[0].templateSpec.spec.devices.requests", "no device"),
    "claim-typo": (workload(resourceClaimTemplates=[{"name": "a", "templateSpec": {"spec": {"device": {}}}}]), f"{T}.resourceClaimTemplates[0].templateSpec.spec.device", '"devices"'),
    "shared-twice": (workload(**sharing(share(), share(scope="PerReplica"))), f"{T}.resourceSharing[1].name", "once"),
    "inline-with-namespace": (workload(resourceClaimTemplates=[claim_template()], **sharing(share(namespace="a"))), f"{T}.resourceSharing[0].namespace", "no namespace"),
    "empty-filter": (workload(**sharing(share(filter={}))), f"{T}.resourceSharing[0].filter", "names nothing"),
    "filter-group": (workload(**sharing(share(filter={"childScalingGroupNames": ["g"]}))), f"{T}.resourceSharing[0].filter.childScalingGroupNames[0]", "not a scaling group"),
    "filter-outside-group": (workload(clique(), clique("b"), groups=[group(**sharing(share(filter={"childCliqueNames": ["b"]})))]), f"{G}.resourceSharing[0].filter.childCliqueNames[0]", "of this group"),
    "filter-on-clique": (workload(clique(outer=sharing(share(filter={"childCliqueNames": ["worker"]})))), f"{C}.resourceSharing[0].filter", "no children"),
    "long-claim": (workload(**sharing(share("c" * 55))), f"{T}.resourceSharing[0].name", "by 1 in all"),
    "nvlink-name": (workload(metadata={"annotations": {NVLINK: "A"}}), f'metadata.annotations["{NVLINK}"]', "valid name"),
    "long-nvlink-name": (workload(metadata={"annotations": {NVLINK: "g" * 57}}), f'metadata.annotations["{NVLINK}"]', "ComputeDomain"),
    "clique-meets-member": (workload(clique(), clique("pool-7-worker"), groups=[group()]), f"{C1}.name", '"demo-0-pool-7-worker"'),
    "members-meet": (workload(clique("x-1-y"), clique("y"), groups=[group("g", ["x-1-y"]), group("g-0-x", ["y"])]), f"{C1}.name", '"demo-0-g-0-x-1-y"'),
    "clique-meets-packed-group": (workload(clique(), clique("pool-0"), groups=[group(topologyConstraint=pack("rack"))]), f"{C1}.name", '"demo-0-pool-0"'),
    "autoscalers-meet": (workload(clique(), clique("pool", autoScalingConfig=scaled()), groups=[group(scaleConfig=scaled())]), f"{C1}.name", "autoscaler"),
    "claims-meet": (workload(clique(outer=sharing(share())), **sharing(share("worker-all-gpu", "PerReplica"))), f"{C}.resourceSharing[0].name", '"demo-0-worker-all-gpu"'),
    "cliques": (workload(*(clique(f"c{i}") for i in range(101))), f"{T}.cliques", "limit of 100"),
    "gang-pods": (workload(clique("a"), clique("b", replicas=10_000)), f"{C1}.spec.replicas", "10,001 pods"),
    "gang-pods-by-autoscaler": (workload(clique(autoScalingConfig=scaled(high=10_001))), f"{C}.spec.autoScalingConfig.maxReplicas", "limit of 10,000"),
    "gang-bytes": (workload(clique(replicas=10_000), name="n" * 39, metadata={"namespace": "n" * 63}), f"{C}.spec.replicas", "1 MiB"),
    "set-pods": (workload(replicas=2**31 - 1), "spec.replicas", "limit of 100,000"),
    "set-pods-by-autoscaler": (workload(groups=[group(scaleConfig=scaled(high=100_001))]), f"{G}.scaleConfig.maxReplicas", "limit of 100,000"),
    "cliques-a-replica": (workload(groups=[group(replicas=4_001)]), f"{G}.replicas", "limit of 4,000"),
    "many-empty-cliques": (workload(clique(replicas=0), groups=[group(replicas=10**9)]), f"{G}.replicas", "PodCliques"),
}

ADMITTED = {
    "surge": (paced(maxSurge="25%", maxUnavailable=0),),
    "surge-of-the-set": (strategy(type="Coherent", maxSurge=1, maxUnavailable=0, minReadySeconds=30, partition=9, paused=True),),
    "pace-above-replicas": (paced(maxUnavailable=9, progressDeadline="30m0s"),),
    "pace-as-a-percentage": (paced("Coherent", maxUnavailable="1%"),),
    "zero-clique": (workload(clique(replicas=0, minAvailable=3)),),
    "zero-group": (workload(groups=[group(replicas=0, minAvailable=2)]),),
    "zero-with-autoscaler": (workload(clique(replicas=0, autoScalingConfig=scaled())),),
    "nulls": (workload(clique(minAvailable=None, podSpec=container(resources=None)), topologyConstraint=None, metadata={"creationTimestamp": None}),),
    "pack-domain": (workload(topologyConstraint={"packDomain": "rack"}),),
    "spread": (with_pod(pod(topologySpreadConstraints=[{"maxSkew": 1, "topologyKey": "a", "whenUnsatisfiable": "DoNotSchedule"}])),),
    "numeric-quantities": (with_pod(container(resources={"limits": {"cpu": 0.5, "nvidia.com/gpu": 8}}, readinessProbe={"httpGet": {"port": "http"}})),),
    "scheduler-named-once": (workload(clique("a"), clique("b", podSpec=pod(schedulerName="volcano"))),),
    "longest-names": (workload(name="n" * 39),),
    "longest-claim": (workload(**sharing(share("c" * 54))),),
    "group-named-as-clique": (workload(groups=[group("worker")]),),
    "not-an-index": (workload(clique(), clique("pool-07-worker"), groups=[group()]),),
    "numbered-cliques": (workload(clique("w-0"), clique("w-1"), clique("w")),),
    "at-the-limits": (workload(clique(replicas=10_000), replicas=10),),
    "scaled-gangs-count-apart": (workload(clique(replicas=5000), groups=[group(replicas=20)]),),
}

FORBIDDEN_EDITS = {
    "sharing": (workload(), workload(clique(outer=sharing(share()))), f"{C}.resourceSharing"),
    "leave-group": (workload(groups=[group()]), workload(), f"{C}.name"),
    "join-group": (workload(), workload(groups=[group()]), f"{C}.name"),
    "claim-template": (workload(resourceClaimTemplates=[claim_template()]), workload(resourceClaimTemplates=[claim_template() | {"templateSpec": claim_template()["templateSpec"] | {"metadata": {"labels": {"a": "b"}}}}]), f"{T}.resourceClaimTemplates[0]"),
    "filter": (workload(clique("a"), clique("b"), **sharing(only("a"))), workload(clique("a"), clique("b"), **sharing(only("a", "b"))), f"{T}.resourceSharing"),
    "members": (workload(clique("a"), clique("b"), groups=[group("g", "ab")]), workload(clique("a"), clique("b"), groups=[group("g", "ba")]), f"{G}.cliqueNames"),
    "binding": (workload(topologyConstraint=pack("rack", topologyName="a")), workload(topologyConstraint=pack("rack", topologyName="b")), f"{T}.topologyConstraint.topologyName"),
    "nvlink": (workload(), workload(metadata={"annotations": {NVLINK: "a"}}), f'metadata.annotations["{NVLINK}"]'),
    "node-name": (workload(), with_pod(pod(nodeName="n")), f"{POD}.nodeName"),
}

ALLOWED_EDITS = {
    "remove-group": (workload(clique("a"), clique("b"), groups=[group("g", "b")]), workload(clique("a"))),
    "add-member": (workload(clique("b"), groups=[group("g", "b")]), workload(clique("a"), clique("b"), groups=[group("g", "ab")])),
    "filter-gains-a-new-role": (workload(clique("a"), **sharing(only("a"))), workload(clique("a"), clique("b"), **sharing(only("a", "b")))),
    "add-clique": (workload(), workload(clique(), clique("b"))),
    "reorder": (workload(clique("a"), clique("b"), cliqueStartupType=IN_ORDER), workload(clique("b"), clique("a"), cliqueStartupType=IN_ORDER)),
    "startup-type": (workload(), workload(cliqueStartupType=IN_ORDER)),
    "claim-templates": (workload(), workload(resourceClaimTemplates=[claim_template()])),
    "role": (workload(), workload(clique(roleName="x"))),
    "minimum": (workload(clique(replicas=2)), workload(clique(replicas=2, minAvailable=1))),
    "parents": (workload(clique("a"), clique("b")), workload(clique("a", startsAfter=["b"]), clique("b"))),
    "group-minimum": (workload(groups=[group()]), workload(groups=[group(replicas=2, minAvailable=2)])),
    "remove-constraint": (workload(topologyConstraint=pack("rack")), workload()),
    "scheduler": (with_pod(pod(schedulerName="volcano")), with_pod(pod(schedulerName="kai-scheduler"))),
    "policy": (workload(), workload(schedulingPolicy={"queue": "b"}, terminationDelay="1m")),
    "reorder-any-order": (workload(clique("a"), clique("b")), workload(clique("b"), clique("a"))),
    "spell-out-defaults": (workload(), workload(clique(roleName="worker", replicas=1, minAvailable=1))),
    "new-spelling": (workload(topologyConstraint={"packDomain": "rack"}), workload(topologyConstraint=pack("rack", topologyName="a"))),
    "first-minimum": (workload(clique(replicas=0)), workload(clique(replicas=4, minAvailable=2))),
}
# fmt: on


@pytest.mark.parametrize(("manifest", "field", "words"), cases(REFUSED))
def test_one_mistake_is_one_problem(manifest, field, words):
    result = review(manifest)
    assert [problem.field for problem in result.problems] == [field]
    assert words in str(result.problems[0])
    assert result.spec is None


@pytest.mark.parametrize("manifest", cases(ADMITTED))
def test_admitted_and_admitted_again(manifest):
    previous = accepted(manifest)
    assert accepted(manifest, previous) == previous


@pytest.mark.parametrize(("before", "after", "field"), cases(FORBIDDEN_EDITS))
def test_forbidden_edit(before, after, field):
    assert [problem.field for problem in review(after, accepted(before)).problems] == [field]


@pytest.mark.parametrize(("before", "after"), cases(ALLOWED_EDITS))
def test_allowed_edit(before, after):
    assert review(after, accepted(before)).problems == []


def test_a_coherent_update_that_would_take_a_whole_clique_unasked_is_a_warning():
    def warnings(**spec):
        manifest = workload(
            clique(replicas=4, **spec), spec={"updateStrategy": {"type": "Coherent"}}
        )
        return [warning.field for warning in review(manifest).warnings]

    assert (warnings(), warnings(minAvailable=4)) == ([f"{C}.spec.minAvailable"], [])


def test_a_surge_that_would_not_keep_the_only_replica_up_is_a_warning():
    def warnings(**fields):
        return [warning.field for warning in review(strategy(maxSurge=1, **fields)).warnings]

    assert warnings() == ["spec.updateStrategy.maxUnavailable"]
    assert warnings(maxUnavailable=0) == warnings(maxUnavailable=1) == []


def test_problems_are_reported_together():
    manifest = workload(clique(minAvailable=2, podSpec=pod(nodeName="n")), terminationDelay="x")
    assert len(review(manifest).problems) == 3


def test_an_omitted_minimum_is_the_first_non_zero_replicas():
    previous, minimums = None, []
    for replicas in (0, 4, 2, 0, 8):
        previous = accepted(workload(clique(replicas=replicas)), previous)
        minimums.append(previous["spec"]["template"]["cliques"][0]["spec"].get("minAvailable"))
    assert minimums == [None, 4, 4, 4, 4]


def test_the_pod_spec_is_left_as_written():
    written = container(resources={"limits": {"cpu": 1}}, args=None)
    assert accepted(with_pod(written))["spec"]["template"]["cliques"][0]["spec"] == {
        "roleName": "worker",
        "podSpec": written,
        "replicas": 1,
        "minAvailable": 1,
        "startsAfter": [],
    }


def test_a_set_that_a_newer_rule_would_refuse_can_still_be_edited():
    previous = accepted(workload())
    previous["spec"]["template"]["cliques"][0]["spec"]["podSpec"] = pod(nodeName="n")
    edited = review(workload(clique(podSpec=pod(nodeName="n")), replicas=3), previous)
    assert edited.spec.replicas == 3
    assert [warning.field for warning in edited.warnings] == [f"{POD}.nodeName"]


def test_fields_with_no_effect_are_warned_of():
    result = review(workload(clique("a", startsAfter=["b"], podSpec=pod(hostname="h"))))
    assert result.problems == []
    assert [w.field for w in result.warnings] == [f"{C}.spec.startsAfter", f"{POD}.hostname"]


def test_absent_replicas_are_warned_of():
    assert [w.field for w in review(workload(replicas=None)).warnings] == ["spec.replicas"]


def test_groves_samples_are_admitted(upstream):
    files = sorted((upstream / "grove-samples").glob("*.yaml"))
    assert files
    for file in files:
        for manifest in filter(None, yaml.safe_load_all(file.read_text())):
            assert review(manifest).problems == [], file.name


LEVELS = [(domain, f"example.com/{domain}") for domain in ("zone", "rack", "host")]


@pytest.mark.parametrize(
    ("whole", "of_group", "of_clique", "fields"),
    [
        (pack("zone"), pack("rack"), pack("rack"), []),
        (pack("rack"), None, pack(preferred="zone"), []),
        (pack("rak"), None, None, [f"{T}.topologyConstraint.pack.required"]),
        (pack("rack"), {"packDomain": "zone"}, None, [f"{G}.topologyConstraint.packDomain"]),
        (None, pack("host"), pack("rack"), [f"{C}.topologyConstraint.pack.required"]),
        (pack(None, "host"), None, pack(None, "rack"), [f"{C}.topologyConstraint.pack.preferred"]),
    ],
)
def test_domains_exist_and_narrow(whole, of_group, of_clique, fields):
    manifest = workload(
        clique(outer={"topologyConstraint": of_clique}),
        groups=[group(topologyConstraint=of_group)],
        topologyConstraint=whole,
    )
    problems = check_topology(review(manifest).spec, LEVELS, "network")
    assert [problem.field for problem in problems] == fields


def test_what_a_set_says_of_topology():
    constraint = pack("host", "zone", topologyName="network")
    spec = review(workload(clique(outer={"topologyConstraint": constraint}))).spec
    assert (uses_topology(spec), topology_name(spec)) == (True, "network")
    assert "no effect" in topology_warnings(spec, LEVELS)[0].cause
    assert not uses_topology(review(workload()).spec)


KAI = {"schedulerName": "kai-scheduler", "topologyReference": "a"}


@pytest.mark.parametrize(
    ("manifest", "fields"),
    [
        (binding(schedulerTopologyBindings=[KAI]), []),
        (binding(domains=[]), ["spec.levels"]),
        (binding(domains=["Rack"]), ["spec.levels[0].domain"]),
        (binding(domains=["a", "a"]), ["spec.levels[1].domain", "spec.levels[1].key"]),
        (binding(levels=[{"domain": "a", "key": "a b"}]), ["spec.levels[0].key"]),
        (
            binding(schedulerTopologyBindings=[KAI, KAI]),
            ["spec.schedulerTopologyBindings[1].schedulerName"],
        ),
    ],
)
def test_binding(manifest, fields):
    assert [problem.field for problem in review_binding(manifest)] == fields


@pytest.mark.parametrize(
    ("manifest", "fields"),
    [
        (podgang(), []),
        (podgang(podGroups=[]), ["spec.podGroups"]),
        (podgang(podgroups=[{"name": "a", "minReplicas": 10_001}]), ["spec.podgroups"]),
        (
            podgang(podgroups=[{"name": "a", "minReplicas": 1, "shape": "b"}]),
            ["spec.podgroups[0].shape"],
        ),
        (
            podgang(podShapes=[{"name": "a", "requests": {"cpu": "x"}}]),
            ["spec.podShapes[0].requests.cpu"],
        ),
        (
            podgang(topologyConstraintGroupConfigs=[{"name": "g", "podGroupNames": ["x"]}]),
            ["spec.topologyConstraintGroupConfigs[0].podGroupNames[0]"],
        ),
    ],
)
def test_hand_written_podgang(manifest, fields):
    assert [problem.field for problem in review_podgang(manifest)] == fields


ODD_TEXT = st.sampled_from(["", "worker", "-", "0", "a.b", "\ud800", "9" * 5000, "1e99", "name"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | ODD_TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(ODD_TEXT, inner, max_size=2),
    max_leaves=4,
)
SEEDS = [row[0] for name, row in (REFUSED | ADMITTED).items() if name != "cliques"]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@settings(max_examples=400, derandomize=True, deadline=None, suppress_health_check=[*HealthCheck])
@given(st.data())
def test_no_json_makes_admission_raise(data):
    seed = data.draw(st.sampled_from([*SEEDS, binding(), podgang()]))
    holder = [copy.deepcopy(seed)]
    parent, key = data.draw(st.sampled_from(list(places(holder))))
    parent[key] = data.draw(JSON)
    (manifest,) = holder
    results = [review(manifest), review(manifest, seed), review(seed, manifest)]
    problems = [*review_binding(manifest), *review_podgang(manifest)]
    for result in results:
        assert (result.spec is None) == bool(result.problems)
        problems += result.problems
    for problem in problems:
        assert problem.remedy
        assert b"\n" not in str(problem).encode()
