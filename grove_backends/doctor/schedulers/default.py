"""kube-scheduler: the Workload API, and the feature gates of each component that needs one."""

import re
from collections.abc import Iterator

from grove_backends.backends import requirements as asks
from grove_backends.backends.schedulers.default import POD_GROUP, V1_35, V1_37, WORKLOAD, Default
from grove_backends.doctor.case import Case, Examiner
from grove_backends.doctor.documents import dig
from grove_backends.doctor.findings import GANG, Finding, some
from grove_backends.doctor.programs import Program
from grove_backends.doctor.survey import USE_CANARY
from grove_backends.objects import kinds
from grove_backends.objects.conditions import find as condition
from grove_backends.objects.meta import labels_of

_SCHEDULER, _SERVER, _MANAGER = "kube-scheduler", "kube-apiserver", "kube-controller-manager"
_GENERIC, _TOPOLOGY = "GenericWorkload", "TopologyAwareWorkloadScheduling"
_SCHEDULED = "PodGroupInitiallyScheduled"
_VERSIONS = {35: "v1alpha1", 36: "v1alpha2"}


def _component(case: Case, name: str) -> list[Program]:
    return [
        program
        for program in case.survey.programs
        if program.holder["kind"] == "Pod"
        and labels_of(program.holder).get("component") == name
        and program.container is program.pod_spec["containers"][0]
    ]


def find(case: Case) -> list[Program]:
    return _component(case, _SCHEDULER)


def _version(case: Case) -> str | None:
    cluster = case.survey.cluster
    version = cluster.version(WORKLOAD)
    return version if version == V1_35 or cluster.version(POD_GROUP) else None


def api(case: Case) -> Iterator[Finding]:
    if _version(case):
        return
    found = re.match(r"v?1\.(\d+)", case.survey.kubernetes)
    minor = int(found[1]) if found else 0
    remedy = "use another backend for gangs, or Kubernetes 1.35 or later"
    if minor >= 35:
        remedy = (
            f"start {_SERVER} with --runtime-config={WORKLOAD.group}/"
            f"{_VERSIONS.get(minor, V1_37[0])}=true, and turn the gate {_GENERIC} on in it, "
            f"{_SCHEDULER} and {_MANAGER}"
        )
    cause = "it is not served, so pods are bound one by one"
    yield Finding("gang", "limited", GANG, "the Workload API", cause, remedy)


def gates(case: Case) -> Iterator[Finding]:
    """Each component has its own, and the API is served whatever the others' are."""
    if (version := _version(case)) is None:
        return
    needed = (_GENERIC,) if version in V1_37 else (_GENERIC, "GangScheduling")
    yield _gates(case, "gang", GANG, _SCHEDULER, needed, "pods are bound one by one")
    if version == V1_35:
        return
    yield _gates(case, "finalizers", (), _MANAGER, (_GENERIC,), "deleted PodGroups never go")
    if case.option("topologyAware"):
        domain, effect = (asks.required("gang"),), "a gang's required domain is dropped"
        for component in (_SERVER, _SCHEDULER):
            yield _gates(case, "topology", domain, component, (_TOPOLOGY,), effect)


def _gates(
    case: Case,
    check: str,
    requirements: tuple[str, ...],
    component: str,
    needed: tuple[str, ...],
    effect: str,
) -> Finding:
    programs, names = _component(case, component), " and ".join(needed)
    if not programs:
        cause = f"no pod of it is visible in kube-system; without its gate {names}, {effect}"
        remedy = USE_CANARY if check == "gang" else "ask whoever runs the control plane"
        return Finding(check, "unknown", requirements, component, cause, remedy)
    for program in programs:
        if off := [gate for gate in needed if not program.gate(gate)]:
            remedy = f"add {','.join(f'{gate}=true' for gate in off)} to its --feature-gates"
            wholesale = program.gate("AllAlpha") or program.gate("AllBeta")
            if wholesale and all(program.gate(gate) is None for gate in off):
                cause = f"whether AllAlpha or AllBeta covers {some(off)} depends on the release"
                return Finding(check, "unknown", requirements, str(program), cause, remedy)
            cause = f"the gate {some(off)} is off, so {effect}"
            return Finding(check, "broken", requirements, str(program), cause, remedy)
    return Finding(check, "ok", requirements, component, f"the gate {names} is on")


def running_groups(case: Case) -> Iterator[Finding]:
    """From 1.37 the scheduler marks each group that it places, even where its flags are hidden."""
    if _version(case) not in V1_37:
        return
    running = {
        dig(pod, "spec", "schedulingGroup", "podGroupName")
        for pod in case.survey.here(kinds.POD)
        if dig(pod, "status", "phase") == "Running"
    }
    groups = (group for group in case.survey.here(POD_GROUP) if not condition(group, _SCHEDULED))
    if unmarked := running & {group["metadata"]["name"] for group in groups}:
        cause = f"its pods run, but it lacks {_SCHEDULED}: they were bound one by one"
        remedy = f"add {_GENERIC}=true to {_SCHEDULER}'s --feature-gates"
        yield Finding("groups", "broken", GANG, f"PodGroup {some(unmarked)}", cause, remedy)


EXAMINER = Examiner(
    Default,
    find,
    # A managed control plane is out of sight. `gates` says so where that matters.
    sought="",
    namespace="kube-system",
    cluster_checks=(api, gates, running_groups),
    reads=(POD_GROUP,),
)
