"""Volcano Job: a clique for each task. One that could never complete becomes a service."""

from grove_backends.api import limits
from grove_backends.api.problems import show
from grove_backends.convert.draft import POD_INDEX, SET_NAME, Draft, Role, named
from grove_backends.convert.fields import Fields
from grove_backends.convert.metadata import present, read_template
from grove_backends.convert.sources.volcano_plugins import Plugins
from grove_backends.convert.sources.volcano_policies import convert_policies
from grove_backends.convert.topology import constraint

_KEY = "volcano.sh/"


def convert(spec: Fields, draft: Draft) -> None:
    scheduler = spec.text("schedulerName", "each podSpec's schedulerName") or "volcano"
    tasks: dict[Role, Fields] = {}
    roles: dict[str, Role] = {}
    for index, task in enumerate(spec.children("tasks", limits.CLIQUES_PER_SET)):
        name = task.text("name", "the clique's name") or f"default{index}"
        tasks[role := _read_task(task, name, scheduler, draft)] = task
        if roles.setdefault(name, role) is not role:
            task.refuse("name", f"{show(name)} is used twice", "rename one")
    plugins = Plugins(spec.child("plugins"), draft, roles)
    plugins.group_ranks()
    draft.settle_roles(spec.at("tasks"))
    plugins.apply()

    queue = spec.text("queue", "schedulingPolicy.queue")
    draft.template["priorityClassName"] = spec.text("priorityClassName", "priorityClassName")
    draft.template["schedulingPolicy"] = present({"queue": "" if queue == "default" else queue})
    draft.origins |= {
        "spec.template.schedulingPolicy.queue": spec.at("queue"),
        "spec.template.priorityClassName": spec.at("priorityClassName"),
    }
    for role, task in tasks.items():
        _order(task.child("dependsOn"), role, roles)
    _minimums(spec, draft)
    convert_policies(spec, tasks, draft)
    _topology(spec, draft)
    for index, volume in enumerate(spec.children("volumes", most=100)):
        _mount(volume, f"claim-{index}", draft)
    spec.take("runningEstimate", "nothing, as no part of Volcano 1.15 reads it", str)


def _read_task(task: Fields, name: str, scheduler: str, draft: Draft) -> Role:
    role = read_template(task, "template", name, draft, keep=("schedulerName", "dnsPolicy"))
    role.replicas = task.number("replicas", "the clique's replicas", 0)
    role.minimum = task.optional_number("minAvailable", "the clique's minAvailable")
    if role.minimum == 0 and role.replicas:
        role.minimum = 1
        task.approximate("minAvailable", "it is now 1, the least that a clique can have")
    pod = role.pod_spec
    pod.setdefault("schedulerName", scheduler)
    pod.setdefault("restartPolicy", "Always")
    if pod.get("hostNetwork"):
        pod.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
    role.marks = {
        f"{_KEY}job-name": SET_NAME,
        f"{_KEY}task-spec": name,
        f"{_KEY}task-index": POD_INDEX,
        f"{_KEY}job-namespace": draft.metadata["namespace"] or None,
        **dict.fromkeys([f"{_KEY}job-version", f"{_KEY}job-retry-count"]),
    }
    policies = ("none", "best-effort", "restricted", "single-numa-node")
    if (numa := task.choice("topologyPolicy", "an annotation of the clique", policies)) != "none":
        role.annotations[f"{_KEY}numa-topology-policy"] = numa
    task.number("maxRetry", "nothing, as only a policy on TaskFailed reads it", 3)
    task.unsupported(
        "partitionPolicy",
        "a set does not number partitions",
        "remove it, and make each partition a replica of a scaling group",
    )
    return role


def _order(after: Fields, role: Role, roles: dict[str, Role]) -> None:
    parents = named(roles, after.texts("name", "startsAfter"), after.at("name"), after.report)
    if after.choice("iteration", "startsAfter", ("all", "any")) == "any" and len(parents) > 1:
        after.refuse("iteration", "a clique waits for all that it starts after", "use all")
    if parents:
        role.starts_after = parents
        after.approximate("name", "its pods now hold their nodes while they wait")


def _minimums(spec: Fields, draft: Draft) -> None:
    """Below the sum of the tasks' minimums, Volcano counts only the job's."""
    roles = [role for role in draft.roles if role.replicas]
    of_tasks = sum(role.minimum or role.replicas for role in roles)
    pods = sum(role.replicas for role in roles)
    wanted = spec.number("minAvailable", "the cliques' minAvailable", 0) or of_tasks
    if wanted > pods:
        spec.refuse("minAvailable", f"the tasks have only {pods} pods", "lower it")
    elif wanted == pods or len(roles) == 1:
        for role in roles:
            role.minimum = min(wanted, role.replicas)
    elif wanted != of_tasks:
        cause = f"it lets any {wanted} pods start, and a set has a minimum for each clique"
        spec.refuse("minAvailable", cause, "give the tasks a minAvailable that adds up to it")


def _topology(spec: Fields, draft: Draft) -> None:
    topology, into = spec.child("networkTopology"), "topologyConstraint"
    mode = "required" if topology.choice("mode", into, ("hard", "soft")) == "hard" else "preferred"
    tier = topology.text("highestTierName", into)
    topology.optional_number("highestTierAllowed", "nothing, as highestTierName says it")
    if "networkTopology" not in spec:
        return
    if packed := constraint(draft, tier, mode):
        draft.template[into] = packed
    else:
        cause = "no ClusterTopologyBinding in the input has a domain or a key for this tier"
        remedy = "put one among the files, and name its level in highestTierName"
        spec.refuse("networkTopology", cause, remedy)


def _mount(volume: Fields, name: str, draft: Draft) -> None:
    into = "a volume of every pod"
    path, claim = volume.text("mountPath", into), volume.text("volumeClaimName", into)
    volume.require("mountPath")
    volume.take("volumeClaim", "nothing, as the claim exists", dict)
    if not claim:
        remedy = "make the claim yourself, and name it in volumeClaimName"
        volume.refuse("volumeClaim", "a set makes no PersistentVolumeClaims", remedy)
    elif "volumeClaim" in volume:
        cause = "the old job made this claim, which is deleted with it"
        volume.approximate("volumeClaim", cause, "take the claim's ownerReferences off first")
    for role in draft.roles:
        role.mount(name, {"persistentVolumeClaim": {"claimName": claim}}, {"mountPath": path})
