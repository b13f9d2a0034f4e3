"""A framework needs a fixed number of pods that can find each other by name."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from grove_backends.api import labels, limits, names
from grove_backends.api.builtin_types import check_type
from grove_backends.api.frameworks import HOST_FILE_FOLDER, HOST_FILE_VOLUME, ranks_of
from grove_backends.api.podcliqueset import CliqueTemplate, GroupTemplate, SetSpec
from grove_backends.api.problems import Problem, join_path, show
from grove_backends.api.rules import paths, references
from grove_backends.api.rules.fields import listed
from grove_backends.api.types import Obj

# Admission knows neither the cluster's domain nor how far the set will be scaled.
_ANY_DOMAIN, _ANY_INDEX = "x" * 48, 9999
_AS_A_GROUP = "or put the clique and the framework in a scaling group"


class _Program(NamedTuple):
    """A standalone clique or a group that has a framework. Each member comes with its path."""

    path: str
    framework: str
    group: GroupTemplate | None
    members: Sequence[tuple[str, CliqueTemplate]]


def check(name: str, namespace: str, spec: SetSpec, newer: Collection[str]) -> Iterator[Problem]:
    group_of = paths.group_of(spec)
    for path, clique in paths.cliques(spec):
        for key in (labels.FRAMEWORK, labels.RANKS, labels.HOST_FILE):
            if key in clique.annotations:
                field = join_path(f"{path}.annotations", key)
                yield Problem(field, "the operator writes it", "remove it, and set framework")
        if clique.framework and clique.name in group_of:
            cause = f"its pods are ranked with their group {show(group_of[clique.name].name)}"
            yield Problem(f"{path}.framework", cause, "move it to that group")
        elif clique.framework:
            yield from _check_standalone(path, clique)
    programs = _programs(spec)
    if programs and not spec.template.headless_service_config.publish_not_ready_addresses:
        field = f"{paths.TEMPLATE}.headlessServiceConfig.publishNotReadyAddresses"
        cause = f"{programs[0].framework} must find its pods by name before they are Ready"
        yield Problem(field, cause, "remove it")
    for program in programs:
        if program.framework == "MPI" and _is_well_formed(program, newer):
            yield from _check_host_file(name, namespace, program)
            for path, clique in program.members:
                yield from _check_volumes(f"{path}.spec.podSpec", clique.spec.pod_spec)


def warn(spec: SetSpec, newer: Collection[str]) -> Iterator[Problem]:
    for program in _programs(spec):
        for path, clique in program.members:
            yield from _warn_of_member(f"{path}.spec", clique, program.framework)
        if program.framework == "MPI" and _is_well_formed(program, newer):
            yield from _warn_of_mpi(program)


def _programs(spec: SetSpec) -> list[_Program]:
    cliques = {clique.name: (path, clique) for path, clique in paths.cliques(spec)}
    grouped = paths.group_of(spec)
    standalone = [
        _Program(path, clique.framework, None, [(path, clique)])
        for path, clique in cliques.values()
        if clique.framework and clique.name not in grouped
    ]
    return standalone + [
        _Program(path, g.framework, g, [cliques[n] for n in g.clique_names if n in cliques])
        for path, g in paths.groups(spec)
        if g.framework
    ]


def _is_well_formed(program: _Program, newer: Collection[str]) -> bool:
    """Other rules report a podSpec that is not."""
    pods = (clique.spec.pod_spec for _, clique in program.members)
    return not any(next(check_type(pod, "V1PodSpec", "", newer), None) for pod in pods)


def _check_standalone(path: str, clique: CliqueTemplate) -> Iterator[Problem]:
    if clique.spec.auto_scaling_config:
        cause = f"each {clique.framework} pod is told at its start how many there are"
        remedy = f"remove it, {_AS_A_GROUP} that has a scaleConfig"
        yield Problem(f"{path}.spec.autoScalingConfig", cause, remedy)
    pace = clique.rolling_update
    if pace and pace.max_surge not in (None, 0, "0%"):
        cause = "an extra pod would have no rank"
        remedy = f"use updateStrategy.maxSurge, {_AS_A_GROUP}"
        yield Problem(f"{path}.rollingUpdate.maxSurge", cause, remedy)
    elif pace and pace.max_unavailable not in (None, "100%"):
        cause = f"the pods are one {clique.framework} program, and are replaced together"
        yield Problem(f"{path}.rollingUpdate.maxUnavailable", cause, "remove it")


def _check_host_file(name: str, namespace: str, program: _Program) -> Iterator[Problem]:
    ranks = ranks_of(program.framework, [clique for _, clique in program.members])
    service = f"{names.replica(name, _ANY_INDEX)}.{namespace}.svc.{_ANY_DOMAIN}"
    size = hosts = 0
    for part in ranks.hosts:
        clique = names.child(name, _ANY_INDEX, (program.group or program.members[0][1]).name)
        if program.group:
            clique = names.member(clique, _ANY_INDEX, part.clique)
        size += part.pods * len(f"{names.pod(clique, part.pods)}.{service} slots={part.slots}\n")
        hosts += part.pods
    launchers = [clique for _, clique in program.members if clique.spec.replicas][:1]
    own = sum(len(f"{k}{v}".encode()) for c in launchers for k, v in c.annotations.items())
    if size > (room := max(0, limits.BYTES_PER_HOST_FILE - own)):
        cause = (
            f"the host file of {hosts:,} pods may take {size:,} bytes, and the launcher's "
            f"annotations have room for {room:,}"
        )
        remedy = f"use at most {hosts * room // size:,} pods, or shorter names"
        yield Problem(f"{program.path}.framework", cause, remedy)


def _check_volumes(path: str, pod: Obj) -> Iterator[Problem]:
    for at, volume in listed(path, pod, "volumes"):
        if volume["name"] == HOST_FILE_VOLUME:
            cause = f"{show(HOST_FILE_VOLUME)} is reserved for MPI's host file"
            yield Problem(f"{at}.name", cause, "rename it")
    for place, container in references.containers(path, pod):
        for at, mount in listed(place, container, "volumeMounts"):
            if f"{mount['mountPath']}/".startswith(f"{HOST_FILE_FOLDER}/"):
                cause = f"MPI's host file is mounted at {HOST_FILE_FOLDER}"
                yield Problem(f"{at}.mountPath", cause, "mount it elsewhere")


def _warn_of_member(path: str, clique: CliqueTemplate, framework: str) -> Iterator[Problem]:
    need, have, pod = clique.spec.min_available, clique.spec.replicas, clique.spec.pod_spec
    if need and need < have:
        cause = f"{framework} needs all {have} pods, and {need} may be scheduled without the rest"
        yield Problem(f"{path}.minAvailable", cause, f"set it to {have}")
    policy = pod.get("dnsPolicy") or "ClusterFirst"
    if policy == "Default" or (policy == "ClusterFirst" and pod.get("hostNetwork")):
        cause = "the pod asks the node's name server, which does not know its peers"
        yield Problem(f"{path}.podSpec.dnsPolicy", cause, "set it to ClusterFirstWithHostNet")


def _warn_of_mpi(program: _Program) -> Iterator[Problem]:
    for path, clique in program.members:
        if not _mounts_secret(clique.spec.pod_spec):
            cause = "MPI starts its processes over SSH, and no container mounts a Secret"
            remedy = "mount one that holds a key pair, unless the keys come another way"
            yield Problem(f"{path}.spec.podSpec.volumes", cause, remedy)
    if len(program.members) > 1 and (pods := program.members[0][1].spec.replicas) != 1:
        cause = f"the group's first clique is MPI's launcher, and has {pods} pods"
        remedy = "set it to 1, or list the launcher first in cliqueNames"
        yield Problem(f"{program.members[0][0]}.spec.replicas", cause, remedy)


def _mounts_secret(pod: Obj) -> bool:
    def holds_secret(volume: Obj) -> bool:
        sources = [volume, *((volume.get("projected") or {}).get("sources") or ())]
        return any(source.get("secret") for source in sources)

    secrets = {volume["name"] for volume in pod.get("volumes") or () if holds_secret(volume)}
    mounts = (m for _, c in references.containers("", pod) for m in c.get("volumeMounts") or ())
    return any(mount["name"] in secrets for mount in mounts)
