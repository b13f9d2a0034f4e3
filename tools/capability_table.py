"""docs/capabilities.md, from what the built-in backends answer."""

from pathlib import Path

from grove_backends.backends import schedulers
from grove_backends.backends.core.capabilities import capabilities
from grove_backends.backends.core.registry import load_registry
from grove_backends.backends.requirements import REQUIREMENTS

_VERDICTS = """\
# Capabilities

Every requirement of a gang gets a verdict. `grove-backends compare FILE` gives them for your own
workload, with reasons.

| Verdict | Meaning | Effect |
|---|---|---|
| enforced | The scheduler guarantees it | |
| approximated | Held by weaker means | Runs; `FullyEnforced=False` says how |
| ignored | The scheduler cannot take it | Runs; `FullyEnforced=False` names it |
| refused | A hard requirement could be violated | No new gang starts and none \
moves; `Translated=False` names it. Running gangs still replace pods |

The table is for a leader and three of four workers, one requirement at a time, with default options
and each scheduler's newest API. In `topology.*`, a gang is a replica of the set, a group is a
replica of a scaling group, and a role is a clique."""

_RELEASES = """\
## What each backend has run against

"schema only" means that its output was checked against the scheduler's published API or source, and
no more. The sandbox's stand-in schedulers prove nothing about gang scheduling."""

_AFFINITY = """\
## Approximation by pod affinity

Where a scheduler lacks topology or placement but honours pod affinity, pods get a label and terms
that select it, merged with their own affinity.

| Requirement | Added to each pod | Limit |
|---|---|---|
| `pack.required` | Required pod affinity on the key, and nodes must have the key | The first pod \
picks the domain, whether or not the rest fit. `scheduleTimeoutSeconds` retries only \
where pods are bound one by one |
| `pack.preferred` | Preferred pod affinity on the key | One score among others |
| `placement` | Preferred affinity (`Pack`) or anti-affinity (`Spread`) on the hostname, across \
the set | One score among others |

kube-scheduler counts only the pods that match all of a pod's required terms, so affinity can tie a
pod to just one set of pods. A required domain is therefore refused inside another that affinity
holds, and beside the pod's own required `podAffinity`. It is still accepted if it has the same
key or the same pods as the outer one, or a minimum of one pod.
"""


def capability_table() -> str:
    registry = load_registry()
    backends = [b for b in registry if type(b).__module__.startswith(schedulers.__name__)]
    found = capabilities(registry)
    verdicts = _table(
        ["Requirement", *(backend.name for backend in backends)],
        [[f"`{name}`", *(found[b.name][name].verdict for b in backends)] for name in REQUIREMENTS],
    )
    releases = _table(
        ["Backend", "`schedulerName`", "Real release"],
        [
            [
                f"[{backend.name}](backends/{backend.name}.md)",
                f"`{registry.scheduler_names(backend)[0]}`",
                backend.tested_with,
            ]
            for backend in backends
        ],
    )
    runs = Path(__file__).with_name("real_runs.md").read_text(encoding="utf-8").rstrip()
    return "\n\n".join([_VERDICTS, verdicts, _RELEASES, releases, runs, _AFFINITY])


def _table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
