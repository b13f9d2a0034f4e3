"""The checks that every backend must pass, as a pytest class to extend:

    class TestMine(Conformance):
        backend = "mine"

`PureConformance` is the part that needs no sandbox. `HookConformance` adds to it the calls that
the operator would make to a backend's hooks.
"""

import asyncio
import os
import re
import sys
from collections.abc import Awaitable, Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import orjson
import pytest

from grove_backends.api import labels
from grove_backends.api.problems import nearest
from grove_backends.api.types import Obj
from grove_backends.backends import Backend, Cluster, GangState, Kind
from grove_backends.backends import requirements as asks
from grove_backends.backends.base import defines
from grove_backends.backends.core.registry import Registry, load_registry
from grove_backends.backends.core.settings import BackendSettings
from grove_backends.backends.core.translation import Translation, translate
from grove_backends.backends.gang import Gang, gang_view
from grove_backends.backends.samples import sample_podgang
from grove_backends.objects import kinds
from grove_backends.sandbox import BlockingSandbox, Options
from grove_backends.testing.cluster import Cluster as Client
from grove_backends.testing.operator import Operator

T = TypeVar("T")

_PART = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"(?=.{{1,253}}$){_PART}(\.{_PART})*")
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
_KEY = re.compile(rf"({_PART}(\.{_PART})*/)?(?=.){_LABEL_VALUE.pattern}")
# The user's pod states these itself, so a backend can enforce them and render nothing.
_ON_THE_POD = (asks.GPU_FRACTION, asks.SPREAD, asks.CLAIMS)
_LOOP = asyncio.Runner()


