"""JobSet: a clique for each replicated job, in a group if any of them has several Jobs."""

import re
from dataclasses import dataclass
from functools import partial

from grove_backends.api import labels, limits
from grove_backends.api.problems import join_path, show
from grove_backends.convert.draft import SET_NAME, Counterpart, Draft, Group, Label, Role, named
from grove_backends.convert.failures import ANY_FAILURE, NO_LIMIT, add_rule, on_exit
from grove_backends.convert.fields import Fields
from grove_backends.convert.hosts import INDEX, rename
from grove_backends.convert.metadata import read_manager, read_suspend, without_own_keys
from grove_backends.convert.sources.batch import NAMES, Job, read_job, retried_whole
from grove_backends.convert.topology import keep_exclusive

KEY, ALPHA_KEY = "jobset.sigs.k8s.io/", "alpha.jobset.sigs.k8s.io/"
_EXCLUSIVE = f"{ALPHA_KEY}exclusive-topology"
_ACTIONS = {
    "RestartJobSet": "Count",
    "RestartJobSetAndIgnoreMaxRestarts": "Ignore",
    "FailJobSet": "FailJob",
    "RestartJob": "Count",
    "RestartJobAndIgnoreMaxRestarts": "Ignore",
}
_HOLDS_NODES = "its pods now hold their nodes while they wait"


@dataclass(frozen=True, eq=False)
class _Replicated:
    fields: Fields
    name: str
    job: Job
    count: int
    group_name: str
    # The node label of its exclusive placement, and where that was written.
    exclusive: tuple[str, str] | None


def convert(spec: Fields, draft: Draft) -> None:
    exclusive = _exclusive(draft.metadata["annotations"], "metadata.annotations")
    entries = spec.children("replicatedJobs", limits.CLIQUES_PER_SET)
    jobs = [_read(entry, draft, exclusive) for entry in entries]
    roles: dict[str, Role] = {}
    for job in jobs:
        if roles.setdefault(job.name, role := job.job.role) is not role:
            job.fields.refuse("name", f"{show(job.name)} is used twice", "rename one")
        # All or none, so that one label has every pod's job index.
        if any(other.count != 1 for other in jobs):
            role.group = Group(job.name, job.count)
    draft.settle_roles(spec.at("replicatedJobs"))

    read_suspend(spec, draft)
    read_manager(spec, f"{KEY}jobset-controller")
    draft.run_policy = {
        "ttlSecondsAfterFinished": spec.optional_number("ttlSecondsAfterFinished", "runPolicy"),
    }
    _order(spec.child("startupPolicy"), jobs, roles)
    _success(spec.child("successPolicy"), draft, roles)
    _failure(spec.child("failurePolicy"), draft, jobs, roles)
    _deadline(draft, jobs)
    _network(spec.child("network"), draft, roles)
    coordinator = _coordinator(spec, draft, roles)
    for job in jobs:
        role = job.job.role
        role.marks |= _marks(job, jobs) | {f"{KEY}coordinator": coordinator}
        if job.exclusive:
            level, path = job.exclusive
            keep_exclusive(draft, [role], role.fields, level, labels.CLIQUE, path)
    spec.unsupported(
        "volumeClaimPolicies",
        "a set makes no PersistentVolumeClaims",
        "make the claims yourself, and name them in the pods' volumes",
    )


def _read(entry: Fields, draft: Draft, exclusive: tuple[str, str] | None) -> _Replicated:
    name, template = entry.text("name", "the clique's name"), entry.child("template")
    entry.require("name")
    job = read_job(template.child("spec"), name, draft, indexed=True)
    if job.completions > job.role.replicas:
        cause = f"a clique's pods run all at once, and not {job.role.replicas} at a time"
        job.spec.refuse("completions", cause, "raise parallelism to it")
    job.spec.take("suspend", "nothing, as the JobSet's own decides", bool)
    if job.spec.optional_number("ttlSecondsAfterFinished", "") is not None:
        job.spec.approximate("ttlSecondsAfterFinished", "ended pods stay until the set is deleted")
    # At 0 a container's first restart fails the Job, which is what Never says.
    restarts = job.backoff_limit and job.role.pod_spec.get("restartPolicy", "OnFailure") != "Never"
    if job.role.pod_spec.get("restartPolicy") != "Always":
        job.role.pod_spec["restartPolicy"] = "OnFailure" if restarts else "Never"

    metadata = template.child("metadata")
    for unused in ("name", "namespace", "creationTimestamp"):
        metadata.take(unused, "nothing, as no Job gets it")
    for section in ("labels", "annotations"):
        found, path = metadata.strings(section), metadata.at(section)
        exclusive = (section == "annotations" and _exclusive(found, path)) or exclusive
        for key in without_own_keys(found, path, draft, (), ""):
            cause = "it was on the Job, and a clique's would be on its pods too, so it is left out"
            draft.report.approximate(join_path(path, key), cause, "if pods may have it, move it")
    count = entry.number("replicas", "the group's replicas", 1)
    group_name = entry.text("groupName", "the constants that pods read of it") or "default"
    return _Replicated(entry, name, job, count, group_name, exclusive)


