"""A Volcano Job's lifecycle policies: when it is complete, and what a failure costs."""

from dataclasses import dataclass

from grove_backends.api.problems import Problem, show
from grove_backends.convert.draft import Draft, Role
from grove_backends.convert.failures import ANY_FAILURE, NO_LIMIT, add_rule, on_exit
from grove_backends.convert.fields import Fields

_RESTARTS = ("RestartJob", "RestartTask", "RestartPod")
_FAILED, _EVICTED, _EXIT_CODE = "PodFailed", "PodEvicted", "exitCode"
_KNOWN = {
    "TaskCompleted": ("CompleteJob",),
    **dict.fromkeys([_FAILED, _EVICTED, _EXIT_CODE], (*_RESTARTS, "TerminateJob")),
}


@dataclass(frozen=True)
class _Policy:
    path: str
    roles: list[Role]
    event: str
    action: str
    exit_code: int | None


def convert_policies(spec: Fields, tasks: dict[Role, Fields], draft: Draft) -> None:
    # A task's own come first, as they do in Volcano.
    policies = [policy for role, task in tasks.items() for policy in _read(task, [role])]
    policies += _read(spec, draft.roles)
    completing = [policy for policy in policies if policy.action == "CompleteJob"]
    draft.deciding = list({role: None for policy in completing for role in policy.roles})
    if len(draft.deciding) > 1:
        cause = "a set waits for all the cliques that it names, and not for any one"
        draft.report.refuse(Problem(completing[-1].path, cause, "give it to one task"))
    retries = spec.number("maxRetry", "runPolicy.backoffLimit", 0) or 3
    lifetime = spec.optional_number("ttlSecondsAfterFinished", "runPolicy")
    _successes(spec, draft)
    on_failure = [policy for policy in policies if policy.action != "CompleteJob"]
    if any(role.pod_spec["restartPolicy"] == "Always" for role in draft.deciding or draft.roles):
        _as_service(spec, draft, on_failure)
    else:
        draft.run_policy = {"ttlSecondsAfterFinished": lifetime}
        _as_job(spec, draft, on_failure, retries)


def _read(holder: Fields, roles: list[Role]) -> list[_Policy]:
    policies: list[_Policy] = []
    for entry in holder.children("policies", most=20):
        into = "runPolicy"
        action = entry.text("action", into)
        entry.require("action")
        code = entry.optional_number(_EXIT_CODE, into, least=1)
        events = [*entry.texts("events", into), *filter(None, [entry.text("event", into)])]
        entry.unsupported("timeout", "a set acts on a failure at once", "remove it")
        if not (events or code):
            entry.require("event")
        if "*" in events and action in _RESTARTS:
            events = [_FAILED, _EVICTED]
            entry.report.approximate(entry.path, "* now means a pod's failure or its loss")
        for event in [*events, *([_EXIT_CODE] if code else [])]:
            if action not in _KNOWN.get(event, ()):
                cause = f"a set cannot {show(action)} on {show(event)}"
                remedy = "it can restart or terminate when a pod fails or is evicted, and complete"
                entry.report.refuse(Problem(entry.path, cause, f"{remedy} on TaskCompleted"))
            elif any((other.event, other.exit_code) == (event, code) for other in policies):
                cause = f"an earlier policy is for {event} too"
                entry.report.refuse(Problem(entry.path, cause, "keep one"))
            else:
                policies.append(_Policy(entry.path, roles, event, action, code))
    return policies


def _successes(spec: Fields, draft: Draft) -> None:
    pods = sum(role.replicas for role in draft.roles)
    if spec.number("minSuccess", "what a job waits for anyway", pods) != pods:
        cause = "a set succeeds by cliques, and not by a number of pods"
        spec.refuse("minSuccess", cause, "give one task a policy of CompleteJob on TaskCompleted")


def _as_service(spec: Fields, draft: Draft, policies: list[_Policy]) -> None:
    cause = "with restartPolicy Always it could never complete, so the set is a service"
    spec.approximate("tasks", cause, "for a job, use Never or OnFailure")
    for field in ("maxRetry", "ttlSecondsAfterFinished"):
        if field in spec:
            spec.approximate(field, "a service never ends")
    for policy in policies:
        if policy.action == "TerminateJob":
            draft.report.refuse(Problem(policy.path, "a service never ends", "remove it"))
        elif policy.action != "RestartPod":
            draft.template["restartTogether"] = "OnPodLoss"
            draft.report.approximate(policy.path, "all pods restart whenever one fails or is lost")


def _as_job(spec: Fields, draft: Draft, policies: list[_Policy], retries: int) -> None:
    assert draft.run_policy is not None
    ending = [index for index, policy in enumerate(policies) if policy.action == "TerminateJob"]
    for policy in policies[: ending[-1] + 1] if ending else ():
        _add_rule(draft, policy)
    restarting = [policy for policy in policies if policy.action in _RESTARTS]
    for policy in restarting:
        if policy.action != "RestartJob":
            draft.report.approximate(policy.path, "all pods restart, and not just those")
    in_place = any(role.pod_spec["restartPolicy"] != "Never" for role in draft.roles)
    if restarting:
        draft.run_policy["backoffLimit"] = retries - 1
        everywhere = {policy.event for policy in restarting if policy.roles == draft.roles}
        if in_place or not everywhere >= {_FAILED, _EVICTED}:
            cause = (
                f"every failure, loss or container restart now spends one of {retries - 1} retries"
            )
            spec.approximate("maxRetry", cause)
    elif in_place:
        draft.run_policy["backoffLimit"] = NO_LIMIT
        cause = f"nothing limited restarts, so backoffLimit is {NO_LIMIT}; a lost pod restarts all"
        spec.approximate("policies", cause, "set a limit")
    elif not {policy.event for policy in policies} >= {_FAILED, _EVICTED}:
        spec.approximate("policies", "the job now fails as soon as one pod fails or is lost")
    if not draft.deciding and any((r.minimum or r.replicas) < r.replicas for r in draft.roles):
        spec.approximate("minAvailable", "every pod must now succeed, and not just this many")


def _add_rule(draft: Draft, policy: _Policy) -> None:
    action = "FailJob" if policy.action == "TerminateJob" else "Count"
    if policy.event != _EVICTED:
        codes = {"operator": "In", "values": [policy.exit_code]}
        on_exit(
            draft, action, policy.roles, codes if policy.exit_code else ANY_FAILURE, policy.path
        )
        return
    add_rule(draft, {"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]})
    cause = "it now holds for every task, and only for pods that get the condition DisruptionTarget"
    draft.report.approximate(policy.path, cause)
