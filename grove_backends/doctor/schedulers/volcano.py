"""Volcano: the actions and plugins in its scheduler's configuration."""

from collections.abc import Iterator
from dataclasses import dataclass

from grove_backends.api.types import Obj
from grove_backends.backends import requirements as asks
from grove_backends.backends.schedulers.volcano import HYPER_NODE, POD_GROUP, Volcano
from grove_backends.doctor.case import Case, Examiner
from grove_backends.doctor.documents import by_name, dig, entries
from grove_backends.doctor.findings import GANG, REQUIRED_DOMAINS, Finding, State
from grove_backends.doctor.programs import Program
from grove_backends.objects import kinds

_TOPOLOGY = "network-topology-aware"
_DRA_ARGUMENT = "predicate.DynamicResourceAllocationEnable"
# What it runs when it is given no file.
_BUILT_IN = "priority gang conformance overcommit drf predicates proportion nodeorder"
_BUILT_IN_ACTIONS = "enqueue, allocate, backfill"


@dataclass(frozen=True, slots=True)
class _Config:
    field: str
    actions: set[str]
    plugins: dict[str, Obj]

    def runs(self, plugin: str, switch: str) -> bool:
        return plugin in self.plugins and self.plugins[plugin].get(switch) is not False

    def without(self, plugin: str, switch: str, effect: str) -> tuple[str, str, str]:
        """The field, cause and remedy for a plugin that does not run."""
        if plugin in self.plugins:
            return self.field, f"the plugin {plugin} has {switch}: false, {effect}", "remove that"
        return self.field, f"the plugin {plugin} is off, {effect}", f"add {plugin} to its tiers"


def find(case: Case) -> list[Program]:
    named = [program for program in case.survey.programs if program.name == "vc-scheduler"]
    return [program for program in named if _answers(case, program)] or named


def _answers(case: Case, program: Program) -> bool:
    return case.scheduler_names[0] in (program.flags("scheduler-name") or ["volcano"])


def name(case: Case, program: Program) -> Iterator[Finding]:
    if not _answers(case, program):
        cause = f"its --scheduler-name is not {case.scheduler_names[0]}, so it leaves the pods"
        remedy = f"put its name in backends.configure.{case.backend.name}.schedulerNames"
        yield Finding("schedulerName", "broken", (), str(program), cause, remedy)


def configuration(case: Case, program: Program) -> Iterator[Finding]:
    config = _read(case, program)
    yield from _gang(config)
    yield from _sharing(config)
    yield from _min_resources(case, config)
    yield from _topology(case, config)
    if case.survey.may_have_claims:
        yield from _claims(case, program, config)


def _read(case: Case, program: Program) -> _Config:
    if program.config_path:
        field, body = case.survey.config_of(program)
    else:
        tier = {"plugins": [{"name": plugin} for plugin in _BUILT_IN.split()]}
        field, body = str(program), {"actions": _BUILT_IN_ACTIONS, "tiers": [tier]}
    actions = body["actions"] if isinstance(body.get("actions"), str) else ""
    plugins = [plugin for tier in entries(body, "tiers") for plugin in entries(tier, "plugins")]
    return _Config(field, {action.strip() for action in actions.split(",")}, by_name(plugins))


def _gang(config: _Config) -> Iterator[Finding]:
    if "allocate" not in config.actions:
        cause = "the action allocate is off, so no gang is placed"
        yield Finding("gang", "broken", GANG, config.field, cause, "add allocate to its actions")
    elif config.runs("gang", "enableJobReady"):
        yield Finding("gang", "ok", GANG, config.field, "the plugin gang is on")
    else:
        fault = config.without("gang", "enableJobReady", "so pods are bound one by one")
        yield Finding("gang", "broken", GANG, *fault)
    if not config.runs("predicates", "enablePredicate"):
        effect = "so selectors, affinity and spread are not checked"
        fault = config.without("predicates", "enablePredicate", effect)
        yield Finding("predicates", "broken", (*REQUIRED_DOMAINS, asks.SPREAD), *fault)


