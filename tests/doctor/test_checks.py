"""Each scheduler's checks. A row spoils one thing in an install that has no fault."""

import base64
import gzip
from dataclasses import replace

import pytest

from grove_backends.backends.schedulers import default, kai, koordinator, kueue, volcano
from grove_backends.backends.schedulers.kueue import CLUSTER_QUEUE, FLAVOR
from grove_backends.doctor.case import DryRun
from grove_backends.doctor.schedulers.kai import SHARD
from grove_backends.doctor.survey import CONFIG_MAP, DEPLOYMENT, WEBHOOKS
from grove_backends.objects import kinds
from tests.support import installs
from tests.support.installs import (
    FORBIDDEN,
    NAMESPACE,
    admitted,
    case_of,
    config_map,
    deployment,
    faults,
    install,
    schema,
    thing,
)

BROKEN, LIMITED, UNKNOWN = "broken", "limited", "unknown"
DEVICES = {kinds.DEVICE_CLASS: [thing("gpu")]}


def rows(**named):
    return pytest.mark.parametrize(("given", "expected"), named.values(), ids=list(named))


EXACT = {"name": "overcommit", "arguments": {"overcommit-factor": 1.0}}
TOPOLOGY = "network-topology-aware"
DRA = {"name": "predicates", "arguments": {"predicate.DynamicResourceAllocationEnable": True}}
HYPER_NODES = {volcano.HYPER_NODE: [thing("rack")]}


def on_volcano(off=(), on=(), objects=None, options=None, case=None, **more):
    plugins = ["priority", "gang", "predicates", "proportion", TOPOLOGY, EXACT]
    found = installs.volcano([*(p for p in plugins if p not in off), *on], **more)
    options = {"topologyPlugin": True} if options is None else options
    return case_of("volcano", found | (objects or {}), options=options, **case or {})


@rows(
    sound=({}, {}),
    no_gang=({"off": ["gang"]}, {"gang": BROKEN}),
    gang_muted=({"on": [{"name": "gang", "enableJobReady": False}]}, {"gang": BROKEN}),
    no_allocate=({"actions": "enqueue, preempt"}, {"gang": BROKEN}),
    no_predicates=({"off": ["predicates"]}, {"predicates": BROKEN}),
    no_priority=({"off": ["priority"]}, {"priority": BROKEN}),
    no_shares=({"off": ["proportion"]}, {"queue": BROKEN}),
    capacity=({"off": ["proportion"], "on": ["capacity"]}, {}),
    no_eviction=({"actions": "enqueue,allocate"}, {"preemption": LIMITED}),
    tdm=({"on": ["tdm"]}, {"revocable": LIMITED}),
    no_enqueue=({"actions": "allocate, reclaim"}, {"minResources": BROKEN}),
    overcommitted=({"on": ["overcommit"]}, {"minResources": LIMITED}),
    overcommitted_and_promised=(
        {"on": ["overcommit"], "case": {"verdicts": {"minResources": "enforced"}}},
        {"minResources": BROKEN},
    ),
    topology_promised=({"off": [TOPOLOGY]}, {"topology": BROKEN}),
    topology_unused=({"off": [TOPOLOGY], "options": {}}, {"topology": LIMITED}),
    topology_drawn=(
        {"off": [TOPOLOGY], "options": {}, "objects": HYPER_NODES},
        {"topology": BROKEN},
    ),
    topology_untold=({"options": {"topologyPlugin": False}}, {"topology": LIMITED}),
    topology_before_1_14=(
        {"off": [TOPOLOGY], "case": {"schemas": {volcano.POD_GROUP: schema(queue={})}}},
        {},
    ),
    claims=({"objects": DEVICES}, {}),
    claims_untold=(
        {"objects": DEVICES, "case": {"verdicts": {"resourceClaims": "approximated"}}},
        {"claims": LIMITED},
    ),
    claims_1_14=({"objects": DEVICES, "tag": "v1.14.4"}, {"claims": BROKEN}),
    claims_1_14_on=({"objects": DEVICES, "tag": "v1.14.4", "on": [DRA]}, {}),
    claims_1_14_no_devices=({"tag": "v1.14.4"}, {}),
    claims_latest=({"objects": DEVICES, "tag": "latest"}, {"claims": UNKNOWN}),
    claims_gated=(
        {"objects": DEVICES, "args": ["--feature-gates=DynamicResourceAllocation=false"]},
        {"claims": BROKEN},
    ),
    renamed=({"args": ["--scheduler-name=batch"]}, {"schedulerName": BROKEN}),
    two_names=({"args": ["--scheduler-name=volcano", "--scheduler-name=batch"]}, {}),
)
def test_volcano(given, expected):
    assert faults(on_volcano(**given)) == expected


