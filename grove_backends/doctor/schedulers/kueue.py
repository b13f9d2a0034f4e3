"""Kueue: whether it gates our pods, its configuration, and the namespace's queues."""

from collections.abc import Iterator

from grove_backends.api.types import Obj
from grove_backends.backends import requirements as asks
from grove_backends.backends.schedulers.kueue import CLUSTER_QUEUE, FLAVOR, QUEUE, WORKLOAD, Kueue
from grove_backends.doctor.case import Case, Examiner
from grove_backends.doctor.documents import by_name, dig, entries, words
from grove_backends.doctor.findings import (
    GANG,
    REQUIRED_DOMAINS,
    TERMINATION_DELAY,
    Finding,
    State,
    some,
)
from grove_backends.doctor.programs import Program
from grove_backends.objects import kinds

# The others turn `pod` on too.
_POD_INTEGRATIONS = {"pod", "deployment", "statefulset", "leaderworkerset.x-k8s.io/leaderworkerset"}
_ELASTIC, _TAS = "ElasticJobsViaWorkloadSlices", "TopologyAwareScheduling"
_ADMITTED = (asks.QUEUE, *GANG)
_MOST_ROLES = 18


def find(case: Case) -> list[Program]:
    return [program for program in case.survey.programs if program.name == "kueue"]


def gate(case: Case) -> Iterator[Finding]:
    if not (case.pod and case.pod.admitted):
        return
    field = f"a pod in namespace {case.survey.namespace}"
    if Kueue.scheduling_gate in by_name(entries(case.pod.admitted, "spec", "schedulingGates")):
        yield Finding("gate", "ok", _ADMITTED, field, "Kueue gates it until its gang has quota")
    else:
        cause = "Kueue does not gate it, so it runs with no quota"
        remedy = (
            "have pod in Kueue's integrations.frameworks, and the namespace in its "
            "managedJobsNamespaceSelector and its webhook's namespaceSelector"
        )
        yield Finding("gate", "broken", _ADMITTED, field, cause, remedy)


def configuration(case: Case, program: Program) -> Iterator[Finding]:
    field, config = case.survey.config_of(program) if program.config_path else (str(program), {})

    def feature(name: str) -> bool | None:
        """None if it is left at its default."""
        given = (program.gate(name), dig(config, "featureGates", name))
        return next((value for value in given if isinstance(value, bool)), None)

    if not _POD_INTEGRATIONS.intersection(words(config, "integrations", "frameworks")):
        cause = "the integration pod is off, so pods run with no quota"
        remedy = "add pod to integrations.frameworks, and restart Kueue"
        yield Finding("integration", "broken", _ADMITTED, field, cause, remedy)
    if config.get("manageJobsWithoutQueueName") is True and case.others:
        cause = "Kueue gates other backends' pods too, and holds them for want of a queue"
        remedy = "turn manageJobsWithoutQueueName off, or narrow managedJobsNamespaceSelector"
        yield Finding("otherBackends", "limited", (), field, cause, remedy)
    if feature(_TAS) is False:
        yield _no_topology(case, field)
    yield from _shrinking(field, program, given=feature(_ELASTIC))
    if not feature("DisableWaitForPodsReady"):
        yield from _eviction(field, config, program)
    yield from _devices(case, field, config)


def _no_topology(case: Case, field: str) -> Finding:
    aware = case.option("topologyAware")
    drawn = any(dig(flavor, "spec", "topologyName") for flavor in case.survey.all(FLAVOR))
    state: State = "broken" if aware or (aware is None and drawn) else "limited"
    cause = f"the gate {_TAS} is off, so Kueue holds no domain"
    return Finding("topology", state, REQUIRED_DOMAINS, field, cause, "turn it on in featureGates")