class PureConformance:
    #: The name of an installed backend, or an importable class.
    backend: ClassVar[str | type[Backend]]
    #: The `backends:` section of the configuration, for options and templates.
    settings: ClassVar[Obj] = {}

    @cached_property
    def _name(self) -> str:
        return self.backend if isinstance(self.backend, str) else self.backend.name

    @cached_property
    def _registry(self) -> Registry:
        extra = [] if isinstance(self.backend, str) else [self.backend]
        return load_registry(BackendSettings.model_validate(self.settings), extra)

    @cached_property
    def _backend(self) -> Backend:
        found = self._registry.get(self._name)
        assert found, f"{self._name} is not installed; there are {', '.join(self._registry.names)}"
        return found

    def _translate(self, podgang: Obj, epoch: int = 0, cohort: int = 0) -> Translation:
        gang = gang_view(podgang, epoch, cohort)
        result = translate(self._registry, self._name, gang, Cluster.assumed())
        assert result.usable, result.blocker
        return result

    def _call(self, hook: Awaitable[T]) -> T:
        """Every call has the same event loop, as in the operator."""
        return _LOOP.run(asyncio.wait_for(hook, self._backend.hook_seconds))

    def _reported(self, namespace: str) -> list[GangState]:
        found = self._call(self._backend.report_gangs())
        return sorted((s for s in found if s.namespace == namespace), key=lambda s: s.name)

    def test_is_deterministic(self) -> None:
        for podgang in _samples():
            original = deepcopy(podgang)
            assert self._translate(podgang) == self._translate(podgang), "two answers differ"
            assert podgang == original, "render changed its input"

    def test_names_are_valid(self) -> None:
        for podgang in _samples():
            result = self._translate(podgang, epoch=12345, cohort=678)
            holders = [marks.published() for marks in result.marks.values()]
            for _, obj in result.objects:
                assert _SUBDOMAIN.fullmatch(obj["metadata"]["name"]), f"invalid name in {obj}"
                holders.append(obj["metadata"])
            for holder in holders:
                for key in (*holder.get("labels", ()), *holder.get("annotations", ())):
                    assert _KEY.fullmatch(key), f"invalid key {key!r}"
                for value in holder.get("labels", {}).values():
                    assert _LABEL_VALUE.fullmatch(value), f"invalid label value {value!r}"

    def test_each_epoch_and_cohort_has_its_own_names(self) -> None:
        results = [self._translate(sample_podgang(), *at) for at in ((0, 0), (1, 0), (0, 1))]
        names = [(kind, obj["metadata"]["name"]) for r in results for kind, obj in r.objects]
        assert len(set(names)) == len(names), f"names repeat; derive them from gang.name: {names}"

    def test_marks_point_at_rendered_objects(self) -> None:
        for podgang in _samples():
            result = self._translate(podgang)
            names = {obj["metadata"]["name"] for _, obj in result.objects}
            for role, marks in result.marks.items() if names else ():
                named = {str(leaf).rpartition("/")[2] for leaf in _leaves(marks.published())}
                assert names & named, f"the marks of {role} name none of {sorted(names)}"

    def test_minimums_reach_the_scheduler(self) -> None:
        result = self._translate(_sized(137, 211))
        grades = {finding.requirement: finding.verdict for finding in result.findings}
        numbers = _numbers(result)
        if grades[asks.ALL_OR_NOTHING] == "enforced":
            assert 348 in numbers or {137, 211} <= numbers, "neither the minimums nor their sum"
        if grades[asks.ROLE_MINIMUMS] == "enforced":
            swapped = self._translate(_sized(211, 137))
            assert {137, 211} <= numbers, "roleMinimums is enforced, but they are not rendered"
            assert _output(swapped) != _output(result), "the minimums are not tied to their roles"

    def test_an_empty_role_is_not_waited_for(self) -> None:
        podgang = _sized(0, 211)
        podgang["spec"]["podgroups"][0]["podReferences"] = []
        assert 212 not in _numbers(self._translate(podgang)), "an empty role counts as one pod"

    def test_verdicts_are_complete(self) -> None:
        gang = gang_view(sample_podgang(*asks.REQUIREMENTS))
        verdicts = self._backend.render(gang, Cluster.assumed()).verdicts
        for name in (asks.ALL_OR_NOTHING, asks.ROLE_MINIMUMS):
            assert name in verdicts, f"no verdict on {name}"
        for name, (_, detail) in verdicts.items():
            assert detail, f"the verdict on {name} gives no reason"
            meant = nearest(name, asks.REQUIREMENTS)
            assert meant in (name, None), f"{name} is no requirement; did you mean {meant}?"

    def test_what_is_enforced_is_rendered(self) -> None:
        plain = _output(self._translate(sample_podgang()))
        for name in set(asks.REQUIREMENTS) - {asks.ALL_OR_NOTHING, asks.ROLE_MINIMUMS}:
            result = self._translate(sample_podgang(name))
            (finding,) = (found for found in result.findings if found.requirement == name)
            if finding.verdict == "enforced" and name not in _ON_THE_POD:
                assert _output(result) != plain, f"{name} is enforced, but changes nothing"

    def test_spare_pods_do_not_change_the_seal(self) -> None:
        fewer = _sized(137, 211)
        del fewer["spec"]["podgroups"][1]["podReferences"][211:]
        assert self._translate(fewer).seal == self._translate(_sized(137, 211)).seal

    def test_an_object_that_is_as_rendered_is_left_alone(self) -> None:
        for podgang in _samples():
            for _, obj in self._translate(podgang).objects:
                assert self._backend.revise(deepcopy(obj), deepcopy(obj)) == obj

    def test_diagnoses_objects_that_have_no_status_yet(self) -> None:
        objects = [obj for _, obj in self._translate(sample_podgang()).objects]
        assert self._backend.diagnose(objects, [], Cluster.assumed()) is None