def profile(name, **plugins):
    """Each extension point's enabled plugins. A name that starts with - is disabled."""
    points = {
        point: {
            "enabled": [{"name": one} for one in names if one[0] != "-"],
            "disabled": [{"name": one[1:]} for one in names if one[0] == "-"] or None,
        }
        for point, names in plugins.items()
    }
    return {"schedulerName": name, "plugins": points}


COSCHEDULER = "scheduler-plugins-scheduler"


@rows(
    sound=([profile(COSCHEDULER, multiPoint=["Coscheduling"])], {}),
    at_permit=([profile(COSCHEDULER, permit=["-*", "Coscheduling"])], {}),
    off=([profile(COSCHEDULER, multiPoint=["CapacityScheduling"])], {"gang": BROKEN}),
    not_at_permit=(
        [profile(COSCHEDULER, multiPoint=["Coscheduling"], permit=["-*"])],
        {"gang": BROKEN},
    ),
    in_another_profile=(
        [profile("other", multiPoint=["Coscheduling"]), profile(COSCHEDULER)],
        {"gang": BROKEN},
    ),
    renamed=([profile("other", multiPoint=["Coscheduling"])], {"schedulerName": BROKEN}),
)
def test_coscheduling(given, expected):
    found = install("example.com/scheduler-plugins/kube-scheduler:v0.34.7", {"profiles": given})
    assert faults(case_of("coscheduling", found)) == expected


MANAGER, FLUSH = "--enable-network-topology-manager", "--pod-max-in-unschedulable-pods-duration=1s"
NETWORK = {"networkTopology": True}


def on_koordinator(args=(MANAGER, FLUSH), aware=True, objects=None, options=None, **plugins):
    body = profile(
        "koord-scheduler", **{"permit": ["Coscheduling"], "preFilter": ["ElasticQuota"]} | plugins
    )
    body["pluginConfig"] = [{"name": "Coscheduling", "args": {"awareNetworkTopology": aware}}]
    found = install("example.com/koord-scheduler:v1.8.0", {"profiles": [body]}, *args)
    return case_of("koordinator", found | (objects or {}), options=options)


@rows(
    sound=({}, {}),
    no_gang=({"permit": []}, {"gang": BROKEN}),
    no_quota=({"preFilter": []}, {"queue": BROKEN}),
    slow=({"args": [MANAGER]}, {"retries": LIMITED}),
    topology=({"options": NETWORK}, {}),
    no_manager=({"options": NETWORK, "args": [FLUSH]}, {"topology": BROKEN}),
    unaware=({"options": NETWORK, "aware": False}, {"topology": BROKEN}),
    unaware_and_unasked=({"aware": False}, {"topology": LIMITED}),
    unused=({"objects": {koordinator.TOPOLOGY: [thing("default")]}}, {"topology": LIMITED}),
)
def test_koordinator(given, expected):
    assert faults(on_koordinator(**given)) == expected


HAMI = {"plugins": {"hamicore": {"enabled": True}}}
KAI_PLUGINS = ("predicates", "proportion", "priority", "dynamicresources", "topology")


def on_kai(config=None, shard=None, sharing=True, binder=HAMI, args=(), objects=None, **more):
    found = install("example.com/kai/scheduler:v0.17.0", config or {}, *args, flag="scheduler-conf")
    found[SHARD] = [thing("default", spec=shard)]
    settings = {"admission": {"gpuSharing": sharing}, "binder": binder}
    found[kai.CONFIG] = [thing("kai-config", spec=settings)]
    return case_of("kai", found | (objects or {}), **more)


