"""The enabled backends, configured, and the choice of one for a PodCliqueSet."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

from pydantic import ValidationError

from grove_backends.api import labels as keys
from grove_backends.api.problems import Problem, join_path, nearest
from grove_backends.api.rules import syntax
from grove_backends.api.types import Obj
from grove_backends.backends import fractions
from grove_backends.backends.base import Backend, BackendError
from grove_backends.backends.core.discovery import discover
from grove_backends.backends.core.settings import (
    BackendConfiguration,
    BackendSettings,
    SettingError,
)
from grove_backends.backends.keys import is_among

DEFAULT_SCHEDULER = "default-scheduler"
# Of a longer value only the key is kept, so that it cannot fill the PodGang.
_LONGEST_HINT = 1024
_QUEUE_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,251}[A-Za-z0-9])?")


@dataclass(frozen=True, slots=True)
class Choice:
    backend: str
    source: Literal["label", "schedulerName", "queueLabel", "default"]
    problems: list[Problem]


class Registry:
    def __init__(
        self,
        backends: Iterable[Backend],
        default: str,
        by_scheduler: Mapping[str, str],
        disabled: Iterable[type[Backend]] = (),
    ) -> None:
        self._backends = {backend.name: backend for backend in backends}
        # A manifest may speak to a scheduler that this cluster does not have.
        self._installed = [*(type(backend) for backend in self), *disabled]
        self._by_scheduler = by_scheduler
        self._by_label = {b.claim_label: b.name for b in self if b.claim_label}
        self.default = default
        self.names = tuple(self._backends)
        mirrors = [b.topology_kind for b in self if b.topology_kind]
        self.writes = tuple(dict.fromkeys([*(k for b in self for k in b.writes), *mirrors]))
        self.reads = tuple(dict.fromkeys([*(k for b in self for k in b.reads), *mirrors]))
        self.queue_keys = tuple(key for backend in self for key in backend.queue_keys)
        self.group_per_spare = frozenset(b.name for b in self if b.group_per_spare)
        self.needs_containers = frozenset(b.name for b in self if b.needs_containers)
        self.needs_labels = frozenset(b.name for b in self if b.needs_labels)
        self.gates = {b.scheduling_gate: b.name for b in self if b.scheduling_gate}
        # Told before a backend's own code runs.
        self.before_call: Callable[[Backend], None] = lambda _: None

    def __iter__(self) -> Iterator[Backend]:
        return iter(self._backends.values())

    def get(self, name: str) -> Backend | None:
        return self._backends.get(name)

    def for_scheduler(self, scheduler_name: str) -> Backend | None:
        return self.get(self._by_scheduler.get(scheduler_name, ""))

    def scheduler_names(self, backend: Backend) -> tuple[str, ...]:
        """The names that the backend's pods may carry, the usual one first."""
        owner = backend if backend.scheduler_names else self.for_scheduler(DEFAULT_SCHEDULER)
        return tuple(owner.scheduler_names) if owner else (DEFAULT_SCHEDULER,)

    def foreign_labels(self, backend: Backend) -> tuple[str, ...]:
        return tuple(label for label, name in self._by_label.items() if name != backend.name)

    def owner_of(self, key: str) -> type[Backend] | None:
        """The backend whose scheduler a label or annotation speaks to."""
        return next((cls for cls in self._installed if is_among(key, cls.own_keys)), None)

    def hints(
        self,
        labels: Mapping[str, str],
        annotations: Mapping[str, str],
        configured: Container[str] = (),
    ) -> dict[str, str]:
        """The labels and annotations of a clique that some backend reads or answers for."""
        both = {**annotations, **labels}
        found = {
            key: value if len(value) <= _LONGEST_HINT else ""
            for key, value in both.items()
            if self.owner_of(key) or key in configured
        }
        return found | self.queues_and_fractions(labels, annotations)

    def queues_and_fractions(
        self, labels: Mapping[str, str] | None, annotations: Mapping[str, str] | None
    ) -> dict[str, str]:
        annotations = annotations or {}
        both = {**annotations, **(labels or {})}
        found = {key: both[key] for key in self.queue_keys if key in both}
        return found | {key: annotations[key] for key in fractions.KEYS if key in annotations}

    def choose(self, manifest: Obj) -> Choice:
        """Reads defensively, as it also runs on manifests that admission refuses."""
        template = _map(_map(manifest, "spec"), "template")
        listed = template.get("cliques")
        cliques = {
            f"spec.template.cliques[{i}]": clique
            for i, clique in enumerate(listed if isinstance(listed, list) else ())
        }
        holders = {"metadata": _map(manifest, "metadata"), **cliques}
        choice = self._select(holders, cliques)
        backend = self.get(choice.backend)
        policy = _map(template, "schedulingPolicy")
        if backend and not (policy.get("queue") or _map(policy, "queues").get(backend.name)):
            choice.problems.extend(_queue_problems(backend, holders))
        choice.problems.extend(self._policy_problems(policy))
        for path, clique in cliques.items():
            choice.problems.extend(_fraction_problems(path, clique))
        return choice

    def _policy_problems(self, policy: Obj) -> Iterator[Problem]:
        path, installed = "spec.template.schedulingPolicy", [cls.name for cls in self._installed]
        queues = ((join_path(f"{path}.queues", name), name) for name in _map(policy, "queues"))
        yield from syntax.known(queues, installed, "a backend")
        listed = _map(policy, "fallback").get("backends")
        for i, name in enumerate(listed if isinstance(listed, list) else ()):
            if isinstance(name, str):
                entry = (f"{path}.fallback.backends[{i}]", name)
                yield from syntax.known([entry], self.names, "an enabled backend")

    def _select(self, holders: dict[str, Obj], cliques: dict[str, Obj]) -> Choice:
        if label := _map(holders["metadata"], "labels").get(keys.BACKEND):
            return Choice(str(label), "label", [])
        claims = (k for k in self._by_label for h in holders.values() if k in _map(h, "labels"))
        claim = next(claims, None)
        for path, clique in cliques.items():
            name = _map(_map(clique, "spec"), "podSpec").get("schedulerName")
            if not isinstance(name, str) or not name:
                continue
            field = f"{path}.spec.podSpec.schedulerName"
            if claim and name in self.scheduler_names(self._backends[self._by_label[claim]]):
                continue
            if name not in self._by_scheduler:
                known = ", ".join(sorted(self._by_scheduler))
                cause = f"no enabled backend answers to {name!r}"
                remedy = f"use one of {known}, or add it to a backend's schedulerNames"
                return Choice(self.default, "default", [Problem(field, cause, remedy)])
            problems = []
            if claim:
                cause = f"the label {claim} asks for {self._by_label[claim]}, not {name}"
                problems.append(Problem(field, cause, "remove the label or the schedulerName"))
            return Choice(self._by_scheduler[name], "schedulerName", problems)
        if claim:
            return Choice(self._by_label[claim], "queueLabel", [])
        return Choice(self.default, "default", [])


