"""Writes a draft out as a PodCliqueSet, in the order and at the length that a person would."""

import re

from grove_backends.api.problems import Problem
from grove_backends.api.types import Obj
from grove_backends.convert.draft import Draft, Group, Role
from grove_backends.convert.metadata import present
from grove_backends.objects import kinds

_POD_ORDER = ("schedulerName", "restartPolicy", "initContainers", "containers")
_CONTAINER_ORDER = ("name", "image", "command", "args", "env")
_IN_CLIQUE = re.compile(
    r"spec\.template\.cliques\[(\d+)\](?:\.spec\.podSpec(.*)|(\.labels.*|\.annotations.*))?"
)


def manifest(draft: Draft) -> Obj:
    ordered = any(role.starts_after for role in draft.roles)
    template = draft.template | {
        "cliqueStartupType": "CliqueStartupTypeExplicit" if ordered else None,
        "podCliqueScalingGroups": [_group(draft, group) for group in draft.groups],
        "cliques": [_clique(draft, role) for role in draft.roles],
    }
    spec = {"replicas": draft.replicas, **present(draft.spec)}
    if draft.run_policy is not None:
        some = len(draft.deciding) < len(draft.roles)
        others = dict(draft.run_policy)
        first = {
            "successCliques": [role.name for role in draft.deciding] if some else None,
            "backoffLimit": others.pop("backoffLimit", 0) or None,
        }
        spec["runPolicy"] = present(first | others)
    return {
        "apiVersion": kinds.SET.api_version(),
        "kind": kinds.SET.kind,
        "metadata": present(draft.metadata),
        "spec": spec | {"template": present(template)},
    }


def in_source(draft: Draft, problem: Problem) -> Problem:
    """A problem of the set, at the field of the source that it comes from."""
    if problem.field.startswith("metadata"):
        return problem
    if (match := _IN_CLIQUE.match(problem.field)) and (match[2] is not None or match[3]):
        role = draft.roles[int(match[1])]
        # Variables have been put before the container's own, so their index says nothing.
        inner = re.sub(r"(?<=\]\.env)\[.*", "", match[2] or "")
        path = f"{role.path}.metadata{match[3]}" if match[3] else f"{role.path}.spec{inner}"
        return Problem(path, problem.cause, problem.remedy)
    origins = (path for ours, path in draft.origins.items() if problem.field.startswith(ours))
    path = draft.roles[int(match[1])].path if match else next(origins, "spec")
    cause = f"as the set's {problem.field}: {problem.cause}" if problem.field else problem.cause
    return Problem(path, cause, problem.remedy)


def _group(draft: Draft, group: Group) -> Obj:
    members = [role.name for role in draft.roles if role.group is group]
    size = {"replicas": group.replicas} if group.replicas != 1 else {}
    minimum = {"minAvailable": max(group.replicas, 1)}
    return {"name": group.name, "cliqueNames": members, **size, **minimum, **group.fields}


def _clique(draft: Draft, role: Role) -> Obj:
    pod_spec = _ordered(role.pod_spec, _POD_ORDER)
    if pod_spec.get("restartPolicy") == ("Always" if draft.run_policy is None else "Never"):
        del pod_spec["restartPolicy"]
    for kind in {"initContainers", "containers"} & pod_spec.keys():
        pod_spec[kind] = [_ordered(container, _CONTAINER_ORDER) for container in pod_spec[kind]]
    spec = {
        "replicas": role.replicas,
        "minAvailable": role.minimum or role.replicas or None,
        "startsAfter": [parent.name for parent in role.starts_after],
    }
    clique = {
        "name": role.name,
        "labels": role.labels,
        "annotations": role.annotations,
        "dependsOn": [parent.name for parent in role.depends_on],
        **role.fields,
        "spec": present(spec) | {"podSpec": pod_spec},
    }
    return present(clique)


def _ordered(value: Obj, first: tuple[str, ...]) -> Obj:
    return {key: value[key] for key in first if key in value} | value
