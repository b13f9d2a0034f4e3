"""A batch Job, on its own or as the template of a JobSet's."""

import copy
from dataclasses import dataclass

from grove_backends.api.types import Obj
from grove_backends.convert.draft import INDEX_IN_CLIQUE, POD_INDEX, SET_NAME, Draft, Role
from grove_backends.convert.fields import Fields
from grove_backends.convert.hosts import rename_pods
from grove_backends.convert.metadata import read_manager, read_suspend, read_template

KEY = "batch.kubernetes.io/"
# Kubernetes puts these on a Job, its template and its pods.
NAMES, UIDS = (f"{KEY}job-name", "job-name"), (f"{KEY}controller-uid", "controller-uid")
_DEFAULT_BACKOFF_LIMIT = 6
_INDEX = "JOB_COMPLETION_INDEX"
# Each repeats the pod spec.
_MOST_STAGES = 10


@dataclass(frozen=True)
class Job:
    spec: Fields
    role: Role
    completions: int
    backoff_limit: int
    deadline: int | None
    rules: list[Obj]


def convert(spec: Fields, draft: Draft) -> None:
    job = read_job(spec, "job", draft, indexed=False)
    role = job.role
    role.marks |= dict.fromkeys(NAMES, SET_NAME)
    if job.backoff_limit and role.replicas > 1:
        spec.approximate("backoffLimit", retried_whole(role))
    if job.completions > role.replicas:
        _in_stages(job, draft)
    draft.settle_roles(spec.at("parallelism"))
    read_suspend(spec, draft)
    draft.run_policy = {
        "backoffLimit": job.backoff_limit,
        "activeDeadlineSeconds": job.deadline,
        "ttlSecondsAfterFinished": spec.optional_number("ttlSecondsAfterFinished", "runPolicy"),
        "podFailurePolicy": {"rules": job.rules} if job.rules else None,
    }
    draft.origins["spec.runPolicy.podFailurePolicy"] = spec.at("podFailurePolicy")
    if (subdomain := role.pod_spec.get("subdomain")) and role in draft.roles:
        rename_pods(draft, role, f"{draft.name}-", subdomain)


def retried_whole(role: Role) -> str:
    what = "loss" if role.pod_spec.get("restartPolicy") == "OnFailure" else "failure"
    return f"the {what} of one pod now restarts all, even those that had succeeded"


def _in_stages(job: Job, draft: Draft) -> None:
    """No more pods run at once than did. An index cannot be offset, so each gets a clique."""
    at_once, indexed = job.role.replicas, _INDEX in job.role.variables
    firsts = range(0, job.completions, 1 if indexed else at_once)
    if len(firsts) > _MOST_STAGES:
        cause = (
            f"{job.completions} pods, {at_once} at a time, would take over {_MOST_STAGES} stages"
        )
        job.spec.refuse("completions", cause, "raise parallelism to it, or keep this a Job")
        return
    draft.roles, behind = [], at_once if indexed else 1
    for position, first in enumerate(firsts):
        role = copy.deepcopy(job.role)
        role.name, role.replicas = f"job-{position}", min(firsts.step, job.completions - first)
        role.depends_on = [draft.roles[position - behind]] if position >= behind else []
        if indexed:
            role.variables[_INDEX] = role.marks[f"{KEY}job-completion-index"] = str(first)
        draft.roles.append(role)
    cause = f"the pods run in {len(firsts)} cliques, each once an earlier one has succeeded"
    job.spec.approximate("completions", cause)


def read_job(spec: Fields, name: str, draft: Draft, *, indexed: bool) -> Job:
    """`indexed` is the default of `completionMode`."""
    role = read_template(spec, "template", name, draft)
    role.replicas, completions = _pods(spec)
    role.marks = dict.fromkeys([*UIDS, f"{KEY}job-tracking"])
    modes = ("Indexed", "NonIndexed") if indexed else ("NonIndexed", "Indexed")
    if spec.choice("completionMode", "the variable JOB_COMPLETION_INDEX", modes) == "Indexed":
        role.variables[_INDEX] = INDEX_IN_CLIQUE
        role.defaults.add(_INDEX)
        role.marks[f"{KEY}job-completion-index"] = POD_INDEX

    limit = spec.number("backoffLimit", "runPolicy.backoffLimit", _DEFAULT_BACKOFF_LIMIT)
    for field in ("backoffLimitPerIndex", "maxFailedIndexes"):
        spec.unsupported(field, "a set retries all its pods together", "use backoffLimit")
    spec.unsupported(
        "successPolicy",
        "a set succeeds by cliques, and not by some of one clique's pods",
        "remove it; then move the pods that decide to a clique, and name that in successCliques",
    )
    spec.unsupported("scheduling", "a set is a gang anyway", "remove it")
    policies = ("TerminatingOrFailed", "Failed")
    spec.choice("podReplacementPolicy", "nothing: a retry waits for the old pods", policies)
    for field in ("selector", "manualSelector"):
        spec.take(field, "nothing, as a set knows its pods by their owner")
    read_manager(spec, "kubernetes.io/job-controller")
    deadline = spec.optional_number("activeDeadlineSeconds", "runPolicy", least=1)
    return Job(spec, role, completions, limit, deadline, _rules(spec.child("podFailurePolicy")))


def _pods(spec: Fields) -> tuple[int, int]:
    """How many at once, and in all."""
    at_once = spec.number("parallelism", "the clique's replicas", 1, least=1)
    in_all = spec.optional_number("completions", "the clique's replicas", least=1)
    if in_all is None and at_once > 1:
        spec.approximate("parallelism", "every pod must now succeed, and not just one")
    return min(at_once, in_all or at_once), in_all or at_once


def _rules(policy: Fields) -> list[Obj]:
    rules = []
    for rule in policy.children("rules", most=20):
        into = "runPolicy.podFailurePolicy"
        action = rule.choice("action", into, ("Count", "FailJob", "Ignore", "FailIndex"))
        rule.require("action")
        if action == "FailIndex":
            rule.refuse("action", "a set has no failed indexes", "use FailJob or Count")
        rule.take("name", "nothing, as a set's rules have no names", str)
        tests = {
            "onExitCodes": rule.take("onExitCodes", into, dict),
            "onPodConditions": rule.take("onPodConditions", into, list),
        }
        rules.append({"action": action, **{key: test for key, test in tests.items() if test}})
    return rules