def _sharing(config: _Config) -> Iterator[Finding]:
    if not any(config.runs(plugin, "enabledAllocatable") for plugin in ("proportion", "capacity")):
        plugin = "capacity" if "capacity" in config.plugins else "proportion"
        fault = config.without(plugin, "enabledAllocatable", "so a queue limits nothing")
        yield Finding("queue", "broken", (asks.QUEUE,), *fault)
    if not config.runs("priority", "enableJobOrder"):
        fault = config.without("priority", "enableJobOrder", "so priority does not order gangs")
        yield Finding("priority", "broken", (asks.PRIORITY,), *fault)
    if not config.actions & {"preempt", "reclaim", "gangpreempt", "gangreclaim"}:
        cause = "no action evicts, so priority only orders the gangs that wait"
        remedy = "add preempt or reclaim to its actions"
        both = (asks.PRIORITY, asks.PREEMPTIBLE)
        yield Finding("preemption", "limited", both, config.field, cause, remedy)
    if "tdm" in config.plugins:
        cause = "with the plugin tdm, a preemptible gang may be put on revocable nodes"
        remedy = "leave preemptible unset on gangs that must stay off them"
        yield Finding("revocable", "limited", (asks.PREEMPTIBLE,), config.field, cause, remedy)


def _min_resources(case: Case, config: _Config) -> Iterator[Finding]:
    asked = (asks.MIN_RESOURCES,)
    factor = dig(config.plugins, "overcommit", "arguments", "overcommit-factor")
    factor = factor if isinstance(factor, int | float) and factor >= 1 else 1.2
    if "enqueue" not in config.actions:
        cause, remedy = "the action enqueue is off, so minResources is never checked", "add it"
        yield Finding("minResources", "broken", asked, f"{config.field}, actions", cause, remedy)
    elif "overcommit" not in config.plugins or factor > 1:
        against = f"{factor:.0%} of the cluster" if "overcommit" in config.plugins else "the queue"
        cause = f"minResources is checked against {against}, not against what is free"
        remedy = "give the plugin overcommit the argument overcommit-factor: 1.0"
        state = case.shortfall(asks.MIN_RESOURCES)
        yield Finding("minResources", state, asked, config.field, cause, remedy)


def _topology(case: Case, config: _Config) -> Iterator[Finding]:
    # 1.12 and 1.13 hold a tier with no plugin, and earlier releases have no tiers.
    if not case.survey.cluster.has_field(POD_GROUP, "spec.subGroupPolicy"):
        return
    promised, switch = case.option("topologyPlugin"), "enabledHyperNodeGradient"
    if not config.runs(_TOPOLOGY, switch):
        state: State = "broken" if promised or case.survey.all(HYPER_NODE) else "limited"
        fault = config.without(_TOPOLOGY, switch, "so Volcano ignores a required HyperNode tier")
        yield Finding("topology", state, REQUIRED_DOMAINS, *fault)
    elif promised is False:
        option = case.option_field("topologyPlugin")
        cause = f"the plugin {_TOPOLOGY} is on, but nested domains are refused until this says so"
        yield Finding("topology", "limited", REQUIRED_DOMAINS, option, cause, "set it to true")
    else:
        cause = f"the plugin {_TOPOLOGY} is on"
        yield Finding("topology", "ok", REQUIRED_DOMAINS, config.field, cause)


def _claims(case: Case, program: Program, config: _Config) -> Iterator[Finding]:
    argument = dig(config.plugins, "predicates", "arguments", _DRA_ARGUMENT)
    cause = "it binds pods without allocating their claims, so they never start"
    state: State = "limited" if case.verdicts.get(asks.CLAIMS) == "refused" else "broken"
    if program.gate("DynamicResourceAllocation") is False:
        remedy = "turn its feature gate DynamicResourceAllocation on"
        yield Finding("claims", state, (asks.CLAIMS,), str(program), cause, remedy)
    elif argument is not True and (program.release or (0, 0)) < (1, 15):
        if not program.release:
            state, cause = "unknown", f"its image's tag names no release, and before 1.15 {cause}"
        remedy = f"give the plugin predicates the argument {_DRA_ARGUMENT}: true"
        yield Finding("claims", state, (asks.CLAIMS,), config.field, cause, remedy)
    elif case.verdicts.get(asks.CLAIMS, "enforced") != "enforced":
        option = case.option_field("resourceClaims")
        cause = "Volcano allocates claims here, but the backend cannot tell"
        yield Finding("claims", "limited", (asks.CLAIMS,), option, cause, "set it to true")


EXAMINER = Examiner(
    Volcano,
    find,
    sought="the image vc-scheduler",
    namespace="volcano-system",
    program_checks=(name, configuration),
    reads=(kinds.DEVICE_CLASS,),
)