def kai_without(plugin):
    return {"tiers": [{"plugins": [{"name": name} for name in KAI_PLUGINS if name != plugin]}]}


def kai_queue(quota):
    return {kai.QUEUE: [thing("default-queue", spec={"resources": {"gpu": {"quota": quota}}})]}


@rows(
    sound=({"config": kai_without(None), "objects": kai_queue(-1)}, {}),
    no_topology=({"config": kai_without("topology")}, {"topology": BROKEN}),
    no_shares=({"config": kai_without("proportion")}, {"queue": BROKEN}),
    no_claims=({"config": kai_without("dynamicresources")}, {"claims": BROKEN}),
    no_allocate=({"config": {"actions": "preempt"}}, {"gang": BROKEN}),
    shard_off=({"shard": {"plugins": {"topology": {"enabled": False}}}}, {"topology": BROKEN}),
    shard_reordered=({"shard": {"plugins": {"topology": {"priority": 1}}}}, {}),
    only_pools=({"shard": {"partitionLabelValue": "a"}}, {"nodePools": LIMITED}),
    renamed=({"args": ["--scheduler-name=runai"]}, {"schedulerName": BROKEN}),
    no_sharing=({"sharing": False}, {"gpuSharing": LIMITED}),
    sharing_promised=(
        {"sharing": False, "verdicts": {"gpuFraction": "enforced"}},
        {"gpuSharing": BROKEN},
    ),
    no_isolation=({"binder": {}}, {"gpuSharing": LIMITED}),
    no_config=({"objects": {kai.CONFIG: []}}, {"gpuSharing": UNKNOWN}),
    no_quota=({"objects": kai_queue(0)}, {"quota": LIMITED}),
    before_0_17=({"schemas": {kai.POD_GROUP: schema(minSubGroup={})}}, {"eviction": LIMITED}),
    before_0_15=({"schemas": {kai.POD_GROUP: schema()}}, {"start": BROKEN, "eviction": LIMITED}),
)
def test_kai(given, expected):
    assert faults(on_kai(**given)) == expected


def on_kueue(config=None, tag="v0.18.0", args=(), objects=None, **more):
    config = {"integrations": {"frameworks": ["pod"]}} | (config or {})
    return case_of(
        "kueue", install(f"example.com/kueue:{tag}", config, *args) | (objects or {}), **more
    )


def flavors(*topologies):
    names = [{"name": f"f{i}"} for i in range(len(topologies))]
    return {
        kueue.QUEUE: [thing("main", NAMESPACE, spec={"clusterQueue": "shared"})],
        CLUSTER_QUEUE: [thing("shared", spec={"resourceGroups": [{"flavors": names}]})],
        FLAVOR: [thing(f"f{i}", spec={"topologyName": t}) for i, t in enumerate(topologies)],
    }


def aware(value, *topologies, **more):
    return {"options": {"topologyAware": value}, "objects": flavors(*topologies), **more}


DEFAULT_QUEUE = {kueue.QUEUE: [thing("default", "elsewhere")]}
MAPPED = {"resources": {"deviceClassMappings": [{"deviceClassNames": ["gpu"]}]}}
NO_TAS = {"featureGates": {"TopologyAwareScheduling": False}}


