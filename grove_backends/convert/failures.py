"""The sources retry a pod, a Job or everything. A set retries whole, by rules on pods."""

from collections.abc import Sequence

from grove_backends.api.base import INT32_MAX
from grove_backends.api.problems import Problem, show
from grove_backends.api.types import Obj
from grove_backends.convert.draft import Draft, Role

# A set has no way to say "for ever".
NO_LIMIT = INT32_MAX
ANY_FAILURE = {"operator": "NotIn", "values": [0]}


def add_rule(draft: Draft, rule: Obj) -> None:
    assert draft.run_policy is not None, "only a job has rules"
    draft.run_policy.setdefault("podFailurePolicy", {}).setdefault("rules", []).append(rule)


def on_exit(draft: Draft, action: str, roles: Sequence[Role], codes: Obj, path: str) -> None:
    """A rule knows containers and not cliques, so `roles` must be told apart by theirs."""
    own = dict.fromkeys(name for role in roles for name in _containers(role))
    others = [name for role in draft.roles if role not in roles for name in _containers(role)]
    if shared := next((name for name in others if name in own), None):
        cause = f"a set's rules go by container, and other pods have a container {show(shared)} too"
        draft.report.refuse(Problem(path, cause, "give it a name of its own here"))
        return
    for scope in [{"containerName": name} for name in own] if others else [{}]:
        add_rule(draft, {"action": action, "onExitCodes": scope | codes})
    for role in roles:
        if role.pod_spec.get("restartPolicy") == "OnFailure":
            role.pod_spec["restartPolicy"] = "Never"
            cause = (
                "rules on exit codes need restartPolicy Never, so no container restarts in place"
            )
            draft.report.approximate(path, cause)


def _containers(role: Role) -> list[str]:
    return [c["name"] for c in role.containers if c.get("restartPolicy") != "Always"]
