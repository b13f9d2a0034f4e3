"""LeaderWorkerSet: each group is a replica of the set, with cliques `leader` and `worker`."""

import copy
import re

from grove_backends.api import labels
from grove_backends.api.problems import Problem, join_path
from grove_backends.api.rolling_update import percentage
from grove_backends.convert.draft import (
    INDEX_IN_GROUP,
    SET_NAME,
    Counterpart,
    Draft,
    Group,
    Label,
    Role,
    first_of,
)
from grove_backends.convert.fields import Fields
from grove_backends.convert.hosts import INDEX, NUMBER, rename
from grove_backends.convert.metadata import present, read_template
from grove_backends.convert.topology import keep_exclusive

KEY = "leaderworkerset.sigs.k8s.io/"
_RESTARTS = ("RecreateGroupOnPodRestart", "RecreateGroupAfterStart", "None", "Default")
_TPU = "google.com/tpu"


def convert(spec: Fields, draft: Draft) -> None:
    draft.replicas = spec.number("replicas", "spec.replicas", 1)
    template, group = spec.child("leaderWorkerTemplate"), Group("group")
    size = template.number("size", "the replicas of the cliques leader and worker", 1, least=1)
    leader, worker = _roles(template, size, draft)
    for role in draft.roles:
        role.group = group
    draft.settle_roles(template.at("size"))
    for role in draft.roles:
        role.marks = _marks(leader, size)
        role.variables = {
            "LWS_LEADER_ADDRESS": first_of(leader),
            "LWS_GROUP_SIZE": str(size),
            "LWS_WORKER_INDEX": INDEX_IN_GROUP,
        }
        _refuse_tpus(role, draft)

    restart = template.choice("restartPolicy", "the group's restartTogether", _RESTARTS)
    if restart.startswith("Recreate"):
        group.fields["restartTogether"] = "OnContainerRestart"
    elif worker:
        cause = "a group that lacks a pod for 4 hours is now restarted whole"
        template.approximate("restartPolicy", cause, "raise the set's terminationDelay if need be")
    after_start = draft.metadata["annotations"].pop(
        key := f"{KEY}experimental-recreate-group-after-start", None
    )
    if restart == "RecreateGroupAfterStart" or after_start is not None:
        path = join_path("metadata.annotations", key)
        path = template.at("restartPolicy") if after_start is None else path
        draft.report.approximate(path, "the group also restarts while some of its pods are pending")
    order = spec.choice("startupPolicy", "startsAfter", ("LeaderCreated", "LeaderReady"))
    if worker and order == "LeaderReady":
        worker.starts_after = [leader]
        spec.approximate("startupPolicy", "workers now hold their nodes while they wait")
    if level := draft.metadata["annotations"].pop(key := f"{KEY}exclusive-topology", None):
        path = join_path("metadata.annotations", key)
        keep_exclusive(draft, draft.roles, draft.template, level, labels.REPLICA_INDEX, path)

    _rollout(spec.child("rolloutStrategy"), draft)
    choices = ("Shared", "UniquePerReplica")
    policy = spec.child("networkConfig").choice("subdomainPolicy", "a Service a replica", choices)
    _rename(draft, leader, worker, shared=policy == "Shared")
    template.unsupported(
        "volumeClaimTemplates",
        "a set makes no PersistentVolumeClaims",
        "use an ephemeral volume in the pod, or a claim of your own",
    )
    template.take("persistentVolumeClaimRetentionPolicy", "nothing, as there are no claims")
    template.unsupported(
        "subGroupPolicy",
        "a set does not number subgroups",
        "remove it, and make each subgroup a replica of a scaling group",
    )
    draft.origins = {"spec.replicas": spec.at("replicas")} | draft.origins


def _roles(template: Fields, size: int, draft: Draft) -> tuple[Role, Role | None]:
    worker = read_template(template, "workerTemplate", "worker", draft)
    worker.replicas = size - 1
    if "leaderTemplate" in template:
        leader = read_template(template, "leaderTemplate", "leader", draft)
    else:
        template.take("leaderTemplate", "")
        leader = copy.deepcopy(worker)
        leader.name, leader.replicas = "leader", 1
    if size == 1 and leader.path != worker.path:
        template.take("workerTemplate", "nothing, as a group of one has no workers")
    draft.roles = [leader, worker] if size > 1 else [leader]
    return leader, worker if size > 1 else None


def _marks(leader: Role, size: int) -> dict[str, Counterpart]:
    own: dict[str, Counterpart] = {
        "name": SET_NAME,
        "group-index": Label(labels.REPLICA_INDEX),
        "worker-index": Label(labels.GROUP_POD_INDEX),
        "group-key": Label(labels.PODGANG),
        "size": str(size),
        "leader-name": first_of(leader).partition(".")[0],
    }
    of_stateful_sets = ("statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index")
    return {KEY + key: mark for key, mark in own.items()} | dict.fromkeys(of_stateful_sets)


def _refuse_tpus(role: Role, draft: Draft) -> None:
    amounts = (
        c.get("resources", {}).get(k, ()) for c in role.containers for k in ("limits", "requests")
    )
    given = {variable["name"] for c in role.containers for variable in c.get("env", ())}
    if any(_TPU in names for names in amounts) and not given & {
        "TPU_WORKER_HOSTNAMES",
        "TPU_WORKER_ID",
    }:
        cause = f"a container asks for {_TPU}, and a set gives it no TPU_ variables"
        remedy = "set TPU_WORKER_ID, TPU_WORKER_HOSTNAMES and TPU_NAME in its env"
        draft.report.refuse(Problem(f"{role.path}.spec.containers", cause, remedy))


def _rollout(strategy: Fields, draft: Draft) -> None:
    strategy.choice("type", "updateStrategy.type RollingRecreate", ("RollingUpdate",))
    pace = strategy.child("rollingUpdateConfiguration")
    surge = pace.take("maxSurge", "updateStrategy.maxSurge", int, str)
    down = pace.take("maxUnavailable", "updateStrategy.maxUnavailable", int, str)
    surge = None if surge in (0, "0%") else surge
    if isinstance(down, str) and (share := percentage(down)) is not None:
        down = max(draft.replicas * share // 100, 0 if surge else 1)
        pace.approximate("maxUnavailable", f"it is now {down}, and does not follow the replicas")
    partition = pace.number("partition", "updateStrategy.partition", 0)
    # With a surge, an absent maxUnavailable draws a warning.
    down = (1 if surge else None) if down in (None, 1) else down
    fields = {"maxUnavailable": down, "maxSurge": surge, "partition": partition or None}
    draft.spec["updateStrategy"] = present(fields)
    draft.origins |= {f"spec.updateStrategy.{name}": pace.at(name) for name in fields}


def _rename(draft: Draft, leader: Role, worker: Role | None, *, shared: bool) -> None:
    def new(old: re.Match[str]) -> str:
        role, index = (worker, int(old[2]) - 1) if old[2] else (leader, 0)
        return draft.address(role, index, replica=old[1]) if role and index >= 0 else old[0]

    subdomain = re.escape(draft.name) + ("" if shared else r"-\1")
    rename(draft, f"{draft.name}-", rf"({INDEX})(?:-({NUMBER}))?\.{subdomain}", new)
