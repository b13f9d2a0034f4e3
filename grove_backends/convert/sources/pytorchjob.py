"""PyTorchJob: `Master` and `Worker` are two cliques of one group, which numbers their ranks."""

import re

from grove_backends.api.types import Obj
from grove_backends.convert.draft import (
    INDEX_IN_GROUP,
    POD_INDEX,
    SET_NAME,
    Draft,
    Group,
    Role,
    first_of,
)
from grove_backends.convert.failures import NO_LIMIT, on_exit
from grove_backends.convert.fields import Fields
from grove_backends.convert.hosts import rename_pods
from grove_backends.convert.metadata import present, read_manager, read_suspend, read_template

KEY = "training.kubeflow.org/"
_PORT_NAME, _PORT = "pytorchjob-port", 23456
_RESTARTS = ("OnFailure", "Never", "ExitCode", "Always")
_NOT_SIGNALS = {"operator": "In", "values": list(range(1, 128))}


def convert(spec: Fields, draft: Draft) -> None:
    specs, roles, policies = spec.child("pytorchReplicaSpecs"), {}, {}
    for kind in ("Master", "Worker"):
        # Kubeflow takes these two in any case.
        key = next((key for key in specs if key.lower() == kind.lower()), kind)
        fields = specs.child(key)
        if key in specs:
            roles[kind.lower()] = role = read_template(fields, "template", kind.lower(), draft)
            policies[role] = _read_replicas(fields, role, is_master=kind == "Master")
    master, group = roles.get("master"), Group("group")
    for role in draft.roles if master else ():
        role.group = group
    draft.settle_roles(specs.path)
    draft.deciding = [master] if master else []

    variables = _variables(spec, draft, roles)
    for name, role in roles.items():
        role.variables, role.not_for_init = variables, set(variables)
        role.marks = {
            f"{KEY}job-name": SET_NAME,
            f"{KEY}replica-type": name,
            f"{KEY}replica-index": POD_INDEX,
        }
        if role is master:
            role.marks[f"{KEY}job-role"] = "master"
        rename_pods(draft, role, f"{draft.name}-{name}-", subdomain=None)
    _run_policy(spec.child("runPolicy"), draft, policies)


def _read_replicas(fields: Fields, role: Role, *, is_master: bool) -> tuple[str, str]:
    """Returns the restart policy, and its path."""
    role.replicas = fields.number("replicas", "the clique's replicas", 1)
    if is_master and role.replicas != 1:
        fields.refuse("replicas", "a PyTorchJob has one master", "set it to 1")
    policy = fields.choice("restartPolicy", "the podSpec's restartPolicy", _RESTARTS)
    role.pod_spec["restartPolicy"] = "Never" if policy == "ExitCode" else policy
    return policy, fields.at("restartPolicy")


def _variables(spec: Fields, draft: Draft, roles: dict[str, Role]) -> dict[str, str]:
    pods, master = sum(role.replicas for role in draft.roles), roles.get("master")
    processes = spec.text("nprocPerNode", "the variable PET_NPROC_PER_NODE") or "auto"
    variables = {"PYTHONUNBUFFERED": "1"}
    if master:
        each = int(processes) if re.fullmatch("[0-9]{1,9}", processes) else 1
        variables |= {
            "MASTER_ADDR": first_of(master),
            "MASTER_PORT": str(_port(master)),
            "WORLD_SIZE": str(pods * each),
            "RANK": INDEX_IN_GROUP,
            "PET_MASTER_ADDR": "$(MASTER_ADDR)",
            "PET_MASTER_PORT": "$(MASTER_PORT)",
            "PET_NODE_RANK": "$(RANK)",
        }
    variables |= {"PET_NNODES": str(pods), "PET_NPROC_PER_NODE": processes}
    elastic = spec.child("elasticPolicy")
    if "elasticPolicy" in spec:
        variables |= _rendezvous(elastic, draft, roles.get("worker") or draft.roles[0])
    return variables


def _port(role: Role) -> int:
    ports = (port for container in role.containers for port in container.get("ports", ()))
    return next((int(p["containerPort"]) for p in ports if p.get("name") == _PORT_NAME), _PORT)


