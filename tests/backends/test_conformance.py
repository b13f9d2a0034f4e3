"""Every built-in backend passes the conformance suite, and broken ones fail it."""

import itertools
from pathlib import Path

import pytest

from grove_backends.backends import Marks, enforced
from grove_backends.backends.schedulers.coscheduling import Coscheduling
from grove_backends.testing.conformance import Conformance, PureConformance

TEMPLATE = Path(__file__).parents[2] / "examples/template-backend/coscheduling.yaml"


class OnTheSharedSandbox(Conformance):
    @pytest.fixture
    def served(self, sandbox_client, operator):
        return sandbox_client


class TestDefault(Conformance):
    """On a sandbox of its own, as the shared one serves no Workload API."""

    backend = "default"


class TestKai(OnTheSharedSandbox):
    backend = "kai"


class TestVolcano(OnTheSharedSandbox):
    backend = "volcano"


class TestKoordinator(OnTheSharedSandbox):
    backend = "koordinator"


class TestCoscheduling(OnTheSharedSandbox):
    backend = "coscheduling"


class TestYuniKorn(OnTheSharedSandbox):
    backend = "yunikorn"


class TestKueue(OnTheSharedSandbox):
    backend = "kueue"
    prerequisites = (
        {
            "apiVersion": "kueue.x-k8s.io/v1beta2",
            "kind": "LocalQueue",
            "metadata": {"name": "default"},
            "spec": {"clusterQueue": "default"},
        },
    )


class TestTemplate(PureConformance):
    backend = "coscheduling-template"
    settings = {"templates": [str(TEMPLATE)]}  # noqa: RUF012


def rename(out, name):
    out.objects[0]["metadata"]["name"] = name
    out.marks = Marks(labels={"group": name})


def set_minimum(out, count):
    out.objects[0]["spec"]["minMember"] = count


counter = itertools.count()
FAULTS = {
    "two answers differ": lambda out, gang: rename(out, f"g{next(counter)}"),
    "changed its input": lambda out, gang: gang.annotations.update(seen="yes"),
    "invalid name": lambda out, gang: rename(out, gang.name + "_x"),
    "invalid label value": lambda out, gang: rename(out, f"{gang.name}-{gang.name}"),
    "names repeat": lambda out, gang: rename(out, "group"),
    "name none of": lambda out, gang: setattr(out, "marks", Marks(labels={"group": "other"})),
    "neither the minimums": lambda out, gang: set_minimum(out, len(gang.roles)),
    "an empty role counts": lambda out, gang: set_minimum(
        out, sum(max(1, role.minimum) for role in gang.roles)
    ),
    "they are not rendered": lambda out, gang: out.verdicts.update(roleMinimums=enforced("so")),
    "no verdict on allOrNothing": lambda out, gang: out.verdicts.pop("allOrNothing"),
    "did you mean queue": lambda out, gang: out.verdicts.update(qeueu=enforced("so")),
    "preemptible is enforced": lambda out, gang: out.verdicts.update(preemptible=enforced("so")),
    "ZeroDivisionError": lambda out, gang: [1 / role.minimum for role in gang.roles],
    "not among the kinds": lambda out, gang: out.objects[0].update(kind="Secret"),
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_a_broken_backend_fails(complaint):
    class Broken(Coscheduling):
        name = "broken"
        scheduler_names = ("broken",)

        def render(self, gang, cluster):
            out = super().render(gang, cluster)
            FAULTS[complaint](out, gang)
            return out

    class Suite(PureConformance):
        backend = Broken

    suite, failures = Suite(), []
    for name in dir(Suite):
        if name.startswith("test_"):
            try:
                getattr(suite, name)()
            except (AssertionError, ZeroDivisionError) as failure:
                failures.append(str(failure))
    assert any(complaint in failure for failure in failures), failures