def _map(holder: Any, key: str) -> Obj:
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if isinstance(value, dict) else {}


def _queue_problems(backend: Backend, holders: dict[str, Obj]) -> Iterator[Problem]:
    first = None
    for path, holder in holders.items():
        for key in backend.queue_keys:
            section = "labels" if key in _map(holder, "labels") else "annotations"
            if not (queue := _map(holder, section).get(key)):
                continue
            field = join_path(f"{path}.{section}", key)
            first = first or (queue, path)
            if not _QUEUE_NAME.fullmatch(str(queue)):
                remedy = "use letters, digits, dashes and dots"
                yield Problem(field, f"{queue!r} is not the name of a queue", remedy)
            elif queue != first[0]:
                cause = f"it names queue {queue!r}, but {first[1]} names {first[0]!r}"
                yield Problem(field, cause, "name one queue, best in schedulingPolicy.queue")


def _fraction_problems(path: str, clique: Obj) -> Iterator[Problem]:
    pod_spec = _map(_map(clique, "spec"), "podSpec")
    lists = [pod_spec.get("containers"), pod_spec.get("initContainers")]
    containers = [c for listed in lists if isinstance(listed, list) for c in listed]
    whole_gpus = any("nvidia.com/gpu" in _map(_map(c, "resources"), "limits") for c in containers)
    for key, cause, remedy in fractions.faults(_map(clique, "annotations"), whole_gpus):
        yield Problem(join_path(f"{path}.annotations", key), cause, remedy)


def load_registry(
    settings: BackendSettings | None = None, extra: Iterable[type[Backend]] = ()
) -> Registry:
    """Raises BackendError, naming the backend or setting at fault. `extra` need no registering."""
    settings = settings or BackendSettings()
    classes = discover(settings, extra)
    enabled = sorted(classes if settings.enabled is None else set(settings.enabled))
    for index, name in enumerate(settings.enabled or ()):
        _check_name("backends.enabled", index, name, sorted(classes))
    for name in settings.configure:
        _check_name("backends.configure", name, name, sorted(classes))
    _check_name("backends.default", None, settings.default, enabled)
    backends = [_configure(classes[name], settings.configure.get(name)) for name in enabled]
    disabled = (cls for name, cls in classes.items() if name not in enabled)
    return Registry(backends, settings.default, _by_scheduler(backends, settings), disabled)


def _check_name(setting: str, entry: str | int | None, name: str, known: list[str]) -> None:
    if name not in known:
        match = nearest(name, known)
        remedy = f"did you mean {match!r}?" if match else "name one of those, or enable it"
        message = f"{setting}: {name!r} is not one of {', '.join(known)}; {remedy}"
        raise SettingError(setting if entry is None else join_path(setting, entry), message)


def _configure(cls: type[Backend], configuration: BackendConfiguration | None) -> Backend:
    try:
        backend = cls()
    except Exception as error:
        raise BackendError(f"backend {cls.name!r} cannot be created: {error!r}") from error
    if configuration and configuration.scheduler_names:
        backend.scheduler_names = tuple(configuration.scheduler_names)
    if configuration and configuration.options:
        model = type(cls.options)
        defaults = cls.options.model_dump(by_alias=True, exclude_unset=True)
        try:
            backend.options = model.model_validate(defaults | configuration.options)
        except ValidationError as error:
            fault = error.errors()[0]
            known = ", ".join(f.alias or name for name, f in model.model_fields.items())
            field = reduce(join_path, (cls.name, "options", *fault["loc"]), "backends.configure")
            message = f"{field}: {fault['msg']}; its options are: {known or 'none'}"
            raise SettingError(field, message) from error
    return backend


def _by_scheduler(backends: list[Backend], settings: BackendSettings) -> dict[str, str]:
    """A name from the configuration or a template beats a class's. Equals must not clash."""
    configured = {name for name, c in settings.configure.items() if c.scheduler_names}
    configured |= {backend.name for backend in backends if hasattr(backend, "template_file")}
    owners: dict[str, str] = {}
    for backend in sorted(backends, key=lambda backend: backend.name not in configured):
        for name in backend.scheduler_names:
            owner = owners.setdefault(name, backend.name)
            if owner != backend.name and (owner in configured) == (backend.name in configured):
                blamed = backend.name if backend.name in settings.configure else owner
                raise SettingError(
                    f"{join_path('backends.configure', blamed)}.schedulerNames",
                    f"backends {owner!r} and {backend.name!r} both answer to schedulerName "
                    f"{name!r}; disable one, or give it other schedulerNames",
                )
    return owners
