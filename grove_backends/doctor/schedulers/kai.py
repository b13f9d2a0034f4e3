"""KAI: its Config, its SchedulingShards, and the configuration that they give each scheduler."""

from collections.abc import Callable, Iterator

from grove_backends.backends import requirements as asks
from grove_backends.backends.schedulers.kai import CONFIG, POD_GROUP, QUEUE, Kai
from grove_backends.doctor.case import Case, Examiner
from grove_backends.doctor.documents import by_name, dig, entries
from grove_backends.doctor.findings import (
    GANG,
    REQUIRED_DOMAINS,
    TERMINATION_DELAY,
    Finding,
)
from grove_backends.doctor.programs import Program
from grove_backends.objects.kinds import Kind

SHARD = Kind("kai.scheduler", "schedulingshards", "SchedulingShard", ("v1",), namespaced=False)

# By section and name: the check, the verdicts that rest on it, and what happens without it.
# All-or-nothing is part of `allocate`, and has no plugin.
_NEEDED = {
    ("actions", "allocate"): ("gang", GANG, "no gang is placed"),
    ("plugins", "topology"): ("topology", REQUIRED_DOMAINS, "a required domain is ignored"),
    ("plugins", "predicates"): ("predicates", (), "selectors and affinity are not checked"),
    ("plugins", "proportion"): ("queue", (asks.QUEUE,), "a queue limits nothing"),
    ("plugins", "priority"): ("priority", (asks.PRIORITY,), "priority does not order gangs"),
    ("plugins", "dynamicresources"): ("claims", (asks.CLAIMS,), "claims are not allocated"),
}
_FRACTION = (asks.GPU_FRACTION,)


def find(case: Case) -> list[Program]:
    """Its image is called just `scheduler`."""
    return [
        program
        for program in case.survey.programs
        if program.name == "scheduler"
        and ("kai" in program.image or program.flag("scheduler-name") in case.scheduler_names)
    ]


def configuration(case: Case, program: Program) -> Iterator[Finding]:
    if (name := program.flag("scheduler-name") or "kai-scheduler") != case.scheduler_names[0]:
        cause = f"its --scheduler-name is {name}, so it leaves the pods"
        remedy = f"put that first in backends.configure.{case.backend.name}.schedulerNames"
        yield Finding("schedulerName", "broken", (), str(program), cause, remedy)
    field, body = case.survey.config_of(program) if program.config_path else (str(program), {})
    actions = body["actions"] if isinstance(body.get("actions"), str) else ""
    listed = {
        "actions": {action.strip() for action in actions.split(",") if action.strip()},
        "plugins": {
            p for tier in entries(body, "tiers") for p in by_name(entries(tier, "plugins"))
        },
    }
    # An empty section stands for KAI's defaults, which have all that we need.
    missing = list(
        _missing(field, lambda part, one: bool(listed[part]) and one not in listed[part])
    )
    if not missing:
        cause = "the action allocate and the plugin topology are on"
        yield Finding("gang", "ok", (*GANG, *REQUIRED_DOMAINS), field, cause)
    # The shard is the place to mend it, as KAI's operator rewrites the ConfigMap.
    told = {finding.check for finding in shards(case)}
    yield from (finding for finding in missing if finding.check not in told)


def shards(case: Case) -> Iterator[Finding]:
    found = case.survey.all(SHARD)
    for shard in found:
        spec = shard.get("spec")

        def is_off(part: str, one: str, spec: object = spec) -> bool:
            return dig(spec, part, one, "enabled") is False

        yield from _missing(f"SchedulingShard {shard['metadata']['name']}", is_off)
    if found and all(dig(shard, "spec", "partitionLabelValue") for shard in found):
        cause = "each serves one node pool, so a gang that names no pool is never scheduled"
        remedy = "add a shard with no partitionLabelValue, or give every set a pool"
        yield Finding("nodePools", "limited", (), "SchedulingShards", cause, remedy)


def _missing(field: str, is_off: Callable[[str, str], bool]) -> Iterator[Finding]:
    for (part, name), (check, requirements, effect) in _NEEDED.items():
        if is_off(part, name):
            cause = f"the {part.removesuffix('s')} {name} is off, so {effect}"
            remedy = f"set spec.{part}.{name}.enabled to true in the SchedulingShard"
            yield Finding(check, "broken", requirements, field, cause, remedy)


def fractions(case: Case) -> Iterator[Finding]:
    configs = case.survey.all(CONFIG)
    if not configs and CONFIG not in case.survey.unread:
        cause = "there is none, so whether GPU sharing is on cannot be read"
        remedy = f"say so in {case.option_field('gpuSharing')}"
        yield Finding("gpuSharing", "unknown", _FRACTION, "KAI's Config", cause, remedy)
    for config in configs:
        field = f"Config {config['metadata']['name']}"
        if not dig(config, "spec", "admission", "gpuSharing"):
            cause = "GPU sharing is off, so pods with a fraction are refused"
            remedy = "set global.gpuSharing in KAI's chart"
            state = case.shortfall(asks.GPU_FRACTION)
            yield Finding("gpuSharing", state, _FRACTION, field, cause, remedy)
        elif not dig(config, "spec", "binder", "plugins", "hamicore", "enabled"):
            cause = "a pod can use more GPU memory than its fraction"
            remedy = "enable the binder's plugin hamicore"
            yield Finding("gpuSharing", "limited", _FRACTION, field, cause, remedy)


def eviction(case: Case) -> Iterator[Finding]:
    if not case.survey.cluster.has_field(POD_GROUP, "spec.stalenessGracePeriod"):
        cause = "KAI evicts an incomplete gang after its own grace period, 60 s by default"
        remedy = "upgrade to KAI 0.17"
        yield Finding(
            "eviction", "limited", (TERMINATION_DELAY,), f"CRD {POD_GROUP}", cause, remedy
        )


def default_queue(case: Case) -> Iterator[Finding]:
    name = case.option("defaultQueue")
    queue = case.survey.named(QUEUE, name)
    if queue and not dig(queue, "spec", "resources", "gpu", "quota"):
        cause = "its GPU quota is 0, so a gang with GPUs that is not preemptible never starts in it"
        remedy = "raise spec.resources.gpu.quota, or name another queue"
        yield Finding("quota", "limited", (asks.PREEMPTIBLE,), f"Queue {name}", cause, remedy)


EXAMINER = Examiner(
    Kai,
    find,
    sought="KAI's image scheduler",
    namespace="kai-scheduler",
    program_checks=(configuration,),
    cluster_checks=(shards, fractions, eviction, default_queue),
    reads=(SHARD,),
)
