"""Whether a set can be taken over, and by which writes. A dry run asks the same code."""

from dataclasses import dataclass, field, replace

from grove_backends.api.problems import Problem
from grove_backends.objects import kinds
from grove_backends.objects.meta import is_deleted
from grove_backends.objects.writes import Plan
from grove_backends.plan.cliqueset.revisions import made_by_grove
from grove_backends.plan.cliqueset.stored import last_accepted
from grove_backends.plan.takeover import checks
from grove_backends.plan.takeover.holdings import Holdings, name_of
from grove_backends.plan.takeover.rehearsal import in_memory, losses
from grove_backends.plan.takeover.steps import (
    HAND_OVER,
    RELEASE,
    Step,
    next_step,
    remove_finalizers,
)
from grove_backends.plan.takeover.survey import accept, survey
from grove_backends.plan.world import World

# Far more than there are steps.
_ROUNDS = 50


@dataclass
class Review:
    # The operator runs the set already.
    is_ours: bool = False
    backend: str = ""
    kept_pods: int = 0
    unbound_pods: int = 0
    # What is wrong with the set.
    problems: list[Problem] = field(default_factory=list)
    # What the cluster must come to first. A dry run is of most use before that.
    awaited: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


def plan_takeover(holdings: Holdings, world: World, now: float) -> Review:
    """With the one step that is safe now, if any. Nothing may be written while any is `awaited`."""
    owner, awaited = holdings.owner, list(checks.grove_runs(holdings, now))
    children = [*holdings.own(kinds.CLIQUE), *holdings.own(kinds.GROUP)]
    stored = last_accepted(owner, holdings.all(kinds.REVISION).values())
    if not made_by_grove(owner, children, has_revision=stored is not None):
        # The operator takes a set that has no children unasked, and leaves its finalizer.
        remove_finalizers(plan := Plan(now), holdings)
        steps = [Step(RELEASE, plan.writes)] if plan.writes else []
        return Review(is_ours=True, awaited=awaited if steps else [], steps=steps)
    if is_deleted(owner):
        remedy = "let Grove finish, or remove the grove.io/ finalizers of the set and its children"
        return Review(problems=[Problem("metadata.deletionTimestamp", "it is set", remedy)])
    awaited += checks.cluster_is_unprepared(holdings, world)
    accepted, problems = accept(holdings, world)
    if accepted is None:
        return Review(problems=problems, awaited=awaited)
    found = survey(holdings, accepted, world, now)
    review = Review(
        backend=accepted.backend,
        kept_pods=sum(len(target.pods) for target in found.targets),
        unbound_pods=len(found.unbound),
        problems=list(dict.fromkeys(checks.problems(found))),
        awaited=awaited,
        notes=list(checks.notes(found)),
    )
    if not review.problems:
        step = next_step(found, now)
        review.problems = list(losses(found, now)) if step.what == HAND_OVER else []
        review.steps = [] if review.problems else [step]
    return review


def review_takeover(holdings: Holdings, world: World, now: float) -> Review:
    """With every step, from a takeover in memory. So a late problem is known before any write."""
    first = last = plan_takeover(holdings, world, now)
    name, steps = name_of(holdings.owner), list[Step]()
    store = in_memory({**holdings.objects, kinds.SET: {name: holdings.owner}})
    while last.steps and len(steps) < _ROUNDS:
        steps += last.steps
        if last.is_ours or steps[-1].what == HAND_OVER:
            return replace(first, steps=steps)
        for write in steps[-1].writes:
            store.apply(write)
        objects = {kind: found for kind, found in store.objects.items() if kind is not kinds.SET}
        owner = store.objects[kinds.SET][name]
        last = plan_takeover(replace(holdings, owner=owner, objects=objects), world, now)
    if last.steps:
        last.problems = [Problem("", f"the step to {steps[-1].what} would never end", "")]
    return replace(first, problems=last.problems, steps=[])