class HookConformance(PureConformance):
    """Needs the backend's service, with no operator that uses it. It leaves nothing there."""

    @pytest.fixture
    def gangs(self) -> Iterator[list[Gang]]:
        """Two epochs of one PodGang."""
        assert defines(self._backend, "prepare_gang"), f"{self._name} has no hooks"
        gangs = [gang_view(sample_podgang(), epoch) for epoch in (0, 1)]
        yield gangs
        for gang in gangs:
            self._call(self._backend.release_gang(GangState.of(gang)))

    def _assert_holds(self, *gangs: Gang) -> None:
        if defines(self._backend, "report_gangs"):
            found = [(state.podgang, state.name) for state in self._reported("ml")]
            assert found == [(gang.podgang, gang.name) for gang in gangs], f"it reports {found}"

    def test_a_repeated_prepare_changes_nothing(self, gangs: list[Gang]) -> None:
        gang, original = gangs[0], deepcopy(gangs[0])
        for _ in range(2):
            state = self._call(self._backend.prepare_gang(gang))
            assert isinstance(state, GangState), "prepare_gang must return a GangState"
            assert (state.namespace, state.podgang, state.name) == ("ml", gang.podgang, gang.name)
            assert state.ready or state.message, "a gang that is not ready needs a message"
            self._assert_holds(gang)
        assert gang == original, "prepare_gang changed its input"

    def test_a_gang_that_has_changed_can_be_prepared_again(self, gangs: list[Gang]) -> None:
        for gang in (gangs[0], gang_view(_sized(1, 1))):
            self._call(self._backend.prepare_gang(gang))
        self._assert_holds(gangs[0])

    def test_a_release_frees_one_gang_and_can_be_repeated(self, gangs: list[Gang]) -> None:
        states = [self._call(self._backend.prepare_gang(gang)) for gang in gangs]
        for _ in range(2):
            self._call(self._backend.release_gang(states[0]))
            self._assert_holds(*gangs[defines(self._backend, "release_gang") :])

    def test_a_new_process_releases_what_an_earlier_one_prepared(self, gangs: list[Gang]) -> None:
        self._call(self._backend.prepare_gang(gangs[0]))
        later = type(self)()
        later._assert_holds(gangs[0])
        self._call(later._backend.release_gang(GangState.of(gangs[0])))
        later._assert_holds(*gangs[:1][defines(self._backend, "release_gang") :])


class Conformance(PureConformance):
    #: Objects that the backend needs in the cluster, such as a queue.
    prerequisites: ClassVar[Sequence[Obj]] = ()

    @pytest.fixture(scope="class")
    @classmethod
    def served(cls) -> Iterator[Client]:
        """A sandbox and an operator that knows the backend. Override it to use your own."""
        settings = dict(cls.settings)
        if not isinstance(cls.backend, str):
            plugin = f"{cls.backend.__module__}:{cls.backend.__qualname__}"
            settings["plugins"] = [*settings.get("plugins", ()), plugin]
        settings["templates"] = [str(Path(p).resolve()) for p in settings.get("templates", ())]
        native = any(kind.group == "scheduling.k8s.io" for kind in cls()._backend.writes)
        options = Options(
            backends=BackendSettings.model_validate(settings),
            workload_api="1.37" if native else None,
        )
        env = {"PYTHONPATH": os.pathsep.join(sys.path)}
        with (
            BlockingSandbox(options) as sandbox,
            Operator(sandbox.operator_kubeconfig, config={"backends": settings}, env=env),
            Client(sandbox.kubeconfig) as client,
        ):
            yield client

    @pytest.fixture
    def running(self, served: Client) -> Iterator[Client]:
        """A namespace in which a leader and two workers run on the backend."""
        with served.fresh_namespace() as client:
            for obj in self.prerequisites:
                client.apply(obj)
            client.apply(workload(self._name))
            client.wait_for_pods(3)
            yield client

    def _expected(self, client: Client) -> tuple[Obj, Translation]:
        podgang = client.wait_for(kinds.GANG, "check-0")
        return podgang, self._translate(podgang, podgang["spec"]["epoch"].get("number", 0))

    def test_the_podgang_owns_the_objects_and_pods_carry_the_marks(self, running: Client) -> None:
        podgang, expected = self._expected(running)
        for pod in running.list("Pod"):
            marks = expected.marks[pod["metadata"]["labels"][labels.CLIQUE]]
            assert marks.labels.items() <= pod["metadata"]["labels"].items()
            assert marks.annotations.items() <= pod["metadata"].get("annotations", {}).items()
            assert pod["spec"]["schedulerName"] in marks.scheduler_names
        for kind, obj in expected.objects:
            stored = running.wait_for(kind, obj["metadata"]["name"])
            owners = [owner["uid"] for owner in stored["metadata"].get("ownerReferences", ())]
            assert podgang["metadata"]["uid"] in owners
        if releases := defines(self._backend, "release_gang"):
            assert [state.podgang for state in self._reported(running.namespace)] == ["check-0"]
        running.delete(kinds.SET, "check")
        if releases:
            running.eventually(lambda: not self._reported(running.namespace), "the gang's release")
        for kind, obj in expected.objects:
            running.wait_gone(kind, obj["metadata"]["name"])

    def test_edited_and_deleted_objects_are_repaired(self, running: Client) -> None:
        objects = self._expected(running)[1].objects
        if not objects:
            pytest.skip(f"{self._name} renders no object to repair")
        for kind, obj in objects:
            _damage_and_wait(running, kind, obj)

    def test_a_gang_can_be_switched_away_and_back(self, running: Client) -> None:
        before = self._expected(running)[1]
        _switch(running, "coscheduling" if self._name == "default" else "default")
        for kind, obj in before.objects:
            running.wait_gone(kind, obj["metadata"]["name"])
        _switch(running, self._name)
        for kind, obj in self._expected(running)[1].objects:
            assert running.get(kind, obj["metadata"]["name"])