def _exclusive(annotations: dict[str, str], path: str) -> tuple[str, str] | None:
    level = annotations.pop(_EXCLUSIVE, None)
    return (level, join_path(path, _EXCLUSIVE)) if level else None


def _order(policy: Fields, jobs: list[_Replicated], roles: dict[str, Role]) -> None:
    in_order = policy.choice("startupPolicyOrder", "startsAfter", ("AnyOrder", "InOrder"))
    earlier: dict[str, Role] = {}
    for job in jobs:
        role = job.job.role
        if in_order == "InOrder" and earlier:
            role.starts_after.append([*earlier.values()][-1])
            policy.approximate("startupPolicyOrder", "later pods now hold their nodes as they wait")
        for entry in job.fields.children("dependsOn", limits.CLIQUES_PER_SET):
            name = entry.text("name", "the same clique")
            status = entry.choice("status", "dependsOn", ("Complete", "Ready"))
            entry.require("name", "status")
            if name in roles and name not in earlier:
                entry.refuse("name", f"{show(name)} is not listed before it", "reorder them")
                continue
            parents = named(earlier, filter(None, [name]), entry.at("name"), entry.report)
            (role.depends_on if status == "Complete" else role.starts_after).extend(parents)
            if status == "Ready":
                entry.approximate("status", _HOLDS_NODES)
        # A clique can start after another only once that exists.
        inherited = [stage for parent in role.starts_after for stage in parent.depends_on]
        role.depends_on = list(dict.fromkeys([*role.depends_on, *inherited]))
        role.starts_after = list(dict.fromkeys(role.starts_after))
        earlier[job.name] = role


def _success(policy: Fields, draft: Draft, roles: dict[str, Role]) -> None:
    into, key = "runPolicy.successCliques", "targetReplicatedJobs"
    draft.deciding = named(roles, policy.texts(key, into), policy.at(key), draft.report)
    draft.origins["spec.runPolicy.successCliques"] = policy.path
    count = sum(role.group.replicas if role.group else 1 for role in draft.deciding or draft.roles)
    if policy.choice("operator", into, ("All", "Any")) == "Any" and count > 1:
        cause = f"a set waits for all that it names, and not for any one of {count} Jobs"
        policy.refuse("operator", cause, "use All, or name one replicated job that has one replica")


def _failure(policy: Fields, draft: Draft, jobs: list[_Replicated], roles: dict[str, Role]) -> None:
    assert draft.run_policy is not None
    restarts = policy.number("maxRestarts", "runPolicy.backoffLimit", 0)
    strategies = ("Recreate", "BlockingRecreate", "InPlaceRestart")
    into = "nothing: a retry waits for the old pods"
    if policy.choice("restartStrategy", into, strategies) == "InPlaceRestart":
        cause = "a set's retry makes new pods"
        policy.refuse("restartStrategy", cause, "use Recreate, and take the agent out of the pods")
    # Each run of the JobSet could take this many failures of one Job's pods.
    tries = max(job.job.backoff_limit for job in jobs) + 1
    draft.run_policy["backoffLimit"] = limit = min((restarts + 1) * tries - 1, NO_LIMIT)
    if restarts and any(role.depends_on for role in draft.roles):
        cause = "a restart now repeats only the stage that failed, and not those before it"
        policy.approximate("maxRestarts", cause)
    for job in (job.job for job in jobs if job.job.backoff_limit):
        how = retried_whole(job.role)
        job.spec.approximate("backoffLimit", f"{how}, and all share a backoffLimit of {limit}")

    rules = [_rule(entry, draft, roles) for entry in policy.children("rules", most=20)]
    while rules and rules[-1][1] == "Count":
        rules.pop()
    _pod_rules(draft, jobs, may_restart=bool(restarts), beside_others=bool(rules))
    for entry, action, targets in rules:
        on_exit(draft, action, targets, ANY_FAILURE, entry.path)
        cause = "it now applies when a container exits with an error; a lost pod spends a retry"
        draft.report.approximate(entry.path, cause)
    draft.origins.setdefault("spec.runPolicy.podFailurePolicy", policy.at("rules"))


