import pytest

from grove_backends.objects import kinds
from grove_backends.plan.cliqueset.acceptance import References
from grove_backends.plan.edits import simulation
from grove_backends.plan.edits.applying import applied
from grove_backends.plan.edits.outlook import Live, TooLarge, outlook
from grove_backends.sandbox.nodes import RACK
from tests.support.model import CRASHING, Model, world
from tests.support.sets import clique, group, pcs, with_clique, with_image
from tests.support.surges import with_role, with_strategy, without_role
from tests.support.topology import binding, within

WORLD = world()
GPU = "nvidia.com/gpu"
SURGE = {"maxSurge": 1, "maxUnavailable": 0}
PAIR = pcs(clique("a", gpus=8), replicas=2, backend="kai")
ONE = pcs(clique("a", 2, gpus=4), backend="kai")
TWO_ROLES = with_role(ONE, clique("b"))


def running(manifest):
    model = Model(manifest, WORLD)
    model.settle()
    return model


def foresee(model, edited, **more):
    children = {k: v for k, v in model.objects.items() if k not in (kinds.SET, kinds.NODE)}
    live = Live(model.owner, children, **more)
    return outlook(live, applied(model.owner, edited), WORLD, model.now + 3600)


def told(found):
    return ["; ".join(f"{verb} {' '.join(pods)}" for verb, pods in s.items()) for s in found.steps]


def new(manifest, *names):
    return with_image(manifest, "app:2", *names)


CASES = {
    "no-change": (PAIR, PAIR, [], None, 2),
    "strategy-alone": (PAIR, with_strategy(PAIR, **SURGE), [], None, 2),
    "image": (PAIR, new(PAIR), ["restart s-0-a-0", "restart s-1-a-0"], None, 1),
    "partition": (PAIR, with_strategy(new(PAIR), partition=1), ["restart s-1-a-0"], None, 1),
    "on-delete": (PAIR, with_strategy(new(PAIR), type="OnDelete"), [], None, 2),
    "switch": (
        ONE,
        pcs(clique("a", 2, gpus=4), backend="volcano"),
        ["restart s-0-a-0 s-0-a-1"],
        None,
        0,
    ),
    "set-surge-waits-a-day": (
        ONE,
        with_strategy(new(ONE), **SURGE, minReadySeconds=86400),
        ["addExtra s-1-a-0 s-1-a-1", "restart s-0-a-0 s-0-a-1", "removeExtra s-1-a-0 s-1-a-1"],
        "8",
        1,
    ),
    "clique-surge": (
        ONE,
        with_clique(new(ONE), "a", rollingUpdate=SURGE),
        ["addExtra s-0-a-2", "restart s-0-a-0", "restart s-0-a-1", "removeExtra s-0-a-2"],
        "4",
        1,
    ),
    "an-extra-in-the-place-of-a-scale-in": (
        pcs(clique("a", 2, 1)),
        pcs(clique("a", 1, 1, image="app:2", rollingUpdate=SURGE)),
        ["remove s-0-a-1; addExtra s-0-a-1", "restart s-0-a-0", "removeExtra s-0-a-1"],
        None,
        1,
    ),
    "role-added": (ONE, with_role(ONE, clique("b", gpus=1)), ["add s-0-b-0"], "1", 1),
    "role-removed": (TWO_ROLES, without_role(TWO_ROLES, "b"), ["remove s-0-b-0"], None, 1),
    "scale-in": (PAIR, pcs(clique("a", gpus=8), backend="kai"), ["remove s-1-a-0"], None, 1),
    "scale-out": (pcs(clique("a", gpus=8), backend="kai"), PAIR, ["add s-1-a-0"], "8", 1),
}


@pytest.mark.parametrize(("before", "after", "steps", "gpus", "least"), CASES.values(), ids=CASES)
def test_steps_peak_and_availability(before, after, steps, gpus, least):
    found = foresee(running(before), after)
    assert (told(found), found.peak.get(GPU), found.least_available) == (steps, gpus, least)
    assert found.end["ready"], found.end


def test_a_paused_edit_stops_before_its_first_step():
    found = foresee(running(PAIR), with_strategy(new(PAIR), paused=True))
    assert (found.steps, found.end["reason"]) == ([], "Paused")


def test_a_crashing_pod_recovers_only_by_being_replaced():
    broken = with_image(TWO_ROLES, CRASHING, "b")
    model = running(broken)
    assert not foresee(model, broken).end["ready"]
    mended = foresee(model, TWO_ROLES)
    assert (told(mended), mended.end["ready"]) == (["restart s-0-b-0"], True)


@pytest.mark.parametrize(
    ("rack", "restarted"), [("r1", []), ("r2", ["s-0-a-1"]), ("r0", ["s-0-a-0"])]
)
def test_a_new_constraint_restarts_only_what_breaks_it(rack, restarted):
    model = running(ONE)
    model.patch(kinds.POD, "s-0-a-1", {"spec": {"nodeName": "other"}})
    racks = {"node": "r1", "other": rack}
    nodes = [{"metadata": {"name": n, "labels": {RACK: r}}} for n, r in racks.items()]
    packed = pcs(clique("a", 2, gpus=4), backend="kai", **within("rack"))
    found = foresee(model, packed, references=References({"fabric": binding()}), nodes=nodes)
    assert (found.problems, found.pods("restart"), found.end["ready"]) == ([], restarted, True)


def test_pods_outside_every_domain_move_to_one_that_the_nodes_have():
    racked = {"metadata": {"name": "racked", "labels": {RACK: "r"}}}
    nodes = [
        {"metadata": {"name": "node", "labels": {"other": "label"}}},
        {**racked, "status": {"allocatable": {GPU: "8", "cpu": "8"}}},
    ]
    packed = pcs(clique("a", 2, gpus=4), backend="kai", **within("rack"))
    references = References({"fabric": binding()})
    found = foresee(running(ONE), packed, references=references, nodes=nodes)
    assert (sorted(found.pods("restart")), found.end["ready"]) == (["s-0-a-0", "s-0-a-1"], True)


def test_a_refused_edit_has_its_reason_and_no_step():
    found = foresee(running(ONE), pcs(clique("a", 2), groups=[group("g", "a")], backend="kai"))
    assert "must stay standalone" in found.problems[0].cause and not found.steps


def test_it_gives_up_past_its_limits(monkeypatch):
    model = running(ONE)
    with pytest.raises(TooLarge, match="2,000 pods, and this has 2,002"):
        foresee(model, pcs(clique("a", 2), replicas=1001))
    monkeypatch.setattr(simulation, "_MOST_WORK", 500)
    with pytest.raises(TooLarge, match="too many steps"):
        foresee(model, new(ONE))