@rows(
    sound=({}, {}),
    no_pods=({"config": {"integrations": {"frameworks": ["batch/job"]}}}, {"integration": BROKEN}),
    pods_implied=({"config": {"integrations": {"frameworks": ["deployment"]}}}, {}),
    takes_all=(
        {"config": {"manageJobsWithoutQueueName": True}, "others": ("kai",)},
        {"otherBackends": LIMITED},
    ),
    default_queue=({"objects": DEFAULT_QUEUE, "others": ("kai",)}, {"defaultQueue": LIMITED}),
    default_queue_alone=({"objects": DEFAULT_QUEUE}, {}),
    before_0_18=({"tag": "v0.17.1"}, {"shrinking": LIMITED}),
    elastic=({"tag": "v0.17.1", "args": ["--feature-gates=ElasticJobsViaWorkloadSlices=true"]}, {}),
    untagged=({"tag": "main"}, {"shrinking": UNKNOWN}),
    evicts_by_default=({"tag": "v0.19.2"}, {"eviction": LIMITED}),
    evicts=({"config": {"waitForPodsReady": {"timeout": "5m"}}}, {"eviction": LIMITED}),
    never_evicts=(
        {"tag": "v0.19.2", "config": {"featureGates": {"DisableWaitForPodsReady": True}}},
        {},
    ),
    unmapped=({"objects": DEVICES}, {"claims": LIMITED}),
    mapped=({"objects": DEVICES, "config": MAPPED}, {}),
    few_roles=({"schemas": {kueue.WORKLOAD: schema(podSets={"maxItems": 8})}}, {"roles": LIMITED}),
    topology_implied=(aware(False, "t", "t"), {"topology": BROKEN}),
    topology_in_part=(aware(False, "t", None), {}),
    topology_read=(aware(None, "t"), {}),
    topology_absent=(aware(True, None), {"topology": BROKEN}),
    topology_gated=(aware(None, "t", config=NO_TAS), {"topology": BROKEN}),
    topology_gated_and_unused=(aware(None, None, config=NO_TAS), {"topology": LIMITED}),
    old_api=({"served": {}}, {"start": BROKEN}),
)
def test_kueue(given, expected):
    assert faults(on_kueue(**given)) == expected


@rows(gated=(["kueue.x-k8s.io/admission"], {}), ungated=([], {"gate": BROKEN}))
def test_kueue_must_gate_its_pods(given, expected):
    gates = [{"name": name} for name in given]
    case = admitted(on_kueue(), lambda pod: pod["spec"].update(schedulingGates=gates))
    assert faults(case) == expected


def placement(*rules):
    return {"queues.yaml": {"partitions": [{"name": "default", "placementrules": list(rules)}]}}


PROVIDED, BY_TAG = {"name": "provided"}, {"name": "tag", "value": "namespace", "create": True}
FILTERING = "admissionController.filtering."
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
ENABLE = "yunikorn.apache.org/namespace.enableYuniKorn"


def on_yunikorn(settings=None, defaults=None, binary=None, objects=None, **more):
    defaults = placement(PROVIDED) if defaults is None else defaults
    more.setdefault("verdicts", {"queue": "enforced"})
    found = {
        DEPLOYMENT: [deployment("example.com/yunikorn:scheduler-1.8.0")],
        CONFIG_MAP: [
            config_map(defaults, "yunikorn-defaults"),
            config_map(settings or {}, "yunikorn-configs") | {"binaryData": binary},
        ],
    }
    return case_of("yunikorn", found | (objects or {}), **more)


def packed(data):
    return {"queues.yaml.gz": base64.b64encode(data).decode()}


@rows(
    sound=({}, {}),
    no_gang=({"settings": {"service.disableGangScheduling": "true"}}, {"gang": BROKEN}),
    built_in_rules=({"defaults": {}}, {"queue": BROKEN}),
    not_promised=({"defaults": {}, "verdicts": {"queue": "approximated"}}, {"queue": LIMITED}),
    could_be_promised=({"verdicts": {"queue": "approximated"}}, {"queue": LIMITED}),
    overridden=({"settings": placement(BY_TAG)}, {"queue": BROKEN}),
    no_rules=({"settings": placement()}, {}),
    provided_too_late=({"settings": placement(BY_TAG, PROVIDED)}, {"queue": BROKEN}),
    provided_second=({"settings": placement({"name": "user"}, PROVIDED)}, {"queue": LIMITED}),
    another_group=({"settings": {"service.policyGroup": "ours"}}, {"queue": BROKEN}),
    gzipped=({"defaults": {}, "binary": packed(gzip.compress(b"partitions: [{}]"))}, {}),
    not_gzipped=({"binary": packed(b"text")}, {"configuration": UNKNOWN}),
    restricted=(
        {"objects": {kinds.NAMESPACE: [thing(NAMESPACE, labels=RESTRICTED)]}},
        {"placeholders": BROKEN},
    ),
    restricted_elsewhere=(
        {"objects": {kinds.NAMESPACE: [thing("other", labels=RESTRICTED)]}},
        {"placeholders": LIMITED},
    ),
    default_requests=(
        {
            "objects": {
                kinds.LIMIT_RANGE: [
                    thing("l", NAMESPACE, spec={"limits": [{"defaultRequest": {"cpu": "1"}}]})
                ]
            }
        },
        {"placeholderSize": LIMITED},
    ),
)
def test_yunikorn(given, expected):
    assert faults(on_yunikorn(**given)) == expected