def _rendezvous(policy: Fields, draft: Draft, worker: Role) -> dict[str, str]:
    into = "a PET_ variable"
    least = policy.optional_number("minReplicas", into)
    most = policy.optional_number("maxReplicas", into)
    nodes = least or most or worker.replicas
    if least and most and least != most:
        cause = f"a job's size is fixed, and cannot go from {least} to {most}"
        policy.refuse("maxReplicas", cause, "make minReplicas and maxReplicas equal")
    policy.unsupported("metrics", "a job's size is fixed", "remove it")
    if not draft.deciding:
        draft.report.approximate(policy.path, "every worker must now succeed, and not just one")
    host = policy.text("rdzvHost", into)
    old = re.fullmatch(
        rf"{re.escape(draft.name)}-worker-([0-9]+)", host or f"{draft.name}-worker-0"
    )
    host = draft.address(worker, old[1]) if old else host
    settings = policy.children("rdzvConf", most=100)
    variables: Obj = {
        "PET_NNODES": f"{nodes}:{nodes}",
        "PET_RDZV_ENDPOINT": f"{host}:{policy.number('rdzvPort', into, _port(worker))}",
        "PET_RDZV_BACKEND": policy.text("rdzvBackend", into) or "c10d",
        "PET_RDZV_ID": policy.text("rdzvId", into),
        "PET_RDZV_CONF": ",".join(
            f"{s.text('key', into)}={s.text('value', into)}" for s in settings
        ),
        "PET_MAX_RESTARTS": policy.optional_number("maxRestarts", into),
        "PET_NPROC_PER_NODE": policy.optional_number("nProcPerNode", into),
    }
    standalone = {"PET_STANDALONE": ""} if policy.flag("standalone", into) else {}
    return {name: str(value) for name, value in present(variables).items()} | standalone


def _run_policy(policy: Fields, draft: Draft, restarts: dict[Role, tuple[str, str]]) -> None:
    read_suspend(policy, draft)
    read_manager(policy, "kubeflow.org/training-operator")
    limit = policy.optional_number("backoffLimit", "nothing, as no pod restarts")
    if all(restart == "Never" for restart, _ in restarts.values()):
        limit = 0
    elif limit is None:
        limit = NO_LIMIT
        cause = f"there was no limit, so it is {limit}; a lost pod now restarts all of them"
        policy.approximate("backoffLimit", cause, "set a limit")
    else:
        policy.approximate("backoffLimit", "a lost pod now restarts all of them, and counts too")
    draft.run_policy = {
        "backoffLimit": limit,
        "activeDeadlineSeconds": policy.optional_number("activeDeadlineSeconds", "runPolicy", 1),
        "ttlSecondsAfterFinished": policy.optional_number("ttlSecondsAfterFinished", "runPolicy"),
    }
    for restart, path in restarts.values():
        if restart == "Never" and limit:
            draft.report.approximate(
                path, "its failure is now retried too, like that of the others"
            )
    if path := next((path for restart, path in restarts.values() if restart == "ExitCode"), ""):
        on_exit(draft, "FailJob", draft.roles, _NOT_SIGNALS, path)
        if any(restart != "ExitCode" for restart, _ in restarts.values()):
            draft.report.approximate(path, "it now holds for the master and the workers alike")
    choices = ("Running", "None", "All")
    if policy.choice("cleanPodPolicy", "what a job does anyway", choices) != "Running":
        policy.approximate(
            "cleanPodPolicy", "at the end live pods are deleted, and ended ones stay"
        )
    _scheduling(policy.child("schedulingPolicy"), draft)


def _scheduling(policy: Fields, draft: Draft) -> None:
    into = "schedulingPolicy"
    draft.template["priorityClassName"] = policy.text("priorityClass", "priorityClassName")
    fields = {
        "queue": policy.text("queue", into),
        "minResources": policy.take("minResources", into, dict),
        "scheduleTimeoutSeconds": policy.optional_number("scheduleTimeoutSeconds", into, least=1),
    }
    draft.template[into] = present(fields)
    draft.origins |= {f"spec.template.{into}.{name}": policy.at(name) for name in fields}
    draft.origins["spec.template.priorityClassName"] = policy.at("priorityClass")
    pods = sum(role.replicas for role in draft.roles)
    if policy.number("minAvailable", "the cliques' minAvailable", pods) != pods:
        policy.approximate("minAvailable", f"all {pods} pods now start together")