def _shrinking(field: str, program: Program, *, given: bool | None) -> Iterator[Finding]:
    cause = f"without the gate {_ELASTIC}, a gang keeps the quota of pods that have left"
    remedy = "turn it on in featureGates"
    if given is None and program.release is None:
        cause += "; it is on from 0.18, but the image's tag names no release"
        yield Finding("shrinking", "unknown", (asks.QUEUE,), field, cause, remedy)
    elif given is False or (given is None and (program.release or (0, 0)) < (0, 18)):
        yield Finding("shrinking", "limited", (asks.QUEUE,), field, cause, remedy)


def _eviction(field: str, config: Obj, program: Program) -> Iterator[Finding]:
    wait = config.get("waitForPodsReady")
    by_default = program.release is not None and program.release >= (0, 19)
    if (wait or by_default) and dig(wait, "enable") is not False:
        cause = f"Kueue evicts a gang that is not ready within {dig(wait, 'timeout') or '30m'}"
        remedy = "raise waitForPodsReady.timeout above the longest start and terminationDelay"
        yield Finding("eviction", "limited", (TERMINATION_DELAY,), field, cause, remedy)


def _devices(case: Case, field: str, config: Obj) -> Iterator[Finding]:
    mappings = entries(config, "resources", "deviceClassMappings")
    mapped = {name for mapping in mappings for name in words(mapping, "deviceClassNames")}
    classes = {device["metadata"]["name"] for device in case.survey.all(kinds.DEVICE_CLASS)}
    if unmapped := classes - mapped:
        cause = f"Kueue can neither charge nor admit a claim of the DeviceClass {some(unmapped)}"
        remedy = "add it to resources.deviceClassMappings, and to the ClusterQueues"
        yield Finding("claims", "limited", (asks.QUEUE, asks.CLAIMS), field, cause, remedy)


def default_queues(case: Case) -> Iterator[Finding]:
    queues = (queue["metadata"] for queue in case.survey.all(QUEUE))
    namespaces = [queue["namespace"] for queue in queues if queue["name"] == "default"]
    if namespaces and case.others:
        cause = "Kueue puts other backends' pods there in it, one by one, which can stall gangs"
        remedy = "where other backends run, give the queue another name"
        field = f"LocalQueue default in {some(namespaces)}"
        yield Finding("defaultQueue", "limited", (), field, cause, remedy)


def roles(case: Case) -> Iterator[Finding]:
    most = case.survey.cluster.max_items(WORKLOAD, "spec.podSets")
    if most and most < _MOST_ROLES:
        cause, remedy = f"a gang may have only {most} roles", "upgrade to Kueue 0.19"
        yield Finding("roles", "limited", (), f"CRD {WORKLOAD}", cause, remedy)


def topology(case: Case) -> Iterator[Finding]:
    survey, aware = case.survey, case.option("topologyAware")
    option = case.option_field("topologyAware")
    for queue in survey.here(QUEUE):
        shared = survey.named(CLUSTER_QUEUE, dig(queue, "spec", "clusterQueue"))
        groups = entries(shared, "spec", "resourceGroups")
        flavors = [survey.named(FLAVOR, n) for g in groups for n in by_name(entries(g, "flavors"))]
        if not (flavors and all(flavors)):
            continue
        drawn = [bool(dig(flavor, "spec", "topologyName")) for flavor in flavors]
        field = f"LocalQueue {survey.namespace}/{queue['metadata']['name']}"
        if aware is False and all(drawn):
            cause = "all its flavors have a Topology, so Kueue picks nodes and ignores pod affinity"
            remedy = f"set {option} to true"
            yield Finding("topology", "broken", REQUIRED_DOMAINS, field, cause, remedy)
        elif aware is True and not any(drawn):
            cause = "none of its flavors has a Topology, so a gang with a domain is never admitted"
            remedy = f"give a flavor a topologyName, or turn {option} off"
            yield Finding("topology", "broken", REQUIRED_DOMAINS, field, cause, remedy)


EXAMINER = Examiner(
    Kueue,
    find,
    sought="the image kueue",
    namespace="kueue-system",
    program_checks=(configuration,),
    cluster_checks=(gate, default_queues, roles, topology),
    reads=(kinds.DEVICE_CLASS,),
)