def with_webhook(settings=None, annotations=None, selector=None, others=("kai",)):
    rule = {"operations": ["CREATE"], "apiGroups": [""], "resources": ["pods"]}
    hooks = [{"rules": [rule], "namespaceSelector": selector}]
    objects = {
        WEBHOOKS: [thing("yunikorn-admission-controller-mutations", webhooks=hooks)],
        kinds.NAMESPACE: [thing(NAMESPACE, labels={"team": "a"}, annotations=annotations)],
    }
    settings = {"admissionController.accessControl.bypassAuth": "true"} | (settings or {})
    return on_yunikorn(settings, objects=objects, others=others)


def team(operator):
    return {"matchExpressions": [{"key": "team", "operator": operator, "values": ["a"]}]}


TAKEN = {"otherBackends": BROKEN}


@rows(
    by_default=({}, TAKEN),
    alone=({"others": ()}, {}),
    bypassed=({"settings": {f"{FILTERING}bypassNamespaces": "^kube-, ^m"}}, {}),
    not_processed=({"settings": {f"{FILTERING}processNamespaces": "^spark$"}}, {}),
    bad_pattern=({"settings": {f"{FILTERING}bypassNamespaces": "("}}, {"configuration": UNKNOWN}),
    opted_out=({"annotations": {ENABLE: "false"}}, {}),
    opted_in=(
        {"annotations": {ENABLE: "true"}, "settings": {f"{FILTERING}bypassNamespaces": "ml"}},
        TAKEN,
    ),
    selected=({"selector": team("In")}, TAKEN),
    deselected=({"selector": team("NotIn")}, {}),
    other_labels=({"selector": {"matchLabels": {"team": "b"}}}, {}),
    records_the_user=(
        {"others": (), "settings": {"admissionController.accessControl.bypassAuth": "false"}},
        {"user": LIMITED},
    ),
)
def test_yunikorns_webhook(given, expected):
    assert faults(with_webhook(**given)) == expected


def test_a_sidecar_makes_a_pod_outgrow_its_placeholder():
    sidecar = {"resources": {"requests": {"cpu": "1m"}}}
    case = admitted(on_yunikorn(), lambda pod: pod["spec"]["containers"].append(sidecar))
    assert faults(case) == {"placeholderSize": BROKEN}


def test_a_refused_placeholder_counts_only_if_the_pod_is_admitted():
    refused = DryRun({}, None, "no")
    case = replace(admitted(on_yunikorn()), placeholder=refused)
    assert faults(case) == {"placeholders": BROKEN}
    assert faults(replace(case, pod=refused)) == {"admission": UNKNOWN}


GENERIC = "GenericWorkload=true"


def on_default(version="v1beta1", objects=None, options=None, **gates):
    """`gates` are each component's, or None for one that is out of sight."""
    gates = dict.fromkeys(("scheduler", "apiserver", "controller_manager"), GENERIC) | gates
    pods = []
    for component, on in gates.items():
        name = f"kube-{component.replace('_', '-')}"
        spec = {"containers": [{"name": name, "command": [name, f"--feature-gates={on}"]}]}
        pods += [thing(name, "kube-system", {"component": name}, kind="Pod", spec=spec)] * bool(on)
    served = dict.fromkeys((default.WORKLOAD, default.POD_GROUP), (version,))
    return case_of("default", objects, served=served, control_plane=pods, options=options)


