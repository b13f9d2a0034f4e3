"""What docs/architecture.md tells a newcomer holds."""

import re
from pathlib import Path

from grove_backends.objects import kinds
from grove_backends.plan.policy import policies
from tests.support.model import Model, is_serving, uid, world
from tests.support.sets import clique, pcs

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/architecture.md").read_text()


def test_the_sample_policy_works_once_it_is_listed(monkeypatch):
    module = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], module)
    monkeypatch.setattr(policies, "POLICIES", (*policies.POLICIES, module["intents"]))
    model = Model(pcs(clique("a", 2, 1), backend="kai"), world())
    model.settle()
    model.set_pod_state("s-0-a-1", "Running", ready=False)
    before = {name: uid(pod) for name, pod in model.pods.items()}

    model.settle(wait=1800)
    assert {name: uid(pod) for name, pod in model.pods.items()} == before
    model.now += 1800
    model.settle()

    assert [name for name, pod in model.pods.items() if uid(pod) != before[name]] == ["s-0-a-1"]
    assert all(map(is_serving, model.pods.values()))
    assert "PodStalled" in [event.reason for event in model.events]


def test_the_policies_are_listed_in_their_order():
    table = PAGE.partition("| Policy, in order |")[2].partition("\n\n")[0]

    listed = re.findall(r"^\| `(\w+)`", table, re.MULTILINE)

    assert listed == [policy.__module__.rpartition(".")[2] for policy in policies.POLICIES]


def test_every_file_that_it_names_exists():
    named = set(re.findall(r"`([\w/]+\.py)`", PAGE)) - {"plan/policy/stalled.py"}
    files = [
        p.as_posix() for top in ("grove_backends", "tests") for p in (ROOT / top).rglob("*.py")
    ]

    assert named
    assert {name for name in named if not any(file.endswith(f"/{name}") for file in files)} == set()


def test_objects_are_created_in_the_order_that_it_gives():
    model = Model(pcs(clique("worker", 2), name="llm", backend="volcano"), world())
    rounds = []

    while len(model.pods) < 2:
        writes = model.plan(None) + model.plan(0)
        rounds.append({write.kind.kind for write in writes if write.verb == "create"})
        model.carry_out(writes)

    first, children = {kinds.REVISION.kind}, {"PodClique", "Service", "PodGang"}
    assert rounds == [first, children, {"PodGroup"}, {"Pod"}]