def _damage_and_wait(client: Client, resource: Kind, obj: Obj) -> None:
    name, spec = obj["metadata"]["name"], obj.get("spec", {})
    # A JSON patch that raises the first number in the spec.
    for path, number in _leaves_at(spec, "/spec"):
        if type(number) is int:
            client.patch(resource, name, [{"op": "replace", "path": path, "value": number + 1}])
            wanted = (path, number)
            client.wait_for(resource, name, lambda o: wanted in _leaves_at(o["spec"], "/spec"))  # noqa: B023
            break
    uid = client.wait_for(resource, name)["metadata"]["uid"]
    client.delete(resource, name)
    client.wait_for(resource, name, lambda stored: stored["metadata"]["uid"] != uid)


def _switch(client: Client, backend: str) -> None:
    old = {pod["metadata"]["uid"] for pod in client.list("Pod")}
    client.patch(kinds.SET, "check", {"metadata": {"labels": {labels.BACKEND: backend}}})
    client.eventually(
        lambda: old.isdisjoint(pod["metadata"]["uid"] for pod in client.list("Pod")),
        f"the pods to leave for {backend}",
    )
    client.wait_for_pods(3)
    client.wait_for(kinds.GANG, "check-0", lambda gang: gang["status"]["backend"] == backend)


def workload(backend: str, name: str = "check") -> Obj:
    """A PodCliqueSet of a leader and two workers."""
    container = {"name": "main", "image": "busybox", "resources": {"requests": {"cpu": "100m"}}}
    cliques = [
        {"name": role, "spec": {"replicas": replicas, "podSpec": {"containers": [container]}}}
        for role, replicas in (("leader", 1), ("worker", 2))
    ]
    return {
        "apiVersion": kinds.SET.api_version(),
        "kind": kinds.SET.kind,
        "metadata": {"name": name, "labels": {labels.BACKEND: backend}},
        "spec": {"replicas": 1, "template": {"cliques": cliques}},
    }


def _sized(*minimums: int) -> Obj:
    """The sample gang with these minimums, and spare pods in each role."""
    podgang = sample_podgang()
    for group, minimum in zip(podgang["spec"]["podgroups"], minimums, strict=True):
        pods = [{"namespace": "ml", "name": f"{group['name']}-{i}"} for i in range(300)]
        group.update(minReplicas=minimum, podReferences=pods)
    return podgang


def _samples() -> Iterator[Obj]:
    yield from map(sample_podgang, asks.REQUIREMENTS)
    yield sample_podgang(*asks.REQUIREMENTS)
    yield _sized(0, 3)
    yield _sized(0, 0)
    # Written by hand: the longest names, with dots, and no pod shapes.
    roles = [{"name": f"{'Role.' * 20}{i}", "minReplicas": 1, "podReferences": []} for i in (1, 2)]
    yield {
        "metadata": {"name": "a." * 126 + "z", "namespace": "n" * 63},
        "spec": {"podgroups": roles},
    }


def _output(result: Translation) -> Obj:
    marks = {role: marks.published() for role, marks in result.marks.items()}
    return {"objects": [obj for _, obj in result.objects], "marks": marks}


def _numbers(result: Translation) -> set[int]:
    """Those that stand alone anywhere in the output, be it in JSON inside an annotation."""
    text = orjson.dumps(_output(result)).decode()
    return {int(number) for number in re.findall(r"(?<![-\w])\d+(?![-\w])", text)}


def _leaves(value: Any) -> Iterator[Any]:
    return (leaf for _, leaf in _leaves_at(value, ""))


def _leaves_at(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Every scalar, with its JSON pointer."""
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves_at(item, f"{path}/{str(step).replace('~', '~0').replace('/', '~1')}")
    else:
        yield path, value
