"""Plans a set as a whole: its accepted spec, whose turn it is, and its status."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from grove_backends.api import names
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.meta import annotations_of, labels_of
from grove_backends.objects.writes import Plan, witness
from grove_backends.plan.cliqueset.acceptance import Decision, References, decide
from grove_backends.plan.cliqueset.accepted import Accepted, read_revision
from grove_backends.plan.cliqueset.claims import (
    awaiting_set_claims,
    plan_set_claims,
    release_set_claims,
)
from grove_backends.plan.cliqueset.disruption import plan_budget
from grove_backends.plan.cliqueset.extras import Extras, stored_extras
from grove_backends.plan.cliqueset.foreground import block_owner_deletion
from grove_backends.plan.cliqueset.history import History
from grove_backends.plan.cliqueset.reported import has_surplus_replicas, is_observed
from grove_backends.plan.cliqueset.revisions import (
    adopt_revisions,
    made_by_grove,
    own_revisions,
    plan_awaiting_adoption,
    plan_revision,
    spec_verdicts,
)
from grove_backends.plan.cliqueset.room import Room
from grove_backends.plan.cliqueset.runs import ended_as
from grove_backends.plan.cliqueset.set_status import keep_baseline, plan_set_status
from grove_backends.plan.cliqueset.stored import usable_revisions
from grove_backends.plan.cliqueset.summaries import Summaries
from grove_backends.plan.cliqueset.summary import Departure, Summary
from grove_backends.plan.cliqueset.turns import next_turns, stored_turns
from grove_backends.plan.cliqueset.unset import unset_references
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.policy.replica import Cover
from grove_backends.plan.world import World

# The loss of a child queues its replica, not the set.
_GROVE_RECHECK_SECONDS = 2.0


@dataclass(slots=True)
class SetMemory:
    """What passes over one set share. All of it can be worked out again from the cluster."""

    uid: str
    # The spec that replicas follow, and the version of the set for which that was decided.
    running: Accepted | None = None
    seen: str | None = None
    # The number of the revision that `running` was read from.
    revision: int = 1
    summaries: Summaries = field(default_factory=Summaries)
    # Replicas that have changed since they were last planned, and so may have gone down.
    dirty: set[int] = field(default_factory=set)
    turns: list[int] = field(default_factory=list)
    turn_withheld: bool = False
    room: Room = field(default_factory=Room)
    # Its status waits until the children of replicas that it no longer has are deleted.
    has_surplus: bool = False
    history: History = field(default_factory=History)
    extras: Extras = field(default_factory=Extras)
    # Whether each of its revisions holds a spec, by UID.
    checked: dict[str, bool] = field(default_factory=dict)
    decision: Decision | None = None
    _decided_on: object = None

    def is_current(self, owner: Obj) -> bool:
        return self.seen == _request(owner)

    def has_turn(self, owner: Obj, index: int) -> bool:
        """A turn begins once it is stored, and ends as soon as its end is planned."""
        return index in self.turns and index in stored_turns(owner)

    def cover(self, owner: Obj, index: int) -> Cover:
        if self.running is None or index >= self.running.replicas:
            return Cover.NONE
        if not self.has_turn(owner, index):
            return Cover.COMING if self.extras.coming else Cover.NONE
        return self.extras.cover_for(index, self.running, self.turns, self.summaries, self.dirty)

    def note(self, index: int, summary: Summary | Departure | None) -> bool:
        """A replica has been planned. Returns whether the set needs a pass for that."""
        is_extra = self.running is not None and index >= self.running.replicas
        was_in_the_way = (self.turn_withheld or is_extra) and index in self.dirty
        self.dirty.discard(index)
        if summary is Departure.OVER and index not in self.extras.gone:
            self.extras.gone |= {index}
            return True
        if not isinstance(summary, Summary):
            return (was_in_the_way and not is_extra) or self.has_surplus
        if is_extra:
            known, self.extras.summaries[index] = self.extras.summaries.get(index), summary
            return was_in_the_way or summary != known
        before = self.summaries.get(index)
        self.room.note(index, before, summary)
        if before and before.reported and not summary.reported:
            # Once is enough for a spec. In a large set, some child is always about to change.
            summary = replace(summary, reported=True)
        if summary == before:
            return was_in_the_way
        self.summaries.put(index, summary)
        return True

    def decide(
        self, owner: Obj, previous: Accepted | None, world: World, references: References
    ) -> Decision:
        grounds = (
            _request(owner),
            previous and previous.text,
            {name: binding["spec"] for name, binding in references.bindings.items()},
            references.claim_templates,
            # Only a refusal can be overturned by a change of scale.
            references.group_replicas if self.decision and self.decision.problems else None,
        )
        if self.decision is None or grounds != self._decided_on:
            decision = decide(owner, previous, world, references)
            if decision.accepted:
                decision.warnings += unset_references(decision.accepted, owner, world)
            self.decision, self._decided_on = decision, grounds
            if previous and previous.same_as(self.decision.accepted):
                self.decision.accepted = previous  # one copy is enough
        return self.decision

    def fold(self) -> None:
        """For a set that has no pass under way, and may get none for long."""
        for accepted in (self.running, self.decision and self.decision.accepted):
            if accepted:
                accepted.fold()

    def follow(self, accepted: Accepted | None) -> None:
        before = self.running
        if before and accepted and before.data == accepted.data:
            if before.replicas == accepted.replicas:
                return
            if accepted.replicas < before.replicas:
                kept = ((i, s) for i, s in self.summaries.items() if i < accepted.replicas)
                self.summaries = Summaries(kept)
        else:
            self.summaries, self.extras.summaries = Summaries(), {}
        self.running = accepted


def plan_set(
    memory: SetMemory,
    owner: Obj,
    observed: Observed,
    children: Iterable[Obj],
    world: World,
    references: References,
    now: float,
) -> Plan:
    """`observed` holds the set-wide objects, and `children` all its cliques and groups."""
    plan = Plan(now)
    observed, memory.checked = usable_revisions(plan, owner, observed, memory.checked)
    revisions = own_revisions(owner, observed.of(kinds.REVISION).values())
    memory.seen = None
    if adopt_revisions(plan, owner, observed, is_new=memory.running is None):
        return plan
    if memory.running is None and made_by_grove(owner, children, has_revision=bool(revisions)):
        plan_awaiting_adoption(plan, owner, world.registry)
        plan.reached(now + _GROVE_RECHECK_SECONDS)
        return plan
    # If the newest was deleted, an earlier one must not take its place.
    if revisions and (memory.running is None or revisions[-1]["revision"] >= memory.revision):
        memory.follow(read_revision(revisions[-1], owner, memory.running))
        memory.revision = revisions[-1]["revision"]
    decision = memory.decide(owner, memory.running, world, references)
    verdicts = spec_verdicts(decision, memory.running, references.bindings)
    wanted = decision.accepted or memory.running
    if (
        wanted
        and memory.running
        and not keep_baseline(plan, owner, observed, memory.running, wanted)
    ):
        return plan
    if wanted and not plan_revision(plan, owner, wanted, revisions, memory.revision):
        refusal = next(
            (w for (kind, _), w in observed.refusals.items() if kind == kinds.REVISION.kind), None
        )
        if refusal is None:
            return plan
        verdicts["Accepted"] = (False, refusal.reason, f"{refusal.message}: {refusal.detail}")
    memory.seen = _request(owner)
    if running := memory.running:
        running.witnesses = [witness(kinds.REVISION, revision) for revision in revisions[-1:]]
        extras, turns = memory.extras, stored_turns(owner)
        extras.read(owner, running)
        memory.history.update(plan, running, revisions[:-1], _in_use(memory, running, owner))
        cover = len(set(extras.covering(memory.summaries)) - memory.dirty)
        memory.turns = next_turns(running, turns, memory.summaries, memory.dirty, cover)
        extras.resize(running, memory.summaries, memory.turns, now)
        wanting = memory.summaries.where(lambda summary: summary.wants_turn)
        memory.turn_withheld = any(index not in memory.turns for index in wanting)
        updating = bool(memory.turns) or memory.turn_withheld
        memory.room.update(plan, memory.summaries, updating=updating)
        if running.suspended or ended_as(owner):
            if memory.summaries.total(lambda summary: summary.stopped) == running.replicas:
                release_set_claims(plan, owner, observed.of(kinds.CLAIM))
        elif world.cluster.version(kinds.CLAIM):
            plan_set_claims(plan, running, owner, observed.of(kinds.CLAIM))
    reported = running is None or _is_reported(memory, running.replicas, owner, children)
    # Beside its status, the only write to a set is the deletion of a job that has ended.
    errors = [
        r for (kind, _), r in observed.refusals.items() if kind != kinds.SET.kind or ended_as(owner)
    ]
    summaries, turns = awaiting_set_claims(memory.summaries, observed), memory.turns
    if running:
        errors += plan_budget(
            plan, running, owner, observed, world.cluster, summaries, memory.extras, turns
        )
    plan_set_status(
        plan,
        owner,
        running,
        verdicts,
        summaries,
        turns,
        reported=reported,
        errors=errors,
        extras=memory.extras,
    )
    block_owner_deletion(plan, owner, observed)
    return plan


def _is_reported(memory: SetMemory, replicas: int, owner: Obj, children: Iterable[Obj]) -> bool:
    if memory.summaries.total(lambda summary: summary.reported) < replicas:
        return False
    extras = stored_extras(owner, replicas).keys() & memory.extras.staying
    seen = memory.extras.summaries
    if not (is_observed(owner) or all(index in seen and seen[index].reported for index in extras)):
        return False
    edited = owner["metadata"]["generation"] > 1 and not is_observed(owner)
    memory.has_surplus = edited and has_surplus_replicas(
        owner, replicas, memory.extras.staying, children
    )
    return not memory.has_surplus


def _in_use(memory: SetMemory, running: Accepted, owner: Obj) -> set[str] | None:
    """What replicas need of earlier revisions, once all of them have said."""
    extras = memory.extras
    if len(memory.summaries) < running.replicas or len(extras.summaries) < len(extras.staying):
        return None
    summaries = (*memory.summaries.samples().values(), *extras.summaries.values())
    return {running.previous_hash(owner) or "", *(name for s in summaries for name in s.templates)}


def _request(owner: Obj) -> str:
    """A digest, as an annotation can hold the whole manifest."""
    asked = owner["metadata"]["generation"], labels_of(owner), annotations_of(owner)
    return names.digest(asked, 32)
