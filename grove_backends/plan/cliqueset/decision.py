"""Asks the policies and the arbiter what a replica does next."""

from collections.abc import Mapping, Sequence, Set
from functools import cached_property
from typing import NamedTuple

from grove_backends.api.podclique import Failures, SelectedPods
from grove_backends.api.scalinggroup import SelectedReplicas
from grove_backends.objects.writes import Plan
from grove_backends.plan.cliqueset.builder import follow_template
from grove_backends.plan.cliqueset.held import held_templates
from grove_backends.plan.cliqueset.layout import Layout
from grove_backends.plan.cliqueset.observation import Observation
from grove_backends.plan.cliqueset.pods import ReplicaWorkload
from grove_backends.plan.gang.dry_run import DryRuns, Succession
from grove_backends.plan.gang.membership import under
from grove_backends.plan.gang.model import Gang, Role, asking_for
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.workload import Orders, PodTemplate
from grove_backends.plan.policy.arbiter import Granted, arbitrate
from grove_backends.plan.policy.intents import Cost, Disruption, Move, Replace, Withhold
from grove_backends.plan.policy.orders import orders_for
from grove_backends.plan.policy.policies import all_intents
from grove_backends.plan.policy.replica import Cover
from grove_backends.plan.policy.sparing import waits_for_extra
from grove_backends.plan.world import World

NO_ORDERS = Orders()


class Decision(NamedTuple):
    # By gang name: what was granted, and the gang as it is once that is stored.
    orders: Mapping[str, Orders]
    gangs: Mapping[str, Gang]
    # By clique name: the template that it keeps for now in place of the newest.
    held: Mapping[str, PodTemplate]
    # New values for status, by the name of the clique or group.
    selections: Mapping[str, SelectedPods | SelectedReplicas]
    failures: Mapping[str, Failures]
    dry_runs: DryRuns
    has_turn: bool
    wants_turn: bool
    # A step is under way.
    busy: bool
    # It takes pods that have nodes, or will once other replicas' spares have gone.
    frees_room: bool
    # By the name of the clique or group: its new number of extras; those to scale to zero.
    extras: Mapping[str, int]
    removed: Set[str]


def decide_next(
    plan: Plan,
    layout: Layout,
    seen: Observation,
    observed: Observed,
    world: World,
    *,
    has_turn: bool,
    not_before: float,
) -> Decision:
    """Adds no write to the plan but dry runs. What needs a turn is granted `not_before`."""
    admission = _Admission(DryRuns(plan, observed, world.registry), layout, seen, world)
    admission.keep_reservations()
    frees_room = False

    def admitted(parts: Sequence[Disruption]) -> bool:
        nonlocal frees_room
        passed = admission.check(parts)
        if not passed or all(part.cost is Cost.FREE for part in parts):
            return passed
        frees_room = True
        return plan.reached(not_before)

    may_step = seen.replica.cover in (Cover.NONE, Cover.FULL)
    ruling = arbitrate(
        all_intents(seen.replica), has_turn=has_turn, admitted=admitted, may_step=may_step
    )
    for time in (*ruling.wake_at, *seen.wake_at):
        plan.reached(time)
    orders, gangs, failures = {}, {}, {}
    for gang in seen.replica.gangs:
        granted = [i for i in ruling.granted.get(gang, ()) if not admission.voids(i)]
        record = (found := orders_for(gang, granted) if granted else NO_ORDERS).record
        orders[gang.name], gangs[gang.name] = found, under(gang, record) if record else gang
        if found.fallback:
            gangs[gang.name] = asking_for(gangs[gang.name], found.fallback)
        for intent in granted:
            if isinstance(intent, Replace) and intent.failures:
                failures[intent.role.name] = intent.failures
    refused, waits = seen.replica.edit_refused, waits_for_extra(seen.replica)
    held = dict(held_templates(layout, gangs, edit_refused=refused, waits_for_extra=waits))
    selections, dry_runs = dict(ruling.selections), admission.dry_runs
    return Decision(
        orders,
        gangs,
        held,
        selections,
        failures,
        dry_runs,
        has_turn,
        ruling.wants_turn,
        ruling.holds,
        frees_room,
        ruling.extras,
        ruling.removed,
    )


class _Admission:
    def __init__(self, dry_runs: DryRuns, layout: Layout, seen: Observation, world: World) -> None:
        self.dry_runs, self._layout, self._seen, self._world = dry_runs, layout, seen, world

    def check(self, intents: Sequence[Disruption]) -> bool:
        """Every dry run is planned, even after one that has yet to pass."""
        steps = {
            (self._seen.cliques[role.name].gang, role): self._succession(intent, role)
            for intent in intents
            for role in intent.dry_run
        }
        passed = [not steps or self.dry_runs.successors(steps, self._newest)]
        for intent in intents:
            if isinstance(intent, Move) and intent.dry_run:
                translation = self._seen.replica.reviews[intent.gang].requested
                passed.append(self.dry_runs.objects(intent.gang, translation))
        return all(passed)

    def voids(self, intent: Granted) -> bool:
        awaited = intent.restarting if isinstance(intent, Withhold) else ()
        return any(role.name in self.dry_runs.pods_refused for role in awaited)

    def keep_reservations(self) -> None:
        for gang in self._seen.replica.gangs if self.dry_runs.ledger else ():
            self.dry_runs.ledger.keep_reservations(gang, self._newest)

    def _succession(self, intent: Disruption, role: Role) -> Succession:
        gang = self._seen.cliques[role.name].gang
        backend = gang.request.backend if isinstance(intent, Move) else gang.epoch.backend
        clique = self._newest.cliques[role.name]
        template = clique.template.name
        if isinstance(intent, Replace):
            return Succession(backend, template, intent.pods, len(intent.pods))
        # What had no node need not come back, and neither need a scaled gang that never ran.
        minimum, size = role.minimum, role.size
        if clique.kept and not self._layout.frozen:
            size = follow_template(clique.stored, clique.template.spec.replicas)
            minimum = clique.template.spec.min_available or minimum
        needed = minimum if gang is intent.gang or gang.holds_nodes else 0
        successors = min(size, max(needed, role.bound)) - len(role.finished)
        leaving = [member.pod for member in role.members.values()]
        return Succession(backend, template, leaving, max(0, successors))

    @cached_property
    def _newest(self) -> ReplicaWorkload:
        """A frozen replica's successors have the templates that it keeps."""
        layout, gangs = self._layout, {gang.name: gang for gang in self._seen.replica.gangs}
        held = dict(held_templates(layout, gangs, edit_refused=False)) if layout.frozen else {}
        return ReplicaWorkload(self._layout, self._seen, held, self._world)
