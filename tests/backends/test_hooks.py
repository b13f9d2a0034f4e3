"""The example that acts passes the conformance suite, and faulty hooks do not."""

import asyncio
import time
from pathlib import Path

import pytest

from grove_backends.backends import Backend, BackendError, GangState
from grove_backends.backends.core.registry import load_registry
from grove_backends.backends.gang import gang_view, place_of
from grove_backends.backends.samples import sample_podgang
from grove_backends.operator.hook_loop import HookFailed, HookLoop, checked_state
from grove_backends.testing.conformance import Conformance, HookConformance
from tests.support.reservations import Hasty, Reservations, configuration, serving

SETTINGS = {}
GANGS = [gang_view(sample_podgang(), epoch) for epoch in (0, 1)]


@pytest.fixture(scope="module", autouse=True)
def service():
    with serving(slots=100) as service:
        SETTINGS["configure"] = configuration(service)
        yield service


class TestItsHooks(HookConformance):
    backend, settings = Reservations, SETTINGS


@pytest.mark.slow
class TestItInACluster(Conformance):
    backend, settings = Hasty, SETTINGS


def test_the_guide_shows_the_example():
    root = Path(__file__).parents[2]
    code = (root / "examples/reservations/reservation_backend.py").read_text()
    assert f"\n{code}```" in (root / "docs/backends-that-act.md").read_text()


class Forgetful(Reservations):
    async def release_gang(self, state):
        pass


class InMemory(Reservations):
    def __init__(self):
        self.held = {}

    async def prepare_gang(self, gang):
        return self.held.setdefault(gang.name, GangState.of(gang))

    async def report_gangs(self):
        return self.held.values()


@pytest.mark.parametrize(
    ("faulty", "check"),
    [
        (Forgetful, "test_a_release_frees_one_gang_and_can_be_repeated"),
        (InMemory, "test_a_new_process_releases_what_an_earlier_one_prepared"),
    ],
)
def test_the_suite_catches(faulty, check, service):
    suite = type("Suite", (HookConformance,), {"backend": faulty, "settings": SETTINGS})()
    with pytest.raises(AssertionError, match="it reports"):
        getattr(suite, check)(GANGS)
    service.reservations.clear()


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"prepare_gang": lambda self, gang: None}, "async def"),
        ({"report_gangs": Backend.report_gangs}, "must define report_gangs"),
        ({"prepare_gang": Backend.prepare_gang}, "must define prepare_gang"),
        ({"hook_seconds": 0}, "above 0"),
    ],
)
def test_malformed_hooks_stop_the_start(members, words):
    with pytest.raises(BackendError, match=words):
        load_registry(extra=[type("Odd", (Reservations,), members)])


async def raises(error):
    raise error


async def blocks():
    time.sleep(0.5)


async def returns(value):
    return value


@pytest.mark.parametrize(
    ("behaviour", "words"),
    [
        (lambda: raises(OSError("refused")), "OSError: refused"),
        (lambda: raises(SystemExit(3)), "SystemExit"),
        (lambda: raises(asyncio.CancelledError()), "no answer"),
        (blocks, "no answer in 0.2 s"),
        (lambda: returns(None), "not a GangState"),
        (lambda: returns(GangState("ml", "../pods", "g-0")), "not a gang's names"),
    ],
)
def test_a_hooks_fault_is_only_a_failed_call(behaviour, words):
    backend = Reservations()
    backend.prepare_gang = lambda _: behaviour()
    backend.hook_seconds = 0.2 if behaviour is blocks else 60
    with pytest.raises(HookFailed, match=f"reservations failed in prepare_gang: .*{words}"):
        asyncio.run(HookLoop(backend).call("prepare_gang", checked_state, GANGS[0]))


@pytest.mark.parametrize("place", [(0, 0), (12, 0), (3, 45)])
def test_a_gangs_name_tells_its_epoch_and_cohort(place):
    assert place_of(gang_view(sample_podgang(), *place).name) == place