def running_in_a_group(*conditions, phase="Running"):
    spec, said = {"schedulingGroup": {"podGroupName": "g"}}, [{"type": t} for t in conditions]
    return {
        kinds.POD: [thing("p", NAMESPACE, spec=spec, status={"phase": phase})],
        default.POD_GROUP: [thing("g", NAMESPACE, status={"conditions": said})],
    }


@rows(
    sound=({"objects": running_in_a_group("PodGroupInitiallyScheduled")}, {}),
    no_api=({"version": None}, {"gang": LIMITED}),
    no_gate=({"scheduler": "Other=true"}, {"gang": BROKEN}),
    no_gang_gate_on_1_36=({"version": "v1alpha2"}, {"gang": BROKEN}),
    on_1_35=(
        {
            "version": "v1alpha1",
            "scheduler": f"{GENERIC},GangScheduling=true",
            "controller_manager": None,
        },
        {},
    ),
    wholesale=({"scheduler": "AllBeta=true"}, {"gang": UNKNOWN}),
    managed=(
        {"scheduler": None, "controller_manager": None},
        {"gang": UNKNOWN, "finalizers": UNKNOWN},
    ),
    no_finalizers=({"controller_manager": "GenericWorkload=false"}, {"finalizers": BROKEN}),
    no_topology=({"options": {"topologyAware": True}}, {"topology": BROKEN}),
    bound_one_by_one=({"objects": running_in_a_group()}, {"groups": BROKEN}),
    still_waiting=({"objects": running_in_a_group(phase="Pending")}, {}),
)
def test_default(given, expected):
    assert faults(on_default(**given)) == expected


@pytest.mark.parametrize(
    ("release", "advice"),
    [("v1.34.3", "1.35 or later"), ("v1.36.0-gke.1", "scheduling.k8s.io/v1alpha2=true")],
)
def test_the_way_to_the_workload_api_depends_on_the_release(release, advice):
    (found,) = installs.findings(case_of("default", served={}, kubernetes=release))
    assert advice in found.remedy


def spoilt(**changes):
    case = on_volcano()
    return replace(case, survey=replace(case.survey, **changes))


def holding(text):
    return {("system", "settings"): config_map({"file": text})}


@rows(
    forbidden=({"config_maps": {("system", "settings"): FORBIDDEN}}, "403"),
    missing=({"config_maps": {}}, "does not exist"),
    not_yaml=({"config_maps": holding("a: [")}, "not YAML"),
    not_a_mapping=({"config_maps": holding("[1]")}, "not a YAML mapping"),
    not_found=({"objects": {}}, "vc-scheduler"),
    not_listed=({"objects": {}, "unread": {DEPLOYMENT: FORBIDDEN}}, "403"),
)
def test_what_cannot_be_read_is_unknown_and_nothing_is_ok(given, expected):
    (found,) = installs.findings(spoilt(**given))
    assert found.state == UNKNOWN and expected in found.cause


@pytest.mark.parametrize("kind", [volcano.QUEUE, kinds.CRD, kinds.DEVICE_CLASS], ids=str)
def test_each_kind_that_a_check_needs_is_named_if_unread(kind):
    found = installs.findings(spoilt(unread={kind: FORBIDDEN}))[0]
    assert (found.state, found.field) == (UNKNOWN, str(kind))


def test_values_of_the_wrong_type_turn_nothing_on():
    text = "{actions: [allocate], tiers: [3, {plugins: [gang, {name: [gang]}]}]}"
    assert faults(spoilt(config_maps=holding(text)))["gang"] == BROKEN


@rows(
    stopped=({"spec": {"replicas": 0}}, {"running": BROKEN}),
    failing=({"status": {"observedGeneration": 1}}, {"running": BROKEN}),
    ready=({"status": {"observedGeneration": 1, "readyReplicas": 1}}, {}),
)
def test_a_scheduler_must_have_a_ready_replica(given, expected):
    case = on_volcano()
    for part, fields in given.items():
        case.survey.all(DEPLOYMENT)[0].setdefault(part, {}).update(fields)
    assert faults(case) == expected