def _rule(entry: Fields, draft: Draft, roles: dict[str, Role]) -> tuple[Fields, str, list[Role]]:
    into, key = "runPolicy.podFailurePolicy", "targetReplicatedJobs"
    entry.take("name", "nothing, as a set's rules have no names", str)
    action = entry.choice("action", into, list(_ACTIONS))
    entry.require("action")
    if "JobSet" not in action:
        entry.approximate("action", "all Jobs restart, and not just the one that failed")
    for field in ("onJobFailureReasons", "onJobFailureMessagePatterns"):
        remedy = "remove it; then give the set rules on exit codes or pod conditions"
        entry.unsupported(field, "a set has no Jobs whose failures it could tell apart", remedy)
    targets = named(roles, entry.texts(key, into), entry.at(key), draft.report)
    return entry, _ACTIONS[action], targets or draft.roles


def _pod_rules(
    draft: Draft, jobs: list[_Replicated], *, may_restart: bool, beside_others: bool
) -> None:
    if not (job := next((job.job for job in jobs if job.job.rules), None)):
        return
    if beside_others or any(other.job.rules != job.rules for other in jobs):
        cause = "a set has one list of rules for all its pods"
        remedy = "give every Job the same, with no rules in the failurePolicy"
        job.spec.refuse("podFailurePolicy", cause, remedy)
        return
    draft.origins["spec.runPolicy.podFailurePolicy"] = job.spec.at("podFailurePolicy")
    for rule in job.rules:
        if may_restart and rule["action"] == "FailJob":
            rule = rule | {"action": "Count"}
            cause = "FailJob restarted the JobSet, so it is now Count"
            job.spec.approximate("podFailurePolicy", cause)
        add_rule(draft, rule)


def _deadline(draft: Draft, jobs: list[_Replicated]) -> None:
    assert draft.run_policy is not None
    for job in (job.job for job in jobs if job.job.deadline):
        if any(other.job.deadline != job.deadline or other.job.role.depends_on for other in jobs):
            cause, remedy = "a set has one deadline for all its pods", "give every Job the same"
            job.spec.refuse("activeDeadlineSeconds", cause, f"{remedy}, with no dependsOn")
            return
        draft.run_policy["activeDeadlineSeconds"] = job.deadline
        job.spec.approximate("activeDeadlineSeconds", "it now spans all retries, and ends the job")


def _network(network: Fields, draft: Draft, roles: dict[str, Role]) -> None:
    into = "the set's headless Service"
    network.flag("enableDNSHostnames", into)
    if not network.flag("publishNotReadyAddresses", into, default=True):
        draft.template["headlessServiceConfig"] = {"publishNotReadyAddresses": False}
    rest = rf"({INDEX})-({INDEX})\.{re.escape(network.text('subdomain', into) or draft.name)}"
    for name, role in roles.items():
        rename(draft, f"{draft.name}-{name}-", rest, partial(_new_address, draft, role))


def _new_address(draft: Draft, role: Role, old: re.Match[str]) -> str:
    return draft.address(role, old[2], old[1])


def _coordinator(spec: Fields, draft: Draft, roles: dict[str, Role]) -> str | None:
    fields, into = spec.child("coordinator"), "the address that pods read of it"
    name = fields.text("replicatedJob", into)
    job, pod = fields.number("jobIndex", into, 0), fields.number("podIndex", into, 0)
    if "coordinator" not in spec:
        return None
    found = named(roles, [name], fields.at("replicatedJob"), draft.report)
    return draft.address(found[0], pod, job) if found else None


def _marks(job: _Replicated, jobs: list[_Replicated]) -> dict[str, Counterpart]:
    grouped = job.job.role.group is not None
    index = Label(labels.GROUP_REPLICA_INDEX) if grouped else "0"

    def among(peers: list[_Replicated]) -> Counterpart:
        """A variable cannot add the Jobs before it to its index."""
        before = sum(peer.count for peer in peers[: peers.index(job)])
        return index if not before else str(before) if job.count == 1 else None

    alike = [peer for peer in jobs if peer.group_name == job.group_name]
    own: dict[str, Counterpart] = {
        "jobset-name": SET_NAME,
        "replicatedjob-name": job.name,
        "replicatedjob-replicas": str(job.count),
        "global-replicas": str(sum(peer.count for peer in jobs)),
        "job-index": index,
        "job-global-index": among(jobs),
        "job-key": Label(labels.CLIQUE),
        "group-name": job.group_name,
        "group-replicas": str(sum(peer.count for peer in alike)),
        "job-group-index": among(alike),
    }
    return {KEY + key: mark for key, mark in own.items()} | dict.fromkeys(NAMES)
